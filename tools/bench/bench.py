"""QDQ beside its peers in one run, and against the machine's own limits."""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

import cost
import decode
import formats
import gemm
import generation
import harness
import large
import methods
import models
import passes
import portability
import qlora
import quality
import scaling
import scatters
import sentences
import seq2seq
import torch
import training
import workload
from harness import format_ms, get_ratio, print_table, run_apart, start_workers
from options import Options
from tqdm import tqdm


def report_passes(options: Options) -> None:
    """A ratio is taken within each round, since the machine drifts."""
    rows = []
    for name, pairs in passes.measure(options.cache, options.rounds).items():
        times = [format_ms(each) for each in zip(*pairs, strict=True)]
        rows.append([name, *times, f"{statistics.median(b / a for a, b in pairs):.1f}"])
    print_table(["Pass", *(f"{size:,} ops" for size in passes.SIZES), "Ratio"], rows)


def report_training(options: Options) -> None:
    tiny = run_apart(training.measure_tiny_steps, 3 * options.rounds)
    rows = [
        [name, format_ms(each), f"{get_ratio(each, tiny[training.PLAIN]):.2f}x"]
        for name, each in tiny.items()
    ]
    print_table(["Step of a narrow RoBERTa", "Time", "Ratio"], rows)

    times: dict[str, list[float]] = {name: [] for name in training.TRAINERS}
    peaks = {}
    with start_workers(times) as workers:
        for _ in tqdm(range(options.rounds), desc="training", unit="round"):
            for name, worker in workers.items():
                seconds, peaks[name] = worker.run(training.measure_step, name)
                times[name].append(seconds)
    rows = [
        [
            name,
            f"{statistics.median(each):.2f} s",
            f"{get_ratio(each, times[training.PLAIN]):.2f}x",
            f"{peaks[name] / 1e6:.0f} MB",
            f"{peaks[name] / peaks[training.PLAIN]:.2f}x",
        ]
        for name, each in times.items()
    ]
    step = f"Step at {training.BATCH_SIZE}x{workload.LENGTH}"
    print_table([step, "Time", "Ratio", "Peak memory", "Ratio"], rows)


def report_fake_quant(options: Options) -> None:
    times = run_apart(training.measure_fake_quant, options.rounds)
    rows = [
        [name, format_ms(each), f"{get_ratio(each, times['Copy']):.2f}x"]
        for name, each in times.items()
    ]
    print_table([f"{training.SIDE}x{training.SIDE} f32", "Time", "Ratio"], rows)


def report_formats(options: Options) -> None:
    formats.install_peers(options.cache / "peers")
    rows = [
        [
            each.name,
            each.peer,
            *(format_ms(times, 0) for times in (each.theirs, each.ours)),
            f"{get_ratio(each.theirs, each.ours):.1f}x",
            f"{each.equal_share:.4%}",
        ]
        for each in run_apart(formats.measure_quantizers, options.cache / "peers", options.rounds)
    ]
    print_table(["Quantizer", "Peer", "Its time", "QDQ", "Ratio", "Equal values"], rows)


def report_presets(options: Options) -> None:
    results = run_apart(formats.measure_presets, options.rounds)
    _, eager = next(iter(results.values()))
    rows = []
    for name, (bits, times) in results.items():
        rows.append([name, f"{bits:.2f}"])
        for count, each in times.items():
            rows[-1].append(format_ms(each))
            rows[-1].append(f"{get_ratio(eager[count], each):.2f}x")
    columns = [text for count in formats.ROWS for text in (f"{count}x{formats.SIDE}", "Ratio")]
    print_table(["Recipe", "Bits a weight", *columns], rows)


_BENCHMARKS: dict[str, list[Callable[[Options], None]]] = {
    "models": [models.report],
    "ratios": [models.report_ratios],
    "gemm": [gemm.report],
    "feed-forward": [gemm.report_feed_forward],
    "decode": [decode.report, generation.report],
    "decode-layers": [decode.report],
    "generate": [generation.report],
    "seq2seq": [seq2seq.report],
    "experts": [large.report_experts],
    "large": [large.report],
    "cost": [cost.report],
    "scaling": [scaling.report],
    "scatters": [scatters.report],
    "portability": [portability.report],
    "distilbert": [cost.report_sentences, sentences.report_speed, sentences.report_accuracy],
    "speed": [sentences.report_speed],
    "accuracy": [sentences.report_accuracy],
    "quality": [quality.report],
    "labels": [methods.report_labels],
    "autocast": [sentences.report_autocast],
    "passes": [report_passes],
    "training": [report_training],
    "qlora": [qlora.report],
    "fake-quant": [report_fake_quant],
    "formats": [report_formats],
    "presets": [report_presets],
}
_NOT_BY_DEFAULT = (
    "large",
    "ratios",
    "decode-layers",
    "generate",
    "distilbert",
    "speed",
    "autocast",
    "passes",
    "quality",
    "labels",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "name",
        nargs="?",
        choices=list(_BENCHMARKS),
        help="ratios is a short form of models; decode is decode-layers and generate; "
        "distilbert is its cost, speed and accuracy; "
        f"the default is all but {', '.join(_NOT_BY_DEFAULT)}",
    )
    by_name = {model.name: model for model in workload.MODELS}
    parser.add_argument("--models", nargs="+", choices=list(by_name), default=list(by_name))
    parser.add_argument(
        "--engines",
        nargs="+",
        default=[],
        help="libraries or their set-ups, such as: qdq ort-dynamic openvino",
    )
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--folder", type=Path, default=Path("build/bench"), help="keeps the prepared models"
    )
    parser.add_argument("--chart", type=Path, help="where models draws its chart, as SVG")
    given = parser.parse_args()
    if given.rounds < 1:
        parser.error("--rounds has to be at least 1")
    chosen = [by_name[name] for name in given.models]
    options = Options(given.folder.resolve(), given.rounds, chosen, given.engines, given.chart)
    options.cache.mkdir(parents=True, exist_ok=True)

    torch.set_num_threads(harness.THREADS)
    print(f"{harness.THREADS} threads of {harness.describe_cpu()}")
    names = [given.name] if given.name else [n for n in _BENCHMARKS if n not in _NOT_BY_DEFAULT]
    for name in names:
        for report in _BENCHMARKS[name]:
            report(options)


if __name__ == "__main__":
    main()
