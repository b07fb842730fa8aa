"""How the time grows with the batch, and the memory with the length."""

import functools
from pathlib import Path

import engines
import harness
import qdq_engine
import workload
from engines import STATIC
from harness import format_ms, get_ratio
from options import Options
from workload import SMOLLM

import qdq

_BATCH_SIZES = ((1, 10), (4, 40))
_LENGTHS = (512, 1024, 2048, 4096)
# All logits would outweigh everything else, and so hide a matrix of attention scores.
_LAST_LOGITS = {"logits_to_keep": 1}


def _report_batches(options: Options) -> None:
    rows = []
    for model in options.models:
        run = qdq_engine.load(STATIC.setup, engines.prepare(STATIC, model, options.cache), None)
        data = workload.load_data(model, options.cache)
        rows.append([model.name])
        for sizes in _BATCH_SIZES:
            calls = {size: functools.partial(run, *data.get_timed(size)) for size in sizes}
            calls[max(sizes)]()
            turns = {n: functools.partial(harness.take_turn, call) for n, call in calls.items()}
            small, large = harness.alternate(turns, options.rounds).values()
            rows[-1] += [format_ms(small), format_ms(large), f"{get_ratio(large, small):.1f}x"]
    columns = [text for a, b in _BATCH_SIZES for text in (f"Batch {a}", f"Batch {b}", "Ratio")]
    harness.print_table([STATIC.title, *columns], rows)


def _compile(cache: Path, folder: Path) -> None:
    calibration = workload.load_data(SMOLLM, cache).calibration
    batches = [qdq_engine.name_inputs(batch) | _LAST_LOGITS for batch in calibration]
    qdq.quantize(SMOLLM.load(), batches[0], STATIC.setup, batches).save(folder / "model.qdq")


def _measure_call(cache: Path, folder: Path, length: int) -> tuple[int, float]:
    """Return the most bytes that a first call adds to the loaded model's, and its seconds."""
    fast = qdq.load(folder / "model.qdq")
    rows = workload.load_data(SMOLLM, cache).get_timed(length // workload.LENGTH)
    inputs = qdq_engine.name_inputs(tuple(x.view(1, length) for x in rows)) | _LAST_LOGITS
    loaded = harness.reset_peak_memory()
    seconds = harness.time_call(lambda: fast(**inputs))
    return harness.read_memory("VmHWM") - loaded, seconds


def _report_lengths(cache: Path) -> None:
    folder = harness.make_once(
        cache / SMOLLM.name / "qdq-last-logits",
        engines.get_key(STATIC, SMOLLM),
        functools.partial(harness.run_apart, _compile, cache),
    )
    rows = []
    for length in _LENGTHS:
        size, seconds = harness.run_apart(_measure_call, cache, folder, length)
        rows.append([f"{length:,}", f"{size / 1e6:.1f} MB", f"{size / length / 1e3:.1f} kB"])
        rows[-1].append(f"{seconds:.2f} s")
    harness.print_table([f"Tokens of {SMOLLM.name}", "Peak memory", "A token", "Time"], rows)
    print(
        "\nMemory is beyond the loaded model's, in a fresh process, with the last token's logits."
    )


def report(options: Options) -> None:
    _report_batches(options)
    if SMOLLM in options.models:
        _report_lengths(options.cache)
