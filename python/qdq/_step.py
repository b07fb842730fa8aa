"""Exports the step of text generation: some new tokens, after those in a KV cache."""

import contextlib
import inspect
import itertools
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor
from transformers import cache_utils

from qdq import _torch_internals as internals
from qdq._calling import Arguments
from qdq._tracing import Trace, trace
from qdq.errors import QDQError


class _States(NamedTuple):
    """The keys or the values of one layer."""

    heads: int
    width: int
    dtype: torch.dtype


class _Layer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Shows attention the past and the new states together, and keeps only the new ones."""

    def __init__(self, past: list[Tensor], length: int) -> None:
        super().__init__()
        self.past, self.length = past, length
        self.new: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        if self.new:
            raise QDQError("a layer of the model writes to its cache twice")
        self.new = [keys, values]
        self.length = self.length + keys.size(2)
        if not self.past:
            return keys, values
        return tuple(torch.cat(pair, 2) for pair in zip(self.past, self.new, strict=True))

    def get_seq_length(self) -> int:
        return self.length


def _call(
    model: torch.nn.Module, ids: Tensor, positions: Tensor, mask: Tensor, cache: object
) -> Tensor:
    """Return the logits of the last token."""
    parameters = inspect.signature(model.forward).parameters
    cache_name = next((name for name in ("cache", "past_key_values") if name in parameters), None)
    if cache_name is None:
        raise QDQError("the model takes no KV cache")
    optional = {"position_ids": positions, "logits_to_keep": 1}
    arguments = {name: value for name, value in optional.items() if name in parameters}
    arguments |= {cache_name: cache, "use_cache": True, "return_dict": True}
    logits: Tensor = model(input_ids=ids, attention_mask=mask, **arguments).logits
    return logits[:, -1].float()


def _find_states(model: Any, autocast: torch.dtype | None) -> list[list[_States]]:
    """Run one token, since configurations do not agree on how to state these."""
    cache = cache_utils.Cache(layer_class_to_replicate=lambda: _Layer([], 0))
    zero = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with contextlib.ExitStack() as stack, torch.no_grad(), internals.trace_autocast(autocast):
        for module in model.modules():
            stack.enter_context(internals.keep_attributes(module))
        try:
            _call(model, zero, zero, zero + 1, cache)
        except Exception as error:
            raise QDQError(f"it does not run with a plain KV cache: {error}") from error
    if not cache.layers or not all(layer.new for layer in cache.layers):
        raise QDQError("not all of its layers keep keys and values")
    return [[_States(x.size(1), x.size(3), x.dtype) for x in each.new] for each in cache.layers]


class _Step(torch.nn.Module):
    """The model, with a cache of [layers, 2, batch, heads, capacity, width] as one tensor."""

    def __init__(self, model: torch.nn.Module, states: list[list[_States]]) -> None:
        super().__init__()
        # Recipes and calibrated ranges go by module paths, so these have to stay the same.
        internals.share_members(self, model)
        self.call_model = lambda *args: _call(model, *args)
        self.states = states
        every = list(itertools.chain(*states))
        self.heads = max(each.heads for each in every)
        self.width = max(each.width for each in every)
        dtypes = {each.dtype for each in every}
        self.dtype = dtypes.pop() if len(dtypes) == 1 else torch.float32

    def _read(self, slot: Tensor, states: _States) -> Tensor:
        if (states.heads, states.width) != (self.heads, self.width):
            slot = slot[:, : states.heads, :, : states.width]
        return slot if states.dtype == self.dtype else slot.to(states.dtype)

    def _fit(self, new: Tensor) -> Tensor:
        padding = (0, self.width - new.size(3), 0, 0, 0, self.heads - new.size(1))
        new = F.pad(new, padding) if any(padding) else new
        return new if new.dtype == self.dtype else new.to(self.dtype)

    def forward(
        self, step_ids: Tensor, step_positions: Tensor, step_mask: Tensor, step_cache: Tensor
    ) -> tuple[Tensor, Tensor]:
        length = step_mask.size(1) - step_ids.size(1)
        past = step_cache.narrow(4, 0, length)
        layers = [
            _Layer([self._read(past[n, half], each) for half, each in enumerate(pair)], length)
            for n, pair in enumerate(self.states)
        ]
        logits = self.call_model(step_ids, step_positions, step_mask, cache_utils.Cache(layers))
        new = torch.stack([self._fit(each) for layer in layers for each in layer.new])
        return logits, new.unflatten(0, (len(layers), 2))

    def make_example(self, batch: int, count: int, past: int, device: torch.device) -> Arguments:
        ids = torch.zeros(batch, count, dtype=torch.long, device=device)
        mask = ids.new_ones(batch, past + count)
        shape = (len(self.states), 2, batch, self.heads, 11, self.width)
        return (ids, ids.clone(), mask, ids.new_zeros(shape, dtype=self.dtype)), {}


def trace_steps(model: Any, autocast: torch.dtype | None) -> list[Trace]:
    """Return a program for all sizes, and more only if the model treats some apart."""
    step = _Step(model, _find_states(model, autocast)).eval()
    traces: list[Trace] = []
    for batch, count, past in itertools.product((2, 1), (3, 1), (4, 1, 0)):
        example = step.make_example(batch, count, past, model.device)
        shapes = [tensor.shape for tensor in example[0]]
        if not any(internals.accepts(each.program, shapes) for each in traces):
            frozen = {(3, axis) for axis in (0, 1, 3, 5)}
            traces.append(trace(step, example, autocast, frozen, functional=True))
    return traces
