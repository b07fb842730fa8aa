"""Mixed precision and 16-bit models, against eager PyTorch."""

import pytest
import torch
from helpers import Function, mlp, stated
from torch import nn

import qdq

DTYPES = [torch.bfloat16, torch.float16]


def run_under(dtype, model, *args):
    # The cache would hand a nested region the weights in the outer one's dtype.
    with torch.autocast("cpu", dtype, cache_enabled=False):
        return model(*args)


def assert_within_ulps(result, expected, ulps=2):
    """QDQ rounds a product after its bias, and PyTorch's kernels round elsewhere too."""
    for ours, theirs in zip(result, expected, strict=True):
        bound = ulps * torch.finfo(ours.dtype).eps * theirs.abs().max().item()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=bound)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Conv1d(4, 32, 3, padding=1)
        self.norm = nn.LayerNorm(32)
        self.project = nn.Linear(32, 96)

    def forward(self, x):
        hidden = self.embed(x).mT
        mixed = nn.functional.scaled_dot_product_attention(
            *self.project(self.norm(hidden)).chunk(3, -1)
        )
        return mixed, mixed.to(hidden.dtype).softmax(-1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_float_model_matches_autocast(dtype):
    model = Block()
    fast = qdq.quantize(model, torch.randn(2, 4, 9), recipe=None, autocast=dtype)
    assert fast.fallbacks == []
    x = torch.randn(3, 4, 21)
    assert_within_ulps(fast(x), run_under(dtype, model, x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("recipe", ["w8a8", "w8a8-dynamic"])
def test_quantized_under_autocast(dtype, recipe):
    model, x = mlp(), torch.randn(40, 24)
    fast = qdq.quantize(model, x, recipe, [x], autocast=dtype)
    torch.testing.assert_close(fast(x), run_under(dtype, model, x), rtol=0, atol=0.03)
    assert '"0.weight.scale" : tensor<70x1xf32>' in fast.mlir()


@pytest.mark.parametrize("is_stated", [False, True])
def test_nothing_is_rounded_between_quantized_layers(is_stated):
    """A preset gets no data here, since it would see other activations under autocast."""
    model, x = mlp(), torch.randn(40, 24)
    options = (stated("w8a8"), [x]) if is_stated else ()
    plain = qdq.quantize(model, x, *options)
    mixed = qdq.quantize(model, x, *options, autocast=torch.bfloat16)
    assert torch.equal(mixed(x), plain(x).bfloat16())


@pytest.mark.parametrize("dtype", DTYPES)
def test_quantized_16_bit_model(dtype):
    model, x = mlp().to(dtype), torch.randn(40, 24).to(dtype)
    fast = qdq.quantize(model, x, "w8a8", [x])
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0.03)


def test_attention_scores_beyond_the_range_of_f16():
    x = torch.randn(1, 5, 64).half() * 100
    model = Function(lambda x: nn.functional.scaled_dot_product_attention(x, x, x))
    assert_within_ulps([qdq.quantize(model, x, recipe=None)(x)], [model(x)])


def regions(layer, x):
    outer = layer(x)
    with torch.autocast("cpu", enabled=False):
        exact = layer(x)
        with torch.autocast("cpu", torch.float16):
            inner = layer(x)
    return outer, exact, inner


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
@pytest.mark.parametrize("in_place", [False, True])
def test_nested_regions(dtype, in_place):
    def function(layer, x):
        return regions(layer, x.clone().relu_() if in_place else x)

    model, x = Function(function, layer=nn.Linear(8, 8)), torch.randn(3, 8)
    fast = qdq.quantize(model, x, recipe=None, autocast=dtype)
    assert_within_ulps(fast(x), run_under(dtype, model, x) if dtype else model(x))


def test_the_callers_autocast_is_not_compiled():
    model, x = mlp(), torch.randn(2, 24)
    with torch.autocast("cpu"):
        fast = qdq.quantize(model, x, recipe=None)
        assert torch.is_autocast_enabled("cpu") and not torch.is_autocast_enabled("cuda")
    torch.testing.assert_close(fast(x), model(x))


class LookupFreeQuantizer(nn.Module):
    """It works in f32, inside a model that was cast to bf16."""

    def __init__(self):
        super().__init__()
        self.register_buffer("codebook", torch.randn(4, 16))
        self.project_out = nn.Linear(4, 8)

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            x = x.float()
            distances = x @ self.codebook
        return self.project_out(torch.where(x > 0, 1.0, -1.0)), distances


def test_f32_quantizer_in_a_bf16_model():
    model, x = LookupFreeQuantizer().bfloat16(), torch.randn(5, 4).bfloat16()
    with pytest.raises(RuntimeError, match="same dtype"):
        model(x)
    with pytest.raises(qdq.QDQError, match=r"'aten.matmul' needs one dtype, but has f32 and bf16"):
        qdq.quantize(model, x, recipe=None)

    fast = qdq.quantize(model, x, recipe=None, autocast=torch.bfloat16)
    expected = model.project_out(x.sign()), x.float() @ model.codebook.float()
    assert_within_ulps(fast(x), expected)
