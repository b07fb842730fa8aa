"""Runs every pass and pipeline on linear.mlir, in quant-opt and in mlir-opt with the plugin."""

import re
import subprocess
import sys

CALIBRATED = "qdq-insert-fake-quant{recipe=w8a8.toml},qdq-calibrate{batches=batch.safetensors}"
CONVERTED = f"{CALIBRATED},qdq-convert,qdq-embed-weights"
ON_GPU = f"qdq-place{{device=cuda}},{CONVERTED}"
LOAD = [f"--load-{kind}-plugin={sys.argv[1]}" for kind in ("dialect", "pass")]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True)


def expand(pipeline):
    """Name the passes of which `pipeline` is made."""
    dump = run("quant-opt", "linear.mlir", "--dump-pass-pipeline", f"-p=builtin.module({pipeline})")
    return dump.stderr[dump.stderr.index("builtin.module(") :].strip()


written = [
    "qdq-absorb-broadcasts,qdq-place,qdq-autocast,qdq-insert-fake-quant,qdq-widen-quantized",
    "qdq-quantize-state",
    "qdq-choose-schemes{batches=batch.safetensors},qdq-insert-fake-quant",
    f"{CALIBRATED},qdq-to-quant,qdq-from-quant",
    "qdq-insert-fake-quant{recipe=methods.toml},qdq-smooth{batches=batch.safetensors},"
    "qdq-gptq{batches=batch.safetensors},qdq-label-layers",
    f"{CONVERTED},qdq-to-cpu-kernels",
    f"{ON_GPU},qdq-to-cuda-kernels",
    f"{CONVERTED},qdq-lower-to-cpu",
    f"{ON_GPU},qdq-lower-to-cuda{{arch=sm_80}}",
]
covered = set()
for pipeline in written:
    arguments = ["linear.mlir", f"--pass-pipeline=builtin.module({pipeline})"]
    assert run("mlir-opt", *LOAD, *arguments).stdout == run("quant-opt", *arguments).stdout
    covered.update(re.findall(r"qdq-[\w-]+", f"{pipeline} {expand(pipeline)}"))
listed = set(re.findall(r"--(qdq-[\w-]+)", run("quant-opt", "--help").stdout))
assert listed == covered, listed ^ covered
