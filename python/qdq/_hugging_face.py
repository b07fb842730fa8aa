"""What exporting knows about `transformers`, which it imports only for a model of theirs."""

import contextlib
import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from qdq._torch import TRACING


def is_causal_lm(model: torch.nn.Module) -> bool:
    """Whether the model continues token ids with the usual `generate`."""
    generation = sys.modules.get("transformers.generation.utils")
    lm: Any = model
    return (
        generation is not None
        and getattr(type(model), "generate", None) is generation.GenerationMixin.generate
        and lm.main_input_name == "input_ids"
        and not lm.config.is_encoder_decoder
    )


def describe_generation(model: Any) -> dict[str, Any]:
    """What `generate` needs of a model besides its step, as JSON."""
    config = model.config.get_text_config(decoder=True)
    sizes = {key: getattr(config, key, None) for key in ("vocab_size", "max_position_embeddings")}
    defaults = json.loads(model.generation_config.to_json_string())
    return {"config": sizes, "generation_config": defaults}


@contextlib.contextmanager
def attend_alike_at_all_lengths() -> Iterator[None]:
    """Spare an export for one token, for which their attention takes a shortcut.

    With an explicit mask, both of its paths compute what this one does.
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
        is_plain = not (
            args or attention_mask is None or any(_is_set(kwargs.get(n)) for n in _EXTRAS)
        )
        if not is_plain or threading.get_ident() != thread:
            return sdpa_attention_forward(
                module, query, key, value, attention_mask, *args, **kwargs
            )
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
_EXTRAS = ("dropout", "position_bias", "softcap", "s_aux", "output_attentions")


def _is_set(value: object) -> bool:
    return isinstance(value, Tensor) or bool(value)
