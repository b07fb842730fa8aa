"""Reads and builds the nodes of an ONNX graph."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir


def get_array(value: Any) -> Any:
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def find_decoder(value: Any) -> Any:
    """The DequantizeLinear that makes `value`, or None."""
    node = value.producer()
    return node if node is not None and node.op_type == "DequantizeLinear" else None


def find_stored(value: Any) -> Any:
    """The DequantizeLinear that makes `value` from constant codes, or None."""
    node = find_decoder(value)
    return node if node and get_array(node.inputs[0]) is not None else None


def get_layout(decoder: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in decoder.attributes.items()}


def has_scales_along(decoder: Any, axis: int) -> bool:
    """Whether it has one scale, or one for each index of `axis`."""
    rank = get_array(decoder.inputs[1]).ndim
    is_along = decoder.attributes.get_int("axis", 1) == axis
    return rank == 0 or (rank == 1 and is_along and not decoder.attributes.get_int("block_size", 0))


class Builder:
    """Builds nodes before a given one."""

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


# Returns what replaces the node's result, or None to keep the node.
Rewrite = Callable[[Any, Builder], ir.Value | None]


def apply_rewrites(graph: ir.Graph, rewrites: Mapping[str, Rewrite]) -> None:
    for node in list(graph):
        rewrite = rewrites.get(node.op_type)
        if rewrite and (result := rewrite(node, Builder(node))) is not None:
            ir.convenience.replace_nodes_and_values(
                graph, node, [node], [], node.outputs[:1], [result]
            )
