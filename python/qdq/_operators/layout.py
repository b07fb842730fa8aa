"""How a kernel sees a tensor of any strides."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# A tensor with one scale is cut into rows of up to this length, for threads to share.
_ROW_LENGTH = 4096
_LEAST_ROW_LENGTH = 64


class Layout(NamedTuple):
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

    def allocate(self, shape: Sequence[int], like: Tensor) -> Tensor:
        """Return one f32 for each block, in the kernel's order."""
        if self.is_row_major:
            return torch.empty(shape, dtype=torch.float32, device=like.device)
        return torch.empty_permuted(shape, self.order, dtype=torch.float32, device=like.device)


@functools.lru_cache(maxsize=4096)
def find_layout(
    sizes: tuple[int, ...], strides: tuple[int, ...], blocks: tuple[int, ...]
) -> Layout | None:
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
        return Layout(() if varying == sorted(varying) else order, tuple(shape), tuple(block))
    row = math.gcd(count, _ROW_LENGTH)
    row = row if row >= _LEAST_ROW_LENGTH else count
    return Layout((), (count // row, row), (-1, -1))


def lay_out(x: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Layout]:
    layout = find_layout(x.shape, x.stride(), tuple(blocks))
    return (x, layout) if layout else lay_out(x.clone(), blocks)


def match_strides(tensor: Tensor, like: Tensor) -> Tensor:
    if tensor.stride() == like.stride():
        return tensor
    return torch.empty_like(like, dtype=tensor.dtype).copy_(tensor)
