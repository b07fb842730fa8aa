"""Puts each DequantizeLinear of a weight right before its reader, where runtimes look for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from qdq._onnx import fusion
from qdq._onnx.graph import (
    Builder,
    apply_rewrites,
    find_stored,
    get_array,
    get_layout,
    has_scales_along,
)


def _transpose(stored: ir.Node, order: Sequence[int], builder: Builder) -> ir.Value:
    arrays = [get_array(each) for each in stored.inputs]
    arrays = [x.transpose(order).copy() if x.ndim == len(order) else x for x in arrays]
    layout = get_layout(stored)
    layout["axis"] = list(order).index(layout.get("axis", 1) % len(order))
    return builder.add("DequantizeLinear", *arrays, **layout)


def _transpose_codes(node: Any, builder: Builder) -> ir.Value | None:
    stored, order = find_stored(node.inputs[0]), node.attributes.get_ints("perm")
    return _transpose(stored, order, builder) if stored and order else None


def _split_gemm(node: Any, builder: Builder) -> ir.Value | None:
    """ONNX Runtime has no integer Gemm with a float bias."""
    stored, options = find_stored(node.inputs[1]), node.attributes
    factors = options.get_float("alpha", 1.0), options.get_float("beta", 1.0)
    if not stored or options.get_int("transA", 0) or factors != (1, 1):
        return None
    is_transposed = options.get_int("transB", 0)
    weight = _transpose(stored, (1, 0), builder) if is_transposed else node.inputs[1]
    product = builder.add("MatMul", node.inputs[0], weight)
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    # It would fuse an Add into a Gemm again.
    return product if bias is None else builder.add("Sum", product, bias)


def _gather_codes(node: Any, builder: Builder) -> ir.Value | None:
    """Or else each call would decode the whole table."""
    stored = find_stored(node.inputs[0])
    if not stored or node.attributes.get_int("axis", 0) != 0:
        return None
    codes, scale, zero_point = (get_array(each) for each in stored.inputs)
    if codes.dtype not in (np.int8, np.uint8) or codes.ndim != 2 or not has_scales_along(stored, 0):
        return None

    def gather(params: Any) -> Any:
        column = params.astype(np.float32).reshape(-1, 1)
        return builder.add("Gather", column, node.inputs[1]) if params.ndim else column[0]

    rows = builder.add("Gather", stored.inputs[0], node.inputs[1])
    steps = builder.add("Cast", rows, to=int(ir.DataType.FLOAT))
    if zero_point.any():
        steps = builder.add("Sub", steps, gather(zero_point))
    return builder.add("Mul", steps, gather(scale))


def _fold_batch_norm(node: Any, builder: Builder) -> ir.Value | None:
    """Into the scales and the bias of the convolution before it."""
    conv = node.inputs[0].producer()
    if conv is None or conv.op_type != "Conv" or len(conv.outputs[0].uses()) != 1:
        return None
    stored, has_bias = find_stored(conv.inputs[1]), len(conv.inputs) > 2 and conv.inputs[2]
    arrays = [get_array(each) for each in node.inputs[1:]]
    arrays.append(get_array(conv.inputs[2]) if has_bias else np.float32(0))
    if not stored or any(each is None for each in arrays):
        return None
    gamma, beta, mean, variance, bias = arrays
    factor = gamma / np.sqrt(variance + np.float32(node.attributes.get_float("epsilon", 1e-5)))
    codes, scale, zero_point = (get_array(each) for each in stored.inputs)
    is_negative = factor < 0
    # A runtime divides the bias by the scale, and the result has to fit in 32 bits.
    if not has_scales_along(stored, 0) or np.abs(factor).min() < 1e-3:
        return None
    zero_points = np.broadcast_to(zero_point, factor.shape).copy()
    # A scale has to be positive, so the codes take the sign. Signed ones would lose their symmetry.
    if is_negative.any():
        if codes.dtype != np.uint8:
            return None
        codes = codes.copy()
        for each in codes, zero_points:
            each[is_negative] = 255 - each[is_negative]
    weight = builder.add("DequantizeLinear", codes, scale * np.abs(factor), zero_points, axis=0)
    shifted = (bias - mean) * factor + beta
    return builder.add("Conv", conv.inputs[0], weight, shifted, **conv.attributes)


def expose_integer_products(model: ir.Model) -> None:
    graph, unsign = model.graph, fusion.make_weight_unsigned
    apply_rewrites(
        graph, {"Gather": _gather_codes, "Gemm": _split_gemm, "Transpose": _transpose_codes}
    )
    apply_rewrites(
        graph, {"BatchNormalization": _fold_batch_norm, "Conv": unsign, "MatMul": unsign}
    )
    # What has been replaced is no reader.
    common.RemoveUnusedNodesPass()(model)
    apply_rewrites(
        graph, {"DequantizeLinear": fusion.spell_out_decoding, "QuantizeLinear": fusion.guard_fp8}
    )
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(size_limit=0),
        # A layer that is called twice has had its codes rewritten twice.
        common.DeduplicateHashedInitializersPass(),
        common.NameFixPass(),
        # It holds the stack traces of the machine that exported.
        common.ClearMetadataAndDocStringPass(),
    )(model)
