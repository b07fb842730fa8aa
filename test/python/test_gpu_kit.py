"""The GPU kit's checks on the simulator, and what `ptxas` and the counts say of their kernels."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import CUDA_SUITE, ROOT, SIMULATOR

pytestmark = CUDA_SUITE


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tools/gpu-kit")
        import make

    folder = tmp_path_factory.mktemp("gpu") / "kit"
    make.copy_sources(folder)
    make.write_checks(folder / "checks")
    return folder


def run_kit(kit, *arguments, arch=80):
    """Returns the counts of each launch."""
    log = kit / "counts.jsonl"
    log.write_text("")
    settings = {"QDQ_CUDA_DRIVER": SIMULATOR, "QDQ_SIM_ARCH": str(arch), "QDQ_SIM_STATS": log}
    command = [sys.executable, kit / "run.py", "--simulator", *arguments]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return [line for line in map(json.loads, log.read_text().splitlines()) if "kernel" in line]


def name_variants(kernels):
    return {re.sub(r"_\d+_", " ", each).strip("_") for each in kernels} - {"qdq_poison"}


@pytest.mark.parametrize(
    ("arch", "module", "pattern"),
    [
        (80, "sm_80", "*"),
        (89, "sm_89", "*fp8-dynamic*"),
        (90, "sm_90a", "*"),
    ],
)
def test_every_variant_passes_the_checks_without_bank_conflicts(kit, arch, module, pattern):
    launches = run_kit(kit, "--only", pattern, arch=arch)
    code = "".join(each.read_text() for each in kit.glob(f"checks/*/cuda-{module}.ptx"))
    shipped = name_variants(re.findall(r"\.entry (\w+)", code))
    assert shipped
    assert shipped <= name_variants(each["kernel"] for each in launches)
    assert not [each for each in launches if each["cp_async"] and each["bank_conflicts"]]


def test_a_wrong_result_fails_the_kit(kit):
    shutil.copytree(kit / "checks/conv-w8a8.qdq", kit / "checks/wrong.qdq")
    calls = torch.load(kit / "checks/conv-w8a8.pt")
    calls[0]["outputs"][0].view(torch.int32)[0, 0, 0, 0] ^= 1
    torch.save(calls, kit / "checks/wrong.pt")
    with pytest.raises(AssertionError, match=r"FAILED wrong on .*\s+0 of 1 checks"):
        run_kit(kit, "--only", "wrong")
    shutil.rmtree(kit / "checks/wrong.qdq")


@pytest.mark.skipif(not shutil.which("ptxas"), reason="there is no ptxas")
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_90a"])
def test_every_kernel_assembles_without_spills(kit, arch):
    files = list(kit.glob(f"checks/*/cuda-{arch}.ptx"))
    files += kit.glob("checks/*/cuda-sm_80.ptx") if arch not in ("sm_80", "sm_90a") else []
    assert files
    for file in files:
        command = ["ptxas", "-v", f"-arch={arch}", file, "-o", os.devnull]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, file
        assert "Performance Loss" not in report


@CUDA_SUITE
def test_whole_models_and_tuning_can_be_rehearsed(kit):
    assert "attention flash" in name_variants(each["kernel"] for each in run_kit(kit, "models"))
    run_kit(kit, "tune", arch=90)
    assert {each["quantized"] for each in json.loads((kit / "tiles.json").read_text())} == {0, 1}


def test_the_fitted_table_picks_the_faster_tile(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/gpu-kit/kit")
    from tuning import Shape, Tile, fit_table

    small, large = Tile(32, 32, 256, 4, 16, 16), Tile(128, 128, 128, 3, 64, 32)
    shapes = [Shape(rows, 512, columns) for rows in (128, 1024) for columns in (128, 4096)]
    times = {small: [1, 9, 3, 70], large: [4, 5, 4, 20]}
    table = fit_table({tile: dict(zip(shapes, each, strict=True)) for tile, each in times.items()})
    assert table == [large._replace(min_tiles=32), small]
