"""Saving, loading, and damaged files."""

import copy
import json
import pickle
import resource
import shutil
import signal

import pytest
import torch
from helpers import HOST_CPUS, LONG_SUITE, mlp

import qdq

X = torch.linspace(-2, 2, 72).view(3, 24)


@pytest.fixture(scope="module")
def fast():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("QDQ_CPU_TARGETS")
        model = qdq.quantize(mlp(), X, "w8a8", [X])
        assert model.nbytes  # which generates the code for the other CPUs
        return model


@pytest.fixture
def saved(fast, tmp_path):
    fast.save(tmp_path / "model.qdq")
    return tmp_path / "model.qdq"


def test_round_trips(fast, saved):
    assert fast.nbytes == sum(file.stat().st_size for file in saved.iterdir())
    loaded = qdq.load(saved)
    shutil.rmtree(saved)
    for other in (loaded, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert torch.equal(other(X), fast(X))
        assert other.mlir() == fast.mlir()
    assert "qdq.quantize" in fast.mlir() and "tensor<70x24xi8>" in fast.mlir()


def test_saving_again_replaces_the_code_and_keeps_other_files(fast, saved):
    old = qdq.load(saved)
    (saved / "notes.txt").write_text("mine")
    other = qdq.quantize(mlp(hidden=9), X, "w8a8-dynamic")
    other.save(saved)
    assert torch.equal(qdq.load(saved)(X), other(X))
    assert torch.equal(old(X), fast(X))
    assert (saved / "notes.txt").read_text() == "mine"
    assert list(saved.parent.iterdir()) == [saved]


def test_a_failed_save_leaves_the_old_artifact(fast, saved):
    other = qdq.quantize(mlp(hidden=4000), X, "w8a8-dynamic")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(qdq.QDQError, match=r"weights\.safetensors': File too large"):
            other.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert torch.equal(qdq.load(saved)(X), fast(X))
    assert list(saved.parent.iterdir()) == [saved]


def test_save_does_not_replace_other_things(fast, tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    for path in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(qdq.QDQError, match="is not a QDQ artifact"):
            fast.save(path)
    assert (tmp_path / "manifest.json").read_text() == "{}"


@pytest.mark.parametrize(
    "name", ["weights.safetensors", "cpu-avx2.so", "model.mlirbc", "manifest.json"]
)
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_damage_is_named(saved, name, damage):
    data = bytearray((saved / name).read_bytes())
    data[len(data) // 2] ^= 1
    (saved / name).write_bytes(data if damage == "flip" else data[: len(data) // 2])
    if damage == "remove":
        (saved / name).unlink()
    with pytest.raises(qdq.QDQError, match=name):
        qdq.load(saved)


def test_manifest(fast, saved):
    manifest = json.loads((saved / "manifest.json").read_text())
    text = json.dumps(manifest, indent=4).replace("\n", "\r\n")
    (saved / "manifest.json").write_text(text, encoding="utf-8-sig")
    assert torch.equal(qdq.load(saved)(X), fast(X))
    for edit, message in [
        ({"version": 99}, "format version 99, but this release reads versions 1 to 3"),
        ({"format": "npm"}, "belongs to something else"),
        ({"files": {}}, "its checksum differs"),
    ]:
        (saved / "manifest.json").write_text(json.dumps(manifest | edit))
        with pytest.raises(qdq.QDQError, match=message):
            qdq.load(saved)


def test_foreign_paths(tmp_path):
    with pytest.raises(qdq.QDQError, match="does not exist"):
        qdq.load(tmp_path / "nothing")
    with pytest.raises(qdq.QDQError, match="is not a QDQ artifact"):
        qdq.load(tmp_path)


def test_an_artifact_for_one_cpu_has_one_library(tmp_path, monkeypatch):
    monkeypatch.setenv("QDQ_CPU_TARGETS", " Host ")
    qdq.quantize(mlp(), X, "w8a8", [X]).save(tmp_path / "one")
    assert [each.name for each in tmp_path.glob("one/*.so")] == [f"cpu-{HOST_CPUS[-1]}.so"]
    monkeypatch.setenv("QDQ_CPU_TARGETS", "some")
    with pytest.raises(qdq.QDQError, match="QDQ_CPU_TARGETS is 'some', but must be all or host"):
        qdq.quantize(mlp(), X)


def test_instruction_set_can_be_capped(saved, monkeypatch):
    monkeypatch.setenv("QDQ_CPU", "Generic")
    assert qdq.load(saved).instruction_set == "generic"
    monkeypatch.setenv("QDQ_CPU", "sse9")
    with pytest.raises(qdq.QDQError, match="QDQ_CPU is 'sse9'"):
        qdq.load(saved)


@LONG_SUITE
def test_large_weights_outlast_a_copy_onto_their_file(tmp_path):
    table, ids = torch.nn.Embedding(70_000, 1024), torch.tensor([[0, 69_999]])
    qdq.quantize(table, ids, None).save(tmp_path / "model.qdq")
    loaded = qdq.load(tmp_path / "model.qdq")
    assert loaded.nbytes > 256 << 20
    (tmp_path / "model.qdq/weights.safetensors").write_text("other weights")
    assert torch.equal(loaded(ids), table(ids))
