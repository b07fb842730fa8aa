"""A large batch runs in parts, and those on threads of their own, if that changes nothing."""

import json
import re

import pytest
import torch
import transformers
from helpers import Function, assert_same, compile_float, relative_error, run_artifact, tool
from safetensors.torch import save_file
from torch import nn

import qdq


def is_marked(fast):
    manifest = json.loads(fast._artifact.native.read_file("manifest.json"))
    return manifest["signature"]["entries"][0].get("hasIndependentSamples", False)


def count_launches(fast, x, folder):
    fast.save(folder / "model")
    save_file({"input": x}, folder / "in")
    profile = tool("quant-run", folder / "model", "--input", folder / "in", "--profile")
    return int(re.search(r"in (\d+) launches", profile)[1])


def test_a_large_batch_has_the_bits_of_its_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("QDQ_NUM_THREADS", "2")
    layers = [nn.Conv2d(3, 48, 3), nn.SiLU(), nn.Conv2d(48, 48, 5, padding=2, groups=48)]
    model = nn.Sequential(*layers, nn.SiLU(), nn.Conv2d(48, 8, 1), nn.AvgPool2d(9))
    x = torch.randn(11, 3, 110, 97)
    fast = qdq.quantize(model, x[:2], "w8a8", [x[:2]])
    assert_same(fast(x), torch.cat([fast(sample[None]) for sample in x]))
    assert (fast(x) - model(x)).abs().max() < 0.01
    assert count_launches(fast, x, tmp_path) >= 3 * count_launches(fast, x[:2], tmp_path)


def widen(x):
    """Takes 2 MB of working memory for each sample."""
    return (x[:, :, None] * x[:, None]).softmax(1).amax(2)


def places(x):
    return torch.arange(x.size(0))[:, None]


def columns(x):
    return torch.arange(x.size(1)).flip(0)


INDEPENDENT = {
    "read by their places": lambda x: x[places(x), columns(x)],
    "plain": lambda x: x,
    "merged with the batch": lambda x: x.flatten().cos().reshape(x.shape),
    "batch last": lambda x: x.T.cos().T,
    "padded": lambda x: nn.functional.pad(x, (1, 2)),
}
DEPENDENT = {
    "a mean of samples": lambda x: x - x.mean(0),
    "their order": lambda x: x.flip(0),
    "a neighbor": lambda x: x.roll(1, 0),
    "a place": lambda x: x + places(x),
    "the place before": lambda x: x[places(x) - 1, columns(x)],
    "a place as a column": lambda x: x[places(x), places(x)],
    "a place in a table": lambda x: x + torch.arange(99.0).square()[places(x)],
    "their number": lambda x: x * x.size(0),
    "regrouped": lambda x: x.T.reshape(x.shape),
    "rows that may span two": lambda x: x.reshape(-1, 35).softmax(1).reshape(x.shape),
    "pairs": lambda x: (x @ x.T).amax(1),
    "the first": lambda x: x + x[0],
    "joined": lambda x: torch.cat([x, x]),
}


@pytest.mark.parametrize("name", INDEPENDENT | DEPENDENT)
def test_only_independent_samples_run_apart(name):
    def function(x):
        return (INDEPENDENT | DEPENDENT)[name](widen(x))

    x = torch.randn(13, 700)
    fast = compile_float(function, x[:3])
    assert is_marked(fast) == (name in INDEPENDENT)
    torch.testing.assert_close(fast(x).double(), function(x.double()), rtol=1e-5, atol=1e-5)


def test_a_place_may_be_returned():
    x = torch.randn(13, 700)
    fast = compile_float(lambda x: (widen(x), places(x)), x[:3])
    assert_same(fast(x)[1], places(x))


def test_an_input_that_all_samples_share_stays_whole():
    x, table = torch.randn(12, 700), torch.randn(12, 700)
    model = Function(lambda x, table: widen(x) @ table.T)
    fast = qdq.quantize(model, (x[:3], table[:5]), None)
    torch.testing.assert_close(fast(x, table), model(x, table), rtol=1e-4, atol=1e-4)


SIZES = {"num_hidden_layers": 1, "num_attention_heads": 4, "hidden_size": 128, "vocab_size": 90}
TEXT_MODELS = {
    "bert": transformers.BertConfig(intermediate_size=2048, **SIZES),
    "gpt2": transformers.GPT2Config(n_inner=2048, use_cache=False, **SIZES),
    "llama": transformers.LlamaConfig(intermediate_size=2048, use_cache=False, **SIZES),
}


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_padded_texts_run_on_threads_of_their_own(name, tmp_path, monkeypatch):
    model = transformers.AutoModel.from_config(TEXT_MODELS[name]).eval()
    ids, lengths = torch.randint(90, (15, 101)), torch.randint(1, 102, (15, 1))
    inputs = {"input_ids": ids, "attention_mask": (torch.arange(101) < lengths).long()}

    def take(part):
        return {key: each[part] for key, each in inputs.items()}

    fast = qdq.quantize(model, take(slice(2)))
    assert is_marked(fast)
    alone = torch.cat([fast(**take(slice(n, n + 1)))[0] for n in range(15)])
    assert relative_error(alone, model(**inputs)[0]) < 0.03
    assert_same(fast(**inputs)[0], alone)
    fast.save(tmp_path / "model")
    for threads in "1", "3", "4", "64":
        monkeypatch.setenv("QDQ_NUM_THREADS", threads)
        assert_same(run_artifact(tmp_path / "model", inputs)[0], alone)

    ids[-1, 5] = 90
    with pytest.raises(qdq.QDQError, match="out of range"):
        fast(**inputs)
    assert_same(fast(**take(slice(14)))[0], alone[:14])
