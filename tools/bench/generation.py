"""Greedy generation with a KV cache, beside llama.cpp."""

import functools
import statistics
from pathlib import Path
from typing import Any

import engines
import harness
import workload
from engines import Engine, Error
from options import Options
from workload import LENGTH, SMOLLM

_NEW_TOKENS = 64
_ENGINES = (
    *(Engine("qdq", recipe) for recipe in ("w4a16", "w4a8", "nf4", "w8a8")),
    *(Engine("llama.cpp", kind) for kind in ("Q4_0-pure", "Q4_0", "Q8_0")),
)


@functools.cache
def _load(engine: Engine, cache: Path) -> Any:
    """Return what has `generate`, and `predict` for all logits of rows of tokens."""
    generator = engine.import_module().Generator(engine.get_folder(SMOLLM, cache))
    generator.generate(workload.load_data(SMOLLM, cache).get_timed(1)[0], 2)
    return generator


def _measure_error(engine: Engine, cache: Path) -> Error:
    data, predict = workload.load_data(SMOLLM, cache), _load(engine, cache).predict
    error = engines.compare((predict(rows) for rows, _ in data.held_out), data.expected)
    harness.wait_until_idle()
    return error


def _time_turn(engine: Engine, cache: Path, count: int) -> float:
    prompt, _ = workload.load_data(SMOLLM, cache).get_timed(1)
    return harness.take_turn(functools.partial(_load(engine, cache).generate, prompt, count))


def report(options: Options) -> None:
    chosen, cache = engines.choose(_ENGINES, options.engines), options.cache
    folders = {engine: engines.prepare(engine, SMOLLM, cache) for engine in chosen}
    with harness.start_workers(chosen) as workers:
        errors = {
            engine: each.run(_measure_error, engine, cache) for engine, each in workers.items()
        }
        turns = {
            (engine, count): functools.partial(worker.run, _time_turn, engine, cache, count)
            for engine, worker in workers.items()
            for count in (1, 1 + _NEW_TOKENS)
        }
        times = harness.alternate(turns, options.rounds)

    rows = []
    for engine, folder in folders.items():
        prompt, whole = times[engine, 1], times[engine, 1 + _NEW_TOKENS]
        steps = statistics.median(b - a for a, b in zip(prompt, whole, strict=True))
        rows.append([engine.title, f"{engines.count_weight_bytes(folder) / 1e6:.0f} MB"])
        rows[-1] += [f"{LENGTH / statistics.median(prompt):.0f}", f"{_NEW_TOKENS / steps:.0f}"]
        rows[-1] += errors[engine].format()
    columns = ["Weights", "Prompt tokens/s", "New tokens/s", "KL", "Same top-1"]
    harness.print_table([SMOLLM.name, *columns], rows)
    print(f"\nA prompt has {LENGTH} tokens. {_NEW_TOKENS} more are timed after the first new one.")
    print("KL is from the float model, on held-out text, read as a prompt.")
