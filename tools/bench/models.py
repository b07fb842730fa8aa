"""Six trained models in int8: QDQ beside each peer, with every engine's error."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import chart
import engines
import harness
import machine
import workload
from engines import DYNAMIC, STATIC, Engine, Error
from harness import Worker, format_ms, get_ratio, print_table
from options import Options
from workload import BATCH_SIZES, Model

_ENGINES = (
    STATIC,
    Engine("ort", "dynamic", may_saturate=True),
    Engine("ort", "static", may_saturate=True),
    Engine("openvino", "static", may_saturate=True),
    Engine("openvino", "dynamic", may_saturate=True),
    Engine("torchao", "static", may_saturate=True),
)
# Where those saturate, the peers' ways to an exact sum.
_EXACT_MODES = (
    Engine("ort", "dynamic-precise"),
    Engine("ort", "static-precise"),
    Engine("openvino", "7-bit"),
    Engine("torchao", "7-bit"),
)
# The set-ups that have been the fastest in some case, and how near one has to come to go on.
_FASTEST = _ENGINES[1:4]
_CLOSE = 1.2


class _Result(NamedTuple):
    times: list[float]
    error: Error


class _Case(NamedTuple):
    model: Model
    size: int
    results: dict[Engine, _Result]
    # In each round, the time of its products at the machine's peak.
    least_times: list[float]

    @property
    def title(self) -> str:
        return f"{self.model.name}, batch {self.size}"

    def find_fastest(self, is_wanted: Callable[[Engine], bool]) -> Engine | None:
        wanted = filter(is_wanted, self.results)
        return min(wanted, key=lambda e: statistics.median(self.results[e].times), default=None)

    def find_most_accurate(self, is_wanted: Callable[[Engine], bool]) -> Engine:
        return min(filter(is_wanted, self.results), key=lambda each: self.results[each].error.kl)

    def get_speedup(self, engine: Engine, peer: Engine) -> float:
        return get_ratio(self.results[peer].times, self.results[engine].times)


def _is_ours(engine: Engine) -> bool:
    return engine.library == "qdq"


def _suits(engine: Engine, model: Model) -> bool:
    """The peers have no fast convolution with dynamic ranges."""
    return model not in workload.CONVOLUTIONAL or _is_ours(engine) or "dynamic" not in engine.setup


def _measure(model: Model, workers: dict[Engine, Worker], options: Options) -> list[_Case]:
    def bind(job: Callable[..., harness.T], engine: Engine, size: int) -> Callable[[], harness.T]:
        return functools.partial(workers[engine].run, job, engine, model, options.cache, size)

    cases, chosen = [], [each for each in workers if _suits(each, model)]
    count = workload.load_data(model, options.cache).num_operations
    for size in BATCH_SIZES:
        errors = {each: bind(engines.measure_error, each, size)() for each in chosen}
        turns: dict[Engine | None, Callable[[], float]] = {
            each: bind(engines.time_turn, each, size) for each in chosen
        }
        turns[None] = functools.partial(machine.time_operation, options.cache)
        times = harness.alternate(turns, options.rounds)
        results = {each: _Result(times[each], errors[each]) for each in chosen}
        cases.append(_Case(model, size, results, [size * count * each for each in times[None]]))
    return cases


def _print_model(cases: list[_Case], saturates: bool) -> None:
    rows = []
    for engine in cases[0].results:
        rows.append([engine.title, "saturates" if saturates and engine.may_saturate else "exact"])
        for case in cases:
            times, error = case.results[engine]
            rows[-1] += [format_ms(times), f"{get_ratio(case.least_times, times):.0%}"]
            rows[-1] += error.format()
    columns = [(f"Batch {case.size}", "Of peak", "KL", "Same top-1") for case in cases]
    print_table([cases[0].model.name, "Sums", *(text for each in columns for text in each)], rows)


def _print_summary(cases: list[_Case], title: str, is_peer: Callable[[Engine], bool]) -> None:
    rows, speedups = [], []
    for case in cases:
        fastest = case.find_fastest(is_peer)
        if STATIC not in case.results or not fastest:
            return
        peers = fastest, case.find_most_accurate(is_peer)
        speedups.append([case.get_speedup(STATIC, peer) for peer in peers])
        times, error = case.results[STATIC]
        rows.append([case.title, format_ms(times), f"{error.kl:.2g}"])
        for peer, speedup in zip(peers, speedups[-1], strict=True):
            rows[-1] += [peer.title, f"{case.results[peer].error.kl:.2g}", f"{speedup:.2f}x"]
    means = [f"{statistics.geometric_mean(each):.2f}x" for each in zip(*speedups, strict=True)]
    rows.append(["Geometric mean", "", "", "", "", means[0], "", "", means[1]])
    columns = [title, "KL", "Ratio", "Most accurate", "KL", "Ratio"]
    print_table(["Case", STATIC.title, "KL", *columns], rows)


def _draw(cases: list[_Case], path: Path) -> None:
    groups = []
    for case in cases:
        peer = case.find_fastest(lambda each: not _is_ours(each))
        if not peer or STATIC not in case.results:
            raise SystemExit("the chart needs QDQ and a peer in every case")
        speeds = {"QDQ": case.get_speedup(STATIC, peer)}
        for engine in (each for each in case.results if not _is_ours(each)):
            name = engine.title.split()[0]
            speeds[name] = max(speeds.get(name, 0), case.get_speedup(engine, peer))
        is_less_accurate = case.results[STATIC].error.kl > case.results[peer].error.kl
        groups.append(chart.Group(case.model.name, case.size, speeds, is_less_accurate))
    chart.draw(groups, path)


def _time_case(
    model: Model, size: int, workers: dict[Engine, Worker], options: Options
) -> tuple[Engine, list[float]]:
    """Return the fastest peer, and QDQ's speed beside it in each round."""
    turns = {
        each: functools.partial(worker.run, engines.time_turn, each, model, options.cache, size)
        for each, worker in workers.items()
        if _suits(each, model)
    }
    first = {each: turn() for each, turn in turns.items() if not _is_ours(each)}
    close = {each: turns[each] for each in first if first[each] < _CLOSE * min(first.values())}
    times = harness.alternate({STATIC: turns[STATIC], **close}, options.rounds)
    peer = min(close, key=lambda each: statistics.median(times[each]))
    return peer, [a / b for a, b in zip(times[peer], times[STATIC], strict=True)]


def report_ratios(options: Options) -> None:
    """The short form: no errors, and after a first turn only the peers that may be the fastest."""
    chosen = list(dict.fromkeys([STATIC, *engines.choose(_FASTEST, options.engines)]))
    if len(chosen) < 2:
        raise SystemExit(f"choose a peer from {', '.join(each.name for each in _FASTEST)}")
    for model in options.models:
        for engine in (each for each in chosen if _suits(each, model)):
            engines.prepare(engine, model, options.cache)
    rows, medians, start = [], [], time.perf_counter()
    with harness.start_workers(chosen) as workers:
        for model, size in itertools.product(options.models, BATCH_SIZES):
            peer, ratios = _time_case(model, size, workers, options)
            medians.append(statistics.median(ratios))
            halves = (statistics.median(ratios[n::2] or ratios) for n in (0, 1))
            rows.append([f"{model.name}, batch {size}", peer.title, f"{medians[-1]:.2f}x"])
            rows[-1].append(" and ".join(f"{each:.2f}" for each in halves))
    rows.append(["Geometric mean", "", f"{statistics.geometric_mean(medians):.2f}x", ""])
    print_table(["Case", "Fastest peer", "Ratio", "Of every other round"], rows)
    print(f"\nTiming took {(time.perf_counter() - start) / 60:.1f} minutes.")


def report(options: Options) -> None:
    saturates = harness.run_apart(engines.peers_saturate)
    known = (*_ENGINES, *_EXACT_MODES, DYNAMIC)
    by_default = _ENGINES + _EXACT_MODES if saturates else _ENGINES
    named = [each for each in known if each.name in options.engines]
    chosen = dict.fromkeys(engines.choose(by_default, options.engines) + named)
    if unknown := set(options.engines) - {text for e in known for text in (e.name, e.library)}:
        names = ", ".join(each.name for each in known)
        raise SystemExit(f"unknown engine '{unknown.pop()}'; choose a library, or from {names}")
    print(harness.list_versions("onnxruntime", "openvino", "nncf", "torch", "torchao"))
    for model in options.models:
        for engine in (each for each in chosen if _suits(each, model)):
            engines.prepare(engine, model, options.cache)

    cases: list[_Case] = []
    with harness.start_workers(chosen) as workers:
        for model in options.models:
            cases += _measure(model, workers, options)
            _print_model(cases[-len(BATCH_SIZES) :], saturates)
    _print_summary(cases, "Fastest peer", lambda each: not _is_ours(each))
    if saturates:
        _print_summary(cases, "Fastest exact peer", lambda e: not (_is_ours(e) or e.may_saturate))
    print("\nKL is the mean divergence of the logits from the float model's.")
    print("A ratio is how many times as fast as that peer QDQ is: the median over the rounds.")
    if options.chart:
        _draw(cases, options.chart)
