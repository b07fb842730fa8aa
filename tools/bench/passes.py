"""How the time of each pass grows with the size of the module."""

import re
import subprocess
from pathlib import Path

SIZES = (10_000, 100_000)
# Each runs on what the one before it left, but for the verifiers, which change nothing.
PASSES = (
    "qdq-place",
    "qdq-verify-placement",
    "qdq-autocast",
    "qdq-verify-dtypes",
    "qdq-insert-fake-quant",
    "qdq-widen-quantized",
    "qdq-convert",
)
_QUANT_OPT = Path(__file__).resolve().parents[2] / "build/bin/quant-opt"
_TYPE = "tensor<8x8xf32>"
_OPS_PER_LAYER = 5


def _write_module(path: Path, num_ops: int) -> None:
    """One function: a chain of residual layers on a GPU, whose weights are on the CPU."""
    pair = f"({_TYPE}, {_TYPE}) -> {_TYPE}"
    layers = range(num_ops // _OPS_PER_LAYER)
    lines = [f"qdq.global @w{n} : {_TYPE} {{qdq.device = #qdq.device<cpu>}}" for n in layers]
    lines.append(f"func.func @f(%x0: {_TYPE} {{qdq.device = #qdq.device<cuda:0>}}) -> {_TYPE} {{")
    for n in layers:
        lines += [
            f"%w{n} = qdq.load @w{n} : {_TYPE}",
            f'%y{n} = aten.call "linear"(input = %x{n}, weight = %w{n}) : {pair}',
            f'%z{n} = aten.call "relu"(self = %y{n}) : ({_TYPE}) -> {_TYPE}',
            f'%x{n + 1} = aten.call "add.Tensor"(self = %z{n}, other = %x{n}) : {pair}',
        ]
    path.write_text("\n".join([*lines, f"return %x{len(layers)} : {_TYPE}", "}"]))


def _time_passes(path: Path) -> list[float]:
    options = [
        "--mlir-timing",
        "--mlir-disable-threading",
        "--verify-each=false",
        "--emit-bytecode",
    ]
    report = subprocess.run(
        [_QUANT_OPT, path, *(f"--{name}" for name in PASSES), *options, "-o", "/dev/null"],
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    return [float(time) for time in re.findall(r"([\d.]+) \(.*\)  \w+Pass\n", report)]


def measure(folder: Path, rounds: int) -> dict[str, list[tuple[float, float]]]:
    """Return the times of each pass at both sizes, for each round."""
    paths = [folder / f"chain-{size}.mlir" for size in SIZES]
    for path, size in zip(paths, SIZES, strict=True):
        _write_module(path, size)
    runs = [[_time_passes(path) for path in paths] for _ in range(rounds)]
    return {
        name: [(small[index], large[index]) for small, large in runs]
        for index, name in enumerate(PASSES)
    }
