"""Fake quantization of one tensor, with given parameters."""

import math

import torch
from torch import Tensor

from qdq._formats import describe, get_code_range
from qdq._operators import integers
from qdq._operators.blocks import WHOLE_AXIS, round_blocks
from qdq._operators.shapes import require_dense
from qdq.errors import QDQError

# Its reciprocal is the first beyond f32.
_LEAST_SCALE = 2.0**-128


def _shape_param(value: object, what: str, x: Tensor, axis: int | None) -> Tensor:
    """Return `value` in f32, beside `x`, and with the shape that the operators take."""
    if isinstance(value, int | float):
        value = torch.tensor(value, dtype=torch.float32, device="cpu")
    if not isinstance(value, Tensor):
        raise QDQError(f"{what} must be a number or a tensor, but is {type(value).__name__}")
    if value.numel() == 1 and (value.is_cpu or value.device == x.device):
        return value.float().reshape(())
    if value.device != x.device:
        raise QDQError(f"{what} is on {value.device}, but x is on {x.device}")
    if axis is None or value.shape != (x.shape[axis],):
        needed = "one element without an axis" if axis is None else f"the shape [{x.shape[axis]}]"
        raise QDQError(f"{what} must have {needed}, but has the shape {list(value.shape)}")
    return value.float().reshape([-1 if i == axis % x.dim() else 1 for i in range(x.dim())])


def _check_values(scale: Tensor, zero_point: Tensor, format: str) -> None:
    """Only on the CPU, since reading another device would stall it."""
    if scale.is_cpu and scale.numel():
        least, greatest = map(float, scale.aminmax())
        if not _LEAST_SCALE < least <= greatest < math.inf:
            raise QDQError("the scale must be above 0, and it and its reciprocal finite in float32")
    lo, hi = get_code_range(format) if describe(format).is_integer else (0, 0)
    if zero_point.is_cpu and not zero_point.equal(zero_point.round().clamp(lo, hi)):
        raise QDQError(f"the zero point must be a code of {format}: an integer from {lo} to {hi}")


def _round_with_own_scales(x: Tensor, format: str, axis: int | None) -> Tensor:
    block = [1] * x.dim()
    if block:
        block[-1 if axis is None else axis] = describe(format).group_size or WHOLE_AXIS
    result: Tensor = round_blocks(x, format, block, True)
    return result


def fake_quant(
    x: Tensor,
    format: str,
    scale: float | Tensor | None = None,
    zero_point: int | Tensor | None = None,
    axis: int | None = None,
) -> Tensor:
    """Round `x` to the values that `format` can hold. NaN stays NaN.

    The gradient passes straight through wherever `x` is not clipped. A scale that requires
    a gradient gets that of LSQ.

    Args:
        x: A float32, bfloat16 or float16 tensor. The result has its dtype.
        format: A name such as `int4`, `fp8_e4m3`, `mxfp4` or `fixed<1, 2, 5>`.
        scale: A number or a one-element tensor; None is 1. Some formats take none.
        zero_point: The same, for integers; None is 0.
        axis: With it, `scale` and `zero_point` may have one entry for each index of that axis.
            A format that derives its own scales has its groups along it, or along the last.

    Raises:
        QDQError: If an argument does not fit.
    """
    require_dense(x)
    if not isinstance(format, str):
        raise QDQError(f"the format must be a name such as 'int8', but is {format!r}")
    if axis is not None and not (isinstance(axis, int) and -x.dim() <= axis < x.dim()):
        raise QDQError(f"a tensor of the shape {list(x.shape)} has no axis {axis!r}")
    described = describe(format)
    is_offset = zero_point is not None and not (isinstance(zero_point, int) and zero_point == 0)
    if is_offset and not described.is_integer:
        raise QDQError(f"{format} has no zero point")
    if described.scaling != "range":
        if scale is not None:
            reason = "derives its own scales" if described.scaling == "own" else "has no scale"
            raise QDQError(f"{format} {reason}; leave the scale out")
        return _round_with_own_scales(x, format, axis)
    scales = _shape_param(1 if scale is None else scale, "the scale", x, axis)
    zeros = _shape_param(0 if zero_point is None else zero_point, "the zero point", x, axis)
    if not torch.compiler.is_compiling():
        _check_values(scales.detach(), zeros.detach(), format)
    shape = scales.shape if scales.dim() else zeros.shape
    scales, zeros = (each.to(x.device).expand(shape) for each in (scales, zeros.int()))
    return integers.round_to_format(x, scales, zeros if is_offset else None, format)
