"""Beside quantizers whose packages need another PyTorch or transformers, so only parts are run."""

import bare_packages
import pytest
import safetensors.torch
import torch
from helpers import assert_same
from test_quantized_checkpoints import assert_same_weights, build_llama, list_linears

from qdq.compat.mase import quantizer

GROUP = 32


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    bare_packages.install(folder, "auto-gptq==0.7.1 autoawq==0.2.9 mase-tools==1.0.0")
    return lambda name: bare_packages.import_alone(name, folder)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def write_checkpoint(folder, settings, pack):
    """`pack` makes the library's layer, and the weight that the library decodes from it."""
    model, expected = build_llama(dtype=torch.float16), {}
    for path, layer in list_linears(model).items():
        groups = torch.arange(layer.in_features) // GROUP
        groups = groups[torch.randperm(len(groups))] if settings.get("desc_act") else groups
        runs = layer.weight[:, groups.argsort()].unflatten(1, (-1, GROUP))
        scales = (runs.amax(-1) - runs.amin(-1)) / (2 ** settings["bits"] - 1)
        zeros = (-runs.amin(-1) / scales).round()
        codes = (layer.weight / scales[:, groups]).round() + zeros[:, groups]
        layer.weight.copy_(
            (codes.clamp(0, 2 ** settings["bits"] - 1) - zeros[:, groups]) * scales[:, groups]
        )
        packed, expected[path] = pack(layer, scales, zeros, groups.int())
        model.set_submodule(path, packed)
    model.config.quantization_config = settings | {"group_size": GROUP}
    model.config.dtype = torch.float16
    model.config.save_pretrained(folder)
    state = {name: each.contiguous() for name, each in model.state_dict().items()}
    safetensors.torch.save_file(state, folder / "model.safetensors")
    return expected


@pytest.mark.parametrize(("bits", "desc_act"), [(2, False), (3, False), (4, True), (8, False)])
def test_what_autogptq_packs(load, bits, desc_act, tmp_path):
    kind = load("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear

    def pack(layer, *parameters):
        packed = kind(bits, GROUP, layer.in_features, layer.out_features, bias=False)
        packed.pack(layer, *parameters)
        return packed, packed(torch.eye(layer.in_features).half()).T

    settings = {"quant_method": "gptq", "bits": bits, "desc_act": desc_act}
    assert_same_weights(tmp_path, write_checkpoint(tmp_path, settings, pack))


def test_what_autoawq_packs(load, tmp_path):
    gemm = load("awq.modules.linear.gemm")

    def pack(layer, scales, zeros, _):
        packed = gemm.WQLinear_GEMM.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
        tensors = packed.qweight, packed.qzeros, packed.scales
        return packed, gemm.dequantize_gemm(*tensors, 4, GROUP).T

    settings = {"quant_method": "awq", "bits": 4, "version": "gemm"}
    assert_same_weights(tmp_path, write_checkpoint(tmp_path, settings, pack))


@pytest.mark.parametrize("shape", [(6, 20), (3, 5, 32)])
@pytest.mark.parametrize(
    ("name", "widths"),
    [
        ("block_minifloat", {"width": 8, "exponent_width": 4, "exponent_bias_width": 3}),
        ("block_minifloat", {"width": 6, "exponent_width": 3, "exponent_bias_width": 8}),
        ("block_log", {"width": 4, "exponent_bias_width": 4}),
        ("block_log", {"width": 6, "exponent_bias_width": 8}),
    ],
)
def test_the_block_formats_of_mase(load, name, widths, shape):
    module = load(f"chop.passes.graph.transforms.quantize.quantizers.{name}")
    x = torch.randn(shape) * torch.logspace(-3, 3, shape[-2])[:, None]
    settings = widths | {"block_size": [8], "skip_first_dim": True}
    expected = getattr(module, f"{name}_quantizer")(x, *settings.values())
    assert_same(quantizer(name, **settings)(x), expected)
