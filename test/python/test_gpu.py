"""Models on a real GPU, against the same models on the CPU."""

import copy

import pytest
import torch
from helpers import Attention, assert_same, mlp, train
from torch import nn

import qdq

pytestmark = [
    pytest.mark.trains,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
]


def test_a_model_on_the_gpu_compiles_for_the_cpu():
    model, x = mlp(), torch.randn(6, 24)
    expected = qdq.quantize(model, x, calibration=[x])(x)
    fast = qdq.quantize(model.cuda(), x.cuda(), calibration=[x.cuda()], device="cpu")
    assert_same(fast(x), expected)
    assert model[0].weight.is_cuda


def test_training_follows_the_cpu():
    batches = torch.randn(3, 6, 24)
    on_cpu = qdq.prepare(mlp(), batches[0]).train()
    on_gpu = train(copy.deepcopy(on_cpu).cuda(), batches.cuda())
    expected = train(on_cpu, batches).state_dict()
    torch.testing.assert_close(
        on_gpu.state_dict(), expected, check_device=False, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_training_under_autocast_and_converting(dtype):
    x = torch.randn(2, 5, 8, device="cuda")
    model = qdq.prepare(Attention().cuda(), x)
    with torch.autocast("cuda", dtype):
        out = model(x)
    out.square().sum().backward()
    assert out.dtype == dtype
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert {each.scale.dtype for each in qdq.quantizers(model).values()} == {torch.float32}
    fast = qdq.convert(model, x, device="cpu")
    torch.testing.assert_close(fast(x.cpu()), model.eval()(x).cpu(), rtol=0, atol=0.02)


def test_data_parallel_is_refused():
    model = qdq.prepare(nn.Linear(4, 4).cuda(), torch.ones(2, 4).cuda())
    with pytest.raises(qdq.QDQError, match="DistributedDataParallel"):
        nn.DataParallel(model, device_ids=[0, 0])(torch.ones(2, 4).cuda())
