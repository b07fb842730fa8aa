"""The two methods that change weights, against their formulas in PyTorch."""

import copy
import re

import pytest
import references
import torch
import transformers
from helpers import Function, assert_same, mlp, relative_error, stated
from safetensors.torch import load_file
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")
SMOOTH = "activations.smoothing = 0.5\n"
GPTQ = 'weights.rounding = "gptq"\n'


def draw_outliers(*shape):
    x = torch.randn(shape)
    x[..., ::8] *= 40
    return x


def draw_correlated(rows, features):
    return torch.randn(rows, 12) @ torch.randn(12, features) + 0.3 * torch.randn(rows, features)


def smooth_by_hand(x, seen, weights, strength):
    peaks, norms = seen.abs().amax(0), torch.cat(weights).norm(dim=0)
    factors = peaks.clamp(min=peaks.mean()) ** strength / norms ** (1 - strength)
    x, seen = x / factors, seen / factors
    rounded = references.uint8(x, seen.min(), seen.max())
    return [rounded @ references.integers(each * factors, 8, 999).T for each in weights]


def test_layers_that_share_an_input_share_its_factors(recipe):
    layers = {name: nn.Linear(32, 20, bias=False) for name in "ab"}
    model = Function(lambda a, b, x: [a(x), b(x)], **layers)
    seen, x = draw_outliers(300, 32), draw_outliers(50, 32) / 2
    path = recipe("activations.smoothing = 0.7")
    actual = torch.cat(qdq.quantize(model, x, path, seen.split(100))(x))
    expected = torch.cat(smooth_by_hand(x, seen, [each.weight for each in layers.values()], 0.7))
    # The greatest weight of a row lies at a tie, which the last bit of a factor decides.
    assert relative_error(actual, expected) < relative_error(expected, torch.cat(model(x))) / 5


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("is_shared", [False, True])
def test_factors_fold_into_a_norm_that_nothing_else_reads(norm, is_shared, recipe):
    def forward(norm, layer, x):
        y = norm(x)
        return layer(y), y if is_shared else x

    model, x = Function(forward, norm=norm(32), layer=nn.Linear(32, 32)), torch.randn(200, 32)
    for parameter in model.layers.norm.parameters():
        parameter.copy_(draw_outliers(32))
    model.layers.layer.weight[:, ::8] /= 40
    plain, smoothed = (
        qdq.quantize(model, x, each, [x]) for each in (stated("w8a8"), recipe(SMOOTH))
    )
    (before, _), (after, other), (expected, own) = plain(x), smoothed(x), model(x)
    assert relative_error(after, expected) < relative_error(before, expected) / 3
    torch.testing.assert_close(other, own, rtol=1e-4, atol=1e-4)
    # Work on constants is done once, at loading.
    pattern = r"linalg.generic.* ins\([^)]*tensor<\?x32xf32>, tensor<32xf32>\)"
    assert len(re.findall(pattern, smoothed.mlir())) == is_shared


@pytest.mark.parametrize(("bits", "length"), [(4, 32), (3, 999)])
def test_gptq_is_the_algorithm_of_the_paper(bits, length, recipe):
    layer, seen = nn.Linear(150, 24, bias=False), draw_correlated(1500, 150)
    text = f'base = "w4a16"\n{GPTQ}weights.format = "int{bits}"\nweights.group_size = {length}'
    fast = qdq.quantize(layer, seen[:2], recipe(text), seen.split(400))
    actual, expected = fast(torch.eye(150)).T, references.gptq(layer.weight, seen, bits, length)
    # A code at a tie changes those after it in its row.
    assert ((actual - expected).abs().amax(1) < 1e-5).sum() >= 22
    nearest = seen @ references.integers(layer.weight, bits, length).T
    assert relative_error(fast(seen), layer(seen)) < relative_error(nearest, layer(seen)) / 2


def test_gptq_searches_each_scale_again(recipe, tmp_path):
    layer, seen = nn.Linear(150, 24, bias=False), draw_correlated(1500, 150)
    text = 'base = "w4a16"\nweights = { format = "int4", group_size = 32, scales = "search" }\n'
    qdq.quantize(layer, seen[:2], recipe(text)).save(tmp_path / "nearest.qdq")
    (file,) = (tmp_path / "nearest.qdq").glob("*.safetensors")
    scales = load_file(file)["weight.scale"].float()

    text = text.replace(" }", ', rounding = "gptq" }')
    fast = qdq.quantize(layer, seen[:2], recipe(text), seen.split(400))
    assert "@weight.scale : tensor<24x5xbf16>" in fast.mlir()
    assert "24x150xf32> {" not in fast.mlir()
    expected = references.gptq_with_search(layer.weight, seen, scales, 32)
    assert ((fast(torch.eye(150)).T - expected).abs().amax(1) < 1e-5).sum() >= 22


@pytest.mark.parametrize(
    "text",
    ['base = "nf4"\n', 'base = "mxfp4"\n', 'base = "w4a8"\nweights.symmetric = false\n'],
)
def test_gptq_serves_other_formats(text, recipe):
    model, x = mlp(64), draw_correlated(600, 64)
    texts = text + 'weights.rounding = "nearest"', text + GPTQ
    before, after = (qdq.quantize(model, x, recipe(each), [x])(x) for each in texts)
    assert relative_error(after, model(x)) < 0.7 * relative_error(before, model(x))


@pytest.mark.parametrize(
    ("dtype", "autocast"), [(torch.float16, None), (torch.float32, torch.bfloat16)]
)
def test_both_in_16_bits(dtype, autocast, recipe):
    model, x = nn.Sequential(nn.LayerNorm(32), *mlp(32)), torch.randn(200, 32)
    model[0].weight[::8] *= 40
    model[1].weight[:, ::8] /= 40
    expected, model, x = model(x), model.to(dtype), x.to(dtype)
    before, after = (
        qdq.quantize(model, x, each, [x], autocast=autocast)(x)
        for each in (stated("w8a8"), recipe(SMOOTH + GPTQ))
    )
    assert after.dtype == (autocast or dtype)
    assert relative_error(after, expected) < relative_error(before, expected) / 2


def test_a_later_stage_aims_at_the_float_model(recipe):
    """The first layer is a stage of its own, and least squares says what would undo its error."""
    model = nn.Sequential(nn.Linear(1500, 16, bias=False), nn.Linear(16, 8, bias=False))
    x = torch.randn(4000, 1500)
    rule = '[[rule]]\nmodule = "0"\nweights = "int3"'
    fast = qdq.quantize(
        model, x, recipe(f'base = "w8a16"\nweights.format = "int8"\n{GPTQ}{rule}'), [x]
    )
    first = qdq.quantize(
        model[:1], x, recipe(f'base = "w8a16"\nweights.format = "int3"\n{GPTQ}'), [x]
    )
    hidden = first(x)
    blind, best = model[1](hidden), hidden @ torch.linalg.lstsq(hidden, model(x)).solution
    share = ((fast(x) - blind) * (best - blind)).sum() / (best - blind).square().sum()
    # A quarter of it is made up for, through a Hessian whose diagonal has grown by a fifth.
    assert share == pytest.approx(0.25 / 1.2, abs=0.05)


def test_neither_the_batches_nor_the_device_change_the_result(recipe):
    model, x, path = mlp(32), draw_outliers(60, 32), recipe(SMOOTH + GPTQ)
    state = copy.deepcopy(model.state_dict())
    whole = qdq.quantize(model, x, path, [x])
    assert_same(qdq.quantize(model, x, path, iter(x.split(20)), device="cuda")(x), whole(x))
    assert_same(model.state_dict(), state)


def test_a_language_model_generates_with_the_changed_weights(recipe):
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=32, n_layer=1, n_head=2, n_positions=32, initializer_range=0.2,
        bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    model, rows = transformers.GPT2LMHeadModel(config).eval(), torch.randint(50, (8, 12))
    text = f'{SMOOTH}{GPTQ}[[rule]]\nop = "matmul"\nskip = true'
    fast = qdq.quantize(model, rows, recipe(text), [rows])
    assert relative_error(fast(rows).logits, model(rows).logits) < 0.05
    tokens = fast.generate(rows[:2, :4], max_new_tokens=6, eos_token_id=None, do_sample=False)
    assert_same(tokens[:, 4:], fast(tokens).logits[:, 3:-1].argmax(-1))


def test_refusals(recipe):
    x = torch.ones(2, 24)
    with pytest.raises(qdq.QDQError, match="smoothing or GPTQ, but there is no calibration data"):
        qdq.quantize(mlp(), x, recipe(f'base = "w4a16"\n{GPTQ}'))
    with pytest.raises(qdq.QDQError, match="calibration batch 1"):
        qdq.quantize(mlp(), x, recipe(SMOOTH), [x, torch.ones(2, 23)])
    with pytest.raises(qdq.QDQError, match="smoothing"):
        qdq.prepare(mlp(), x, recipe(SMOOTH))
    with pytest.warns(qdq.QDQWarning, match="smoothing reaches no layer"):
        qdq.quantize(mlp(), x, recipe(f'base = "w8a16"\n{SMOOTH}'))
