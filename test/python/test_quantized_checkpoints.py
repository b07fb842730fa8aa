"""Other tools' checkpoints, in and out. Their own libraries write and decode them."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from helpers import LONG_SUITE, Function, relative_error

import qdq
from qdq._checkpoints import bits
from qdq._checkpoints.compressed_tensors import _split_words
from qdq._hub.loading import load_pretrained

IDS = torch.tensor([[5, 9, 3, 22, 41, 8], [7, 7, 30, 2, 11, 60]])


def build_llama(width=64, dtype=torch.float32, **settings):
    sizes = {"vocab_size": 64, "hidden_size": width, "intermediate_size": 2 * width}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, initializer_range=0.1, **settings)
    config.architectures = ["LlamaForCausalLM"]
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def list_linears(model):
    return {p: x for p, x in model.named_modules() if p.endswith("_proj")}


def assert_same_weights(folder, expected, dtype=None):
    """Also compile one layer, whose generated code has to decode the same bits."""
    model = load_pretrained(str(folder), dtype).model
    assert expected
    for path, weight in expected.items():
        assert torch.equal(model.get_submodule(path).weight, weight), path
    layer = model.get_submodule(path)
    identity = torch.eye(weight.size(1), dtype=weight.dtype)
    product = Function(lambda layer, x: torch.nn.functional.linear(x, layer.weight), layer=layer)
    compiled = qdq.quantize(product, identity, None)
    assert torch.equal(compiled(identity).T, weight)
    assert torch.equal(compiled(identity[5:6])[0], weight[:, 5])
    assert compiled.fallbacks == []


@pytest.mark.parametrize("order", ["little", "big"])
def test_streams_of_bits(order):
    for width in range(2, 9):
        codes = torch.randint(2**width, (3, 24), dtype=torch.uint8)
        places = range(24) if order == "little" else range(23, -1, -1)
        numbers = [
            sum(int(x) << width * n for x, n in zip(row, places, strict=True)) for row in codes
        ]
        packed = bits.join(codes, width, order)
        assert [int.from_bytes(row.numpy().tobytes(), order) for row in packed] == numbers
        assert torch.equal(bits.split(packed, width, order), codes)


def write_compressed(folder, scheme, dtype=torch.bfloat16):
    import compressed_tensors.quantization as ct
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    model = build_llama(128, dtype)
    groups = (
        {scheme: ["Linear"]} if isinstance(scheme, str) else {"g": scheme | {"targets": ["Linear"]}}
    )
    ct.apply_quantization_config(
        model, ct.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    )
    for layer in list_linears(model).values():
        (rows, columns), weight = (*layer.weight_scale.shape, 1)[:2], layer.weight.data
        blocks = weight.view(rows, -1, columns, weight.size(1) // columns)
        unit = None
        if hasattr(layer, "weight_global_scale"):
            unit = layer.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
        arguments = layer.quantization_scheme.weights
        params = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, unit)
        for name, value in zip(("weight_scale", "weight_zero_point"), params, strict=True):
            if hasattr(layer, name):
                getattr(layer, name).data.copy_(value.view(getattr(layer, name).shape))
        for name, value in {
            "input_scale": 0.05,
            "input_zero_point": 0,
            "input_global_scale": 300,
        }.items():
            if hasattr(layer, name):
                getattr(layer, name).data.fill_(value)
        layer.quantization_status = ct.QuantizationStatus.FROZEN
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="60KB")
    compressor.update_config(folder)


def load_compressed(folder):
    """It also rounds the activations."""
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def load_decompressed(folder):
    settings = transformers.CompressedTensorsConfig(dequantize=True)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings)


ASYMMETRIC = {"num_bits": 4, "strategy": "group", "group_size": 32, "symmetric": False}
BLOCKS = {"type": "float", "strategy": "block", "block_structure": [32, 64]}


@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
@pytest.mark.parametrize(
    "scheme",
    [
        "W4A16",
        "W3A16",
        "W8A8",
        "FP8",
        "NVFP4A16",
        "MXFP4A16",
        {"weights": ASYMMETRIC},
        {"weights": BLOCKS},
    ],
    ids=str,
)
def test_compressed_tensors_keep_their_weights(scheme, tmp_path):
    write_compressed(tmp_path, scheme)
    layers = list_linears(load_decompressed(tmp_path))
    assert_same_weights(tmp_path, {path: layer.weight for path, layer in layers.items()})


@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
def test_compressed_tensors_with_scattered_groups(tmp_path):
    """The library no longer writes a g_idx, so the words of one weight are shuffled here."""
    write_compressed(tmp_path, {"weights": ASYMMETRIC})
    path, words = "model.layers.0.mlp.up_proj", torch.randperm(16)
    columns = torch.arange(128).view(16, 8)[words].flatten()
    expected = load_decompressed(tmp_path).get_submodule(path).weight[:, columns]
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    shard = tmp_path / index["weight_map"][f"{path}.weight_packed"]
    tensors = safetensors.torch.load(shard.read_bytes())
    tensors[f"{path}.weight_packed"] = tensors[f"{path}.weight_packed"][:, words]
    tensors[f"{path}.weight_g_idx"] = (columns // 32).int()
    safetensors.torch.save_file(tensors, shard)
    index["weight_map"][f"{path}.weight_g_idx"] = shard.name
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_same_weights(tmp_path, {path: expected})


@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
@pytest.mark.parametrize("scheme", ["W8A8", pytest.param("FP8", marks=LONG_SUITE)])
def test_a_checkpoint_rounds_its_activations_and_generates(scheme, tmp_path):
    write_compressed(tmp_path, scheme, torch.float32)
    fast, expected = qdq.from_pretrained(tmp_path), load_compressed(tmp_path)
    assert relative_error(fast(IDS).logits, expected(IDS).logits) < 0.05
    assert ("xi32>" if scheme == "W8A8" else "float<e4m3>") in fast.mlir()
    written = fast.generate(IDS, max_new_tokens=3)
    assert torch.equal(fast(written[:, :-1]).logits[:, 5:].argmax(-1), written[:, 6:])


@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
def test_nvfp4_inputs_take_the_scale_of_the_checkpoint(tmp_path):
    from compressed_tensors.quantization import QuantizationStatus, preset_name_to_scheme
    from compressed_tensors.quantization.lifecycle.forward import forward_quantize

    write_compressed(tmp_path, "NVFP4", torch.float32)
    layer = load_pretrained(str(tmp_path), None).model.model.layers[0].mlp.up_proj
    # The large rows saturate their scales, and the small ones lose them.
    x = torch.randn(9, 128) * torch.logspace(-6, 2, 9)[:, None]
    holder = torch.nn.Module()
    holder.input_global_scale = torch.tensor([300.0])
    holder.quantization_status = QuantizationStatus.FROZEN
    arguments = preset_name_to_scheme("NVFP4", ["Linear"]).input_activations
    expected = forward_quantize(holder, x, "input", arguments) @ layer.weight.T
    fast = qdq.quantize(torch.nn.Sequential(layer), x, None)
    assert fast.fallbacks == []
    for actual in layer(x), fast(x):
        assert ((actual - expected).norm(dim=1) <= 1e-5 * expected.norm(dim=1)).all()


def test_both_packings_of_odd_widths_are_told_apart():
    """20 codes of 3 bits take two words in either."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32

    codes = torch.randint(-4, 4, (30, 20), dtype=torch.int8)
    assert torch.equal(_split_words(pack_to_int32(codes, 3), 3, 20), codes)
    for count in 20, 64:
        codes = torch.randint(-4, 4, (30, count), dtype=torch.int8)
        runs = torch.nn.functional.pad(codes + 4, (0, -count % 10)).view(30, -1, 10).int()
        older = (runs << 3 * torch.arange(10)).sum(-1).int()
        if count == 64:
            assert torch.equal(_split_words(older, 3, count), codes)
            continue
        with pytest.raises(qdq.QDQError, match="both the old and the new packing"):
            _split_words(older, 3, count)


def join_words(codes, width, axis):
    """As Python's long integers, from the lowest bit on."""
    lines = codes.movedim(axis, -1)
    numbers = [sum(x << width * n for n, x in enumerate(line)) for line in lines.tolist()]
    data = b"".join(x.to_bytes(lines.size(1) * width // 8, "little") for x in numbers)
    words = torch.frombuffer(bytearray(data), dtype=torch.int32).view(len(lines), -1)
    return words.movedim(-1, axis).contiguous()


def write_packed(folder, method, width=4, shuffles=False, layout=None):
    """By the published layouts."""
    model, expected = build_llama(dtype=torch.float16), {}
    state = model.state_dict()
    for path in list_linears(model):
        outputs, inputs = state.pop(f"{path}.weight").shape
        codes = torch.randint(2**width, (inputs, outputs))
        zeros = torch.randint(1, 2**width, (inputs // 32, outputs))
        scales = (torch.rand(zeros.shape) / 2**width).half()
        groups = (torch.randperm(inputs) if shuffles else torch.arange(inputs)) // 32
        expected[path] = ((codes - zeros[groups]) * scales[groups]).T
        if method == "awq":
            order = torch.arange(outputs).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
            own = {
                "qweight": join_words(codes[:, order], 4, 1),
                "qzeros": join_words(zeros[:, order], 4, 1),
            }
        else:
            own = {
                "qweight": join_words(codes, width, 0),
                "qzeros": join_words(zeros - int(layout != "gptq_v2"), width, 1),
            }
            own |= {"g_idx": groups.int(), "bias": torch.zeros(outputs).half()}
        state |= {f"{path}.{name}": x for name, x in (own | {"scales": scales}).items()}
    model.config.quantization_config = {"quant_method": method, "bits": width, "group_size": 32}
    model.config.quantization_config["checkpoint_format"] = layout
    model.config.dtype = torch.float16
    model.config.save_pretrained(folder)
    safetensors.torch.save_file(state, folder / "model.safetensors")
    return expected


@pytest.mark.parametrize(
    "settings", [("awq",), ("gptq", 3), ("gptq", 2, False, "gptq_v2"), ("gptq", 4, True)], ids=str
)
def test_gptq_and_awq_keep_their_weights(settings, tmp_path):
    assert_same_weights(tmp_path, write_packed(tmp_path, *settings))


@pytest.mark.parametrize(("kind", "nested"), [("fp4", False), ("nf4", True)])
def test_bitsandbytes_keeps_its_weights(kind, nested, tmp_path):
    import bitsandbytes

    build_llama().save_pretrained(tmp_path / "float")
    settings = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type=kind, bnb_4bit_use_double_quant=nested
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "float", quantization_config=settings, device_map="cpu"
    )
    model.save_pretrained(tmp_path / kind)
    decode = bitsandbytes.functional.dequantize_4bit
    weights = {
        p: decode(x.weight.data, x.weight.quant_state) for p, x in list_linears(model).items()
    }
    assert_same_weights(tmp_path / kind, weights)


def write_gguf(path, kinds):
    """Return the float model that the gguf package decodes from it."""
    import gguf

    model, random = build_llama(256), np.random.default_rng(0)
    writer, config = gguf.GGUFWriter(path, "llama"), model.config
    for key, value in {
        "block_count": 1,
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 512,
        "head_count": 4,
        "head_count_kv": 2,
        "layer_norm_rms_eps": config.rms_norm_eps,
        "rope_freq_base": 10000.0,
        "vocab_size": 64,
    }.items():
        getattr(writer, f"add_{key}")(value)
    writer.add_tokenizer_model("none")
    names, kinds = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1), iter(kinds * 9)
    for name, weight in model.named_parameters():
        data, kind = weight.numpy().copy(), None
        if weight.dim() == 2:
            kind = gguf.GGMLQuantizationType[next(kinds)]
            if kind.name.endswith("_K"):
                # The package cannot round to these, but any bytes are codes.
                blocks = random.integers(
                    256,
                    size=(weight.numel() // 256, gguf.GGML_QUANT_SIZES[kind][1]),
                    dtype=np.uint8,
                )
                units = blocks[:, -2:] if kind.name == "Q6_K" else blocks[:, :4]
                units[:] = (
                    (random.normal(size=(len(units), units.shape[1] // 2)) * 1e-4)
                    .astype(np.float16)
                    .view(np.uint8)
                )
                data = blocks.reshape(len(weight), -1)
            else:
                data = gguf.quantize(data, kind)
            decoded = torch.from_numpy(gguf.dequantize(data, kind))
            if "q_proj" in name or "k_proj" in name:
                decoded = decoded.unflatten(0, (-1, 32, 2)).transpose(1, 2).flatten(0, 2)
            weight.copy_(decoded)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model


GGUF_KINDS = ["Q4_K", "Q6_K", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q5_K"]


@pytest.mark.parametrize("kind", GGUF_KINDS)
def test_gguf_keeps_its_weights(kind, tmp_path):
    model = write_gguf(tmp_path / "model.gguf", [kind])
    assert_same_weights(
        tmp_path / "model.gguf", {p: x.weight for p, x in list_linears(model).items()}
    )


def test_a_gguf_file_of_many_types_generates(tmp_path):
    model = write_gguf(tmp_path / "model.gguf", GGUF_KINDS)
    fast = qdq.from_pretrained(tmp_path / "model.gguf")
    assert relative_error(fast(IDS).logits, model(IDS).logits) < 1e-4
    assert torch.equal(fast.generate(IDS, max_new_tokens=5), model.generate(IDS, max_new_tokens=5))
    stored = fast._artifact.native.file_sizes()["weights.safetensors"]
    assert stored < 0.23 * 4 * model.num_parameters()


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    for key, value in changes.items():
        (config if key in config else config["quantization_config"])[key] = value
    (folder / "config.json").write_text(json.dumps(config))


def edit_tensors(folder, edit):
    tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    edit(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def test_a_damaged_checkpoint_is_refused(tmp_path):
    up = "model.layers.0.mlp.up_proj"

    def truncate(path):
        path.write_bytes(path.read_bytes()[:-100])

    faults = {
        "may be truncated": lambda x: truncate(x / "model.safetensors"),
        f"'{up}' is inconsistent: it has no 'scales'": lambda x: edit_tensors(
            x, lambda t: t.pop(f"{up}.scales")
        ),
        "lacks 'model.norm.weight'": lambda x: edit_tensors(
            x, lambda t: t.pop("model.norm.weight")
        ),
        "g_idx does not put": lambda x: edit_tensors(x, lambda t: t[f"{up}.g_idx"].fill_(1)),
        "NaN or infinity": lambda x: edit_tensors(x, lambda t: t[f"{up}.scales"].fill_(torch.nan)),
        "the config's size is 16": lambda x: edit_config(x, group_size=16),
        "but the config needs": lambda x: edit_config(x, intermediate_size=96),
        "does not read 'hqq'": lambda x: edit_config(x, quant_method="hqq"),
        "the layout 'marlin'": lambda x: edit_config(x, checkpoint_format="marlin"),
    }
    (tmp_path / "whole").mkdir()
    write_packed(tmp_path / "whole", "gptq")
    for number, (cause, damage) in enumerate(faults.items()):
        damage(folder := shutil.copytree(tmp_path / "whole", tmp_path / str(number)))
        with pytest.raises(qdq.QDQError, match=cause):
            qdq.from_pretrained(folder)
    write_gguf(tmp_path / "model.gguf", ["Q4_0"])
    truncate(tmp_path / "model.gguf")
    with pytest.raises(qdq.QDQError, match="is truncated"):
        qdq.from_pretrained(tmp_path / "model.gguf")


@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
@pytest.mark.parametrize(
    ("preset", "limit"),
    [
        ("w4a16", 1e-4),
        # Its runtime divides a token's range by 127.5, and leaves the head's input in float.
        ("w8a8", 0.04),
        pytest.param("w8a16", 1e-4, marks=LONG_SUITE),
        pytest.param("fp8", 0.04, marks=LONG_SUITE),
        # Its library decodes them to bf16 alone.
        pytest.param("nvfp4", 0.02, marks=LONG_SUITE),
    ],
)
def test_transformers_loads_what_is_exported(preset, limit, tmp_path):
    dtype = torch.bfloat16 if preset == "nvfp4" else torch.float32
    model = build_llama(dtype=dtype, tie_word_embeddings=preset == "w4a16")
    fast = qdq.quantize(model, IDS, f"{preset}-portable", [IDS])
    qdq.export_checkpoint(fast, tmp_path / "out")
    assert relative_error(load_compressed(tmp_path / "out")(IDS).logits, fast(IDS).logits) < limit
    up = list_linears(load_decompressed(tmp_path / "out"))["model.layers.0.mlp.up_proj"].weight
    assert 1e-3 < relative_error(up, model.model.layers[0].mlp.up_proj.weight) < 0.3
    with pytest.raises(qdq.QDQError, match="exists, and is not an empty folder"):
        qdq.export_checkpoint(fast, tmp_path / "out")


@pytest.mark.trains
@pytest.mark.filterwarnings("ignore::UserWarning:transformers")
@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ('base = "w4a16"', 1e-4),
        pytest.param(
            'base = "w8a16"\n[[rule]]\npattern = "*_proj"\nop = "linear"\n'
            'activations = { format = "uint8", range = "calibrated", rotation = 0 }',
            0.01,
            marks=LONG_SUITE,
        ),
    ],
)
def test_a_trained_model_is_exported(text, limit, recipe, tmp_path):
    model = qdq.prepare(build_llama().train(), IDS, recipe(text))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model(IDS, labels=IDS).loss.backward()
    optimizer.step()
    fast = qdq.convert(model.eval(), IDS)
    qdq.export_checkpoint(fast, tmp_path / "out")
    assert (
        relative_error(load_compressed(tmp_path / "out")(IDS).logits.detach(), fast(IDS).logits)
        < limit
    )


def test_what_the_format_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(qdq.QDQError, match=r"cannot express '[\w.]+': it is .*w4a16-portable"):
        qdq.export_checkpoint(qdq.quantize(build_llama(), IDS, "w4a16"), tmp_path / "out")
    with pytest.raises(qdq.QDQError, match="only a compiled Hugging Face model"):
        qdq.export_checkpoint(
            qdq.quantize(torch.nn.Linear(4, 4), torch.ones(2, 4)), tmp_path / "out"
        )
    assert not list(tmp_path.iterdir())
