"""The reader of .pt2 files, which quant-import and the qdq command share."""

import io
import os
import subprocess
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import ROOT, assert_same, tool
from safetensors.torch import load_file

from qdq._cli import main
from qdq._sources import read_pt2


class Stored(torch.nn.Module):
    """Has a tensor in each form that PyTorch stores."""

    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.tied.weight = self.first.weight
        whole = torch.randn(6, 8)
        for name, tensor in {
            "whole": whole,
            "part": whole[1:5:2, 3:7],
            "transposed": torch.randn(4, 3).t(),
            "channels_last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
            "expanded": torch.randn(1, 4).expand(3, 4),
            "scalar": torch.tensor(7),
            "empty": torch.empty(0, 4),
            "mask": torch.rand(4) > 0.5,
            "narrow": torch.randn(4).bfloat16(),
        }.items():
            self.register_buffer(name, tensor)
        self.constant = torch.randn(4)

    def forward(self, x):
        return self.tied(self.first(x)) * self.constant + sum(b.sum() for b in self.buffers())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model, its .pt2, and the records of that."""
    torch.manual_seed(0)
    model, path = Stored(), tmp_path_factory.mktemp("saved") / "m.pt2"
    torch.export.save(torch.export.export(model, (torch.ones(2, 4),)), path)
    with zipfile.ZipFile(path) as archive:
        return model, path, {name: archive.read(name) for name in archive.namelist()}


def pack(file, records, **options):
    with zipfile.ZipFile(file, "w", **options) as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    return file


def assert_holds(path, model, folder):
    expected = {**model.state_dict(), "constant": model.constant}
    tensors = read_pt2(path).tensors
    assert_same(tensors, expected)
    assert tensors["tied.weight"].data_ptr() == tensors["first.weight"].data_ptr()
    tool("quant-import", path, "-o", folder / "m.mlir")
    written = load_file(folder / "m.safetensors")
    assert len(expected.keys() - written.keys()) <= 1, "only a tied weight may be left out"
    assert_same(written, {name: expected[name] for name in written})


def assert_refused(path, message, capsys):
    error = tool("quant-import", path, fails=True)
    assert message in error and str(path) in error
    assert main(["check", str(path)]) == 1
    assert capsys.readouterr().err == error.replace("quant-import: ", "qdq: ")


def test_every_tensor_comes_back(saved, tmp_path):
    model, path, _ = saved
    assert_holds(path, model, tmp_path)


class Pipe(io.BytesIO):
    """zipfile cannot go back in it, and so writes each CRC after its data."""

    def seek(self, *_):
        raise OSError


@pytest.mark.parametrize("stream", [io.BytesIO, Pipe])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again_is_checked(saved, stream, compression, tmp_path, capsys):
    model, _, records = saved
    # At level 0, the weights stay in view.
    data = pack(stream(), records, compression=compression, compresslevel=0).getvalue()
    (path := tmp_path / "again.pt2").write_bytes(data)
    assert_holds(path, model, tmp_path)

    flipped = bytearray(data)
    flipped[data.index(model.constant.numpy().tobytes())] ^= 1
    path.write_bytes(flipped)
    assert_refused(path, "its checksum differs", capsys)


def test_the_directory_is_found_as_in_a_file_over_4_gib(saved, tmp_path):
    model, path, _ = saved
    data = path.read_bytes()
    # The last record ends in the directory's offset and the length of a comment.
    assert data[-22:-18] == b"PK\5\6"
    (large := tmp_path / "large.pt2").write_bytes(data[:-6] + b"\xff" * 4 + data[-2:])
    assert_holds(large, model, tmp_path)


def pickle(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("release", ["2.7", "2.8"])
def test_an_older_layout_says_how_to_save_it_again(saved, release, tmp_path, capsys):
    model, _, records = saved
    weights = pickle(model.state_dict(keep_vars=True))
    constants = pickle({"constant": model.constant})
    if release == "2.7":
        records = {
            "serialized_exported_program.json": records["m/models/model.json"],
            "serialized_state_dict.pt": weights,
            "serialized_constants.pt": constants,
            "serialized_example_inputs.pt": records["m/data/sample_inputs/model.pt"],
            "version": "8.7",
        }
    else:
        folders = ("m/data/weights/", "m/data/constants/")
        records = {name: data for name, data in records.items() if not name.startswith(folders)}
        records |= {"m/data/weights/model.pt": weights, "m/data/constants/model.pt": constants}
    old, new = pack(tmp_path / "old.pt2", records), tmp_path / "new.pt2"
    assert_refused(old, f"it has the layout of PyTorch {release}", capsys)
    assert_refused(old, "save it again", capsys)

    torch.export.save(torch.export.load(old), new)
    assert_holds(new, model, tmp_path)


@pytest.mark.parametrize(
    ("record", "data", "message"),
    [
        ("m/byteorder", b"big", "big-endian"),
        ("m/models/model.json", b'"\xff"', "is not UTF-8 text"),
        ("m/models/model.json", b"{}\0{}", "is not UTF-8 text"),
        ("m/models/other.json", b"{}", "it holds 2 programs"),
        ("m/data/weights/model_weights_config.json", b"{}", "expected the key 'config'"),
    ],
)
def test_bad_records(saved, record, data, message, tmp_path, capsys):
    assert_refused(pack(tmp_path / "bad.pt2", saved[2] | {record: data}), message, capsys)


def test_libtorchs_errors_come_without_a_backtrace(tmp_path):
    (path := tmp_path / "text.pt2").write_text("hello" * 99)
    error = tool("quant-import", path, fails=True)
    assert "no archive of PyTorch's" in error and "frame #" not in error


def import_with(path, **environment):
    command = [ROOT / "build/bin/quant-import", path]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_quant_import_uses_the_libtorch_of_this_pytorch(saved):
    log = import_with(saved[1], LD_DEBUG="libs").stderr
    (line,) = [each for each in log.splitlines() if "init: " in each and "libtorch_cpu" in each]
    used, own = Path(line.split("init: ")[1]), Path(torch.__path__[0], "lib/libtorch_cpu.so")
    assert used.samefile(own), "for another PyTorch than that of the build, use ./dev torch"


def test_an_unfit_libtorch_is_refused(saved, tmp_path):
    library = tmp_path / "libtorch_cpu.so"
    library.write_text("no library")
    result = import_with(saved[1], LD_LIBRARY_PATH=str(tmp_path))
    assert result.returncode == 1 and "reading it needs LibTorch" in result.stderr

    library.write_bytes((ROOT / "build/lib/libQDQRuntime-C.so").read_bytes())
    result = import_with(saved[1], LD_LIBRARY_PATH=str(tmp_path))
    assert result.returncode == 1 and "PyTorch 2.11 to 2.14" in result.stderr
