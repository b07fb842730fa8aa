"""Writes a folder that checks and times the CUDA back end on a host without MLIR."""

import argparse
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import torch
from model_cases import list_model_cases
from quantizer_cases import list_quantizer_cases
from workloads import write_workloads

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
_SOURCES = {
    "include/qdq-c": "include/qdq-c",
    "include/qdq/Runtime": "include/qdq/Runtime",
    "include/qdq/Target": "include/qdq/Target",
    "lib/Runtime": "lib/Runtime",
    "lib/Target": "lib/Target",
    "test/CudaSim": "CudaSim",
}


def copy_sources(kit: Path) -> None:
    shutil.copytree(HERE / "kit", kit, ignore=shutil.ignore_patterns("__pycache__"))
    source = kit / "source"
    for origin, target in _SOURCES.items():
        shutil.copytree(ROOT / origin, source / target)
    (source / "lib/CAPI").mkdir()
    for name in ("Runtime.cpp", "Wrap.h"):
        shutil.copy(ROOT / "lib/CAPI" / name, source / "lib/CAPI")

    cache = dict(re.findall(r"(\w+):PATH=(.*)", (ROOT / "build/CMakeCache.txt").read_text()))
    shutil.copy(Path(cache["XXHASH_INCLUDE_DIR"]) / "xxhash.h", source / "include")
    json_prefix = Path(cache["nlohmann_json_DIR"]).parents[2]
    shutil.copytree(json_prefix / "include/nlohmann", source / "include/nlohmann")


def write_checks(folder: Path) -> None:
    folder.mkdir()
    torch.manual_seed(0)
    for name, make in list_model_cases():
        make().write(folder, name)
    for name, case in list_quantizer_cases():
        case.write(folder, name)


def write_benchmarks(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path, "w:xz", preset=1) as archive:
        write_workloads(Path(folder))
        archive.add(folder, "benchmarks")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-kit", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a new one; or build/gpu-kit")
    kit = parser.parse_args().folder
    if kit is None:
        shutil.rmtree(kit := ROOT / "build/gpu-kit", ignore_errors=True)
    if kit.exists():
        parser.error(f"'{kit}' exists already")
    copy_sources(kit)
    write_checks(kit / "checks")
    write_benchmarks(kit / "benchmarks.tar.xz")
    for wheel in ROOT.glob("dist/qdq_mlir-*.whl"):
        shutil.copy(wheel, kit)
    size = sum(each.stat().st_size for each in kit.rglob("*")) / 2**20
    print(f"wrote {kit}: {size:.1f} MiB; on a GPU host, run: python run.py")


if __name__ == "__main__":
    main()
