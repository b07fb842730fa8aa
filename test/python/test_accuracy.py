"""Plain presets beside the float model, on inputs that one calibrated range would ruin."""

import itertools
import pickle
import tomllib

import pytest
import tokenizers
import torch
import transformers
from helpers import LONG_SUITE, Function, assert_same, mlp, relative_error
from torch import nn
from torch.nn import functional as F

import qdq
from qdq._cli import main

pytestmark = pytest.mark.usefixtures("one_export")
PRESETS = ["w8a8", "w8a8-dynamic", "w8a16", "w4a16", "w4a8", "nf4", "fp8", "fp8-dynamic", "mxfp4"]
CAUSAL = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True))


def draw_heads(length):
    q, k, v = torch.randn(3, 1, 2, length, 16)
    return q, k, v + 1


def make_llama():
    config = transformers.LlamaConfig(
        vocab_size=96, hidden_size=64, intermediate_size=128, num_hidden_layers=1,
        num_attention_heads=4, tie_word_embeddings=True, initializer_range=0.1, use_cache=False,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config).eval()
    model.model.layers[0].post_attention_layernorm.weight[::16] *= 20
    model.model.layers[0].mlp.down_proj.weight /= 20
    return model


def find_divergence(actual, expected):
    logs = [each.log_softmax(-1).flatten(0, -2) for each in (actual, expected)]
    return float(F.kl_div(*logs, log_target=True, reduction="batchmean"))


def test_attention_is_as_good_at_any_length():
    fast = qdq.quantize(CAUSAL, draw_heads(64), calibration=[draw_heads(64)])
    for length in (64, 512, 2048):
        heads = draw_heads(length)
        assert relative_error(fast(*heads), CAUSAL(*heads)) < 0.02


@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic"])
@pytest.mark.parametrize("has_data", [False, True])
def test_a_later_token_changes_no_bit(preset, has_data):
    q, k, v = heads = draw_heads(8)
    fast = qdq.quantize(CAUSAL, heads, preset, [heads] if has_data else None)
    before = fast(q, k, v)
    v[..., -1, :] = k[..., -1, :] = 1000
    assert_same(fast(q, k, v)[..., :-1, :], before[..., :-1, :])


@pytest.mark.parametrize("preset", ["w8a8", "w4a8"])
def test_padding_changes_no_bit(preset):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    ).eval()
    ids = torch.randint(50, (2, 70))

    def pad(length):
        rows = torch.cat([ids[:, :9], torch.randint(50, (2, length - 9))], 1)
        return {"input_ids": rows, "attention_mask": (torch.arange(length) < 9).repeat(2, 1).long()}

    fast = qdq.quantize(model, pad(12), preset, [pad(20) for _ in range(8)])
    results = [fast(**pad(length)).last_hidden_state[:, :9] for length in (9, 12, 40, 200)]
    for each in results[1:]:
        assert_same(each, results[0])


def test_an_expert_that_calibration_never_reached():
    def route(first, second, x):
        gate = x[:, :1] > 0
        return first(x * gate) * gate + second(x * ~gate) * ~gate

    model = Function(route, first=nn.Linear(32, 16), second=nn.Linear(32, 16))
    seen, x = torch.randn(300, 32), torch.randn(50, 32)
    seen[:, 0], x[:, 0] = 1, -1
    assert relative_error(qdq.quantize(model, x, calibration=seen.split(50))(x), model(x)) < 0.02


def test_masked_frames_do_not_widen_a_range():
    def attend(layer, x, mask):
        return layer(x, x, x, key_padding_mask=mask, need_weights=False)[0]

    def draw():
        x, mask = torch.randn(4, 40, 32), (torch.arange(40) >= 25).repeat(4, 1)
        return x.masked_fill(mask[..., None], -23), mask

    model = Function(attend, layer=nn.MultiheadAttention(32, 4, batch_first=True)).eval()
    fast, batch = qdq.quantize(model, draw(), calibration=[draw() for _ in range(4)]), draw()
    assert relative_error(fast(*batch)[:, :25], model(*batch)[:, :25]) < 0.02


@pytest.mark.parametrize("way", ["w8a16", "w8a8", "trained"])
def test_each_output_of_a_grouped_transposed_convolution_has_its_scale(way):
    model, x = nn.Sequential(nn.ConvTranspose2d(4, 6, 3, groups=2)), torch.randn(2, 4, 8, 8)
    model[0].weight[:2, 0] *= 1000
    expected = model(x)
    if way == "trained":
        qdq.calibrate(qdq.prepare(model, x), [x])
    fast = qdq.convert(model, x) if way == "trained" else qdq.quantize(model, x, way, [x])
    assert max(map(relative_error, fast(x).unbind(1), expected.unbind(1))) < 0.02


def test_a_depthwise_layer_with_unlike_channels():
    model = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16, bias=False), nn.Conv2d(16, 8, 1))
    gains = torch.logspace(0, 3, 16).view(-1, 1, 1)
    model[0].weight /= gains[..., None]
    *seen, x = torch.randn(5, 2, 16, 12, 12) * gains
    assert relative_error(qdq.quantize(model, x, calibration=seen)(x), model(x)) < 0.03


def test_a_few_weights_beside_a_float_input_are_exact(recipe):
    model = Function(
        lambda few, many, x: (few(x), many(-x)),
        few=nn.Conv2d(8, 8, 3, groups=8),
        many=nn.Conv2d(8, 64, 3),
    )
    x = torch.randn(4, 8, 12, 12)
    fast = qdq.quantize(model, x, "w8a16", [x])
    torch.testing.assert_close(fast(x)[0], model(x)[0])
    assert_same(qdq.quantize(model, x, recipe(fast.recipe), [x])(x), fast(x))


def test_without_data_a_model_may_take_only_short_rows():
    class Short(transformers.LlamaForCausalLM):
        def forward(self, input_ids, attention_mask=None, cache=None, **options):
            if cache is None and input_ids.size(1) > 30:
                raise ValueError("too long")
            return super().forward(input_ids, attention_mask, cache=cache, **options)

    model, rows = make_llama(), torch.randint(96, (4, 24))
    model.__class__ = Short
    fast = qdq.quantize(model, rows)
    assert "bias_correction = true" in fast.recipe
    assert find_divergence(fast(rows).logits, model(rows).logits) < 0.002


def test_without_data_a_head_bears_an_offset_in_its_input():
    """As in GPT-2, it multiplies the rounding errors of the table, but moves no probability."""
    config = transformers.GPT2Config(
        vocab_size=96, n_embd=64, n_layer=1, n_head=2, n_positions=32, initializer_range=0.1,
        bos_token_id=0, eos_token_id=0,
    )  # fmt: skip
    model, rows = transformers.GPT2LMHeadModel(config).eval(), torch.randint(96, (4, 24))
    model.transformer.ln_f.bias[5], model.lm_head.weight[:, 5] = 400, 0.1
    assert find_divergence(qdq.quantize(model, rows)(rows).logits, model(rows).logits) < 0.005


@pytest.mark.parametrize("preset", ["w8a8", "fp8"])
def test_a_head_is_rotated_however_harmless_its_input_looks(preset):
    model, rows = make_llama(), torch.randint(96, (8, 24))
    rules = tomllib.loads(qdq.quantize(model, rows[:2], preset, rows.split(2)).recipe)["rule"]
    (head,) = (rule for rule in rules if "lm_head.linear0" in rule["layers"])
    assert head["activations"]["rotation"] == 64


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_works_without_data_and_gains_by_it(preset):
    """Two features are large, which only data can show."""
    model, gains = mlp(64, 128, 32), torch.ones(64).index_fill(0, torch.tensor([3, 40]), 20)
    *seen, x = (torch.randn(5, 200, 64) + 0.5) * gains
    blind, informed = (qdq.quantize(model, x, preset, data) for data in (None, seen))
    assert blind.quality is None
    errors = [relative_error(each(x), model(x)) for each in (informed, blind)]
    assert errors[0] < errors[1] < (0.03 if preset.startswith("w8") else 0.2)
    assert informed.quality.error == pytest.approx(errors[0], rel=0.2)


@pytest.mark.parametrize("seed", range(4))
def test_methods_change_nothing_but_the_rounding(seed, recipe):
    """In float, equalization and rotation cancel between the input and the weight."""
    torch.manual_seed(seed)
    features, size = 4 ** (seed + 1) * int(torch.randint(1, 4, ())), 4 ** (seed + 1)
    model, x = mlp(features, 48), torch.randn(2, 7, features) * torch.rand(features)
    methods = f'format = "float", equalize = true, rotation = {size}'
    path = recipe(f'weights = "float"\nactivations = {{ {methods} }}')
    fast = qdq.quantize(model, x, path, [x] if seed % 2 else None)
    assert f"size {size} " in fast.mlir()
    torch.testing.assert_close(fast(x), model(x))


def test_bias_correction_restores_the_mean(recipe):
    layer, x = nn.Linear(32, 20), torch.randn(4000, 32) / 10 + torch.randn(32)
    path = recipe('base = "w8a16"\nweights = { format = "int3", bias_correction = true }')
    fast = qdq.quantize(layer, x, path, [x])
    assert relative_error(fast(x), layer(x)) > 0.01
    torch.testing.assert_close(fast(x).mean(0), layer(x).mean(0), rtol=0, atol=2e-3)


@pytest.mark.parametrize("preset", ["w8a8", "w4a16"])
@LONG_SUITE
def test_a_language_model_s_quality_and_recipe(preset, recipe, tmp_path):
    model, rows = make_llama(), torch.randint(96, (16, 24))
    fast = qdq.quantize(model, rows[:4], preset, rows.split(4))
    actual, expected = fast(rows).logits, model(rows).logits
    assert fast.quality.kl == pytest.approx(find_divergence(actual, expected), rel=0.01)
    same_top = (actual.argmax(-1) == expected.argmax(-1)).double().mean()
    assert fast.quality.same_top == pytest.approx(float(same_top))
    assert f"KL {fast.quality.kl:.2g}" in repr(fast)
    # The table is stored once, at 8 bits.
    assert fast.mlir().count(".codes : tensor<96x64xi8> {") == 1

    fast.save(tmp_path / "model.qdq")
    for copy in (qdq.load(tmp_path / "model.qdq"), pickle.loads(pickle.dumps(fast))):
        assert (copy.quality, copy.recipe) == (fast.quality, fast.recipe)
    named = itertools.chain(*(rule["layers"] for rule in tomllib.loads(fast.recipe)["rule"]))
    assert "model.layers.0.mlp.up_proj.linear0" in named
    again = qdq.quantize(model, rows[:4], recipe(fast.recipe), rows.split(4))
    assert_same(again(rows).logits, actual)


@pytest.mark.parametrize("preset", ["w8a8", "w4a8"])
def test_the_gpu_computes_the_same(preset):
    model, x = mlp(64, 128), torch.randn(40, 64) ** 3
    on_cpu, on_gpu = (qdq.quantize(model, x, preset, [x], device) for device in ("cpu", "cuda"))
    assert "qdq.rotate" in on_gpu.mlir()
    assert relative_error(on_gpu(x), on_cpu(x)) < 1e-5
    assert on_gpu.quality == on_cpu.quality


@pytest.mark.parametrize(("options", "limit"), [([], 0.002), (["--recipe", "w4a16"], 0.05)])
def test_the_command_needs_nothing_but_a_name(options, limit, tmp_path):
    model, rows = make_llama(), torch.randint(96, (4, 24))
    model.save_pretrained(tmp_path / "llama")
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(96)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.save_pretrained(tmp_path / "llama")
    assert main(["quantize", str(tmp_path / "llama"), "-o", str(tmp_path / "x.qdq"), *options]) == 0
    actual = qdq.load(tmp_path / "x.qdq")(input_ids=rows, attention_mask=torch.ones_like(rows))
    assert find_divergence(actual.logits, model(rows).logits) < limit


def test_a_recipe_from_a_pipe_is_read_once(piped):
    x, text = torch.randn(8, 24), 'weights = "int5"'
    assert "#qdq.int<5>" in qdq.quantize(mlp(), x, piped(text), [x]).mlir()
    prepared = qdq.prepare(mlp().train(), x, piped(text))
    prepared(x)
    assert "#qdq.int<5>" in qdq.convert(prepared, x).mlir()
