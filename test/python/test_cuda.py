"""Models compiled for CUDA. They run on a GPU where there is one, and else in the simulator."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import Function, assert_same, mlp
from torch import nn

import qdq
from qdq._cli import main

GPU = torch.device("cuda:0")


def near(tensor):
    """On the GPU, if PyTorch has one. The model copies what is on the CPU."""
    return tensor.to(GPU) if torch.cuda.is_available() else tensor


@pytest.fixture(scope="module")
def pair():
    """One quantized model, on the CPU and on the GPU."""
    model, x = mlp(), torch.randn(6, 24)
    return [qdq.quantize(model, x, calibration=[x], device=each) for each in ("cpu", "CUDA")]


def test_any_batch_gives_the_bits_of_the_cpu(pair):
    on_cpu, on_gpu = pair
    assert (on_cpu.devices, on_gpu.devices) == ([torch.device("cpu")], [GPU])
    assert "cuda:0" in repr(on_gpu)
    for rows in (0, 1, 9, 131):
        x = torch.randn(24, rows).T
        assert_same(on_gpu(near(x)).cpu(), on_cpu(x))
        assert_same(on_gpu(x), on_cpu(x))


def test_threads_share_a_model(pair):
    on_cpu, on_gpu = pair
    batches = [torch.randn(rows, 24) for rows in range(1, 50, 4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: on_gpu(near(x)).cpu(), batches))
    assert_same(results, [on_cpu(x) for x in batches])


def test_a_pickle_stays_on_its_device(pair):
    x, copy = torch.randn(3, 24), pickle.loads(pickle.dumps(pair[1]))
    assert copy.devices == [GPU]
    assert_same(copy(x), pair[0](x))


def test_casts_and_meta_change_nothing(pair):
    assert pair[1].half().to(torch.float64).to("meta").to(GPU).devices == [GPU]


def test_a_tensor_made_in_forward_follows_the_move():
    model = Function(lambda lin, x: lin(x + torch.arange(8, device=x.device)), lin=nn.Linear(8, 8))
    x = torch.randn(3, 8)
    fast = qdq.quantize(model, (x,), calibration=[x])
    expected = fast(x)
    assert fast.to("cuda") is fast
    assert "cpu" not in fast.mlir()
    assert_same(fast(near(x)).cpu(), expected)


def test_packed_weights_are_the_same_on_both_devices(recipe, tmp_path):
    layer, identity = nn.Linear(256, 64, bias=False), torch.eye(256)
    fast = qdq.quantize(
        layer, identity, recipe('base = "w4a16"\n[weights]\nformat = "int4"\ngroup_size = 32')
    )
    groups = layer.weight.view(64, 8, 32)
    scales = groups.abs().amax(-1, keepdim=True) / 7.5
    expected = ((groups * (1 / scales)).round().clamp(-8, 7) * scales).view(64, 256).T

    assert_same(fast(identity), expected)
    fast.save(tmp_path / "cpu.qdq")
    assert_same(fast.cuda()(near(identity)).cpu(), expected)
    fast.save(tmp_path / "gpu.qdq")
    assert_same(fast.cpu()(identity), expected)
    assert_same(qdq.load(tmp_path / "cpu.qdq", "cuda")(near(identity)).cpu(), expected)
    assert_same(qdq.load(tmp_path / "gpu.qdq", "cpu")(identity), expected)
    stored = [
        (tmp_path / f"{each}.qdq/weights.safetensors").read_bytes() for each in ("cpu", "gpu")
    ]
    assert stored[0] == stored[1]


class Rotary(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x, *, rope):
        return self.linear(x * rope[0] + x.relu() * rope[1])


def test_nested_inputs_are_treated_like_the_first():
    model, (x, cos, sin) = Rotary(), torch.randn(3, 5, 8)
    batch = {"x": x, "rope": [cos, sin]}
    expected = qdq.quantize(model, batch, calibration=[batch])(**batch)
    example = {"x": near(x), "rope": [near(cos), near(sin)]}
    device = None if torch.cuda.is_available() else GPU
    fast = qdq.quantize(near(model), example, calibration=[batch], device=device)
    assert_same(fast(**example).cpu(), expected)
    assert_same(fast(x, rope=[cos, sin]), expected)
    with pytest.raises(qdq.QDQError, match=r"'rope\[0\]' is on meta.*0.*'rope\[1\]' is on cpu"):
        fast(near(x), rope=[cos.to("meta"), sin])


def test_a_fallback_runs_on_the_cpu_between_kernels():
    model, x = Function(lambda x: (x * 2).cummax(-1)[0] + 1), torch.randn(4, 9)
    with pytest.warns(qdq.QDQWarning, match="aten.cummax"):
        fast = qdq.quantize(model, (x,), None, device=GPU)
    assert_same(fast(near(x)).cpu(), model(x))


def test_a_bad_index_is_an_error_that_leaves_the_gpu_usable():
    table, ids = nn.Embedding(10, 4), torch.tensor([[1, 9, 0]])
    fast = qdq.quantize(table, ids, None, device=GPU)
    with pytest.raises(qdq.QDQError, match=r"\(10 vs\. 10\)"):
        fast(ids + 1)
    assert_same(fast(near(ids)).cpu(), table(ids))


def test_a_gpu_that_is_not_there_leaves_the_model_as_it_was(pair):
    with pytest.raises(qdq.QDQError, match="the model needs cuda:99, but there "):
        pair[0].to("cuda:99")
    assert pair[0].devices == [torch.device("cpu")]


def test_the_command_compiles_for_a_gpu_that_it_does_not_have(tmp_path):
    model, x = mlp(), torch.randn(6, 24)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    options = ["--recipe", "w8a8-dynamic", "--device", "cuda:99", "-q", "-o", tmp_path / "m.qdq"]
    assert main(["quantize", *map(str, [tmp_path / "m.pt2", *options])]) == 0
    assert_same(qdq.load(tmp_path / "m.qdq", GPU)(x), qdq.quantize(model, x, "w8a8-dynamic")(x))
