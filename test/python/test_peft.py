"""Frozen 4-bit layers in models that read their weights, and LoRA by the real peft."""

import copy

import peft
import pytest
import torch
import transformers
from helpers import LONG_SUITE, assert_same, copy_state, relative_error
from torch import nn

import qdq
from qdq.nn import Linear4bit, freeze_4bit

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("one_export")]
IDS = torch.arange(24).view(4, 6) * 7 % 47 + 3


def build_gpt2():
    torch.manual_seed(0)
    rates = {
        "resid_pdrop": 0,
        "embd_pdrop": 0,
        "attn_pdrop": 0,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    config = transformers.GPT2Config(
        n_layer=1, n_head=2, n_embd=64, vocab_size=50, n_positions=16, **rates
    )
    return transformers.GPT2LMHeadModel(config)


def add_adapters(model, **options):
    return peft.get_peft_model(
        model, peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn", "c_fc"], **options)
    )


def fit(model, steps=20):
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-2)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(model(input_ids=IDS, labels=IDS).loss)
        losses[-1].backward()
        optimizer.step()
    return losses[-1].item() / losses[0].item()


def decode_into(plain, frozen):
    """The float model with the weights that the frozen one has."""
    plain = copy.deepcopy(plain)
    for path, layer in frozen.named_modules():
        if isinstance(layer, Linear4bit):
            weight, target = (
                qdq.dequantize_4bit(layer.packed, layer.quant_state),
                plain.get_submodule(path),
            )
            target.weight = nn.Parameter(weight if isinstance(target, nn.Linear) else weight.T)
    return plain


def test_a_model_that_reads_a_layer_s_weight():
    plain, x = (
        nn.TransformerEncoderLayer(64, 2, 128, batch_first=True).eval(),
        torch.randn(2, 5, 64),
    )
    frozen = freeze_4bit(copy.deepcopy(plain))
    expected = decode_into(plain, frozen)
    with torch.no_grad():
        torch.testing.assert_close(frozen(x), expected(x))
    weight = frozen.linear1.weight
    assert (weight.shape, weight.dtype, weight.device) == ((128, 64), x.dtype, x.device)
    assert_same(
        x @ weight.T[:, :9] * weight.abs().max(),
        x @ expected.linear1.weight.T[:, :9] * expected.linear1.weight.abs().max(),
    )
    assert frozen.half().linear1.weight.dtype == torch.float16
    assert type(frozen.linear1) is Linear4bit


def test_gpt2_s_layers_are_frozen():
    plain = build_gpt2()
    frozen = freeze_4bit(copy.deepcopy(plain))
    sizes = [sum(x.nbytes for x in (*m.parameters(), *m.buffers())) for m in (frozen, plain)]
    assert sizes[0] < 0.3 * sizes[1]
    torch.testing.assert_close(frozen(IDS).logits, decode_into(plain, frozen)(IDS).logits)
    fresh = freeze_4bit(build_gpt2())
    fresh.load_state_dict(plain.state_dict())
    assert_same(fresh.state_dict(), frozen.state_dict())


@pytest.mark.parametrize(("nested", "safe"), [(False, False), (True, True)])
def test_qlora_trains_saves_merges_and_compiles(tmp_path, nested, safe):
    def freeze():
        return freeze_4bit(build_gpt2(), "lm_head", compress_statistics=nested)

    torch.manual_seed(1)
    model = add_adapters(freeze())
    assert fit(model) < 0.85
    expected = model.eval()(input_ids=IDS).logits.detach()
    model.save_pretrained(tmp_path)
    assert_same(peft.PeftModel.from_pretrained(freeze(), tmp_path)(input_ids=IDS).logits, expected)
    fast = qdq.quantize(model, {"input_ids": IDS}, None)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(input_ids=IDS).logits, expected)

    merged = model.merge_and_unload(safe_merge=safe)
    torch.testing.assert_close(merged(IDS).logits, expected)
    assert type(merged.transformer.h[0].mlp.c_proj) is Linear4bit
    fresh = freeze()
    fresh.load_state_dict(merged.state_dict())
    assert_same(fresh(IDS).logits, merged(IDS).logits)
    if safe:
        fast = qdq.quantize(merged, IDS, "w8a16")
        assert fast.fallbacks == [] and relative_error(fast(IDS).logits, expected) < 0.02


@pytest.mark.parametrize("observer", ["latest", "learned", "moving-average"])
def test_lora_s_zero_matrix_learns(recipe, observer):
    torch.manual_seed(0)
    adapter = nn.Sequential(nn.Linear(16, 4, bias=False), nn.Linear(4, 16, bias=False))
    nn.init.zeros_(adapter[1].weight)
    x = torch.randn(64, 16)
    target = x @ torch.randn(16, 4) @ torch.randn(4, 16) / 8
    both = f'weights.observer = "{observer}"\n' + 'activations.observer = "learned"' * (
        observer == "learned"
    )
    model = qdq.prepare(adapter, x, recipe(both))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := (model(x) - target).square().mean()).backward()
        optimizer.step()
    assert loss < 0.1 * target.square().mean()


@pytest.mark.filterwarnings("ignore:fan_in_fan_out", "error:.*adapter keys")
@LONG_SUITE
def test_lora_with_quantization_aware_training(tmp_path):
    build_gpt2().save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    model = qdq.prepare(add_adapters(base).train(), {"input_ids": IDS})
    assert fit(model) < 0.85
    expected = model.eval()(input_ids=IDS).logits.detach()
    model.save_pretrained(tmp_path / "adapter")
    loaded = qdq.load_prepared(tmp_path / "adapter").eval()
    assert_same(loaded(input_ids=IDS).logits, expected)
    fit(loaded.train(), 1)
    loaded.load_adapter(tmp_path / "adapter", "default", is_trainable=True)
    assert_same(copy_state(loaded), copy_state(model))

    merged = model.merge_and_unload()
    assert relative_error(merged(IDS).logits.detach(), expected) < 0.03
    assert relative_error(qdq.convert(merged, IDS)(IDS).logits, expected) < 0.03


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_adapters_that_come_after_the_quantizers_stay_in_float():
    model = add_adapters(qdq.prepare(build_gpt2(), IDS))
    assert fit(model) < 0.85
    expected = model.eval()(input_ids=IDS).logits.detach()
    assert relative_error(model.merge_and_unload()(IDS).logits.detach(), expected) < 0.03
