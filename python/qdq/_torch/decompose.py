"""Traces PyTorch's decomposition in the place of an operator that has no lowering.

That happens inside the one export, which so records the module paths and the guards of the
parts.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.utils._pytree as pytree

from qdq import _native
from qdq._torch import recurrent
from qdq._torch.exporting import intercept_operators
from qdq._torch.trees import get_tensors, map_tensors

_Function = Callable[..., Any]


def _needs_no_parts(operator: Any) -> bool:
    """Whether the compiler lowers it, or it only asserts or gives numbers."""
    if not any("Tensor" in str(each.type) for each in operator._schema.returns):
        return True
    library, _, target = operator.name().partition("::")
    if (library, target) == ("qdq", "recurrent"):
        return True
    return library == "aten" and (target == "lift_fresh" or _native.has_lowering(target))


def _find_functional(operator: Any) -> Any:
    """`hardswish` for `hardswish_`; any other operator is its own."""
    if operator.namespace != "aten" or not operator._schema.is_mutable:
        return operator
    name = operator.overloadpacket.__name__
    name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    return getattr(getattr(torch.ops.aten, name, None), operator._overloadname, operator)


@functools.cache
def _is_compiled(operator: Any) -> bool:
    return _needs_no_parts(_find_functional(operator))


def _is_empty_attention(operator: Any, args: Any) -> bool:
    """PyTorch takes a path of its own for that, where any NaN spoils the whole result."""
    return operator is torch.ops.aten.scaled_dot_product_attention.default and any(
        isinstance(size, int) and size == 0 for each in args[:3] for size in each.shape
    )


def _find_decomposition(operator: Any) -> _Function | None:
    if operator is torch.ops.prims.convert_element_type.default:
        return torch.Tensor.to
    if operator.namespace == "prims":
        in_aten: _Function | None = getattr(operator, "impl_aten", None)
        return in_aten
    if operator.namespace != "aten" or operator._schema.is_mutable:
        return None
    if operator._can_decompose():
        composite: _Function = operator.decompose
        return composite
    return torch._decomp.decomposition_table.get(operator)


def _cast_floats(tree: Any, dtype: torch.dtype) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        is_eligible = tensor.is_floating_point() and tensor.dtype not in (dtype, torch.float64)
        return tensor.to(dtype) if is_eligible else tensor

    return map_tensors(cast, tree)


def _is_autocast(operator: Any, device: torch.device) -> bool:
    return (
        device.type in ("cpu", "cuda")
        and torch.is_autocast_enabled(device.type)
        and operator.has_kernel_for_dispatch_key(f"Autocast{device.type.upper()}")
    )


class _Decomposer:
    """Stands before the function that records each call in the graph."""

    def __init__(self) -> None:
        self._open: list[Any] = []
        self._is_trying = False

    def __call__(
        self,
        record: _Function,
        mode: Any,
        operator: Any,
        pre_dispatch: bool,
        args: Any,
        kwargs: Any,
    ) -> Any:
        needs_parts = not _is_compiled(operator) or _is_empty_attention(operator, args)
        if needs_parts and (self._open or self._try(mode, operator, args, kwargs)):
            return self._trace_parts(mode, operator, args, kwargs)
        if self._is_trying:
            return operator(*args, **kwargs)
        return record(mode, operator, pre_dispatch, args, kwargs)

    def _try(self, mode: Any, operator: Any, args: Any, kwargs: Any) -> bool:
        """Run the decomposition off the record. One fallback is better than several for parts."""
        fake_mode: Any = torch._guards.detect_fake_mode()
        self._is_trying = True
        try:
            with fake_mode.shape_env.ignore_fresh_unbacked_symbols():
                self._trace_parts(mode, _find_functional(operator), args, kwargs)
        except Exception:
            return False
        finally:
            self._is_trying = False
        return True

    def _trace_parts(self, mode: Any, operator: Any, args: Any, kwargs: Any) -> Any:
        functional = _find_functional(operator)
        decompose = _find_decomposition(functional)
        sample = args
        if recurrent.is_recurrent(functional, args):
            decompose = functools.partial(recurrent.call_whole, functional)
            sample = recurrent.shorten(args)
        if decompose is None or functional in self._open:
            raise NotImplementedError(operator)
        # This also raises for tensors that disagree, which the compiler is to report.
        expected = get_tensors(functional(*sample, **kwargs))

        self._open.append(functional)
        try:
            with mode:
                inputs = args, kwargs
                if _is_autocast(functional, expected[0].device):
                    inputs = _cast_floats(inputs, expected[0].dtype)
                result = decompose(*inputs[0], **inputs[1])
                leaves, tree = pytree.tree_flatten(result)
                leaves = [
                    leaf if leaf.dtype == wanted.dtype else leaf.to(wanted.dtype)
                    for leaf, wanted in zip(leaves, expected, strict=True)
                ]
                result = pytree.tree_unflatten(leaves, tree)
                return result if functional is operator else args[0].copy_(result)
        finally:
            self._open.pop()


def decompose_unlowered() -> contextlib.AbstractContextManager[None]:
    """While tracing, replace each operator that has no lowering, if all its parts have one."""
    return intercept_operators(_Decomposer())
