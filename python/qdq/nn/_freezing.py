"""Freezes the linear layers of a model at 4 bits."""

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import torch

from qdq.errors import QDQError
from qdq.nn._linear_4bit import Linear4bit, TransposedLinear, is_transposed

Model = TypeVar("Model", bound=torch.nn.Module)


def _follow_checkpoint(
    model: torch.nn.Module, state: Mapping[str, Any], prefix: str, *_: Any
) -> None:
    """A layer that is float in a checkpoint with 4-bit ones, as after a merge, loads as it is."""
    if not any(key.startswith(prefix) and ".weight.quant_state." in key for key in state):
        return
    for path, layer in model.named_modules(prefix=prefix.removesuffix(".")):
        is_float = f"{path}.weight" in state and f"{path}.weight.absmax" not in state
        if (
            isinstance(layer, Linear4bit)
            and is_float
            and state[f"{path}.weight"].is_floating_point()
        ):
            layer.thaw()


def freeze_4bit(model: Model, skip: Collection[str] = (), **options: Any) -> Model:
    """Replace each linear layer inside `model` by a `Linear4bit`, and return `model`.

    Those are `torch.nn.Linear` and the `Conv1D` of transformers. A subclass stays as it is, since
    it may compute something else. On `meta`, this makes the model that a 4-bit checkpoint loads
    into.

    Args:
        skip: The paths of layers to leave in float, such as `lm_head`.
        options: Those of `qdq.quantize_4bit`.

    Raises:
        QDQError: If `skip` names no such layer, or there is none to replace.
    """
    modules = model.named_modules(remove_duplicate=False)
    layers = {
        path: each
        for path, each in modules
        if path and (type(each) in (torch.nn.Linear, TransposedLinear) or is_transposed(each))
    }
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skipped - layers.keys():
        raise QDQError(f"the model has no linear layer '{min(unknown)}' to skip")
    chosen = {path: layer for path, layer in layers.items() if path not in skipped}
    if not chosen:
        raise QDQError("the model holds no linear layer to replace; see Linear4bit.from_linear")
    # All are quantized first, so that a failure changes nothing.
    frozen = {layer: Linear4bit.from_linear(layer, **options) for layer in set(chosen.values())}
    for path, layer in chosen.items():
        model.set_submodule(path, frozen[layer])
    model.register_load_state_dict_pre_hook(_follow_checkpoint)  # type: ignore[no-untyped-call]
    return model
