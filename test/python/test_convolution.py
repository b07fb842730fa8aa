"""Convolutions and batch norm against eager PyTorch."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import Function, run_artifact, tool
from torch import nn

import qdq


def compile_layers(layers, example):
    """One model with all of `layers` side by side, since each compilation takes a second."""
    named = {f"layer{index}": layer for index, layer in enumerate(layers)}
    model = Function(lambda *args: [layer(args[-1]) for layer in args[:-1]], **named).eval()
    fast = qdq.quantize(model, example, recipe=None)
    assert fast.fallbacks == []
    return model, fast


def draw_convolution(chance, rank):
    def draw(low, high):
        return tuple(chance.randint(low, high) for _ in range(rank))

    groups = chance.choice([1, 1, 2, 6])
    options = {
        "in_channels": 6,
        "out_channels": groups * chance.choice([1, 1, 3, 19]),
        "kernel_size": draw(1, 3),
        "stride": draw(1, 3),
        "padding": draw(0, 2),
        "dilation": draw(1, 2),
        "groups": groups,
        "bias": chance.random() < 0.5,
    }
    if chance.random() < 0.6:
        return getattr(nn, f"Conv{rank}d")(**options)
    extra = tuple(chance.randrange(stride) for stride in options["stride"])
    return getattr(nn, f"ConvTranspose{rank}d")(**options, output_padding=extra)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_convolutions(rank):
    chance = random.Random(rank)
    layers = [draw_convolution(chance, rank) for _ in range(8)]
    model, fast = compile_layers(layers, torch.randn(2, 6, *(11, 12, 13)[:rank]))
    for batch, sizes in [(3, (23, 11, 12)), (1, (11, 14, 11))]:
        x = torch.randn(batch, 6, *sizes[:rank])
        torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_named_padding_without_a_batch():
    layers = [nn.Conv2d(3, 4, (2, 3), padding=mode, dilation=(3, 1)) for mode in ("same", "valid")]
    model, fast = compile_layers(layers, torch.randn(3, 8, 9))
    x = torch.randn(3, 12, 7)
    torch.testing.assert_close(fast(x), model(x))


def trained(norm):
    for _ in range(3):
        norm(torch.randn(4, 5, 3, 3) * 3 + 1)
    for parameter in norm.parameters():
        parameter.normal_()
    return norm


def test_batch_norm():
    options = [{}, {"affine": False, "eps": 0.5}, {"track_running_stats": False}]
    layers = [trained(nn.BatchNorm2d(5, **each)) for each in options]
    model, fast = compile_layers(layers, torch.randn(2, 5, 4, 3))
    x = torch.randn(3, 5, 7, 18)
    torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_decomposed_operators(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 5, 3, 2), trained(nn.BatchNorm2d(5))).eval()
    x = torch.randn(2, 3, 9, 8)
    torch.export.save(torch.export.export(model, (x,)).run_decompositions(), tmp_path / "m.pt2")
    tool("quant-import", tmp_path / "m.pt2", "-o", tmp_path / "m.mlir")
    assert "_native_batch_norm_legit_no_training" in (tmp_path / "m.mlir").read_text()
    tool("quant-compile", tmp_path / "m.mlir", "-o", tmp_path / "m.qdq")
    torch.testing.assert_close(run_artifact(tmp_path / "m.qdq", {"input": x})[0], model(x))


def test_sums_of_16_bit_convolutions_are_f32():
    x = torch.ones(1, 1024, 3, dtype=torch.bfloat16)
    weight = torch.ones_like(x)
    fast = qdq.quantize(Function(lambda x: F.conv1d(x, weight)), x, recipe=None)
    assert fast(x).tolist() == [[[3072]]]
