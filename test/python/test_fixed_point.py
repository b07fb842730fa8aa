"""Fixed point and HGQ."""

import copy
import io
import itertools
import math

import optuna
import pytest
import references
import torch
from helpers import DEVICES, assert_same, mlp
from references import straight
from torch import nn

import qdq
from qdq.nn import HGQ, FixedPoint

pytestmark = pytest.mark.trains
# Every step and every tie, far past the range.
GRID = torch.arange(-1300, 1300) / 64


@pytest.mark.parametrize("round_mode", references.ROUNDINGS)
def test_every_rounding_mode(round_mode):
    out = FixedPoint(1, 2, 3, round_mode.lower())(GRID)
    assert_same(out, references.fixed_point(GRID, 1, 2, 3, round_mode))


@pytest.mark.parametrize("overflow_mode", ["SAT", "SAT_SYM", "WRAP"])
@pytest.mark.parametrize("widths", [(1, 3, -1), (0, -1, 4), (1, -3, 1)])
def test_every_overflow_mode(widths, overflow_mode):
    out = FixedPoint(*widths, "RND", overflow_mode).eval()(GRID)
    assert_same(out, references.fixed_point(GRID, *widths, "RND", overflow_mode))


def test_wrap_waits_for_eval_mode():
    assert FixedPoint(1, 1, 1, "RND", "WRAP")(torch.tensor(7.3)) == 7.5


def test_sign_magnitude_wrap_runs_up_and_down():
    x = torch.arange(-4.0, 13, requires_grad=True)
    out = FixedPoint(1, 2, 0, "RND", "WRAP_SM")(x)
    assert out.tolist() == [-4, -3, -2, -1, 0, 1, 2, 3, 3, 2, 1, 0, -1, -2, -3, -4, -4]
    assert torch.autograd.grad(out.sum(), x)[0].tolist() == [1] * 8 + [-1] * 8 + [1]


def test_the_gradient_includes_the_bounds():
    x = torch.tensor([-2.01, -2, 0.3, 1.75, 1.76], requires_grad=True)
    assert torch.autograd.grad(FixedPoint(1, 1, 2)(x).sum(), x)[0].tolist() == [0, 1, 1, 1, 0]


def run_by_autograd(x, k, i, f, is_symmetric):
    i, f = (straight(each, each.round()).double() for each in (i, f))
    top, step = 2 ** straight(i, torch.maximum(i, -f)), 2**-f
    highest = top - step
    lowest = -k * (highest if is_symmetric else top)
    steps = torch.where(x > highest, highest, torch.where(x < lowest, lowest, x)) / step
    return (straight(steps, (steps + 0.5).floor()) * step).float()


@pytest.mark.parametrize(
    ("shape", "overflow_mode"),
    [((3, 35, 19), "SAT"), ((1, 35, 19), "SAT_SYM"), ((35, 1), "SAT"), ((), "SAT")],
)
def test_width_gradients_are_the_chain_rule(shape, overflow_mode):
    hgq = HGQ(shape, 1, 0, 0, "RND", overflow_mode)
    for widths in (hgq.i, hgq.f):
        widths.data.uniform_(-2, 4)
    x = (3 * torch.randn(19, 35, 3)).permute(2, 1, 0).requires_grad_()
    gradient, leaves = torch.randn(3, 35, 19), (x, hgq.i, hgq.f)
    outs = hgq(x), run_by_autograd(x, 1, hgq.i, hgq.f, overflow_mode == "SAT_SYM")
    assert_same(*outs)
    gradients = (torch.autograd.grad(each, leaves, gradient) for each in outs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_an_element_without_bits_is_zero_in_eval_mode():
    hgq, x = HGQ([2], 1, 0, 2), torch.tensor([-0.9, -0.9])
    hgq.i.data[1] = -3
    assert hgq(x).tolist() == [-1, -0.25]
    assert hgq.eval()(x).tolist() == [-1, 0]


def test_wrap_tracks_the_integer_bits():
    hgq = HGQ([1, 2], 1, 0, 1, "RND", "WRAP", is_data=True, i_decay_speed=0.5)
    assert list(dict(hgq.named_parameters())) == ["f"]
    x = torch.tensor([[3.5, -0.2], [1, 4]], requires_grad=True)
    first = hgq(x)
    assert hgq.i.tolist() == [[2, 3]]
    second = hgq(torch.tensor([[0, math.nan]]))
    assert hgq.i.tolist() == [[1.5, 3]]
    (first.sum() + second[0, 0]).backward()
    assert hgq.eval()(torch.tensor([[5.0, 5]])).tolist() == [[-3, 5]]


def test_bits_and_ebops():
    data, weights = HGQ([1, 3], 0, 2, 2, is_data=True), HGQ([2, 3], 1, 0.4, 4.6, gamma=0.5)
    weights.f.data[0, 0] = -7
    bits = weights.bits_((2, 3))
    assert bits.tolist() == [[1, 6, 6], [6, 6, 6]]
    assert weights.regularization_loss() == 0.5 * (5 * 5 - 7)
    cost = qdq.nn.ebops(data.bits_((1, 3)), bits, torch.tensor([2.0, 4]))
    assert cost == 4 * 31 + 3 * 2
    cost.backward()
    assert weights.f.grad.tolist() == [[0, 4, 4], [4, 4, 4]]
    assert data.i.grad.tolist() == [[7, 12, 12]]


class Dense(nn.Module):
    def __init__(self, fraction_bits=5, overflow_mode="SAT"):
        super().__init__()
        self.fc, self.out = nn.Linear(6, 3), FixedPoint(1, 3, fraction_bits)
        self.data = HGQ([1, 6], 1, 2, fraction_bits, "RND", overflow_mode, is_data=True)
        self.weights = HGQ([3, 6], 1, 0, fraction_bits)

    def forward(self, x):
        return self.out(
            nn.functional.linear(self.data(x), self.weights(self.fc.weight), self.fc.bias)
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("calls_first", [True, False])
@pytest.mark.parametrize("overflow_mode", ["SAT", "WRAP"])
def test_state_follows_a_move(device, calls_first, overflow_mode):
    model, x = Dense(overflow_mode=overflow_mode), torch.randn(4, 6)
    names = list(model.state_dict())
    if calls_first:
        model(x)
    model.to(device)(x.to(device)).sum().backward()
    assert list(model.state_dict()) == names
    tensors = [*model.state_dict().values(), *(each.grad for each in model.parameters())]
    assert {str(each.device) for each in tensors} == {device}
    with pytest.raises(qdq.QDQError, match=f"widths are on {device}, but their tensor is on cpu"):
        model.data(x)


def test_three_trials_of_a_search_in_one_process():
    x, target, losses = torch.randn(64, 6), torch.randn(6, 3) / 4, []

    def objective(trial):
        model = Dense(trial.suggest_int("f", 4, 7), trial.suggest_categorical("o", ["SAT", "WRAP"]))
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        model(x)
        model.to("cpu", torch.float32)
        bits, errors = model.weights.bits_((3, 6)).sum(), []
        for _ in range(40):
            optimizer.zero_grad()
            errors.append((model(x) - x @ target).square().mean())
            cost = qdq.nn.ebops(model.data.bits_((1, 6)), model.weights.bits_((3, 6)))
            (errors[-1] + 1e-4 * cost).backward()
            optimizer.step()
        losses.append((errors[-1] < errors[0] / 4, model.weights.bits_((3, 6)).sum() < bits))
        return errors[-1].item()

    optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).optimize(objective, n_trials=3)
    assert losses == [(True, True)] * 3


def test_widths_survive_casts_copies_and_checkpoints():
    model, x = Dense(), torch.randn(4, 6)
    model.weights.f.data.uniform_(1, 6)
    expected, widths = model(x), model.weights.f.clone()
    assert_same(copy.deepcopy(model).bfloat16().weights.f, widths)
    with torch.device("meta"):
        fresh = Dense()
    assert fresh.to_empty(device="cpu").weights.f.unique() == 5
    fresh.load_state_dict(model.state_dict())
    torch.save(fresh, file := io.BytesIO())
    assert_same(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(x), expected)
    assert list(model.weights.state_dict()) == ["i", "f", "k"]


def test_a_model_of_these_layers_compiles():
    model, x = Dense(overflow_mode="WRAP").eval(), 3 * torch.randn(9, 6)
    model.weights.f.data.uniform_(-2, 6)
    fast = qdq.quantize(model, x[:2], recipe=None)
    assert not fast.fallbacks
    assert_same(fast(x), model(x))


def test_widths_left_behind_are_a_fault_of_device():
    model, x = Dense(overflow_mode="WRAP"), torch.randn(4, 6)
    assert qdq.check(model, x) == []
    model.weights.to("meta")
    assert "meta" in qdq.check(model, x)[0]


def test_a_recipe_learns_widths(recipe):
    path = recipe('weights = "hgq<1, 0, 6>"\nactivations = "hgq<1, 2, 4>"')
    x = torch.randn(16, 5, 24)
    model = qdq.prepare(mlp().train(), x, path)
    assert model.state_dict()["0.qdq.linear0_weight.hgq.f"].shape == (70, 24)
    assert model.state_dict()["0.qdq.linear0_input.hgq.f"].shape == (24,)
    assert qdq.ebops(model) == 7 * 7 * (24 * 70 + 70 * 5)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        (model(x).square().mean() + 1e-5 * qdq.ebops(model)).backward()
        optimizer.step()
    assert qdq.ebops(model) < 6 * 6 * (24 * 70 + 70 * 5)
    torch.testing.assert_close(qdq.convert(model, x)(x), model.eval()(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FixedPoint(1, 2, 3, "NEAR"), "unknown mode 'NEAR'; the choices are TRN, RND"),
        (lambda: FixedPoint(1, 2.5, 3), "i must be an integer, but is 2.5"),
        (lambda: FixedPoint(1, 2, 3, "TRN", "WRAP_SM"), "wrap_sm rounds by rnd or rnd_conv"),
        (lambda: FixedPoint(1, 2, 300), "-63 to 63"),
        (lambda: HGQ([2], 3, 0, 1), "0 or 1 sign bits"),
        (lambda: HGQ([2], 1, math.nan, 1), "i must be a finite number"),
        (lambda: HGQ([4, 3], 1, 0, 1)(torch.ones(3)), r"\[4, 3\] do not broadcast to \[3\]"),
        (lambda: HGQ([3], 1, 0, 1)(torch.ones(3).long()), "but got torch.int64"),
        (lambda: qdq.nn.ebops(torch.ones(3), torch.ones(3, 2)), "does not fit"),
        (lambda: qdq.ebops(qdq.prepare(mlp(), torch.ones(2, 24))), "no linear layer"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(qdq.QDQError, match=message):
        make()


def test_ebops_of_a_convolution(recipe):
    inputs, weights, biases = (
        torch.randint(9, each).float() for each in [(1, 4, 7, 6), (6, 2, 3, 2), (6,)]
    )
    padded, expected = (
        torch.nn.functional.pad(inputs[0], (1, 1, 1, 1)),
        biases.mean() * inputs.numel(),
    )
    for output, row, column in itertools.product(range(6), range(0, 7, 2), range(0, 7, 2)):
        window = padded[output // 3 * 2 :][:2, row : row + 3, column : column + 2]
        expected += (window * weights[output]).sum()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(
            qdq.nn.conv_ebops(inputs, weights, biases, 2, 1, groups=2), expected
        )

    layer, x = torch.nn.Conv2d(4, 6, 3, groups=2), torch.randn(2, 4, 5, 5)
    qdq.prepare(layer, x, recipe('weights = "hgq<1, 0, 4>"\nactivations = "hgq<1, 2, 3>"'))
    (cost := qdq.ebops(layer)).backward()
    assert cost == layer.weight.numel() * 5 * 6
    assert all(each.hgq.f.grad.any() for each in qdq.quantizers(layer).values())
