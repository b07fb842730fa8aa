"""`generate` beyond plain decoders: encoder-decoders, experts, adapters, and growing or sliding."""

import copy

import pytest
import torch
import transformers
from helpers import LONG_SUITE, relative_error

import qdq

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
IDS = torch.tensor([[5, 9, 3, 22, 41], [7, 7, 30, 2, 11]])
PROMPT = {"input_ids": IDS, "attention_mask": torch.ones_like(IDS)}


def build(kind, **settings):
    config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def assert_same_tokens(fast, model, inputs, **options):
    expected = model.generate(**inputs, **options)
    assert len(expected.unique()) > 3
    assert torch.equal(fast.generate(**inputs, **options), expected)


def build_t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=50, decoder_start_token_id=0, **sizes)
    model = transformers.T5ForConditionalGeneration(config).eval()
    # Or else it would repeat its first token for ever.
    for name, weight in model.named_parameters():
        weight.mul_(1 if "shared" in name or "norm" in name else 4)
    return model


def build_bart():
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in LAYER.items()}
    config = transformers.BartConfig(vocab_size=50, d_model=32, init_std=0.4, **sizes)
    return transformers.BartForConditionalGeneration(config).eval()


LAYER = {"layers": 1, "attention_heads": 2, "ffn_dim": 40}


@pytest.mark.parametrize("build", [build_t5, pytest.param(build_bart, marks=LONG_SUITE)])
def test_an_encoder_decoder_gives_the_float_models_tokens(build, tmp_path):
    model = build()
    qdq.quantize(model, PROMPT, None).save(tmp_path / "model.qdq")
    fast = qdq.load(tmp_path / "model.qdq")
    padded = PROMPT | {"attention_mask": torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])}
    assert_same_tokens(fast, model, padded, max_new_tokens=12, min_new_tokens=12)
    assert_same_tokens(fast, model, padded, max_new_tokens=8, min_new_tokens=8, num_beams=3)
    one = {"input_ids": IDS[:1, :1]}
    assert torch.equal(fast.generate(**one, max_length=6), model.generate(**one, max_length=6))
    call = padded | {"decoder_input_ids": IDS[:, :4]}
    assert relative_error(fast(**call).logits, model(**call).logits) < 1e-4
    with pytest.raises(qdq.QDQError, match="takes no 'encoder_outputs'"):
        fast.generate(encoder_outputs=model.get_encoder()(IDS), max_length=4)


def test_whisper_encodes_once_and_is_calibrated_on_sound_alone(monkeypatch):
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in LAYER.items()}
    sizes |= {"max_source_positions": 10, "max_target_positions": 40, "num_mel_bins": 8}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(
        vocab_size=50, d_model=32, init_std=0.3, tie_word_embeddings=False, **sizes, **tokens
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config.update(
        lang_to_id={"<|en|>": 40, "<|de|>": 41},
        task_to_id={"transcribe": 42},
        no_timestamps_token_id=49,
        is_multilingual=True,
        suppress_tokens=[3, 4, 5, 6],
        begin_suppress_tokens=[2],
        _from_model_config=False,
        allow_custom_entries=True,
    )
    sound = {"input_features": torch.randn(2, 8, 20)}
    fast = qdq.quantize(model, sound, "w8a16", [sound])
    assert fast.quality.kl < 0.01
    runs, run = [], qdq._native.Model.run
    monkeypatch.setattr(qdq._native.Model, "run", lambda *args: runs.append(1) or run(*args))
    assert_same_tokens(fast, model, sound, max_new_tokens=6)
    assert len(runs) == 1


def count_weight_bytes(fast):
    return fast._artifact.native.file_sizes()["weights.safetensors"]


EXPERTS = {"hidden_size": 128, "num_experts_per_tok": 2, "initializer_range": 0.1}


@pytest.mark.parametrize(
    ("kind", "settings", "preset", "share", "limit"),
    [
        ("qwen3_moe", {"num_experts": 16, "moe_intermediate_size": 96}, "w8a16", 0.3, 0.03),
        pytest.param(
            *("mixtral", {"num_local_experts": 16, "intermediate_size": 96}, "w4a16", 0.17, 0.3),
            marks=LONG_SUITE,
        ),
    ],
)
def test_experts_are_quantized(kind, settings, preset, share, limit):
    model = build(kind, **EXPERTS | settings)
    fast = qdq.quantize(model, PROMPT, preset)
    assert fast.fallbacks == []
    assert count_weight_bytes(fast) < share * 4 * model.num_parameters()
    # A router that is rounded may choose otherwise for a token.
    errors = (fast(**PROMPT).logits - model(**PROMPT).logits).norm(dim=-1)
    assert (errors / model(**PROMPT).logits.norm(dim=-1)).median() < limit
    written = fast.generate(**PROMPT, max_new_tokens=4)
    assert torch.equal(fast(written[:, :-1]).logits[:, 4:].argmax(-1), written[:, 5:])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        pytest.param(
            "qwen3_moe", {"num_experts": 5, "moe_intermediate_size": 24}, marks=LONG_SUITE
        ),
        # Its experts are transposed, and have biases.
        pytest.param("gpt_oss", {"num_local_experts": 5, "head_dim": 16}, marks=LONG_SUITE),
    ],
)
def test_experts_in_float_give_the_models_tokens(kind, settings):
    model = build(kind, num_experts_per_tok=2, **settings)
    assert_same_tokens(qdq.quantize(model, PROMPT, None), model, PROMPT, max_new_tokens=8)


LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
GROWING = {
    "phi3": {
        "rope_parameters": LONGROPE,
        "original_max_position_embeddings": 9,
        "max_position_embeddings": 36,
    },
    "llama": {
        "rope_parameters": {"rope_type": "dynamic", "factor": 4.0},
        "max_position_embeddings": 9,
    },
}


@pytest.mark.parametrize("kind", ["phi3", pytest.param("llama", marks=LONG_SUITE)])
def test_rope_that_depends_on_the_length(kind):
    model = build(kind, num_hidden_layers=2, **GROWING[kind])
    fast = qdq.quantize(model, PROMPT, None)
    assert_same_tokens(fast, copy.deepcopy(model), PROMPT, max_new_tokens=14)
    long = IDS.repeat(1, 4)
    assert relative_error(fast(long).logits, model(long).logits) < 1e-4


def test_a_peft_model_generates():
    import peft

    settings = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False
    )
    model = peft.get_peft_model(build("llama"), settings).eval()
    fast = qdq.quantize(model, PROMPT, None)
    assert_same_tokens(fast, model, PROMPT, max_new_tokens=8)
    assert fast.config.model_type == "llama"


def test_a_sliding_window_drops_old_tokens():
    model = build("mistral", sliding_window=6, num_hidden_layers=2)
    fast = qdq.quantize(model, PROMPT, None)
    padded = PROMPT | {"attention_mask": torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])}
    assert_same_tokens(fast, model, padded, max_new_tokens=30)
    assert_same_tokens(fast, model, padded, max_new_tokens=20, num_beams=2)
    assert fast._calls.generation["window"] == 6
