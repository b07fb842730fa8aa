"""Generation on a GPU, where the cache and the choice of a token stay."""

import copy
import functools
import json
import os

import pytest
import torch
import transformers
from helpers import CUDA_SUITE, finish, relative_error, run_python
from simulated import COUNTED, add_up, count, list_launches
from test_generate import DETAILS, ONE, PROMPT, assert_samples_as_transformers, make_model
from test_hub_generation import PROMPT as SOURCE
from test_hub_generation import assert_same_tokens, build_t5

import qdq

pytestmark = CUDA_SUITE
WIDE = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}


@functools.cache
def get_float():
    model = make_model("llama")
    model.generation_config.max_new_tokens = 9
    return model, qdq.quantize(model, PROMPT, None, device="cuda")


@functools.cache
def get_4_bit(layers):
    model = make_model("llama", num_hidden_layers=layers, **WIDE).bfloat16()
    on_cpu = qdq.quantize(model, PROMPT, "w4a16")
    return on_cpu, copy.copy(on_cpu).cuda()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_new_tokens": 270, "eos_token_id": None},
        {"do_sample": True, "top_k": 1},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"prefill_chunk_size": 4},
    ],
    ids=lambda options: "-".join(options) or "defaults",
)
def test_tokens_are_the_eager_model_s(options):
    expected, actual = (each.generate(**PROMPT, **options).tolist() for each in get_float())
    assert actual == expected


@pytest.mark.parametrize("least", [None, 4])
def test_sequences_end_apart(least):
    model, fast = get_float()
    free = model.generate(**PROMPT)
    options = {"eos_token_id": [int(free[0, 7]), int(free[1, 11])], "min_new_tokens": least}
    assert torch.equal(fast.generate(**PROMPT, **options), model.generate(**PROMPT, **options))


@pytest.mark.parametrize(
    "options", [{"top_k": 5}, {"top_k": 0, "top_p": 0.6}, {"top_k": 20, "top_p": 0.8}]
)
def test_samples_follow_the_distribution_of_transformers(options):
    assert_samples_as_transformers(*get_float(), options, 600)


def test_the_seed_of_pytorch_decides_the_samples():
    def sample(seed):
        torch.manual_seed(seed)
        return get_float()[1].generate(**PROMPT, do_sample=True, temperature=3.0).tolist()

    assert sample(1) == sample(1) != sample(2)


def test_an_encoder_decoder_gives_the_eager_model_s_tokens():
    model = build_t5()
    fast = qdq.quantize(model, SOURCE, None, device="cuda")
    for beams in 1, 3:
        assert_same_tokens(fast, model, SOURCE, max_new_tokens=8, min_new_tokens=8, num_beams=beams)


def test_4_bit_steps_agree_with_the_cpu():
    on_cpu, on_gpu = get_4_bit(2)
    result = on_gpu.generate(ONE, max_new_tokens=5, eos_token_id=None, **DETAILS)
    ids = result.sequences[:, :-1]
    expected = on_cpu(ids, attention_mask=torch.ones_like(ids)).logits[0, -5:]
    assert relative_error(torch.cat(result.logits).cpu(), expected) < 0.03


def count_a_token(fast, length, **options):
    """What one more token adds, once the steps repeat."""
    ids = torch.randint(3, 150, (1, length))
    shorter, longer = (
        count(fast.generate, ids, max_new_tokens=tokens, eos_token_id=None, **options)
        for tokens in (5, 6)
    )
    return lambda measure: measure(longer) - measure(shorter)


@COUNTED
def test_a_decoder_layer_takes_6_launches_for_a_token():
    fewer, more = (
        count_a_token(get_4_bit(layers)[1], 4)(lambda events: len(list_launches(events)))
        for layers in (2, 3)
    )
    assert more - fewer <= 6


@COUNTED
@pytest.mark.parametrize("length", [4, 300])
@pytest.mark.parametrize("options", [{}, {"do_sample": True, "top_p": 0.9}])
def test_a_token_copies_little_and_is_replayed(length, options):
    added = count_a_token(get_4_bit(2)[1], length, **options)
    assert added(lambda events: add_up(events, "bytes")) < 1024
    assert added(lambda events: sum("graph" in each for each in events)) >= 1


@COUNTED
def test_a_token_reads_its_weights_and_its_cache_once():
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_attention_heads": 8}
    model = make_model("llama", **WIDE | sizes | {"num_hidden_layers": 1}).bfloat16()
    fast = qdq.quantize(model, PROMPT, "w4a16", device="cuda")
    weights = len(fast._artifact.native.read_file("weights.safetensors"))
    cache = 2 * 2 * 128 * 2 * 14
    read = count_a_token(fast, 8)(lambda events: add_up(events, "distinct_read_bytes"))
    assert read <= 1.05 * (weights + cache), (read, weights)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_int8_cache_is_that_of_a_model_that_rounds_its_keys_and_values(recipe, device):
    class Rounded(transformers.DynamicCache):
        def update(self, keys, values, *more, **options):
            rounded = []
            for x in keys, values:
                scale = x.abs().amax(-1, keepdim=True).clamp(1e-30) / 127.5
                rounded.append((x / scale).round().clamp(-128, 127) * scale)
            super().update(*rounded, *more, **options)
            layer = self.layers[more[0]]
            # The step's own tokens are not in the cache yet.
            held = layer.keys.size(2) - keys.size(2)
            return tuple(
                torch.cat([old[:, :, :held], new], 2)
                for old, new in ((layer.keys, keys), (layer.values, values))
            )

    model = make_model("llama", hidden_size=64)
    text = 'weights = "float"\nactivations = "float"\nkv_cache = "int8"'
    fast = qdq.quantize(model, PROMPT, recipe(text), device=device)
    options = {"max_new_tokens": 6, "eos_token_id": None, **DETAILS}
    exact = model.generate(**PROMPT, **options)
    expected = model.generate(**PROMPT, **options, past_key_values=Rounded())
    actual = torch.stack(fast.generate(**PROMPT, **options).logits).cpu()
    error = relative_error(actual, torch.stack(expected.logits))
    assert error < 0.5 * relative_error(actual, torch.stack(exact.logits)) < 0.05


@COUNTED
@pytest.mark.parametrize("preset", ["w4a16", "w8a8", "nf4"])
def test_every_launch_of_a_layer_overlaps_on_hopper(preset):
    script = f"""
        import json, test_cuda_generate as own
        model = own.make_model("llama", num_hidden_layers=2, **own.WIDE).bfloat16()
        fast = own.qdq.quantize(model, own.PROMPT, "{preset}", [own.PROMPT], device="cuda")
        events = own.count(fast.generate, own.ONE, max_new_tokens=5, eos_token_id=None)
        print(json.dumps(own.list_launches(events)))
    """
    launches = json.loads(finish(run_python(script, env=os.environ | {"QDQ_SIM_ARCH": "90"})))
    flags = "".join(str(each["overlaps"]) for each in launches)
    assert "1" * 2 * 6 in flags, [each["kernel"] for each in launches[-20:]]
    conflicts = {each["kernel"]: each["bank_conflicts"] for each in launches if each["overlaps"]}
    assert not any(conflicts.values()), conflicts
