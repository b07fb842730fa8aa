"""Exports the step of text generation: some new tokens, after those in a KV cache."""

import functools
import inspect
import itertools
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from qdq import _torch as internals
from qdq._calling import Arguments
from qdq._snapshot import preserve
from qdq._tracing import Trace, trace
from qdq.errors import QDQError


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


def name_cache(model: torch.nn.Module) -> str:
    """Newer releases of transformers renamed the parameter."""
    parameters = inspect.signature(model.forward).parameters
    for name in ("cache", "past_key_values"):
        if name in parameters:
            return name
    raise QDQError("the model takes no KV cache")


def _call(
    model: torch.nn.Module, ids: Tensor, positions: Tensor, mask: Tensor, cache: object
) -> Tensor:
    """Return the logits of the last token."""
    parameters = inspect.signature(model.forward).parameters
    optional = {"position_ids": positions, "logits_to_keep": 1}
    arguments = {name: value for name, value in optional.items() if name in parameters}
    arguments |= {name_cache(model): cache, "use_cache": True, "return_dict": True}
    logits: Tensor = model(input_ids=ids, attention_mask=mask, **arguments).logits
    # A reshape costs no copy.
    is_single = isinstance(logits.size(1), int) and logits.size(1) == 1
    return (logits.flatten(1) if is_single else logits[:, -1]).float()


def find_states(model: Any, autocast: torch.dtype | None) -> list[Tensor]:
    """Return the keys and values of one token. Configurations do not agree on how to size them."""
    cache = cache_utils.Cache(layer_class_to_replicate=lambda: _Layer([], 0))
    zero = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    with preserve(model), torch.no_grad(), internals.trace_autocast(autocast):
        try:
            _call(model, zero, zero, zero + 1, cache)
        except Exception as error:
            raise QDQError(f"it does not run with a plain KV cache: {error}") from error
    if not cache.layers or not all(layer.new for layer in cache.layers):
        raise QDQError("not all of its layers keep keys and values")
    states = [each for layer in cache.layers for each in layer.new]
    if any(each.dim() != 4 or (each.size(0), each.size(2)) != (1, 1) for each in states):
        raise QDQError("its keys and values are not [batch, heads, tokens, width]")
    return states


class _Step(torch.nn.Module):
    """The model, with its cache as keys and values of [batch, heads, capacity, width] by turns.

    Each is a tensor of its own, so that all layers compile to the same kernels. The compiler
    declares their roles and the state by their names.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        # Recipes and calibrated ranges go by module paths, so these have to stay the same.
        internals.share_members(self, model)
        self.call_model = functools.partial(_call, model)

    def forward(
        self, step_ids: Tensor, step_positions: Tensor, step_mask: Tensor, step_cache: list[Tensor]
    ) -> tuple[Tensor, ...]:
        for each in step_cache:
            internals.assume(each.size(0) == step_ids.size(0))
            internals.assume(each.size(2) == step_cache[0].size(2))
        length = step_mask.size(1) - step_ids.size(1)
        past = [each.narrow(2, 0, length) for each in step_cache]
        layers = [_Layer(past[n : n + 2], length) for n in range(0, len(past), 2)]
        logits = self.call_model(step_ids, step_positions, step_mask, cache_utils.Cache(layers))
        return logits, *(each for layer in layers for each in layer.new)


def _make_example(
    states: list[Tensor], batch: int, count: int, past: int, device: Any
) -> Arguments:
    ids = torch.zeros(batch, count, dtype=torch.long, device=device)
    cache = [each.new_zeros(batch, each.size(1), 11, each.size(3)) for each in states]
    return (ids, ids.clone(), ids.new_ones(batch, past + count), cache), {}


def trace_steps(model: Any, states: list[Tensor], autocast: torch.dtype | None) -> list[Trace]:
    """Return a program for all sizes, and more only if the model treats some apart."""
    frozen = {(3 + number, axis) for number in range(len(states)) for axis in (1, 3)}
    traces: list[Trace] = []
    for sizes in itertools.product((2, 1), (3, 1), (4, 1, 0)):
        example = _make_example(states, *sizes, model.device)
        shapes = [tensor.shape for tensor in internals.get_tensors(example)]
        if not any(internals.accepts(each.program, shapes) for each in traces):
            traces.append(trace(_Step(model).eval(), example, autocast, frozen, functional=True))
    return traces
