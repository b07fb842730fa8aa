"""Hugging Face's `generate`, on a compiled step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers.generation import GenerationMode
from transformers.modeling_outputs import CausalLMOutputWithPast

from qdq.errors import QDQError

# A long prompt goes in parts, so that the memory for attention grows linearly with it.
_MOST_TOKENS_AT_ONCE = 512
_FIRST_CAPACITY = 64

# Newer releases of transformers renamed it.
_CACHE = "cache" if "cache" in CausalLMOutputWithPast.__dataclass_fields__ else "past_key_values"
_MODES = ("greedy_search", "sample", "beam_search", "beam_sample")
_REFUSED = ("inputs_embeds", "assistant_model", "output_attentions", "output_hidden_states")


class Step(NamedTuple):
    """The compiled entry for generation."""

    # From ids, positions, mask and cache, to logits and the new keys and values.
    run: Callable[[Tensor, Tensor, Tensor, Tensor], list[Tensor]]
    # Of a cache for no sequence, on its device.
    empty_cache: Tensor


class KVCache(transformers.Cache):  # type: ignore[misc]
    """The keys and values of all layers, as [layers, 2, batch, heads, capacity, width]."""

    def __init__(self, empty: Tensor) -> None:
        super().__init__(layers=[])
        self.states = empty
        self.length = 0

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.length

    def reserve(self, batch: int, length: int) -> None:
        layers, _, old_batch, heads, capacity, width = self.states.shape
        if self.length and batch != old_batch:
            raise QDQError(f"the cache holds {old_batch} sequences, but the input has {batch}")
        if length > capacity or batch != old_batch:
            capacity = max(length, 2 * capacity, _FIRST_CAPACITY)
            grown = self.states.new_empty(layers, 2, batch, heads, capacity, width)
            if self.length:
                grown.narrow(4, 0, self.length).copy_(self.states.narrow(4, 0, self.length))
            self.states = grown

    def append(self, new: Tensor) -> None:
        count = new.size(4)
        self.states.narrow(4, self.length, count).copy_(new)
        self.length += count

    def reorder_cache(self, beam_idx: Tensor) -> None:
        used = self.states.narrow(4, 0, self.length)
        used.copy_(used.index_select(2, beam_idx.to(used.device)))


def _count_positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(1) - 1).masked_fill(mask == 0, 0)


class Generator(transformers.GenerationMixin):  # type: ignore[misc]
    """As much of a pretrained model as `generate` looks at. It keeps nothing between calls."""

    main_input_name = "input_ids"
    device = torch.device("cpu")
    dtype = torch.float32

    def __init__(self, step: Step, sizes: dict[str, Any], defaults: Any) -> None:
        self.step = step
        self.config = transformers.PreTrainedConfig(**sizes)
        self.generation_config = defaults

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        for name in _REFUSED:
            if kwargs.get(name) is not None and kwargs[name] is not False:
                raise QDQError(f"a compiled model cannot generate with '{name}'")
        if kwargs.get("cache_implementation") == "paged":
            raise QDQError("a compiled model cannot generate with a 'paged' cache")
        try:
            return super().generate(*args, **kwargs)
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
        cache = kwargs.get(_CACHE)
        cache = KVCache(self.step.empty_cache) if cache is None else cache
        logits = self._read(cache, input_ids, attention_mask, position_ids)
        return CausalLMOutputWithPast(None, logits[:, None], cache if use_cache else None)

    __call__ = forward

    def is_remote_code(self) -> bool:
        return False

    def _read(
        self, cache: KVCache, ids: Tensor, mask: Tensor | None, positions: Tensor | None
    ) -> Tensor:
        """Add the tokens to the cache, and return the logits that follow the last."""
        if ids.dim() != 2 or not ids.numel() or ids.is_floating_point():
            raise QDQError(
                f"'input_ids' must be [batch, tokens] of integers, and not empty, "
                f"but is {list(ids.shape)} of {ids.dtype}"
            )
        batch, count = ids.shape
        total = cache.length + count
        mask = ids.new_ones(batch, total) if mask is None else mask
        if mask.shape != (batch, total):
            raise QDQError(f"'attention_mask' must be {[batch, total]}, but is {list(mask.shape)}")
        ids, mask = ids.long(), mask.long()
        positions = _count_positions(mask) if positions is None else positions.long()
        positions = positions[:, -count:].expand(batch, count)

        cache.reserve(batch, total)
        for start in range(0, count, _MOST_TOKENS_AT_ONCE):
            part = slice(start, start + _MOST_TOKENS_AT_ONCE)
            seen = mask[:, : cache.length + _MOST_TOKENS_AT_ONCE]
            inputs = (each.contiguous() for each in (ids[:, part], positions[:, part], seen))
            logits, new = self.step.run(*inputs, cache.states)  # type: ignore[call-arg]
            cache.append(new)
        return logits

    def _get_deprecated_gen_repo(self, mode: GenerationMode, *args: Any, **kwargs: Any) -> None:
        """For the other modes, transformers would download code."""
        if mode.value not in _MODES:
            raise QDQError(f"a compiled model cannot generate with '{mode.value}'")

    def _prepare_cache_for_generation(
        self, config: Any, model_kwargs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        for name in ("output_attentions", "output_hidden_states"):
            if getattr(config, name):
                raise QDQError(f"a compiled model cannot generate with '{name}'")
        if config.cache_implementation == "quantized":
            raise QDQError("a compiled model cannot generate with a 'quantized' cache")
        given = model_kwargs.get(_CACHE)
        if given is None:
            if config.use_cache:
                model_kwargs[_CACHE] = KVCache(self.step.empty_cache)
        elif not isinstance(given, KVCache):
            raise QDQError(
                f"'{_CACHE}' must come from this model's generate(), but is {type(given).__name__}"
            )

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
        limits = _find_limits(logits_processor, stopping_criteria)
        is_plain = config.use_cache and not (
            config.do_sample or config.return_dict_in_generate or synced_gpus
        )
        if (
            limits is None
            or not is_plain
            or not (input_ids.is_cpu and self.step.empty_cache.is_cpu)
        ):
            return super()._sample(
                input_ids,
                logits_processor,
                stopping_criteria,
                config,
                synced_gpus,
                streamer,
                **model_kwargs,
            )
        logits = self._prefill(input_ids, config, model_kwargs).logits[:, -1]
        cache = model_kwargs[_CACHE]
        mask = model_kwargs.get("attention_mask")
        mask = torch.ones(len(input_ids), cache.length) if mask is None else mask
        positions = model_kwargs["position_ids"][:, -1:].expand(len(input_ids), 1)
        decoder = _GreedyDecoder(self.step, cache, mask, positions)
        pad = 0 if config._pad_token_tensor is None else int(config._pad_token_tensor)
        tokens = decoder.run(logits, input_ids.size(1), limits, pad, streamer)
        return torch.cat([input_ids, tokens], 1)


class _Limits(NamedTuple):
    """When greedy decoding stops. The lengths include the prompt."""

    min_length: int
    max_length: int
    end_tokens: list[int]


def _find_limits(processors: Any, criteria: Any) -> _Limits | None:
    """Return None if these do more than to set limits."""
    max_lengths, min_lengths, ends = [], [0], []
    for each in criteria:
        if type(each) is transformers.MaxLengthCriteria:
            max_lengths.append(each.max_length)
        elif type(each) is transformers.EosTokenCriteria:
            ends += each.eos_token_id.flatten().tolist()
        else:
            return None
    for each in processors:
        if type(each) is transformers.MinLengthLogitsProcessor:
            min_lengths.append(each.min_length)
        elif type(each) is transformers.MinNewTokensLengthLogitsProcessor:
            min_lengths.append(each.prompt_length_to_skip + each.min_new_tokens)
        else:
            return None
        if each.eos_token_id.flatten().tolist() != ends:
            return None
    return _Limits(max(min_lengths), min(max_lengths), ends) if max_lengths else None


class _GreedyDecoder:
    """Uses NumPy and lists, since each call of PyTorch takes several microseconds."""

    def __init__(self, step: Step, cache: KVCache, mask: Tensor, positions: Tensor) -> None:
        self.step, self.cache = step, cache
        self.mask = mask.long().numpy()
        self.positions = positions.long().clone(memory_format=torch.contiguous_format)
        self.ids = torch.empty_like(self.positions)

    def run(self, logits: Tensor, length: int, limits: _Limits, pad: int, streamer: Any) -> Tensor:
        """Return the tokens that follow a prompt of `length`, which gave `logits`."""
        ids, positions, cache = self.ids.numpy(), self.positions.numpy(), self.cache
        batch, ones = len(ids), np.ones_like(ids)
        banned = [token for token in limits.end_tokens if 0 <= token < logits.size(1)]
        is_done = [False] * batch
        columns = []
        while True:
            scores = logits.numpy()
            if length < limits.min_length:
                for token in banned:
                    scores[:, token] = -np.inf
            best = scores.argmax(1).tolist()
            tokens = [pad if done else token for token, done in zip(best, is_done, strict=True)]
            is_done = [d or t in limits.end_tokens for t, d in zip(tokens, is_done, strict=True)]
            columns.append(tokens)
            length += 1
            if streamer is not None:
                streamer.put(torch.tensor(tokens))
            if all(is_done) or length >= limits.max_length:
                break

            ids[:, 0] = tokens
            positions += 1
            self.mask = np.concatenate((self.mask, ones), 1)
            cache.reserve(batch, cache.length + 1)
            mask = torch.from_numpy(self.mask)
            logits, new = self.step.run(self.ids, self.positions, mask, cache.states)
            cache.append(new)
        if streamer is not None:
            streamer.end()
        return torch.tensor(columns).T
