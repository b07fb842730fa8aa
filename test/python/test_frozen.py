"""Files that a release has stored. They never change; a new version adds its own."""

import copy
import json
from pathlib import Path

import pytest
import torch
from helpers import assert_same, copy_state, tool
from safetensors.torch import load_file

import qdq

FROZEN = Path(__file__).parent / "frozen"
X = torch.linspace(-2, 3, 36).view(3, 12).cos()
TOKENS = torch.linspace(-2, 3, 160).view(2, 5, 16).cos()
# What the release that wrote each checkpoint computed with it.
OUTPUTS = load_file(FROZEN / "outputs.safetensors")


def build_model():
    layers = torch.nn.Linear(12, 10), torch.nn.ReLU(), torch.nn.Linear(10, 4)
    return qdq.prepare(torch.nn.Sequential(*layers), X).eval()


def predict_by_hand(state):
    """From the checkpoint's numbers, with PyTorch's own fake quantization."""

    def run(name, x):
        def get(role):
            return (state[f"{name}.qdq.linear0_{role}.{key}"] for key in ("scale", "zero_point"))

        x = torch.fake_quantize_per_tensor_affine(x, *get("input"), 0, 255)
        weight = state[f"{name}.weight"]
        weight = torch.fake_quantize_per_channel_affine(weight, *get("weight"), 0, -128, 127)
        return x @ weight.T + state[f"{name}.bias"]

    return run("2", run("0", X).relu())


def test_checkpoint():
    model, state = build_model(), torch.load(FROZEN / "checkpoint.pt")
    model.load_state_dict(state)
    assert_same(dict(model.state_dict()), dict(state))
    torch.testing.assert_close(model(X), predict_by_hand(state))


def prepare_for(name):
    kind, preset = name.split("-")
    if kind == "encoder":
        model, x = torch.nn.TransformerEncoderLayer(16, 2, 64, 0.0, batch_first=True), TOKENS
    else:
        model, x = torch.nn.Sequential(torch.nn.ConvTranspose1d(4, 6, 3, groups=2)), TOKENS[:, :4]
    return qdq.prepare(model, x, preset).eval(), x


@pytest.mark.parametrize("name", OUTPUTS)
def test_checkpoint_of_version_1_brings_its_quantizers(name):
    (model, x), state = prepare_for(name), torch.load(FROZEN / f"{name}.pt")
    qdq.calibrate(model, [x])
    own_state, own_output = copy_state(model), model(x)
    # A copy, and a plain dict, which has no version.
    model = copy.deepcopy(model)
    model.load_state_dict(dict(state))
    assert_same(dict(model.state_dict()), dict(state))
    torch.testing.assert_close(model(x), OUTPUTS[name])
    torch.testing.assert_close(qdq.convert(model, x)(x), OUTPUTS[name])
    qdq.set_epoch(model, 1)
    assert_same(dict(model.state_dict()), dict(state))

    model.load_state_dict(own_state)
    assert_same(model(x), own_output)


def test_pickle():
    model = torch.load(FROZEN / "encoder-w8a8.pickle", weights_only=False)
    torch.testing.assert_close(model(TOKENS), OUTPUTS["encoder-w8a8"])
    qdq.set_epoch(model, 1)
    fresh, _ = prepare_for("encoder-w8a8")
    fresh.load_state_dict(model.state_dict())
    assert_same(fresh(TOKENS), model(TOKENS))


def test_checkpoint_of_a_later_version():
    state = torch.load(FROZEN / "checkpoint.pt")
    state._metadata["0.qdq.linear0_input"]["version"] = 7
    with pytest.raises(qdq.QDQError, match=r"checkpoint version 7, .* up to version 2"):
        build_model().load_state_dict(state)


def test_artifact(tmp_path):
    """It was converted from the checkpoint."""
    old, new = FROZEN / "model.qdq", tmp_path / "model.qdq"
    tool("quant-compile", old / "model.mlirbc", "-o", new)
    expected = predict_by_hand(torch.load(FROZEN / "checkpoint.pt"))
    torch.testing.assert_close(qdq.load(new)(input=X), expected)
    assert_same(*(load_file(each / "weights.safetensors") for each in (new, old)))
    signatures = [json.loads((x / "manifest.json").read_text())["signature"] for x in (new, old)]
    added = {"function": "forward", "hasIndependentSamples": True}
    assert signatures[0]["entries"] == [signatures[1]["entries"][0] | added]
    # The reader accepts the old manifest, and gets as far as the code that is left out.
    with pytest.raises(qdq.QDQError, match=r"cpu-avx2\.so"):
        qdq.load(old)
