"""One int8 product, against the measured peak of the instructions that it is made of."""

import functools
import statistics
import subprocess
from pathlib import Path

import harness
import machine
import torch
from harness import format_ms, get_ratio
from options import Options
from safetensors.torch import save_file

import qdq

ROWS, DEPTH, COLUMNS = 128, 768, 3072

_CODES_IN, _WEIGHTS = f"tensor<?x{DEPTH}xi8>", f"tensor<{COLUMNS}x{DEPTH}xi8>"
_SUMS = f"tensor<?x{COLUMNS}xi32>"
# The product as `qdq-convert` writes it, in a function of any number of rows.
_PRODUCT = f"""
qdq.global @weights : {_WEIGHTS}
func.func @forward(%x: {_CODES_IN}) -> {_SUMS} {{
  %w = qdq.load @weights : {_WEIGHTS}
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : {_CODES_IN}
  %zero = arith.constant 0 : i32
  %empty = tensor.empty(%rows) : {_SUMS}
  %zeros = linalg.fill ins(%zero : i32) outs(%empty : {_SUMS}) -> {_SUMS}
  %sums = linalg.generic {{
      indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                       affine_map<(m, n, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}}
      ins(%x, %w : {_CODES_IN}, {_WEIGHTS}) outs(%zeros : {_SUMS}) {{
  ^bb0(%a: i8, %b: i8, %sum: i32):
    %0 = arith.extui %a : i8 to i32
    %1 = arith.extsi %b : i8 to i32
    %2 = arith.muli %0, %1 : i32
    %3 = arith.addi %sum, %2 : i32
    linalg.yield %3 : i32
  }} -> {_SUMS}
  return %sums : {_SUMS}
}}
"""


def _compile_product(folder: Path) -> harness.Call:
    codes = torch.randint(-128, 128, (ROWS, DEPTH), dtype=torch.int8)
    weights = torch.randint(-127, 128, (COLUMNS, DEPTH), dtype=torch.int8)
    source, tensors, artifact = (folder / f"gemm.{end}" for end in ("mlir", "safetensors", "qdq"))
    source.write_text(_PRODUCT)
    save_file({"weights": weights}, tensors)
    compiler = harness.ROOT / "build/bin/quant-compile"
    subprocess.run([compiler, source, "--weights", tensors, "-o", artifact], check=True)
    product = qdq.load(artifact)
    if not torch.equal(product(codes).double(), codes.byte().double() @ weights.double().T):
        raise RuntimeError("the product's sums are wrong")
    return functools.partial(product, codes)


def report(options: Options) -> None:
    torch.manual_seed(0)
    x, count = torch.randn(ROWS, DEPTH), 2 * ROWS * DEPTH * COLUMNS
    layer = qdq.quantize(torch.nn.Linear(DEPTH, COLUMNS), x, "w8a8", [x])
    calls: dict[str, harness.Call] = {
        "Codes to i32 sums": _compile_product(options.cache),
        "A w8a8 layer, f32 to f32": functools.partial(layer, x),
    }
    peak = f"Peak of {machine.get_instruction_set()}, in registers"
    turns = {peak: lambda: count * machine.time_operation(options.cache)}
    turns |= {name: functools.partial(harness.take_turn, call) for name, call in calls.items()}
    times = harness.alternate(turns, options.rounds)
    rows = [
        [
            name,
            format_ms(each, 3),
            f"{count / statistics.median(each) / 1e9:.0f}",
            f"{get_ratio(times[peak], each):.1%}",
        ]
        for name, each in times.items()
    ]
    harness.print_table([f"{ROWS}x{DEPTH}x{COLUMNS}", "Time", "GOP/s", "Of peak"], rows)
    print("\nA time is that of a whole call from Python, which also allocates the output.")


@torch.no_grad()
def report_feed_forward(options: Options) -> None:
    nn, x = torch.nn, torch.randn(ROWS, DEPTH)
    model = nn.Sequential(nn.Linear(DEPTH, COLUMNS), nn.GELU(), nn.Linear(COLUMNS, DEPTH))
    engines = {"PyTorch f32": model, "QDQ w8a8-dynamic": qdq.quantize(model, x, "w8a8-dynamic")}
    turns = {
        name: functools.partial(harness.take_turn, functools.partial(each, x))
        for name, each in engines.items()
    }
    times = harness.alternate(turns, options.rounds)
    rows = [
        [name, format_ms(each, 2), f"{get_ratio(times['PyTorch f32'], each):.1f}x"]
        for name, each in times.items()
    ]
    harness.print_table([f"Two layers and a GELU, {ROWS} rows", "Time", "Ratio"], rows)
