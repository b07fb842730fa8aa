"""Times each candidate for a GEMM's tile on this GPU, and fits a table to the times."""

import copy
import functools
import itertools
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from checks import MOST_ERRORS, find_error
from timing import DEVICE, HAS_GPU, capture, measure

import qdq


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int
    stages: int
    warp_m: int
    warp_n: int
    warpgroup: bool = False
    min_tiles: int = 0
    max_m: int = 0


class Shape(NamedTuple):
    m: int
    k: int
    n: int


Times = dict[Tile, dict[Shape, float]]
_WEIGHTS = ((768, 768), (768, 3072), (3072, 768), (4096, 4096), (4096, 14336))
_ROWS = (32, 128, 512, 4096)
_CANDIDATES = (
    Tile(32, 32, 256, 4, 16, 16),
    Tile(64, 64, 128, 3, 32, 32),
    Tile(64, 128, 128, 3, 32, 64),
    Tile(128, 128, 128, 3, 64, 32),
    Tile(64, 32, 256, 4, 16, 32, True),
    Tile(64, 64, 256, 4, 16, 64, True),
    Tile(64, 128, 128, 3, 16, 128, True),
    Tile(64, 128, 128, 4, 16, 128, True),
    Tile(128, 128, 128, 3, 32, 128, True),
    Tile(128, 256, 128, 4, 16, 256, True),
)
# Each tile of a table is compiled for every layer.
_MOST_TILES, _LEAST_GAIN = 5, 0.005


def _count_tiles(tile: Tile, shape: Shape) -> int:
    return math.ceil(shape.m / tile.m) * math.ceil(shape.n / tile.n)


def _pick(table: list[Tile], shape: Shape) -> Tile:
    return next(
        tile._replace(min_tiles=0, max_m=0)
        for tile in table
        if _count_tiles(tile, shape) >= tile.min_tiles and shape.m <= (tile.max_m or shape.m)
    )


def fit_table(times: Times) -> list[Tile]:
    """Starts with one tile for all, and inserts the one that gains most, until none does."""
    shapes = list(next(iter(times.values())))

    def find_cost(table: list[Tile]) -> float:
        return sum(math.log(times[_pick(table, each)][each]) for each in shapes) / len(shapes)

    def list_longer(table: list[Tile]) -> Iterator[list[Tile]]:
        for tile, shape, place in itertools.product(times, shapes, range(len(table))):
            least = tile._replace(min_tiles=_count_tiles(tile, shape))
            for entry in (least, tile._replace(max_m=shape.m)):
                yield [*table[:place], entry, *table[place:]]

    def grow(table: list[Tile]) -> list[Tile]:
        longer = min(list_longer(table), key=find_cost)
        is_done = len(table) == _MOST_TILES or find_cost(table) - find_cost(longer) < _LEAST_GAIN
        return table if is_done else grow(longer)

    return min((grow([tile]) for tile in times), key=find_cost)


def _describe(table: list[Tile], quantized: bool) -> list[dict[str, object]]:
    return [
        {"name": f"tile{number}", "quantized": quantized, **tile._asdict()}
        for number, tile in enumerate(table)
    ]


def _time_candidates(preset: str, path: Path) -> Times:
    has_wgmma = HAS_GPU and torch.cuda.get_device_capability() == (9, 0)
    # The rehearsal compiles them all.
    times: Times = {
        tile: {} for tile in _CANDIDATES if has_wgmma or not (HAS_GPU and tile.warpgroup)
    }
    for k, n in _WEIGHTS if HAS_GPU else [(256, 128)]:
        layer = torch.nn.Linear(k, n).half()
        on_cpu = qdq.quantize(layer, torch.randn(8, k).half(), preset)
        layer.to(DEVICE)
        for tile in times:
            path.write_text(json.dumps(_describe([tile], preset == "w4a16")))
            with mock.patch.dict(os.environ, QDQ_GPU_TILES=str(path)):
                fast = copy.copy(on_cpu).cuda()
            for m in _ROWS if HAS_GPU else [67]:
                x = torch.randn(m, k, device=DEVICE).half()
                if find_error(fast(x), layer(x)) > MOST_ERRORS[preset]:
                    raise RuntimeError(f"{tile} gives a wrong result at {preset}, {m} x {k} x {n}")
                work = capture(functools.partial(fast, x))
                times[tile][Shape(m, k, n)] = measure({"": work}, rounds=5, calls=50)[""]
    return times


@torch.no_grad()
def tune(path: Path, scratch: Path) -> None:
    entries = []
    for preset in ("w8a8-dynamic", "w4a16"):
        times = _time_candidates(preset, scratch / "candidate.json")
        table = fit_table(times)
        entries += _describe(table, preset == "w4a16")
        for shape in times[_pick(table, Shape(1, 1, 1))]:
            seconds = times[_pick(table, shape)][shape]
            excess = seconds / min(each[shape] for each in times.values()) - 1
            print(f"{preset} {shape}: {seconds * 1e6:.1f} us, {excess:.0%} over the best tile")
    path.write_text(json.dumps(entries, indent=1))
    print(f"wrote {path}; compile with QDQ_GPU_TILES={path}")
