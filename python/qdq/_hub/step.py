"""Exports the step of text generation: some new tokens, after those in a KV cache."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.modeling_outputs import BaseModelOutput

from qdq import _torch as internals
from qdq._hub.description import find_pretrained
from qdq._snapshot import preserve
from qdq._tensors import Arguments
from qdq._tracing import Trace, trace
from qdq.errors import QDQError

# Pairs of an input's number and one of its axes.
_Axes = set[tuple[int, int]]


class _Layer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Shows attention the past and the new states together, and keeps only the new ones."""

    def __init__(self, past: list[Tensor], length: int) -> None:
        super().__init__()
        self.past, self.length = past, length
        self.new: list[Tensor] = []
        # Cross-attention reads them from here.
        self.keys: Tensor | None = past[0] if past else None
        self.values: Tensor | None = past[1] if past else None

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


class States(NamedTuple):
    """Examples of what a step reads besides its tokens. They have no values."""

    # The keys and values of one token, by turns.
    cache: list[Tensor]
    # For an encoder-decoder: what `_Encode` takes, with its sizes that cannot change, and gives.
    source: list[Tensor]
    context: list[Tensor]


def _get_parameters(model: torch.nn.Module) -> Any:
    return inspect.signature(find_pretrained(model).forward).parameters


def name_cache(model: torch.nn.Module) -> str:
    """Newer releases of transformers renamed the parameter."""
    for name in ("cache", "past_key_values"):
        if name in _get_parameters(model):
            return name
    raise QDQError("the model takes no KV cache")


def _call(
    model: Any, ids: Tensor, positions: Tensor, mask: Tensor, cache: object, **others: Any
) -> Tensor:
    """Return the logits of the last token."""
    prefix = "decoder_" if model.config.is_encoder_decoder else ""
    optional = {f"{prefix}position_ids": positions, "logits_to_keep": 1}
    arguments = {name: x for name, x in optional.items() if name in _get_parameters(model)}
    arguments |= {f"{prefix}input_ids": ids, f"{prefix}attention_mask": mask}
    arguments |= {name_cache(model): cache, "use_cache": True, "return_dict": True}
    logits: Tensor = model(**arguments, **others).logits
    # A reshape costs no copy.
    is_single = isinstance(logits.size(1), int) and logits.size(1) == 1
    return (logits.flatten(1) if is_single else logits[:, -1]).float()


def _take_new(cache: Any) -> list[Tensor]:
    if not cache.layers or not all(layer.new for layer in cache.layers):
        raise QDQError("not all of its layers keep keys and values")
    return [each for layer in cache.layers for each in layer.new]


def _read_first_token(model: Any, source: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the cache of one token, and the context.

    That has the keys and values of cross-attention. The keys have their tokens last, as a GEMM
    reads them.
    """
    own, cross = (cache_utils.Cache(layer_class_to_replicate=lambda: _Layer([], 0)) for _ in "ab")
    zero = torch.zeros(source[0].size(0) if source else 1, 1, dtype=torch.long, device=model.device)
    if not source:
        _call(model, zero, zero, zero + 1, own)
        return _take_new(own), []
    given = dict(zip((model.main_input_name, "attention_mask"), source, strict=False))
    _call(model, zero, zero, zero + 1, cache_utils.EncoderDecoderCache(own, cross), **given)
    context = [x if number % 2 else x.transpose(2, 3) for number, x in enumerate(_take_new(cross))]
    return _take_new(own), context


def find_states(model: Any, example: dict[str, Any], autocast: torch.dtype | None) -> States:
    """Configurations do not agree on how to size them."""
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise QDQError("peft adds tokens to its prompt, which a compiled step cannot")
    source = []
    if model.config.is_encoder_decoder:
        if not torch.is_tensor(first := example.get(model.main_input_name)):
            raise QDQError(f"the example has no '{model.main_input_name}'")
        is_text = model.main_input_name == "input_ids"
        source = [first.new_ones(1, 5) for _ in "ab"] if is_text else [first[:1].clone()]
    with preserve(model), torch.no_grad(), internals.trace_autocast(autocast):
        try:
            found = internals.run_without_values(_read_first_token, (model, source), {})
        except QDQError:
            raise
        except Exception as error:
            raise QDQError(f"it does not run with a plain KV cache: {error}") from error
    cache, context = internals.map_tensors(
        lambda x: torch.zeros(x.shape, dtype=x.dtype, device=x.device), found
    )
    if any(each.dim() != 4 or (each.size(0), each.size(2)) != (1, 1) for each in cache):
        raise QDQError("its keys and values are not [batch, heads, tokens, width]")
    return States(cache, source, context + source[1:])


class _Part(torch.nn.Module):
    """Another way into the model. The compiler declares roles and state by the arguments' names."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        # Recipes and calibrated ranges go by module paths, so these have to stay the same.
        internals.share_members(self, model)
        self.get_model: Callable[[], Any] = lambda: model
        self.eval()


class _Encode(_Part):
    def forward(self, encoder_inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(_read_first_token(self.get_model(), encoder_inputs)[1])


def _show_context(model: Any, context: list[Tensor], batch: int) -> tuple[Any, dict[str, Any]]:
    """Return a cache for cross-attention that is full, and the arguments that go with it."""
    keys, length = context[0], context[0].size(3)
    others = {"attention_mask": context[-1]} if len(context) % 2 else {}
    for number, each in enumerate(context):
        internals.assume(each.size(0) == batch)
        internals.assume(each.size(2 if number % 2 else -1) == length)
    pairs = zip(context[::2], context[1::2], strict=False)
    layers = [_Layer([keys.transpose(2, 3), values], length) for keys, values in pairs]
    # Only its shape is read.
    width = model.get_encoder().config.hidden_size
    hidden = keys.new_zeros(batch, length, width, dtype=model.dtype)
    return cache_utils.Cache(layers), others | {"encoder_outputs": BaseModelOutput(hidden)}


class _Step(_Part):
    """The model, with its cache as keys and values of [batch, heads, capacity, width] by turns.

    Each is a tensor of its own, so that all layers compile to the same kernels.
    """

    def forward(
        self,
        step_ids: Tensor,
        step_positions: Tensor,
        step_mask: Tensor,
        step_cache: list[Tensor],
        step_context: list[Tensor],
    ) -> tuple[Tensor, ...]:
        for axis in (0, 1):
            internals.assume(step_positions.size(axis) == step_ids.size(axis))
        for each in step_cache:
            internals.assume(each.size(0) == step_ids.size(0))
            internals.assume(each.size(2) == step_cache[0].size(2))
        length = step_mask.size(1) - step_ids.size(1)
        past = [each.narrow(2, 0, length) for each in step_cache]
        layers = [_Layer(past[n : n + 2], length) for n in range(0, len(past), 2)]
        model, cache = self.get_model(), cache_utils.Cache(layers)
        others: dict[str, Any] = {}
        if step_context:
            cross, others = _show_context(model, step_context, step_ids.size(0))
            cache = cache_utils.EncoderDecoderCache(cache, cross)
        logits = _call(model, step_ids, step_positions, step_mask, cache, **others)
        return logits, *(each for layer in layers for each in layer.new)


def _resize(tensors: list[Tensor], batch: int) -> list[Tensor]:
    return [each.new_zeros(batch, *each.shape[1:]) for each in tensors]


def _make_step(states: States, batch: int, count: int, past: int) -> Arguments:
    ids = torch.zeros(batch, count, dtype=torch.long, device=states.cache[0].device)
    cache = [each.new_zeros(batch, each.size(1), 11, each.size(3)) for each in states.cache]
    mask = ids.new_ones(batch, past + count)
    return (ids, ids.clone(), mask, cache, _resize(states.context, batch)), {}


def _cover(
    part: _Part, examples: Iterable[Arguments], autocast: torch.dtype | None, frozen: _Axes
) -> list[Trace]:
    """Return a program for all sizes, and more only if the model treats some apart."""
    traces: list[Trace] = []
    for example in examples:
        shapes = [tensor.shape for tensor in internals.get_tensors(example)]
        if not any(internals.accepts(each.program, shapes) for each in traces):
            # PyTorch would mix a 1 with the symbol that stands for it.
            ones = {
                (n, axis) for n, x in enumerate(shapes) for axis in range(len(x)) if x[axis] == 1
            }
            traces.append(trace(part, example, autocast, frozen | ones, functional=True))
    return traces


def trace_steps(model: Any, states: States, autocast: torch.dtype | None) -> list[Trace]:
    """Return the programs of the step, and of any encoder."""
    first = 3 + len(states.cache)
    frozen = {(number, axis) for number in range(3, first) for axis in (1, 3)}
    for number, each in enumerate(states.context):
        frozen |= {(first + number, axis) for axis in (1, 2 + number % 2) if each.dim() == 4}
    sizes = itertools.product((2, 1), (3, 1), (4, 1, 0))
    traces = _cover(_Step(model), (_make_step(states, *each) for each in sizes), autocast, frozen)
    sources = [_resize(states.source, batch) for batch in (2, 1) if states.source]
    if len(states.source) == 2:
        sources += [[x[:, :1].clone() for x in source] for source in list(sources)]
    return traces + _cover(_Encode(model), (((x,), {}) for x in sources), autocast, set())
