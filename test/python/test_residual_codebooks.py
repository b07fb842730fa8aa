"""Masks, stacks and groups of FSQ and LFQ, beside vector-quantize-pytorch."""

import pytest
import torch
import vector_quantize_pytorch as theirs
from helpers import assert_same

import qdq

pytestmark = pytest.mark.trains
MASK = torch.arange(5) < torch.tensor([[5], [2], [4]])
DROPOUT = {"quantize_dropout": True, "quantize_dropout_cutoff_index": 1}
LOSSES = {"commitment_loss_weight": 0.25, "codebook_size": 16}


def build_pair(name, options):
    reference, ours = getattr(theirs, name)(**options), getattr(qdq.nn, name)(**options)
    ours.load_state_dict(reference.state_dict())
    return ours, reference


def run(module, x, **options):
    torch.manual_seed(3)
    x = x.clone().requires_grad_()
    results = module(x, **options)
    loss = sum(
        each.sin().sum() for each in results if torch.is_tensor(each) and each.is_floating_point()
    )
    return tuple(results), torch.autograd.grad(loss, [x, *module.parameters()])


@pytest.mark.parametrize(
    ("name", "options", "shape", "call"),
    [
        ("LFQ", {"dim": 8, **LOSSES}, (3, 5, 8), {"mask": MASK[:, 2]}),
        (
            "LFQ",
            {"dim": 8, "num_codebooks": 2, "spherical": True, **LOSSES},
            (3, 5, 8),
            {"mask": MASK[:, 3]},
        ),
        ("FSQ", {"levels": [8, 5, 5], "bound_hard_clamp": True}, (3, 5, 3), {}),
        (
            "ResidualFSQ",
            {"levels": [8, 5, 3], "num_quantizers": 3, "dim": 6},
            (3, 5, 6),
            {"return_all_codes": True},
        ),
        (
            "ResidualFSQ",
            {
                "levels": [4, 4],
                "num_quantizers": 2,
                "is_channel_first": True,
                "bound_hard_clamp": False,
                "soft_clamp_input_value": 2.0,
            },
            (2, 2, 4, 3),
            {},
        ),
        (
            "GroupedResidualFSQ",
            {"levels": [8, 5], "num_quantizers": 5, "dim": 6, "groups": 2, **DROPOUT},
            (3, 5, 6),
            {},
        ),
        (
            "ResidualLFQ",
            {"dim": 8, "num_quantizers": 3, "soft_clamp_input_value": 4.0, **LOSSES},
            (3, 5, 8),
            {"mask": MASK[:, 2], "return_all_codes": True},
        ),
        (
            "GroupedResidualLFQ",
            {
                "dim": 8,
                "groups": 2,
                "num_quantizers": 6,
                "quantize_dropout_multiple_of": 2,
                **DROPOUT,
                **LOSSES,
            },
            (3, 5, 8),
            {"mask": MASK[:, 2]},
        ),
    ],
)
def test_values_and_gradients(name, options, shape, call):
    (ours, reference), x = build_pair(name, options), torch.randn(shape)
    torch.testing.assert_close(
        run(ours, x, **call), run(reference, x, **call), rtol=1e-3, atol=2e-4
    )
    if "Residual" in name and len(shape) == 3:
        out, indices, *_ = ours(x)
        torch.testing.assert_close(ours.get_output_from_indices(indices), out)


def test_what_a_mask_hides_does_not_count():
    """Given a mask of tokens, the library takes no mean of the codes; so it gets those tokens."""
    (lfq, reference), x = build_pair("LFQ", {"dim": 4, **LOSSES}), torch.randn(3, 5, 4) / 50
    torch.testing.assert_close(
        lfq(x.masked_fill(~MASK[..., None], torch.nan), mask=MASK)[2], reference(x[MASK][None])[2]
    )
    assert lfq(x, mask=torch.zeros_like(MASK))[2] == 0
    with pytest.raises(qdq.QDQError, match=r"each token of \[3, 5\], but is torch.bool\[5, 3\]"):
        lfq(x, mask=MASK.T)


@pytest.mark.parametrize(
    ("name", "options"),
    [("GroupedResidualFSQ", {"levels": [8, 5]}), ("GroupedResidualLFQ", {"codebook_size": 8})],
)
def test_under_autocast_on_meta_and_compiled(name, options):
    module, x = (
        getattr(qdq.nn, name)(dim=8, groups=2, num_quantizers=2, **options),
        torch.randn(3, 5, 8),
    )
    with torch.autocast("cpu", torch.bfloat16):
        assert module(x)[0].dtype == torch.float32
    fast = qdq.quantize(module, x, None)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(x), module.eval()(x))
    shapes = [each.shape for each in module(x)]
    assert_same([each.shape for each in module.to("meta").train()(x.to("meta"))], shapes)
