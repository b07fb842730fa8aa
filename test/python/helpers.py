import subprocess
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import qdq

ROOT = Path(__file__).resolve().parents[2]


class Function(torch.nn.Module):
    """A module made of a function, and of the layers that it gets first."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleDict(layers)

    def forward(self, *args):
        return self.function(*self.layers.values(), *args)


def compile_float(function, *example):
    return qdq.quantize(Function(function), example, recipe=None)


def mlp(features=24, hidden=70, classes=5):
    return torch.nn.Sequential(
        torch.nn.Linear(features, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, classes)
    ).eval()


def tool(name, *args, fails=False):
    """Run a tool of the build, and return what it printed."""
    result = subprocess.run(
        [ROOT / "build/bin" / name, *map(str, args)],
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == int(fails), result.stderr
    return result.stderr if fails else result.stdout


def run_artifact(artifact, inputs):
    folder = artifact.parent
    save_file({name: each.contiguous() for name, each in inputs.items()}, folder / "in.safetensors")
    tool("quant-run", artifact, "--input", folder / "in.safetensors", "--output", folder / "out")
    outputs = load_file(folder / "out")
    return [outputs[f"output{index}"] for index in range(len(outputs))]
