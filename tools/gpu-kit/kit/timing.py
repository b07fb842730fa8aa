"""The clock of all benchmarks. Without a GPU they are only rehearsed, on the CPU's tensors."""

import statistics
import time
from collections import Counter
from collections.abc import Callable

import torch

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
Work = Callable[[], object]


def _wait() -> None:
    if HAS_GPU:
        torch.cuda.synchronize()


def capture(work: Work) -> Work:
    """A graph leaves out the cost of Python, for the peers too."""
    if not HAS_GPU:
        return work
    for _ in range(3):
        work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    return graph.replay


def measure(works: dict[str, Work], rounds: int = 15, calls: int = 10) -> dict[str, float]:
    """Median seconds for each call, with the engines in alternation."""
    rounds, calls = (rounds, calls) if HAS_GPU else (1, 1)
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(rounds):
        for name, work in works.items():
            work()
            _wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            _wait()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(each) for name, each in times.items()}


def profile(work: Work) -> str:
    """The longest kernels' shares of the time."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as events:
        work()
        _wait()
    times = Counter({each.key: each.device_time_total for each in events.key_averages()})
    shares = [(name, spent / times.total()) for name, spent in times.most_common(12) if spent]
    return ", ".join(f"{name[:60]} {share:.0%}" for name, share in shares)
