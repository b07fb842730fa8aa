"""Hugging Face's `generate`, on a compiled step."""

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from transformers.modeling_outputs import CausalLMOutputWithPast

from qdq import _native
from qdq._fallback import run_fallback
from qdq.errors import QDQError

# A long prompt goes in parts, so that the memory for attention grows linearly with it.
_MOST_TOKENS_AT_ONCE = 512

# Newer releases of transformers renamed it.
CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
_MODES = ("greedy_search", "sample", "beam_search", "beam_sample")
_INNER_OUTPUTS = ("output_attentions", "output_hidden_states")


def refuse(feature: str) -> QDQError:
    return QDQError(f"a compiled model cannot generate with {feature}")


@functools.cache
def _make_config(**sizes: int | None) -> Any:
    return transformers.PreTrainedConfig(**sizes)


def _to_array(integers: Tensor) -> NDArray[np.int64]:
    return integers.to("cpu", torch.int64).numpy().copy()


class KVCache(transformers.Cache):  # type: ignore[misc]
    """The keys and values of a batch, which stay inside the runtime."""

    decoder: _native.Decoder
    batch: int

    def __init__(self, model: _native.Model, stored: dict[str, Any]) -> None:
        super().__init__(layers=[])
        self.model, self._stored = model, stored
        self.reset()

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.decoder.length()

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.decoder = _native.Decoder(self.decoder, beam_idx.tolist())
        self.batch = len(beam_idx)

    def batch_select_indices(self, indices: Tensor) -> None:
        self.reorder_cache(torch.arange(self.batch)[indices])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.reorder_cache(torch.arange(self.batch).repeat_interleave(repeats))

    def reset(self) -> None:
        self.decoder, self.batch = _native.Decoder(self.model), 0
        if window := self._stored.get("window"):
            self.decoder.set_window(window)

    def crop(self, *args: Any, **kwargs: Any) -> None:
        raise QDQError("a compiled model's cache cannot be cropped; keep a copy.deepcopy of it")

    def __deepcopy__(self, memo: object) -> "KVCache":
        other = copy.copy(self)
        other.reorder_cache(torch.arange(self.batch))
        return other

    def read(self, ids: Tensor, mask: Tensor | None, positions: Tensor | None) -> Tensor:
        """Add the tokens, and return the logits that follow the last."""
        if ids.dim() != 2 or not ids.numel() or ids.is_floating_point():
            raise QDQError(
                f"'input_ids' must be [batch, tokens] of integers, and not empty, "
                f"but is {list(ids.shape)} of {ids.dtype}"
            )
        (batch, count), past = ids.shape, self.get_seq_length()
        mask = ids.new_ones(batch, past + count) if mask is None else mask
        if mask.shape != (batch, past + count):
            raise QDQError(
                f"'attention_mask' must be {[batch, past + count]}, but is {list(mask.shape)}"
            )
        if positions is None:
            positions = (mask.cumsum(1) - 1).masked_fill(mask == 0, 0)
        positions = positions[:, -count:].expand(batch, count)

        logits = np.empty((batch, self.decoder.vocabulary_size()), np.float32)
        most = count if self._stored.get("reads_prompt_whole") else _MOST_TOKENS_AT_ONCE
        for start in range(0, count, most):
            end = start + most
            parts = ids[:, start:end], positions[:, start:end], mask[:, : past + end]
            part, places, seen = map(_to_array, parts)
            self.decoder.read(part, places, seen, logits, torch.get_num_threads(), run_fallback)
            self.batch = batch
        return torch.from_numpy(logits)


class Generator(transformers.GenerationMixin):  # type: ignore[misc]
    """As much of a pretrained model as `generate` looks at. It keeps nothing between calls."""

    main_input_name = "input_ids"
    dtype = torch.float32

    def __init__(self, model: _native.Model, stored: dict[str, Any], defaults: Any) -> None:
        self.compiled, self.stored = model, stored
        self.config = _make_config(**stored["config"])
        self.generation_config = defaults
        self.device = torch.device("cpu")

    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        for name in ("inputs_embeds", "assistant_model", *_INNER_OUTPUTS):
            if kwargs.get(name) is not None and kwargs[name] is not False:
                raise refuse(f"'{name}'")
        if kwargs.get("cache_implementation") == "paged":
            raise refuse("a 'paged' cache")
        first = kwargs.get(self.main_input_name, inputs)
        if self.main_input_name == "input_ids" and (ids := first) is not None:
            if not isinstance(ids, Tensor):
                raise QDQError(f"'input_ids' must be a tensor, but is {type(ids).__name__}")
            if ids.dim() != 2:
                raise QDQError(f"'input_ids' must be [batch, tokens], but is {list(ids.shape)}")
        self.device = getattr(first, "device", self.device)
        try:
            return super().generate(inputs, *args, **kwargs)
        except ValueError as error:
            raise QDQError(f"cannot generate: {error}") from error

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        use_cache: bool = True,
        **kwargs: Any,
    ) -> Any:
        cache = kwargs.get(CACHE)
        cache = KVCache(self.compiled, self.stored) if cache is None else cache
        logits = cache.read(input_ids, attention_mask, position_ids).to(self.device)
        return CausalLMOutputWithPast(None, logits[:, None], cache if use_cache else None)

    __call__ = forward

    def _rereads(self, length: int, next_length: int) -> bool:
        limit = self.stored.get("rereads_after")
        return limit is not None and length <= limit < next_length

    # transformers checks the arguments of `generate` against this signature.
    @functools.wraps(transformers.GenerationMixin.prepare_inputs_for_generation)
    def prepare_inputs_for_generation(self, input_ids: Tensor, **kwargs: Any) -> Any:
        cache = kwargs.get(CACHE)
        if cache is not None and self._rereads(cache.get_seq_length(), input_ids.size(1)):
            cache.reset()
            kwargs["next_sequence_length"] = None
        return super().prepare_inputs_for_generation(input_ids, **kwargs)

    def is_remote_code(self) -> bool:
        return False

    def _get_deprecated_gen_repo(self, mode: Any, *args: Any, **kwargs: Any) -> None:
        """For most other modes, transformers would download code."""
        if mode.value not in _MODES:
            raise refuse(f"'{mode.value}'")

    def _prepare_cache_for_generation(
        self, config: Any, model_kwargs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        for name in _INNER_OUTPUTS:
            if getattr(config, name):
                raise refuse(f"'{name}'")
        if config.cache_implementation == "quantized":
            raise refuse("a 'quantized' cache")
        given = model_kwargs.get(CACHE)
        if given is None:
            if config.use_cache:
                model_kwargs[CACHE] = KVCache(self.compiled, self.stored)
        elif not isinstance(given, KVCache) or given.model is not self.compiled:
            raise QDQError(f"'{CACHE}' must come from this model's generate()")

    def _sample(
        self,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **model_kwargs: Any,
    ) -> Any:
        """The general loop costs a small model a good part of each token's time."""
        config = generation_config
        samples = config.do_sample
        others, sampling = _take_sampling(logits_processor) if samples else (logits_processor, None)
        limits = _find_limits(others, stopping_criteria, input_ids.size(1))
        needs_more = config.return_dict_in_generate or synced_gpus or not config.use_cache
        length = input_ids.size(1)
        if limits is None or needs_more or self._rereads(length, length + limits.max_new_tokens):
            rules = (logits_processor, stopping_criteria, config, synced_gpus, streamer)
            return super()._sample(input_ids, *rules, **model_kwargs)

        logits = self._prefill(input_ids, config, model_kwargs).logits[:, -1]
        scores = logits_processor(input_ids, logits)
        first = scores.softmax(1).multinomial(1)[:, 0] if samples else scores.argmax(1)
        pad = 0 if config._pad_token_tensor is None else int(config._pad_token_tensor)
        columns = []
        for tokens in _decode(model_kwargs[CACHE].decoder, first.tolist(), limits, sampling, pad):
            columns.append(tokens)
            if streamer is not None:
                streamer.put(torch.tensor(tokens))
        if streamer is not None:
            streamer.end()
        return torch.cat([input_ids, torch.tensor(columns, device=self.device).T], 1)


class _Limits(NamedTuple):
    """When decoding stops, and what it never writes."""

    min_new_tokens: int
    max_new_tokens: int
    end_tokens: list[int]
    banned_tokens: list[int]


class _Sampling(NamedTuple):
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1


def _take_sampling(processors: Any) -> tuple[list[Any], _Sampling]:
    """Split off the last processors, as far as the runtime has them, and in this order."""
    others, settings = list(processors), {}
    for name, kind in (
        ("top_p", transformers.TopPLogitsWarper),
        ("top_k", transformers.TopKLogitsWarper),
        ("temperature", transformers.TemperatureLogitsWarper),
    ):
        last = others[-1] if others else None
        if (
            type(last) is kind
            and getattr(last, "min_tokens_to_keep", 1) == 1
            and getattr(last, "filter_value", -torch.inf) == -torch.inf
        ):
            settings[name] = getattr(others.pop(), name)
    return others, _Sampling(**settings)


def _find_limits(processors: Any, criteria: Any, prompt: int) -> _Limits | None:
    """Return None if these do more than to set limits."""
    max_lengths, min_lengths, ends, banned = [], [0], [], []
    for each in criteria:
        if type(each) is transformers.MaxLengthCriteria:
            max_lengths.append(each.max_length)
        elif type(each) is transformers.EosTokenCriteria:
            ends += each.eos_token_id.flatten().tolist()
        else:
            return None
    for each in processors:
        if type(each) is transformers.SuppressTokensLogitsProcessor:
            banned += each.suppress_tokens.tolist()
            continue
        if type(each) is transformers.SuppressTokensAtBeginLogitsProcessor:
            # The first token goes through all processors.
            if each.begin_index > prompt:
                return None
            continue
        if type(each) is transformers.MinLengthLogitsProcessor:
            min_lengths.append(each.min_length)
        elif type(each) is transformers.MinNewTokensLengthLogitsProcessor:
            min_lengths.append(each.prompt_length_to_skip + each.min_new_tokens)
        else:
            return None
        if each.eos_token_id.flatten().tolist() != ends:
            return None
    if not max_lengths:
        return None
    return _Limits(max(min_lengths) - prompt, min(max_lengths) - prompt, ends, banned)


def _decode(
    decoder: _native.Decoder,
    tokens: list[int],
    limits: _Limits,
    sampling: _Sampling | None,
    pad: int,
) -> Iterator[list[int]]:
    """Yield the next token of each sequence, from the `tokens` that the prompt gave on."""
    least, most, ends, never = limits
    threads = torch.get_num_threads()
    finished: set[int] = set()
    for count in itertools.count(1):
        for row, token in enumerate(tokens):
            if row in finished:
                tokens[row] = pad
            elif token in ends:
                finished.add(row)
        yield tokens
        if len(finished) == len(tokens) or count >= most:
            return
        banned = never + ends if count < least else never
        if sampling is None:
            tokens = decoder.read_greedily(tokens, banned, threads, run_fallback)
        else:
            # From PyTorch's generator, so that `torch.manual_seed` repeats a text.
            seed = int(torch.empty((), dtype=torch.int64, device="cpu").random_())
            tokens = decoder.read_sampling(tokens, banned, sampling, seed, threads, run_fallback)
