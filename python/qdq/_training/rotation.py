"""The operator `torch.ops.qdq.rotate`, which compiles to the op `qdq.rotate`."""

import functools
from typing import Any

import torch
from torch import Tensor

from qdq._training.shapes import check_real
from qdq.errors import QDQError


@functools.cache
def get_hadamard(size: int, device: torch.device) -> Tensor:
    """The matrix that `qdq.rotate` multiplies by, which is its own inverse."""
    factor = 0.5 - torch.eye(4, dtype=torch.float32, device=device)
    return factor if size == 4 else torch.kron(factor, get_hadamard(size // 4, device))


def _check(x: Tensor, axis: int, size: int) -> None:
    check_real(x)
    if size not in (4, 16, 64, 256) or x.size(axis) % size:
        raise QDQError(f"cannot rotate runs of {size} along axis {axis} of {list(x.shape)}")


def _allocate(x: Tensor, axis: int, size: int) -> Tensor:
    _check(x, axis, size)
    return x.new_empty(x.shape)


@torch.library.custom_op("qdq::rotate", mutates_args=())
def rotate(x: Tensor, axis: int, size: int) -> Tensor:
    """Multiply each run of `size` elements along `axis` by a Hadamard matrix, in f32."""
    _check(x, axis, size)
    runs = x.movedim(axis, -1).float()
    with torch.autocast(x.device.type, enabled=False):
        rotated = runs.reshape(-1, size) @ get_hadamard(size, x.device)
    return rotated.view(runs.shape).movedim(-1, axis).to(x.dtype).contiguous()


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options = inputs[1:]


rotate.register_fake(_allocate)
rotate.register_autograd(
    lambda ctx, of_result: (rotate(of_result, *ctx.options), None, None), setup_context=_save
)
