"""The manual's examples run, and its links lead somewhere."""

import re
import runpy

import pytest
import torch
from helpers import LONG_SUITE, ROOT, Function

import qdq

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def get_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_getting_started(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(get_example("docs/getting-started.md", "python"), {})
    assert (tmp_path / "model.qdq/manifest.json").exists()


def test_accuracy(tmp_path, monkeypatch, one_export):
    monkeypatch.chdir(tmp_path)
    exec(get_example("docs/accuracy.md", "python"), {})
    assert (tmp_path / "report.html").exists()


@LONG_SUITE
def test_hugging_face(capsys):
    exec(get_example("docs/hugging-face.md", "python"), {})
    assert "POSITIVE" in capsys.readouterr().out


def test_the_index_of_failures_names_tests():
    text = (ROOT / "test/Failures/README.md").read_text()
    names = re.findall(r"`(test_\w+\.py)::(\w+)`", text)
    assert names
    for file, test in names:
        assert f"def {test}(" in (ROOT / "test/python" / file).read_text()


@pytest.mark.trains
@pytest.mark.parametrize("page", ["training", "formats", "quantizers", "cuda"])
def test_example(page):
    exec(get_example(f"docs/{page}.md", "python"), {})


@pytest.mark.parametrize("page", ["docs/placement.md", "docs/mixed-precision.md"])
def test_devices_and_dtypes(page, tmp_path):
    (tmp_path / "model.py").write_text(get_example(page, "python"))
    names = runpy.run_path(tmp_path / "model.py")
    if "The fault is reported" in (text := (ROOT / page).read_text()):
        assert names["fault"].replace(f"{tmp_path}/", "") in text


def test_embedding(tmp_path, monkeypatch, one_export):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/embedding.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
    assert (tmp_path / "model.onnx").exists()


def test_recipe(tmp_path):
    (tmp_path / "recipe.toml").write_text(get_example("docs/recipes.md", "toml"))
    ffn = torch.nn.ModuleDict({"lin2": torch.nn.Linear(6, 3)})
    model = Function(lambda ffn, x: ffn["lin2"](x), ffn=ffn)
    text = qdq.quantize(model, torch.randn(2, 6), tmp_path / "recipe.toml").mlir()
    assert "lin2.weight.scale : tensor<f32>" in text
    assert "qdq.choose_params %arg0 format(#qdq.int<8, unsigned>) block [1, -1]" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
