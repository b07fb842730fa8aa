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
    parser.add_argument("job", nargs="?", choices=["check", "bench"], help="by default, both")
    parser.add_argument("--only", default="*", metavar="GLOB", help="the cases to run")
    parser.add_argument("--simulator", action="store_true", help="check without a GPU")
    parser.add_argument("--profile", action="store_true", help="show each kernel's share")
    options = parser.parse_args()
    if options.simulator and options.job == "bench":
        parser.error("the simulator has no speed to measure")
    if not options.simulator and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; --simulator runs the checks without one")

    build("QDQRuntime")
    if options.simulator and not os.environ.get("QDQ_CUDA_DRIVER"):
        build("QDQCudaSim")
        os.environ["QDQ_CUDA_DRIVER"] = str(BUILD / "libQDQCudaSim.so")
    runtime = Runtime(BUILD / "libQDQRuntime.so", shares_gpus=not options.simulator)
    passed = options.job == "bench" or run_checks(runtime, KIT / "checks", options.only)
    if options.job != "check" and not options.simulator:
        shutil.unpack_archive(KIT / "benchmarks.tar.xz", BUILD)
        run_benchmarks(runtime, BUILD / "benchmarks", options.only, options.profile)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
