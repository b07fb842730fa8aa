"""The error of a float reduction does not grow with its length."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, compile_float

pytestmark = pytest.mark.usefixtures("one_export")


def statistics(x):
    row = x.flatten()
    return (
        x.mean(0), x.sum(), row.mean(), x.var(0), row.norm(), x.T.contiguous().sum(1),
        row.softmax(0)[-4:], F.rms_norm(row, row.shape)[-4:], row @ row,
    )  # fmt: skip


@pytest.fixture(scope="module")
def fast():
    return compile_float(statistics, torch.rand(5, 4))


def test_millions_of_terms(fast):
    x = 100 + torch.rand(3_000_000, 4)
    expected = [each.float() for each in statistics(x.double())]
    torch.testing.assert_close(fast(x), expected, rtol=2e-6, atol=0)


def test_segments_are_the_same_on_every_target(fast):
    on_gpu = copy.copy(fast).cuda()
    for shape in [(4099, 2), (3, 2056), (300, 5)]:
        x = torch.randn(shape)
        results = fast(x)
        assert_same(on_gpu(x), results)
        assert_same(results[0], results[5] / shape[0])
