"""FSQ and LFQ."""

import itertools

import pytest
import references
import torch
from helpers import Function, assert_same

import qdq
from qdq.nn import FSQ, LFQ

pytestmark = pytest.mark.trains
LEVELS = [8, 5, 5, 5]
MAKERS = {
    "fsq": lambda dim: FSQ(LEVELS, dim),
    "lfq": lambda dim: LFQ(codebook_size=16, dim=dim, commitment_loss_weight=0.25),
}


@pytest.mark.parametrize("levels", [LEVELS, [7, 300, 4]])
def test_fsq(levels):
    x, gradient = torch.randn(2, 3, 101, len(levels))
    fsq, x = FSQ(levels), x.requires_grad_()
    (out, indices), (expected, expected_indices) = fsq(x), references.fsq(x, levels)
    assert_same((out, indices), (expected, expected_indices))
    assert_same(fsq.indices_to_codes(indices), out)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, x, gradient) for each in (out, expected))
    )


def test_symmetric_levels_span_minus_one_to_one():
    out, indices = FSQ([2, 4], preserve_symmetry=True)(torch.linspace(-9, 9, 400).view(1, 200, 2))
    torch.testing.assert_close(out[..., 1].unique(), torch.tensor([-1, -1 / 3, 1 / 3, 1]))
    assert indices.unique().tolist() == [0, 2, 5, 7]


def test_a_thousand_indices_stay_apart_in_bf16():
    levels = torch.tensor(LEVELS)
    digits = torch.tensor(list(itertools.product(*map(range, reversed(LEVELS))))).flip(1)
    reach, offset = (levels - 1) * 1.001 / 2, (levels % 2 == 0) / 2
    x = (((digits - levels // 2 + offset) / reach).atanh() - (offset / reach).atanh()).bfloat16()
    fsq = FSQ(LEVELS).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        out, indices = fsq(x[None])
        codes = fsq.indices_to_codes(indices)
    assert_same(indices, torch.arange(1000).int()[None])
    assert_same(codes.bfloat16(), out)
    assert_same(codes[0], (digits - levels // 2) / (levels // 2))


@pytest.mark.parametrize(("bits", "inv_temperature"), [(3, 1.0), (5, 100.0), (11, 0.5)])
def test_lfq(bits, inv_temperature):
    lfq = LFQ(codebook_size=2**bits, num_codebooks=2, entropy_loss_weight=1, codebook_scale=0.5)
    x = (torch.randn(3, 7, 2 * bits) / inv_temperature).requires_grad_()
    x.data[0, 0, 0] = 0
    out, indices, loss = lfq(x, inv_temperature)
    assert_same(out, torch.where(x > 0, 0.5, -0.5))
    assert_same(indices, ((x > 0).view(3, 7, 2, bits) * lfq.mask).sum(-1))
    assert_same(lfq.indices_to_codes(indices), out)
    assert_same(torch.autograd.grad(out.sum(), x, retain_graph=True)[0], torch.ones_like(x))
    both = loss, references.lfq_loss(x.view(-1, 2, bits), inv_temperature, 0.5)
    torch.testing.assert_close(*both)
    gradients = (torch.autograd.grad(each, x)[0] / inv_temperature for each in both)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6)

    out, _, loss = lfq.eval()(x)
    assert (out.requires_grad, loss.item()) == (False, 0)


def test_spherical_codes_and_the_commitment_loss():
    lfq = LFQ(dim=4, spherical=True, entropy_loss_weight=0, commitment_loss_weight=2)
    x = torch.randn(2, 5, 4, requires_grad=True)
    out, _, loss = lfq(x)
    assert_same(out, x.sign() / 2)
    torch.testing.assert_close(loss, 2 * (x / x.norm(dim=-1, keepdim=True) - out).square().mean())
    zeros = torch.zeros(1, 1, 4, requires_grad=True)
    assert torch.autograd.grad(lfq(zeros)[2], zeros)[0].isfinite().all()


def test_indices_of_many_bits_are_exact():
    lfq, x = LFQ(dim=60).eval(), torch.randn(1, 3, 60)
    out, indices, _ = lfq(x)
    assert indices[0].tolist() == [
        int("".join("01"[v > 0] for v in row), 2) for row in x[0].tolist()
    ]
    assert_same(lfq.indices_to_codes(indices), out)


@pytest.mark.parametrize("kind", MAKERS)
def test_images_have_their_features_first(kind):
    module, x = MAKERS[kind](7), torch.randn(2, 7, 3, 5)
    out, indices = module(x)[:2]
    as_tokens = module(x.flatten(2).mT)
    assert_same(indices, as_tokens[1].view(2, 3, 5))
    torch.testing.assert_close(out, as_tokens[0].mT.reshape(x.shape))
    torch.testing.assert_close(module.indices_to_codes(indices), out)
    assert module(x[:0])[0].shape == (0, 7, 3, 5)
    assert module.to("meta")(x.to("meta"))[1].shape == (2, 3, 5)


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("dim", [4, 7])
@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_any_mix_of_dtypes(kind, dim, narrow):
    for of_module, of_x, autocasts in itertools.product(
        *[(torch.float32, narrow)] * 2, (False, True)
    ):
        module = MAKERS[kind](dim).to(of_module)
        x = torch.randn(2, 9, dim, dtype=of_x, requires_grad=True)
        with torch.autocast("cpu", narrow, enabled=autocasts):
            out, indices, *losses = module(x)
            codes = module.indices_to_codes(indices)
        assert (out.dtype, out.shape) == (of_x, x.shape)
        assert_same(codes.to(of_x), out)
        (out.float().square().sum() + sum(losses)).backward()
        for leaf in (x, *module.parameters()):
            assert leaf.grad.isfinite().all()
            assert leaf.grad.any()
        if dim == 4:
            assert_same((indices, *losses), MAKERS[kind](dim)(x.float())[1:])


def test_both_compile():
    def run(fsq, lfq, x):
        out, indices = fsq(x)
        return out, indices, fsq.indices_to_codes(indices), *lfq(x)[:2]

    model = Function(run, fsq=FSQ([8, 6, 5], 7), lfq=LFQ(dim=7, spherical=True)).eval()
    fast, x = qdq.quantize(model, torch.randn(2, 3, 7), recipe=None), torch.randn(3, 21, 7)
    assert not fast.fallbacks
    torch.testing.assert_close(fast(x), model(x))


def test_the_state_is_that_of_the_projections_and_the_mask():
    projections = [f"project_{way}.{name}" for way in ("in", "out") for name in ("weight", "bias")]
    assert list(MAKERS["fsq"](7).state_dict()) == projections
    assert list(MAKERS["lfq"](7).state_dict()) == ["mask", *projections]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FSQ([2, 3]), "preserve_symmetry"),
        (lambda: FSQ([1000] * 4), r"more than 2\^31 codes"),
        (lambda: FSQ([3], num_codebooks=2, keep_num_codebooks_dim=False), "keep_num_codebooks_dim"),
        (lambda: FSQ(LEVELS)(torch.ones(2, 4, 3)), "axis 2 of x must have 4 features"),
        (lambda: FSQ(LEVELS).indices_to_codes(torch.tensor([[1000]])), "outside the codebook"),
        (lambda: FSQ(LEVELS).indices_to_codes(torch.tensor([[-1]])), "outside the codebook"),
        (lambda: FSQ(LEVELS).indices_to_codes(torch.ones(1, 1)), "must be integers"),
        (lambda: LFQ(), "dim, without a codebook_size, must be an integer"),
        (lambda: LFQ(codebook_size=1000), "a power of two"),
        (lambda: LFQ(dim=512), "1 to 62 bits"),
        (lambda: LFQ(dim=60)(torch.ones(1, 1, 60)), "entropy_loss_weight=0"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(qdq.QDQError, match=message):
        make()
