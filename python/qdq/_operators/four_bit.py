"""Weights in the 4-bit layout of bitsandbytes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qdq._native import KernelKind, ParamSource
from qdq._operators import kernels
from qdq._operators.shapes import check_real
from qdq._tensors import DTYPES
from qdq.errors import QDQError

# A GEMM decodes this many weights at once.
_LEAST_RUN = 16


def _count_blocks(count: int, length: int) -> int:
    if length < 1:
        raise QDQError(f"a block cannot have the length {length}")
    return (count + length - 1) // length


def _check_count(tensor: Tensor, what: str, dtype: torch.dtype, count: int, like: Tensor) -> None:
    if (tensor.dtype, tensor.numel(), tensor.device) != (dtype, count, like.device):
        raise QDQError(
            f"{what} must be {count} of {dtype} on {like.device}, "
            f"but is {tensor.numel()} of {tensor.dtype} on {tensor.device}"
        )


def _check_weight(packed: Tensor, absmax: Tensor, shape: Sequence[int], blocksize: int) -> None:
    count = math.prod(shape)
    _check_count(packed, "the packed weight", torch.uint8, _count_blocks(count, 2), packed)
    _check_count(absmax, "absmax", torch.float32, _count_blocks(count, blocksize), packed)


def _check_features(x: Tensor, count: int, packed: Tensor) -> None:
    check_real(x)
    if x.shape[-1:] != (count,) or x.device != packed.device:
        raise QDQError(
            f"the layer takes {count} features on {packed.device}, "
            f"but x is {list(x.shape)} on {x.device}"
        )


def _flatten(*tensors: Tensor) -> list[Tensor]:
    return [each.contiguous().view(-1) for each in tensors]


def _allocate_packed(w: Tensor, blocksize: int, format: str) -> tuple[Tensor, Tensor]:
    check_real(w)
    packed = w.new_empty(_count_blocks(w.numel(), 2), 1, dtype=torch.uint8)
    return packed, w.new_empty(_count_blocks(w.numel(), blocksize), dtype=torch.float32)


@kernels.define(_allocate_packed)
def pack_4bit(w: Tensor, blocksize: int, format: str, *results: Tensor) -> None:
    kernels.run(
        KernelKind.PACK_4BIT, _flatten(w), _flatten(*results), format=format, block=(blocksize,)
    )


def _allocate_weight(
    packed: Tensor,
    absmax: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    blocksize: int,
    format: str,
) -> Tensor:
    _check_weight(packed, absmax, shape, blocksize)
    w = packed.new_empty(shape, dtype=dtype)
    check_real(w)
    return w


@kernels.define(_allocate_weight)
def unpack_4bit(packed: Tensor, absmax: Tensor, *args: Any) -> None:
    _, dtype, blocksize, format, w = args
    # The last input only gives the length.
    inputs = [*_flatten(packed, absmax), w.view(-1)]
    kernels.run(
        KernelKind.UNPACK_4BIT, inputs, [w.view(-1)], format=format, block=(blocksize,), dtype=dtype
    )


def _allocate_compressed(scales: Tensor, table: Tensor, blocksize: int) -> tuple[Tensor, Tensor]:
    _check_count(table, "the nested table", torch.float32, 256, scales)
    codes = scales.new_empty(scales.numel(), dtype=torch.uint8)
    return codes, scales.new_empty(_count_blocks(scales.numel(), blocksize))


@kernels.define(_allocate_compressed)
def compress_scales(scales: Tensor, table: Tensor, blocksize: int, *results: Tensor) -> None:
    kernels.run(KernelKind.COMPRESS_SCALES, _flatten(scales, table), results, block=(blocksize,))


def _allocate_scales(
    codes: Tensor, absmax: Tensor, table: Tensor, offset: Tensor, blocksize: int
) -> Tensor:
    _check_count(codes, "absmax", torch.uint8, codes.numel(), codes)
    count = _count_blocks(codes.numel(), blocksize)
    _check_count(absmax, "the nested absmax", torch.float32, count, codes)
    _check_count(table, "the nested table", torch.float32, 256, codes)
    _check_count(offset, "the offset", torch.float32, 1, codes)
    return absmax.new_empty(codes.numel())


@kernels.define(_allocate_scales)
def expand_scales(*args: Any) -> None:
    *tensors, offset, blocksize, scales = args
    inputs = [*_flatten(*tensors), offset.reshape(())]
    kernels.run(KernelKind.EXPAND_SCALES, inputs, [scales], block=(blocksize,), dtype=torch.float32)


def _multiply(
    kind: KernelKind,
    x: Tensor,
    packed: Tensor,
    absmax: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    blocksize: int,
    format: str,
) -> Tensor:
    """Multiply by the weight's transpose, or for the gradient by the weight."""
    is_gradient, (outputs, inputs) = kind is KernelKind.LINEAR_4BIT_GRADIENT, shape
    if not x.numel() or not outputs or outputs % _LEAST_RUN or inputs % blocksize:
        weight: Tensor = unpack_4bit(packed, absmax, shape, dtype, blocksize, format).to(x.dtype)
        return x @ (weight if is_gradient else weight.T)
    _check_weight(packed, absmax, shape, blocksize)
    rows = x.reshape(-1, x.size(-1)).contiguous()
    y = x.new_empty(*x.shape[:-1], inputs if is_gradient else outputs)
    kernels.run(
        kind,
        [rows, packed.contiguous(), absmax.contiguous()],
        [y],
        format=format,
        block=(outputs, inputs, blocksize),
        shape=(len(rows), 0, 0),
        fused=kernels.Fused(ParamSource.GIVEN, DTYPES.index(dtype), 0, 0, False, 1, False),
    )
    return y


@torch.library.custom_op("qdq::linear_4bit", mutates_args=())
def linear_4bit(
    x: Tensor,
    bias: Tensor | None,
    packed: Tensor,
    absmax: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    blocksize: int,
    format: str,
) -> Tensor:
    """One operator, so that autograd keeps no decoded weight, and no recipe rounds it again."""
    _check_features(x, shape[1], packed)
    y = _multiply(KernelKind.LINEAR_4BIT, x, packed, absmax, shape, dtype, blocksize, format)
    return (y if bias is None else y.add_(bias)).contiguous()


@torch.library.custom_op("qdq::linear_4bit_gradient", mutates_args=())
def _linear_4bit_gradient(
    gradient: Tensor,
    packed: Tensor,
    absmax: Tensor,
    shape: Sequence[int],
    dtype: torch.dtype,
    blocksize: int,
    format: str,
) -> Tensor:
    _check_features(gradient, shape[0], packed)
    weight = packed, absmax, shape, dtype, blocksize, format
    return _multiply(KernelKind.LINEAR_4BIT_GRADIENT, gradient, *weight).contiguous()


_linear_4bit_gradient.register_fake(
    lambda gradient, packed, absmax, shape, *_: gradient.new_empty(*gradient.shape[:-1], shape[1])
)


@linear_4bit.register_fake
def _allocate_product(
    x: Tensor, bias: Any, packed: Any, absmax: Any, shape: Sequence[int], *_: Any
) -> Tensor:
    _check_features(x, shape[1], packed)
    return x.new_empty(*x.shape[:-1], shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[-6:-4])
    ctx.options = inputs[-4:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = _linear_4bit_gradient(gradient, *ctx.saved_tensors, *ctx.options)
    if ctx.needs_input_grad[1]:
        of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
    return of_x, of_bias, *[None] * 6


linear_4bit.register_autograd(_differentiate, setup_context=_save)
_linear_4bit_gradient.register_autograd(
    lambda ctx, of_result: (
        linear_4bit(of_result, None, *ctx.saved_tensors, *ctx.options),
        *[None] * 6,
    ),
    setup_context=_save,
)
