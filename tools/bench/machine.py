"""The measured peaks of this machine, on as many threads as the engines have."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import numpy as np
from harness import THREADS

_SOURCE = Path(__file__).with_name("peaks.cpp")
_FLAGS = {"avx512vnni": "-mavx512vnni", "avx2": "-mavx2"}
_ITERATIONS = 2_000_000
_BYTES_PER_THREAD = 2**27
_PAGE = 4096
# A core may need several streams to keep enough reads in flight.
_STREAMS = (1, 2, 4, 8)


def get_instruction_set() -> str:
    """Return the one that QDQ's code uses."""
    best = "avx512vnni" if "avx512_vnni" in harness.describe_cpu() else "avx2"
    return "avx2" if os.environ.get("QDQ_CPU") == "avx2" else best


@functools.cache
def _build(cache: Path) -> ctypes.CDLL:
    isa = get_instruction_set()
    library = cache / f"peaks-{isa}.so"
    command = ["clang++", "-O2", "-shared", "-fPIC", "-nostdlib", _FLAGS[isa]]
    subprocess.run([*command, _SOURCE, "-o", library], check=True)
    peaks = ctypes.CDLL(str(library))
    peaks.multiply.argtypes, peaks.multiply.restype = [ctypes.c_int64], ctypes.c_int64
    peaks.readAll.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64]
    return peaks


def _time_threads(work: Callable[[int], object]) -> float:
    """Return the least of several times, with each thread held on a core of its own."""
    cores = sorted(os.sched_getaffinity(0))

    def run(thread: int) -> None:
        os.sched_setaffinity(0, [cores[thread % len(cores)]])
        work(thread)

    with ThreadPoolExecutor(THREADS) as pool:
        return min(harness.time_call(lambda: [*pool.map(run, range(THREADS))]) for _ in range(10))


def time_operation(cache: Path) -> float:
    """Return the least seconds that one integer multiplication or addition takes."""
    multiply = _build(cache).multiply
    count: int = THREADS * _ITERATIONS * multiply(1)
    return _time_threads(lambda _: multiply(_ITERATIONS)) / count


def time_byte(cache: Path) -> float:
    """Return the least seconds that reading one byte from memory takes."""
    read = _build(cache).readAll
    memory = np.ones(THREADS * _BYTES_PER_THREAD + _PAGE, np.uint8)
    start = memory.ctypes.data + -memory.ctypes.data % _PAGE

    def read_part(streams: int, thread: int) -> None:
        read(start + thread * _BYTES_PER_THREAD, _BYTES_PER_THREAD, streams)

    seconds = min(_time_threads(functools.partial(read_part, each)) for each in _STREAMS)
    return seconds / (THREADS * _BYTES_PER_THREAD)
