"""The inner loops for CPUs that have not run them, by llvm-mca's models of those."""

import functools
import re
import subprocess

import pytest
import torch
from helpers import tool

import qdq

ITERATIONS = 200
# AMX multiplies one of a tile's 16 rows in each cycle.
TILE_DOT_CYCLES = 16
# The model's recipe and dtype.
LAYERS = {"w8a8": ("w8a8", torch.float32), "w4a8": ("w4a8", torch.float32)}
LAYERS |= {"bf16": (None, torch.bfloat16)}


def run(*command, text=None):
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def disassemble(tmp_path_factory):
    @functools.cache
    def compile_layer(name, architecture):
        (recipe, dtype), folder = LAYERS[name], tmp_path_factory.mktemp(name)
        layer, x = torch.nn.Linear(768, 128, dtype=dtype), torch.randn(32, 768, dtype=dtype)
        qdq.quantize(layer, x, recipe).save(folder / "own")
        target = f"--target=cpu:{architecture}"
        tool("quant-compile", folder / "own/model.mlirbc", target, "-o", folder / "all")
        return folder / "all"

    def disassemble(name, architecture, target):
        library = compile_layer(name, architecture) / f"cpu-{target}.so"
        return run("llvm-objdump", "-d", "--no-show-raw-insn", library)

    return disassemble


def list_inner_loops(listing, dot):
    """The innermost loops around the instruction `dot`, with each branch to one label."""
    lines = {int(at, 16): text for at, text in re.findall(r"^ +(\w+):\s+(.*)", listing, re.M)}
    dots = [at for at, text in lines.items() if text.startswith(dot)]
    branch = re.compile(r"(?:b\.|b\t|[ct]bn?z|j)\S*.*?0x(\w+) <")
    spans = [(int(to[1], 16), at) for at, text in lines.items() if (to := branch.match(text))]
    spans = [(first, last) for first, last in spans if any(first <= at <= last for at in dots)]
    for first, last in spans:
        if sum(first <= begin and end <= last for begin, end in spans) == 1:
            body = (text for at, text in lines.items() if first <= at <= last)
            yield [re.sub(r"0x\w+ <.*", "label", text) for text in body]


def find_full_tile(listing, dot, unpacks=False):
    """The loop with the most dot products, and those. The others take the rows that are left."""
    loops = [
        loop
        for loop in list_inner_loops(listing, dot)
        if any(re.match(r"(and|bic|shl)\s+v\d+\.", text) for text in loop) == unpacks
    ]
    pairs = [(loop, [text for text in loop if text.startswith(dot)]) for loop in loops]
    return max(pairs, key=lambda pair: (len(pair[1]), len(pair[0])))


def count_cycles(loop, architecture, cpu):
    options = f"-mtriple={architecture}", f"-mcpu={cpu}", f"-iterations={ITERATIONS}"
    report = run("llvm-mca", *options, text="\n".join(loop))
    return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS


@pytest.mark.parametrize(
    ("layer", "target", "dot", "cpu", "least"),
    [
        ("w8a8", "neon", "umull", "cortex-a72", 0.9),
        ("w8a8", "dotprod", "udot", "neoverse-n1", 0.9),
        ("w8a8", "i8mm", "usmmla", "neoverse-v1", 0.9),
        ("w8a8", "i8mm", "usmmla", "neoverse-n2", 0.9),
        ("w8a8", "i8mm", "usmmla", "neoverse-v2", 0.9),
        ("w4a8", "neon", "umull", "cortex-a72", 0.9),
        ("w4a8", "dotprod", "udot", "neoverse-n1", 0.9),
        ("w4a8", "i8mm", "sudot", "neoverse-n2", 0.9),
        # A few rows unpack the nibbles as they go: one instruction for every 4 of the others.
        ("w4a8, few rows", "neon", "umull", "cortex-a72", 0.72),
        ("w4a8, few rows", "dotprod", "udot", "neoverse-n1", 0.78),
        ("w4a8, few rows", "i8mm", "sudot", "neoverse-n2", 0.78),
    ],
)
def test_a_tile_keeps_the_multipliers_of_arm_busy(disassemble, layer, target, dot, cpu, least):
    name, _, few_rows = layer.partition(", ")
    loop, dots = find_full_tile(disassemble(name, "aarch64", target), dot, unpacks=bool(few_rows))
    share = count_cycles(dots, "aarch64", cpu) / count_cycles(loop, "aarch64", cpu)
    print(f"{layer} on {cpu}: {share:.0%}")
    assert share >= least


@pytest.mark.parametrize(("layer", "dot"), [("w8a8", "tdpbusd"), ("bf16", "tdpbf16ps")])
def test_a_tile_of_amx_has_little_else_to_do(disassemble, layer, dot, all_libraries):
    """LLVM has no model of AMX, so this counts the rest of the loop as if nothing overlapped.

    It leaves out the loop that prefetches the next panel, whose length depends on the rows.
    """
    loop, dots = find_full_tile(disassemble(layer, "x86_64", "amx"), dot)
    loads = [text for text in loop if text.startswith("tileloadd")]
    assert len({text.split()[-1] for text in dots}) == len(dots) == len(loads) == 4
    rest = [text for text in loop if text not in dots + loads]
    busy = len(dots) * TILE_DOT_CYCLES
    share = busy / (busy + count_cycles(rest, "x86_64", "sapphirerapids"))
    print(f"{layer} on sapphirerapids: {share:.0%}")
    assert share >= 0.9
