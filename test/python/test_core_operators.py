"""The rest of PyTorch's Core ATen set, against eager PyTorch."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, compile_float

import qdq
from qdq import _native

aten = torch.ops.aten


def functions(x, y):
    unit = x.tanh() * 0.99
    return {
        "circular": (unit.asin(), unit.acos(), x.atan(), x.atan2(y), unit.tan()),
        "hyperbolic": (x.sinh(), x.cosh(), x.asinh(), (x.abs() + 1).acosh(), unit.atanh()),
        "powers": (x.expm1(), x.exp2(), x.abs().log1p(), x.abs().log2(), x.abs().log10()),
        "units": (F.elu(x, 0.3), F.selu(x), F.softplus(x * 9, 2, 5)),
        "signs": (x.relu().sign() + y.sign(), x.copysign(y), (x * 3).trunc()),
        "pairs": (x.relu().hypot(y.relu()), x.log().fmax(y), x.fmin(y.log())),
        "classes": (x.log().isnan(), (1 / x.relu()).isinf(), x.long().isnan(), x.round().signbit()),
    }


def division(x, y):
    i, j, p = (x * 50).long(), (y * 4).int() * 2 + 1, x > 0
    return {
        "floats": (x % y, x.fmod(0.3), x // y, x.div(y, rounding_mode="trunc")),
        "ints": (i % j, i.fmod(j), i // j, i.div(j, rounding_mode="trunc"), i % -7, 9 % j),
        "powers": (i**3, j ** j.abs(), 2 ** j.abs(), i.floor(), i.sign()),
        "bits": (i << 3, i >> j.abs(), j.bitwise_left_shift(j * 9), j.bitwise_right_shift(1)),
        "truths": (p + (y > 0), p * (y > 0), p.maximum(y > 1), p.bitwise_and(True)),
    }


def aggregates(x, y):
    ties, small = x.round(), (y * 9).to(torch.int8)
    spoiled = x.where(y < 1.5, math.nan)
    return {
        "prod": (x.prod(-1), (x / 99 + 1).prod(), small.prod(2, keepdim=True)),
        "ints": (small.amax(1), small.long().amin((0, 2)), small.max(), (x > 1).amax(-1)),
        "where": (ties.argmax(), ties.argmin(1), spoiled.argmax(-1, True), small.argmax(0)),
        "both": (*ties.max(1), *spoiled.min(-1, keepdim=True)),
        "truths": (x.relu().any((0, 2)), ties.all((1, 2)), aten.any.dims(ties, [])),
        "no axis": (x.sum().sum(0), x.max().argmax(0), x.mean().cumsum(-1)),
        "products": (small.long() @ small.long().mT, torch.baddbmm(y[0, 0], x.mT, y, alpha=3)),
        "scaled": [torch.addmm(y[0, 0] / b, x[0], y[0].T @ y[0], beta=b, alpha=2) for b in (0, 3)],
    }


def moments(x, y):
    channels, scale, shift = x.mT, y[0, 0], y[-1, -1]
    return {
        "var": (x.var(), x.var((0, 2), correction=0), x.std(-1, keepdim=True)),
        "with means": (*torch.var_mean(x + 100, -1), *torch.std_mean(x, -1, correction=2)),
        "layer": aten.native_layer_norm(x, [6], scale, None, 1e-3),
        "group": (F.group_norm(channels, 2, scale, shift), F.group_norm(x[0], 1)),
        "native": aten.native_group_norm(x[0], None, shift, x.size(1), 6, 1, 2, 1e-3),
        "instance": F.instance_norm(x[..., None, :].transpose(1, 2)),
        "running": F.instance_norm(channels, shift, scale.exp(), use_input_stats=False),
        "dropout": aten.native_dropout(x, 0.5, False),
        "distances": [torch.cdist(x, y[:1], p) for p in (0, 1, 2.5, math.inf)],
        "pairs": (
            F.pdist(x[0].T),
            aten._pdist_forward(y[0].T.contiguous(), 1),
            aten._cdist_forward(x, y, 2, 2),
        ),
    }


def rearrangements(x, y):
    batch, length, _ = x.shape
    volume, turned = x[None, None], (x * 2).transpose(0, 2)
    return {
        "flip": (x.flip(1), (x > 0).flip(0, -1)),
        "roll": (x.roll(4), x.roll((-3, 8), (1, 2)), x.roll(batch, 1)),
        "repeat": (x.repeat(2, 1, 3), x[0, 0].repeat(batch, 2)),
        "constant": (F.pad(x, (1, -2, batch, 0), value=-1.5), aten.constant_pad_nd(x, [2, 0])),
        "modes": [F.pad(x, (3, 2), mode) for mode in ("reflect", "replicate", "circular")],
        "reflect": (aten.reflection_pad1d(x, [5, -1]), aten.reflection_pad2d(x, [1, 2, 0, 0])),
        "replicate": (aten.replication_pad1d(x, [0, 9]), aten.replication_pad2d(x, [1, 2, 3, 4])),
        "volumes": (
            aten.reflection_pad3d(volume, [1, 2, 0, 0, 0, 0]),
            aten.replication_pad3d(volume, [1, 0, 2, 1, 0, 3]),
        ),
        "diagonal": (x.diagonal(1, 1, 2), x.diagonal(-2, 2, 0)),
        "put back": x.diagonal_scatter(y.diagonal(-1, 2, 1), -1, 2, 1),
        "unfold": x.unfold(2, 3, 2),
        "strided": (
            (x + 1).as_strided((length, 2, 3), (6, 1, 2)),
            turned.as_strided((batch, 5), (6 * length, 1), 1),
            (x + 1)[..., 2:].as_strided((length, 2), (6, 2)),
        ),
        "empty": torch.empty_strided((batch, 2), (1, batch)).shape[0] + x,
    }


def resampling(x, y):
    image, grid = torch.stack([x, y], 1), y.unflatten(2, (3, 2)) * 1.3
    volume = image[None]
    return {
        "nearest": [
            F.interpolate(each, scale_factor=2.5, mode=mode)
            for each in (x, image, volume)
            for mode in ("nearest", "nearest-exact")
        ],
        "linear": (
            F.interpolate(x, 11, mode="linear"),
            F.interpolate(image, (4, 9), mode="bilinear", align_corners=True),
            F.interpolate(volume, scale_factor=(1.5, 2, 0.7), mode="trilinear"),
        ),
        "cubic": F.interpolate(image, (9, 4), mode="bicubic"),
        "antialiased": [
            F.interpolate(image, (3, 8), mode=mode, antialias=True)
            for mode in ("bilinear", "bicubic")
        ],
        "grids": (
            F.grid_sample(image, grid, "bilinear", "zeros", False),
            F.grid_sample(image, grid, "nearest", "border", True),
            aten.grid_sampler_2d(image, grid, 2, 2, False),
            aten.grid_sampler_3d(volume, y.unflatten(2, (2, 3))[None], 0, 2, True),
        ),
    }


def windows(x, y):
    image = torch.stack([x, y], 1).round()
    columns = x[..., None].expand(-1, -1, -1, 8).flatten(1, 2) * torch.arange(8)
    return {
        "1d": (*F.max_pool1d(x, 3, 2, 1, return_indices=True), aten.max_pool1d(x, [2])),
        "2d": F.max_pool2d(image, (3, 2), (2, 1), 1, (1, 2), return_indices=True),
        "3d": F.max_pool3d(image[None], (2, 1, 4), ceil_mode=True, return_indices=True),
        "ints": (F.max_pool2d(image.long(), (1, 3)), F.max_pool3d(image[None].int(), (2, 1, 2))),
        "adaptive": (
            *F.adaptive_max_pool1d(x, 4, True),
            *F.adaptive_max_pool2d(image, (3, 4), True),
            *F.adaptive_max_pool3d(image[None], 2, True),
        ),
        "col2im": F.fold(columns, (4, 5), (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2)),
    }


def scans(x, y):
    rows, ids = x[0].T, (y.flatten().abs() * 3).long().clamp(max=5)
    offsets = torch.tensor([0, 2, 2, 5])
    return {
        "cumsum": (x.cumsum(1), x.cumsum(-1), (x > 0).cumsum(1), x.flatten().cumsum(0)),
        "cumprod": ((x / 9 + 1).cumprod(1), (x * 3).int().cumprod(2, dtype=torch.int16)),
        "masked": x.masked_scatter(y[0] > 0, y),
        "bags": (
            F.embedding_bag(ids, rows @ y[0], offsets, padding_idx=1),
            F.embedding_bag(ids, rows, offsets, mode="sum", per_sample_weights=y.flatten()),
            F.embedding_bag(ids.view(-1, 3), rows, mode="max"),
            aten._embedding_bag(rows, ids, offsets, False, 1, False, None, False, 0)[0],
        ),
        "one hot": F.one_hot(ids, 7),
    }


def sorting(x, y):
    ties = x.round().where(y < 1.5, math.nan)
    return {
        "dynamic": tuple(ties.sort(stable=True, dim=1, descending=True)),
        "static": (*ties.sort(stable=True), (y * 9).to(torch.int8).sort().values),
        "topk": (*x.topk(2), *y.topk(5, largest=False)),
        "search": (
            torch.searchsorted(y.round().sort().values, x.round()),
            torch.searchsorted(torch.arange(-2, 2), x.round(), right=True),
        ),
    }


def scatters(x, y):
    picks = (y[:1, :, :4].abs() * 3).long().clamp(max=5)
    order, rows = y.argsort(), torch.arange(x.size(0))[:, None]
    reductions = [("sum", False), ("prod", True), ("mean", True), ("amax", False), ("amin", True)]
    return {
        "scatter": (x.scatter(2, order, y), x.scatter(2, picks, 7), x.scatter_add(2, picks, y)),
        "reduce": [x.scatter_reduce(2, picks, y, r, include_self=own) for r, own in reductions],
        "int mean": (x * 9).long().scatter_reduce(2, picks, -order, "mean", include_self=False),
        "apart": aten.index_put(x, [rows, None, order[:, 0, :2] - 6], y[0, :, 0]),
        "adjacent": aten.index_put(x, [None, picks[0] * 0, picks[0]], y[..., :4], True),
        "mask": (x.index_put((y > 0,), y[0, 0, 0]), x.index_put((y[..., 0] > 0,), y[0, :1], True)),
    }


def unsigned(x, y):
    u, v = (x * 99).long().to(torch.uint8), (y.abs() * 50).to(torch.uint8) | 1
    results = u + v, u * 3 - v, ~u, u // v, u >> 2, u.amax(1), u.mT.flip(0), u.any(2), u > v
    return [each.float() for each in (*results, u.sum(), u / 255, u.to(torch.int8), u.argmax(1))]


CORE_FAMILIES = [
    functions, division, aggregates, moments, rearrangements, resampling, windows, scans, sorting,
    scatters, unsigned,
]  # fmt: skip


pytestmark = pytest.mark.usefixtures("one_export")


@pytest.mark.parametrize("family", CORE_FAMILIES)
def test_matches_eager(family):
    fast = compile_float(family, torch.randn(2, 7, 6), torch.randn(2, 7, 6))
    assert fast.fallbacks == []
    for batch, length in [(3, 5), (2, 16), (5, 37), (2, 130)]:
        x, y = torch.randn(2, batch, length, 6)
        torch.testing.assert_close(fast(x, y), family(x, y), rtol=1e-4, atol=2e-4, equal_nan=True)


def test_strided_and_narrow_inputs():
    def function(x, i):
        floats = x.cumsum(0), x.flip(1), x.argmax(1), x.var(0), x % 0.7, *x.topk(2), x.expm1()
        ints = i.cumsum(1), i // 3, i.amin(0), i.sort().values, i.roll(2), i**2, i.argmin()
        return floats, ints, F.interpolate(x[None], 7, mode="linear"), F.pad(i, (1, 2), value=-3)

    def draw(rows):
        return (torch.randperm(10 * rows) / 8).view(10, rows).bfloat16()[::2].T, torch.randint(
            -128, 128, (rows, 1), dtype=torch.int8
        ).expand(rows, 5) * torch.arange(5, dtype=torch.int8)

    fast = compile_float(lambda x, i: function(x.view(-1, 5), i.view(-1, 5)), *draw(3))
    assert fast.fallbacks == []
    x, i = draw(19)
    torch.testing.assert_close(fast(x, i), function(x, i))


FUNCTIONS = [
    torch.acos, torch.acosh, torch.asin, torch.asinh, torch.atan, torch.atanh, torch.cosh,
    torch.erf, torch.expm1, torch.log10, torch.log1p, torch.log2, torch.sinh, torch.tan,
    lambda x: x.atan2(x.flip(0)), lambda x: x.fmod(0.75), lambda x: x // 0.125,
]  # fmt: skip


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-13)])
def test_functions_keep_their_digits_and_special_values(dtype, tolerance, device):
    sizes = torch.cat(
        [torch.logspace(-30, 9, 157), torch.linspace(0, 6, 97), 2.0 ** torch.arange(9)]
    )
    x = torch.cat([sizes, -sizes, torch.tensor([89, math.inf, -math.inf, math.nan])]).to(dtype)
    model = Function(lambda x: [function(x) for function in FUNCTIONS])
    fast = qdq.quantize(model, x, None, device=device)
    assert fast.fallbacks == []
    expected = [each.to(dtype) for each in model(x.double())]
    torch.testing.assert_close(fast(x), expected, rtol=tolerance, atol=1e-37, equal_nan=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-7), (torch.float64, 1e-14)])
def test_the_gpu_reduces_numbers_of_any_size(dtype, tolerance):
    limits = torch.finfo(dtype)
    sizes = torch.logspace(14, math.log10(limits.max) - 0.01, 200, dtype=dtype)
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, math.nan])])
    model = Function(lambda x, y: (x.sin(), x.cos(), x.fmod(y) / y))
    y = torch.tensor([3 * limits.tiny, 0.7], dtype=dtype).repeat(len(x) // 2)
    with np.errstate(invalid="ignore"):
        wide, divisors = x.double().numpy(), y.double().numpy()
        expected = np.sin(wide), np.cos(wide), np.fmod(wide, divisors) / divisors
    torch.testing.assert_close(
        qdq.quantize(model, (x, y), None, device="cuda")(x, y),
        [torch.from_numpy(each).to(dtype) for each in expected],
        rtol=0,
        atol=tolerance,
        equal_nan=True,
    )


def test_the_gpu_gives_the_results_of_the_cpu():
    def function(x, y):
        i, image = (x * 9).to(torch.int8), torch.stack([x, y], 1)
        return (
            x.cumsum(1), *x.sort(), *x.max(1), i.amax(1), i % 5, x.prod(2), x.roll(2, 1),
            x.scatter_add(2, y.argsort() // 2, y), F.pad(x, (2, 1), "reflect"),
            F.interpolate(image, (5, 9), mode="bilinear"), *F.max_pool1d(x, 2, return_indices=True),
        )  # fmt: skip

    x, y = torch.randn(2, 3, 37, 6)
    model = Function(lambda x, y: function(x.view(3, -1, 6), y.view(3, -1, 6)))
    fast = qdq.quantize(model, (x, y), None, device="cuda")
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(x, y), function(x, y))


def test_long_axes():
    fast = compile_float(lambda i: (i.cumsum(0), i.argsort(stable=True)), torch.arange(3))
    i = torch.randint(-9999, 9999, (300_001,))
    assert_same(fast(i), (i.cumsum(0), i.argsort(stable=True)))


def test_bad_values_are_errors():
    def function(x, divisor, target, put, hot, offsets, count):
        return (
            torch.full((1,), -(2**63)) // divisor,
            x.scatter(0, target, 1),
            x.index_put((put,), x[:1]),
            F.one_hot(hot, 3),
            F.embedding_bag(target, x[:, None], torch.cat([offsets * 0, offsets])),
            x.masked_scatter(torch.arange(x.size(0)) < count, x[:2]),
        )

    x, good = torch.randn(4), [torch.tensor([each]) for each in (-1, 3, -4, 2, 1, 2)]
    fast = compile_float(function, x, *good)
    assert fast(x, *good)[0] == -(2**63)
    for position, (bad, message) in enumerate([
        (0, "an integer is divided by zero"),
        (-1, "an index of (scatter|embedding_bag) is out of range"),
        (4, "an index is out of range"),
        (3, "a class of one_hot is out of range"),
        (2, "an offset of embedding_bag is out of range"),
        (3, "the source of masked_scatter is too short"),
    ]):  # fmt: skip
        with pytest.raises(qdq.QDQError, match=message):
            fast(x, *good[:position], torch.tensor([bad]), *good[position + 1 :])


def test_as_strided_reads_only_its_input():
    fast = compile_float(lambda x: (x + 1)[:, :2].as_strided((3,), (1,)), torch.ones(2, 4))
    with pytest.raises(qdq.QDQError, match="an index of as_strided is out of range"):
        fast(torch.ones(2, 4))


NOT_LOWERED = {
    "the size of the result depends on the data": {"nonzero", "_local_scalar_dense"},
    "it is random": {"rand", "randn", "randperm"},
    "it has complex numbers": {"_fft_c2r", "_fft_r2c"},
    "it changes an argument": {"_native_batch_norm_legit", "atan2.out", "resize_"},
    "the importer computes it from the sizes": {
        "sym_is_contiguous", "sym_numel", "sym_size.int", "sym_storage_offset", "sym_stride.int",
    },
}  # fmt: skip


def test_every_core_operator_is_lowered_or_has_a_reason():
    def is_core(target):
        packet, _, overload = target.partition(".")
        return torch.Tag.core in getattr(getattr(aten, packet), overload or "default").tags

    names = torch._C._dispatch_get_all_op_names()
    targets = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    core = {target for target in targets if "backward" not in target and is_core(target)}
    assert len(core) > 170
    missing = {target for target in core if not _native.has_lowering(target)}
    assert missing == set().union(*NOT_LOWERED.values())
