"""Times each artifact beside PyTorch's kernels for the same job."""

import functools
import json
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from runtime import Model, Runtime
from torch import Tensor

Work = Callable[[], object]
# Weights take turns until they add up to this, so that none stays in the cache.
_ROTATED_BYTES = 256 << 20
_CALLS_IN_GRAPH, _ROUNDS = 24, 15


def _capture(works: list[Work]) -> torch.cuda.CUDAGraph:
    """A graph leaves out the cost of Python, for the peers too."""
    graph = torch.cuda.CUDAGraph()
    for work in works:
        work()
    with torch.cuda.graph(graph):
        for number in range(_CALLS_IN_GRAPH):
            works[number % len(works)]()
    return graph


def _time(engines: dict[str, list[Work]]) -> dict[str, float]:
    """Median microseconds per call, with the engines in alternation."""
    graphs = {name: _capture(works) for name, works in engines.items()}
    times: dict[str, list[float]] = {name: [] for name in graphs}
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    for _ in range(_ROUNDS):
        for name, graph in graphs.items():
            graph.replay()
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times[name].append(1e3 * start.elapsed_time(end) / _CALLS_IN_GRAPH)
    return {name: statistics.median(each) for name, each in times.items()}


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


_PRODUCTS = {
    "cuBLAS f16": _multiply_f16,
    "cuBLAS int8": _multiply_int8,
    "PyTorch int4": _multiply_int4,
}
Engines = Iterator[tuple[str, dict[str, list[Work]]]]


def _list_products(models: list[Model], job: dict[str, Any]) -> Engines:
    depth, columns = job["depth"], job["columns"]
    for rows in job["rows"]:
        inputs = {"input": _random(rows, depth, dtype=getattr(torch, job["dtype"]))}
        engines: dict[str, list[Work]] = {
            "QDQ": [functools.partial(model, inputs) for model in models]
        }
        for peer in job["peers"]:
            engines[peer] = [_PRODUCTS[peer](rows, depth, columns) for _ in models]
        yield f"{rows} x {depth} x {columns}", engines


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
        # Its public form reads the zero points back, which no graph can hold.
        on, off = torch.ones(1, dtype=torch.long).cuda(), torch.zeros(1, dtype=torch.long).cuda()
        state = off, on, scale.clone(), scale.clone(), scale, zero, 0.01, -128, 127, 0, True
        peer = functools.partial(aten._fused_moving_avg_obs_fq_helper, x, *state)
    else:
        ours = [x, scale[:, None], zero[:, None]]
        peer = functools.partial(
            aten.fake_quantize_per_tensor_affine_cachemask, x, 0.02, 0, -128, 127
        )
    inputs = {f"input{number}": each for number, each in enumerate(ours)}
    yield (
        " x ".join(map(str, x.shape)),
        {
            "QDQ": [functools.partial(models[0], inputs)],
            "PyTorch": [peer],
        },
    )


def run_benchmarks(runtime: Runtime, folder: Path, pattern: str) -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print("A ratio is the peer's time over ours.")
    for artifact in sorted(folder.glob(f"{pattern}.qdq")):
        job = json.loads(artifact.with_suffix(".json").read_text())
        is_product = "depth" in job
        weight_bytes = (artifact / "weights.safetensors").stat().st_size
        copies = min(_ROTATED_BYTES // weight_bytes + 1, _CALLS_IN_GRAPH) if is_product else 1
        models = [Model(runtime, artifact) for _ in range(copies)]
        for size, engines in (_list_products if is_product else _list_quantizers)(models, job):
            times = _time(engines)
            ours = times.pop("QDQ")
            peers = (f"{name} {time:.1f} us ({time / ours:.2f}x)" for name, time in times.items())
            print(f"{artifact.stem:26} {size:20} {ours:8.1f} us | {' | '.join(peers)}", flush=True)
        for model in models:
            model.close()
