"""Keeps sizes free where a release of PyTorch would fix them or take them for data."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from qdq._torch.patching import intercept
from qdq._torch.trees import get_leaves


def _is_older_than(release: str) -> bool:
    return bool(torch.__version__ < release)


def _infer_slice(
    original: Any,
    mode: Any,
    operator: Any,
    tensor: Any,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    """Where PyTorch cannot tell whether a bound is in range, it takes the size for data."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true as is_known

    # From 2.12 on, it fails only at a bound of unknown sign, as in `x[-(n - 1) :]`.
    is_inferred = not _is_older_than("2.12") and all(
        each is None or is_known(each >= 0) or is_known(each < 0) for each in (start, end)
    )
    if is_inferred or tensor.dim() == 0 or step <= 0:
        return original(mode, operator, tensor, dim, start, end, step)
    sizes, strides = list(tensor.shape), list(tensor.stride())
    size = sizes[dim]

    def at_least_zero(number: Any) -> Any:
        return number if is_known(number >= 0) else torch.sym_max(number, 0)

    def clamp(bound: Any) -> Any:
        if bound < 0:
            return at_least_zero(bound + size)
        if is_known(bound >= size) or is_known(bound == sys.maxsize):
            return size
        return bound if is_known(bound <= size) else torch.sym_min(bound, size)

    first, last = 0 if start is None else clamp(start), size if end is None else clamp(end)
    offset = tensor.storage_offset() + first * strides[dim]
    sizes[dim], strides[dim] = (at_least_zero(last - first) + step - 1) // step, strides[dim] * step
    return tensor.as_strided(sizes, strides, offset)


@contextlib.contextmanager
def infer_free_sizes() -> Iterator[None]:
    from torch import _meta_registrations
    from torch._subclasses import fake_impls

    with contextlib.ExitStack() as patches:
        table = fake_impls.op_implementations_dict
        patches.enter_context(intercept(table, torch.ops.aten.slice.Tensor, _infer_slice))
        if _is_older_than("2.13"):
            # It would guard on whether a pooling window fits evenly.
            divide = intercept(_meta_registrations, "div_rtn", lambda _, x, y: x // y, ["x", "y"])
            patches.enter_context(divide)
        yield


def match_shapes_by_place(inputs: Any, shapes: Any) -> contextlib.AbstractContextManager[None]:
    """Before 2.14, export cannot find the dynamic shapes of what goes to `**kwargs` by name."""
    from torch.export import _trace

    def constrain(original: Any, mode: Any, graph: Any, _: Any, __: Any, *rest: Any) -> Any:
        leaves = get_leaves(inputs)
        axes = [shapes[each] if isinstance(each, torch.Tensor) else None for each in leaves]
        return original(mode, graph, {"inputs": leaves}, {"inputs": axes}, *rest)

    if not _is_older_than("2.14"):
        return contextlib.nullcontext()
    parameters = ["fake_mode", "gm", "combined_args", "dynamic_shapes", "num_lifted_inputs"]
    return intercept(_trace, "make_constraints", constrain, parameters)
