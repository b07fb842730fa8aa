"""Operands that broadcast along axes which the export leaves dynamic."""

import pytest
import torch
from helpers import Function, compile_float, relative_error, stated

import qdq

pytestmark = pytest.mark.usefixtures("one_export")


def products(mask, q, k, shared, row):
    return (
        torch.baddbmm(mask, q, k),
        torch.baddbmm(row, q, k, beta=0.5, alpha=2),
        shared @ k,
        q[:, None] @ shared.mT[None],
    )


@pytest.mark.parametrize("recipe", [None, stated("w8a8-dynamic")])
def test_products(recipe):
    def draw(batch, rows):
        shapes = [(batch, 1, 7), (batch, rows, 6), (batch, 6, 7), (1, 3, 6), (1, rows, 1)]
        return tuple(map(torch.randn, shapes))

    example = draw(4, 5)
    fast = qdq.quantize(Function(products), example, recipe)
    for inputs in (example, draw(2, 19)):
        for actual, expected in zip(fast(*inputs), products(*inputs), strict=True):
            assert relative_error(actual, expected) < (0.02 if recipe else 1e-6)


def test_operators_whose_sizes_the_export_does_not_check():
    def function(x, rows, columns, values, mask, points):
        return (
            x.index_put((rows, columns), values, accumulate=True),
            x.masked_scatter(mask, x.flip(0)),
            torch.cdist(points, x),
        )

    def draw(count):
        indices = torch.tensor([0, 2, 3]), torch.randint(5, (count,))
        others = torch.randn(count, 7), torch.randn(4, 1, 7) > 0, torch.randn(1, 2, 7)
        return torch.randn(4, 5, 7), *indices, *others

    example = draw(1)
    fast = compile_float(function, *example)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(*example), function(*example))
    with pytest.raises(qdq.QDQError):
        fast(*draw(2))
