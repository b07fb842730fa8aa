"""Models on a real GPU, against the same models on the CPU."""

import copy

import pytest
import torch
from helpers import NEEDS_GPU, Attention, Function, assert_same, mlp, train
from torch import nn

import qdq

pytestmark = [pytest.mark.trains, NEEDS_GPU]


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


@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
def test_the_other_formats_follow_the_cpu(autocast):
    modules = [
        qdq.nn.FixedPoint(1, 2, 3),
        qdq.nn.HGQ([1, 8], 1, 1, 3, "RND", "WRAP", is_data=True),
        qdq.nn.FSQ([8, 5, 5, 5], num_codebooks=2),
        qdq.nn.LFQ(dim=8),
        Function(lambda x: qdq.fake_quant(x, "fp8_e4m3", 0.3) + qdq.fake_quant(x, "mxfp4")),
    ]

    def run(module, x):
        with torch.autocast("cuda", autocast, enabled=autocast is not None):
            results = module(x)
        results = list(results) if isinstance(results, tuple) else [results]
        assert {each.device for each in results} == {x.device}
        total = sum(each.square().sum() for each in results if each.requires_grad)
        return results, torch.autograd.grad(total, [x, *module.parameters()]), module.state_dict()

    x = torch.randn(3, 5, 8, requires_grad=True)
    for module in modules:
        on_gpu = run(copy.deepcopy(module).cuda(), x.cuda())
        torch.testing.assert_close(on_gpu, run(module, x), check_device=False, rtol=1e-4, atol=1e-4)


def test_a_4_bit_weight_is_the_same_on_both_devices():
    layer, x = qdq.nn.Linear4bit(256, 64, compress_statistics=True), torch.randn(3, 256)
    moved = copy.deepcopy(layer).cuda()
    weights = (qdq.dequantize_4bit(each.weight, each.quant_state).cpu() for each in (moved, layer))
    assert_same(*weights)
    on_gpu = x.cuda().requires_grad_()
    moved(on_gpu).sum().backward()
    torch.testing.assert_close(
        on_gpu.grad.cpu(), torch.autograd.grad(layer(x.requires_grad_()).sum(), x)[0]
    )
    assert_same(qdq.quantize_4bit(on_gpu)[0].cpu(), qdq.quantize_4bit(x)[0])
    assert_same(moved.cpu().state_dict(), layer.state_dict())
