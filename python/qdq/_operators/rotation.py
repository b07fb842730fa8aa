"""The operator `torch.ops.qdq.rotate`, which gives the bits of the op `qdq.rotate`."""

import math
from typing import Any

from torch import Tensor

from qdq._native import KernelKind
from qdq._operators import kernels
from qdq._operators.shapes import check_real
from qdq.errors import QDQError


def _allocate(x: Tensor, axis: int, size: int) -> Tensor:
    check_real(x)
    if size not in (4, 16, 64, 256) or x.size(axis) % size:
        raise QDQError(f"cannot rotate runs of {size} along axis {axis} of {list(x.shape)}")
    return x.new_empty(x.shape)


@kernels.define(_allocate)
def rotate(x: Tensor, axis: int, size: int, result: Tensor) -> None:
    """Multiply each run of `size` elements along `axis` by a Hadamard matrix, in f32."""
    if x.numel() == 0:
        return
    columns = math.prod(x.shape[axis:][1:])
    shape, block = ((-1, size), (size,)) if columns == 1 else ((-1, size, columns), (size, 1))
    kernels.run(KernelKind.ROTATE, [x.contiguous().view(shape)], [result.view(shape)], block=block)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.options = inputs[1:]


# The matrix is symmetric.
rotate.register_autograd(
    lambda ctx, of_result: (rotate(of_result, *ctx.options), None, None), setup_context=_save
)
