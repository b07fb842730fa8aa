"""`generate` against the eager model's, and against computing every token anew."""

import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import compile_float, run_artifact

import qdq
from qdq._hub.synthetic import _TEXT_LENGTH, make_up_batches

SIZES = {
    "vocab_size": 150,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 640,
    # Large enough for the next token to depend on the whole context.
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
PROMPT = {
    "input_ids": torch.tensor([[0, 0, 0, 17, 5, 42], [9, 33, 8, 60, 21, 4]]),
    "attention_mask": torch.tensor([[0, 0, 0, 1, 1, 1], [1, 1, 1, 1, 1, 1]]),
}
ONE = PROMPT["input_ids"][1:]
DETAILS = {"return_dict_in_generate": True, "output_logits": True}


def make_model(kind, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@functools.cache
def get_llama():
    model = make_model("llama")
    model.generation_config.max_new_tokens = 9
    return model, qdq.quantize(model, PROMPT, recipe=None)


class Collector:
    def __init__(self):
        self.events = []

    def put(self, tokens):
        self.events.append(tokens.tolist())

    def end(self):
        self.events.append("end")


class StopAtLength(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **kwargs):
        return torch.full([len(input_ids)], input_ids.size(1) == 10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_new_tokens": 1},
        {"max_new_tokens": 270, "eos_token_id": None},
        {"do_sample": True, "top_k": 1, "num_return_sequences": 2},
        {"do_sample": True, "temperature": 1.3, "top_p": 0.9, "repetition_penalty": 1.1},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"stopping_criteria": [StopAtLength()]},
        {"num_beams": 3, "num_return_sequences": 2},
        {"use_cache": False},
        {"prefill_chunk_size": 4},
    ],
    ids=lambda options: "-".join(options) or "defaults",
)
def test_tokens_are_the_eager_model_s(options):
    results = []
    for each in get_llama():
        torch.manual_seed(1)
        results.append(each.generate(**PROMPT, **options).tolist())
    assert results[0] == results[1]


def assert_samples_as_transformers(model, fast, options, draws):
    """The runtime draws from the second token on."""
    options = {"do_sample": True, "temperature": 1.5, "eos_token_id": None, **options}
    torch.manual_seed(0)
    tokens = fast.generate(ONE[:, :2].expand(draws, -1), **options, max_new_tokens=2)
    firsts, counts = tokens[:, :3].unique(dim=0, return_counts=True)
    details = {"return_dict_in_generate": True, "output_scores": True, "max_new_tokens": 1}
    scores = model.generate(
        firsts, attention_mask=torch.ones_like(firsts), **options, **details
    ).scores[0]
    expected = counts.float() @ scores.softmax(-1)
    found = tokens[:, -1].bincount(minlength=len(expected))
    assert ((found - expected).abs() <= 4.5 * expected.sqrt() + 2 * (expected > 0)).all()


@pytest.mark.parametrize(
    "options",
    [{"top_k": 0}, {"top_k": 3}, {"top_k": 0, "top_p": 0.3}, {"top_k": 20, "top_p": 0.8}],
)
def test_samples_follow_the_distribution_of_transformers(options):
    assert_samples_as_transformers(*get_llama(), options, 20000)


def test_the_seed_of_pytorch_decides_the_samples():
    def sample(seed):
        torch.manual_seed(seed)
        return get_llama()[1].generate(**PROMPT, do_sample=True, temperature=3.0).tolist()

    assert sample(1) == sample(1) != sample(2)


@pytest.mark.parametrize("least", [None, 4])
def test_sequences_end_apart_and_are_streamed(least):
    model, fast = get_llama()
    free = model.generate(**PROMPT)
    options = {"eos_token_id": [int(free[0, 7]), int(free[1, 11])], "min_new_tokens": least}
    expected, actual = Collector(), Collector()
    tokens = model.generate(**PROMPT, **options, streamer=expected)
    assert torch.equal(fast.generate(**PROMPT, **options, streamer=actual), tokens)
    assert actual.events == expected.events
    assert not torch.equal(tokens, free[:, : tokens.size(1)])


@pytest.mark.parametrize("length", [1, 600])
def test_prompts_of_any_length(length):
    model, fast = get_llama()
    ids = torch.randint(3, 61, (1, length))
    expected, actual = (each.generate(ids, **DETAILS) for each in (model, fast))
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-3, rtol=0)
    assert torch.equal(fast.generate(ids.int()), expected.sequences)


def test_a_returned_cache_continues():
    model, fast = get_llama()
    first = fast.generate(ONE, return_dict_in_generate=True)
    ids = torch.cat([first.sequences, ONE], 1)
    for cache in (copy.deepcopy(first.cache), first.cache):
        continued = fast.generate(ids, attention_mask=torch.ones_like(ids), cache=cache)
        assert torch.equal(continued, model.generate(ids))
        assert cache.get_seq_length() == continued.size(1) - 1


def test_one_export_serves_each_entry_and_a_plain_call_has_no_cache():
    model, fast = get_llama()
    assert fast.mlir().count("func.func") == 2
    for ids in (ONE, ONE[:, :1]):
        result = fast(ids, attention_mask=torch.ones_like(ids))
        assert list(result) == ["logits"]
        torch.testing.assert_close(result.logits, model(ids).logits, atol=1e-4, rtol=0)


def test_copies_generate_without_the_model(tmp_path):
    model, fast = get_llama()
    fast.save(tmp_path / "model")
    for each in (qdq.load(tmp_path / "model"), pickle.loads(pickle.dumps(fast)), copy.copy(fast)):
        assert torch.equal(each.generate(ONE), model.generate(ONE))
    each.generation_config.max_new_tokens = 2
    assert each.generate(ONE).shape == (1, 8)
    assert fast.nbytes == sum(file.stat().st_size for file in (tmp_path / "model").iterdir())
    each.save(tmp_path / "model")
    for other in (qdq.load(tmp_path / "model"), copy.copy(each)):
        assert other.generate(ONE).shape == (1, 8)


def test_a_model_on_a_gpu_generates(tmp_path):
    model, fast = get_llama()
    changed = copy.copy(fast)
    changed.generation_config.max_new_tokens = 3
    changed.save(tmp_path)
    moved = qdq.load(tmp_path, "cuda")
    assert moved.devices == [torch.device("cuda:0")]
    assert torch.equal(moved.generate(**PROMPT), model.generate(**PROMPT, max_new_tokens=3))


def test_quant_run_reaches_the_step(tmp_path):
    model, fast = get_llama()
    fast.save(tmp_path / "model")
    eager = model(ONE, use_cache=True)
    states = [each for layer in eager.cache.layers for each in (layer.keys, layer.values)]
    inputs = {
        "step_ids": ONE[:, 5:].clone(),
        "step_positions": torch.tensor([[5]]),
        "step_mask": torch.ones_like(ONE),
    }
    for number, each in enumerate(states):
        # Beyond the past, the cache may hold anything.
        inputs[f"step_cache[{number}]"] = F.pad(each[:, :, :5], (0, 0, 0, 3), value=torch.nan)
    expected = [eager.logits[:, -1], *(each[:, :, 5:] for each in states)]
    torch.testing.assert_close(
        run_artifact(tmp_path / "model", inputs), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("kind", "changes"), [("gpt2", {}), ("mistral", {"sliding_window": 4})], ids=["gpt2", "window"]
)
def test_other_architectures(kind, changes):
    model = make_model(kind, **changes)
    fast = qdq.quantize(model, PROMPT, recipe=None)
    expected, actual = (m.generate(**PROMPT, max_new_tokens=6, **DETAILS) for m in (model, fast))
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 4})]
)
def test_calibration_text_is_sampled_from_the_model(kind, changes):
    """A sample's surprise is the entropy, on average. One that lost its context has more."""
    model = make_model(kind, **changes)
    batches = make_up_batches(model, PROMPT, torch.Size([2, 128]), None)
    # A row joins several texts.
    rows = torch.cat([each["input_ids"] for each in batches]).view(-1, _TEXT_LENGTH)
    logits = model(rows, use_cache=False).logits
    next_tokens = torch.distributions.Categorical(logits=logits[:, :-1])
    surprise = -next_tokens.log_prob(rows[:, 1:]).mean()
    assert float(surprise) == pytest.approx(float(next_tokens.entropy().mean()), abs=0.15)


@pytest.mark.parametrize("recipe", ["w8a8", "w4a8", "nf4"])
def test_the_cache_does_not_change_quantized_logits(recipe):
    fast = qdq.quantize(make_model("llama", num_hidden_layers=2), PROMPT, recipe, [PROMPT])
    result = fast.generate(ONE, max_new_tokens=6, min_new_tokens=6, **DETAILS)
    for length, logits in enumerate(result.logits, start=6):
        ids = result.sequences[:, :length]
        anew = fast(ids, attention_mask=torch.ones_like(ids)).logits[:, -1]
        torch.testing.assert_close(logits, anew, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs_embeds": torch.zeros(1, 6, 32)}, "with 'inputs_embeds'"),
        ({"output_attentions": True}, "with 'output_attentions'"),
        ({"prompt_lookup_num_tokens": 2}, "with 'assisted_generation'"),
        ({"penalty_alpha": 0.6, "top_k": 4}, "with 'contrastive_search'"),
        ({"cache_implementation": "quantized"}, "with a 'quantized' cache"),
        ({"cache": transformers.DynamicCache()}, "must come from this model's generate"),
        ({"token_type_ids": ONE}, "not used by the model: .'token_type_ids'"),
        ({"attention_mask": torch.tensor([[0, 1]])}, r"'attention_mask' must be \[1, 6\]"),
        ({"input_ids": ONE.float()}, "'input_ids' must be .* integers"),
        ({"input_ids": ONE + 200}, "out of range"),
    ],
    ids=lambda each: "-".join(each) if isinstance(each, dict) else "",
)
def test_refusals(options, message):
    with pytest.raises(qdq.QDQError, match=message):
        get_llama()[1].generate(**{"input_ids": ONE} | options)


def test_a_model_that_cannot_generate_says_why():
    with pytest.raises(qdq.QDQError, match="only a Hugging Face language model"):
        compile_float(torch.relu, torch.ones(2)).generate(ONE)
    fast = qdq.quantize(make_model("openai-gpt", num_hidden_layers=1), ONE, recipe=None)
    with pytest.raises(qdq.QDQError, match=r"cannot generate: .* takes no KV cache"):
        fast.generate(ONE)
