"""Leaves a runtime only those patterns of quantizers that it fuses without changing the result.

ONNX Runtime takes DequantizeLinear as leave to use its integer kernels. To reach one, it rounds
a float activation, weight or bias of its own accord. So elsewhere, decoding is plain arithmetic.
"""

from typing import Any

import numpy as np
import onnx_ir as ir

from qdq._onnx.graph import (
    Builder,
    find_decoder,
    find_stored,
    get_array,
    get_layout,
    has_scales_along,
)

_FP8 = (ir.DataType.FLOAT8E4M3FN.numpy(), ir.DataType.FLOAT8E5M2.numpy())
# Half of an int32, which also holds the sum.
_LARGEST_BIAS = 2**30


def _get_code_type(node: Any) -> Any:
    return get_array(node.inputs[2]).dtype


def make_weight_unsigned(node: Any, builder: Builder) -> None:
    """Without VNNI, ONNX Runtime's sums of unsigned by signed bytes saturate in 16 bits."""
    activation, stored = find_decoder(node.inputs[0]), find_stored(node.inputs[1])
    if not (activation and stored):
        return
    if _get_code_type(activation) == np.uint8 and _get_code_type(stored) == np.int8:
        codes, zero_point = (
            np.asarray(get_array(each).view(np.uint8) ^ np.uint8(128))
            for each in stored.inputs[::2]
        )
        params = stored.inputs[1], zero_point
        weight = builder.add("DequantizeLinear", codes, *params, **get_layout(stored))
        node.replace_input_with(1, weight)


def guard_fp8(node: Any, builder: Builder) -> None:
    """ONNX Runtime drops a Relu before an fp8 QuantizeLinear, and fails at a Clip or a pool."""
    if _get_code_type(node) in _FP8:
        lowest = np.asarray(np.finfo(np.float32).min)
        node.replace_input_with(0, builder.add("Max", node.inputs[0], lowest))


def _has_small_bias(conv: Any, activation: Any, weight: Any) -> bool:
    """A runtime adds the bias to the integer sum."""
    if len(conv.inputs) < 3 or conv.inputs[2] is None:
        return True
    bias, step = get_array(conv.inputs[2]), get_array(activation.inputs[1])
    return bias is not None and bool(
        (np.abs(bias) < _LARGEST_BIAS * step * get_array(weight.inputs[1])).all()
    )


def _is_product_of_bytes(node: Any) -> bool:
    if node.op_type not in ("Conv", "MatMul"):
        return False
    lhs, rhs = (find_decoder(each) for each in node.inputs[:2])
    if not (lhs and rhs) or find_stored(node.inputs[0]):
        return False
    types = {_get_code_type(lhs), _get_code_type(rhs)}
    if types != {np.dtype(np.uint8)} and not types.issubset(_FP8):
        return False
    if node.op_type == "Conv":
        return has_scales_along(rhs, 0) and _has_small_bias(node, lhs, rhs)
    codes = get_array(rhs.inputs[0])
    return codes is None or (codes.ndim == 2 and has_scales_along(rhs, 1))


def _may_fuse(decoder: Any, reader: Any) -> bool:
    is_weight = get_array(decoder.inputs[0]) is not None
    # With a float activation, no kernel takes these.
    is_left_alone = reader.op_type in ("Conv", "ConvTranspose") or _get_code_type(decoder) in _FP8
    return (is_weight and is_left_alone) or _is_product_of_bytes(reader)


def _build_decoding(decoder: Any, builder: Builder) -> ir.Value:
    """For a weight, a runtime computes this once, when it loads the file."""
    codes, scale, zero_point = decoder.inputs
    axis, length = (decoder.attributes.get_int(*each) for each in (("axis", 1), ("block_size", 0)))

    def spread(params: Any) -> Any:
        if get_array(scale).ndim == 0:
            return params
        shape = get_array(codes).shape
        if length:
            return builder.add("Gather", params, np.arange(shape[axis]) // length, axis=axis)
        return builder.add("Reshape", params, np.array([-1] + [1] * len(shape[axis + 1 :])))

    steps = builder.add("Cast", codes, to=int(ir.DataType.FLOAT))
    if get_array(zero_point).astype(np.float32).any():
        offset = builder.add("Cast", zero_point, to=int(ir.DataType.FLOAT))
        steps = builder.add("Sub", steps, spread(offset))
    return builder.add("Mul", steps, spread(scale))


def spell_out_decoding(node: Any, builder: Builder) -> None:
    unfused = [use for use in node.outputs[0].uses() if not _may_fuse(node, use.node)]
    if unfused:
        decoded = _build_decoding(node, builder)
        for use in unfused:
            use.node.replace_input_with(use.idx, decoded)
