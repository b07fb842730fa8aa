"""Builds QDQ's runtime, and runs its CUDA checks and benchmarks. See README.md."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from benchmarks import run_benchmarks
from checks import run_checks
from runtime import Runtime

KIT = Path(__file__).resolve().parent
BUILD = KIT / "build"


def build(*targets: str) -> None:
    subprocess.run(["cmake", "-S", KIT, "-B", BUILD], check=True, stdout=subprocess.DEVNULL)
    command = ["cmake", "--build", str(BUILD), "--parallel", str(os.cpu_count()), "--target"]
    subprocess.run([*command, *targets], check=True, stdout=subprocess.DEVNULL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "job",
        nargs="?",
        choices=["check", "bench", "models", "tune"],
        help="by default, all but tune",
    )
    parser.add_argument("--only", default="*", metavar="GLOB", help="the cases to run")
    parser.add_argument("--simulator", action="store_true", help="check or rehearse without a GPU")
    parser.add_argument("--profile", action="store_true", help="show each kernel's share")
    options = parser.parse_args()
    jobs = [options.job] if options.job else ["check", "bench", "models"]
    if options.simulator and not options.job:
        jobs = ["check"]
    if options.simulator and "bench" in jobs:
        parser.error("the simulator has no speed to measure")
    if not options.simulator and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --simulator runs the checks without one")

    build("QDQRuntime")
    if options.simulator and not os.environ.get("QDQ_CUDA_DRIVER"):
        build("QDQCudaSim")
        os.environ["QDQ_CUDA_DRIVER"] = str(BUILD / "libQDQCudaSim.so")
    runtime = Runtime(BUILD / "libQDQRuntime.so", shares_gpus=not options.simulator)
    passed = "check" not in jobs or run_checks(runtime, KIT / "checks", options.only)
    if "bench" in jobs:
        shutil.unpack_archive(KIT / "benchmarks.tar.xz", BUILD)
        run_benchmarks(runtime, BUILD / "benchmarks", options.only, options.profile)
    if {"models", "tune"} & set(jobs):
        for wheel in KIT.glob("*.whl"):
            shutil.unpack_archive(wheel, BUILD / "site", "zip")
        sys.path.insert(0, str(BUILD / "site"))
        if options.simulator:
            print("This is a rehearsal at small sizes; its times mean nothing.")
    # Only these two need the compiler.
    if "models" in jobs:
        from whole_models import time_models

        time_models(options.only, options.profile)
    if "tune" in jobs:
        from tuning import tune

        tune(KIT / "tiles.json", BUILD)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
