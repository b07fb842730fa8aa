"""Files that ask for too much, Ctrl-C, and processes that meet."""

import json
import signal
import struct
import subprocess
import zipfile

import pytest
import torch
from helpers import ROOT, finish, mlp, run_python

import qdq
from qdq._cli import main


def refuse(name, *args):
    """Run a tool with 1 GB of memory and ten seconds of CPU time, and return its error."""
    limits = ["prlimit", "--data=1000000000", "--cpu=10"]
    result = subprocess.run([*limits, ROOT / "build/bin" / name, *args], capture_output=True)
    assert result.returncode == 1, result.stderr
    return result.stderr.decode()


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "model.qdq"
    qdq.quantize(torch.nn.ReLU(), torch.ones(3), None).save(path)
    return path


def describe_tensor(shape, offsets):
    return {"dtype": "F32", "shape": shape, "data_offsets": offsets}


HEADERS = {
    "nests deeper than 64 levels": "[" * 100_000,
    "more than 4000000 values": "[" + "0," * 5_000_000,
    "more than 1000000 objects": "[" + "{}," * 1_500_000,
    "its tensors overlap": json.dumps({name: describe_tensor([3], [1, 13]) for name in "ab"}),
    "2.5 is no valid size": json.dumps({"a": describe_tensor([2.5], [0, 8])}),
    "no tensor can have the shape": json.dumps({"a": describe_tensor([2**40] * 2, [0, 8])}),
}


@pytest.mark.parametrize("message", HEADERS)
def test_tensor_files(message, artifact, tmp_path):
    header = HEADERS[message].encode()
    (tmp_path / "in").write_bytes(struct.pack("<Q", len(header)) + header + bytes(16))
    assert message in refuse("quant-run", artifact, "-i", tmp_path / "in", "-o", tmp_path / "out")


def test_a_huge_manifest(tmp_path):
    with (tmp_path / "manifest.json").open("w") as file:
        file.truncate(10**10)
    assert "more than 100000000 bytes" in refuse("quant-run", tmp_path, "-i", "in", "-o", "out")


@pytest.mark.parametrize("name", ["huge.toml", "huge.yaml", "/dev/zero"])
def test_huge_recipes(name, tmp_path):
    if not (path := tmp_path / name).exists():
        with path.open("w") as file:
            file.truncate(10**10)
    model = ROOT / "test/Recipe/Inputs/model.mlir"
    error = refuse("quant-compile", model, "--recipe", path, "-o", tmp_path / "out")
    assert f"{name}: a recipe may hold 4 MiB" in error


def test_exported_programs(tmp_path, capsys):
    torch.export.save(torch.export.export(mlp(), (torch.ones(2, 24),)), tmp_path / "good.pt2")
    with zipfile.ZipFile(tmp_path / "good.pt2") as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(records[listing := "good/data/weights/model_weights_config.json"])
    config["config"]["0.bias"]["tensor_meta"] |= {
        "sizes": [{"as_int": 10**10}],
        "strides": [{"as_int": 0}],
    }
    for record, data, message in [
        (listing, json.dumps(config), "with the tensor '0.bias' it unpacks to more than"),
        ("good/data/weights/weight_0", bytes(400_000_000), "weight_0' it unpacks to more than"),
        ("good/models/model.json", '{"a":' * 1000, "nests deeper than 256 levels"),
        ("good/models/model.json", "[" + '{"a":0},' * 1_100_000, "more than 1000000 objects"),
    ]:
        with zipfile.ZipFile(tmp_path / "bad.pt2", "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in (records | {record: data}).items():
                archive.writestr(name, contents)
        assert message in refuse("quant-import", tmp_path / "bad.pt2")
        assert main(["quantize", str(tmp_path / "bad.pt2"), "--dry-run"]) == 1
        assert message in capsys.readouterr().err


def test_ctrl_c_stops_work_in_the_compiler(recipe):
    code = """
        import signal, sys, torch, qdq
        from helpers import Function

        # A job in the background inherits none.
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def batches():
            yield from torch.randn(2000, 2, 64)
            print(flush=True)

        def forward(layer, x):
            y = layer(x).repeat(1000, 64)
            return layer((y.T @ y).view(-1, 2, 64).amax(0))

        model = Function(forward, layer=torch.nn.Linear(64, 64))
        try:
            qdq.quantize(model, torch.ones(2, 64), sys.argv[1], batches())
        except KeyboardInterrupt:
            print("stopped")
        print(qdq.quantize(torch.nn.ReLU(), torch.ones(2), None)(-torch.ones(2)).tolist())
    """
    process = run_python(code, recipe("activations.smoothing = 0.5"))
    process.stdout.readline()
    # The batches are read; the runs over them would take minutes.
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[0] == "stopped\n[0.0, 0.0]\n"


def test_ctrl_c_leaves_no_draft(tmp_path):
    x = torch.ones(2, 4000)
    qdq.quantize(torch.nn.Linear(4000, 4000), x, None).save(tmp_path / "old")
    (out := tmp_path / "out").mkdir()
    command = [ROOT / "build/bin/quant-compile", tmp_path / "old/model.mlirbc", "-o", out / "new"]
    process = subprocess.Popen(command)
    while not any(out.iterdir()) and process.poll() is None:
        pass
    process.send_signal(signal.SIGINT)
    process.wait()
    assert [each.name for each in out.iterdir()] == ["new"]
    assert qdq.load(out / "new")(x).equal(qdq.load(tmp_path / "old")(x))


def test_two_processes_share_the_kernel_cache(tmp_path, monkeypatch):
    code = """
        import torch, qdq

        x = torch.linspace(-9, 9, 50)
        print(flush=True)
        input()
        for bits in range(2, 7):
            top = 2 ** (bits - 1)
            expected = torch.fake_quantize_per_tensor_affine(x, 0.5, 0, -top, top - 1)
            assert qdq.fake_quant(x, f"int{bits}", scale=torch.tensor(0.5)).equal(expected)
    """
    monkeypatch.setenv("QDQ_CACHE_DIR", str(tmp_path))
    # As a killed process leaves it.
    (tmp_path / ".qdq-draft-7").mkdir()
    (tmp_path / ".qdq-draft-7.lock").touch()
    processes = [run_python(code, stdin=subprocess.PIPE) for _ in range(2)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    for process in processes:
        finish(process)
    assert [len(each.name) for each in tmp_path.iterdir()] == [64] * 5
