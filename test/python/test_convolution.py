"""Convolutions, pooling and batch norm against eager PyTorch."""

import copy
import math
import random

import pytest
import references
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, relative_error, run_artifact, tool
from torch import nn

import qdq


def compile_layers(layers, example, recipe=None):
    """One model with all of `layers` side by side, since each compilation takes a second."""
    named = {f"layer{index}": layer for index, layer in enumerate(layers)}
    model = Function(lambda *args: [layer(args[-1]) for layer in args[:-1]], **named).eval()
    fast = qdq.quantize(model, example, recipe, [example])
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


def simulate(layer, x, bits, is_dynamic):
    """Asymmetric on both sides, by PyTorch's operators, with the sums in f64."""

    def round_along(x, axis, lo):
        rows = x.transpose(0, axis).flatten(1) if axis is not None else x.reshape(1, -1)
        low, high, hi = rows.amin(1).clamp(max=0), rows.amax(1).clamp(min=0), lo + 2**bits - 1
        scale = (high - low) / (hi - lo)
        zero = (lo - (low / scale).round()).int()
        if axis is None:
            return torch.fake_quantize_per_tensor_affine(x, scale, zero, lo, hi)
        return torch.fake_quantize_per_channel_affine(x, scale, zero, axis, lo, hi)

    wide = copy.deepcopy(layer).double()
    for group in wide.weight.chunk(layer.groups):
        group.copy_(round_along(group.float(), int(layer.transposed), -(2 ** (bits - 1))))
    return wide(round_along(x, 0 if is_dynamic else None, 0).double()).float()


@pytest.mark.parametrize(
    ("rank", "bits", "is_dynamic"), [(1, 8, True), (2, 8, False), (2, 3, True), (3, 2, False)]
)
def test_quantized_convolutions(rank, bits, is_dynamic, recipe):
    chance = random.Random(rank + bits)
    layers = [draw_convolution(chance, rank) for _ in range(4)]
    layers.append(getattr(nn, f"Conv{rank}d")(6, 6, 2, padding=1, groups=6))
    path = recipe(
        f'weights = {{ format = "int{bits}", symmetric = false }}\n[activations]\n'
        f'format = "uint{bits}"\nrange = "{"dynamic" if is_dynamic else "calibrated"}"'
    )
    x = torch.randn(3, 6, *(11, 12, 13)[:rank]) + 0.5
    _, fast = compile_layers(layers, x, path)
    assert "qdq.dequantize" not in fast.mlir()
    expected = [simulate(layer, x, bits, is_dynamic) for layer in layers]
    torch.testing.assert_close(fast(x), expected)


@pytest.mark.parametrize(
    ("shape", "outputs", "device"),
    [
        ((3, 20, 5, 7), 9, "cpu"),
        ((20, 5, 7), 9, "cpu"),
        ((2, 1, 11), 1, "cpu"),
        ((2, 20, 5, 7), 9, "cuda"),
    ],
)
def test_a_pointwise_convolution_has_a_range_for_each_pixel(shape, outputs, device, recipe):
    rank, axis = (1, 1) if outputs == 1 else (2, len(shape) - 3)
    layer = getattr(nn, f"Conv{rank}d")(shape[axis], outputs, 1)
    x = torch.randn(shape) * torch.rand(shape[-1]) ** 4
    path = recipe('weights = "int8"\nactivations.range = "pixel"')
    fast = qdq.quantize(layer, x, path, device=device)
    assert "qdq.dequantize" not in fast.mlir()

    def simulate_pixels(x):
        rounded = references.uint8(x, x.amin(axis, keepdim=True), x.amax(axis, keepdim=True))
        weight = references.integers(layer.weight.flatten(1), 8, shape[axis])
        return F.linear(rounded.movedim(axis, -1), weight, layer.bias).movedim(-1, axis)

    for each in x, x[..., 1:4]:
        torch.testing.assert_close(fast(each).cpu(), simulate_pixels(each))
    torch.testing.assert_close(qdq.prepare(layer, x, path).eval()(x), simulate_pixels(x))


def test_a_preset_keeps_dim_pixels_beside_bright_ones(recipe):
    layer, x = nn.Conv2d(48, 16, 1, bias=False), torch.randn(2, 48, 6, 6)
    x[..., 0] *= 1000
    fast = qdq.quantize(layer, x, "w8a8-dynamic")
    assert relative_error(fast(x)[..., 1:], layer(x)[..., 1:]) < 0.02
    assert_same(qdq.quantize(layer, x, recipe(fast.recipe))(x), fast(x))
    x[1, 7, 2, 3] = math.nan
    assert fast(x).isnan().equal(layer(x).isnan())


def test_a_quantized_convolution_without_a_batch():
    layer, x = nn.Conv2d(3, 4, 3, padding=1), torch.randn(3, 8, 9)
    fast = qdq.quantize(layer, x, "w8a8-dynamic")
    assert_same(fast(x), qdq.quantize(layer, x[None], "w8a8-dynamic")(x[None])[0])


def draw_pooling(chance, rank):
    def draw(low, high):
        return tuple(chance.randint(low, high) for _ in range(rank))

    kind = chance.choice(["Max", "Max", "Avg", "Avg", "AdaptiveAvg", "AdaptiveMax"])
    if kind.startswith("Adaptive"):
        return getattr(nn, f"{kind}Pool{rank}d")(draw(1, 5))
    kernel = draw(2, 4)
    options = {
        "stride": chance.choice([None, draw(1, 3)]),
        "padding": draw(0, 1),
        "ceil_mode": chance.random() < 0.5,
    }
    if kind == "Max":
        options["dilation"] = draw(1, 2)
    else:
        options["count_include_pad"] = chance.random() < 0.5
    return getattr(nn, f"{kind}Pool{rank}d")(kernel, **options)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_random_pooling(rank):
    chance = random.Random(rank)
    layers = [draw_pooling(chance, rank) for _ in range(10)]
    x = torch.randn(2, 3, *(41, 12, 13)[:rank])
    x.view(-1)[7] = math.nan
    model, fast = compile_layers(layers, x)
    for each in (x, x[:1, :2]):
        torch.testing.assert_close(fast(each), model(each), equal_nan=True)


def test_pooling_of_any_size():
    layers = [
        nn.AdaptiveAvgPool2d(1),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(18, 1, divisor_override=3),
    ]
    model, fast = compile_layers(layers, torch.randn(2, 3, 24, 26).bfloat16())
    x = torch.randn(3, 3, 33, 50).bfloat16()
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("format", ["uint8", "int4"])
def test_max_pooling_compares_codes(format, recipe):
    # Behind a layer, where no floats have to be searched for NaN.
    model = nn.Sequential(nn.Conv2d(3, 3, 1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(3, 4, 1))
    x, path = torch.randn(2, 3, 9, 40) - 1, recipe(f'activations = "{format}"')
    fast = qdq.quantize(model, x, path, [x])
    assert "max_pool" not in fast.mlir()
    pooled = model[1](qdq.quantize(model[0], x, path, [x])(x))
    assert_same(fast(x), qdq.quantize(model[2], pooled, path, [model[:2](x)])(pooled))
