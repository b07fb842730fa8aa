"""Stacks the experts that a checkpoint stores apart, as transformers holds them."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq._checkpoints.layers import CodedExperts, CodedWeight, InputRounding
from qdq._checkpoints.reading import Checkpoint, reading
from qdq._hub.tracing import holds_experts, run_chosen_experts
from qdq._operators.blocks import spread_blocks
from qdq.errors import QDQError

_NAME = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.weight")
# The stack that a projection goes into, and its place among an expert's rows.
_PLACES = {"gate_proj": ("gate_up_proj", 0), "up_proj": ("gate_up_proj", 1)}
_PLACES |= {"w1": ("gate_up_proj", 0), "w3": ("gate_up_proj", 1)}
_PLACES |= {"down_proj": ("down_proj", 0), "w2": ("down_proj", 0)}


def _describe(weight: CodedWeight, rounding: InputRounding | None) -> tuple[object, ...]:
    """What the parts of a stack have to agree in."""
    if weight.order is not None:
        raise QDQError("QDQ does not read experts whose groups are scattered by a g_idx")
    if rounding and (rounding.scale is not None or rounding.group_size is None):
        raise QDQError("QDQ does not read experts whose inputs have one scale for all tokens")
    return weight.format, weight.shape, weight.block[1], rounding


def _stack(
    parts: Sequence[CodedWeight], count: int, rounding: InputRounding | None
) -> CodedExperts:
    def join(tensors: list[Tensor]) -> Tensor:
        return torch.unflatten(torch.cat(tensors), 0, (count, -1))

    def give_each_row(params: Tensor, part: CodedWeight) -> Tensor:
        return spread_blocks(params, part.block[:1], part.shape).expand(part.shape[0], -1)

    scale, zero_point = join([give_each_row(x.scale, x) for x in parts]), None
    if any(x.zero_point is not None for x in parts):
        zeros = torch.zeros_like(parts[0].scale, dtype=torch.int32)
        zero_point = join(
            [give_each_row(zeros if x.zero_point is None else x.zero_point, x) for x in parts]
        )
    return CodedExperts(parts[0], join([x.codes for x in parts]), scale, zero_point, rounding)


def _install(name: str, stack: CodedExperts, experts: Any) -> Any:
    if not holds_experts(experts) or experts.is_transposed or not experts.is_concatenated:
        raise QDQError(f"QDQ does not read quantized experts for {type(experts).__name__}")
    delattr(experts, name)
    experts.add_module(name, stack)
    experts.forward = functools.partial(run_chosen_experts, experts)
    return experts


def stack_experts(checkpoint: Checkpoint, known: Collection[str]) -> None:
    """`known` has the names of the model's weights; an expert among them stays a layer."""
    stacks: dict[tuple[str, str], dict[tuple[int, int], str]] = {}
    for name in checkpoint.layers.keys() - known:
        if match := _NAME.fullmatch(name):
            if match[3] not in _PLACES or name not in checkpoint.coded:
                raise QDQError(f"QDQ does not read experts that are stored as '{name}' is")
            target, place = _PLACES[match[3]]
            stacks.setdefault((match[1], target), {})[int(match[2]), place] = name
    for (path, target), found in sorted(stacks.items()):
        with reading(f"{path}.{target}"):
            count, names = max(found)[0] + 1, [found[key] for key in sorted(found)]
            if len(names) != count * (2 if target == "gate_up_proj" else 1):
                raise QDQError(f"not all of its {count} experts have quantized weights")
            parts = [checkpoint.coded.pop(name) for name in names]
            for name, part in zip(names, parts, strict=True):
                del checkpoint.layers[name]
                checkpoint.drop_spare_bias(name)
                if _describe(*part) != _describe(*parts[0]):
                    raise QDQError(f"'{name}' is not quantized as '{names[0]}' is")
            stack = _stack([weight for weight, _ in parts], count, parts[0][1])
        install = functools.partial(_install, target, stack)
        checkpoint.layers[f"{path}.{target}"] = stack.shape, install
