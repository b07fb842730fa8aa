"""Checkpoints whose experts are quantized one by one."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from helpers import LONG_SUITE, relative_error
from test_hub_generation import IDS, build

import qdq
from qdq._hub.loading import load_pretrained

SIZES = {"hidden_size": 64, "num_experts_per_tok": 2, "initializer_range": 0.1}
KINDS = {
    "qwen3_moe": {"num_experts": 12, "moe_intermediate_size": 96},
    "mixtral": {"num_local_experts": 3, "intermediate_size": 96},
}
GROUPS = {"weights": {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}}
BLOCKS = {"weights": {"type": "float", "strategy": "block", "block_structure": [32, 32]}}
TOKENS = {"weights": {"strategy": "tensor"}}
TOKENS["input_activations"] = {"strategy": "token", "dynamic": True}


def write(folder, kind, settings):
    """Also write the same model in floats, from the library's own rounding, and load that."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme, fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    scheme = QuantizationScheme(targets=[r"re:.*experts\.\d+"], **settings)
    layout = "pack" if settings is GROUPS else "float" if settings is BLOCKS else "int"
    compressor = BaseCompressor.get_value_from_registry(f"{layout}-quantized")
    build(kind, **SIZES | KINDS[kind]).save_pretrained(folder)
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    floats = dict(tensors)
    for name in [x for x in tensors if ".experts." in x]:
        weight, arguments = tensors.pop(name), scheme.weights
        rows, columns = arguments.block_structure or (1, 32) if layout != "int" else weight.shape
        blocks = weight.view(-1, rows, weight.size(1) // columns, columns)
        params = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments)
        floats[name] = fake_quantize(weight, *params, arguments)
        state = {"weight": weight, "weight_scale": params[0], "weight_zero_point": params[1]}
        for key, tensor in compressor.compress(state, scheme).items():
            tensors[name.removesuffix("weight") + key] = tensor.contiguous()
    safetensors.torch.save_file(floats, folder / "model.safetensors")
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "config_groups": {"experts": scheme.model_dump(mode="json")},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return reference


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("settings", [GROUPS, BLOCKS, TOKENS], ids=["groups", "blocks", "tensor"])
def test_experts_keep_their_weights(kind, settings, tmp_path):
    expected = write(tmp_path, kind, settings).model.layers[0].mlp.experts
    experts = load_pretrained(str(tmp_path), None).model.model.layers[0].mlp.experts
    for name in "gate_up_proj", "down_proj":
        assert torch.equal(getattr(experts, name)(torch.ones(1, 64))[1], getattr(expected, name))


def test_their_inputs_are_rounded(tmp_path):
    from compressed_tensors.quantization import QuantizationArgs, fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    write(tmp_path, "mixtral", TOKENS)
    experts = load_pretrained(str(tmp_path), None).model.model.layers[0].mlp.experts
    x, arguments = torch.randn(5, 96), QuantizationArgs(strategy="channel")
    params = calculate_qparams(x.amin(1, keepdim=True), x.amax(1, keepdim=True), arguments)
    torch.testing.assert_close(experts.down_proj(x)[0], fake_quantize(x, *params, arguments))


@pytest.mark.parametrize(
    ("settings", "recipe", "limit"),
    [
        (GROUPS, None, 1e-5),
        pytest.param(GROUPS, "w8a16", 0.03, marks=LONG_SUITE),
        pytest.param(BLOCKS, None, 1e-5, marks=LONG_SUITE),
        pytest.param(TOKENS, None, 0.02, marks=LONG_SUITE),
    ],
)
def test_they_compile_and_stay_small(settings, recipe, limit, tmp_path):
    reference, fast = write(tmp_path, "qwen3_moe", settings), qdq.from_pretrained(tmp_path, recipe)
    assert fast.fallbacks == []
    assert relative_error(fast(IDS).logits, reference(IDS).logits) < limit
    stored = fast._artifact.native.file_sizes()["weights.safetensors"]
    assert stored < 0.4 * 4 * reference.num_parameters()
    written = fast.generate(IDS, max_new_tokens=3)
    assert torch.equal(fast(written[:, :-1]).logits[:, 4:].argmax(-1), written[:, 5:])


@pytest.mark.parametrize(
    ("lost", "message"), [(".1.w3.", "not all of its 3 experts"), (".experts.2.", "mismatch")]
)
def test_a_missing_expert_is_refused(lost, message, tmp_path):
    write(tmp_path, "mixtral", GROUPS)
    tensors = safetensors.torch.load((tmp_path / "model.safetensors").read_bytes())
    kept = {name: x for name, x in tensors.items() if lost not in name}
    safetensors.torch.save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(qdq.QDQError, match=message):
        qdq.from_pretrained(tmp_path)
