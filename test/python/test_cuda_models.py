"""Whole models on a GPU: their results beside the CPU's, and their launches."""

import copy

import pytest
import torch
import transformers
from helpers import CUDA_SUITE, assert_same, relative_error
from simulated import COUNTED, add_up, count, list_launches
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")
STATIC = 'weights = "int8"\n[[rule]]\nop = "linear"\nactivations = "uint8"\n'


def make_bert(layers, dtype):
    sizes = {"hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 512}
    config = transformers.BertConfig(num_hidden_layers=layers, vocab_size=100, **sizes)
    return transformers.BertModel(config, add_pooling_layer=False).to(dtype).eval()


def make_text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(5, 100, (batch, length)), "attention_mask": mask}


@CUDA_SUITE
@COUNTED
@pytest.mark.parametrize(
    ("preset", "dtype", "most"),
    [
        (None, torch.float16, 7),
        (None, torch.float32, 7),
        ("w8a8-dynamic", torch.float16, 9),
        ("fp8-dynamic", torch.bfloat16, 9),
    ],
)
def test_an_encoder_layer_takes_few_launches(recipe, preset, dtype, most):
    example, counts = make_text(2, 37), []
    for layers in 2, 3:
        model = make_bert(layers, dtype)
        on_cpu = qdq.quantize(model, example, preset or recipe(STATIC), [example])
        on_gpu = copy.copy(on_cpu).cuda()
        counts.append([each["kernel"] for each in list_launches(count(on_gpu, **example))])
    assert len(counts[1]) - len(counts[0]) <= most, counts[1]
    for text in example, make_text(1, 3), make_text(3, 70):
        assert relative_error(on_gpu(**text)[0], on_cpu(**text)[0]) < 0.02


@CUDA_SUITE
@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic"])
def test_a_resnet_has_the_bits_of_the_cpu(preset):
    config = transformers.ResNetConfig(depths=[2, 1], hidden_sizes=[128, 256], embedding_size=32)
    model, x = transformers.ResNetModel(config).half().eval(), torch.randn(2, 3, 45, 51).half()
    fast = qdq.quantize(model, x, preset, [x])
    expected = fast(x)[0]
    assert_same(fast.cuda()(x)[0], expected)


@COUNTED
def test_a_convolution_writes_no_windows(recipe):
    layers = [nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)]
    x, static = torch.randn(2, 32, 9, 11), recipe('weights = "int8"\nactivations = "uint8"')
    fast = qdq.quantize(nn.Sequential(*layers), x, static, [x], device="cuda")
    # Codes for each layer's input, and floats for the result.
    assert add_up(count(fast, x), "global_write_bytes") <= 1.1 * (2 * x.numel() + x.nbytes)


@CUDA_SUITE
@pytest.mark.parametrize("channels", [272, 139])
def test_a_deep_convolution_of_a_small_image_splits_k(channels):
    layer = nn.Sequential(nn.Conv2d(channels, 132, 3, padding=1), nn.ReLU()).half()
    x = torch.randn(2, channels, 5, 7).half()
    fast = qdq.quantize(layer, x, "w8a8", [x])
    expected = fast(x)
    assert_same(fast.cuda()(x), expected)
    assert torch.cuda.is_available() or any(
        "split" in each["kernel"] for each in list_launches(count(fast, x))
    )


@pytest.mark.parametrize(
    ("channels", "options", "dtype"),
    [
        (72, {"padding": 1}, torch.float16),
        pytest.param(2, {"padding": 2, "stride": 2}, torch.bfloat16, marks=CUDA_SUITE),
        pytest.param(32, {"groups": 2, "dilation": 2}, torch.float16, marks=CUDA_SUITE),
    ],
)
def test_a_16_bit_convolution_runs_on_tensor_cores(channels, options, dtype):
    layer, x = (
        nn.Conv2d(channels, 20, 3, dtype=dtype, **options),
        torch.randn(2, channels, 5, 7).to(dtype),
    )
    fast = qdq.quantize(layer, x, None, device="cuda")
    assert relative_error(fast(x), layer.double()(x.double())) < torch.finfo(dtype).eps / 2
    assert torch.cuda.is_available() or add_up(count(fast, x), "mma") > 0


@CUDA_SUITE
@COUNTED
def test_many_blocks_find_the_range_of_one_sample():
    x = torch.randn(1, 16, 112, 112)
    fast = qdq.quantize(nn.Conv2d(16, 16, 1), torch.cat([x, x]), "w8a8-dynamic", device="cuda")
    large = [each for each in count(fast, x) if each.get("global_read_bytes", 0) >= x.numel()]
    assert min(each["blocks"] for each in large) >= 32, large


def round_rows_to_float8(x):
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x * (1 / scale)).to(torch.float8_e4m3fn).double() * scale


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_fp8_dynamic_rounds_each_row_and_each_channel(device):
    layer = nn.Linear(144, 70)
    fast = qdq.quantize(layer, torch.randn(3, 144), "fp8-dynamic", device=device)
    for rows in 1, 9, 67:
        x = torch.randn(rows, 144) * torch.rand(rows, 1)
        expected = round_rows_to_float8(x) @ round_rows_to_float8(layer.weight).T + layer.bias
        assert relative_error(fast(x), expected) < 1e-3


@CUDA_SUITE
@COUNTED
def test_a_large_model_is_calibrated_on_its_gpu(recipe):
    """A float table makes it large, and gives the simulator little to do."""
    model = nn.Sequential(nn.Embedding(132_000, 1024), nn.Linear(1024, 8), nn.GELU())
    text = 'activations = "uint8"\nweights = { format = "int4", rounding = "gptq" }\n'
    text += '[[rule]]\nop = "embedding"\nweights = "float"'
    ids, made = torch.randint(132_000, (2, 6)), []

    def compile_for(device):
        made.append(qdq.quantize(model, ids, recipe(text), [ids], device=device))

    assert not list_launches(count(compile_for, "cpu"))
    written = [each["global_write_bytes"] for each in list_launches(count(compile_for, "cuda"))]
    assert {4 * 12 * 1024, 4 * 1024 * 1024} <= set(written), "the table's rows, and a Hessian"
    assert_same(made[1](ids), made[0](ids))
