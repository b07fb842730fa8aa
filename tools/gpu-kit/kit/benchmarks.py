"""Times each artifact beside PyTorch's kernels for the same job."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from runtime import Model, Runtime
from timing import Work, capture, measure, profile
from torch import Tensor

# Weights take turns until they add up to this, so that none stays in the cache.
_ROTATED_BYTES = 256 << 20
_CALLS = 24


def _repeat(works: list[Work]) -> None:
    for number in range(_CALLS):
        works[number % len(works)]()


def _capture(works: list[Work]) -> Work:
    return capture(functools.partial(_repeat, works))


def _random(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    if dtype.is_floating_point:
        return torch.randn(shape, device="cuda", dtype=dtype)
    return torch.randint(-128, 128, shape, device="cuda").to(dtype)


def _multiply_f16(rows: int, depth: int, columns: int) -> Work:
    x, weight = _random(rows, depth), _random(columns, depth)
    return functools.partial(torch.nn.functional.linear, x, weight, _random(columns))


def _multiply_int8(rows: int, depth: int, columns: int) -> Work:
    """From codes to i32 sums: it neither quantizes its input nor scales its result."""
    x, weight = _random(rows, depth, dtype=torch.int8), _random(columns, depth, dtype=torch.int8)
    return functools.partial(torch._int_mm, x, weight.T)


def _multiply_int4(rows: int, depth: int, columns: int) -> Work:
    codes = _random(columns, depth // 2, dtype=torch.uint8)
    weight = torch.ops.aten._convert_weight_to_int4pack(codes, 8)
    x, scales = _random(rows, depth).bfloat16(), _random(depth // 128, columns, 2).bfloat16()
    return functools.partial(torch.ops.aten._weight_int4pack_mm, x, weight, 128, scales)


def _multiply_fp8(rows: int, depth: int, columns: int) -> Work:
    """From codes, with a scale for each row and column: it does not quantize its input."""
    x, weight = (_random(size, depth).to(torch.float8_e4m3fn) for size in (rows, columns))
    left, right = (torch.ones(shape, device="cuda") for shape in ((rows, 1), (1, columns)))
    options: dict[str, Any] = {"out_dtype": torch.bfloat16, "use_fast_accum": True}
    return functools.partial(torch._scaled_mm, x, weight.T, left, right, **options)


_PRODUCTS = {
    "cuBLASLt FP8": _multiply_fp8,
    "cuBLAS f16": _multiply_f16,
    "cuBLAS int8": _multiply_int8,
    "PyTorch int4": _multiply_int4,
}
Engines = Iterator[tuple[str, dict[str, Work]]]


def _list_products(models: list[Model], job: dict[str, Any]) -> Engines:
    depth, columns = job["depth"], job["columns"]
    for rows in job["rows"]:
        inputs = {"input": _random(rows, depth, dtype=getattr(torch, job["dtype"]))}
        works: dict[str, list[Work]] = {"QDQ": [functools.partial(m, inputs) for m in models]}
        for peer in job["peers"]:
            if peer == "cuBLASLt FP8" and torch.cuda.get_device_capability() < (8, 9):
                continue
            works[peer] = [_PRODUCTS[peer](rows, depth, columns) for _ in models]
        yield f"{rows} x {depth} x {columns}", {name: _capture(works[name]) for name in works}


def _list_quantizers(models: list[Model], job: dict[str, Any]) -> Engines:
    x, aten = _random(*job["shape"], dtype=torch.float32), torch.ops.aten
    scale = torch.full([len(x) if job["per_channel"] else 1], 0.02, device="cuda")
    zero, mask = torch.zeros_like(scale, dtype=torch.int32), x > 0
    if job["step"] == "backward":
        ours, peer = [x, mask], functools.partial(torch.mul, x, mask)
    elif job["step"] == "range":
        ours = [x]
        peer = functools.partial(aten.aminmax, x, dim=1 if job["per_channel"] else None)
    elif job["per_channel"]:
        ours = [x, scale[:, None], zero[:, None]]
        peer = functools.partial(
            torch.fake_quantize_per_channel_affine, x, scale, zero, 0, -128, 127
        )
    else:
        ours = [x, scale[:, None], zero[:, None]]
        peer = functools.partial(
            aten.fake_quantize_per_tensor_affine_cachemask, x, 0.02, 0, -128, 127
        )
    inputs = {f"input{number}": each for number, each in enumerate(ours)}
    # No graph can hold PyTorch's per-channel operator, which reads its zero points back.
    runs: dict[str, Work] = {
        "QDQ": functools.partial(_repeat, [functools.partial(models[0], inputs)]),
        "PyTorch": functools.partial(_repeat, [peer]),
    }
    yield " x ".join(map(str, x.shape)), runs


_KINDS = {"product": _list_products, "quantizer": _list_quantizers}


@torch.no_grad()
def run_benchmarks(runtime: Runtime, folder: Path, pattern: str, profiles: bool) -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("A ratio is the peer's time over ours.")
    for artifact in sorted(folder.glob(f"{pattern}.qdq")):
        job = json.loads(artifact.with_suffix(".json").read_text())
        weight_bytes = (artifact / "weights.safetensors").stat().st_size
        copies = min(_ROTATED_BYTES // weight_bytes + 1, _CALLS) if job["kind"] == "product" else 1
        models = [Model(runtime, artifact) for _ in range(copies)]
        for size, runs in _KINDS[job["kind"]](models, job):
            times = {name: 1e6 * each / _CALLS for name, each in measure(runs).items()}
            ours = times.pop("QDQ")
            peers = (f"{name} {time:.1f} us ({time / ours:.2f}x)" for name, time in times.items())
            print(f"{artifact.stem:28} {size:20} {ours:8.1f} us | {' | '.join(peers)}", flush=True)
            for name in runs if profiles else []:
                print(f"    {name}: {profile(runs[name])}")
        for model in models:
            model.close()
