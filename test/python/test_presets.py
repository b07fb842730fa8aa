"""Compiled models whose weights are packed, against float models with the rounded weights."""

import copy

import bitsandbytes.functional as bnb
import pytest
import references
import torch
from helpers import Function, assert_same, mlp, stated, train
from safetensors.torch import load_file
from torch import nn

import qdq


def round_to_nf4(w):
    def round_group(group, _):
        padded = nn.functional.pad(group, (0, 64 - group.shape[1]))
        out = bnb.dequantize_4bit(*bnb.quantize_4bit(padded, blocksize=64, quant_type="nf4"))
        return out[:, : group.shape[1]]

    return references.in_groups(w, 64, round_group)


def round_to_fp8(w):
    scale = w.abs().amax(1, keepdim=True) / 448
    return references.small_float(w / scale, "fp8_e4m3") * scale


# The reference, the bits of a code, and the bytes of scales for a row of 291.
PRESETS = {
    "w8a16": (lambda w: references.integers(w, 8, 999), 8, 4),
    "w4a16": (lambda w: references.integers(w, 4, 128), 4, 3 * 4),
    "nf4": (round_to_nf4, 4, 5 * 4),
    "fp8": (round_to_fp8, 8, 4),
    "mxfp4": (lambda w: references.mx(w, "mxfp4"), 4, 10),
}


def get_stored_bytes(fast, folder):
    fast.save(folder / "model.qdq")
    return sum(each.nbytes for each in load_file(folder / "model.qdq/weights.safetensors").values())


@pytest.mark.parametrize("preset", PRESETS)
def test_a_tied_table_is_stored_once_at_its_true_width(
    preset, tmp_path, monkeypatch, all_libraries
):
    round_weight, bits, scale_bytes = PRESETS[preset]
    table, head = nn.Embedding(70, 291), nn.Linear(291, 70, bias=False)
    head.weight = table.weight
    model = Function(lambda table, head, ids, x: (table(ids), head(x)), table=table, head=head)
    ids, expected = torch.arange(70), round_weight(table.weight)
    fast = qdq.quantize(model, (ids, torch.ones(2, 291)), stated(preset))
    assert get_stored_bytes(fast, tmp_path) == 70 * (-(-291 * bits // 8) + scale_bytes)
    assert_same(fast(ids, torch.eye(291)), (expected, expected.T))

    # A GEMV dequantizes in registers, and a GEMM by panels.
    x = torch.randn(9, 291)
    out = fast(ids, x)[1]
    assert_same(fast(ids, x[:2])[1], out[:2])
    monkeypatch.setenv("QDQ_CPU", "generic")
    generic = qdq.load(tmp_path / "model.qdq")
    for rows in (1, 9):
        assert_same(generic(ids, x[:rows]), (expected, out[:rows]))


def test_nvfp4_stores_a_byte_for_each_scale(tmp_path):
    layer, x = nn.Linear(80, 70, bias=False), torch.eye(80)
    fast, expected = qdq.quantize(layer, x, stated("nvfp4")), references.nvfp4(layer.weight).T
    assert_same((fast(x), fast(x[:1])), (expected, expected[:1]))
    assert get_stored_bytes(fast, tmp_path) == 70 * (40 + 5) + 4


def test_a_row_of_one_group_is_decoded_where_it_is_read():
    layer, x = nn.Linear(9, 3, bias=False), torch.eye(9)
    fast, expected = qdq.quantize(layer, x, stated("mxfp4")), references.mx(layer.weight, "mxfp4").T
    assert_same((fast(x), fast(x[:1])), (expected, expected[:1]))


def test_a_group_size_that_does_not_divide_the_width():
    layer = nn.Linear(288, 288, bias=False)
    layer.weight[:, 128:256] /= 10
    layer.weight[:, 256:] /= 100
    fast, x = qdq.quantize(layer, torch.ones(2, 288), stated("w4a16")), torch.eye(288)
    errors = (copy.deepcopy(fast)(x).T - layer.weight).abs()
    for group, error in zip(layer.weight.split(128, 1), errors.split(128, 1), strict=True):
        assert (error <= group.abs().amax(1, keepdim=True) / 15 * 1.0001).all()


def test_the_sum_is_wider_than_f16():
    layer, x = nn.Linear(1024, 1, bias=False).half(), torch.full((2, 1024), 4.0).half()
    layer.weight.fill_(0.01)
    out = qdq.quantize(layer, x, "w8a16")(x)
    torch.testing.assert_close(out, torch.full((2, 1), 40.96).half(), rtol=0.01, atol=0)


def test_every_width_is_packed_along_the_sum_of_either_layout(recipe, tmp_path):
    class Transposed(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(27, 5))

        def forward(self, x):
            return x @ self.weight

    layers = {str(bits): Transposed() for bits in (2, 3, 5, 6, 7)}
    rules = "".join(f'[[rule]]\nmodule = "layers.{n}"\nweights = "int{n}"\n' for n in layers)
    path = recipe(f'base = "w8a16"\nweights.group_size = 10\n{rules}')
    model = Function(lambda *args: [layer(args[-1]) for layer in args[:-1]], **layers)
    fast = qdq.quantize(model, torch.ones(2, 27), path)
    expected = [references.integers(each.weight.T, int(n), 10).T for n, each in layers.items()]
    assert_same(fast(torch.eye(27)), expected)
    assert_same(fast(torch.eye(27)[25:]), [each[25:] for each in expected])
    assert get_stored_bytes(fast, tmp_path) == sum(5 * (-(-27 * int(n) // 8) + 12) for n in layers)


def test_a_convolution_groups_whole_windows(tmp_path):
    conv, x = nn.Conv2d(32, 3, 3, bias=False), torch.randn(2, 32, 5, 5)
    fast = qdq.quantize(conv, x, stated("w4a16"))
    rounded = references.integers(conv.weight.flatten(1), 4, 14 * 9).view(3, 32, 3, 3)
    torch.testing.assert_close(fast(x), nn.functional.conv2d(x, rounded))
    assert get_stored_bytes(fast, tmp_path) == 3 * (32 * 9 // 2 + 3 * 4)


@pytest.mark.trains
@pytest.mark.parametrize(
    "text",
    [
        'base = "w4a8"\nweights = { group_size = 16, symmetric = false }',
        'base = "mxfp4"\nactivations = "mxfp8"',
        'weights = "fp8_e5m2"\nactivations = { format = "fp8_e4m3", observer = "learned" }',
        'weights = "fixed<1, -1, 6>"\nactivations = "fixed<1, 2, 5, round = rnd_conv>"',
        'weights = "ternary<scaled = true>"\nactivations = "fixed<1, 1, 9, overflow = wrap>"',
        'weights = "lfq<2, 0.25>"\nactivations = "fsq<[16, 9]>"',
    ],
)
def test_training_and_conversion_agree(text, recipe):
    batches, model = torch.randn(3, 7, 24), mlp(hidden=40)
    plain = copy.deepcopy(model)
    train(qdq.prepare(model.train(), batches[0], recipe(text)), batches).eval()
    assert not model[0].weight.equal(plain[0].weight)
    plain.load_state_dict(model.state_dict(), strict=False)
    x = batches[0]
    assert (model(x) - plain(x)).abs().max() > 1e-3
    torch.testing.assert_close(qdq.convert(model, x)(x), model(x))


def test_w4a8_needs_no_calibration():
    layer, x = nn.Linear(200, 9, bias=False), torch.randn(5, 200)
    scale = (x.amax(1) - x.amin(1)) / 255
    zero_point = (-x.amin(1) / scale).round().int()
    rounded = torch.fake_quantize_per_channel_affine(x, scale, zero_point, 0, 0, 255)
    expected = rounded @ references.integers(layer.weight, 4, 128).T
    torch.testing.assert_close(qdq.quantize(layer, x, stated("w4a8"))(x), expected)


def test_groups_have_no_scale_to_learn(recipe):
    with pytest.raises(qdq.QDQError, match="cannot learn the scales of nf4 in module '0'"):
        qdq.prepare(mlp(), torch.ones(2, 24), recipe('base = "nf4"\nweights.observer = "learned"'))
