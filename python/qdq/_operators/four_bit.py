"""Weights in the 4-bit layout of bitsandbytes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qdq._native import KernelKind
from qdq._operators import kernels
from qdq._operators.shapes import check_real
from qdq.errors import QDQError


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
    count = math.prod(shape)
    _check_count(packed, "the packed weight", torch.uint8, _count_blocks(count, 2), packed)
    _check_count(absmax, "absmax", torch.float32, _count_blocks(count, blocksize), packed)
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
    weight = unpack_4bit(packed, absmax, shape, dtype, blocksize, format)
    return torch.nn.functional.linear(x, weight.to(x.dtype), bias).contiguous()


@linear_4bit.register_fake
def _allocate_product(
    x: Tensor, bias: Any, packed: Any, absmax: Any, shape: Sequence[int], *_: Any
) -> Tensor:
    return x.new_empty(*x.shape[:-1], shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[2:4])
    ctx.options = inputs[4:]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = gradient @ unpack_4bit(*ctx.saved_tensors, *ctx.options).to(gradient.dtype)
    if ctx.needs_input_grad[1]:
        of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
    return of_x, of_bias, *[None] * 6


linear_4bit.register_autograd(_differentiate, setup_context=_save)
