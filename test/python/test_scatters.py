"""Scatters, searches and bags, which loop inside their kernels."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, compile_float

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


def messages(nodes, edges, targets):
    wide = targets[:, None].expand_as(edges)
    mixed = (wide + torch.arange(edges.size(1))) % nodes.size(0)
    return (
        nodes.index_add(0, targets, edges, alpha=2),
        nodes.index_copy(0, targets, edges),
        nodes.index_reduce(0, targets, edges, "amax", include_self=False),
        nodes.T.index_add(1, targets, edges.T),
        torch.zeros_like(nodes).scatter_add(0, wide, edges),
        nodes.scatter_reduce(0, mixed, edges, "mean"),
        nodes.index_put((targets - nodes.size(0),), edges, accumulate=True),
        (nodes > 0).scatter(0, mixed, edges > 0),
    )


def draw_graph(num_nodes, num_edges, width):
    nodes, edges = torch.randn(num_nodes, width), torch.randn(num_edges, width)
    return nodes, edges, torch.randint(num_nodes, (num_edges,))


@pytest.fixture
def one_thread():
    """On more, PyTorch leaves the order of the updates open."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.usefixtures("one_thread")
def test_updates_keep_their_order_on_any_threads_and_device(monkeypatch):
    fast = compile_float(messages, *draw_graph(5, 9, 3))
    assert fast.fallbacks == []
    graphs = [draw_graph(*sizes) for sizes in [(7, 40, 3), (3, 2, 16), (11, 70, 37)]]
    on_gpu = copy.copy(fast).cuda()
    for graph in graphs:
        assert_same(on_gpu(*graph), messages(*graph))
    # A quadratic scatter would take minutes for the last.
    graphs += [draw_graph(300, 2000, 300), draw_graph(100_000, 400_000, 2)]
    expected = [messages(*graph) for graph in graphs]
    for threads in "13":
        monkeypatch.setenv("QDQ_NUM_THREADS", threads)
        assert_same([copy.copy(fast)(*graph) for graph in graphs], expected)


def test_a_scatter_leaves_its_operand_alone():
    def function(x, i):
        y = x + 1
        return x, y, y.scatter(0, i, 5), y.scatter(0, i, 7).scatter_add(0, i, y), x.scatter(0, i, 0)

    x, i = torch.randn(6), torch.tensor([4, 1])
    before = x.clone()
    assert_same(compile_float(function, x, i)(x, i), function(before, i))
    assert_same(x, before)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bad_indices_and_sizes_are_errors(device):
    nodes, edges, targets = draw_graph(5, 9, 20)
    model = Function(lambda nodes, edges, targets: nodes.index_add(0, targets, edges))
    fast = qdq.quantize(model, (nodes, edges, targets), None, device=device)
    for bad in (-1, 5):
        with pytest.raises(qdq.QDQError, match="an index of index_add is out of range"):
            fast(nodes, edges, targets.where(torch.arange(9) != 7, bad))
    with pytest.raises(qdq.QDQError):
        fast(nodes, edges, targets[:4])
    assert_same(fast(nodes, edges, targets), model(nodes, edges, targets))


def lookups(rows, values, order, table, offsets):
    ranks = torch.searchsorted(rows[0], values, right=True)
    ids = ranks[0] % table.size(0)
    return (
        ranks,
        torch.searchsorted(rows, values, out_int32=True),
        torch.searchsorted(rows.flip(1), values, side="right", sorter=order),
        torch.bucketize(values.nan_to_num(0, 9, -9).long(), rows[1]),
        F.embedding_bag(ids, table, offsets, mode="max", padding_idx=1),
        F.embedding_bag(ids, table[:, :1], offsets, mode="sum"),
    )


def draw_lookups(length, count):
    rows, values = (torch.randn(3, length) * 3).round().sort().values, torch.randn(3, count) * 4
    values[:, ::2] = values[:, ::2].round()
    values[:, :3] = torch.tensor([math.nan, math.inf, -math.inf])
    rows[2, -1] = math.nan
    offsets = torch.cat([torch.tensor([0]), torch.randint(count + 1, (count // 3,)).sort().values])
    return rows, values, torch.arange(length).flip(0).repeat(3, 1), torch.randn(4, 19), offsets


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_searches_and_bags_match_eager(device):
    fast = qdq.quantize(Function(lookups), draw_lookups(5, 9), None, device=device)
    assert fast.fallbacks == []
    for sizes in [(2, 7), (16, 33), (37, 50)] + [(200_000, 200_000)] * (device == "cpu"):
        inputs = draw_lookups(*sizes)
        torch.testing.assert_close(fast(*inputs), lookups(*inputs), equal_nan=True)
