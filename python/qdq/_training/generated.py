"""The quantizer operators on the CPU, by generated kernels."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qdq import _native
from qdq._native import KernelKind
from qdq._tensors import DTYPES, encode_text
from qdq._training.shapes import get_range_shape

# A tensor with one scale is cut into rows of up to this length, for threads to share.
_ROW_LENGTH = 4096
_LEAST_ROW_LENGTH = 64


class _Layout(NamedTuple):
    """A tensor as a kernel sees it: axes in memory order, and merged where they are alike."""

    # The axes in memory order; empty if the blocks lie in their own order.
    order: tuple[int, ...]
    shape: tuple[int, ...]
    # 1 where the scale varies, else -1.
    block: tuple[int, ...]

    @property
    def is_row_major(self) -> bool:
        return not self.order

    def arrange(self, blocks: Tensor) -> Tensor:
        """Put the values of the blocks in the kernel's order."""
        return (blocks if self.is_row_major else blocks.permute(self.order)).contiguous()

    def allocate(self, shape: Sequence[int]) -> Tensor:
        """Return one f32 for each block, in the kernel's order."""
        if self.is_row_major:
            return torch.empty(shape, dtype=torch.float32, device="cpu")
        return torch.empty_permuted(shape, self.order, dtype=torch.float32, device="cpu")


@functools.lru_cache(maxsize=4096)
def _find_layout(
    sizes: tuple[int, ...], strides: tuple[int, ...], blocks: tuple[int, ...]
) -> _Layout | None:
    """Return None if the elements overlap, or have gaps between them."""
    order = tuple(sorted(range(len(sizes)), key=lambda axis: -strides[axis]))
    shape: list[int] = []
    block: list[int] = []
    count = remaining = math.prod(sizes)
    for axis in (axis for axis in order if sizes[axis] != 1):
        if count and strides[axis] != (remaining := remaining // sizes[axis]):
            return None
        length = 1 if blocks and blocks[axis] != 1 else -1
        if block and block[-1] == length:
            shape[-1] *= sizes[axis]
        else:
            shape.append(sizes[axis])
            block.append(length)
    if 1 in block:
        varying = [axis for axis in order if blocks[axis] != 1]
        return _Layout(() if varying == sorted(varying) else order, tuple(shape), tuple(block))
    row = math.gcd(count, _ROW_LENGTH)
    row = row if row >= _LEAST_ROW_LENGTH else count
    return _Layout((), (count // row, row), (-1, -1))


def _lay_out(x: Tensor, blocks: Sequence[int]) -> tuple[Tensor, _Layout]:
    layout = _find_layout(x.shape, x.stride(), tuple(blocks))
    return (x, layout) if layout else _lay_out(x.clone(), blocks)


def _match_strides(tensor: Tensor, like: Tensor) -> Tensor:
    if tensor.stride() == like.stride():
        return tensor
    return torch.empty_like(like, dtype=tensor.dtype).copy_(tensor)


def _arrange_params(layout: _Layout, scale: Tensor, zero_point: Tensor | None) -> list[Tensor]:
    if zero_point is None:
        zero_point = torch.zeros_like(scale, dtype=torch.int32)
    return [layout.arrange(scale), layout.arrange(zero_point)]


@functools.cache
def _get_kernel(
    kind: KernelKind, format: str, dtype: torch.dtype, block: tuple[int, ...], symmetric: bool
) -> _native.Kernel:
    name = encode_text(format, "the format")
    return _native.Kernel(kind, name, DTYPES.index(dtype), block, symmetric)


def _run(
    kind: KernelKind,
    layout: _Layout,
    tensors: Sequence[Tensor],
    format: str = "",
    symmetric: bool = False,
) -> None:
    kernel = _get_kernel(kind, format, tensors[0].dtype, layout.block, symmetric)
    kernel.run(layout.shape, [each.data_ptr() for each in tensors], torch.get_num_threads())


def fake_quant(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Tensor:
    x, layout = _lay_out(x, scale.shape)
    y = torch.empty_like(x)
    _run(KernelKind.FAKE_QUANT, layout, [x, *_arrange_params(layout, scale, zero_point), y], format)
    return y


def fake_quant_with_mask(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    x, layout = _lay_out(x, scale.shape)
    results = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    tensors = [x, *_arrange_params(layout, scale, zero_point), *results]
    _run(KernelKind.FAKE_QUANT_WITH_MASK, layout, tensors, format)
    return results


def mask_gradient(gradient: Tensor, mask: Tensor) -> Tensor:
    mask, layout = _lay_out(mask, ())
    result = torch.empty_like(mask, dtype=gradient.dtype)
    _run(KernelKind.MASK_GRADIENT, layout, [_match_strides(gradient, mask), mask, result])
    return result


def gradient(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> Tensor:
    x, layout = _lay_out(x, scale.shape)
    result = torch.empty_like(x)
    tensors = [_match_strides(gradient, x), x, *_arrange_params(layout, scale, zero_point), result]
    _run(KernelKind.GRADIENT, layout, tensors, format)
    return result


def gradient_with_scale(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    x, layout = _lay_out(x, scale.shape)
    of_x, of_scale = torch.empty_like(x), layout.allocate(scale.shape)
    inputs = [_match_strides(gradient, x), x, *_arrange_params(layout, scale, zero_point)]
    _run(KernelKind.GRADIENT_WITH_SCALE, layout, [*inputs, of_x, of_scale], format)
    return of_x, of_scale.contiguous()


def find_range(x: Tensor, axes: Sequence[int] | None) -> tuple[Tensor, Tensor]:
    shape = get_range_shape(x.shape, axes)
    x, layout = _lay_out(x, shape)
    low, high = layout.allocate(shape), layout.allocate(shape)
    _run(KernelKind.FIND_RANGE, layout, [x, low, high])
    return low.contiguous(), high.contiguous()


@functools.lru_cache
def _get_scalar(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def observe(
    batch_min: Tensor,
    batch_max: Tensor,
    min: Tensor,
    max: Tensor,
    momentum: float | None,
    format: str,
    symmetric: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    inputs = [each.contiguous() for each in (batch_min, batch_max, min, max)]
    inputs.append(_get_scalar(-1 if momentum is None else momentum))
    low, high, scale = (torch.empty_like(inputs[0]) for _ in range(3))
    results = low, high, scale, torch.empty_like(low, dtype=torch.int32)
    layout = _Layout((), (min.numel(),), (1,))
    _run(KernelKind.OBSERVE, layout, [*inputs, *results], format, symmetric)
    return results
