"""`torch.compile` on the blocks of a prepared model, which give what they give eagerly."""

import copy
import pickle

import pytest
import torch
from helpers import Attention, assert_same, copy_state, get_gradients, stated, train
from torch import nn
from torch.utils.checkpoint import checkpoint

import qdq

pytestmark = pytest.mark.trains
# More than Dynamo's limit on recompiling one function.
MANY = 10


class Stack(nn.Module):
    def __init__(self, blocks, is_checkpointed=False):
        super().__init__()
        self.blocks, self.is_checkpointed = nn.ModuleList(blocks), is_checkpointed
        self.head = nn.Parameter(torch.randn(8, 3))

    def forward(self, x):
        for block in self.blocks:
            is_checkpointed = self.is_checkpointed and self.training
            y = checkpoint(block, x, use_reentrant=False) if is_checkpointed else block(x)
            x = (x + y).tanh()
        return x @ self.head


class Interrupted(Attention):
    def attend(self, x):
        torch._dynamo.graph_break()
        return super().attend(x)


class Backend(list):
    """Keeps the graphs."""

    def __call__(self, graph, _):
        self.append(graph)
        return graph


def assert_trains_alike(model, eager, x):
    # The weights stay, since a last bit of a gradient would later move a code.
    for each in (model, eager):
        train(each, [x, x * 2, x / 2], torch.optim.SGD(each.parameters(), 0))
    torch.testing.assert_close(get_gradients(model), get_gradients(eager))
    torch.testing.assert_close(copy_state(model), copy_state(eager))


@pytest.mark.parametrize("preset", ["w8a8", stated("w8a8")], ids=["chosen", "stated"])
def test_each_block_is_one_graph(preset):
    x, backend = torch.randn(3, 5, 8), Backend()
    blocks = [Attention(), *(nn.Sequential(nn.Linear(8, 8)) for _ in range(MANY))]
    eager = qdq.prepare(Stack(blocks), x, preset)
    model = copy.deepcopy(eager)
    for block in model.blocks:
        block.compile(fullgraph=True, backend=backend)
    assert_trains_alike(model, eager, x)
    assert len(backend) == len(blocks)
    assert all("qdq" in graph.code for graph in backend)
    backend.clear()
    assert_trains_alike(model, eager, x)
    assert not backend
    with torch.no_grad():
        assert_same(qdq.convert(model, x)(x), qdq.convert(eager, x)(x))


def test_many_models_are_compiled_apart():
    backend = Backend()
    for width in range(4, 4 + MANY):
        x = torch.randn(3, width)
        eager = qdq.prepare(nn.Sequential(nn.Linear(width, 3)), x)
        model = copy.deepcopy(eager)
        assert_same(torch.compile(model, fullgraph=True, backend=backend)(x), eager(x))
    assert len(backend) == MANY
    assert_same(pickle.loads(pickle.dumps(model))(x), eager(x))


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(("block", "is_checkpointed"), [(Interrupted, False), (Attention, True)])
def test_ranges_move_once_a_step_where_no_one_graph_can_be_had(block, is_checkpointed, is_whole):
    x = torch.randn(3, 5, 8)
    eager = qdq.prepare(Stack([block(), block()], is_checkpointed), x, stated("w8a8"))
    model = copy.deepcopy(eager)
    for each in [model] if is_whole else model.blocks:
        each.compile(backend="aot_eager")
    assert_trains_alike(model, eager, x)


def test_a_compiled_function_may_call_a_block():
    x, backend = torch.randn(3, 5, 8), Backend()
    eager = qdq.prepare(Stack([Attention()]), x, stated("w8a8"))
    model = copy.deepcopy(eager)
    model.blocks[0] = torch.compile(model.blocks[0], fullgraph=True, backend=backend)
    for each in (model, eager):
        qdq.calibrate(each, [x * 3])
        train(each, [x, x * 2])
    assert backend
    torch.testing.assert_close([*copy_state(model).values()], [*copy_state(eager).values()])
