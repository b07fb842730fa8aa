"""QDQ beside PyTorch and ONNX Runtime in one run, and the time of the passes."""

import argparse
import contextlib
import multiprocessing
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import engines
import formats
import passes
import torch
import training
import workload
from engines import AUTOCAST, EAGER, ENGINES, STATIC, Engine
from tqdm import tqdm

T = TypeVar("T")
# Calls in a row, by batch size.
_CALLS = {1: 5, 8: 1}


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _run_apart(function: Callable[..., T], *args: Any) -> T:
    with _new_process() as process:
        return process.submit(function, *args).result()


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def report_costs(folder: Path) -> None:
    rows = []
    for engine in (each for each in ENGINES if each.recipe):
        cost = _run_apart(engines.build_qdq, engine, folder)
        rows.append(
            [
                engine.name,
                f"{cost['seconds']:.1f} s",
                f"{cost['memory']:.2f}x",
                f"{cost['size']:.1%}",
            ]
        )
    _print_table(["Quantize and compile", "Time", "Extra memory", "Artifact"], rows)
    print("\nMemory and artifact are relative to the float weights.")


def report_speed(folder: Path, rounds: int) -> None:
    """Times the engines in turn, since the machine's speed drifts during a run."""
    times: dict[tuple[Engine, int], list[float]] = {}
    with contextlib.ExitStack() as stack:
        processes = {engine: stack.enter_context(_new_process()) for engine in ENGINES}
        for _ in tqdm(range(rounds), desc="speed", unit="round"):
            for size, count in _CALLS.items():
                for engine, process in processes.items():
                    call = process.submit(engines.time_calls, engine, folder, size, count)
                    times.setdefault((engine, size), []).append(call.result())

    saturates = _run_apart(engines.onnx_saturates)
    rows = []
    for engine in ENGINES:
        rows.append([engine.name, "saturates" if saturates and engine.may_saturate else "exact"])
        for size in _CALLS:
            rows[-1].append(f"{statistics.median(times[engine, size]) * 1e3:.1f} ms")
            rows[-1].append(f"{_get_ratio(times[engine, size], times[STATIC, size]):.2f}x")
    columns = [text for size in _CALLS for text in (f"{size}x{workload.LENGTH}", "Ratio")]
    _print_table(["Engine", "Sums", *columns], rows)
    print(f"\nA ratio is how many times as fast {STATIC.name} is: the median over the rounds.")


def _compare_logits(reference: Engine, others: Sequence[Engine], folder: Path) -> None:
    logits = {
        engine: torch.tensor(_run_apart(engines.predict, engine, folder))
        for engine in tqdm([reference, *others], desc="accuracy", unit="engine")
    }
    expected = logits.pop(reference)
    rows = [
        [
            engine.name,
            f"{(each.argmax(1) == expected.argmax(1)).float().mean():.2%}",
            f"{(each - expected).square().mean().sqrt():.3f}",
        ]
        for engine, each in logits.items()
    ]
    _print_table([f"{len(expected)} held-out sentences", "Same label", "RMS logit error"], rows)
    print(f"\nBoth are against {reference.name}.")


def report_distilbert(name: str, folder: Path, rounds: int) -> None:
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{workload.MODEL} on {workload.THREADS} threads of {cpu}")
    report_costs(folder)
    if name != "cost":
        for engine in tqdm([e for e in ENGINES if e.onnx_kind], desc="peers", unit="engine"):
            _run_apart(engines.build_onnx, engine, folder)
    if name in ("distilbert", "speed"):
        report_speed(folder, rounds)
    if name in ("distilbert", "accuracy"):
        _compare_logits(EAGER, [each for each in ENGINES if each != EAGER], folder)


def report_autocast(folder: Path) -> None:
    for engine in (STATIC, *AUTOCAST):
        _run_apart(engines.build_qdq, engine, folder)
    _compare_logits(STATIC, AUTOCAST, folder)


def report_passes(folder: Path, rounds: int) -> None:
    """As for speed, a ratio is taken within each round, since the machine drifts."""
    rows = []
    for name, pairs in passes.measure(folder, rounds).items():
        times = [f"{statistics.median(each) * 1e3:.1f} ms" for each in zip(*pairs, strict=True)]
        rows.append([name, *times, f"{statistics.median(b / a for a, b in pairs):.1f}"])
    _print_table(["Pass", *(f"{size:,} ops" for size in passes.SIZES), "Ratio"], rows)


def _get_ratio(times: Sequence[float], reference: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(times, reference, strict=True))


def report_training(rounds: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in training.TRAINERS}
    peaks = {}
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(_new_process()) for name in times}
        for _ in tqdm(range(rounds), desc="training", unit="round"):
            for name, process in processes.items():
                seconds, peaks[name] = process.submit(training.measure_step, name).result()
                times[name].append(seconds)
    rows = [
        [
            name,
            f"{statistics.median(each):.2f} s",
            f"{_get_ratio(each, times[training.PLAIN]):.2f}x",
            f"{peaks[name] / 1e6:.0f} MB",
            f"{peaks[name] / peaks[training.PLAIN]:.2f}x",
        ]
        for name, each in times.items()
    ]
    step = f"Step at {training.BATCH_SIZE}x{workload.LENGTH}"
    _print_table([step, "Time", "Ratio", "Peak memory", "Ratio"], rows)


def report_fake_quant(rounds: int) -> None:
    times = _run_apart(training.measure_fake_quant, rounds)
    rows = [
        [name, f"{statistics.median(each) * 1e3:.1f} ms", f"{_get_ratio(each, times['Copy']):.2f}x"]
        for name, each in times.items()
    ]
    _print_table([f"{training.SIDE}x{training.SIDE} f32", "Time", "Ratio"], rows)


def report_formats(folder: Path, rounds: int) -> None:
    formats.install_peers(folder / "peers")
    rows = [
        [
            each.name,
            each.peer,
            *(f"{statistics.median(times) * 1e3:.0f} ms" for times in (each.theirs, each.ours)),
            f"{_get_ratio(each.theirs, each.ours):.1f}x",
            f"{each.equal_share:.4%}",
        ]
        for each in _run_apart(formats.measure_quantizers, folder / "peers", rounds)
    ]
    _print_table(["Quantizer", "Peer", "Its time", "QDQ", "Ratio", "Equal values"], rows)


def report_presets(rounds: int) -> None:
    results = _run_apart(formats.measure_presets, rounds)
    _, eager = next(iter(results.values()))
    rows = []
    for name, (bits, times) in results.items():
        rows.append([name, f"{bits:.2f}"])
        for count, each in times.items():
            rows[-1].append(f"{statistics.median(each) * 1e3:.1f} ms")
            rows[-1].append(f"{_get_ratio(eager[count], each):.2f}x")
    columns = [text for count in formats.ROWS for text in (f"{count}x{formats.SIDE}", "Ratio")]
    _print_table(["Recipe", "Bits a weight", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parts = [
        "distilbert",
        "cost",
        "speed",
        "accuracy",
        "autocast",
        "passes",
        "training",
        "fake-quant",
        "formats",
        "presets",
    ]
    parser.add_argument(
        "name",
        nargs="?",
        choices=parts,
        help="distilbert is cost, speed and accuracy; the default adds all from training on",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"), help="for the models")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    if options.name == "passes":
        report_passes(options.folder, options.rounds)
    elif options.name == "autocast":
        report_autocast(options.folder)
    elif options.name not in ("training", "fake-quant", "formats", "presets"):
        report_distilbert(options.name or "distilbert", options.folder, options.rounds)
    if options.name in ("training", None):
        report_training(options.rounds)
    if options.name in ("fake-quant", None):
        report_fake_quant(options.rounds)
    if options.name in ("formats", None):
        report_formats(options.folder, options.rounds)
    if options.name in ("presets", None):
        report_presets(options.rounds)


if __name__ == "__main__":
    main()
