"""Spares `torch.export` the work whose results QDQ does not need. No result depends on them."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch._subclasses.fake_impls import fast_detach
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.utils._traceback import CapturedTraceback

from qdq._torch.exporting import intercept_operators
from qdq._torch.layouts import LayoutObserver
from qdq._torch.patching import intercept

aten = torch.ops.aten

# These ask whether a size is 1 only to choose strides. Each such guard would cost an export.
_CHOOSE_STRIDES = {
    *(aten.contiguous, aten.linear, aten.matmul, aten.reshape, aten.view),
    aten.scaled_dot_product_attention,
}

# The frequent operators whose one result has sizes that follow from those of the operands.
_REMEMBERED = {
    *(aten.add, aten.addmm, aten.cat, aten.expand, aten.gelu, aten.layer_norm, aten.linear),
    *(aten.matmul, aten.mean, aten.mul, aten.neg, aten.pow, aten.reshape, aten.rsqrt),
    *(aten.scaled_dot_product_attention, aten.silu, aten.slice, aten.tanh, aten.transpose),
    *(aten.unsqueeze, aten.view),
}


def _summarize_stack(original: Callable[..., Any], captured: Any) -> Any:
    """For a node, the frames of `forward` methods. PyTorch would read every frame's source."""
    # Past the frames of the patch. A frame that refers to itself would keep tensors alive.
    caller = sys._getframe(2)
    if caller.f_code.co_name != "create_node":
        return original(captured)
    return traceback.StackSummary.from_list(
        [
            traceback.FrameSummary(frame.f_code.co_filename, line, "forward", line="")
            for frame, line in traceback.walk_stack(caller)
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


class _Inference:
    """Stands between the tracer and the inference of each operator's result."""

    def __init__(self, layouts: LayoutObserver) -> None:
        self.layouts = layouts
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

    def guard(self, original: Callable[..., Any], node: Any, *place: Any) -> Any:
        """Answer that two sizes differ without a guard, where only strides follow from that."""
        question = node.expr
        if (
            isinstance(question, sympy.Eq | sympy.Ne)
            # Whether a size is 0 or -1 decides the shape of a view.
            and question.rhs not in (0, -1)
            and node.hint is isinstance(question, sympy.Ne)
            and self._chooses_strides()
        ):
            return node.hint
        return original(node, *place)

    def _chooses_strides(self) -> bool:
        if self.operator is None:
            # The method looks at the strides before it calls the operator.
            return self.layouts.function is torch.Tensor.contiguous
        return self.operator.overloadpacket in _CHOOSE_STRIDES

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


@contextlib.contextmanager
def take_shortcuts(layouts: LayoutObserver, *, keeps_strides: bool) -> Iterator[None]:
    """Without `keeps_strides`, those in the graph may not be PyTorch's where a size is 1."""
    inference = _Inference(layouts)
    with (
        intercept_operators(inference.record),
        contextlib.nullcontext()
        if keeps_strides
        else intercept(SymNode, "guard_bool", inference.guard, ["self", "file", "line"]),
        intercept(torch._ops.OpOverload, "__call__", inference.infer, ["self", "args", "kwargs"]),
        intercept(torch.fx.GraphModule, "recompile", _recompile_when_called, ["self"]),
        intercept(CapturedTraceback, "summary", _summarize_stack, ["self"]),
        intercept(proxy_tensor, "_extract_tensor_metadata", lambda *args, **kwargs: None),
    ):
        yield
