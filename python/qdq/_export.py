"""Exports a model for every input size that it takes."""

import contextlib
import gc
import inspect
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from qdq import _hugging_face as hugging_face
from qdq import _native
from qdq import _torch_internals as internals
from qdq._calling import Arguments
from qdq._tensors import dense, name_autocast
from qdq._tracing import Trace, copy_example, get_signature, trace
from qdq.errors import QDQError

# Each costs an export, and the code for one more function.
_MAX_EXTRA_EXPORTS = 4

# Pairs of an input's number and one of its axes.
_Axes = set[tuple[int, int]]


class Program(NamedTuple):
    """An exported program, as the importer takes it."""

    graph: str
    tensors: dict[str, torch.Tensor]
    has_exact_ranges: bool
    # Whether it is for `generate`, and not for plain calls.
    is_step: bool = False


@contextlib.contextmanager
def set_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = training
        yield


@contextlib.contextmanager
def _pause_collections() -> Iterator[None]:
    """Tracing makes many objects that last, and each collection would walk all of them."""
    with contextlib.ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
        gc.disable()
        yield


def _resize(example: Arguments, axes: _Axes, length: int) -> Arguments:
    """Give `length` to each of `axes`, by repeating or dropping elements."""
    numbers = itertools.count()

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        number = next(numbers)
        for axis in range(tensor.dim()):
            if (number, axis) in axes:
                indices = torch.arange(length, device=tensor.device) % tensor.size(axis)
                tensor = tensor.index_select(axis, indices)
        return tensor

    resized: Arguments = internals.map_tensors(resize, example)
    return resized


def _get_shapes(example: Arguments) -> list[torch.Size]:
    return [tensor.shape for tensor in internals.get_tensors(example)]


def _group_axes(example: Arguments) -> dict[tuple[int, int], _Axes]:
    """Group by position and length, as the axes that likely mean the same."""
    groups: dict[tuple[int, int], _Axes] = {}
    for number, shape in enumerate(_get_shapes(example)):
        for axis, length in enumerate(shape):
            groups.setdefault((axis, length), set()).add((number, axis))
    return groups


def _export_all_sizes(
    model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None
) -> list[Trace]:
    """Models often treat a size of 1 apart, which then needs a program of its own."""
    traces = [trace(model, example, autocast, functional=True)]

    def try_export(candidate: Arguments, frozen: _Axes) -> Trace | None:
        """Return None if the model does not take these sizes."""
        try:
            return trace(model, candidate, autocast, frozen, functional=True)
        except QDQError:
            return None

    def is_covered(candidate: Arguments) -> bool:
        return any(internals.accepts(each.program, _get_shapes(candidate)) for each in traces)

    for (_, length), axes in _group_axes(example).items():
        if length != 1:
            continue
        longer = _resize(example, axes, 2)
        if is_covered(longer):
            example = longer
        elif variant := try_export(longer, set()):
            traces.insert(0, variant)
            example = longer

    sizes = internals.get_axes(traces[0].program)
    groups = [
        dynamic
        for (_, length), axes in _group_axes(example).items()
        if length > 1
        and (dynamic := {(n, axis) for n, axis in axes if not isinstance(sizes[n][axis], int)})
    ]
    choices = (
        set().union(*chosen)
        for count in (1, 2, 3)
        for chosen in itertools.combinations(groups, count)
    )
    uncovered = (axes for axes in choices if not is_covered(_resize(example, axes, 1)))
    for axes in itertools.islice(uncovered, _MAX_EXTRA_EXPORTS):
        if variant := try_export(_resize(example, axes, 1), axes):
            traces.append(variant)
    return traces


def _describe_parameters(model: torch.nn.Module, given_by_position: list[str]) -> dict[str, Any]:
    """What a call may spell otherwise than the example did."""
    parameters = inspect.signature(model.forward).parameters.values()
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return {
        "positional": given_by_position + positional[len(given_by_position) :],
        "defaults": {
            p.name: p.default
            for p in parameters
            if isinstance(p.default, bool | int | str | None)
            or (isinstance(p.default, float) and math.isfinite(p.default))
        },
    }


class _Serializer:
    """Makes programs of the traces of one model."""

    def __init__(self, model: torch.nn.Module, autocast: torch.dtype | None) -> None:
        self._model, self._autocast = model, autocast
        # The importer finds tied weights by their memory, so each is made dense only once.
        self._weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def describe(self, traced: Trace) -> Any:
        graph = traced.serialize(self._model)
        if traced.refusals:
            # The compiler reports or repairs its own faults, but would pass over the others.
            faults = _native.check(json.dumps(graph), name_autocast(self._autocast))
            if others := traced.find_other_refusals(faults):
                raise QDQError("torch.export cannot export the model: " + "\n".join(others))
        return graph

    def finish(self, traced: Trace, graph: Any, is_step: bool = False) -> Program:
        tensors = {}
        for name, tensor in (traced.program.state_dict | traced.program.constants).items():
            if id(tensor) not in self._weights:
                weight = dense(tensor, f"'{name}'")
                if weight.is_meta:
                    continue
                # The original is kept so that its id stays its own.
                self._weights[id(tensor)] = (weight.cpu(), tensor)
            tensors[name] = self._weights[id(tensor)][0]
        return Program(
            json.dumps(graph, separators=(",", ":")),
            tensors,
            has_exact_ranges=True,
            is_step=is_step,
        )


def _export_steps(
    model: torch.nn.Module, autocast: torch.dtype | None, serializer: _Serializer
) -> tuple[list[Program], dict[str, Any]]:
    """Return the programs for `generate`, and what else it has to know."""
    from qdq._step import trace_steps

    try:
        traces = trace_steps(model, autocast)
        steps = [serializer.finish(t, serializer.describe(t), is_step=True) for t in traces]
    except QDQError as error:
        # Plain calls still work, and may be all that is wanted.
        return [], {"refusal": str(error)}
    return steps, hugging_face.describe_generation(model)


@_pause_collections()
def export_model(
    model: torch.nn.Module,
    example: Arguments,
    autocast: torch.dtype | None = None,
    *,
    generates: bool = False,
) -> list[Program]:
    """Return the program for most sizes, and then those for the sizes that it refuses.

    With `generates`, the steps of a language model follow.
    """
    serializer = _Serializer(model, autocast)
    steps: list[Program] = []
    extras = {}
    with set_mode(model, training=False), hugging_face.attend_alike_at_all_lengths():
        traces = _export_all_sizes(model, copy_example(example), autocast)
        if generates and hugging_face.is_causal_lm(model):
            steps, extras["generation"] = _export_steps(model, autocast, serializer)

    programs = []
    for each in traces:
        graph = serializer.describe(each)
        signature = get_signature(graph)
        given_by_position = signature["forward_arg_names"][: len(example[0])]
        signature["parameters"] = _describe_parameters(model, given_by_position) | extras
        programs.append(serializer.finish(each, graph))
    return programs + steps
