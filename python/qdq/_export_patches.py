"""Spares `torch.export` the work whose results QDQ does not need, through private APIs.

No patch changes a graph's operators or sizes, and all are undone at the end of the export.
"""

import contextlib
import dataclasses
import enum
import functools
import inspect
import json
import math
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator
from types import SimpleNamespace
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
from torch._export.serde import serialize as serde
from torch._subclasses.fake_impls import fast_detach
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode

aten = torch.ops.aten

# These ask whether a size is 1 only to choose strides, which compiled code lacks. Each such
# guard would cost one more export. Where strides decide what a change in place reaches,
# functionalization asks again.
_CHOOSE_STRIDES = {aten.contiguous, aten.linear, aten.matmul, aten.reshape, aten.view}

# The frequent operators whose one result has sizes that follow from those of the operands.
_REMEMBERED = {
    *(aten.add, aten.addmm, aten.cat, aten.expand, aten.gelu, aten.layer_norm, aten.linear),
    *(aten.matmul, aten.mean, aten.mul, aten.neg, aten.pow, aten.reshape, aten.rsqrt),
    *(aten.scaled_dot_product_attention, aten.silu, aten.slice, aten.tanh, aten.transpose),
    *(aten.unsqueeze, aten.view),
}


def _summarize_stack() -> traceback.StackSummary:
    """The frames of `forward` methods. PyTorch would read every frame's source first."""
    return traceback.StackSummary.from_list(
        [
            traceback.FrameSummary(frame.f_code.co_filename, line, "forward", line="")
            for frame, line in traceback.walk_stack(inspect.currentframe())
            if frame.f_code.co_name == "forward"
        ][::-1]
    )


def _describe(value: object, is_viewed: bool = False) -> Hashable:
    """All that the sizes and strides of a result can depend on. Raises TypeError if unsure."""
    if isinstance(value, torch.SymInt):
        return value.node.expr  # type: ignore[no-any-return]
    if type(value) is FakeTensor and value.constant is None and value.layout == torch.strided:
        layout = (*value.shape, *value.stride(), value.storage_offset() if is_viewed else 0)
        flags = (value.requires_grad, value.is_neg(), value.is_conj())
        return value.dtype, value.fake_device, flags, *map(_describe, layout)
    if isinstance(value, list | tuple):
        return tuple(_describe(each, is_viewed) for each in value)
    if isinstance(value, bool | int | float | str | torch.dtype | None):
        return type(value).__name__, value
    raise TypeError


class _Inference(threading.local):
    """Stands between the tracer and the inference of each operator's result."""

    def __init__(self) -> None:
        self.operator: Any = None
        self.is_about_to_infer = False
        self.results: dict[Hashable, FakeTensor] = {}

    def record(self, original: Callable[..., Any], mode: Any, operator: Any, *rest: Any) -> Any:
        outer = self.operator
        self.operator = operator
        self.is_about_to_infer = operator.overloadpacket in _REMEMBERED
        try:
            return original(mode, operator, *rest)
        finally:
            self.operator, self.is_about_to_infer = outer, False

    def make_contiguous(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The method looks at the strides before it calls the operator."""
        with mock.patch.object(self, "operator", aten.contiguous.default):
            return original(*args, **kwargs)

    def guard(self, original: Callable[..., Any], node: Any, *place: Any) -> Any:
        if self.operator is not None and self.operator.overloadpacket in _CHOOSE_STRIDES:
            if isinstance(node.expr, sympy.Eq) and node.hint is False:
                return False
            if isinstance(node.expr, sympy.Ne) and node.hint is True:
                return True
        return original(node, *place)

    def infer(
        self, original: Callable[..., Any], operator: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Layers repeat, and the guards of the first call hold for the equal ones after it."""
        if not self.is_about_to_infer or operator is not self.operator:
            return original(operator, *args, **kwargs)
        self.is_about_to_infer = False
        key = None
        is_plain = not (operator._schema.is_mutable or torch.is_grad_enabled())
        if is_plain and not torch._C._is_any_autocast_enabled():
            with contextlib.suppress(TypeError), torch._C.DisableTorchFunction():
                key = operator, _describe(args, operator.is_view), _describe(list(kwargs.items()))
        if (known := self.results.get(key)) is not None:
            return fast_detach(known.fake_mode, known)
        result = original(operator, *args, **kwargs)
        if key and type(result) is FakeTensor and all(result is not each for each in args):
            self.results[key] = fast_detach(result.fake_mode, result)  # type: ignore[assignment]
        return result


def _recompile_when_called(original: Callable[..., Any], module: Any) -> Any:
    """Export generates Python for a graph after each of its passes, but never runs it."""
    if type(module.graph._codegen) is not torch.fx.graph.CodeGen:
        return original(module)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        original(self)
        return self.forward(*args, **kwargs)

    # Each graph module has a class of its own.
    type(module).forward = forward
    return None


def _intercept(owner: object, name: str, handler: Callable[..., Any]) -> Any:
    """Send calls to `handler`, with the original function before their arguments."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: handler(original, *a, **k))


@contextlib.contextmanager
def while_tracing() -> Iterator[None]:
    inference = _Inference()
    stacks = SimpleNamespace(extract=lambda: SimpleNamespace(summary=_summarize_stack))
    with (
        _intercept(proxy_tensor, "proxy_call", inference.record),
        _intercept(torch.Tensor, "contiguous", inference.make_contiguous),
        _intercept(SymNode, "guard_bool", inference.guard),
        _intercept(torch._ops.OpOverload, "__call__", inference.infer),
        _intercept(torch.fx.GraphModule, "recompile", _recompile_when_called),
        mock.patch.object(torch.fx.proxy, "CapturedTraceback", stacks),
        mock.patch.object(proxy_tensor, "_extract_tensor_metadata", lambda _: None),
    ):
        yield


def _to_json(value: Any) -> Any:
    """What PyTorch's encoder gives for its schema, in a fifth of the time."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is list or kind is tuple:
        return [_to_json(each) for each in value]
    if issubclass(kind, dict):
        return {key: _to_json(each) for key, each in value.items()}
    if issubclass(kind, float):
        return value if math.isfinite(value) else json.dumps(value)
    if issubclass(kind, enum.Enum):
        return value.value
    if not dataclasses.is_dataclass(kind):
        return json.loads(serde._to_json_bytes(value))
    fields = vars(value)
    if tag := fields.get("_type"):
        return {str(tag): _to_json(fields[tag])}
    return {name: _to_json(fields[name]) for name in kind.__dataclass_fields__}


def serialize(program: torch.export.ExportedProgram) -> Any:
    show = functools.cache(serde._print_sympy)

    def show_size(size: Any) -> Any:
        return show(size if isinstance(size, sympy.Basic) else size.node.expr)

    with (
        # The weights go another way.
        mock.patch.object(serde, "serialize_torch_artifact", return_value=b""),
        mock.patch.object(serde, "_print_sympy", show_size),
        # PyTorch drops the result of the one, and did the other when it exported.
        mock.patch.object(serde, "canonicalize", lambda *_: None),
        mock.patch.object(program, "validate", lambda: None),
    ):
        return _to_json(serde.ExportedProgramSerializer().serialize(program).exported_program)
