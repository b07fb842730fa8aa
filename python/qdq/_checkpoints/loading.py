"""Builds the model of a quantized checkpoint, without ever holding its weights as floats."""

import copy
from pathlib import Path
from typing import Any

import torch

from qdq._checkpoints import bitsandbytes, compressed_tensors, gguf, gptq
from qdq._checkpoints.experts import stack_experts
from qdq._checkpoints.reading import Checkpoint, map_tensors, reading
from qdq.errors import QDQError
from qdq.nn._linear_4bit import is_transposed

_READERS = {
    "awq": gptq.read,
    "bitsandbytes": bitsandbytes.read,
    "compressed-tensors": compressed_tensors.read,
    "gptq": gptq.read,
}


def build_skeleton(kind: Any, config: Any) -> Any:
    with torch.device("meta"):
        return getattr(kind, "from_config", kind)(copy.deepcopy(config))


def load_whole(kind: Any, name: str | None, **options: Any) -> Any:
    """transformers would fill a missing weight with random numbers."""
    model, found = kind.from_pretrained(name, output_loading_info=True, **options)
    # Few checkpoints have the pooler that a bare encoder adds.
    if missing := sorted(x for x in found["missing_keys"] if not x.startswith("pooler.")):
        raise QDQError(f"it lacks '{missing[0]}', and {len(missing) - 1} more weights")
    return model


def _assemble(checkpoint: Checkpoint, skeleton: Any, dtype: torch.dtype) -> Any:
    """transformers loads a stand-in for each coded weight, and so renames and ties as usual."""
    modules = dict(skeleton.named_modules())
    state, replacements = dict(checkpoint.tensors), {}
    for number, (name, (shape, replace)) in enumerate(checkpoint.layers.items()):
        path = name.removesuffix(".weight")
        layer: Any = modules.get(path) or modules.get(f"{skeleton.base_model_prefix}.{path}")
        shape = shape[::-1] if is_transposed(layer) else shape
        if layer is not None and list(layer.weight.shape) != shape:
            raise QDQError(f"'{name}' is {shape}, but the config needs {list(layer.weight.shape)}")
        # One element, which only a tied weight has too.
        state[name] = torch.tensor([number % 256, 0], dtype=dtype)[:1].expand(shape)
        replacements[state[name].data_ptr()] = name, replace
    model = load_whole(type(skeleton), None, config=skeleton.config, state_dict=state, dtype=dtype)

    unused = {name for name, _ in replacements.values()}
    for path, layer in list(model.named_modules()):
        for weight in list(layer.parameters(recurse=False)):
            if weight.data_ptr() in replacements:
                name, replace = replacements[weight.data_ptr()]
                with reading(path):
                    new = replace(layer)
                model.set_submodule(path, new.eval())
                unused.discard(name)
    if unused:
        raise QDQError(f"the model has no layer that can keep the codes of '{min(unused)}'")
    return model


def load_safetensors(kind: Any, config: Any, folder: Path, dtype: torch.dtype | None) -> Any:
    settings = dict(vars(config).pop("quantization_config"))
    method = settings.get("quant_method", "bitsandbytes" if "load_in_8bit" in settings else None)
    if method not in _READERS:
        raise QDQError(f"QDQ does not read '{method}', but {', '.join(_READERS)} and GGUF")
    checkpoint = Checkpoint(map_tensors(folder))
    _READERS[method](checkpoint, settings)
    if not checkpoint.layers:
        raise QDQError(f"its config says {method}, but it has no weights of that kind")
    for name, tensor in checkpoint.tensors.items():
        if name.endswith(".weight") and tensor.element_size() == 1:
            raise QDQError(f"'{name}' is {tensor.dtype}, but has no scales")
    skeleton = build_skeleton(kind, config)
    known = skeleton.state_dict().keys()
    for name in checkpoint.layers:
        if name in known and name.removesuffix("weight") + "bias" not in known:
            checkpoint.drop_spare_bias(name)
    stack_experts(checkpoint, known)
    return _assemble(checkpoint, skeleton, dtype or config.dtype or torch.float32)


def load_gguf(path: Path, dtype: torch.dtype | None) -> Any:
    import transformers

    reader = gguf.open_file(path)
    config = transformers.AutoConfig.from_pretrained(path.parent, gguf_file=path.name)
    vars(config).pop("quantization_config", None)
    config.tie_word_embeddings = all(each.name != "output.weight" for each in reader.tensors)
    skeleton = build_skeleton(transformers.AutoModelForCausalLM, config)
    checkpoint = gguf.read(reader, skeleton)
    factors = checkpoint.tensors.pop(gguf.ROPE_FACTORS, None)
    model = _assemble(checkpoint, skeleton, dtype or torch.float32)
    if factors is not None:
        model.model.rotary_emb.inv_freq /= factors
    # A chat model ends its turn with a token of its own.
    ends = (reader.fields.get(f"tokenizer.ggml.{name}_token_id") for name in ("eos", "eot"))
    if found := [each.contents() for each in ends if each is not None]:
        model.generation_config.eos_token_id = found
    return model
