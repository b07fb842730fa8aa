"""DistilBERT on sentences of any length: more of ORT's set-ups, and more held-out inputs."""

import functools
from collections.abc import Sequence
from pathlib import Path

import engines
import harness
import torch
import workload
from engines import DYNAMIC, EAGER, STATIC, Engine
from harness import format_ms, get_ratio, print_table, run_apart
from options import Options
from workload import BATCH_SIZES, SENTENCES

_QUANTIZED = (
    STATIC,
    DYNAMIC,
    Engine("ort", "dynamic", may_saturate=True),
    Engine("ort", "dynamic-precise"),
    Engine("ort", "dynamic-uint8"),
    Engine("ort", "static-defaults", may_saturate=True),
    Engine("ort", "static", may_saturate=True),
    Engine("ort", "static-precise"),
)
_AUTOCAST = (Engine("qdq", "w8a8+bf16"), Engine("qdq", "w8a8+f16"))


def report_speed(options: Options) -> None:
    chosen = (EAGER, *_QUANTIZED)
    for engine in chosen:
        engines.prepare(engine, SENTENCES, options.cache)
    with harness.start_workers(chosen) as workers:
        turns = {
            (e, size): functools.partial(
                w.run, engines.time_turn, e, SENTENCES, options.cache, size
            )
            for size in BATCH_SIZES
            for e, w in workers.items()
        }
        times = harness.alternate(turns, options.rounds)

    rows, saturates = [], run_apart(engines.peers_saturate)
    for engine in chosen:
        rows.append([engine.title, "saturates" if saturates and engine.may_saturate else "exact"])
        for size in BATCH_SIZES:
            own = times[engine, size]
            rows[-1] += [format_ms(own), f"{get_ratio(own, times[STATIC, size]):.2f}x"]
    columns = [text for size in BATCH_SIZES for text in (f"{size}x{workload.LENGTH}", "Ratio")]
    print_table(["Engine", "Sums", *columns], rows)
    print(f"\nA ratio is how many times as fast {STATIC.title} is: the median over the rounds.")


def _predict_here(engine: Engine, cache: Path) -> list[list[float]]:
    batches = engines.predict(engine, SENTENCES, cache, max(BATCH_SIZES))
    return [row for logits in batches for row in logits.tolist()]


def _predict(engine: Engine, cache: Path) -> torch.Tensor:
    if engine == EAGER:
        return workload.load_data(SENTENCES, cache).expected
    engines.prepare(engine, SENTENCES, cache)
    return torch.tensor(run_apart(_predict_here, engine, cache))


def _compare_logits(reference: Engine, others: Sequence[Engine], cache: Path) -> None:
    rows, expected = [], _predict(reference, cache)
    for engine in others:
        error = engines.compare([_predict(engine, cache)], expected)
        rows.append([engine.title, f"{error.same_top:.2%}", f"{error.rms:.3f}"])
    print_table([f"{len(expected)} held-out sentences", "Same label", "RMS logit error"], rows)
    print(f"\nBoth are against {reference.title}.")


def report_accuracy(options: Options) -> None:
    _compare_logits(EAGER, _QUANTIZED, options.cache)


def report_autocast(options: Options) -> None:
    _compare_logits(STATIC, _AUTOCAST, options.cache)
