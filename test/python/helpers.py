import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import qdq

ROOT = Path(__file__).resolve().parents[2]
SIMULATOR = ROOT / "build/lib/libQDQCudaSim.so"
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
# Too long for each commit: `./dev cuda` runs these.
CUDA_SUITE = pytest.mark.cuda_suite
# The same for `./dev long`.
LONG_SUITE = pytest.mark.long_suite
DEVICES = ["meta", pytest.param("cuda:0", marks=NEEDS_GPU)]

# The flags that Linux shows for each target, from the least to the most preferred.
_CPU_FLAGS = {
    "generic": set(),
    "avx2": {"avx2", "fma"},
    "avxvnni": {"avx2", "avx_vnni"},
    "avx512vnni": {"avx512_vnni", "avx512vl"},
    "amx": {"avx512_vnni", "amx_int8", "amx_bf16"},
}
_HOST_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
HOST_CPUS = [name for name, flags in _CPU_FLAGS.items() if flags <= _HOST_FLAGS]


def on_cpu(name, *more):
    """A test's parameters that need this CPU target."""
    absent = pytest.mark.skipif(name not in HOST_CPUS, reason=f"this CPU lacks {name}")
    return pytest.param(name, *more, marks=absent)


EVERY_CPU = [on_cpu(name) for name in _CPU_FLAGS]
# A model without integer products has no code of its own for the two that are left out.
OTHER_CPUS = [on_cpu(name) for name in ("generic", "avx2", "avx512vnni") if name != HOST_CPUS[-1]]


class Function(torch.nn.Module):
    """A module made of a function, and of the layers that it gets first."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleDict(layers)

    def forward(self, *args):
        return self.function(*self.layers.values(), *args)


def stated(preset):
    """The recipe that leaves the compiler no choice in a preset, for tests of exact arithmetic."""
    return ROOT / f"test/Inputs/stated/{preset}.toml"


def compile_float(function, *example):
    return qdq.quantize(Function(function), example, recipe=None)


def mlp(features=24, hidden=70, classes=5):
    return torch.nn.Sequential(
        torch.nn.Linear(features, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, classes)
    ).eval()


class Attention(torch.nn.Module):
    """Calls attention from a method, which `wrap` may checkpoint."""

    def __init__(self, width=8, wrap=None):
        super().__init__()
        self.q, self.k, self.v, self.out = (torch.nn.Linear(width, width) for _ in range(4))
        self.wrap = wrap

    def attend(self, x):
        return torch.nn.functional.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x))

    def forward(self, x):
        return self.out(self.wrap(self.attend, x) if self.wrap else self.attend(x))


def train(model, batches, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model


def copy_state(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def get_gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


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


def run_artifact(artifact, inputs, runner=(ROOT / "build/bin/quant-run",)):
    folder = artifact.parent
    save_file({name: each.contiguous() for name, each in inputs.items()}, folder / "in.safetensors")
    files = artifact, "--input", folder / "in.safetensors", "--output", folder / "out"
    subprocess.run([*runner, *files], check=True)
    outputs = load_file(folder / "out")
    return [outputs[f"output{index}"] for index in range(len(outputs))]


def relative_error(actual, expected):
    return float((actual.double() - expected).norm() / expected.double().norm())


def run_python(code, *args, **options):
    """Start `code` in a process that can import these helpers."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parent, **pipes, **options)


def finish(process):
    """Wait for success, and return what was printed."""
    printed, errors = process.communicate(timeout=300)
    assert process.returncode == 0, errors
    return printed
