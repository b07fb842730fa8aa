"""A program in the JSON schema of a .pt2."""

import json
import operator
from typing import Any

import torch
from torch.export import ExportedProgram

from qdq._torch.patching import intercept
from qdq._torch.trees import name_types


def get_scalar_type(dtype: torch.dtype) -> int:
    """Return the number of `dtype` in the schema."""
    from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

    return int(_TORCH_TO_SERIALIZE_DTYPE[dtype])


def _split_sums(program: ExportedProgram) -> None:
    """PyTorch traces `sym_sum`, but can only serialize sums of two sizes."""
    for module in program.graph_module.modules():
        graph = module.graph
        for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
            terms = node.args[0] if isinstance(node.args[0], list | tuple) else node.args
            total: Any = 0
            value = 0
            for term in terms:
                value += term.meta["val"] if isinstance(term, torch.fx.Node) else term
                if isinstance(value, int):
                    total = value
                    continue
                with graph.inserting_before(node):
                    total = graph.call_function(operator.add, (total, term))
                total.meta = node.meta | {"val": value}
            node.target, node.args = operator.add, (total, 0)


def serialize(program: ExportedProgram) -> Any:
    """Return the graph, without copying any weight."""
    from torch._export.serde import serialize as serde

    name_types(program.call_spec.in_spec)
    name_types(program.call_spec.out_spec)
    _split_sums(program)

    with (
        # The weights go another way.
        intercept(serde, "serialize_torch_artifact", lambda *args, **kwargs: b""),
        # PyTorch drops its result.
        intercept(serde, "canonicalize", lambda *args, **kwargs: None),
    ):
        serialized = serde.ExportedProgramSerializer().serialize(program).exported_program
    return json.loads(serde._to_json_bytes(serialized))
