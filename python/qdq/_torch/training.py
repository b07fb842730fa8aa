"""Autograd, checkpointing and Dynamo, as training meets them."""

import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def break_graph(function: Function) -> Function:
    """`torch.compiler.disable`, without the seconds that it takes to import."""
    return cast(Function, torch._compile._disable_dynamo(function))


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def _skip_frames(function: Function, *, with_callees: bool) -> Function:
    frames: Any = torch._C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if with_callees else default)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def never_compile_alone(function: Function) -> Function:
    """Let `torch.compile` inline `function`, but not compile it for each eager call."""
    return _skip_frames(function, with_callees=True)


def compile_callees_alone(function: Function) -> Function:
    """The same, but what an eager call of it calls is compiled."""
    return _skip_frames(function, with_callees=False)


@never_compile_alone
def copy_function(function: Function) -> Function:
    """Dynamo keeps a few graphs for each code object, so this has one of its own."""
    return cast(Function, types.FunctionType(function.__code__.replace(), function.__globals__))


# Whether `torch.compile` would take the next frame. A wrapper in Python would be that frame.
is_under_compile: Callable[[], object] = torch._C._dynamo.eval_frame.get_eval_frame_callback


def get_version(tensor: torch.Tensor) -> int | None:
    """Return how often `tensor` was changed in place, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() else get_eager_version(tensor)


def get_eager_version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def get_base(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that this one is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


@constant_when_compiled
def get_offset(tensor: torch.Tensor) -> int:
    """`storage_offset`, which Dynamo cannot trace."""
    return tensor.storage_offset()  # type: ignore[return-value]


def has_pre_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_pre_hooks)


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_dispatch_watched() -> bool:
    """Whether a tracer or a profiler has to see each operator."""
    state: Any = torch._C
    return bool(
        state._len_torch_dispatch_stack()
        or state._are_functorch_transforms_active()
        or state._is_tracing()
    )


def get_direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`apply`, without its checks for `torch.func`, which take as long as a small kernel."""
    return cast(Any, super(torch.autograd.Function, function)).apply  # type: ignore[no-any-return]


def copy_each(targets: Sequence[torch.Tensor], sources: Sequence[torch.Tensor]) -> None:
    """On a GPU, this takes one launch for about a hundred tensors of one dtype."""
    torch._foreach_copy_(list(targets), list(sources))


@never_compile_alone
def push_mode(mode: torch.overrides.TorchFunctionMode) -> None:
    torch._C._push_on_torch_function_stack(mode)


@never_compile_alone
def pop_mode(mode: torch.overrides.TorchFunctionMode) -> bool:
    """Leave `mode` if it is the innermost, and return whether it was."""
    count = torch._C._len_torch_function_stack()
    if count == 0 or torch._C._get_function_stack_at(count - 1) is not mode:
        return False
    torch._C._pop_torch_function_stack()
    return True


def list_traced_frames() -> Iterator[tuple[types.CodeType, int]]:
    """The code and the offset of each call that Dynamo is tracing, from the innermost."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    frame: Any = InstructionTranslator.current_tx().output.current_tx
    while frame is not None:
        positions = tuple(frame.current_instruction.positions or ())
        known = list(frame.f_code.co_positions())
        yield frame.f_code, 2 * known.index(positions) if positions in known else 0
        frame = frame.parent


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def may_hook_saved_tensors() -> bool:
    """Whether autograd records, and no hooks are set that inner ones would displace."""
    autograd: Any = torch._C._autograd
    return bool(
        torch.is_grad_enabled()
        and autograd._saved_tensors_hooks_is_enabled()
        and autograd._top_saved_tensors_default_hooks(True) is None
    )


@functools.cache
def without_dispatch(function: Function) -> Function:
    """A function of `torch.nn.functional`, without its first step of calling function modes."""
    scope = function.__globals__ | {"has_torch_function": lambda _: False}
    return cast(Function, types.FunctionType(function.__code__, scope, None, function.__defaults__))


def wrap_checkpointed_functions(wrap: Callable[[Any], Any]) -> None:
    """From now on, `torch.utils.checkpoint` runs `wrap(function)`. It has no hook for that.

    Programs import `checkpoint` by name, so this replaces what that calls.
    """
    from torch.utils import checkpoint

    module: Any = checkpoint
    has_impl = hasattr(module, "_checkpoint_impl")
    original = module._checkpoint_impl if has_impl else module.checkpoint.__wrapped__

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return original(wrap(function), *args, **kwargs)

    if has_impl:
        module._checkpoint_impl = call
    else:
        # Before PyTorch 2.14, its decorator looks here for what to call.
        vars(original)["__dynamo_disable"] = break_graph(call)
