"""Runs the generated kernels, and makes operators of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdq import _cuda, _native
from qdq._native import KernelKind, ParamSource
from qdq._tensors import DTYPES, encode_text
from qdq._torch import is_dispatch_watched

# Kernels take bytes without a sign.
_KERNEL_DTYPES = {dtype: DTYPES.index(dtype) for dtype in DTYPES}
_KERNEL_DTYPES[torch.uint8] = _KERNEL_DTYPES[torch.int8]


class Fused(NamedTuple):
    """As `QdqFusedOptions`."""

    source: ParamSource
    result_dtype: int
    length: int
    rotation: int
    has_mask: bool
    momentum: float
    skips_overflow: bool


class Spec(NamedTuple):
    kind: KernelKind
    format: bytes
    dtype: int
    block: tuple[int, ...]
    symmetric: bool
    fused: Fused | None = None


_get_kernel = functools.cache(_native.Kernel)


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
    fused: Fused | None = None,
) -> None:
    """Fill `outputs`. On a device without generated kernels, tensors go by way of the CPU.

    With `shape`, the kernel takes all tensors as dense memory for values of that shape.
    Without it, each is row-major and has its own. `dtype` is the first input's by default.
    """
    number = _KERNEL_DTYPES[dtype or inputs[0].dtype]
    spec = Spec(kind, encode_text(format, "the format"), number, block, symmetric, fused)
    if outputs[0].is_cpu:
        launch(spec, [*inputs], [*outputs], shape)
    elif _cuda.has_kernels(device := outputs[0].device):
        launch(spec, [_bring(each, device) for each in inputs], [*outputs], shape)
    else:
        results = [torch.empty_like(each, device="cpu") for each in outputs]
        launch(spec, [each.cpu() for each in inputs], results, shape)
        for output, result in zip(outputs, results, strict=True):
            output.copy_(result)


def takes_directly(x: Tensor) -> bool:
    """Whether a kernel may read the memory of `x` without an operator around it."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in (Tensor, torch.nn.Parameter)
        and (x.is_cpu or _cuda.has_kernels(x.device))
        and not is_dispatch_watched()
    )


def _bring(tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.is_cpu and tensor.numel() == 1:
        # A copy would wait for the stream, and could not be captured.
        return torch.full_like(tensor, tensor.item(), device=device)
    return tensor.to(device)


def launch(
    spec: Spec, inputs: list[Tensor], outputs: list[Tensor], shape: Sequence[int] | None
) -> None:
    """As `run`, for tensors on one device."""
    kernel = _get_kernel(spec, outputs[0].get_device())
    if shape is not None:
        kernel.run(shape, inputs, outputs, torch.get_num_threads())
        return
    views = [(x.data_ptr(), _KERNEL_DTYPES[x.dtype], x.shape) for x in (*inputs, *outputs)]
    kernel.run_tensors(views, torch.get_num_threads())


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
