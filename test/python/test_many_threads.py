"""One token or one image has tasks for 64 threads, and the same bits on any number."""

import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT, Function, assert_same, relative_error, run_artifact, stated, tool
from torch import nn

import qdq


def run_on_threads(fast, inputs, folder, monkeypatch):
    """Return the outputs, and the tasks that 64 threads get of each kind of kernel."""
    artifact, named = folder / "model.qdq", {f"args_{n}": each for n, each in enumerate(inputs)}
    fast.save(artifact)
    results = []
    for threads in 1, 3, 20, 64:
        monkeypatch.setenv("QDQ_NUM_THREADS", str(threads))
        results.append(run_artifact(artifact, named))
        assert_same(results[-1], results[0])
    profile = tool("quant-run", artifact, "--input", folder / "in.safetensors", "--profile")
    rows = re.findall(r"^([a-z]+)_\d+(?: +\S+){5} +(\d+)", profile, re.MULTILINE)
    return results[0], dict(sorted((kind, int(count)) for kind, count in rows))


def feed_forward(gate, up, down, x):
    return down(F.silu(gate(x)) * up(x))


@pytest.mark.parametrize(
    ("recipe", "tasks", "error"),
    [
        ("w8a8", 64, 0.03),
        ("w4a8", 64, 0.2),
        # Floats are added in order, so they have a task for each 16 columns.
        ("w4a16", 36, 0.2),
        ("nf4", 36, 0.2),
        (None, 36, 1e-6),
    ],
)
def test_one_token_through_narrow_layers(recipe, tasks, error, tmp_path, monkeypatch):
    layers = {name: nn.Linear(576, 576) for name in ("gate", "up", "down")}
    model, x = Function(feed_forward, **layers), torch.randn(40, 576)
    fast = qdq.quantize(model, x, recipe, [x])
    (result,), counts = run_on_threads(fast, [x[:1]], tmp_path, monkeypatch)
    assert counts["matmul"] >= tasks
    assert_same(result, fast(x)[:1])
    assert relative_error(result, model(x[:1])) < error


@pytest.mark.parametrize(
    ("dtype", "recipe", "error"),
    [(torch.float32, None, 1e-5), (torch.bfloat16, None, 0.02), (torch.float32, "w8a8", 0.3)],
)
def test_one_query_of_few_heads(dtype, recipe, error, tmp_path, monkeypatch):
    def attend(query, key, value, mask):
        heads = (
            x.unflatten(-1, (count, 72)).transpose(1, 2)
            for x, count in ((query, 6), (key, 2), (value, 2))
        )
        return F.scaled_dot_product_attention(*heads, mask, enable_gqa=True)

    def draw(batch, queries, keys):
        mask = (torch.rand(batch, 1, 1, keys) > 0.2) & (torch.arange(keys) < keys * 0.8)
        key, value = torch.randn(2, batch, keys, 2 * 72).to(dtype)
        return torch.randn(batch, queries, 6 * 72).to(dtype), key, value, mask

    example, inputs = draw(2, 3, 700), draw(1, 1, 701)
    fast = qdq.quantize(Function(attend), example, recipe and stated(recipe), [example])
    (result,), counts = run_on_threads(fast, inputs, tmp_path, monkeypatch)
    assert counts["attention"] >= 64
    exact = attend(*(each.double() for each in inputs[:3]), inputs[3])
    assert relative_error(result, exact) < error


def test_the_means_of_few_channels(tmp_path, monkeypatch):
    x = torch.randn(1, 61, 67, 72) + 1
    fast = qdq.quantize(Function(lambda x: (x.mean((1, 2)), x.amax((1, 2)))), x, None)
    results, counts = run_on_threads(fast, [x], tmp_path, monkeypatch)
    assert counts["rows"] >= 64
    torch.testing.assert_close(results, [x.double().mean((1, 2)).float(), x.amax((1, 2))])


def test_an_error_in_the_first_phase_leaves_no_thread_waiting(tmp_path, monkeypatch):
    table, ids = nn.Embedding(3000, 32), torch.randint(3000, (2, 3000))
    fast = qdq.quantize(Function(lambda table, ids: table(ids).sum(1), table=table), ids, None)
    (result,), counts = run_on_threads(fast, [ids], tmp_path, monkeypatch)
    assert counts["rows"] >= 64
    torch.testing.assert_close(result, table(ids).double().sum(1).float(), rtol=0, atol=1e-4)
    ids[1, 1234] = 3000
    with pytest.raises(subprocess.CalledProcessError, match="status 1"):
        run_artifact(
            tmp_path / "model.qdq", {"args_0": ids}, ("timeout", "60", ROOT / "build/bin/quant-run")
        )
