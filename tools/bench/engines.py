"""The engines that are compared. Each runs in a process of its own."""

import functools
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import workload

import qdq

Predict = Callable[[workload.Batch], torch.Tensor]


@dataclass(frozen=True)
class Engine:
    name: str
    # A recipe for QDQ, a kind of model for ONNX Runtime, or nothing for PyTorch.
    recipe: str | None = None
    onnx_kind: str | None = None
    # ONNX Runtime's switch from uint8 x int8 to uint8 x uint8, which cannot saturate.
    precise: bool = False
    autocast: torch.dtype | None = None

    @property
    def may_saturate(self) -> bool:
        return self.onnx_kind not in (None, "dynamic-u8") and not self.precise

    def get_path(self, folder: Path) -> Path:
        if self.onnx_kind:
            return folder / f"{self.onnx_kind}.onnx"
        return folder / f"{self.recipe}-{self.autocast or torch.float32}.qdq"


EAGER = Engine("PyTorch eager f32")
STATIC = Engine("QDQ w8a8", recipe="w8a8")
AUTOCAST = (
    Engine("QDQ w8a8, bf16", recipe="w8a8", autocast=torch.bfloat16),
    Engine("QDQ w8a8, f16", recipe="w8a8", autocast=torch.float16),
)
ENGINES = (
    EAGER,
    STATIC,
    Engine("QDQ w8a8-dynamic", recipe="w8a8-dynamic"),
    Engine("ORT dynamic", onnx_kind="dynamic"),
    Engine("ORT dynamic, precise", onnx_kind="dynamic", precise=True),
    Engine("ORT dynamic, uint8 weights", onnx_kind="dynamic-u8"),
    Engine("ORT static, defaults", onnx_kind="static-default"),
    Engine("ORT static MatMul", onnx_kind="static-matmul"),
    Engine("ORT static MatMul, precise", onnx_kind="static-matmul", precise=True),
)


def read_memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def build_qdq(engine: Engine, folder: Path) -> dict[str, float]:
    """Quantize, and return what that cost."""
    torch.set_num_threads(workload.THREADS)
    model, batches = workload.load_model(), workload.calibration_batches()
    # Reading every weight also brings those that are mapped from a file into memory.
    float_bytes = sum(p.nbytes for p in model.parameters() if p.sum().isfinite())
    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    loaded, start = read_memory("VmRSS"), time.perf_counter()
    fast = qdq.quantize(model, batches[0], engine.recipe, batches, autocast=engine.autocast)
    seconds, peak = time.perf_counter() - start, read_memory("VmHWM")
    fast.save(engine.get_path(folder))
    return {
        "seconds": seconds,
        "memory": (peak - loaded) / float_bytes,
        "size": fast.nbytes / float_bytes,
    }


def build_onnx(engine: Engine, folder: Path) -> None:
    import onnx_peer

    if engine.onnx_kind and not engine.get_path(folder).exists():
        with warnings.catch_warnings(action="ignore"):
            onnx_peer.build(folder, engine.get_path(folder), engine.onnx_kind)


def onnx_saturates() -> bool:
    import onnx_peer

    return onnx_peer.saturates()


@functools.cache
def _load(engine: Engine, folder: Path) -> Predict:
    torch.set_num_threads(workload.THREADS)
    if engine.onnx_kind:
        import onnx_peer

        return onnx_peer.load(engine.get_path(folder), engine.precise)
    model = qdq.load(engine.get_path(folder)) if engine.recipe else workload.load_model()
    return torch.inference_mode()(lambda batch: model(**batch).logits)


def predict(engine: Engine, folder: Path) -> list[list[float]]:
    """Return the logits of the held-out sentences."""
    run = _load(engine, folder)
    return [row for batch in workload.held_out_batches() for row in run(batch).tolist()]


def time_calls(engine: Engine, folder: Path, batch_size: int, count: int) -> float:
    """Return the median time of `count` calls, after one to warm up."""
    run, batch = _load(engine, folder), workload.timing_batch(batch_size)
    times = []
    for _ in range(count + 1):
        start = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - start)
    # Let the idle threads stop spinning before the next engine starts.
    time.sleep(0.1)
    return statistics.median(times[1:])
