"""Each kind of quantizer as ONNX nodes."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset21 as op
from torch import Tensor

from qdq import _native
from qdq._formats import describe
from qdq._operators import integers
from qdq._operators.rotation import rotate

# By the name of the format.
CODE_TYPES = {
    "int8": ir.DataType.INT8,
    "uint8": ir.DataType.UINT8,
    "int4": ir.DataType.INT4,
    "uint4": ir.DataType.UINT4,
    "fp8_e4m3": ir.DataType.FLOAT8E4M3FN,
    "fp8_e5m2": ir.DataType.FLOAT8E5M2,
}


def _constant(values: Tensor | float, kind: ir.DataType = ir.DataType.FLOAT) -> Any:
    array = torch.as_tensor(values).detach().cpu().contiguous().numpy()
    return op.Constant(value=ir.tensor(array.astype(kind.numpy())))


def _spread(params: Tensor, shape: Sequence[int], lengths: Sequence[int]) -> Tensor:
    for axis, (size, length) in enumerate(zip(shape, lengths, strict=True)):
        if length > 1:
            params = params.repeat_interleave(length, axis).narrow(axis, 0, size)
    return params


def choose_in_blocks(
    weight: Tensor, format: str, lengths: Sequence[int], symmetric: bool
) -> tuple[Tensor, Tensor]:
    """Every range holds 0, so zeros can fill a short block."""
    padding = [n for size, n in zip(weight.shape, lengths, strict=True) for n in (-size % n, 0)]
    padded = torch.nn.functional.pad(weight, padding[::-1])
    split = [n for size, n in zip(padded.shape, lengths, strict=True) for n in (size // n, n)]
    within = list(range(1, len(split), 2))
    scale, zero_point = integers.choose_params(padded.reshape(split), within, format, symmetric)
    return scale.reshape(split[::2]), zero_point.reshape(split[::2])


def build_weight(
    weight: Tensor, scale: Tensor, zero_point: Tensor, format: str, lengths: Sequence[int]
) -> Any:
    """The parameters have the rank of the weight, and one element for each block."""
    steps, zeros = (_spread(each, weight.shape, lengths) for each in (scale, zero_point))
    is_integer = describe(format).is_integer
    # Through QDQ's own rounding, which differs from QuantizeLinear at some ties.
    rounded = integers.fake_quant(weight.float(), steps, zeros if is_integer else None, format)
    codes = (rounded / steps).round() + zeros if is_integer else rounded / steps

    varying = [axis for axis, count in enumerate(scale.shape) if count > 1]
    layout = {}
    if not varying:
        scale, zero_point = scale.reshape(()), zero_point.reshape(())
    elif len(varying) == 1 and lengths[varying[0]] == 1:
        scale, zero_point, layout = scale.flatten(), zero_point.flatten(), {"axis": varying[0]}
    else:
        # ONNX has blocks along one axis, so the parameters repeat along the others.
        axis = max(range(len(lengths)), key=lambda each: lengths[each])
        others = [1 if each == axis else length for each, length in enumerate(lengths)]
        scale, zero_point = (_spread(x, weight.shape, others) for x in (scale, zero_point))
        layout = {"axis": axis, "block_size": lengths[axis]}
    kind = CODE_TYPES[format]
    params = _constant(scale), _constant(zero_point, kind)
    return op.DequantizeLinear(_constant(codes, kind), *params, **layout)


def build_rotation(x: Any, axis: int, size: int) -> Any:
    order = list(range(len(x.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    swapped = op.Transpose(op.Cast(x, to=ir.DataType.FLOAT), perm=order)
    runs = op.Reshape(swapped, _constant(torch.tensor([-1, size]), ir.DataType.INT64))
    rotated = op.MatMul(runs, _constant(rotate(torch.eye(size, device="cpu"), 0, size)))
    rotated = op.Reshape(rotated, op.Shape(swapped), allowzero=1)
    return op.Cast(op.Transpose(rotated, perm=order), to=x.dtype)


def build_static(x: Any, scale: Tensor, zero_point: Tensor, format: str) -> Any:
    """Integer codes of any sign and width travel as uint8, which every runtime's kernels take."""
    scale, zero_point, kind = scale.reshape(()), zero_point.reshape(()), CODE_TYPES[format]
    if describe(format).is_integer:
        first, last = _native.code_range(format.encode())
        if last - first < 255:
            x = op.Clip(x, *(_constant((code - zero_point) * scale) for code in (first, last)))
        zero_point, kind = zero_point - first, ir.DataType.UINT8
    params = _constant(scale), _constant(zero_point, kind)
    return op.DequantizeLinear(op.QuantizeLinear(x, *params), *params)


def build_dynamic(x: Any, axes: Sequence[int] | None, format: str, symmetric: bool) -> Any:
    """Chooses integer parameters along `axes`, as DynamicQuantizeLinear does for all of `x`."""
    first, last = _native.code_range(format.encode())
    zero, bounds = _constant(0), (_constant(first), _constant(last))
    along = None if axes is None else _constant(torch.tensor(axes), ir.DataType.INT64)
    low = op.Min(op.ReduceMin(x, along, keepdims=int(axes is not None)), zero)
    high = op.Max(op.ReduceMax(x, along, keepdims=int(axes is not None)), zero)
    span = op.Max(op.Neg(low), high) if symmetric else op.Sub(high, low)
    steps = _constant((last - first) / (2 if symmetric else 1))
    scale = op.Max(op.Div(span, steps), _constant(torch.finfo(torch.float32).eps))
    if symmetric:
        offset = _constant(math.ceil((first + last) / 2))
    else:
        offset = op.Sub(_constant(first), op.Round(op.Div(low, scale)))
        offset = op.Clip(offset, *bounds)
    # QuantizeLinear has no parameters for each row.
    codes = op.Clip(op.Add(op.Round(op.Mul(x, op.Reciprocal(scale))), offset), *bounds)
    return op.Mul(op.Sub(codes, offset), scale)
