"""What compiling and loading take, and a call that has next to nothing to compute."""

import functools
import json
import shutil
import statistics
from collections.abc import Iterable
from pathlib import Path

import engines
import harness
import torch
import workload
from engines import DYNAMIC, STATIC, Engine
from options import Options
from workload import Model

import qdq

_CALLS_IN_A_ROW = 100


def _time_loads(artifact: Path) -> list[float]:
    """The first load in a process also imports the class of the model's outputs."""
    return [harness.time_call(lambda: qdq.load(artifact)) for _ in range(2)]


def _report_compiles(cases: Iterable[tuple[Model, Engine]], cache: Path) -> None:
    rows = []
    for model, engine in cases:
        shutil.rmtree(engine.get_folder(model, cache), ignore_errors=True)
        folder = engines.prepare(engine, model, cache)
        cost = json.loads((folder / "cost.json").read_text())
        rows.append([model.name, engine.setup, f"{cost['seconds']:.1f} s"])
        rows[-1] += [
            f"{each:.2f} s" for each in harness.run_apart(_time_loads, folder / "model.qdq")
        ]
        rows[-1] += [f"{cost['memory']:.2f}x", f"{cost['size']:.1%}"]
        rows[-1].append(", ".join(cost["fallbacks"]) or "none")
    columns = ["Compile", "First load", "Next load", "Extra memory", "Artifact", "Fallbacks"]
    harness.print_table(["Model", "Recipe", *columns], rows)
    print("\nCompiling is all of qdq.quantize: export, calibration and code for this CPU.")
    print("The first load is in a fresh process. Memory and artifact are relative to the weights.")


@torch.no_grad()
def _report_tiny_call(rounds: int) -> None:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    x = torch.randn(1, 16)
    modules = {engines.EAGER: model, STATIC: qdq.quantize(model, x, STATIC.setup, [x])}

    def take_turn(module: torch.nn.Module) -> float:
        return harness.take_turn(lambda: [module(x) for _ in range(_CALLS_IN_A_ROW)])

    turns = {engine: functools.partial(take_turn, module) for engine, module in modules.items()}
    rows = [
        [engine.title, f"{statistics.median(times) / _CALLS_IN_A_ROW * 1e6:.1f} µs"]
        for engine, times in harness.alternate(turns, rounds).items()
    ]
    harness.print_table(["One row through 16x32x4", "A call from Python"], rows)


def report(options: Options) -> None:
    _report_compiles([(model, STATIC) for model in options.models], options.cache)
    _report_tiny_call(options.rounds)


def report_sentences(options: Options) -> None:
    _report_compiles([(workload.SENTENCES, each) for each in (STATIC, DYNAMIC)], options.cache)
