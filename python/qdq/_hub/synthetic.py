"""Calibration text that a language model writes for itself."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._checkpoints.layers import CodedExperts, CodedWeight

# A step of writing costs about the same for any number of texts, so they are many and short.
_NUM_TEXTS, _TEXT_LENGTH = 32, 32
# Of a row of calibration data, which joins several texts.
_ROW_LENGTH = 128
# A larger model takes long to write and much memory to calibrate, and bears 4 bits better.
_MOST_PARAMETERS = 2_000_000_000


def can_make_up_batches(model: torch.nn.Module, example: Mapping[str, Any]) -> bool:
    tensors = {name for name, value in example.items() if internals.get_tensors(value)}
    return (
        tensors - {"attention_mask"} == {"input_ids"}
        and all(example[name].dim() == 2 and example[name].numel() for name in tensors)
        and sum(each.numel() for each in model.parameters()) <= _MOST_PARAMETERS
        # Each step of writing would decode all the weights again.
        and not any(isinstance(each, CodedWeight | CodedExperts) for each in model.modules())
    )


def choose_shape(
    model: torch.nn.Module, example: Mapping[str, Any], is_accepted: Callable[[torch.Size], bool]
) -> torch.Size:
    """Of a batch. A model that branches on its sizes may take only those of the example."""
    rows = (torch.Size([count, _fit_length(model, _ROW_LENGTH)]) for count in (1, 2))
    return next(filter(is_accepted, rows), example["input_ids"].shape)


def make_up_batches(
    model: torch.nn.Module,
    example: Mapping[str, Any],
    shape: torch.Size,
    autocast: torch.dtype | None,
) -> list[dict[str, Any]]:
    def fill(ids: Tensor) -> dict[str, Any]:
        rows = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        return {
            name: rows[name].to(value.dtype) if isinstance(value, Tensor) else value
            for name, value in example.items()
        }

    tokens = _write_text(model, autocast).flatten()
    count = max(len(tokens) // shape.numel(), 1)
    places = torch.arange(count * shape.numel()).view(count, *shape) % len(tokens)
    return [fill(ids) for ids in tokens[places]]


def _fit_length(model: Any, length: int) -> int:
    config = model.config.get_text_config(decoder=True)
    return min(length, getattr(config, "max_position_embeddings", None) or length)


@torch.no_grad()
def _write_text(model: Any, autocast: torch.dtype | None) -> Tensor:
    """Sample rows of token ids from a model in eval mode. PyTorch's seed plays no part."""
    import transformers

    from qdq._hub.step import name_cache

    config, random = model.config.get_text_config(decoder=True), torch.Generator().manual_seed(0)
    tokens = torch.randint(config.vocab_size, (_NUM_TEXTS, 1), generator=random)
    # Some tokenizers start each row with it, and others never do.
    first = getattr(config, "bos_token_id", None)
    if isinstance(first, int) and 0 <= first < config.vocab_size:
        tokens[::2] = first
    options = {name_cache(model): transformers.DynamicCache(), "use_cache": True}
    for _ in range(_fit_length(model, _TEXT_LENGTH) - 1):
        with torch.autocast(model.device.type, autocast, enabled=autocast is not None):
            output = model(tokens[:, -1:].to(model.device), **options, return_dict=True)
        shares = output.logits[:, -1].float().softmax(-1).cpu()
        # A broken weight is for the compiler to name.
        shares = shares.nan_to_num(1)[:, : config.vocab_size]
        tokens = torch.cat([tokens, shares.multinomial(1, generator=random)], 1)
    return tokens
