"""Fixed point whose widths are f32 tensors. They have the rank of x, and broadcast to it."""

from typing import Any

import torch
from torch import Tensor

from qdq._native import KernelKind
from qdq._operators import kernels
from qdq._operators.layout import lay_out, match_strides
from qdq._operators.shapes import check_like, check_real
from qdq.errors import QDQError


def _allocate(x: Tensor, k: Tensor, i: Tensor, f: Tensor, format: str) -> Tensor:
    check_real(x)
    if f.device != x.device:
        raise QDQError(f"the widths are on {f.device}, but their tensor is on {x.device}")
    if f.dim() != x.dim() or any(n != 1 and n != m for n, m in zip(f.shape, x.shape, strict=True)):
        raise QDQError(f"widths of the shape {list(f.shape)} do not broadcast to {list(x.shape)}")
    for name, widths in {"k": k, "i": i, "f": f}.items():
        check_like(widths, name, f, torch.float32)
    return torch.empty_like(x)


def _allocate_gradients(
    gradient: Tensor, x: Tensor, k: Tensor, i: Tensor, f: Tensor, format: str
) -> tuple[Tensor, Tensor, Tensor]:
    check_like(gradient, "the gradient", x, x.dtype)
    return _allocate(x, k, i, f, format), i.new_empty(i.shape), f.new_empty(f.shape)


@kernels.define(_allocate)
def round_to_widths(x: Tensor, k: Tensor, i: Tensor, f: Tensor, format: str, y: Tensor) -> None:
    _, layout = lay_out(y, f.shape)
    inputs = [match_strides(x, y), *map(layout.arrange, (k, i, f))]
    kind = KernelKind.ROUND_TO_WIDTHS
    kernels.run(kind, inputs, [y], format=format, block=layout.block, shape=layout.shape)


@kernels.define(_allocate_gradients)
def widths_gradient(
    gradient: Tensor, x: Tensor, k: Tensor, i: Tensor, f: Tensor, format: str, *results: Tensor
) -> None:
    of_x, *of_widths = results
    _, layout = lay_out(of_x, f.shape)
    inputs = [
        match_strides(gradient, of_x),
        match_strides(x, of_x),
        *map(layout.arrange, (k, i, f)),
    ]
    sums = [each if layout.is_row_major else layout.allocate(f.shape, f) for each in of_widths]
    kind = KernelKind.WIDTHS_GRADIENT
    kernels.run(kind, inputs, [of_x, *sums], format=format, block=layout.block, shape=layout.shape)
    if not layout.is_row_major:
        for result, each in zip(of_widths, sums, strict=True):
            result.copy_(each)


def _allocate_width(
    min: Tensor, max: Tensor, i: Tensor, f: Tensor, decay: float, format: str
) -> Tensor:
    for each in (min, max, i, f):
        check_like(each, "a range or a width", i, torch.float32)
    return i.new_empty(i.shape)


@kernels.define(_allocate_width)
def track_width(*args: Any) -> None:
    """The integer bits that hold each range, but no fewer than `i - decay`."""
    *tensors, decay, format, result = args
    inputs = [*(each.contiguous() for each in tensors), kernels.get_scalar(decay)]
    kind = KernelKind.TRACK_WIDTH
    kernels.run(kind, inputs, [result], format=format, block=(1,), shape=[result.numel()])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.format = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    of_x, of_i, of_f = widths_gradient(gradient, *ctx.saved_tensors, ctx.format)
    return of_x, None, of_i, of_f, None


round_to_widths.register_autograd(_differentiate, setup_context=_save)
