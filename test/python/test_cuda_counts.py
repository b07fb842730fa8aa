"""What the simulator counts while kernels run."""

import pytest
import torch
from helpers import stated
from simulated import COUNTED, count
from torch import nn

import qdq
from qdq import _native
from qdq._native import KernelKind
from qdq._tensors import DTYPES

pytestmark = COUNTED


@pytest.mark.parametrize(("recipe", "group"), [("w4a16", 128), ("nf4", 64)])
def test_one_row_reads_a_4_bit_weight_once(recipe, group):
    layer, x = nn.Linear(2048, 512).half(), torch.randn(1, 2048).half()
    fast = qdq.quantize(layer, x, stated(recipe), device="cuda")
    (launch,) = (each for each in count(fast, x) if "kernel" in each)
    codes, scales = layer.weight.numel() // 2, layer.weight.numel() // group * 4
    assert codes + scales <= launch["distinct_read_bytes"] <= 1.03 * (codes + scales)
    assert launch["mma"] == layer.weight.numel() // (16 * 16)
    if recipe == "w4a16":
        assert launch["distinct_read_bytes"] <= 1.1 * codes


@pytest.mark.parametrize(
    ("kind", "format", "block", "length", "parameters"),
    [
        (KernelKind.FAKE_QUANT_WITH_MASK, b"int8", (-1, -1), 1024, 2),
        (KernelKind.FAKE_QUANT, b"fp8_e4m3", (1, -1), 1024, 1),
        (KernelKind.FIND_RANGE, b"", (1, -1), 1024, 0),
        (KernelKind.ROUND_BLOCKS, b"mxfp4", (1, -1), 32, 0),
        (KernelKind.ROUND_BLOCKS, b"int4", (1, -1), 128, 0),
    ],
)
def test_a_quantizer_reads_its_input_once(kind, format, block, length, parameters):
    spec = kind, format, DTYPES.index(torch.float32), block, False, None
    model = _native.Model(_native.compile_kernel(spec, 0), False, 1, print)
    x, scale = torch.randn(16, length), torch.ones(16 if block[0] == 1 else 1, 1)
    inputs = [x, scale, torch.zeros_like(scale).int()] if "FAKE" in kind.name else [x]
    named = {f"input{number}": each for number, each in enumerate(inputs)}
    (launch,) = (each for each in count(model.run, named, 1, print) if "kernel" in each)
    # Each thread takes 16 bytes of the input, and 4 of each parameter.
    assert launch["global_read_bytes"] == x.nbytes + parameters * x.nbytes // 4
    assert launch["global_sectors"] * 32 <= 1.1 * (x.nbytes + launch["global_write_bytes"])


@pytest.mark.parametrize("length", [4096, 9 * 1024 + 12])
def test_the_range_of_a_long_row(length):
    spec = KernelKind.FIND_RANGE, b"", DTYPES.index(torch.float32), (1, -1), False, None
    model = _native.Model(_native.compile_kernel(spec, 0), False, 1, print)
    x = torch.randn(12, length)
    x[range(12), torch.linspace(0, length - 1, 12).long()] = 9
    results = []
    events = count(lambda: results.extend(model.run({"input0": x}, 1, print)))
    assert [each.flatten().tolist() for each in results] == [x.amin(1).tolist(), [9] * 12]
    assert sum(each.get("distinct_read_bytes", 0) for each in events) < 1.01 * x.nbytes


def test_a_call_waits_only_for_its_result():
    x = torch.randn(40, 16)
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 32), nn.LayerNorm(32))
    events = count(qdq.quantize(model, x, stated("w8a8"), [x], device="cuda"), x)
    kinds = [next(iter(each)) for each in events]
    assert kinds[: kinds.index("sync")] == ["copy", *["kernel"] * 5, "copy"]
    assert set(kinds[kinds.index("sync") :]) == {"sync"}
