"""`torch.cond` and recurrent layers, which become branches and loops, against eager PyTorch."""

import pytest
import torch
from helpers import Function, compile_float, relative_error, run_artifact, tool, train
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.left, self.right = (nn.Linear(32, 32) for _ in range(3))

    def forward(self, x):
        hidden = self.first(x)
        return torch.cond(x.sum() > 0, self.left, lambda h: self.right(h).relu(), (hidden,))


def draw_both_signs(rows):
    x = torch.randn(rows, 32) + 1
    return x, -x


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("recipe", [None, "w8a8", "w8a8-dynamic", "w4a16"])
def test_a_branch_is_chosen_at_each_call(recipe, device):
    model, batches = Gated().eval(), [*draw_both_signs(64), *draw_both_signs(64)]
    fast = qdq.quantize(model, batches[0], recipe, batches, device=device)
    assert fast.fallbacks == [] and "scf.if" in fast.mlir()
    bound = {None: 1e-5, "w4a16": 0.15}.get(recipe, 0.03)
    for x in draw_both_signs(5):
        assert relative_error(fast(x).cpu(), model(x)) < bound


def test_the_layers_of_both_branches_are_quantized():
    model, batches = Gated().eval(), draw_both_signs(64)
    report = qdq.report(model, qdq.quantize(model, batches[0], "w8a8", batches), draw_both_signs(9))
    assert [layer.module for layer in report.layers] == ["first", "left", "right"]
    assert all(layer.weights == "int8" and layer.alone < 0.02 for layer in report.layers)


def test_a_branch_that_no_batch_takes_is_still_right():
    model, (taken, other) = Gated().eval(), draw_both_signs(64)
    fast = qdq.quantize(model, taken, "w8a8", [taken])
    assert relative_error(fast(other), model(other)) < 0.03


def test_nested_branches_on_sizes_and_values_with_several_results():
    def function(x, y):
        def inner(x, y):
            return torch.cond(y.max() > 1, lambda x: (x.sin(), x + 1), lambda x: (x * 2, -x), (x,))

        return torch.cond(x.size(0) > 4, inner, lambda x, y: (x + y, x - y), (x, y))

    fast = compile_float(function, torch.randn(6, 3), torch.randn(3))
    for rows, top in [(3, 0.0), (7, 0.0), (7, 2.0)]:
        inputs = torch.randn(rows, 3), torch.full((3,), top)
        torch.testing.assert_close(fast(*inputs), function(*inputs))


def test_a_model_with_a_branch_may_keep_a_record_but_no_state():
    class Recording(Gated):
        def forward(self, x):
            self.last = super().forward(x)
            return self.last

    class Summing(Gated):
        total = 0

        def forward(self, x):
            self.total = self.total + super().forward(x).sum()
            return x + self.total

    model, (x, other) = Recording().eval(), draw_both_signs(4)
    torch.testing.assert_close(qdq.quantize(model, x, None)(other), model(other))
    with pytest.raises(qdq.QDQError, match="keeps no state"):
        qdq.quantize(Summing(), x, None)


def test_a_saved_branch_imports(tmp_path):
    model, (x, other) = Gated().eval(), draw_both_signs(4)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    tool("quant-import", tmp_path / "model.pt2", "-o", tmp_path / "model.mlir")
    tool("quant-compile", tmp_path / "model.mlir", "-o", tmp_path / "model.qdq")
    for each in (x, other):
        (out,) = run_artifact(tmp_path / "model.qdq", {"x": each})
        torch.testing.assert_close(out, model(each))


LAYERS = {
    "lstm": lambda: nn.LSTM(12, 16, 2, batch_first=True, bidirectional=True),
    "projected": lambda: nn.LSTM(12, 16, proj_size=8, bias=False, batch_first=True),
    "gru": lambda: nn.GRU(12, 16, 2, batch_first=True),
    "tanh": lambda: nn.RNN(12, 16, batch_first=True, bidirectional=True),
    "relu": lambda: nn.RNN(12, 16, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_recurrent_layer_takes_any_length(kind, tmp_path):
    layer = LAYERS[kind]().eval()
    qdq.quantize(layer, torch.randn(3, 5, 12), None).save(tmp_path / "model.qdq")
    fast = qdq.load(tmp_path / "model.qdq")
    assert fast.fallbacks == []
    for sizes in [(2, 2), (4, 9), (3, 70)]:
        x = torch.randn(*sizes, 12)
        torch.testing.assert_close(fast(x), layer(x))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("recipe", ["w8a8", "w8a8-dynamic"])
def test_a_quantized_lstm_takes_any_length_and_a_state(recipe, device):
    layer = nn.LSTM(24, 32, batch_first=True).eval()
    model = Function(lambda layer, x, h, c: layer(x, (h, c))[0], layer=layer)

    def draw(batch, length):
        return torch.randn(batch, length, 24), *torch.randn(2, 1, batch, 32).tanh()

    fast = qdq.quantize(model, draw(4, 6), recipe, [draw(8, 20), draw(8, 9)], device=device)
    assert fast.mlir().count("arith.muli") >= 2
    for length in (2, 11, 40):
        inputs = draw(3, length)
        assert relative_error(fast(*inputs).cpu(), model(*inputs)) < 0.03


def test_the_report_has_both_layers_of_a_recurrent_one():
    model, x = Function(lambda gru, x: gru(x)[0], gru=nn.GRU(24, 32)), torch.randn(10, 4, 24)
    report = qdq.report(model, qdq.quantize(model, x, "w8a8", [x]), [torch.randn(7, 4, 24)])
    assert [layer.status for layer in report.layers] == ["quantized"] * 2
    assert all(0 < layer.alone < 0.03 for layer in report.layers)


def test_a_recurrent_layer_under_autocast():
    layer, x = nn.GRU(12, 16).eval(), torch.randn(5, 3, 12)
    with torch.autocast("cpu", torch.bfloat16):
        fast, longer = qdq.quantize(layer, x, None), torch.randn(9, 3, 12)
        torch.testing.assert_close(fast(longer), layer(longer), rtol=0, atol=0.03)


def test_a_saved_lstm_imports(tmp_path):
    model, x = Function(lambda lstm, x: lstm(x)[0], lstm=nn.LSTM(4, 6)), torch.randn(5, 3, 4)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    tool("quant-import", tmp_path / "model.pt2", "-o", tmp_path / "model.mlir")
    tool("quant-compile", tmp_path / "model.mlir", "-o", tmp_path / "model.qdq")
    torch.testing.assert_close(run_artifact(tmp_path / "model.qdq", {"args_0": x})[0], model(x))


@pytest.mark.trains
def test_a_trained_recurrent_layer_converts_to_a_loop():
    layers = {"gru": nn.GRU(32, 8), "head": nn.Linear(8, 4)}
    model, x = Function(lambda gru, head, x: head(gru(x)[0]), **layers), torch.randn(16, 3, 32)
    prepared = qdq.prepare(model, x, "w8a8")
    fast = qdq.convert(train(prepared, [x] * 3).eval(), x)
    assert relative_error(fast(x[:9]), prepared(x[:9]).detach()) < 0.02


def test_training_refuses_a_layer_in_a_branch():
    # The second is how PyTorch 2.11 fails.
    with pytest.raises(qdq.QDQError, match=r"a layer that torch\.cond calls|node cond in graph"):
        qdq.prepare(Gated(), torch.randn(4, 32), "w8a8")
