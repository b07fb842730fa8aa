"""Each quantizer beside the library that it replaces, and the presets beside a float layer."""

import functools
import importlib
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import bare_packages
import torch
from harness import keep_freed_memory, time_call
from torch import Tensor

import qdq

SIDE = 4096
PRESETS = ("w8a8-dynamic", "w8a16", "w4a16", "w4a8", "nf4", "fp8", "mxfp4")
ROWS = (1, 128)
# Together far larger than any cache.
NUM_LAYERS = 8

# Without what they depend on, which for MASE is another Python and another PyTorch.
_PEERS = (
    "einops einx frozendict loguru mase-tools==1.0.0 pquant-ml==0.1.0 torch-einops-utils "
    "torchao==0.18.0 vector-quantize-pytorch==1.31.0"
)
_MASE = "chop.passes.graph.transforms.quantize.quantizers"

Call = Callable[[], Tensor]


class Case(NamedTuple):
    name: str
    peer: str
    ours: Call
    theirs: Call


class Result(NamedTuple):
    name: str
    peer: str
    # In each round.
    ours: list[float]
    theirs: list[float]
    equal_share: float


def install_peers(folder: Path) -> None:
    bare_packages.install(folder, _PEERS)


def _step(quantizer: Callable[[Tensor], Any], x: Tensor, gradient: Tensor) -> Tensor:
    """Run forward and backward, through the loss and into the parameters if there are any."""
    results = quantizer(x)
    out, *others = results if isinstance(results, tuple) else [results]
    losses = [each for each in others if each.requires_grad]
    leaves = [x, *(quantizer.parameters() if isinstance(quantizer, torch.nn.Module) else ())]
    torch.autograd.grad(
        [out, *losses], leaves, [gradient, *map(torch.ones_like, losses)], allow_unused=True
    )
    detached: Tensor = out.detach()
    return detached


def _train(name: str, peer: str, *quantizers: Any, shape: tuple[int, ...] = (SIDE, SIDE)) -> Case:
    x, gradient = torch.randn(shape, requires_grad=True), torch.randn(shape)
    ours, theirs = (functools.partial(_step, each, x, gradient) for each in quantizers)
    return Case(name, peer, ours, theirs)


def _list_fixed_point(folder: Path) -> Iterator[Case]:
    fixed = bare_packages.import_alone(
        "pquant.core.torch.fixed_point_quantizer", folder
    ).FixedPointQuantizer
    hgq = bare_packages.import_alone("pquant.core.torch.hgq_quantizer", folder).HGQQuantizer
    k, i, f = map(torch.tensor, (1.0, 1.0, 6.0))
    theirs = functools.partial(fixed("RND", "SAT"), k=k, i=i, f=f, training=True)
    yield _train("Fixed point", "PQuantML", qdq.nn.FixedPoint(1, 1, 6), theirs)
    for name, overflow, is_data in (
        ("weights", "SAT", False),
        ("data", "SAT", True),
        ("data", "WRAP", True),
    ):
        shape = (1 if is_data else SIDE, SIDE)
        theirs_hgq = hgq(1, 1, 6, overflow, "RND", is_data, granularity="per_weight")
        theirs_hgq.build((SIDE, SIDE))
        forward = theirs_hgq.forward
        theirs_hgq.forward = functools.partial(forward, training=True)
        ours = qdq.nn.HGQ(shape, 1, 1, 6, "RND", overflow, is_data)
        yield _train(f"HGQ {name}, {overflow}", "PQuantML", ours, theirs_hgq)


def _list_codebooks() -> Iterator[Case]:
    peer = "vector-quantize-pytorch"
    theirs = importlib.import_module("vector_quantize_pytorch")
    levels = [8, 5, 5, 5]
    yield _train("FSQ 8x5x5x5", peer, qdq.nn.FSQ(levels), theirs.FSQ(levels), shape=(64, 65536, 4))
    for bits in (8, 12):
        both = (each.LFQ(dim=bits) for each in (qdq.nn, theirs))
        yield _train(f"LFQ, 2^{bits} codes", peer, *both, shape=(16, 2 ** (20 - bits), bits))


def _list_mase(folder: Path) -> Iterator[Case]:
    float_widths = {"width": 8, "exponent_width": 4}
    settings: dict[str, dict[str, Any]] = {
        "integer": {"width": 8, "frac_width": 5},
        "minifloat_denorm": float_widths,
        "minifloat_ieee": float_widths,
        "log": {"width": 5, "exponent_bias": 10},
        "block_fp": {"width": 8},
        "binary": {},
        "ternary": {"scaling_factor": True},
    }
    for name, params in settings.items():
        module = bare_packages.import_alone(
            f"{_MASE}.{name.removesuffix('_denorm').removesuffix('_ieee')}", folder
        )
        theirs = functools.partial(getattr(module, f"{name}_quantizer"), **params)
        # MASE takes these two for convolutions alone.
        shape = (SIDE, SIDE // 16, 4, 4) if name in ("binary", "ternary") else (SIDE, SIDE)
        yield _train(name, "MASE", qdq.compat.mase.quantizer(name, **params), theirs, shape=shape)


def _list_small_floats() -> Iterator[Case]:
    mx = importlib.import_module("torchao.prototype.mx_formats.mx_tensor")
    qat = importlib.import_module("torchao.quantization.qat")

    def round_to_mx(x: Tensor, element: torch.dtype) -> Tensor:
        scales, codes = mx.to_mx(x.detach(), element, 32)
        rounded: Tensor = mx.to_dtype(codes, scales, element, 32, x.dtype)
        return x + (rounded - x).detach()

    def round_to_fp8(x: Tensor) -> Tensor:
        scales = torch.linalg.vector_norm(x.detach(), torch.inf, dim=1) / 448
        return qdq.fake_quant(x, "fp8_e4m3", scales, axis=0)

    yield _train(
        "FP8 by rows",
        "torchao",
        round_to_fp8,
        qat.Float8FakeQuantizer(qat.Float8FakeQuantizeConfig()),
    )
    for name, element in (("mxfp4", torch.float4_e2m1fn_x2), ("mxfp8", torch.float8_e4m3fn)):
        ours = functools.partial(qdq.fake_quant, format=name)
        yield _train(name, "torchao", ours, functools.partial(round_to_mx, element=element))
    theirs = qat.IntxFakeQuantizer(qat.IntxFakeQuantizeConfig(vars(torch)["int4"], group_size=128))
    yield _train(
        "int4 in groups of 128",
        "torchao",
        lambda x: torch.ops.qdq.round_blocks(x, "int4", [1, 128], True),
        theirs,
    )


def _list_four_bit() -> Iterator[Case]:
    theirs = importlib.import_module("bitsandbytes.functional")
    w = torch.randn(SIDE, SIDE)

    def pack(library: Any, is_nested: bool) -> Any:
        return library.quantize_4bit(
            w, blocksize=64, quant_type="nf4", compress_statistics=is_nested
        )[0]

    for name, is_nested in (("NF4 packing", False), ("NF4 packing, nested", True)):
        calls = (functools.partial(pack, each, is_nested) for each in (qdq, theirs))
        yield Case(name, "bitsandbytes", *calls)
    packed, state = theirs.quantize_4bit(w, blocksize=64, quant_type="nf4")
    calls = (functools.partial(each.dequantize_4bit, packed, state) for each in (qdq, theirs))
    yield Case("NF4 unpacking", "bitsandbytes", *calls)


def measure_quantizers(folder: Path, rounds: int) -> list[Result]:
    sys.path.append(str(folder))
    torch.manual_seed(0)
    keep_freed_memory()
    groups = (
        _list_fixed_point(folder),
        _list_codebooks(),
        _list_four_bit(),
        _list_small_floats(),
        _list_mase(folder),
    )
    results = []
    for name, peer, ours, theirs in (case for group in groups for case in group):
        is_equal = torch.isclose(ours().float(), theirs().float(), rtol=1e-6, atol=0)
        times = [(time_call(ours), time_call(theirs)) for _ in range(rounds)]
        share = is_equal.double().mean().item()
        results.append(Result(name, peer, [a for a, _ in times], [b for _, b in times], share))
    return results


@torch.no_grad()
def measure_presets(rounds: int) -> dict[str, tuple[float, dict[int, list[float]]]]:
    """Return the bits for each weight, and by the number of rows the seconds of each round."""
    model = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE) for _ in range(NUM_LAYERS)))
    engines: dict[str, Any] = {"Eager f32": model}
    engines |= {name: qdq.quantize(model, torch.randn(2, SIDE), name) for name in PRESETS}
    times: dict[str, dict[int, list[float]]] = {name: {n: [] for n in ROWS} for name in engines}
    for _ in range(rounds):
        for rows in ROWS:
            for name, engine in engines.items():
                call = functools.partial(engine, torch.randn(rows, SIDE))
                calls = [time_call(call) for _ in range(5 if rows == 1 else 1)]
                times[name][rows].append(statistics.median(calls))
    count = NUM_LAYERS * SIDE**2
    return {
        name: (8 * getattr(each, "nbytes", 4 * count) / count, times[name])
        for name, each in engines.items()
    }
