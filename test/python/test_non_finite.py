"""NaN and infinity never become ordinary numbers in a quantized layer."""

import copy
import math

import pytest
import torch
from helpers import Function, assert_same, stated
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


def assert_only_row_is_nan(fast, x, place, row):
    clean = fast(x)
    assert clean.isfinite().all()
    clean[row] = math.nan
    for bad in (math.nan, math.inf, -math.inf):
        spoiled = x.clone()
        spoiled[place] = bad
        assert_same(fast(spoiled), clean)


@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic", "w4a8", "fp8", "fp8-dynamic"])
def test_linear_layers(preset):
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 64), nn.Linear(64, 64))
    x = torch.randn(2, 9, 64)
    fast = qdq.quantize(model, x, preset, [x])
    for each in (fast, copy.copy(fast).cuda()):
        assert_only_row_is_nan(each, x, (1, 4, 7), (1, 4))


@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic"])
def test_convolutions(preset):
    def network(stem, body, last, x):
        x = torch.max_pool2d(stem(x).relu(), 2)
        return last((body(x) + x).relu())

    layers = {"stem": nn.Conv2d(3, 8, 3), "body": nn.Conv2d(8, 8, 1), "last": nn.Conv2d(8, 4, 3)}
    x = torch.randn(3, 3, 10, 10)
    fast = qdq.quantize(Function(network, **layers), x, stated(preset), [x])
    for each in (fast, copy.copy(fast).cuda()):
        assert_only_row_is_nan(each, x, (1, 2, 4, 4), 1)


def test_both_factors_of_a_product():
    x, y = torch.randn(2, 5, 8), torch.randn(2, 8, 6)
    fast = qdq.quantize(Function(torch.matmul), (x, y), stated("w8a8"), [(x, y)])
    assert_only_row_is_nan(lambda x: fast(x, y), x, (1, 2, 3), (1, 2))
    assert_only_row_is_nan(lambda y: fast(x, y), y, (0, 2, 3), (0, slice(None), 3))


def test_nan_that_arises_between_layers():
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 3)
    nn.init.eye_(first.weight)
    model = Function(lambda first, second, x: second(first(x).sqrt()), first=first, second=second)
    x = torch.rand(6, 4) + 1
    fast = qdq.quantize(model, x, stated("w8a8"), [torch.cat([x, -x])])
    x[2, 1] = -1
    assert_same(fast(x).isnan(), model(x).isnan())


def test_a_quantizer_that_no_layer_reads_keeps_nan():
    model = qdq.nn.FixedPoint(1, 2, 3).eval()
    x = torch.tensor([[0.3, math.nan, math.inf]])
    fast = qdq.quantize(model, x, None)
    assert_same(fast(x), torch.tensor([[0.25, math.nan, 3.875]]))


@pytest.mark.parametrize(
    "name", ["mxfp4", "mxfp8", "mxint8", "block<int, 8, 8>", "binary", "ternary"]
)
def test_a_block_with_its_own_scale_becomes_nan(name):
    x = torch.randn(4, 16)
    expected = qdq.fake_quant(x, name)
    x[0, 3], x[1, 0], x[2, 15] = math.inf, -math.inf, math.nan
    expected[:3] = math.nan
    assert_same(qdq.fake_quant(x, name), expected)
