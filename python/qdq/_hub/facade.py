"""What code that was written for a Hugging Face model expects of a compiled one."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors.torch
import torch

from qdq._artifact import Artifact
from qdq._calling import CallSpec, PlainCallSpec
from qdq._files import drafting, write_text
from qdq._hub import preprocessors
from qdq._tensors import StrPath
from qdq.errors import QDQError

QUANT_METHOD = "qdq"


def import_transformers(purpose: str) -> Any:
    try:
        import transformers
    except ImportError:
        raise QDQError(f"{purpose} needs the transformers package") from None
    return transformers


class Facade:
    """A part of `QuantizedModel`. Other models lack these attributes, as their sources do."""

    _calls: CallSpec | PlainCallSpec

    if TYPE_CHECKING:

        @property
        def _artifact(self) -> Artifact: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def _get_pretrained(self, key: str) -> Any:
        if self._calls.pretrained is None:
            raise AttributeError(key)
        return self._calls.pretrained[key]

    @functools.cached_property
    def config(self) -> Any:
        """That of the float model. Changing it does not change the compiled code."""
        fields = json.loads(self._get_pretrained("config"))
        transformers, kind = import_transformers("the config"), fields.get("model_type")
        is_known = kind in transformers.CONFIG_MAPPING
        config = transformers.CONFIG_MAPPING[kind] if is_known else transformers.PreTrainedConfig
        return config.from_dict(config._decode_special_floats(fields))

    @property
    def dtype(self) -> torch.dtype:
        """That of the float model, and so of its inputs."""
        dtype: torch.dtype = getattr(torch, self._get_pretrained("dtype"))
        return dtype

    @property
    def main_input_name(self) -> str:
        return str(self._get_pretrained("main_input_name"))

    @property
    def name_or_path(self) -> str:
        return str(self.config.name_or_path)

    @property
    def input_modalities(self) -> Any:
        return self._get_pretrained("input_modalities")

    output_modalities = ("text",)

    def can_generate(self) -> bool:
        return "generation_config" in (self._calls.generation or {})

    @property
    def processor(self) -> Any:
        """The tokenizer or the processor that is saved with the model, or None. It can be set."""
        if "_processor" not in vars(self):
            packed = self._artifact.read_optional(preprocessors.FILE)
            vars(self)["_processor"] = packed and preprocessors.unpack(packed)
        return vars(self)["_processor"]

    @processor.setter
    def processor(self, preprocessor: Any) -> None:
        self._artifact.set_file(preprocessors.FILE, preprocessors.pack(preprocessor))
        vars(self).pop("_processor", None)

    @property
    def tokenizer(self) -> Any:
        """`processor`, or the tokenizer in it, or None."""
        found = self.processor
        return found if preprocessors.is_tokenizer(found) else getattr(found, "tokenizer", None)

    @tokenizer.setter
    def tokenizer(self, tokenizer: Any) -> None:
        self.processor = tokenizer

    def save_pretrained(self, save_directory: StrPath, **options: Any) -> None:
        """`save`, with the files that `from_pretrained` of transformers reads beside it."""
        if self._calls.pretrained is None:
            raise QDQError("only a Hugging Face model has save_pretrained; use save")
        folder = Path(save_directory)
        for taken in folder.glob("model*.safetensors"):
            if taken.stat().st_size > _MOST_DECOY_BYTES:
                raise QDQError(f"cannot write '{folder}': its '{taken.name}' would be lost")
        self._artifact.write(folder)
        config = json.loads(self.config.to_json_string())
        config["architectures"] = [self._get_pretrained("class")]
        config["quantization_config"] = {"quant_method": QUANT_METHOD}
        write_text(folder / "config.json", json.dumps(config, indent=2) + "\n")
        # Where qdq was not imported, transformers would go on with random weights. A weight of
        # the wrong shape stops it.
        with drafting(folder / "model.safetensors") as draft:
            decoy = {self._get_pretrained("first_weight"): torch.zeros(0)}
            safetensors.torch.save_file(decoy, draft, {"format": "pt"})
        if packed := self._artifact.read_optional(preprocessors.FILE):
            preprocessors.extract(packed, folder)

    def encode(
        self,
        sentences: str | Sequence[str],
        prompt_name: str | None = None,
        prompt: str | None = None,
        batch_size: int = 32,
        show_progress_bar: bool | None = None,
        convert_to_tensor: bool = False,
        normalize_embeddings: bool = False,
        convert_to_numpy: bool = True,
    ) -> Any:
        """Return the embeddings, as the `SentenceTransformer` does that it came from."""
        if not isinstance(self._calls, CallSpec) or self._calls.sentence_model is None:
            raise QDQError("only a compiled SentenceTransformer has encode")
        settings = self._calls.sentence_model
        prompt = _find_prompt(settings, prompt_name) if prompt is None else prompt
        if not settings["tokenizes_plainly"] or (prompt and not settings["counts_prompts"]):
            raise QDQError(
                "the model does more to a text than to tokenize it; compile the model inside the "
                "SentenceTransformer instead, and put that in its place"
            )
        texts = [prompt + x for x in ([sentences] if isinstance(sentences, str) else sentences)]
        # Texts of like length need little padding.
        order = torch.tensor([len(text) for text in texts], dtype=torch.long).argsort()
        parts = []
        for batch in torch.split(order, batch_size) if texts else ():
            tokens = self.tokenizer(
                [texts[number] for number in batch],
                padding=True,
                truncation=True,
                max_length=settings["max_length"],
                return_tensors="pt",
            )
            features = self._calls.fill_mapping("input", tokens)
            parts.append(self(features)["sentence_embedding"][:, : settings["truncate_dim"]])
        rows = torch.cat(parts)[order.argsort()] if parts else torch.empty(0)
        rows = torch.nn.functional.normalize(rows, dim=-1) if normalize_embeddings else rows
        rows = rows[0] if isinstance(sentences, str) else rows
        return rows.float().numpy() if convert_to_numpy and not convert_to_tensor else rows


_MOST_DECOY_BYTES = 1024


def _find_prompt(settings: dict[str, Any], name: str | None) -> str:
    name = name or settings["default_prompt_name"]
    if name is not None and name not in settings["prompts"]:
        raise QDQError(f"the model has no prompt '{name}', but {list(settings['prompts'])}")
    return str(settings["prompts"].get(name) or "")
