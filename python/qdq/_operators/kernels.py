"""Runs the generated kernels, and makes operators of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq import _native
from qdq._native import KernelKind
from qdq._tensors import DTYPES, encode_text

# Kernels take bytes without a sign.
_KERNEL_DTYPES = {dtype: DTYPES.index(dtype) for dtype in DTYPES}
_KERNEL_DTYPES[torch.uint8] = _KERNEL_DTYPES[torch.int8]


@functools.cache
def _get_kernel(
    kind: KernelKind, format: str, dtype: torch.dtype, block: tuple[int, ...], symmetric: bool
) -> _native.Kernel:
    name = encode_text(format, "the format")
    return _native.Kernel(kind, name, DTYPES.index(dtype), block, symmetric)


def run(
    kind: KernelKind,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    *,
    format: str = "",
    block: tuple[int, ...] = (),
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    symmetric: bool = False,
) -> None:
    """Fill `outputs`. Tensors on another device go by way of the CPU.

    With `shape`, the kernel takes all tensors as dense memory for values of that shape.
    Without it, each is row-major and has its own. `dtype` is the first input's by default.
    """
    kernel = _get_kernel(kind, format, dtype or inputs[0].dtype, block, symmetric)
    tensors = [*inputs, *outputs]
    is_elsewhere = not outputs[0].is_cpu
    if is_elsewhere:
        tensors = [each.cpu() for each in inputs]
        tensors += [torch.empty_like(each, device="cpu") for each in outputs]
    if shape is None:
        views = [(each.data_ptr(), _KERNEL_DTYPES[each.dtype], each.shape) for each in tensors]
        kernel.run_tensors(views, torch.get_num_threads())
    else:
        kernel.run(shape, [each.data_ptr() for each in tensors], torch.get_num_threads())
    if is_elsewhere:
        for output, result in zip(outputs, tensors[len(inputs) :], strict=True):
            output.copy_(result)


@functools.lru_cache
def get_scalar(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def define(allocate: Callable[..., Any]) -> Callable[[Callable[..., None]], Any]:
    """Make an operator of a function that takes its arguments, and then the results to fill.

    `allocate` has the operator's signature. It checks the arguments and gives empty results,
    which is all that `meta` and tracing need.
    """

    def make(fill: Callable[..., None]) -> Any:
        def call(*args: Any) -> Any:
            results = allocate(*args)
            fill(*args, *(results if isinstance(results, tuple) else [results]))
            return results

        schema = torch.library.infer_schema(allocate, mutates_args=())
        name = f"qdq::{fill.__name__}"
        operator = torch.library.custom_op(name, call, mutates_args=(), schema=schema)
        operator.register_fake(allocate)
        return operator

    return make
