"""`generate` for encoder-decoders. The encoder runs once, and leaves the context of the steps."""

import functools
import types
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from qdq import _native
from qdq._fallback import run_fallback
from qdq._hub.generate import CACHE, Generator, KVCache, refuse
from qdq._tensors import dense
from qdq.errors import QDQError


class _Context(list[Tensor]):
    """The keys and values of cross-attention, and then any mask of the source."""


class EncoderDecoderGenerator(Generator):
    base_model_prefix = "model"

    def __init__(
        self, model: _native.Model, stored: dict[str, Any], defaults: Any, facade: Any
    ) -> None:
        super().__init__(model, stored, defaults)
        self.config, self.main_input_name = facade.config, facade.main_input_name
        self._source_dtype = torch.long if self.main_input_name == "input_ids" else facade.dtype
        self._encoded: tuple[list[Tensor], _Context] | None = None

    def _encode(self, source: Tensor, mask: Tensor | None) -> Any:
        inputs = [source.to("cpu", self._source_dtype)]
        if self.main_input_name == "input_ids":
            inputs.append(torch.ones_like(inputs[0]) if mask is None else mask.to(inputs[0]))
        # Whisper asks twice, for the language and for the text.
        if self._encoded is None or not all(map(torch.equal, inputs, self._encoded[0])):
            named = {f"encoder_inputs[{n}]": dense(x, "the input") for n, x in enumerate(inputs)}
            outputs = self.compiled.run(named, torch.get_num_threads(), run_fallback)
            self._encoded = inputs, _Context([x.cpu() for x in outputs] + inputs[1:])
        # Beams and samples repeat these rows, which stand for the context's.
        rows = torch.arange(len(source), device=self.device).view(-1, 1, 1)
        return BaseModelOutput(rows, (self._encoded[1],))

    def get_encoder(self) -> Any:
        def forward(attention_mask: Tensor | None = None, **kwargs: Any) -> Any:
            for name in ("output_attentions", "output_hidden_states"):
                if kwargs.get(name):
                    raise refuse(f"'{name}'")
            return self._encode(kwargs[self.main_input_name], attention_mask)

        encoder = functools.partial(forward)
        vars(encoder)["forward"] = forward
        return encoder

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor | None = None,
        input_features: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Any = None,
        decoder_attention_mask: Tensor | None = None,
        decoder_position_ids: Tensor | None = None,
        encoder_outputs: Any = None,
        use_cache: bool = True,
        **kwargs: Any,
    ) -> Any:
        cache = kwargs.get(CACHE)
        cache = KVCache(self.compiled, self.stored) if cache is None else cache
        if cache.get_seq_length() == 0:
            if encoder_outputs is None:
                source: Any = input_ids if input_features is None else input_features
                encoder_outputs = self._encode(source, attention_mask)
            cache.decoder.set_context(_select_context(encoder_outputs))
        logits = cache.read(decoder_input_ids, decoder_attention_mask, decoder_position_ids)
        return Seq2SeqLMOutput(None, logits[:, None].to(self.device), cache if use_cache else None)

    __call__ = forward  # type: ignore[assignment]


def _select_context(encoded: Any) -> dict[str, Tensor]:
    context = (getattr(encoded, "hidden_states", None) or [None])[0]
    if not isinstance(context, _Context):
        raise QDQError("a compiled model runs its own encoder, and takes no 'encoder_outputs'")
    rows = encoded.last_hidden_state.flatten().cpu()
    is_whole = rows.tolist() == list(range(len(context[0])))
    tensors = context if is_whole else [x[rows] for x in context]
    return {f"step_context[{n}]": dense(x, "the context") for n, x in enumerate(tensors)}


@functools.cache
def find_generator(mixin: str) -> type[EncoderDecoderGenerator]:
    """For a model whose `generate` came from the class of that name."""
    if mixin == "GenerationMixin":
        return EncoderDecoderGenerator
    from transformers.models.whisper.generation_whisper import WhisperGenerationMixin

    class WhisperGenerator(EncoderDecoderGenerator, WhisperGenerationMixin):  # type: ignore[misc]
        # Its `generate` reads the strides of the two convolutions, which no config changes.
        model = types.SimpleNamespace(
            encoder=types.SimpleNamespace(
                conv1=types.SimpleNamespace(stride=[1]),
                conv2=types.SimpleNamespace(stride=[2]),
                forward=lambda input_features: None,
            )
        )

        def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
            if kwargs.get("return_token_timestamps"):
                raise refuse("'return_token_timestamps'")
            return super().generate(kwargs.pop("input_features", inputs), *args, **kwargs)

        def _postprocess_outputs(self, seek_outputs: Any, *args: Any, **kwargs: Any) -> Any:
            """It would split the cache by sequences, which stays in the runtime."""
            if not isinstance(seek_outputs, Tensor):
                kept = {key: value for key, value in seek_outputs.items() if key != CACHE}
                seek_outputs = type(seek_outputs)(**kept)
            return super()._postprocess_outputs(seek_outputs, *args, **kwargs)

    return WhisperGenerator
