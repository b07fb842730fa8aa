"""Training that starts from what quantization chose."""

import copy

import onnxruntime
import pytest
import torch
import transformers
from helpers import LONG_SUITE, assert_same, relative_error, train
from torch import nn

import qdq

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("one_export")]


def build_skewed():
    """Its inputs are correlated, and its second layer gets one huge feature."""
    model = nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
    with torch.no_grad():
        model[0].weight[0] *= 100
        model[1].weight[:, 0] /= 100
    return model, torch.randn(9, 64, 8) @ torch.randn(8, 64) + torch.randn(9, 64, 64) / 4


def build_convolutions():
    layers = nn.Conv2d(8, 16, 3, groups=2), nn.ReLU(), nn.Conv2d(16, 16, 1, bias=False)
    return nn.Sequential(*layers), (torch.randn(9, 4, 8, 7, 7) + 2) * torch.logspace(-2, 1, 8).view(
        8, 1, 1
    )


@pytest.mark.parametrize(
    ("build", "preset"),
    [(build_skewed, "w8a8"), (build_skewed, "w4a16"), (build_convolutions, "w8a8")],
)
def test_it_starts_where_quantization_ends(build, preset, tmp_path):
    plain, (*batches, x) = build()
    expected, exact = qdq.quantize(plain, x, preset, batches)(x), plain(x).detach()
    error = relative_error(expected, exact)
    cold = qdq.prepare(copy.deepcopy(plain), x, preset)
    qdq.calibrate(cold, batches)
    assert relative_error(cold.eval()(x).detach(), exact) > 1.2 * error

    model = qdq.prepare(copy.deepcopy(plain), x, preset, batches)
    for each in model.eval(), qdq.convert(model, x):
        assert relative_error(each(x).detach(), expected) < 0.2 * error
    assert relative_error(model.train()(x).detach(), exact) < 1.1 * error

    train(model, batches, torch.optim.Adam(model.parameters(), 1e-3)).eval()
    assert model(x).square().mean() < exact.square().mean()
    assert relative_error(qdq.convert(model, x)(x), model(x).detach()) < 0.3 * error
    qdq.save_prepared(model, tmp_path)
    assert_same(qdq.load_prepared(tmp_path, build()[0]).eval()(x), model(x))

    qdq.export_onnx(model, x, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (result,) = session.run(None, {session.get_inputs()[0].name: x.numpy()})
    assert relative_error(torch.from_numpy(result), model(x).detach()) < 0.3 * error


@LONG_SUITE
def test_a_language_model_with_a_tied_head():
    rates = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(n_layer=1, n_head=2, n_embd=64, vocab_size=50, **rates)
    plain, (*batches, ids) = (
        transformers.GPT2LMHeadModel(config).eval(),
        torch.randint(50, (5, 4, 12)),
    )
    expected, exact = (
        qdq.quantize(plain, ids, "w4a8", batches)(ids).logits,
        plain(ids).logits.detach(),
    )
    model, limit = qdq.prepare(plain, ids, "w4a8", batches), 0.3 * relative_error(expected, exact)
    assert relative_error(model(ids).logits.detach(), expected) < limit
    model.train()(ids, labels=ids).loss.backward()
    assert all(each.grad.any() for each in model.parameters())
    assert relative_error(qdq.convert(model, ids)(ids).logits, expected) < limit


def test_a_refusal_leaves_the_model_as_it_was(recipe):
    model, (*batches, x) = build_skewed()
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(qdq.QDQError, match="no calibration data"):
        qdq.prepare(model, x, "w4a16", [])
    with pytest.raises(qdq.QDQError, match="smoothing changes other layers too"):
        qdq.prepare(model, x, recipe("activations.smoothing = 0.5"), batches)
    with pytest.raises(qdq.QDQError, match=r"GPTQ .* give qdq\.prepare calibration data"):
        qdq.prepare(model, x, recipe('weights.rounding = "gptq"'))
    assert_same(model.state_dict(), before)
