"""Checkpoints of bitsandbytes."""

import functools
from typing import Any

import torch
from torch import Tensor

from qdq._checkpoints.layers import CodedWeight
from qdq._checkpoints.reading import Checkpoint, reading
from qdq._four_bit import QuantState
from qdq.nn._linear_4bit import Linear4bit


def _freeze(shape: list[int], state: dict[str, Tensor], old: Any) -> torch.nn.Module:
    layer = Linear4bit(shape[1], shape[0], bias=False, device="meta")
    layer.load_state_dict(state, assign=True)
    layer.register_parameter("bias", old.bias)
    return layer.to(old.weight.dtype)


def read(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    for layer in checkpoint.list_layers("weight.absmax"):
        with reading(layer):
            names = [x for x in checkpoint.tensors if x.startswith(f"{layer}.weight.")]
            state = {x.removeprefix(f"{layer}."): checkpoint.tensors.pop(x) for x in names}
            shape = list(QuantState.from_dict(dict(state), torch.device("cpu")).shape or ())
            state["weight"] = checkpoint.take(layer, "weight")
            checkpoint.layers[f"{layer}.weight"] = shape, functools.partial(_freeze, shape, state)
    for layer in checkpoint.list_layers("SCB"):
        with reading(layer):
            checkpoint.take_optional(layer, "weight_format")
            scale = checkpoint.take(layer, "SCB")[:, None] / 127
            checkpoint.add(layer, CodedWeight("int8", checkpoint.take(layer, "weight"), scale))
