"""Compiled models that commit 5388d23 has stored, native code included. They never change.

The tagger has an embedding, a convolution, a fallback and an input that it never reads, at `w8a8`.
The Llama has one layer of random weights, at `w8a16`. `calls.safetensors` has their inputs, and
what that commit computed, on the simulator for CUDA.
"""

import collections
import pickle
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_same, on_cpu, tool
from safetensors.torch import load_file

import qdq

FROZEN = Path(__file__).parent / "frozen"
UNREAD = torch.ones(9)
TARGETS = [*(on_cpu(name, "cpu") for name in ("generic", "avx2", "avx512vnni")), ("", "cuda")]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(FROZEN / "compiled-5388d23.tar.xz", folder)
    return folder


@pytest.fixture(scope="module")
def calls(stored):
    """By model, and then by name."""
    found = collections.defaultdict(dict)
    for key, tensor in load_file(stored / "calls.safetensors").items():
        model, name = key.split(".")
        found[model][name] = tensor
    return dict(found)


@pytest.mark.parametrize(("instruction_set", "device"), TARGETS)
def test_a_call(stored, calls, device, instruction_set, monkeypatch):
    monkeypatch.setenv("QDQ_CPU", instruction_set)
    fast = qdq.load(stored / f"tagger-{device}.qdq")
    ids, expected = calls["tagger"]["ids"], calls[f"tagger-{device}"]
    assert [each.type for each in fast.devices] == [device]
    assert_same(fast(ids, UNREAD), expected)
    # That release asked nothing of an input that it did not read.
    assert_same(fast(ids=ids, unread=torch.ones(5, 2), gain=2.0), expected)
    assert_same(fast(ids), expected)
    assert_same(fast(ids[:1], UNREAD[:1])["scores"], expected["scores"][:1])
    with pytest.raises(qdq.QDQError, match=r"\(20 vs\. 20\)"):
        fast(torch.full_like(ids, 20), UNREAD)


@pytest.mark.parametrize(("instruction_set", "device"), TARGETS)
def test_generation(stored, calls, device, instruction_set, monkeypatch):
    monkeypatch.setenv("QDQ_CPU", instruction_set)
    fast = qdq.load(stored / f"llama-{device}.qdq")
    torch.testing.assert_close(fast(**calls["llama"]).logits, calls[f"llama-{device}"]["logits"])
    assert_same(fast.generate(**calls["llama"]), calls[f"llama-{device}"]["greedy"])
    assert_same(fast.generate(**calls["llama"], num_beams=2), calls[f"llama-{device}"]["beams"])


def test_a_pickle(stored, calls):
    fast = pickle.loads((stored / "mlp-w4a16.pickle").read_bytes())
    assert_same(fast(calls["mlp"]["input"]), calls["mlp"]["output"])


def test_saving_it_again_changes_no_byte(stored, tmp_path):
    old = stored / "tagger-cpu.qdq"
    shutil.copytree(stored / "tagger-cuda.qdq", tmp_path, dirs_exist_ok=True)
    qdq.load(old).save(tmp_path)
    first, second = ({x.name: x.read_bytes() for x in each.iterdir()} for each in (old, tmp_path))
    assert first == second


def test_new_code_for_another_device(stored, calls):
    moved = qdq.load(stored / "tagger-cuda.qdq", "cpu")
    torch.testing.assert_close(moved(calls["tagger"]["ids"], UNREAD), calls["tagger-cpu"])


def test_new_code_generates(stored, calls, tmp_path):
    tool("quant-compile", stored / "llama-cpu.qdq/model.mlirbc", "-o", tmp_path)
    assert_same(qdq.load(tmp_path).generate(**calls["llama"]), calls["llama-cpu"]["greedy"])


@pytest.mark.parametrize(("name", "weights"), [("careful-int8", "int8"), ("gptq", "int4")])
def test_recipes(name, weights):
    layers = {each: torch.nn.Linear(128, 128) for each in ("hidden", "lm_head")}
    model = torch.nn.Sequential(collections.OrderedDict(layers))
    hidden, head = qdq.dry_run(model, torch.ones(2, 128), FROZEN / f"{name}.toml").layers
    assert weights in hidden.weights and "gptq" in hidden.note
    assert "int8" in head.weights
