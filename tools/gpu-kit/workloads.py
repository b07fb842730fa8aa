"""The artifacts that the kit times."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from qdq import _native
from qdq._compile import CompileOptions
from qdq._native import KernelKind
from qdq._quantize import compile_model
from qdq._tensors import DTYPES

_F16, _INT8, _FP8, _INT4 = "cuBLAS f16", "cuBLAS int8", "cuBLASLt FP8", "PyTorch int4"
# A name, a recipe, a dtype, the depth, the columns, the rows and the peers.
_PRODUCTS = (
    ("w8a8", "w8a8", "float16", 4096, 4096, [32, 512, 4096], [_INT8, _FP8, _F16]),
    ("w8a8-small", "w8a8", "float16", 768, 3072, [128, 4096], [_INT8, _FP8, _F16]),
    ("fp8-dynamic", "fp8-dynamic", "bfloat16", 4096, 4096, [32, 512, 4096], [_FP8, _F16]),
    ("f16", None, "float16", 4096, 4096, [1, 512, 4096], [_F16]),
    ("w4a16", "w4a16", "float16", 4096, 14336, [1, 16, 512], [_F16, _INT4]),
    ("w4a16-bf16", "w4a16", "bfloat16", 4096, 14336, [1], [_F16, _INT4]),
    ("nf4", "nf4", "float16", 4096, 14336, [1, 512], [_F16, _INT4]),
)
# Rows of weights repeat with this period, so that the kit compresses.
_PERIOD = 64

Workload = tuple[str, _native.Artifact, dict[str, Any]]


def _compile(model: torch.nn.Module, x: torch.Tensor, recipe: str | None) -> _native.Artifact:
    for weight in model.parameters():
        weight.data = weight.data[torch.arange(len(weight)) % _PERIOD]
    return compile_model(model, x, [x], CompileOptions(recipe, "cuda:0", None, False), None)


def _list_products() -> Iterator[Workload]:
    for name, recipe, dtype, depth, columns, rows, peers in _PRODUCTS:
        layer = torch.nn.Linear(depth, columns, dtype=getattr(torch, dtype))
        artifact = _compile(layer, torch.randn(8, depth, dtype=layer.weight.dtype), recipe)
        job = {"dtype": dtype, "depth": depth, "columns": columns, "rows": rows, "peers": peers}
        yield name, artifact, {"kind": "product", **job}


def _list_quantizers() -> Iterator[Workload]:
    for step, kind, per_channel in (
        ("forward", KernelKind.FAKE_QUANT_WITH_MASK, False),
        ("forward", KernelKind.FAKE_QUANT_WITH_MASK, True),
        ("backward", KernelKind.MASK_GRADIENT, False),
        ("range", KernelKind.FIND_RANGE, False),
        ("range", KernelKind.FIND_RANGE, True),
    ):
        block = 1 if per_channel else -1, -1
        spec = kind, b"int8", DTYPES.index(torch.float32), block, False, None
        name = f"fake-quant-{step}{'-channels' * per_channel}"
        job = {"kind": "quantizer", "step": step, "per_channel": per_channel, "shape": [8192, 4096]}
        yield name, _native.compile_kernel(spec, 0), job


def write_workloads(folder: Path) -> None:
    for name, artifact, job in (*_list_products(), *_list_quantizers()):
        artifact.write(bytes(folder / f"{name}.qdq"))
        (folder / f"{name}.json").write_text(json.dumps(job))
