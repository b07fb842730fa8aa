"""Models on a real GPU, against the same models on the CPU."""

import copy

import pytest
import torch
from helpers import NEEDS_GPU, Attention, Function, assert_same, get_gradients, mlp, train
from torch import nn

import qdq

pytestmark = [pytest.mark.trains, NEEDS_GPU]


def test_a_model_on_the_gpu_compiles_for_the_cpu():
    model, x = mlp(), torch.randn(6, 24)
    expected = qdq.quantize(model, x, calibration=[x])(x)
    fast = qdq.quantize(model.cuda(), x.cuda(), calibration=[x.cuda()], device="cpu")
    assert_same(fast(x), expected)
    assert model[0].weight.is_cuda


@pytest.fixture(scope="module")
def fast():
    x = torch.randn(6, 24, device="cuda")
    return qdq.quantize(mlp().cuda(), x, calibration=[x])


def test_a_call_works_on_the_current_stream_and_does_not_wait(fast):
    x = torch.randn(50, 24, device="cuda")
    expected, late = fast(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        # Loading a kernel, or more memory, may wait.
        fast(late.copy_(late))
        torch.cuda._sleep(10**9)
        result = fast(late.copy_(x))
        assert not stream.query()
    stream.synchronize()
    assert_same(result, expected)


def test_a_graph_captures_a_call(fast):
    x, other = torch.randn(2, 50, 24, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = fast(x)
    x.copy_(other)
    graph.replay()
    assert_same(result, fast(other))


def test_a_bad_index_gives_nan_and_the_next_call_raises():
    table, ids = nn.Embedding(10, 4).cuda(), torch.tensor([[1, 9, 0]], device="cuda")
    fast = qdq.quantize(table, ids, None)
    assert fast(ids + 1).isnan().all()
    with pytest.raises(qdq.QDQError, match=r"earlier call.*\(10 vs\. 10\)"):
        fast(ids)
    assert_same(fast(ids), table(ids))


def test_memory_comes_from_pytorch_and_goes_back(fast):
    x = torch.randn(4096, 24, device="cuda")
    before = torch.cuda.memory_allocated()
    result = fast(x)
    assert torch.cuda.memory_allocated() == before + result.nbytes
    del result
    assert torch.cuda.memory_allocated() == before


def test_running_out_of_memory_raises_pytorchs_error():
    x = torch.randn(5, device="cuda")
    outer = qdq.quantize(Function(lambda x: x[:, None] * x), (x,), None)
    with pytest.raises(torch.OutOfMemoryError):
        outer(torch.ones(1 << 20, device="cuda"))
    assert_same(outer(x), x[:, None] * x)


def test_an_input_may_start_at_any_element(fast):
    x = torch.randn(1 + 5 * 24, device="cuda")[1:].view(5, 24)
    assert_same(fast(x), fast(x.clone()))
    assert_same(qdq.fake_quant(x, "int8", 0.1).cpu(), qdq.fake_quant(x.cpu(), "int8", 0.1))


def test_a_compiled_model_moves_with_the_module_that_holds_it():
    x = torch.randn(6, 24)
    whole = nn.Sequential(qdq.quantize(mlp(), x, calibration=[x]), nn.ReLU())
    expected = whole(x)
    assert_same(whole.cuda()(x.cuda()), expected.cuda())
    with pytest.raises(qdq.QDQError, match="is on cuda:0, but the compiled model is on cpu"):
        whole.cpu()(x.cuda())


def test_a_model_is_split_over_the_cpu_and_the_gpu():
    first, second, x = nn.Linear(8, 8), nn.Linear(8, 4).cuda(), torch.randn(3, 8)
    model = Function(lambda a, b, x: (a(x), b(a(x).cuda())), a=first, b=second)
    fast = qdq.quantize(model, (x,), None)
    assert fast.devices == [torch.device("cpu"), torch.device("cuda:0")]
    torch.testing.assert_close(fast(x), model(x))


def test_a_graph_captures_a_step_of_training():
    x = torch.randn(6, 24, device="cuda")
    model = train(qdq.prepare(mlp().cuda(), x).train(), [x])
    twin = copy.deepcopy(model)
    model.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        model(x).square().mean().backward()
    graph.replay()
    twin.zero_grad()
    twin(x).square().mean().backward()
    torch.testing.assert_close(get_gradients(model), get_gradients(twin))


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
    torch.testing.assert_close(qdq.convert(model, x)(x), model.eval()(x), rtol=0, atol=0.02)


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
