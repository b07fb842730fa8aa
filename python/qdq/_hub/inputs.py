"""Completes the arguments of a call as a Hugging Face model would."""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor

from qdq._hub.description import find_generate, find_pretrained, is_sentence_model
from qdq._tensors import Arguments

_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "labels")
# As False, these ask for nothing that a compiled model lacks.
_FLAGS = ("use_cache", "output_attentions", "output_hidden_states", "output_router_logits")
# How many tokens a decoder writes for each sample of calibration data.
_CALIBRATION_TOKENS = 32


def _lacks_decoder_input(model: torch.nn.Module, arguments: Arguments) -> bool:
    base, (args, kwargs) = find_pretrained(model), arguments
    return (
        base is not None
        and base.config.is_encoder_decoder
        and find_generate(model) is not None
        and len(args) <= 2
        and all(kwargs.get(name) is None for name in _DECODER_INPUTS)
        and isinstance(args[0] if args else kwargs.get(base.main_input_name), Tensor)
    )


def complete_example(model: Any, example: Arguments) -> Arguments:
    """Let the output of a tokenizer or a processor serve as the example."""
    args, kwargs = example
    if is_sentence_model(model):
        features = args[0] if args else kwargs.get("input", kwargs)
        return ((dict(features),), {}) if isinstance(features, Mapping) else example
    if not _lacks_decoder_input(model, example):
        return example
    first = args[0] if args else kwargs[find_pretrained(model).main_input_name]
    ids = torch.zeros(len(first), 3, dtype=torch.long, device=first.device)
    return args, kwargs | {"decoder_input_ids": ids}


@torch.no_grad()
def write_decoder_input(model: Any, batch: Arguments) -> Arguments:
    """Give a batch for an encoder alone the tokens that the model writes for it."""
    if not _lacks_decoder_input(model, batch):
        return batch
    from transformers import GenerationMixin

    base, (args, kwargs) = find_pretrained(model), batch
    given = dict(zip((base.main_input_name, "attention_mask"), args, strict=False)) | kwargs
    settings = {"max_new_tokens": _CALIBRATION_TOKENS, "max_length": None, "min_length": 0}
    ids = GenerationMixin.generate(base, **given, **settings, do_sample=False, num_beams=1)
    return args, kwargs | {"decoder_input_ids": ids}


def adapt_arguments(values: dict[str, Any], taken: Container[str]) -> dict[str, Any]:
    """Drop what changes nothing, and add what has a default. `taken` has the compiled names."""
    values = {
        name: value
        for name, value in values.items()
        if name in taken
        or not (value is None or name == "return_dict" or (name in _FLAGS and value is False))
    }
    ids = values.get("input_ids")
    if "attention_mask" in taken and values.get("attention_mask") is None and torch.is_tensor(ids):
        values["attention_mask"] = torch.ones_like(ids, dtype=torch.long)
    return values


def adapt_features(values: dict[str, Any]) -> dict[str, Any]:
    """A sentence model takes one mapping, which may have come as keywords."""
    features = values.get("input", values)
    return {"input": dict(features)} if isinstance(features, Mapping) else values
