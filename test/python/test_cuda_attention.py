"""Flash attention beside PyTorch's attention in f64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import CUDA_SUITE, Function
from simulated import COUNTED, add_up, count, list_launches

import qdq

# The bound of docs/cuda.md, as a share of the largest value.
BOUNDS = {torch.float32: 1e-5, torch.float16: 2**-9, torch.bfloat16: 2**-6}
pytestmark = pytest.mark.usefixtures("one_export")


def attend(kind, q, k, v, keep):
    rows, columns = torch.arange(q.size(2))[:, None], torch.arange(k.size(2))
    mask = keep[:, None, None, :] if kind == "padded" else None
    if kind == "windowed":
        mask = (rows - columns).abs() < 9
    if kind == "biased":
        mask = ((columns - rows) / 16).to(q.dtype)
    return F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=kind == "causal", enable_gqa=True
    )


def make_inputs(queries, keys, width, groups, dtype):
    q = torch.randn(2, 2 * groups, queries, width).to(dtype)
    k, v = torch.randn(2, 2, 2, keys, width).to(dtype)
    keep = torch.ones(2, keys, dtype=torch.bool)
    keep[0, : keys * 3 // 4] = False
    return q, k, v, keep


def make_attention(kind, width, groups):
    def forward(q, k, v, keep):
        # As in a model, where weights fix the number of heads and their width.
        for x, heads in (q, 2 * groups), (k, 2), (v, 2):
            torch._check(x.size(1) == heads)
            torch._check(x.size(3) == width)
        return attend(kind, q, k, v, keep)

    return Function(forward)


def compile_attention(kind, width, groups, dtype):
    example = make_inputs(5, 7, width, groups, dtype)
    return qdq.quantize(make_attention(kind, width, groups), example, None, device="cuda")


@pytest.mark.parametrize(
    ("kind", "width", "groups", "dtype"),
    [
        ("padded", 24, 3, torch.float16),
        *(
            pytest.param(*each, marks=CUDA_SUITE)
            for each in [
                ("causal", 64, 1, torch.bfloat16),
                ("causal", 128, 4, torch.float16),
                ("causal", 20, 2, torch.float32),
                ("windowed", 80, 2, torch.bfloat16),
                ("padded", 64, 1, torch.float32),
                ("biased", 7, 1, torch.float16),
                ("plain", 256, 8, torch.bfloat16),
            ]
        ),
    ],
)
def test_results_are_within_the_bound(kind, width, groups, dtype):
    fast = compile_attention(kind, width, groups, dtype)
    for queries, keys in (1, 1), (1, 333), (3, 70), (67, 67), (131, 19):
        q, k, v, keep = make_inputs(queries, keys, width, groups, dtype)
        expected = attend(kind, q.double(), k.double(), v.double(), keep)
        bound = BOUNDS[dtype] * float(v.abs().max())
        torch.testing.assert_close(fast(q, k, v, keep).double(), expected, rtol=0, atol=bound)


@CUDA_SUITE
@pytest.mark.parametrize("queries", [1, 70])
def test_rows_without_keys_and_values_that_are_not_finite(queries):
    fast = compile_attention("padded", 16, 1, torch.float16)
    q, k, v, keep = make_inputs(queries, 200, 16, 1, torch.float16)
    keep[0], q[1, 0, 0, 0], v[1, 1, 150, 3] = False, torch.nan, torch.inf
    expected = attend("padded", q.double(), k.double(), v.double(), keep)
    actual = fast(q, k, v, keep).double()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.01, equal_nan=True)


@CUDA_SUITE
@COUNTED
def test_no_scores_are_in_memory_and_masked_tiles_are_skipped():
    plain, causal = (compile_attention(kind, 64, 1, torch.float16) for kind in ("plain", "causal"))
    for length in 256, 512:
        inputs = make_inputs(length, length, 64, 1, torch.float16)
        (whole,), (half,) = (list_launches(count(each, *inputs)) for each in (plain, causal))
        assert whole["global_write_bytes"] == half["global_write_bytes"] == inputs[0].nbytes
        assert whole["bank_conflicts"] == 0
        assert half["mma"] <= (0.5 + 64 / length) * whole["mma"]


@CUDA_SUITE
@COUNTED
def test_one_query_splits_its_keys_among_blocks():
    inputs = make_inputs(1, 2048, 64, 4, torch.float16)
    split, _ = list_launches(count(compile_attention("plain", 64, 4, torch.float16), *inputs))
    assert split["blocks"] >= 32
    assert split["global_read_bytes"] <= 1.1 * (inputs[1].nbytes + inputs[2].nbytes)


@CUDA_SUITE
@pytest.mark.parametrize(
    ("kind", "groups", "activations"),
    [
        ("padded", 1, '"uint8"'),
        ("causal", 2, '"int8"'),
        ("plain", 1, '{ format = "uint8", range = "dynamic" }'),
    ],
)
def test_integer_attention_is_fused_and_has_the_codes_of_the_cpu(recipe, kind, groups, activations):
    example = make_inputs(35, 70, 24, groups, torch.float32)
    on_cpu = qdq.quantize(
        make_attention(kind, 24, groups), example, recipe(f"activations = {activations}"), [example]
    )
    on_gpu = copy.copy(on_cpu).cuda()
    for queries, keys in (1, 1), (1, 333), (67, 67), (131, 190):
        q, _, v, keep = inputs = make_inputs(queries, keys, 24, groups, torch.float32)
        q[1, 0, 0, 0], keep[0] = torch.nan, queries > 1
        actual, expected = on_gpu(*inputs), on_cpu(*inputs)
        # The sum of a row has another order, so a weight at a tie may take the next code.
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=float(v.abs().max()) / 100, equal_nan=True
        )
        is_close = actual.isclose(expected, rtol=1e-6, atol=0, equal_nan=True)
        assert is_close.all(-1).float().mean() > 0.98
    if not torch.cuda.is_available():
        short, long = (
            add_up(
                count(on_gpu, *make_inputs(n, n, 24, groups, torch.float32)), "global_write_bytes"
            )
            for n in (128, 512)
        )
        assert long <= 4.1 * short
