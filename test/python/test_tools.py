"""From a .pt2 through the command-line tools."""

import json
import random
import subprocess
import zipfile

import pytest
import torch
import transformers
from helpers import ROOT, Function, mlp, run_artifact, tool
from safetensors.torch import load_file, save_file

import qdq
from qdq._cli import main


def save_pt2(model, example, path):
    shapes = torch.export.ShapesCollection()
    shapes[example] = {0: torch.export.Dim.AUTO}
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=shapes), path)
    return path


def rewrite(source, target, edit):
    """Copy a .pt2, with `edit(name, data)` applied to each record."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name)))
    return target


@pytest.fixture
def project(tmp_path):
    model, batches = mlp(), list(torch.randn(3, 4, 24))
    # A transposed view, as in a converted checkpoint.
    model[0].weight = torch.nn.Parameter(model[0].weight.t().contiguous().t())
    save_pt2(model, batches[0], tmp_path / "model.pt2")
    (tmp_path / "batches").mkdir()
    for index, batch in enumerate(batches):
        save_file({"input": batch.clone()}, tmp_path / f"batches/{index}.safetensors")
    return model, batches


def test_every_route_gives_the_same_output(project, tmp_path, monkeypatch):
    model, batches = project
    monkeypatch.chdir(tmp_path)
    tool("quant-import", "model.pt2", "-o", "model.mlir")
    torch.testing.assert_close(load_file("model.safetensors"), model.state_dict(), rtol=0, atol=0)
    insert = "--qdq-insert-fake-quant=recipe=w8a8"
    tool(
        "quant-opt", "model.mlir", "--qdq-choose-schemes=batches=batches", insert, "-o", "fake.mlir"
    )
    tool(
        "quant-opt",
        "fake.mlir",
        "--qdq-calibrate=batches=batches",
        "--qdq-convert",
        "-o",
        "real.mlir",
    )
    tool(
        "quant-opt", "real.mlir", "--qdq-lower-to-linalg", "--emit-bytecode", "-o", "linalg.mlirbc"
    )
    tool("quant-compile", "model.mlir", "--recipe", "w8a8", "--calibration", "batches/", "-o", "a")
    tool("quant-compile", "fake.mlir", "--calibration", "batches", "--target", "cpu", "-o", "b")
    tool("quant-compile", "real.mlir", "-o", "c")
    tool("quant-compile", "linalg.mlirbc", "-o", "d")
    tool("quant-compile", "a/model.mlirbc", "-o", "e")
    assert main(["quantize", "model.pt2", "--calibration", "batches", "-o", "f"]) == 0

    fast = qdq.quantize(model, batches[0], "w8a8", batches)
    for x in (torch.randn(1, 24), torch.randn(11, 24)):
        for name in "abcdef":
            assert torch.equal(run_artifact(tmp_path / name, {"input": x})[0], fast(x))
            assert torch.equal(qdq.load(name)(x), fast(x))


def test_a_profile_names_the_modules_of_each_kernel(tmp_path):
    blocks = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(3)))
    model = Function(lambda a, b, x: b(a(x)), blocks=blocks, head=torch.nn.Linear(8, 2))
    x = torch.randn(4, 8)
    qdq.quantize(model, x, recipe=None).save(tmp_path / "model")
    save_file({"args_0": x}, tmp_path / "in")
    text = tool("quant-run", tmp_path / "model", "--input", tmp_path / "in", "--profile")
    rows = [line.split() for line in text.splitlines() if line.startswith("matmul")]
    assert {row[-1]: row[1] for row in rows} == {"layers.blocks.*": "3", "layers.head": "1"}


def test_the_runner_needs_neither_llvm_nor_python():
    listing = subprocess.check_output(["ldd", ROOT / "build/bin/quant-run"], text=True).lower()
    libraries = " ".join(line.split()[0] for line in listing.splitlines())
    assert not any(name in libraries for name in ("llvm", "mlir", "python", "torch"))


def test_import_keeps_devices_locations_and_regions(tmp_path):
    def function(layer, x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            return layer(x)

    model = Function(function, fc=torch.nn.Linear(4, 4))
    source = save_pt2(model, torch.randn(2, 4), tmp_path / "a.pt2")
    cuda = rewrite(source, tmp_path / "b.pt2", lambda name, data: data.replace(
        b'"type": "cpu", "index": null', b'"type": "cuda", "index": 1'
    ))  # fmt: skip
    text = tool("quant-import", cuda)
    assert (
        "qdq.global @layers.fc.weight : tensor<4x4xf32> {qdq.device = #qdq.device<cuda:1>}" in text
    )
    assert "tensor<?x4xf32> {qdq.device = #qdq.device<cuda:1>" in text
    assert "qdq.autocast cpu to bf16" in text
    assert 'qdq.module = "layers.fc"' in text
    forward = Function.forward.__code__
    assert f'"{forward.co_filename}":{forward.co_firstlineno + 1}' in text


def test_import_of_in_place_operations(tmp_path):
    def harmless(x):
        y = x * 2
        y.view(-1).add_(1).relu_()
        return x + 1

    def through_a_view(x):
        y = x * 2
        y[:, 0] += 1
        return y

    x = torch.randn(3, 4)
    chain = Function(lambda x: (x * 2).add_(1).relu_() + harmless(x))
    tool("quant-import", save_pt2(chain, x, tmp_path / "a.pt2"), "-o", tmp_path / "a.mlir")
    tool("quant-compile", tmp_path / "a.mlir", "-o", tmp_path / "a")
    torch.testing.assert_close(qdq.load(tmp_path / "a")(x), chain(x))
    error = tool(
        "quant-import", save_pt2(Function(through_a_view), x, tmp_path / "b.pt2"), fails=True
    )
    assert "changed in place through a view; save program.run_decompositions({})" in error


def test_foreign_and_damaged_archives(project, tmp_path, capsys):
    good = (tmp_path / "model.pt2").read_bytes()
    flipped = bytearray(good)
    flipped[good.index(project[0][2].weight.detach().numpy().tobytes()) + 9] ^= 4
    torch.save(project[0].state_dict(), tmp_path / "pickle.pt2")
    for name, data in {
        "empty": b"",
        "text": b"hello" * 99,
        "cut": good[:-99],
        "bit": flipped,
    }.items():
        (tmp_path / f"{name}.pt2").write_bytes(data)
    for name, (old, new) in {
        "pickled": (b'"use_pickle": false', b'"use_pickle": true'),
        "version": (b'"major": 8', b'"major": 9'),
        "stride": (b'"strides": [{"as_int": 70}', b'"strides": [{"as_int": 7000}'),
    }.items():
        rewrite(
            tmp_path / "model.pt2",
            tmp_path / f"{name}.pt2",
            lambda _, d, a=old, b=new: d.replace(a, b),
        )

    for name, message in {
        "missing": "No such file",
        "empty": "it is empty",
        "text": "no archive of PyTorch's",
        "cut": "it is damaged",
        "bit": "its checksum differs",
        "pickle": "holds no exported program",
        "pickled": "stored as a pickle",
        "version": "version 9 of PyTorch's export schema",
        "stride": "lies outside its record",
    }.items():
        path = tmp_path / f"{name}.pt2"
        error = tool("quant-import", path, "-o", tmp_path / "out.mlir", fails=True)
        assert message in error and path.name in error
        assert (
            main(["quantize", str(path), "--recipe", "w8a8-dynamic", "-o", str(tmp_path / "out")])
            == 1
        )
        error = capsys.readouterr().err
        assert "qdq: error: " in error and message in error
    assert not list(tmp_path.glob("out*"))


def test_malformed_graphs_never_crash_the_importer(project, tmp_path):
    """Each run replaces one value of the graph by another kind of value."""
    chance = random.Random(0)

    def spoil(node):
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if isinstance(node[key], dict | list) and node[key] and chance.random() < 0.9:
            spoil(node[key])
        else:
            node[key] = chance.choice([None, -1, 2**62, "x", [], {}, True])

    with zipfile.ZipFile(tmp_path / "model.pt2") as archive:
        original = archive.read("model/models/model.json")
    tensors = project[0].state_dict()
    tensors = {name: each.contiguous() for name, each in tensors.items()}
    refused = 0
    for _ in range(1500):
        graph = json.loads(original)
        spoil(chance.choice([graph, graph["graph_module"], graph["graph_module"]["graph"]]))
        try:
            qdq._native.Compiler([(json.dumps(graph), tensors, False)], 0, b"w8a8", None, None)
        except qdq.QDQError as error:
            assert str(error)
            refused += 1
    assert refused > 300


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "."]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=10, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=32, max_position_embeddings=12, initializer_range=0.3,
    )  # fmt: skip
    model = transformers.BertForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def test_command_calibrates_on_text(text_model, tmp_path, capsys):
    folder, model, tokenizer = text_model
    lines = ["a good film .", "a bad film", "good " * 50]
    (tmp_path / "text.txt").write_text("\r\n\r\n".join(lines), encoding="utf-8-sig")
    options = ["--calibration", str(tmp_path / "text.txt"), "--device", "cpu"]
    assert main(["quantize", str(folder), *options, "-o", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr()
    assert "calibrate: 3batch" in printed.err and "left to PyTorch: none" in printed.out

    batches = [
        tokenizer(line, truncation=True, max_length=12, return_tensors="pt") for line in lines
    ]
    expected = qdq.quantize(model, batches[0], "w8a8", batches)
    assert torch.equal(
        qdq.load(tmp_path / "out")(**batches[1]).logits, expected(**batches[1]).logits
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a film".encode("utf-16"), "is not UTF-8 text"),
        ("a film".encode("utf-16-le"), "is not UTF-8 text"),
        (b"\n \n", "holds no text"),
        pytest.param(b"a\n" + b"a" * 1_000_001, "line 2 of", id="long"),
        (None, "does not exist"),
    ],
)
def test_command_refuses_bad_text(text_model, data, message, tmp_path, capsys):
    if data is not None:
        (tmp_path / "text.txt").write_bytes(data)
    options = ["--calibration", str(tmp_path / "text.txt"), "-o", str(tmp_path / "out")]
    assert main(["quantize", str(text_model[0]), *options]) == 1
    assert message in capsys.readouterr().err
