"""Puts each DequantizeLinear of a weight right before its reader, where runtimes look for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common


def _get_array(value: Any) -> Any:
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def _find_stored(value: Any) -> Any:
    """The DequantizeLinear that makes `value` from constant codes, or None."""
    node = value.producer()
    is_decoded = node is not None and node.op_type == "DequantizeLinear"
    return node if is_decoded and _get_array(node.inputs[0]) is not None else None


class _Builder:
    """Builds what replaces one node."""

    def __init__(self, node: ir.Node) -> None:
        self._node = node

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [
            self.add("Constant", value=ir.tensor(each)) if isinstance(each, np.ndarray) else each
            for each in inputs
        ]
        node = ir.node(op_type, values, attributes)
        self._node.prepend(node)
        return node.outputs[0]

    def transpose(self, stored: ir.Node, order: Sequence[int]) -> ir.Value:
        arrays = [_get_array(each) for each in stored.inputs]
        arrays = [x.transpose(order).copy() if x.ndim == len(order) else x for x in arrays]
        layout = {name: attribute.value for name, attribute in stored.attributes.items()}
        layout["axis"] = list(order).index(layout.get("axis", 1) % len(order))
        return self.add("DequantizeLinear", *arrays, **layout)


def _transpose_codes(node: Any, builder: _Builder) -> ir.Value | None:
    stored, order = _find_stored(node.inputs[0]), node.attributes.get_ints("perm")
    return builder.transpose(stored, order) if stored and order else None


def _split_gemm(node: Any, builder: _Builder) -> ir.Value | None:
    """ONNX Runtime has no integer Gemm with a float bias."""
    stored, options = _find_stored(node.inputs[1]), node.attributes
    factors = options.get_float("alpha", 1.0), options.get_float("beta", 1.0)
    if not stored or options.get_int("transA", 0) or factors != (1, 1):
        return None
    weight = builder.transpose(stored, (1, 0)) if options.get_int("transB", 0) else node.inputs[1]
    product = builder.add("MatMul", node.inputs[0], weight)
    bias = node.inputs[2] if len(node.inputs) > 2 else None
    # It would fuse an Add into a Gemm again.
    return product if bias is None else builder.add("Sum", product, bias)


def _gather_codes(node: Any, builder: _Builder) -> ir.Value | None:
    """Or else each call would decode the whole table."""
    stored = _find_stored(node.inputs[0])
    if not stored or node.attributes.get_int("axis", 0) != 0:
        return None
    codes, scale, zero_point = (_get_array(each) for each in stored.inputs)
    is_by_row = scale.ndim == 0 or (scale.ndim == 1 and stored.attributes.get_int("axis", 1) == 0)
    if codes.dtype not in (np.int8, np.uint8) or codes.ndim != 2 or not is_by_row:
        return None

    def gather(params: Any) -> Any:
        column = params.astype(np.float32).reshape(-1, 1)
        return builder.add("Gather", column, node.inputs[1]) if params.ndim else column[0]

    rows = builder.add("Gather", stored.inputs[0], node.inputs[1])
    steps = builder.add("Cast", rows, to=int(ir.DataType.FLOAT))
    if zero_point.any():
        steps = builder.add("Sub", steps, gather(zero_point))
    return builder.add("Mul", steps, gather(scale))


def _fold_batch_norm(node: Any, builder: _Builder) -> ir.Value | None:
    """Into the scales and the bias of the convolution before it. The codes stay."""
    conv = node.inputs[0].producer()
    if conv is None or conv.op_type != "Conv" or len(conv.outputs[0].uses()) != 1:
        return None
    stored, has_bias = _find_stored(conv.inputs[1]), len(conv.inputs) > 2 and conv.inputs[2]
    arrays = [_get_array(each) for each in node.inputs[1:]]
    arrays.append(_get_array(conv.inputs[2]) if has_bias else np.float32(0))
    if not stored or any(each is None for each in arrays):
        return None
    gamma, beta, mean, variance, bias = arrays
    factor = gamma / np.sqrt(variance + np.float32(node.attributes.get_float("epsilon", 1e-5)))
    scale, zero_point = (_get_array(each) for each in stored.inputs[1:])
    # A runtime divides the bias by the scale, and the result has to fit in 32 bits.
    if scale.ndim > 1 or np.abs(factor).min() < 1e-3:
        return None
    zero_points = np.broadcast_to(zero_point, factor.shape).copy()
    weight = builder.add("DequantizeLinear", stored.inputs[0], scale * factor, zero_points, axis=0)
    shifted = (bias - mean) * factor + beta
    return builder.add("Conv", conv.inputs[0], weight, shifted, **conv.attributes)


_REWRITES = {
    "BatchNormalization": _fold_batch_norm,
    "Gather": _gather_codes,
    "Gemm": _split_gemm,
    "Transpose": _transpose_codes,
}


def expose_integer_products(model: ir.Model) -> None:
    for node in list(model.graph):
        rewrite = _REWRITES.get(node.op_type)
        if rewrite and (result := rewrite(node, _Builder(node))) is not None:
            ir.convenience.replace_nodes_and_values(
                model.graph, node, [node], [], node.outputs[:1], [result]
            )
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.LiftConstantsToInitializersPass(size_limit=0),
        common.NameFixPass(),
        # It holds the stack traces of the machine that exported.
        common.ClearMetadataAndDocStringPass(),
    )(model)
