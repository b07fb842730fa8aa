"""The GPU kit's checks on the simulator, and what `ptxas` and the counts say of their kernels."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, SIMULATOR


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools/gpu-kit")
        import make

    folder = tmp_path_factory.mktemp("gpu") / "kit"
    make.copy_sources(folder)
    make.write_checks(folder / "checks")
    return folder


def run_kit(kit, pattern="*", arch=80):
    """Returns the counts of each launch."""
    log = kit / "counts.jsonl"
    log.write_text("")
    settings = {"QDQ_CUDA_DRIVER": SIMULATOR, "QDQ_SIM_ARCH": str(arch), "QDQ_SIM_STATS": log}
    command = [sys.executable, kit / "run.py", "--simulator", "--only", pattern]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return [line for line in map(json.loads, log.read_text().splitlines()) if "kernel" in line]


@pytest.mark.parametrize(
    ("arch", "pattern", "variants"),
    [(80, "*", {"gemv", "small", "large"}), (90, "*-large", {"gemv", "small", "wide", "narrow"})],
)
def test_the_checks_pass_without_bank_conflicts(kit, arch, pattern, variants):
    products = [each for each in run_kit(kit, pattern, arch) if "matmul" in each["kernel"]]
    assert {each["kernel"].split("_")[2] for each in products} == variants
    for each in products:
        if not each["kernel"].endswith("gemv"):
            assert each["cp_async"] > 0
            assert each["bank_conflicts"] == 0, each


def test_a_wrong_result_fails_the_kit(kit):
    shutil.copytree(kit / "checks/conv-w8a8.qdq", kit / "checks/wrong.qdq")
    calls = torch.load(kit / "checks/conv-w8a8.pt")
    calls[0]["outputs"][0].view(torch.int32)[0, 0, 0, 0] ^= 1
    torch.save(calls, kit / "checks/wrong.pt")
    with pytest.raises(AssertionError, match=r"FAILED wrong on .*\s+0 of 1 checks"):
        run_kit(kit, "wrong")
    shutil.rmtree(kit / "checks/wrong.qdq")


@pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_90a"])
def test_every_kernel_assembles_without_spills(kit, arch):
    files = list(kit.glob(f"checks/*/cuda-{arch if arch == 'sm_90a' else 'sm_80'}.ptx"))
    assert files
    for file in files:
        command = ["ptxas", "-v", f"-arch={arch}", file, "-o", os.devnull]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, file
        assert "Performance Loss" not in report
