"""Scatters and searches at two sizes, beside eager PyTorch."""

import functools
from collections.abc import Callable

import harness
import torch
from harness import format_ms, get_ratio
from options import Options
from torch import Tensor

import qdq

_NODES = (5_000, 50_000)
_EDGES_PER_NODE, _WIDTH = 5, 16

Inputs = tuple[Tensor, ...]


def _draw_graph(nodes: int) -> Inputs:
    edges = nodes * _EDGES_PER_NODE
    return torch.randn(nodes, _WIDTH), torch.randint(nodes, (edges,)), torch.randn(edges, _WIDTH)


def _draw_elements(nodes: int) -> Inputs:
    x, _, updates = _draw_graph(nodes)
    return x, torch.randint(nodes, updates.shape), updates


def _draw_vectors(nodes: int) -> Inputs:
    x, targets, updates = _draw_graph(nodes)
    return x[:, 0].sort().values, targets, updates[:, 0].contiguous()


def _draw_bags(nodes: int) -> Inputs:
    table, ids, _ = _draw_graph(nodes)
    return table, ids, torch.arange(nodes) * _EDGES_PER_NODE


_CASES: dict[str, tuple[Callable[..., Tensor], Callable[[int], Inputs]]] = {
    "index_add": (lambda x, i, v: x.index_add(0, i, v), _draw_graph),
    "index_copy": (lambda x, i, v: x.index_copy(0, i, v), _draw_graph),
    "index_put, accumulating": (lambda x, i, v: x.index_put((i,), v, True), _draw_graph),
    "scatter_add, rows": (
        lambda x, i, v: x.scatter_add(0, i[:, None].expand_as(v), v),
        _draw_graph,
    ),
    "scatter_add, a vector": (lambda x, i, v: x.scatter_add(0, i, v), _draw_vectors),
    "scatter, elements": (lambda x, i, v: x.scatter(0, i, v), _draw_elements),
    "scatter_reduce, amax": (lambda x, i, v: x.scatter_reduce(0, i, v, "amax"), _draw_elements),
    "searchsorted": (lambda x, i, v: torch.searchsorted(x, v), _draw_vectors),
    "embedding_bag": (
        lambda x, i, starts: torch.nn.functional.embedding_bag(i, x, starts),
        _draw_bags,
    ),
}


class _Call(torch.nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor, indices: Tensor, values: Tensor) -> Tensor:
        return self.function(x, indices, values)


def _measure(name: str, rounds: int) -> list[str]:
    function, draw = _CASES[name]
    inputs = [draw(nodes) for nodes in _NODES]
    fast = qdq.quantize(_Call(function), inputs[0], recipe=None)
    calls = [functools.partial(run, *each) for run in (fast, function) for each in inputs]
    turns = {call: functools.partial(harness.take_turn, call) for call in calls}
    small, large, eager_small, eager_large = harness.alternate(turns, rounds).values()
    pairs = [(large, small), (eager_large, eager_small), (small, eager_small), (large, eager_large)]
    ratios = [f"{get_ratio(*pair):.1f}x" for pair in pairs]
    return [name, format_ms(small, 2), format_ms(large, 2), *ratios]


def report(options: Options) -> None:
    harness.keep_freed_memory()
    header = ["Operator", "Small", "Large", "Growth", "Eager's", "Small / eager", "Large / eager"]
    harness.print_table(header, [_measure(name, options.rounds) for name in _CASES])
