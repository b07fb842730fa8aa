"""From the real JAX, through IREE's converter of StableHLO, to QDQ's runtime."""

import re
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
CHANCE = np.random.default_rng(0)


def draw(*shape, scale=1.0):
    return (CHANCE.normal(size=shape) * scale).astype(np.float32)


UP, DOWN, BIAS = draw(64, 96, scale=0.12), draw(96, 16, scale=0.1), draw(96)
Q, K, V, OUT = draw(4, 64, 64, scale=0.12)
FILTER = draw(3, 3, 64, 16, scale=0.04)


def mlp(x):
    return jax.nn.gelu(x @ UP + BIAS) @ DOWN


def attention(x):
    normal = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = ((normal @ w).reshape(*x.shape[:2], 4, 16) for w in (Q, K, V))
    return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ OUT


def convolution(x):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x[None], FILTER, (1, 2), "SAME", None, None, layout)


def read_pipeline():
    """The manual's commands."""
    section = (ROOT / "docs/embedding.md").read_text().split("## JAX")[1]
    return re.search(r"```sh\n(.*?)```", section, re.S)[1]


@pytest.mark.parametrize(
    ("function", "weights"),
    [(mlp, [UP, DOWN]), (attention, [Q, K, V, OUT]), (convolution, [FILTER])],
)
def test_the_documented_pipeline(function, weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(ROOT / "build/bin"), prepend=":")
    x = draw(4, 24, 64)
    Path("model.stablehlo.mlir").write_text(jax.jit(function).lower(x).as_text())
    Path("batches").mkdir()
    for index in range(4):
        save_file({"input0": draw(*x.shape)}, f"batches/{index}.safetensors")
    save_file({"input0": x}, "in.safetensors")
    done = subprocess.run(["sh", "-ec", read_pipeline()], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

    actual, expected = load_file("out.safetensors")["output0"], np.asarray(function(x))
    assert 0 < np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)
    stored = load_file("model.qdq/weights.safetensors").values()
    assert sum(each.size for each in stored if each.dtype == np.int8) == sum(
        each.size for each in weights
    )
