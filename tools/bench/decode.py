"""One row through weights that no cache holds, against the measured bandwidth of the memory."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path

import engines
import harness
import machine
import qdq_engine
import torch
from engines import Engine
from harness import format_ms, get_ratio
from options import Options
from torch import Tensor
from workload import Predict

import qdq

SIDE = 4096
NUM_LAYERS = 16
GROUP_SIZE = 128

_INT4, _NF4 = Engine("qdq", "w4a16"), Engine("qdq", "nf4")
# ORT's accuracy level 0 keeps the activations in f32, and level 4 quantizes them to int8.
_PEERS = (Engine("ort", "MatMulNBits-0"), Engine("ort", "MatMulNBits-4"))
_ENGINES = (_INT4, Engine("qdq", "w4a8"), _NF4, Engine("qdq", "w8a16"), engines.DYNAMIC, *_PEERS)


def _get_input() -> Tensor:
    return torch.randn(1, SIDE, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def _prepare(engine: Engine, folder: Path) -> None:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(SIDE, SIDE, bias=False) for _ in range(NUM_LAYERS)]
    # This keeps the size of the values from layer to layer.
    weights = [each.weight.mul_(3**0.5) for each in layers]
    model = torch.nn.Sequential(*layers)
    torch.save(model(_get_input()), folder / "expected.pt")
    if engine in _PEERS:
        level = int(engine.setup[-1])
        engine.import_module().write_four_bit_layers(weights, GROUP_SIZE, level, folder)
    else:
        qdq.quantize(model, _get_input(), engine.setup).save(folder / "model.qdq")


@functools.cache
def _load(engine: Engine, folder: Path) -> Predict:
    if engine not in _PEERS:
        return qdq.load(folder / "model.qdq")
    run: Predict = engine.import_module().load(engine.setup, folder, None)
    return run


def _time_turn(engine: Engine, folder: Path) -> float:
    return harness.take_turn(functools.partial(_load(engine, folder), _get_input()))


def _measure_error(engine: Engine, folder: Path) -> float:
    actual = _load(engine, folder)(_get_input())
    expected = torch.load(folder / "expected.pt")
    return float((actual - expected).norm() / expected.norm())


def report(options: Options) -> None:
    folders = {}
    for engine in engines.choose(_ENGINES, options.engines):
        is_peer = engine in _PEERS
        version = harness.list_versions("onnxruntime") if is_peer else qdq_engine.identify_build()
        folders[engine] = harness.make_once(
            options.cache / "decode" / engine.name,
            f"{NUM_LAYERS}x{SIDE}, {version}",
            functools.partial(harness.run_apart, _prepare, engine),
        )
    with harness.start_workers(folders) as workers:
        errors = {e: workers[e].run(_measure_error, e, folder) for e, folder in folders.items()}
        turns: dict[Engine | None, Callable[[], float]] = {
            e: functools.partial(workers[e].run, _time_turn, e, folders[e]) for e in folders
        }
        turns[None] = functools.partial(machine.time_byte, options.cache)
        times = harness.alternate(turns, options.rounds)

    peers = [times[each] for each in _PEERS if each in times]
    fastest = min(peers, key=statistics.median, default=None)
    rows = [["Plain reads", "", "", f"{1e-9 / statistics.median(times[None]):.1f}", "", "", ""]]
    for engine, folder in folders.items():
        size, own = engines.count_weight_bytes(folder), times[engine]
        rows.append([engine.title, f"{size / 1e6:.0f} MB", format_ms(own, 2)])
        rows[-1].append(f"{size / statistics.median(own) / 1e9:.1f}")
        rows[-1].append(f"{size * get_ratio(times[None], own):.0%}")
        rows[-1] += [f"{get_ratio(fastest, own):.2f}x" if fastest else "", f"{errors[engine]:.1%}"]
    title = f"One row, {NUM_LAYERS} layers of {SIDE}x{SIDE}"
    harness.print_table([title, "Weights", "Time", "GB/s", "Of reads", "Ratio", "Error"], rows)
    print("\nA ratio is how many times as fast as the fastest peer an engine is.")
    print("Error is the relative RMS error after all layers, whose weights are random.")
    if _NF4 in times and _INT4 in times:
        print(f"NF4 takes {get_ratio(times[_NF4], times[_INT4]):.2f}x the time of w4a16.")
