"""From the real torch-mlir, through QDQ, to QDQ's runtime and to IREE.

The reference is the prepared PyTorch model, which shares no pass with these routes but the
choice of sites. `./dev stacks` installs the packages and runs this.
"""

import copy
import re
import subprocess
from pathlib import Path

import iree.compiler
import iree.runtime
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch_mlir import fx

import qdq

TOOLS = Path(__file__).resolve().parents[2] / "build/bin"


class Batched(nn.Module):
    """PyTorch repeats the weight for each sample."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(24, 32) / 4)

    def forward(self, x):
        return torch.matmul(self.weight, x.transpose(-1, -2))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.q, self.k, self.v, self.out = (nn.Linear(32, 32) for _ in range(4))

    def forward(self, ids):
        x = self.table(ids)
        scores = self.q(x) @ self.k(x).transpose(1, 2) / 6
        return self.norm(x + self.out(scores.softmax(-1) @ self.v(x)))


class Mirrored(nn.Module):
    """Gives two groups one range, since in tosa each is a convolution of its own."""

    def forward(self, x):
        return torch.cat([x, x.flip(1)], 1)


def convolutions():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, stride=2, padding=(1, 2), groups=16), nn.ReLU(), Mirrored()),
        *(nn.Conv2d(32, 24, (1, 2), dilation=2, groups=2), nn.Flatten(), nn.LazyLinear(16)),
    )


STATED = Path(__file__).resolve().parents[1] / "Inputs/stated"
MODELS = {
    "mlp": lambda: (nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 8)), (3, 5, 32)),
    "batched": lambda: (Batched(), (3, 5, 32)),
    "encoder": lambda: (Encoder(), None),
    "convolutions": lambda: (convolutions(), (3, 3, 12, 12)),
}
OUTPUTS = {
    "linalg": {"output_type": "linalg-on-tensors"},
    "dynamic": {
        "output_type": "linalg-on-tensors",
        "dynamic_shapes": ({0: torch.export.Dim("n")},),
    },
    "tosa": {"output_type": "tosa"},
}


def run_tool(name, *args):
    result = subprocess.run([TOOLS / name, *args], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_iree(text, x):
    code = iree.compiler.compile_str(
        text,
        target_backends=["llvm-cpu"],
        extra_args=["--iree-llvmcpu-target-cpu=host"],
    )
    module = iree.runtime.load_vm_flatbuffer(code, driver="local-sync")
    return torch.from_numpy(module.main(x.numpy()).to_host().copy())


@pytest.fixture(params=[(m, o) for m in MODELS for o in OUTPUTS], ids="-".join)
def case(request, tmp_path, monkeypatch):
    """Leaves model.mlir and batch.safetensors in the current folder."""
    torch.manual_seed(0)
    name, output = request.param
    model, shape = MODELS[name]()
    x = torch.randn(shape) if shape else torch.randint(50, (3, 7))
    monkeypatch.chdir(tmp_path)
    with torch.no_grad():
        model.eval()(x)
        Path("model.mlir").write_text(str(fx.export_and_import(model, x, **OUTPUTS[output])))
        save_file({"input0": x}, "batch.safetensors")
        yield model, x


def assert_rounds_alike(actual, model, x, recipe):
    """Far closer to the quantized model than the float one is."""
    prepared = qdq.prepare(copy.deepcopy(model), x, recipe)
    qdq.calibrate(prepared, [x])
    expected = prepared(x)
    assert (actual - expected).norm() < 0.1 * (model(x) - expected).norm()


@pytest.mark.parametrize(
    "recipe", [STATED / "w8a8.toml", STATED / "w8a16.toml"], ids=["w8a8", "w8a16"]
)
def test_compiles(case, recipe):
    model, x = case
    options = ["--recipe", recipe, "--calibration", "batch.safetensors"]
    run_tool("quant-compile", "model.mlir", *options, "-o", "model.qdq")
    fast = qdq.load("model.qdq")
    assert_rounds_alike(fast(x), model, x, recipe)
    stored = re.findall(r"qdq.global @\S+codes\S* : tensor<(\S+)xi8>", fast.mlir())
    count = sum(torch.Size(map(int, shape.split("x"))).numel() for shape in stored)
    assert count == sum(each.numel() for each in model.parameters() if each.dim() > 1)


def test_iree(case):
    model, x = case
    recipe = STATED / "w8a8.toml"
    passes = [
        f"insert-fake-quant=recipe={recipe}",
        "calibrate=batches=batch.safetensors",
        "convert",
    ]
    passes += ["embed-weights", "lower-to-linalg"]
    text = run_tool("quant-opt", "model.mlir", *(f"--qdq-{each}" for each in passes))
    assert "arith.muli" in text
    assert_rounds_alike(run_iree(text, x), model, x, recipe)


def test_iree_with_a_preset(case):
    model, x = case
    passes = ["choose-schemes=batches=batch.safetensors", "insert-fake-quant"]
    passes += ["calibrate=batches=batch.safetensors", "convert", "embed-weights", "lower-to-linalg"]
    text = run_tool("quant-opt", "model.mlir", *(f"--qdq-{each}" for each in passes))
    assert "arith.muli" in text
    assert (run_iree(text, x) - model(x)).norm() < 0.03 * model(x).norm()
