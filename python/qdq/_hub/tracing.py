"""Gives some parts of a Hugging Face model a form that one trace can hold."""

import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from qdq._torch import TRACING


@contextlib.contextmanager
def make_traceable(model: torch.nn.Module) -> Iterator[None]:
    with attend_alike_at_all_lengths(), contextlib.ExitStack() as undo:
        for module in model.modules() if "transformers" in sys.modules else ():
            if "forward" in vars(module):
                continue
            if holds_experts(module):
                vars(module)["forward"] = functools.partial(run_chosen_experts, module)
            elif has_growing_rope(module):
                vars(module)["forward"] = _GrowingRope(module)
            else:
                continue
            undo.callback(vars(module).pop, "forward")
        yield


def holds_experts(module: torch.nn.Module) -> bool:
    """Whether it follows the interface that transformers has for experts."""
    return hasattr(module, "_apply_gate") and {"has_gate", "is_transposed"} <= vars(module).keys()


def run_chosen_experts(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """In the form that the compiler knows as a choice of experts, and so never copies them."""
    chosen, device = top_k_index.reshape(-1), hidden_states.device.type

    def multiply(rows: Tensor, name: str) -> Tensor:
        weights = getattr(experts, name)
        # Those of a quantized checkpoint.
        if isinstance(weights, torch.nn.Module):
            rows, weights = weights(rows)
        weights = weights.transpose(1, 2) if experts.is_transposed else weights
        if torch.is_autocast_enabled(device):
            weights = weights.to(torch.get_autocast_dtype(device))
        sums = torch.bmm(rows[:, None], weights.index_select(0, chosen).transpose(1, 2))[:, 0]
        return sums + getattr(experts, f"{name}_bias")[chosen] if experts.has_bias else sums

    rows = hidden_states[:, None].expand(-1, top_k_index.size(1), -1).flatten(0, 1)
    if experts.has_gate:
        rows = experts._apply_gate(multiply(rows, "gate_up_proj"))
    else:
        rows = experts.act_fn(multiply(rows, "up_proj"))
    rows = multiply(rows, "down_proj")
    if getattr(experts, "has_post_expert_norm", False):
        rows = experts._apply_post_expert_norm(rows, chosen)
    mixed = (torch.unflatten(rows, 0, top_k_index.shape) * top_k_weights[..., None]).sum(1)
    return mixed.to(hidden_states.dtype)


def _get_rope_types(module: Any) -> dict[str | None, str]:
    """By the type of layer, or None for all."""
    kinds = vars(module).get("rope_type") if hasattr(module, "original_max_seq_len") else None
    return kinds if isinstance(kinds, dict) else {None: kinds or ""}


def has_growing_rope(module: torch.nn.Module) -> bool:
    """Whether it is a rotary embedding whose frequencies depend on the length."""
    return any(kind == "longrope" or "dynamic" in kind for kind in _get_rope_types(module).values())


class _Overlay:
    """Reads as `module`, but for some attributes."""

    def __init__(self, module: torch.nn.Module, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class _GrowingRope:
    """Computes the frequencies in each call, which the module itself would keep as state."""

    def __init__(self, module: Any) -> None:
        from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

        self._module, self._kinds = module, _get_rope_types(module)
        self._builders, self._long = ROPE_INIT_FUNCTIONS, {}
        for layer in (layer for layer, kind in self._kinds.items() if kind == "longrope"):
            settings = module.config.rope_parameters
            limit = (settings[layer] if layer else settings)["original_max_position_embeddings"]
            self._long[layer] = limit, self._build(layer, next(module.buffers()).device, limit + 1)

    def _build(self, layer: str | None, device: torch.device, length: Tensor | int) -> Tensor:
        build = self._builders[self._kinds[layer]]
        frequencies: Tensor = build(self._module.config, device, length, layer)[0]
        return frequencies

    def __call__(self, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Any:
        layer = None if None in self._kinds else layer_type
        prefix, length = f"{layer}_" if layer else "", position_ids.amax((0, 1)) + 1
        frequencies = getattr(self._module, f"{prefix}original_inv_freq")
        if layer in self._long:
            frequencies = torch.where(
                length > self._long[layer][0], self._long[layer][1], frequencies
            )
        elif "dynamic" in self._kinds[layer]:
            frequencies = self._build(layer, x.device, length)
        module = _Overlay(self._module, {f"{prefix}inv_freq": frequencies})
        forward = inspect.unwrap(type(self._module).forward)
        return forward(module, x, position_ids, *([layer_type] if layer_type else []))


@contextlib.contextmanager
def attend_alike_at_all_lengths() -> Iterator[None]:
    """Spare an export for one token, for which their attention takes a shortcut.

    With an explicit mask, or none to apply, both of its paths compute what this one does.
    """
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling is None:
        yield
        return
    from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward

    def attend(
        module: object,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        is_causal = kwargs.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        is_plain = not (args or any(_is_set(kwargs.get(name)) for name in _EXTRAS))
        is_plain &= attention_mask is not None or not is_causal
        if not is_plain or threading.get_ident() != thread:
            return sdpa_attention_forward(
                module, query, key, value, attention_mask, *args, **kwargs
            )
        if (bias := kwargs.get("position_bias")) is not None:
            attention_mask = _add_bias(attention_mask, bias, key.dtype)
        groups = getattr(module, "num_key_value_groups", 1)
        key, value = repeat_kv(key, groups), repeat_kv(value, groups)
        mixed = F.scaled_dot_product_attention(
            query, key, value, attention_mask, scale=kwargs.get("scaling")
        )
        return mixed.transpose(1, 2).contiguous(), None

    functions, thread = modeling.ALL_ATTENTION_FUNCTIONS, threading.get_ident()
    with TRACING, contextlib.ExitStack() as undo:
        if functions["sdpa"] is sdpa_attention_forward:
            functions["sdpa"] = attend
            undo.callback(functions.pop, "sdpa", None)
        yield


# The arguments that make their attention do more.
_EXTRAS = ("dropout", "softcap", "s_aux", "output_attentions")


def _add_bias(mask: Tensor | None, bias: Tensor, dtype: torch.dtype) -> Tensor:
    if mask is None or mask.dtype != torch.bool:
        return bias if mask is None else bias + mask
    return torch.where(mask, bias, max(torch.finfo(dtype).min, torch.finfo(bias.dtype).min))


def _is_set(value: object) -> bool:
    return isinstance(value, Tensor) or bool(value)
