"""One call of `torch.export`."""

import contextlib
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.utils._python_dispatch import TorchDispatchMode

from qdq._torch.backports import infer_free_sizes, match_shapes_by_place
from qdq._torch.patching import TRACING, intercept, without_dynamo
from qdq._torch.trees import get_tensors, map_tensors


class Refusal(NamedTuple):
    """A call that PyTorch would not trace, of an operator such as `aten.add`."""

    name: str
    message: str
    spans_devices: bool


def intercept_operators(handler: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """`handler(record, mode, operator, pre_dispatch, args, kwargs)` gets each traced call."""
    from torch.fx.experimental import proxy_tensor

    parameters = ("proxy_mode", "func", "pre_dispatch", "args", "kwargs")
    return intercept(proxy_tensor, "proxy_call", handler, parameters)


@contextlib.contextmanager
def recover_calls(recover: Callable[[Any, Any, Any], Any]) -> Iterator[list[Refusal]]:
    """While tracing, ask `recover(operator, args, kwargs)` for the result of a call that raises.

    The graph holds the call as it was made. If the answer is None, the error stands.
    Yields the list of the calls that were recovered.
    """
    from torch.fx.experimental import proxy_tensor

    refusals = []

    def call(
        record: Any, mode: Any, operator: Any, pre_dispatch: bool, args: Any, kwargs: Any
    ) -> Any:
        try:
            return record(mode, operator, pre_dispatch, args, kwargs)
        except Exception as error:
            node = next(iter(reversed(mode.tracer.graph.nodes)))
            is_recorded = node.target is operator and "val" not in node.meta
            result = recover(operator, args, kwargs) if is_recorded else None
            if result is None:
                raise
            name = operator._schema.name.replace("aten::", "aten.")
            devices = {tensor.device for tensor in get_tensors((args, kwargs))}
            refusals.append(Refusal(name, str(error), spans_devices=len(devices) > 1))
            proxy = mode.tracer.proxy(node)
            return proxy_tensor.track_tensor_tree(result, proxy, constant=None, tracer=mode.tracer)

    with intercept_operators(call):
        yield refusals


@contextlib.contextmanager
def trace_autocast(dtype: torch.dtype | None) -> Iterator[None]:
    """Set autocast on every device. That of CUDA works without a GPU, as a trace needs none."""
    with (
        intercept(torch.cuda.amp.common, "amp_definitely_not_available", lambda _: False),
        intercept(torch.cuda, "is_bf16_supported", lambda *args, **kwargs: True),
        torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False),
        torch.autocast("cuda", dtype, enabled=dtype is not None),
    ):
        yield


def assume(condition: bool) -> None:
    """Tell a trace something about sizes, which the compiled model then checks."""
    torch._check(condition)


@contextlib.contextmanager
def size_oblivious() -> Iterator[None]:
    """Without this, a size that is 1 in the example stays 1."""
    from torch.fx.experimental import _config

    with TRACING, _config.patch(backed_size_oblivious=True), infer_free_sizes():  # type: ignore[attr-defined]
        yield


def wrap_call(model: torch.nn.Module, wrapper: Callable[..., Any]) -> None:
    """Send calls of `model` to `wrapper(call, args, kwargs)`, outside of all of its hooks.

    The caller takes that back, with whatever else a trace assigns to the model.
    """

    def enter(*args: Any, **kwargs: Any) -> Any:
        # The model may call itself.
        vars(model)["_compiled_call_impl"] = None
        return wrapper(model._call_impl, args, kwargs)

    vars(model)["_compiled_call_impl"] = enter


def export(
    model: torch.nn.Module, args: Any, kwargs: Any, frozen: Container[tuple[int, int]] = ()
) -> ExportedProgram:
    """Export with each size dynamic but the `frozen` (input, axis)."""
    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for number, tensor in enumerate(get_tensors((args, kwargs))):
        axes = [axis for axis in range(tensor.dim()) if (number, axis) not in frozen]
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    with size_oblivious(), match_shapes_by_place((args, kwargs), shapes):
        return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """Return the program with nothing in place, and with the casts of autocast spelled out."""
    with size_oblivious():
        functional: ExportedProgram = program.run_decompositions({})
    return functional


class _CheckReads(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Real kernels refuse to get elements from an empty tensor, but fake tensors let that pass."""

    supports_higher_order_operators = True
    _READERS = ("convolution", "embedding", "gather", "index", "index_select")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        reads = func.__name__.partition(".")[0] in self._READERS
        if reads and result.numel() > args[0].numel() == 0:
            raise IndexError("a read from an empty tensor")
        return result


def run_without_values(model: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call `model` on tensors that only have sizes. Unlike an export, it takes milliseconds."""
    from torch._export.utils import _compiling_state_context
    from torch._subclasses.fake_tensor import FakeTensorMode

    mode = FakeTensorMode(allow_non_fake_inputs=True)
    args, kwargs = map_tensors(mode.from_tensor, (args, kwargs))
    with TRACING, without_dynamo(), mode, _CheckReads(), _compiling_state_context():  # type: ignore[no-untyped-call]
        return model(*args, **kwargs)


def arose_in_branch(error: BaseException | None) -> bool:
    """Whether Dynamo raised `error` while it traced a function of a higher-order operator."""
    return isinstance(error, torch._dynamo.exc.UncapturedHigherOrderOpError)


def depends_on_values(error: BaseException) -> bool:
    """Whether a trace failed because the model looks at the values in a tensor."""
    from torch._subclasses import fake_tensor
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    kinds = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
    return isinstance(error, (GuardOnDataDependentSymNode, *kinds)) or any(
        hint in str(error) for hint in (".numpy() is not supported", "Cannot access data pointer")
    )
