"""The operators for integers as PyTorch operations, for devices without generated kernels."""

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from qdq import _native
from qdq._operators.shapes import get_range_shape
from qdq._tensors import encode_text

_LEAST_SCALE = 2.0**-23


@functools.cache
def get_code_range(format: str) -> tuple[int, int]:
    return _native.code_range(encode_text(format, "the format"))


def _round(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `x` in steps, those rounded and clamped, and where the clamp changed nothing."""
    offset = 0 if zero_point is None else zero_point
    steps = x.float() * scale.reciprocal()
    codes = steps.round() + offset
    clamped = codes.clamp(*get_code_range(format))
    return steps, clamped - offset, clamped == codes


def fake_quant(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Tensor:
    return fake_quant_with_mask(x, scale, zero_point, format)[0]


def fake_quant_with_mask(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    _, whole_steps, passes = _round(x, scale, zero_point, format)
    y, mask = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    return y.copy_(whole_steps * scale), mask.copy_(passes)


def mask_gradient(gradient: Tensor, mask: Tensor) -> Tensor:
    return torch.empty_like(mask, dtype=gradient.dtype).copy_(gradient.where(mask, 0))


def gradient(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> Tensor:
    return torch.empty_like(x).copy_(gradient.where(_round(x, scale, zero_point, format)[2], 0))


def gradient_with_scale(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> tuple[Tensor, Tensor]:
    steps, whole_steps, passes = _round(x, scale, zero_point, format)
    of_scale = (gradient * (whole_steps - steps.where(passes, 0))).sum_to_size(scale.shape)
    return torch.empty_like(x).copy_(gradient.where(passes, 0)), of_scale.contiguous()


def find_range(x: Tensor, axes: Sequence[int] | None) -> tuple[Tensor, Tensor]:
    shape = get_range_shape(x.shape, axes)
    if x.numel() == 0:
        low = x.new_full(shape, math.inf, dtype=torch.float32)
        return low, -low
    # With one more axis, since no axes would mean all of them.
    shared = [-1, *(axis - 1 if axis < 0 else axis for axis in axes)] if axes is not None else []
    real = x.float().unsqueeze(-1)
    low = real.where(real.isfinite(), math.inf).amin(shared)
    high = real.where(real.isfinite(), -math.inf).amax(shared)
    return low.reshape(shape).contiguous(), high.reshape(shape).contiguous()


def _choose_params(low: Tensor, high: Tensor, format: str, symmetric: bool) -> list[Tensor]:
    lo, hi = get_code_range(format)
    low, high = low.clamp(max=0), high.clamp(min=0)
    # By a tensor, since CUDA multiplies by the reciprocal of a number.
    steps = low.new_full((), (hi - lo) / (2 if symmetric else 1))
    scale = ((torch.maximum(-low, high) if symmetric else high - low) / steps).clamp(_LEAST_SCALE)
    if symmetric:
        return [scale, torch.full_like(scale, (lo + hi + 1) // 2, dtype=torch.int32)]
    return [scale, (lo - (low / scale).round()).clamp(lo, hi).int()]


def observe(
    batch_min: Tensor,
    batch_max: Tensor,
    min: Tensor,
    max: Tensor,
    momentum: float | None,
    format: str,
    symmetric: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    low, high = torch.minimum(min, batch_min), torch.maximum(max, batch_max)
    if momentum is not None:
        is_either_empty = (batch_max < batch_min) | (max < min)
        low, high = (
            wider.where(is_either_empty, old + momentum * (batch - old) if momentum < 1 else batch)
            for wider, old, batch in ((low, min, batch_min), (high, max, batch_max))
        )
    low, high = low.contiguous(), high.contiguous()
    scale, zero_point = _choose_params(low, high, format, symmetric)
    return low, high, scale, zero_point
