"""`qdq.fake_quant` in the formats beyond integers."""

import math

import pytest
import references
import torch
from helpers import assert_same

import qdq

pytestmark = pytest.mark.trains
SMALL_FLOATS = {"fp8_e4m3": 448, "fp8_e5m2": 57344, "fp4_e2m1": 6}
ELEMENTWISE = [*SMALL_FLOATS, "nf4", "fp4", "fixed<1, 2, 3>", "minifloat<ieee, 8, 4>", "lfq<1>"]


def draw_wide(*shape, decades=6):
    return torch.randn(shape) * 10 ** (decades * (torch.rand(shape) - 0.5))


@pytest.mark.parametrize(("name", "largest"), SMALL_FLOATS.items())
def test_small_floats_round_as_pytorch_does(name, largest):
    # Every f16 has all values, ties, subnormals and infinities of these formats.
    x = torch.arange(-(2**15), 2**15, 4 if "fp4" in name else 1).short().view(torch.float16).float()
    x = x[~x.isnan()]
    assert_same(qdq.fake_quant(x, name), references.small_float(x, name))

    x, scale = (
        (largest * draw_wide(5, 37, decades=2)).requires_grad_(),
        (torch.rand(5) + 0.5).requires_grad_(),
    )
    out, steps = qdq.fake_quant(x, name, scale, axis=0), x.detach() / scale.detach()[:, None]
    rounded, passes = references.small_float(steps, name), steps.abs() <= largest
    assert_same(out, rounded * scale[:, None])
    of_x, of_scale = torch.autograd.grad(out.sum(), (x, scale))
    assert_same(of_x, passes.float())
    torch.testing.assert_close(
        of_scale, (rounded - steps * passes).sum(1), rtol=1e-5, atol=1e-5 * largest
    )


@pytest.mark.parametrize("name", ["mxfp4", "mxfp8", "mxint8"])
def test_mx(name):
    x = draw_wide(6, 96, decades=1) * torch.tensor([0, 1e-39, 1e-9, 1, 1e9, 1e36])[:, None]
    for part in (x, x[:, :41]):
        assert_same(qdq.fake_quant(part, name), references.mx(part, name))
    assert_same(qdq.fake_quant(x.T, name, axis=0), references.mx(x, name).T)
    gradient = torch.randn(6, 96)
    assert_same(
        torch.autograd.grad(qdq.fake_quant(x.requires_grad_(), name), x, gradient)[0], gradient
    )


def test_nvfp4():
    x = draw_wide(5, 48, decades=1) * torch.tensor([0, 1e-7, 1e-2, 1, 30])[:, None]
    for part in (x, x[:, :41]):
        assert_same(qdq.fake_quant(part, "nvfp4"), references.nvfp4(part))
    expected = references.nvfp4(x)
    x[1, 3] = expected[1, :16] = math.nan
    assert_same(qdq.fake_quant(x, "nvfp4"), expected)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_rounding_keeps_order_and_nan_and_is_idempotent(name):
    x = draw_wide(3000).sort().values
    out = qdq.fake_quant(x, name)
    assert (out.diff() >= 0).all()
    assert len(out.unique()) > 1
    assert_same(qdq.fake_quant(out, name), out)
    assert qdq.fake_quant(torch.tensor([math.nan, math.inf]), name).isnan().tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("name", ["fp8_e4m3", "mxfp4", "fixed<1, 2, 3>"])
def test_any_dtype_shape_and_strides(name):
    x = torch.randn(4, 64).bfloat16()
    assert_same(qdq.fake_quant(x, name), qdq.fake_quant(x.float(), name).bfloat16())
    assert_same(qdq.fake_quant(x.T.contiguous().T, name), qdq.fake_quant(x, name))
    assert_same(
        qdq.fake_quant(x[:1].expand(4, 64), name), qdq.fake_quant(x, name)[:1].expand(4, 64)
    )
    assert_same(qdq.fake_quant(x[0, 0], name), qdq.fake_quant(x[:1, :1], name)[0, 0])
    assert qdq.fake_quant(x[:0], name).shape == (0, 64)
    assert qdq.fake_quant(x.to("meta"), name).is_meta


def test_names_take_any_case_and_spacing():
    x = torch.randn(40)
    assert_same(qdq.fake_quant(x, "MXFP4"), qdq.fake_quant(x, "mx<e2m1>"))
    assert_same(
        qdq.fake_quant(x, "Fixed <1,2,3,round=TRN> "), references.fixed_point(x, 1, 2, 3, "TRN")
    )


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("mxfp4", {"scale": 2}, "derives its own scales"),
        ("fixed<1, 2, 3>", {"scale": 2}, "has no scale"),
        ("fp8_e4m3", {"zero_point": 1}, "has no zero point"),
        ("fixed<2, 2, 3>", {}, "0 or 1 sign bits, but got 2"),
        ("fixed<1, 2>", {}, 'bad format "fixed<1, 2>"'),
        ("fixed<1, 2, 3> x", {}, "bad format"),
        ("device<cpu>", {}, "no number format"),
        ("lfq<2, " + "[" * 600, {}, "500 characters"),
        ("fsq<[3, 3]>", {}, "a multiple of 2"),
    ],
)
def test_refusals(name, arguments, message, capfd):
    with pytest.raises(qdq.QDQError, match=message):
        qdq.fake_quant(torch.ones(3), name, **arguments)
    assert capfd.readouterr().err == ""


def test_opcheck():
    x, widths = torch.randn(6, 4, requires_grad=True), torch.ones(1, 4, requires_grad=True)
    packed, state = qdq.quantize_4bit(torch.randn(5, 4))
    weight = (packed, state.absmax, [5, 4], torch.float32, 64, "nf4")
    calls = {
        "round_blocks": (x, "fixed<1, 2, 3>", None, True),
        "round_to_widths": (x, widths.detach(), widths, widths, "fixed<1, 0, 0>"),
        "to_indices": (x.detach(), "lfq<4>"),
        "code_entropy": (x,),
        "pack_4bit": (x.detach(), 64, "nf4"),
        "linear_4bit": (x, None, *weight),
    }
    for name, arguments in calls.items():
        torch.library.opcheck(getattr(torch.ops.qdq, name), arguments)


def test_torch_compile_makes_one_graph():
    hgq, lfq, fsq = qdq.nn.HGQ([4], 1, 2, 3), qdq.nn.LFQ(dim=4), qdq.nn.FSQ([8, 5, 5, 5])
    fixed, frozen = qdq.nn.FixedPoint(1, 2, 3), qdq.nn.Linear4bit(4, 4)
    integer = qdq.compat.mase.quantizer("integer", width=6)

    def function(x):
        x = frozen(integer(fixed(hgq(qdq.fake_quant(x, "fp8_e4m3")))))
        return fsq(x)[0].sum() + lfq(x, 1.0)[2]

    x = torch.randn(2, 3, 4, requires_grad=True)
    both = function, torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(*(torch.autograd.grad(each(x), (x, hgq.f)) for each in both))
