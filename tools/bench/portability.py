"""One saved artifact on each instruction set and number of threads: its bits, and its speed."""

import functools
import hashlib
import os
from pathlib import Path

import engines
import harness
import machine
import qdq_engine
import torch
import workload
from engines import STATIC
from harness import format_ms, get_ratio
from options import Options
from workload import Model

_THREAD_COUNTS = (1, 2, 3)


def _cap_instruction_set(name: str) -> None:
    os.environ["QDQ_CPU"] = name


def _hash_logits(model: Model, cache: Path) -> set[bytes]:
    run = qdq_engine.load(STATIC.setup, STATIC.get_folder(model, cache), None)
    batch, hashes = workload.load_data(model, cache).get_timed(1), set()
    for count in _THREAD_COUNTS:
        torch.set_num_threads(count)
        hashes.add(hashlib.sha256(run(*batch).numpy().tobytes()).digest())
    torch.set_num_threads(harness.THREADS)
    return hashes


def report(options: Options) -> None:
    timed = list(dict.fromkeys([machine.get_instruction_set(), "avx2"]))
    rows, cache = [], options.cache
    with harness.start_workers([*timed, "generic"]) as workers:
        for name, worker in workers.items():
            worker.run(_cap_instruction_set, name)
        for model in options.models:
            engines.prepare(STATIC, model, cache)
            hashes = set().union(*(w.run(_hash_logits, model, cache) for w in workers.values()))
            rows.append([model.name, "identical" if len(hashes) == 1 else "DIFFERENT"])
            count = workload.load_data(model, cache).num_operations
            for run in (workers[name].run for name in timed):
                turns = {
                    "model": functools.partial(run, engines.time_turn, STATIC, model, cache, 1),
                    "peak": functools.partial(run, machine.time_operation, cache),
                }
                own, peak = harness.alternate(turns, options.rounds).values()
                rows[-1] += [format_ms(own), f"{count * get_ratio(peak, own):.0%}"]
    columns = [text for name in timed for text in (name, "Of its peak")]
    harness.print_table([f"{STATIC.title}, batch 1", "Logits", *columns], rows)
    print(f"\nThe logits are those of {', '.join(workers)}, each on {_THREAD_COUNTS} threads.")
