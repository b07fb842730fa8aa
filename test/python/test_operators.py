"""Each lowering against eager PyTorch, on other sizes than it was compiled for."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import EVERY_CPU, Function, compile_float

import qdq

# Around the vector length, and down to 1 and 0.
SIZES = [(3, 5), (1, 16), (2, 37), (5, 1), (2, 130)]


def arithmetic(x, y):
    row = y[0]
    return {
        "add": torch.add(x, row, alpha=2),
        "sub": x - 3,
        "rsub": 1 - x,
        "mul": x * y,
        "div": x / (y.abs() + 1),
        "neg": -x,
        "square": x.square() + x**2 + x**3,
        "pow": x.abs() ** 1.7 + x.abs() ** 0.5 + 2**y,
        "reciprocal": (x.abs() + 1).reciprocal(),
        "rounding": (x * 4).floor() + (x * 4).ceil() * 3 + (x * 4).round() * 7,
        "trig": x.sin() + (y * 100).cos(),
        "exp": x.exp() + (x.abs() + 0.1).log() + x.abs().sqrt() + (x.abs() + 1).rsqrt(),
        "extremes": torch.maximum(x, y) - 2 * torch.minimum(x, y),
        "clamp": x.clamp(-0.5, 0.3) + x.clamp(min=0.1) + x.clamp(max=0.2) + x.clamp(min=y),
        "by size": x * x.size(1) ** -0.5 + x.size(0),
    }


def activations(x, y):
    x = x * 4
    return {
        "relu": x.relu() + F.relu6(x) + F.hardtanh(x) + F.leaky_relu(x, 0.2),
        "gelu": F.gelu(x),
        "gelu tanh": F.gelu(x, approximate="tanh"),
        "erf": x.erf(),
        "sigmoid": x.sigmoid(),
        "silu": F.silu(x),
        "tanh": x.tanh(),
        "dropout": F.dropout(y, 0.5, training=False),
    }


def logic(x, y):
    i, j = (x * 5).long(), (y * 5).int()
    p, q = x > 0, y <= 0.5
    return {
        "floats": (x == y) | (x != 0.5) & (x < y) ^ (x >= -1),
        "ints": (i > j) & (i <= 2.5) | (i == 1) | (j != 0) & (i >= x),
        "bools": (p > q, ~p, p.logical_and(x), p.logical_or(q), i.logical_not()),
        "bits": (i & j) + (i | 3) + (i ^ j) + ~i,
        "int math": (i * j - 2 + i.abs() - j, i.clamp(-2, 3), i / 2, -i),
        "where": (torch.where(p, x, y), torch.where(q, 1, i), torch.where(p, x, -1.0)),
        "fill": x.masked_fill(q, float("-inf")),
        "casts": (
            p.float(),
            x.bool(),
            i.double(),
            x.double().float(),
            i.to(torch.int8),
            j.type_as(x),
        ),
    }


def creation(x, y):
    batch, length = x.shape[:2]
    return {
        "arange": (
            torch.arange(length),
            torch.arange(2, 3 * length + 2, 3),
            torch.arange(0, 1, 0.1),
        ),
        "filled": (torch.zeros(batch, 2), torch.ones(length), torch.full((batch, 3), 2.5)),
        "like": (
            torch.zeros_like(x),
            x.new_ones(length, 2),
            torch.full_like(x, 7, dtype=torch.int32),
        ),
        "triangles": (x.tril(), x.triu(1), torch.ones(length, length).tril(-1)),
        "constant": x + torch.tensor([1.0, 2, 3, 4, 5, 6]),
    }


def views(x, y):
    batch, length, _ = x.shape
    return {
        "same": x,
        "again": x,
        "reshape": (
            x.view(batch, length, 2, 3) * 2,
            x.flatten(),
            x.unflatten(2, (3, 2)).flatten(0, 2),
        ),
        "permute": (x.permute(2, 0, 1), x.transpose(1, 2) + 1, x[0].t(), x.mT.reshape(batch, -1)),
        "units": (x.unsqueeze(1).expand(-1, 3, -1, -1), x[:, :, :1].squeeze(2)),
        "slices": (x[:, :, 1:5], x[:, :, ::2], x[:, -1], x[..., -2:], x[0], x.narrow(2, 2, 3)),
        "pieces": (*x.chunk(3, -1), *x.split([1, 5], 2), *x.unbind(2)[1:3]),
        "joins": (
            torch.cat([x, y], 1),
            torch.cat([-x[..., 3:], y.long()], -1),
            torch.stack([x, y], 2),
        ),
    }


def assignment(x, y):
    x = x.clone()
    x[:, :, 0] = 1
    x[..., 1:5:2] += y[..., :2]
    x.relu_()
    return x


def indexing(x, y):
    picks = (y[..., :4].abs() * 3).long().clamp(max=5)
    rows = torch.arange(x.size(0))[:, None]
    return {
        "gather": x.gather(2, picks),
        "select": x.index_select(2, picks[0, 0]),
        "embedding": F.embedding(picks, x[0].t()),
        "negative": x[:, :, picks[0, 0] - 6],
        "adjacent": x[rows, rows * 0],
        "apart": x[rows, :, picks[:, 0]],
    }


def reductions(x, y):
    scale = y[0, 0]
    return {
        "sum": (x.sum(), x.sum(1), x.sum((0, 2), keepdim=True), (x > 0).sum(-1)),
        "mean": (x.mean(), x.mean(1), x.mean(-1, keepdim=True) * x),
        "extremes": (x.amax(1), x.amin((1, 2)), x.max(), x.min()),
        "truths": ((x > 1).any(1), (x > -1).all(-1), (x > 9).any()),
        "softmax": (x.softmax(-1), (x * 30).softmax(1), x.log_softmax(0)),
        "layer norm": (F.layer_norm(x, (6,), scale, y[-1, -1]), F.layer_norm(x + 100, (6,))),
        "rms norm": F.rms_norm(x, (6,), scale),
        "by hand": (x - x.mean(1, keepdim=True)) / (x.square().mean(1, keepdim=True) + 1).sqrt(),
    }


def products(x, y):
    square = x[0].t() @ y[0]
    return {
        "batch": (x @ y.mT, torch.bmm(x.mT, y), torch.baddbmm(square, x.mT, y)),
        "broadcast": (x @ square, square @ y.mT, x[:, None] @ y[None].mT),
        "linear": (F.linear(x, square, square[0]), F.linear(x[0, 0], y[0])),
        "addmm": torch.addmm(square[1], x[0], square),
        "vectors": (x @ square[0], square[0] @ y.mT, square[0].dot(square[1]), x[0].mv(square[0])),
    }


def attention(x, y):
    q, k = x[:, None].expand(-1, 4, -1, -1) * 2, torch.stack([y, -y], 1)
    keep = (x @ y.mT > 0)[:, None]
    return {
        "causal": F.scaled_dot_product_attention(x, y, y, is_causal=True),
        "grouped": F.scaled_dot_product_attention(q, k, k, enable_gqa=True, scale=0.3),
        "rows masked out whole": F.scaled_dot_product_attention(k, k, k, keep),
        "added mask": F.scaled_dot_product_attention(k, k, k, keep.float() * 3),
    }


FAMILIES = [
    arithmetic, activations, logic, creation, views, assignment, indexing, reductions, products,
    attention,
]  # fmt: skip


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_eager(family):
    fast = compile_float(family, torch.randn(2, 7, 6), torch.randn(2, 7, 6))
    assert fast.fallbacks == []
    for batch, length in SIZES:
        x, y = torch.randn(2, batch, length, 6)
        torch.testing.assert_close(fast(x, y), family(x, y), rtol=1e-4, atol=2e-4)


@pytest.mark.parametrize("function", [torch.erf, torch.exp, torch.tanh, torch.log, F.gelu])
def test_approximations_are_close_and_keep_special_values(function):
    specials = torch.tensor([0, 1e-20, 80, -80, 1e4, -1e4, torch.nan])
    x = torch.cat([torch.linspace(-9, 9, 20001), specials])
    fast = compile_float(function, x)
    torch.testing.assert_close(
        fast(x), function(x.double()).float(), rtol=1e-6, atol=1e-6, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_other_float_types(dtype):
    model = torch.nn.Sequential(torch.nn.Linear(20, 33), torch.nn.LayerNorm(33), torch.nn.Tanh())
    x = torch.randn(7, 20).to(dtype)
    fast = qdq.quantize(model.to(dtype), x, recipe=None)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("isa", EVERY_CPU)
def test_sixteen_bit_casts_and_choices(dtype, isa, monkeypatch):
    def function(x, y):
        rounded = y.to(dtype)
        return torch.where(x > 0, x, rounded).t(), torch.cat([x, rounded], 1), (x * 9).long()

    monkeypatch.setenv("QDQ_CPU", isa)
    x, y = torch.randn(3, 21).to(dtype), torch.randn(3, 21, dtype=torch.float64)
    fast = compile_float(function, x, y)
    torch.testing.assert_close(fast(x, y), function(x, y), rtol=0, atol=0)


def test_empty_batch():
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Softmax(-1))
    fast = qdq.quantize(model, torch.randn(2, 4), "w8a8-dynamic")
    assert fast(torch.randn(0, 4)).shape == (0, 3)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b.tanh(),
    lambda a, b: a.mT,
    lambda a, b: a @ b / 8,
    lambda a, b: a.softmax(-1),
    lambda a, b: a.softmax(-2) + b,
    lambda a, b: a - b.mean(-1, keepdim=True),
    lambda a, b: a + b.amax(-2, keepdim=True),
    lambda a, b: a + b.sum(-1)[:, None] / 8,
    lambda a, b: a * b.mean((1, 2), keepdim=True),
    lambda a, b: torch.where(a > b + 0.123, a, b),
    lambda a, b: a + b[:, :1],
    lambda a, b: a.flatten(1).relu().view_as(b),
    lambda a, b: torch.cat([a[..., 1:], b[..., :1]], -1),
]


@pytest.mark.parametrize("seed", range(8))
def test_fusion_keeps_random_graphs_right(seed):
    def graph(x):
        chance = random.Random(seed)
        values = [x, x.mT]
        for _ in range(24):
            values.append(chance.choice(STEPS)(*chance.choices(values[-4:], k=2)))
        return values[-1], *chance.sample(values, 3)

    fast = compile_float(graph, torch.randn(2, 5, 5))
    assert fast.fallbacks == []
    for batch, length in [(3, 19), (1, 32), (2, 3)]:
        x = torch.randn(batch, length, length)
        torch.testing.assert_close(fast(x), graph(x), rtol=1e-3, atol=1e-3)


def test_fallback_is_warned_of_once_and_runs():
    def function(first, second, x):
        values, indices = first(x).lgamma().cummax(-1)
        counts = values.histc(x.size(1), -1.5, 4)
        return second(values.lgamma()), indices, counts, (x * 9).abs().to(torch.uint8)

    model = Function(function, first=torch.nn.Linear(4, 6), second=torch.nn.Linear(6, 2))
    with pytest.warns(qdq.QDQWarning) as caught:
        fast = qdq.quantize(model, torch.randn(3, 4), recipe=None)
    assert sum("aten.lgamma.default" in str(each.message) for each in caught) == 1
    assert fast.fallbacks == ["aten.cummax.default", "aten.histc.default", "aten.lgamma.default"]
    x = torch.randn(5, 4)
    torch.testing.assert_close(fast(x), model(x))


def test_fallback_runs_in_calibration_and_on_weights():
    def function(layer, x):
        return F.linear(x.erfc(), layer.weight.erfinv())

    model = Function(function, layer=torch.nn.Linear(8, 8))
    x = torch.randn(2, 3, 8)
    with pytest.warns(qdq.QDQWarning):
        fast = qdq.quantize(model, x, "w8a8", [x])
    assert fast.fallbacks == ["aten.erfc.default"]
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0.03)


def test_failure_of_a_fallback_is_named():
    with pytest.warns(qdq.QDQWarning):
        fast = compile_float(torch.linalg.cholesky, torch.eye(2))
    with pytest.raises(qdq.QDQError, match=r"'aten.linalg_cholesky.default' failed"):
        fast(-torch.eye(2))


def test_a_fallback_that_gives_another_dtype_than_it_declared_is_refused():
    @torch.library.custom_op("qdq_test::narrow", mutates_args=())
    def narrow(x: torch.Tensor) -> torch.Tensor:
        return x.half()

    narrow.register_fake(torch.empty_like)
    with pytest.warns(qdq.QDQWarning):
        fast = compile_float(narrow, torch.ones(3))
    with pytest.raises(qdq.QDQError, match="gave other shapes or dtypes"):
        fast(torch.ones(3))


@pytest.mark.parametrize("function", [torch.add, lambda x, mask: x.masked_fill(mask > 0, 1)])
def test_an_input_may_broadcast(function):
    fast = compile_float(function, torch.randn(1, 3, 5), torch.randn(1, 1, 5))
    for batch, length in [(1, 3), (4, 19)]:
        x, mask = torch.randn(batch, length, 6), torch.randn(batch, 1, 6)
        torch.testing.assert_close(fast(x, mask), function(x, mask))
