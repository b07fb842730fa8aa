"""What the benchmarks share: processes, timing in alternation, a cache, and tables."""

import contextlib
import ctypes
import importlib.metadata
import multiprocessing
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

# These peers report their use to their makers by default. They are imported after this module.
os.environ.update(NNCF_CI="1", OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1")

THREADS = 2
ROOT = Path(__file__).resolve().parents[2]

_TURN_SECONDS = 0.25
# Options of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4

T = TypeVar("T")
Call = Callable[[], object]


class Worker(ProcessPoolExecutor):
    """A fresh process, which keeps what it has loaded from one job to the next."""

    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), torch.set_num_threads, (THREADS,))

    def run(self, function: Callable[..., T], *args: Any) -> T:
        return self.submit(function, *args).result()


def run_apart(function: Callable[..., T], *args: Any) -> T:
    with Worker() as worker:
        return worker.run(function, *args)


@contextlib.contextmanager
def start_workers(keys: Iterable[T]) -> Iterator[dict[T, Worker]]:
    with contextlib.ExitStack() as stack:
        yield {key: stack.enter_context(Worker()) for key in keys}


def time_call(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def wait_until_idle() -> None:
    """Let this process's threads stop spinning, so that they take no core from the next engine."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
    raise RuntimeError("an engine's threads still spin 2 s after its last call")


def take_turn(call: Call) -> float:
    """Repeat a call for a moment, and return its median time. A first of several warms up."""
    times, end = [], time.perf_counter() + _TURN_SECONDS
    while time.perf_counter() < end:
        times.append(time_call(call))
    wait_until_idle()
    return statistics.median(times[1:] or times)


def alternate(turns: Mapping[T, Callable[[], float]], rounds: int) -> dict[T, list[float]]:
    """Give each its turn in every round, since the machine's speed drifts during a run."""
    times: dict[T, list[float]] = {key: [] for key in turns}
    for _ in tqdm(range(rounds), desc="timing", unit="round", leave=False, disable=None):
        for key, turn in turns.items():
            times[key].append(turn())
    return times


def get_ratio(times: Sequence[float], reference: Sequence[float]) -> float:
    """Return the median of the ratios within each round."""
    return statistics.median(a / b for a, b in zip(times, reference, strict=True))


def describe_cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    info = {key.strip(): text.strip() for key, _, text in (line.partition(":") for line in lines)}
    wanted = ("avx2", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8")
    features = ", ".join(name for name in wanted if name in info["flags"].split())
    return f"{info['model name']}, family {info['cpu family']} ({features})"


def list_versions(*packages: str) -> str:
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)


def make_once(folder: Path, key: str, make: Callable[[Path], object]) -> Path:
    """Have `make` fill the folder, unless it has done so under the same key."""
    stamp = folder / "key.txt"
    if not stamp.exists() or stamp.read_text() != key:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        stamp.write_text(key)
    return folder


def read_memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def reset_peak_memory() -> int:
    """Return the resident bytes, from which `VmHWM` now starts again."""
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory("VmRSS")


def keep_freed_memory() -> None:
    """Freed memory then stays with the process, so that no call pays for page faults."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)


def format_ms(times: Sequence[float], digits: int = 1) -> str:
    return f"{statistics.median(times) * 1e3:.{digits}f} ms"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)
