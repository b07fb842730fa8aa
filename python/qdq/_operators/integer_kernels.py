"""The operators with a given scale, by generated kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qdq._native import KernelKind
from qdq._operators import kernels
from qdq._operators.layout import Layout, lay_out, match_strides
from qdq._operators.shapes import get_range_shape


def _arrange_params(layout: Layout, scale: Tensor, zero_point: Tensor | None) -> list[Tensor]:
    if zero_point is None:
        zero_point = torch.zeros_like(scale, dtype=torch.int32)
    return [layout.arrange(scale), layout.arrange(zero_point)]


def _run(
    kind: KernelKind, layout: Layout, inputs: Sequence[Tensor], *outputs: Tensor, format: str = ""
) -> None:
    kernels.run(kind, inputs, outputs, format=format, block=layout.block, shape=layout.shape)


def fake_quant(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Tensor:
    x, layout = lay_out(x, scale.shape)
    y, inputs = torch.empty_like(x), [x, *_arrange_params(layout, scale, zero_point)]
    _run(KernelKind.FAKE_QUANT, layout, inputs, y, format=format)
    return y


def fake_quant_with_mask(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    x, layout = lay_out(x, scale.shape)
    results = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    inputs = [x, *_arrange_params(layout, scale, zero_point)]
    _run(KernelKind.FAKE_QUANT_WITH_MASK, layout, inputs, *results, format=format)
    return results


def mask_gradient(gradient: Tensor, mask: Tensor) -> Tensor:
    mask, layout = lay_out(mask, ())
    result = torch.empty_like(mask, dtype=gradient.dtype)
    _run(KernelKind.MASK_GRADIENT, layout, [match_strides(gradient, mask), mask], result)
    return result


def gradient(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> Tensor:
    x, layout = lay_out(x, scale.shape)
    result = torch.empty_like(x)
    inputs = [match_strides(gradient, x), x, *_arrange_params(layout, scale, zero_point)]
    _run(KernelKind.GRADIENT, layout, inputs, result, format=format)
    return result


def gradient_with_scale(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    x, layout = lay_out(x, scale.shape)
    of_x, of_scale = torch.empty_like(x), layout.allocate(scale.shape, x)
    inputs = [match_strides(gradient, x), x, *_arrange_params(layout, scale, zero_point)]
    _run(KernelKind.GRADIENT_WITH_SCALE, layout, inputs, of_x, of_scale, format=format)
    return of_x, of_scale.contiguous()


def find_range(x: Tensor, axes: Sequence[int] | None) -> tuple[Tensor, Tensor]:
    shape = get_range_shape(x.shape, axes)
    x, layout = lay_out(x, shape)
    low, high = layout.allocate(shape, x), layout.allocate(shape, x)
    _run(KernelKind.FIND_RANGE, layout, [x], low, high)
    return low.contiguous(), high.contiguous()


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
    inputs.append(kernels.get_scalar(-1 if momentum is None else momentum))
    low, high, scale = (torch.empty_like(inputs[0]) for _ in range(3))
    results = low, high, scale, torch.empty_like(low, dtype=torch.int32)
    kernels.run(
        KernelKind.OBSERVE,
        inputs,
        results,
        format=format,
        block=(1,),
        shape=[min.numel()],
        symmetric=symmetric,
    )
    return results
