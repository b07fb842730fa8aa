"""Operators without a lowering, by PyTorch's decompositions; and whole architectures."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import Function, compile_float, train
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


def get_error(actual, expected):
    return (actual - expected).norm() / expected.norm()


def test_functions_match_eager_on_other_sizes():
    def function(x, y):
        picks = y[0, 0, :3].argsort()
        return {
            "activations": F.hardswish(x) + F.mish(x) + F.hardsigmoid(x) + F.prelu(x, y[0, 0, :1]),
            "in place": F.hardswish(x * 3, inplace=True),
            "glu": F.glu(x),
            "norms": (F.normalize(x, dim=1), x.logsumexp(-1), F.cosine_similarity(x, y)),
            "einsum": torch.einsum("bld,bmd->bml", x, y),
            "shuffle": F.pixel_shuffle(x.unflatten(2, (4, 1, 2)), 2),
            "windows": F.unfold(x[None], (1, 3)),
            "copies": (x.repeat_interleave(2, 1), x.index_add(2, picks, y[..., :3])),
            "made": (torch.eye(x.size(1)), torch.linspace(0, 1, 9)),
        }

    fast = compile_float(function, *torch.randn(2, 2, 7, 8))
    assert fast.fallbacks == []
    x, y = torch.randn(2, 3, 19, 8)
    torch.testing.assert_close(fast(x, y), function(x, y))


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 8, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 16, batch_first=True)
        layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1)
        self.weight = nn.Parameter(torch.randn(16, 5))

    def forward(self, x):
        return torch.einsum("bld,dc->blc", self.encoder(self.gru(self.lstm(x)[0])[0]), self.weight)


def test_products_of_decomposed_layers_are_quantized():
    model, x = Layers().eval(), torch.randn(64, 2, 8)
    fast = qdq.quantize(model, x, "w8a8", [x])
    assert fast.fallbacks == []
    assert get_error(fast(x[:5]), model(x[:5])) < 0.05
    floats = [line for line in fast.mlir().splitlines() if "qdq.global" in line and "f32" in line]
    assert not [line for line in floats if "x8xf32" in line or "x16xf32" in line or "16x5x" in line]
    assert 'qdq.module = "gru"' in fast.mlir()


def test_an_operator_stays_whole_if_a_part_has_no_lowering():
    with pytest.warns(qdq.QDQWarning, match="'aten.mvlgamma.default'"):
        fast = compile_float(lambda x: x.mvlgamma(2), torch.ones(3))
    x = torch.rand(5) + 1
    torch.testing.assert_close(fast(x), x.mvlgamma(2))


def test_a_decomposed_operator_keeps_its_own_autocast_policy():
    model = Function(lambda act, x: (act(x), F.mse_loss(x.bfloat16(), x)), act=nn.PReLU())
    x = torch.randn(3, 5)
    fast = qdq.quantize(model, x, None, autocast=torch.bfloat16)
    assert fast.fallbacks == []
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(fast(x), model(x))


@pytest.mark.trains
def test_a_trained_model_converts():
    model = nn.Sequential(nn.Linear(6, 16), nn.Hardswish(inplace=True), nn.GLU(), nn.Linear(8, 3))
    x = torch.randn(9, 6)
    train(qdq.prepare(model, x), [x, x]).eval()
    fast = qdq.convert(model, x)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(x), model(x))


SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ARCHITECTURES = {
    "roberta": SMALL | {"intermediate_size": 24, "vocab_size": 50},
    "bloom": SMALL
    | {
        "vocab_size": 50,
    },
    "whisper": SMALL
    | {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 8}
    | {"decoder_ffn_dim": 8, "vocab_size": 50, "pad_token_id": 0, "max_source_positions": 4},
    "dinov2": SMALL | {"image_size": 24, "patch_size": 4},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures(name):
    config = transformers.AutoConfig.for_model(name, use_cache=False, **ARCHITECTURES[name])
    model = transformers.AutoModel.from_config(config).eval()

    def draw(batch, length):
        ids = torch.randint(50, (batch, length))
        if name == "whisper":
            return {"input_features": torch.randn(batch, 80, 8), "decoder_input_ids": ids}
        if name == "dinov2":
            return {"pixel_values": torch.randn(batch, 3, 4 * length, 16)}
        return {"input_ids": ids}

    fast = qdq.quantize(model, draw(2, 5), "w8a8", [draw(16, 8)])
    assert fast.fallbacks == []
    x = draw(3, 7)
    assert get_error(fast(**x)[0], model(**x)[0]) < 0.03
