"""What a compiled model has to remember of the Hugging Face model that it came from."""

import inspect
import json
import sys
from pathlib import Path
from typing import Any

import torch

from qdq._hub.tracing import has_growing_rope

_GENERATION_MIXINS = (
    "transformers.generation.utils.GenerationMixin",
    "transformers.models.whisper.generation_whisper.WhisperGenerationMixin",
)


def _is_instance(model: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(model, getattr(sys.modules[module], name))


def is_sentence_model(model: object) -> bool:
    return _is_instance(model, "sentence_transformers", "SentenceTransformer")


def find_pretrained(model: Any) -> Any:
    """Return the model of transformers that `model` is, or that peft wraps; else None."""
    if _is_instance(model, "peft", "PeftModel"):
        model = model.get_base_model()
    return model if _is_instance(model, "transformers.modeling_utils", "PreTrainedModel") else None


def find_generate(model: torch.nn.Module) -> str | None:
    """Name the class whose `generate` the model has, if a compiled step can serve that."""
    base = find_pretrained(model)
    owner = next((each for each in type(base).__mro__ if "generate" in vars(each)), None)
    if owner is None or f"{owner.__module__}.{owner.__name__}" not in _GENERATION_MIXINS:
        return None
    takes_text = base.config.is_encoder_decoder or base.main_input_name == "input_ids"
    return owner.__name__ if takes_text else None


def _find_window(base: Any) -> int | None:
    """The most tokens that any layer sees, if the model's own cache also keeps no more."""
    from transformers import DynamicCache

    windows = [getattr(x, "sliding_window", None) for x in DynamicCache(config=base.config).layers]
    config = base.config.get_text_config(decoder=True)
    # Chunks go by the place in the cache.
    slides = windows and all(windows) and not getattr(config, "attention_chunk_size", None)
    takes_positions = "position_ids" in inspect.signature(base.forward).parameters
    return max(filter(None, windows)) if slides and takes_positions else None


def describe_generation(model: torch.nn.Module) -> dict[str, Any]:
    """What `generate` needs of a model besides its step, as JSON."""
    base = find_pretrained(model)
    config = base.config.get_text_config(decoder=True)
    sizes = {key: getattr(config, key, None) for key in ("vocab_size", "max_position_embeddings")}
    described = {
        "config": sizes,
        "generation_config": json.loads(base.generation_config.to_json_string()),
    }
    if base.config.is_encoder_decoder:
        return described | {"mixin": find_generate(model)}
    described["window"] = _find_window(base)
    if any(map(has_growing_rope, base.modules())):
        described["reads_prompt_whole"] = True
        # Phi-3 reads its text again once the frequencies have changed.
        if "prepare_inputs_for_generation" in vars(type(base)):
            described["rereads_after"] = getattr(config, "original_max_position_embeddings", None)
    return described


def _tokenizes_plainly(model: Any) -> bool:
    """Some models put a text into a chat, or choose among several modules for it."""
    texts = [" A first Sentence, with 2 parts. "]
    try:
        own = model.preprocess(texts)["input_ids"].tolist()
        return bool(own == model.tokenizer(texts)["input_ids"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return False


def _describe_sentence_model(model: Any) -> dict[str, Any]:
    counts_prompts = all(getattr(each, "include_prompt", True) for each in model)
    return {
        "tokenizes_plainly": _tokenizes_plainly(model),
        "max_length": model.max_seq_length,
        "prompts": dict(model.prompts),
        "default_prompt_name": model.default_prompt_name,
        "counts_prompts": counts_prompts,
        "truncate_dim": model.truncate_dim,
    }


def describe_model(model: Any) -> dict[str, Any]:
    """The entries for the calling convention; none for another kind of model."""
    if is_sentence_model(model):
        return {"sentence_model": _describe_sentence_model(model)}
    if (base := find_pretrained(model)) is None:
        return {}
    config = json.loads(base.config.to_json_string(use_diff=False))
    config.pop("quantization_config", None)
    # A folder's path is nobody else's business.
    name = config.pop("_name_or_path", "")
    described = {
        "class": type(base).__name__,
        # As text, since the compiler's JSON has no infinity, and one kind of number.
        "config": json.dumps(config | {"_name_or_path": "" if Path(name).exists() else name}),
        "dtype": str(base.dtype).removeprefix("torch."),
        "first_weight": next((name for name, _ in base.named_parameters()), ""),
        "main_input_name": base.main_input_name,
        "input_modalities": getattr(base, "input_modalities", "text"),
    }
    return {"pretrained": described}
