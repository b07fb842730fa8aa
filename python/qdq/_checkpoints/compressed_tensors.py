"""Checkpoints of compressed-tensors, as llm-compressor writes them."""

import re
import warnings
from typing import Any

import torch
from torch import Tensor

from qdq._checkpoints import bits
from qdq._checkpoints.layers import CodedWeight, InputRounding
from qdq._checkpoints.reading import Checkpoint, reading
from qdq.errors import QDQError, QDQWarning

_Arguments = dict[str, Any]


def _find_group(layer: str, config: dict[str, Any]) -> dict[str, Any]:
    """A path wins over a pattern, and that over a class."""
    targets = {x: group for group in config["config_groups"].values() for x in group["targets"]}
    patterns = (x for x in targets if x.startswith("re:") and re.match(x[3:], layer))
    is_table = re.search(r"embed|wte|wpe|shared", layer.rpartition(".")[2])
    classes = (x for x in (("Embedding", "Linear") if is_table else ("Linear",)) if x in targets)
    target = layer if layer in targets else next(patterns, None) or next(classes, None)
    if target is None and len(config["config_groups"]) > 1:
        raise QDQError("no group of the config has it as a target")
    group: dict[str, Any] = targets[target or next(iter(targets))]
    return group


def _split_words(words: Tensor, width: int, count: int) -> Tensor:
    if words.dtype != torch.int32:
        raise QDQError(f"its codes are {words.dtype}, but must be int32")
    readings = []
    if words.size(1) == -(-count * width // 32):
        readings.append(bits.split(words, width, "little")[:, :count])
    # In older files, no code straddles two words, whose highest bits stay 0.
    per_word = 32 // width
    is_aligned = words.size(1) == -(-count // per_word) and 32 % width
    if is_aligned and not (words >> per_word * width).any():
        readings.append(bits.split(words[..., None], width, "little").flatten(1)[:, :count])
    if not readings:
        raise QDQError(f"{words.size(1)} words do not hold {count} codes of {width} bits")
    if len(readings) > 1 and not torch.equal(*readings):
        raise QDQError(f"its {count} codes of {width} bits fit both the old and the new packing")
    return bits.to_signed(readings[0], width).contiguous()


def _name_format(arguments: _Arguments) -> str:
    kind = arguments.get("type", "int"), arguments.get("num_bits", 8)
    if kind[0] == "int" and 2 <= kind[1] <= 8:
        return f"int{kind[1]}"
    if kind not in (("float", 8), ("float", 4)):
        raise QDQError(f"QDQ has no format of the type '{kind[0]}' with {kind[1]} bits")
    return "fp8_e4m3" if kind[1] == 8 else "fp4_e2m1"


def _read_weight(checkpoint: Checkpoint, layer: str, arguments: _Arguments) -> CodedWeight:
    format, width = _name_format(arguments), arguments.get("num_bits", 8)
    scale = checkpoint.take(layer, "weight_scale")
    zero_point = checkpoint.take_optional(layer, "weight_zero_point")
    if zero_point is None and not arguments.get("symmetric", True):
        raise QDQError("it has no 'weight_zero_point'")
    if scale.dtype == torch.uint8:
        scale = torch.exp2(scale.float() - 127)
    if format == "fp4_e2m1":
        codes = bits.split(checkpoint.take(layer, "weight_packed"), 4, "little")
        if arguments.get("strategy") == "tensor_group":
            scale = scale.float() / checkpoint.take(layer, "weight_global_scale")
    elif (words := checkpoint.take_optional(layer, "weight_packed")) is not None:
        rows, count = checkpoint.take(layer, "weight_shape").tolist()
        codes = _split_words(words, width, count)
        if zero_point is not None and zero_point.dtype == torch.int32:
            zero_point = _split_words(zero_point.T, width, rows).T.contiguous()
    else:
        codes = checkpoint.take(layer, "weight")
        if codes.dtype != (torch.int8 if "int" in format else torch.float8_e4m3fn):
            raise QDQError(f"its weight is {codes.dtype}, but the config says {format}")
    block = arguments.get("block_structure")
    if (arguments.get("group_size") or 0) > 0:
        block = [1, arguments["group_size"]]
    groups = checkpoint.take_optional(layer, "weight_g_idx")
    return CodedWeight(
        format,
        codes.view(torch.int8),
        scale,
        zero_point if "int" in format else None,
        block=block,
        groups=None if groups is None or (groups < 0).all() else groups,
    )


def _read_rounding(checkpoint: Checkpoint, layer: str, arguments: _Arguments) -> InputRounding:
    format, is_symmetric = _name_format(arguments), arguments.get("symmetric", True)
    length, strategy = max(arguments.get("group_size") or 0, 0), arguments.get("strategy")
    if format == "fp4_e2m1" and strategy == "tensor_group":
        global_scale = checkpoint.take(layer, "input_global_scale").float().reshape(())
        return InputRounding("nvfp4", scale=global_scale)
    if format == "fp4_e2m1" or (format == "fp8_e4m3" and length == 32):
        return InputRounding(f"mx{format[:3]}", group_size=length)
    if arguments.get("dynamic"):
        return InputRounding(format, is_symmetric, None if strategy == "tensor" else length)
    scale = checkpoint.take(layer, "input_scale").float().reshape(())
    zero_point = checkpoint.take_optional(layer, "input_zero_point")
    offset = None if is_symmetric or zero_point is None else zero_point.int().reshape(())
    return InputRounding(format, scale=scale, zero_point=offset)


def read(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    if config.get("transform_config"):
        raise QDQError("QDQ does not read the transforms of compressed-tensors")
    if (config.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise QDQError("QDQ does not read the sparse formats of compressed-tensors")
    if config.get("quantization_status") != "compressed" or not config.get("config_groups"):
        raise QDQError("its weights are not compressed; save it with save_compressed=True")
    for layer in checkpoint.list_layers("weight_scale"):
        with reading(layer):
            group = _find_group(layer, config)
            weight = _read_weight(checkpoint, layer, group["weights"])
            inputs = group.get("input_activations")
            checkpoint.add(layer, weight, inputs and _read_rounding(checkpoint, layer, inputs))
    if config.get("kv_cache_scheme"):
        for name in [x for x in checkpoint.tensors if re.search(r"\.[qkv]_(scale|zero_point)$", x)]:
            del checkpoint.tensors[name]
        message = "the checkpoint's kv_cache_scheme is not applied; a recipe can set kv_cache"
        warnings.warn(message, QDQWarning, stacklevel=1)
