"""What the CPU back end fuses, reorders and skips, against eager PyTorch."""

import random
import re

import pytest
import references
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, compile_float, stated, tool
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


def list_kernels(fast, folder):
    """The kinds of the kernels that a call launches, and the types of their results."""
    fast.save(folder / "model.qdq")
    text = tool("quant-opt", folder / "model.qdq/model.mlirbc", "--qdq-to-cpu-kernels")
    forward = text[text.index("func @forward") :].split("return")[0]
    return re.findall(r"launch @([a-z]+)_\d+.* outs\(.* : (.*)\)", forward)


def grouped_attention(query, key, value, padding):
    places = torch.arange(key.size(1))
    allowed = (places <= torch.arange(query.size(1))[:, None]) & padding[:, None, None]
    heads = (
        x.unflatten(-1, (count, 20)).transpose(1, 2)
        for x, count in ((query, 6), (key, 2), (value, 2))
    )
    out = F.scaled_dot_product_attention(*heads, allowed, enable_gqa=True)
    return out.transpose(1, 2).flatten(2)


def draw_attention(batch, queries, keys):
    padding = torch.rand(batch, keys) > 0.3
    padding[:, 0] = True
    return torch.randn(batch, queries, 120), *torch.randn(2, batch, keys, 40), padding


@pytest.mark.parametrize(("recipe", "error"), [(None, 1e-5), ("w8a8", 0.2), ("w8a8-dynamic", 0.06)])
def test_attention_stores_neither_scores_nor_mask(recipe, error, tmp_path, on_other_cpu):
    example = draw_attention(3, 40, 50)
    fast = qdq.quantize(
        Function(grouped_attention), example, recipe, [example, draw_attention(9, 7, 5)]
    )
    kernels = list_kernels(fast, tmp_path)
    assert [kind for kind, _ in kernels].count("attention") == 1
    assert not any(re.search(r"\?x\?x(f32|i8|i1)>", types) for _, types in kernels)
    other = on_other_cpu(fast)
    for sizes in [(2, 2, 2), (2, 25, 65), (3, 49, 131), (2, 7, 16)]:
        inputs = draw_attention(*sizes)
        out = fast(*inputs)
        assert (out - grouped_attention(*inputs)).abs().quantile(0.99) < error
        assert_same(other(*inputs), out)


def test_attention_whose_weights_are_returned():
    def attend(query, key, value):
        weights = (query @ key.mT).softmax(-1)
        return weights @ value, weights

    inputs = tuple(torch.randn(3, 2, 30, 9))
    torch.testing.assert_close(compile_float(attend, *inputs)(*inputs), attend(*inputs))


def draw_step(chance, shape):
    """A random view, or an op that a view may sink through."""
    axis = chance.randrange(len(shape))
    order = chance.sample(range(len(shape)), len(shape))
    factor = chance.choice([n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0])
    other = torch.randn([size if chance.random() < 0.6 else 1 for size in shape])
    steps = [
        lambda x: x.permute(order),
        lambda x: x.permute(order) * 2,
        lambda x: x.unflatten(axis, (factor, -1)) if x.dim() < 5 else x.flatten(1),
        lambda x: x.flatten(axis, min(axis + 1, x.dim() - 1)),
        lambda x: (
            x.unsqueeze(axis + 1)
            .expand(*shape[: axis + 1], 2, *shape[axis + 1 :])
            .flatten(axis, axis + 1)
        ),
        lambda x: x.narrow(axis, shape[axis] // 2, (shape[axis] + 1) // 2),
        lambda x: x.select(axis, -1) if x.dim() > 2 else x,
        lambda x: torch.cat([-x, x], axis),
        lambda x: x + other,
        lambda x: x.tanh() * x,
        lambda x: x - x.amax(axis, keepdim=True),
        lambda x: x.softmax(axis) + x.mean(axis, keepdim=True),
    ]
    return chance.choice(steps)


@pytest.mark.parametrize("seed", range(3))
def test_random_chains_of_views(seed):
    chance, x = random.Random(seed), torch.randn(2, 6, 4, 32)
    chains = [[] for _ in range(8)]
    for chain in chains:
        y = x
        for _ in range(8):
            chain.append(draw_step(chance, y.shape))
            y = chain[-1](y)

    def run(x):
        outputs = []
        for number, chain in enumerate(chains):
            y = x + number
            for step in chain:
                y = step(y)
            outputs.append(y)
        return outputs

    torch.testing.assert_close(compile_float(run, x)(x), run(x), rtol=1e-4, atol=1e-4)


def test_sums_across_rows_have_the_bits_of_sums_along_them():
    x = torch.randn(37, 83)
    across = compile_float(lambda x: (x.sum(0), x.softmax(0).T), x)(x)
    along = compile_float(lambda x: (x.sum(1), x.softmax(1)), x.T)(x.T)
    assert_same(across, along)
    torch.testing.assert_close(across, (x.sum(0), x.softmax(0).T))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        shapes = [(3, 32, 5, 2), (32, 32, 3, 1), (32, 32, 1, 1), (32, 80, 3, 2), (32, 80, 1, 2)]
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, size, stride, size // 2, bias=False), nn.BatchNorm2d(b))
            for a, b, size, stride in shapes
        )
        for _ in range(30):
            self(torch.randn(4, 3, 24, 24))

    def forward(self, x):
        stem, first, second, third, shortcut = self.layers
        x = F.max_pool2d(stem(x).relu(), 3, 2, 1)
        x = (second(first(x).relu()) + x).relu()
        return (third(x) + shortcut(x)).relu().mean((2, 3))


def test_a_residual_network_stays_in_bytes_with_channels_last(tmp_path, on_other_cpu):
    model, x = Residual().eval(), torch.randn(4, 3, 45, 38)
    fast = qdq.quantize(model, x, "w8a8", [x])
    products = [types for kind, types in list_kernels(fast, tmp_path) if kind == "matmul"]
    assert products == ["tensor<?x?x?x32xi8>"] * 3 + ["tensor<?x?x?x80xf32>"]
    assert_same(on_other_cpu(fast)(x), fast(x))
    x = torch.randn(2, 3, 31, 70)
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0.03)


def test_layers_that_share_their_input_or_whose_results_meet(tmp_path):
    def function(query, key, gate, up, x):
        return query(x), key(x).relu(), F.silu(gate(x * 2)) * up(x * 2)

    widths = {"query": 130, "key": 9, "gate": 70, "up": 70}
    model = Function(function, **{name: nn.Linear(23, width) for name, width in widths.items()})
    fast = qdq.quantize(model, torch.randn(2, 5, 23), None)
    assert [kind for kind, _ in list_kernels(fast, tmp_path)].count("matmul") == 2
    x = torch.randn(3, 51, 23)
    torch.testing.assert_close(fast(x), model(x))


def test_the_one_token_that_is_read_has_the_same_bits():
    layer, x = (
        nn.TransformerEncoderLayer(32, 2, 48, batch_first=True).eval(),
        torch.randn(3, 29, 32),
    )
    whole = qdq.quantize(layer, x, "w8a8-dynamic")
    last = qdq.quantize(Function(lambda layer, x: layer(x)[:, -1], layer=layer), x, "w8a8-dynamic")
    assert_same(last(x), whole(x)[:, -1])


def test_groups_of_nibbles_are_summed_as_integers(on_other_cpu):
    layer, x = nn.Linear(328, 150, bias=False), torch.randn(31, 328) + 1
    fast = qdq.quantize(layer, x, stated("w4a8"))
    low, high = x.amin(1).clamp(max=0), x.amax(1).clamp(min=0)
    scale = (high - low) / 255
    rounded = torch.fake_quantize_per_channel_affine(
        x, scale, (-low / scale).round().int(), 0, 0, 255
    )
    expected = rounded.double() @ references.integers(layer.weight, 4, 128).double().T
    out = fast(x)
    torch.testing.assert_close(out, expected.float(), rtol=0, atol=2e-5)
    for each in (fast, on_other_cpu(fast)):
        for rows in (2, 7, 31):
            assert_same(each(x[:rows]), out[:rows])


@pytest.mark.parametrize("recipe", [None, "w4a16"])
def test_products_of_bf16_have_the_same_bits_with_and_without_its_instruction(recipe, on_other_cpu):
    layer = nn.Linear(131, 70).bfloat16()
    model = Function(lambda layer, x, y: (layer(x), x @ y), layer=layer)
    x, y = torch.randn(27, 131).bfloat16(), torch.randn(131, 19).bfloat16()
    fast = qdq.quantize(model, (x, y), recipe)
    out = fast(x, y)
    torch.testing.assert_close(out[1], (x.double() @ y.double()).bfloat16())
    torch.testing.assert_close(out[0], layer(x), rtol=0, atol=0.3 if recipe else 0.02)
    for each in (fast, on_other_cpu(fast)):
        assert_same(each(x, y), out)
        assert_same(each(x[:2], y)[0], out[0][:2])


def test_uint8_goes_in_and_out():
    def brighten(pixels):
        return pixels / 255, pixels + 200, pixels > 127

    pixels = torch.arange(256, dtype=torch.uint8).view(8, 32)
    fast = compile_float(brighten, pixels)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(pixels), brighten(pixels))


def test_exp_over_its_whole_range():
    x = torch.cat(
        [
            torch.linspace(-86, 88.7, 9999),
            torch.tensor([-200, 89, torch.inf, -torch.inf, torch.nan]),
        ]
    )
    out = compile_float(torch.exp, x)(x)
    torch.testing.assert_close(out, x.double().exp().float(), rtol=2e-7, atol=0, equal_nan=True)


def test_gates_over_their_whole_range():
    def gates(x):
        return x.sigmoid(), F.silu(-x), F.gelu(x, approximate="tanh")

    ends = torch.tensor([-torch.inf, -1e30, -100, 100, 1e30, torch.inf, torch.nan])
    x = torch.cat([torch.linspace(-87, 87, 200_001), torch.linspace(-6, 6, 200_001)])
    fast = compile_float(gates, x)
    (sigmoid, silu, gelu), exact = fast(x), gates(x.double())
    bound = 4e-7 + 2e-8 * x.abs()
    assert ((sigmoid - exact[0]).abs() <= bound * exact[0]).all()
    assert ((silu - exact[1]).abs() <= bound * exact[1].abs()).all()
    assert ((gelu - exact[2]).abs() <= 3e-7 * x.abs()).all()
    torch.testing.assert_close(fast(ends), gates(ends), rtol=1e-7, atol=1e-30, equal_nan=True)


@pytest.mark.parametrize("length", [3, 40, 600])
def test_a_row_has_the_same_bits_among_any_others(length):
    def normalize(x):
        return F.layer_norm(x, [length]), x.softmax(-1), x / x.abs().amax(-1, keepdim=True)

    x = torch.randn(53, length)
    x[17, 1] = torch.nan
    fast = compile_float(normalize, x)
    exact = [each.float() for each in normalize(x.double())]
    torch.testing.assert_close(fast(x), exact, equal_nan=True)
    for rows in slice(5, 6), slice(3, 20), slice(16, 32):
        assert_same(fast(x[rows]), [each[rows] for each in fast(x)])


def test_a_mask_of_which_one_row_is_read_is_not_stored_either(tmp_path):
    def attend_twice(x):
        places = torch.arange(x.size(1))
        allowed = places <= places[:, None]
        for _ in range(2):
            x = F.scaled_dot_product_attention(x, x, x, allowed)
        return x[:, -1]

    x = torch.randn(2, 9, 8)
    fast = compile_float(attend_twice, x)
    assert not any("i1>" in types for _, types in list_kernels(fast, tmp_path))
    torch.testing.assert_close(fast(x), attend_twice(x))


def test_dynamic_int8_is_generated_code_as_it_is_returned(tmp_path):
    model = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
    x = torch.randn(128, 768)
    fast = qdq.quantize(model, x, "w8a8-dynamic")
    assert fast.fallbacks == [] and fast.mlir().count("arith.muli") >= 2
    # The first equalizes the input, which has no producer to do that.
    assert [kind for kind, _ in list_kernels(fast, tmp_path)] == [
        "elementwise",
        *["rows", "matmul"] * 2,
    ]
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0.02)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_padding_that_leaves_half_of_a_vector_unread(dtype, tmp_path):
    shapes = [
        (width, left, right) for width in (3, 6, 13) for left in (0, 2, 9) for right in (2, 7)
    ]
    element = "f32" if dtype == torch.float32 else "f64"
    inputs = [f"tensor<2x{width}x{element}>" for width, _, _ in shapes]
    outputs = [f"tensor<4x{sum(shape)}x{element}>" for shape in shapes]
    lines = [
        f"%y{n} = tensor.pad %x{n} low[1, {left}] high[1, {right}] {{ ^bb0(%i: index, %j: index): "
        f"tensor.yield %zero : {element} }} : {inputs[n]} to {outputs[n]}"
        for n, (_, left, right) in enumerate(shapes)
    ]
    arguments = ", ".join(f"%x{n}: {each}" for n, each in enumerate(inputs))
    results, types = ", ".join(f"%y{n}" for n in range(len(shapes))), ", ".join(outputs)
    (tmp_path / "pads.mlir").write_text(
        f"func.func @main({arguments}) -> ({types}) {{ %zero = arith.constant 0.0 : {element}\n"
        + "\n".join([*lines, f"return {results} : {types} }}"])
    )
    tool("quant-compile", tmp_path / "pads.mlir", "-o", tmp_path / "pads.qdq")
    xs = [torch.rand(2, width, dtype=dtype) + 1 for width, _, _ in shapes]
    expected = [F.pad(x, (*shape[1:], 1, 1)) for x, shape in zip(xs, shapes, strict=True)]
    assert_same(list(qdq.load(tmp_path / "pads.qdq")(*xs)), expected)
