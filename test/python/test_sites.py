"""Each call of a prepared model has its own quantizers, whatever else runs."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, get_gradients, relative_error, stated, train
from torch import nn
from torch.nn.utils import prune
from torch.nn.utils.rnn import pack_padded_sequence

import qdq

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("one_export")]


class Skipping(nn.Module):
    """Its first call has operands a thousand times as small as those of its last."""

    def __init__(self, form):
        super().__init__()
        self.form, self.skips = form, False
        self.small, self.large = (nn.Parameter(torch.randn(8, 8) * each) for each in (1e-3, 1))
        self.stacked = nn.Parameter(torch.stack([self.small, self.large]).detach())

    def square(self, x):
        return x @ x.T

    def forward(self, x):
        first = 0
        if self.form == "lines":
            first = 0 if self.skips else F.linear(x / 1000, self.small)
            return first + F.linear(x, self.large)
        if self.form == "activations":
            return (0 if self.skips else (x / 1000) @ (x.T / 1000)) + x @ x.T
        if self.form == "helper":
            first = 0 if self.skips else self.square(x / 1000)
            return first + self.square(x)
        for number in range(self.skips, 2):
            weight = (
                self.stacked[number] if self.form == "slices" else (self.small, self.large)[number]
            )
            first = first + F.linear(x / 1000 ** (1 - number), weight)
        return first


@pytest.mark.parametrize("form", ["lines", "activations", "helper", "loop", "slices"])
def test_a_skipped_call_keeps_its_quantizers(form):
    plain, x = Skipping(form), torch.randn(8, 8)
    model = qdq.prepare(copy.deepcopy(plain), x, stated("w8a8"))
    qdq.calibrate(model, [x])
    plain.skips = model.eval().skips = True
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for each in model, compiled, qdq.convert(model, x), model.train():
        assert 0 < relative_error(each(x).detach(), plain(x).detach()) < 0.02


def test_a_product_that_only_training_makes_takes_no_other_s_place():
    def with_one_in_common(x):
        extra = (x / 1000) @ (x.T / 1000) if model.training else 0
        return extra + x @ x.T

    def with_another_call(x):
        return x @ x.T if model.training else torch.mm(x, x.T)

    x = torch.randn(8, 8)
    for each in with_another_call, with_one_in_common:
        model = Function(each)
        qdq.prepare(model, x, stated("w8a8"))(x)
        assert qdq.quantizers(model)["matmul0.lhs"].max == x.max()
        assert 0 < relative_error(model.eval()(x), x @ x.T) < 0.02


def test_a_weight_that_is_pruned_later_keeps_its_quantizer():
    model, x = Skipping("lines"), torch.randn(8, 8)
    qdq.prepare(model, x, stated("w8a8"))
    prune.l1_unstructured(model, "large", 0.5)
    model.skips = True
    assert 0 < relative_error(model(x).detach(), F.linear(x, model.large).detach()) < 0.02
    assert [each.has_range for each in qdq.quantizers(model).values()] == [False] * 2 + [True] * 2


@pytest.mark.parametrize("prepared_with", [False, True])
def test_multihead_attention_with_and_without_its_weights(prepared_with):
    plain, x = nn.MultiheadAttention(64, 2, batch_first=True), torch.randn(3, 5, 64)
    example = {"query": x, "key": x * 2, "value": x * 3, "need_weights": prepared_with}
    model = qdq.prepare(copy.deepcopy(plain), example, stated("w8a8"))
    qdq.calibrate(model, [example])
    padding = torch.arange(5) >= torch.tensor([[5], [3], [4]])
    for options in {}, {"key_padding_mask": padding, "average_attn_weights": False}:
        call = example | options | {"need_weights": True}
        results, expected = model.eval()(**call), plain(**call)
        for actual, exact in zip(results, expected, strict=True):
            assert actual.shape == exact.shape
            assert 0 < relative_error(actual.detach(), exact.detach()) < 0.04
        assert_same(model(**call | {"need_weights": False}), (results[0], None))


EINSUMS = {
    "btd,df->btf": (6, 16),
    "fd,btd->btf": (5, 6),
    "...d,edf->...ef": (3, 6, 4),
    "btd,tdf->bft": (7, 6, 4),
    "btd,tdd": (7, 6, 6),
    "btd,bsd->bts": None,
}


@pytest.mark.parametrize(("equation", "shape"), EINSUMS.items())
def test_einsum_is_quantized_as_it_is_without_training(equation, shape):
    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(shape or ()))

        def forward(self, x):
            other = self.weight if shape else x.cos()
            return torch.einsum(equation, *((x, other) if equation[0] in "b." else (other, x)))

    plain, x = Layer(), torch.randn(2, 7, 6)
    model = qdq.prepare(copy.deepcopy(plain), x, stated("w8a8"))
    assert len(qdq.quantizers(model)) == 2
    qdq.calibrate(model, [x])
    expected = qdq.quantize(plain, x, stated("w8a8"), [x])(x)
    assert relative_error(expected, plain(x).detach()) > 1e-3
    for each in model.eval(), qdq.convert(model, x):
        torch.testing.assert_close(each(x), expected, rtol=1e-4, atol=1e-4)


def test_chains_and_tensordot():
    def function(first, second, x):
        chained = torch.einsum("bi,ji,kj->bk", x, first.weight, second.weight)
        return chained + torch.tensordot(x, first.weight, ([1], [1]))

    plain, x = Function(function, first=nn.Linear(8, 6), second=nn.Linear(6, 6)), torch.randn(5, 8)
    model = qdq.prepare(copy.deepcopy(plain), x, "w8a16")
    for each in model, plain:
        each(x).square().sum().backward()
    assert 0 < relative_error(model(x).detach(), plain(x).detach()) < 0.01
    assert relative_error(model.layers.second.weight.grad, plain.layers.second.weight.grad) < 0.5
    assert len(qdq.quantizers(model)) == 3


RECURRENT = {
    "lstm": lambda: nn.LSTM(6, 8, 2, batch_first=True, bidirectional=True, proj_size=4),
    "gru": lambda: nn.GRU(6, 8, bias=False),
    "rnn": lambda: nn.RNN(6, 8, nonlinearity="relu"),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", RECURRENT)
def test_a_recurrent_layer_trains_and_converts_at_any_length(kind):
    plain, x = RECURRENT[kind](), torch.randn(4, 5, 6)
    model = qdq.prepare(copy.deepcopy(plain), x, stated("w8a8"))
    assert len(qdq.quantizers(model)) == (22 if kind == "lstm" else 4)
    qdq.calibrate(model, [x])
    direct = qdq.quantize(plain, x, stated("w8a8"), [x])
    assert relative_error(model.eval()(x)[0].detach(), direct(x)[0]) < 2e-3
    fast, other = qdq.convert(model, x), torch.randn(9, 7, 6) / 2
    assert fast.fallbacks == [] and "qdq.dequantize" not in fast.mlir()
    torch.testing.assert_close(fast(other), model(other), rtol=0, atol=5e-3)

    packed = pack_padded_sequence(x[:, :4], [4, 4, 2, 1], batch_first=plain.batch_first)
    for each in model, plain:
        output, _ = each(packed)
        each.last = output.data.detach()
        output.data.square().sum().backward()
    assert 0 < relative_error(model.last, plain.last) < 0.04
    gradients = ([g.flatten() for g in get_gradients(m).values()] for m in (model, plain))
    assert torch.cosine_similarity(*map(torch.cat, gradients), dim=0) > 0.9


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_a_recurrent_cell(kind):
    plain, x = kind(6, 8), torch.randn(4, 6)
    example = x, plain(x)
    model = qdq.prepare(copy.deepcopy(plain), torch.utils._pytree.tree_map(torch.detach, example))
    assert len(qdq.quantizers(model)) == 4
    torch.testing.assert_close(model(*example), plain(*example), rtol=0, atol=0.02)


def test_an_expert_that_training_never_reached():
    def function(first, second, x):
        gate = (x[:, :1] > 100).float()
        return first(x * (1 - gate)) + second(x * gate)

    plain = Function(function, first=nn.Linear(8, 8), second=nn.Linear(8, 8))
    x, rare = torch.randn(2, 16, 8)
    rare[:, 0] = 101
    model = qdq.prepare(copy.deepcopy(plain), x)
    train(model, [x], torch.optim.SGD(model.parameters(), 0)).eval()
    for each in model, qdq.convert(model, x):
        assert relative_error(each(rare).detach(), plain(rare).detach()) < 0.02
