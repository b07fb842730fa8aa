"""Quantizer state through moves, casts, copies and checkpoints."""

import copy
import functools
import io
import pickle

import pytest
import torch
from helpers import DEVICES, Attention, assert_same, copy_state, get_gradients, mlp, train
from torch import nn
from torch.utils.checkpoint import checkpoint

import qdq

pytestmark = pytest.mark.trains
LEARNED = '[weights]\nobserver = "learned"\n[activations]\nobserver = "learned"\n'


def get_devices(module):
    return {str(tensor.device) for tensor in module.state_dict().values()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("moves_first", [True, False])
def test_state_follows_the_model(device, moves_first):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), torch.randn(2, 3, 5, 5)
    if moves_first:
        qdq.prepare(model.to(device), x.to(device))
    else:
        qdq.prepare(model, x).to(device)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    assert shapes["0.qdq.conv0_weight.scale"] == (8,)
    assert get_devices(model) == {device}
    train(model, [x.to(device)] * 2)
    assert get_devices(model) == {device}
    assert {name: tensor.shape for name, tensor in model.state_dict().items()} == shapes


def test_state_lies_beside_the_tensor_that_it_serves():
    class Split(nn.Module):
        def __init__(self):
            super().__init__()
            self.here, self.there = nn.Linear(4, 4), nn.Linear(4, 4, device="meta")

        def forward(self, x):
            return self.there(self.here(x).to("meta"))

    model = qdq.prepare(Split(), torch.ones(2, 4))
    assert (get_devices(model.here), get_devices(model.there)) == ({"cpu"}, {"meta"})
    assert model(torch.ones(2, 4)).is_meta


def test_casts_leave_the_state_alone(recipe):
    x = torch.tensor([[0, 0.0123 * 255]])
    model = qdq.prepare(nn.Linear(2, 2), x, recipe(LEARNED))
    qdq.calibrate(model, [x])
    state = copy_state(model.qdq)
    assert state["linear0_input.scale"].item() == pytest.approx(0.0123, rel=1e-6)
    for cast in (
        lambda m: m.to(torch.bfloat16),
        nn.Module.half,
        lambda m: m.type(torch.float64),
        nn.Module.float,
    ):
        assert_same(copy_state(cast(model).qdq), state)
    narrow = {name: tensor.bfloat16() for name, tensor in model.state_dict().items()}
    model.load_state_dict(narrow, assign=True)
    torch.testing.assert_close(copy_state(model.qdq), state, rtol=0.01, atol=0)


@pytest.mark.parametrize("text", ['base = "w8a8"', LEARNED])
def test_resuming_from_a_checkpoint(recipe, text):
    batches = torch.randn(3, 5, 8)
    model, fresh = (qdq.prepare(nn.Linear(8, 4), batches[0], recipe(text)).eval() for _ in "ab")
    file = io.BytesIO()
    torch.save(train(model.train(), batches).eval().state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())), strict=True)
    x = torch.randn(7, 8) * 5
    assert_same(fresh(x), model(x))
    assert_same(fresh.state_dict(), torch.load(io.BytesIO(file.getvalue())))
    assert_same(*(copy_state(train(each.train(), batches)) for each in (fresh, model)))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_a_model_of_its_own(clone):
    x = torch.randn(3, 5, 8)
    model = train(qdq.prepare(Attention(), x), [x])
    state, other = copy_state(model), clone(model)
    train(other, [x * 2])
    assert_same(copy_state(model), state)
    assert_same(copy_state(other), copy_state(train(model, [x * 2])))


@pytest.mark.parametrize("way", ["to_empty", "assign", "initialize"])
def test_meta_initialization(way):
    x = torch.randn(4, 24)
    trained = qdq.prepare(mlp(), x)
    with torch.device("meta"):
        model = qdq.prepare(mlp(), x.to("meta"))
    if way == "initialize":
        floats = {key: each for key, each in trained.state_dict().items() if ".qdq." not in key}
        model.to_empty(device="cpu").load_state_dict(floats, strict=False)
    else:
        state = copy_state(train(trained.train(), [x]))
        target = model if way == "assign" else model.to_empty(device="cpu")
        target.load_state_dict(state, assign=way == "assign")
    assert_same(model(x), trained.eval()(x))
    assert_same(*(copy_state(train(each.train(), [x])) for each in (model, trained)))


def test_building_again_in_one_process():
    def trial(width):
        torch.manual_seed(0)
        x = torch.randn(4, 24)
        return copy_state(train(qdq.prepare(mlp(hidden=width).train(), x), [x]))

    first, _, again = trial(9), trial(30), trial(9)
    assert_same(again, first)


def test_before_any_data_each_tensor_takes_its_own_range():
    plain, x = mlp(), torch.randn(4, 24) * 100
    model = qdq.prepare(copy.deepcopy(plain), torch.zeros(1, 24))
    state = copy_state(model)
    assert 0 < (model(x) - plain(x)).abs().max() < 0.02 * plain(x).abs().max()
    assert_same(copy_state(model), state)


def test_learned_scales_lower_the_error(recipe):
    layer, x = nn.Linear(64, 64).requires_grad_(False), torch.randn(256, 64)
    target = layer(x)
    text = LEARNED.replace("observer", 'format = "int3"\nobserver')
    qdq.prepare(layer, x, recipe(text + "[schedule]\nfreeze_ranges = 1"))
    optimizer = torch.optim.Adam([p for p in layer.parameters() if p.requires_grad], 0.03)

    def step():
        optimizer.zero_grad()
        (loss := (layer(x) - target).square().mean()).backward()
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(30)]
    assert losses[-1] < 0.6 * losses[0]
    qdq.set_epoch(layer, 1)
    assert [step() for _ in range(3)] == losses[-1:] * 3
    assert (qdq.convert(layer, x)(x) - layer(x)).abs().max() < 1e-5


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("part", ["model", "layer", "method", "nested"])
def test_checkpointing_changes_nothing(recipe, part, reentrant):
    wrap = functools.partial(checkpoint, use_reentrant=reentrant)
    rules = '[activations]\nmomentum = 0.5\n[[rule]]\nmodule = "0"\nweights = "int4"'
    batches = torch.randn(3, 2, 5, 64).requires_grad_()
    layers = nn.Linear(64, 64).requires_grad_(False), nn.Linear(64, 64), Attention(64)
    plain = qdq.prepare(nn.Sequential(*layers), batches[0], recipe(rules))
    model = copy.deepcopy(plain)
    model[2].wrap = wrap if part in ("method", "nested") else None
    calls = {"method": model, "layer": lambda x: model[2](wrap(model[1], wrap(model[0], x)))}
    for call in (plain, calls.get(part, functools.partial(wrap, model))):
        # The ranges move on between each call and its recomputation.
        sum(call(x * (1 + n)).square().sum() for n, x in enumerate(batches)).backward()
    assert_same(copy_state(model), copy_state(plain))
    assert_same(get_gradients(model), get_gradients(plain))


def test_checkpointing_one_reader_of_a_shared_input():
    class Partly(Attention):
        def attend(self, x):
            return self.q(x) + (
                checkpoint(self.k, x, use_reentrant=False) if part else self.k(x)
            ) * self.v(x)

    part, x = False, torch.randn(2, 3, 8)
    plain = train(qdq.prepare(Partly(), x), [x])
    model = copy.deepcopy(plain)
    train(plain, [x * 2])
    part = True
    torch.testing.assert_close(copy_state(train(model, [x * 2])), copy_state(plain))


def test_data_parallel_is_refused_where_it_replicates():
    x = torch.randn(4, 24)
    model = qdq.prepare(mlp(), x)
    with pytest.raises(qdq.QDQError, match=r"nn\.DataParallel .* use DistributedDataParallel"):
        for module in model.modules():
            module._replicate_for_data_parallel()


def test_a_checkpoint_of_the_first_version_loads(recipe):
    """Users have stored these keys, so this test never changes."""
    saved = {
        "weight": [[1.0, 0.3], [-2.0, 9.0]],
        "qdq.linear0_input.stage": [3],
        "qdq.linear0_input.min": [-1.0],
        "qdq.linear0_input.max": [126.5],
        "qdq.linear0_input.scale": [0.5],
        "qdq.linear0_input.zero_point": [2],
        "qdq.linear0_weight.stage": [3],
        "qdq.linear0_weight.min": [0.3, -2.0],
        "qdq.linear0_weight.max": [1.0, 9.0],
        "qdq.linear0_weight.scale": [0.25, 1.0],
        "qdq.linear0_weight.zero_point": [0, 0],
        "qdq.linear0_weight.gain": [31.875, 14.17],
        "qdq.linear0_weight.log_gain": [3.46, 2.65],
        "qdq.linear0_weight.pruned": [[False, False], [False, True]],
    }
    path, x = (
        recipe('weights = { observer = "learned", keep_zeros = true }'),
        torch.tensor([[-3.0, 4.1]]),
    )
    model = qdq.prepare(nn.Linear(2, 2, bias=False), x, path)
    model.load_state_dict({key: torch.tensor(value) for key, value in saved.items()})
    # x is [-1, 4], and the weight [[1, 0.25], [-2, 0]].
    assert model(x).tolist() == [[0, 2]]
