"""Reports, dry runs and budgets."""

import copy
import html.parser
import os
import tomllib
from pathlib import Path

import pytest
import references
import torch
from helpers import Attention, Function, assert_same, mlp, relative_error, stated, train
from safetensors.torch import save_file
from torch import nn

import qdq
from qdq._cli import main

pytestmark = pytest.mark.usefixtures("one_export")
ODD_NAME = '<img src=x onerror="f()"> [a]*{b,c};\\ \x1b&amp;'


def build_outlier_model(name="bad"):
    """Six layers. One gets a feature that is huge, and gives it little weight."""
    model = nn.Sequential()
    for each in ("a", "b", "c", name, "e", "f"):
        model.add_module(each, nn.Linear(32, 32, bias=False))
        nn.init.orthogonal_(model[-1].weight)
    model[2].weight[0] *= 100
    model[3].weight[:, 0] /= 100
    return model


def test_each_figure_is_that_of_the_same_model_in_pytorch():
    model, seen, x = mlp(), torch.randn(40, 24), torch.randn(60, 24) * 1.3
    first, last = model[0], model[2]

    def run(layer, x, seen):
        rounded = references.uint8(x, seen.min(), seen.max())
        return rounded @ references.integers(layer.weight, 8, 999).T + layer.bias

    hidden, y = model[:2](seen), model(x)
    early = run(first, x, seen)
    late, both = run(last, model[:2](x), hidden), run(last, early.relu(), hidden)
    found = qdq.report(model, qdq.quantize(model, x, stated("w8a8"), [seen]), iter(x.split(20)))
    own = relative_error(early, first(x))
    expected = [
        (own, own, relative_error(model[1:](early), y)),
        (relative_error(late, y), relative_error(both, y), relative_error(late, y)),
    ]
    for layer, errors in zip(found.layers, expected, strict=True):
        assert (layer.alone, layer.accumulated, layer.effect) == pytest.approx(errors, rel=0.01)
        assert (layer.weights, layer.activations, layer.device) == ("int8", "uint8", "cpu")
        assert layer.seconds > 0
    assert found.error == pytest.approx(relative_error(both, y), rel=0.01)
    step = (seen.max() - seen.min()) / 255
    is_clipped = (references.uint8(x, seen.min(), seen.max()) - x).abs() > step / 2
    assert found.layers[0].clipped == pytest.approx(is_clipped.double().mean()) != 0
    assert (found.layers[0].bytes, found.layers[0].float_bytes) == (70 * 28, 70 * 24 * 4)


def test_the_layer_with_outliers_ranks_first_and_its_name_stays_text(tmp_path):
    model, x = build_outlier_model(ODD_NAME), torch.randn(64, 32)
    qdq.quantize(model, x, stated("w8a8"), [x]).save(tmp_path / "model")
    found = qdq.report(model, qdq.load(tmp_path / "model"), [torch.randn(64, 32) / 2])
    assert found.ranked[0].module == ODD_NAME
    assert found.ranked[0].effect > 5 * found.ranked[1].effect
    shown = ODD_NAME.replace("\x1b", r"\x1b") + ".linear0"
    assert str(found).splitlines()[1].startswith(shown)

    found.save(tmp_path / "page.html")
    tags, texts, links = set(), set(), []
    page = html.parser.HTMLParser()
    page.handle_data = texts.add
    page.handle_starttag = lambda tag, attrs: (tags.add(tag), links.append(dict(attrs).get("href")))
    page.feed((tmp_path / "page.html").read_text())
    assert shown in texts and "svg" in tags and not tags & {"img", "script", "link"}
    assert all(each.startswith("#") for each in links if each)


def test_a_report_on_attention_convolutions_and_a_gpu(recipe):
    layers = {"conv": nn.Conv1d(3, 6, 3), "first": Attention(), "second": Attention()}
    model = Function(lambda conv, first, second, x: second(first(conv(x))), **layers)
    x = torch.randn(4, 3, 10)
    path = recipe('activations = "uint8"\n[[rule]]\nmodule = "layers.second"\nskip = true')
    fast = qdq.quantize(model, x, path, [x], device="cuda")
    found = qdq.report(model, fast, [x])
    assert found.error == pytest.approx(relative_error(fast(x), model(x)), rel=1e-3)
    assert sorted(each.kind for each in found.ranked) == ["conv", *["linear"] * 4, *["matmul"] * 2]
    assert all(each.effect > 0 and each.clipped < 0.05 for each in found.ranked)
    assert {each.device for each in found.layers} == {"cuda:0"}
    skipped = [each for each in found.layers if each.status == "skipped"]
    assert {each.note for each in skipped} == {"line 2 of the recipe skips it"}
    assert len(skipped) == 5 and all(each.alone < 1e-6 < each.accumulated for each in skipped)


@pytest.mark.trains
def test_a_report_on_a_trained_model():
    plain, x = mlp(), torch.randn(16, 24)
    model = train(qdq.prepare(copy.deepcopy(plain).train(), x), [x] * 2).eval()
    plain.load_state_dict(model.state_dict(), strict=False)
    fast = qdq.convert(model, x)
    expected = relative_error(fast(x), plain(x).detach())
    assert qdq.report(model, fast, [x]).error == pytest.approx(expected, rel=1e-3)


def test_a_report_refuses_what_it_cannot_compare():
    model, x = mlp(), torch.randn(4, 24)
    fast = qdq.quantize(model, x, "w8a16")
    for arguments, message in [
        ((model, model, [x]), "fast must be a compiled model"),
        ((model, fast, []), "no batches"),
        ((model, fast, [x, x[:, :5]]), "batch 1"),
        ((nn.Sequential(nn.ReLU(), *model), fast, [x]), "made from another model"),
        ((mlp(hidden=9), fast, [x]), "was it made from this model"),
    ]:
        with pytest.raises(qdq.QDQError, match=message):
            qdq.report(*arguments)


def test_a_dry_run_says_what_is_quantized_skipped_or_refused(recipe):
    def forward(kept, skipped, broken, wide, both, x):
        return both(kept(x), skipped(x)), broken(x), wide(x.double())

    layers = {name: nn.Linear(8, 8) for name in ("kept", "skipped", "broken")}
    model = Function(forward, **layers, wide=nn.Linear(8, 8).double(), both=nn.Bilinear(8, 8, 2))
    layers["broken"].weight[0, 0] = torch.nan
    text = 'weights.rounding = "gptq"\n[[rule]]\nmodule = "layers.skipped"\nskip = true'
    found = qdq.dry_run(model, torch.ones(2, 8), recipe(text))
    notes = {each.module[7:]: (each.status, each.note) for each in found.layers}
    assert notes["kept"] == ("quantized", "calibration: gptq")
    assert notes["skipped"] == ("skipped", "line 2 of the recipe skips it")
    assert notes["broken"] == (
        "refused",
        "its weight holds NaN or infinity, so compiling will fail",
    )
    assert notes["wide"] == ("refused", "quantizers take only f32, bf16 and f16")
    assert notes["both"][0] == "refused"
    assert found.error is None and "Effect" not in str(found)


def test_a_budget_widens_the_layer_with_outliers_and_no_other(tmp_path):
    model, (seen, x) = build_outlier_model(ODD_NAME), torch.randn(2, 64, 32)
    found = qdq.meet_budget(model, x, stated("w8a8"), iter([seen, x]), limit=0.04, batches=[x])
    assert found.widened == {f"{ODD_NAME}.linear0": "float"}
    assert found.value == pytest.approx(relative_error(found.model(x), model(x)), rel=1e-3)
    assert found.value < 0.04
    found.save_recipe(tmp_path / "found.toml")
    assert_same(qdq.quantize(model, x, tmp_path / "found.toml", [seen, x])(x), found.model(x))


def test_a_budget_takes_a_metric_and_prefers_8_bits(recipe):
    model, x = mlp(32, 32, 32), torch.randn(64, 32)
    model[0].weight[:, 0], x[:, 0] = 3, 0
    path = recipe('\ufeff# mine\r\nbase = "w4a16"')

    def search(limit):
        def metric(fast):
            return (fast(x) - model(x)).abs().max()

        return qdq.meet_budget(model, x, path, limit=limit, batches=[x], metric=metric)

    found = search(0.12)
    assert found.widened == {"0.linear0": "8 bits"} and found.recipe.startswith("# mine")
    assert search(100).widened == {}
    with pytest.raises(qdq.QDQError, match="no recipe meets the limit of -1: with every layer"):
        search(-1)


@pytest.mark.parametrize(
    ("given", "bits"), [("W8A16", 8), ("./W8A16", 4), (Path("./W8A16"), 4), ("a pipe", 4)]
)
def test_a_budget_keeps_the_recipe_that_it_measured(given, bits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = 'base = "w4a16"\nweights = "int4"\n'
    Path("W8A16").write_text(text)
    reader, writer = os.pipe()
    with os.fdopen(writer, "w") as pipe:
        pipe.write(text)
    model, x = nn.Linear(128, 8), torch.randn(4, 128)
    with os.fdopen(reader):
        given = f"/dev/fd/{reader}" if given == "a pipe" else given
        found = qdq.meet_budget(model, x, given, limit=1, batches=[x], metric=lambda _: 0)
    assert f'"int{bits}"' in found.model.recipe
    assert found.recipe == (text if bits == 4 else 'base = "W8A16"\n')


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(64, 32)
    torch.export.save(torch.export.export(build_outlier_model(), (x,)), "model.pt2")
    save_file({"input": x}, "x.safetensors")

    def run(command):
        assert main(command.split()) == 0
        return capsys.readouterr().out

    assert "Layers: 6 quantized" in run("quantize model.pt2 --dry-run")
    (tmp_path / "static.toml").write_text(stated("w8a8").read_text())
    options = "--recipe static.toml --calibration x.safetensors"
    assert "on the calibration data: error " in run(f"quantize model.pt2 {options} -o model.qdq")
    table = run("report model.pt2 model.qdq --inputs x.safetensors --html page.html")
    assert table.splitlines()[1].startswith("bad.linear0")
    assert "<td>bad.linear0</td>" in (tmp_path / "page.html").read_text()
    run(f"budget model.pt2 {options} --limit 0.04 -o found.toml")
    rules = tomllib.loads((tmp_path / "found.toml").read_text())["rule"]
    assert rules == [{"pattern": "bad", "op": "linear", "skip": True}]
