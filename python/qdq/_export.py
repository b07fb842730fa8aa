"""Exports a model for every input size that it takes."""

import contextlib
import functools
import gc
import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from qdq import _hugging_face as hugging_face
from qdq import _native
from qdq import _synthetic as synthetic
from qdq import _torch as internals
from qdq._calling import Arguments, name_arguments
from qdq._fork import run_beside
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
    # For a language model: gives batches to calibrate on, if there are no others.
    make_up_batches: Callable[[], list[dict[str, Any]]] | None = None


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


def _describe(traced: Trace, model: torch.nn.Module, autocast: torch.dtype | None) -> Any:
    graph = traced.serialize(model)
    if traced.refusals:
        # The compiler reports or repairs its own faults, but would pass over the others.
        faults = _native.check(json.dumps(graph), name_autocast(autocast))
        if others := traced.find_other_refusals(faults):
            raise QDQError("torch.export cannot export the model: " + "\n".join(others))
    return graph


def _get_tensors(traced: Trace) -> dict[str, Any]:
    return {**traced.program.state_dict, **traced.program.constants}


def _dump(graph: Any) -> str:
    return json.dumps(graph, separators=(",", ":"))


def _make_dense(programs: list[Program]) -> list[Program]:
    """The importer finds tied weights by their memory, so each is made dense only once."""
    weights: dict[int, torch.Tensor] = {}
    for program in programs:
        for name, tensor in program.tensors.items():
            if id(tensor) not in weights and not (weight := dense(tensor, f"'{name}'")).is_meta:
                weights[id(tensor)] = weight.cpu()
    return [
        each._replace(
            tensors={n: weights[id(x)] for n, x in each.tensors.items() if id(x) in weights}
        )
        for each in programs
    ]


@contextlib.contextmanager
def _export_steps(
    model: torch.nn.Module, autocast: torch.dtype | None
) -> Iterator[Callable[[], tuple[list[Program], dict[str, Any]]]]:
    """Yield what waits for the programs of `generate`, and for what else that has to know."""
    from qdq import _step

    # A fork has the same objects, so it need not send the weights back.
    own = {id(each): each for each in itertools.chain(model.parameters(), model.buffers())}

    def export(states: list[torch.Tensor]) -> list[tuple[str, dict[str, Any]]]:
        return [
            (
                _dump(_describe(each, model, autocast)),
                {name: id(x) if id(x) in own else x for name, x in _get_tensors(each).items()},
            )
            for each in _step.trace_steps(model, states, autocast)
        ]

    def finish() -> tuple[list[Program], dict[str, Any]]:
        try:
            results = wait()
        except QDQError as error:
            # Plain calls still work, and may be all that is wanted.
            return [], {"refusal": str(error)}
        steps = []
        for graph, sent in results:
            tensors = {name: own[x] if isinstance(x, int) else x for name, x in sent.items()}
            steps.append(Program(graph, tensors, has_exact_ranges=True, is_step=True))
        return steps, hugging_face.describe_generation(model)

    try:
        states = _step.find_states(model, autocast)
    except QDQError as error:
        refusal = {"refusal": str(error)}
    else:
        with run_beside(lambda: export(states)) as wait:
            yield finish
        return
    yield lambda: ([], refusal)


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
    steps: list[Program] = []
    extras = {}
    with contextlib.ExitStack() as stack:
        stack.enter_context(set_mode(model, training=False))
        stack.enter_context(hugging_face.attend_alike_at_all_lengths())
        wait_for_steps = None
        if generates and hugging_face.is_causal_lm(model):
            wait_for_steps = stack.enter_context(_export_steps(model, autocast))
        traces = _export_all_sizes(model, copy_example(example), autocast)
        graphs = [_describe(each, model, autocast) for each in traces]
        if wait_for_steps:
            steps, extras["generation"] = wait_for_steps()

    programs = []
    for each, graph in zip(traces, graphs, strict=True):
        signature = get_signature(graph)
        given_by_position = signature["forward_arg_names"][: len(example[0])]
        signature["parameters"] = _describe_parameters(model, given_by_position) | extras
        programs.append(Program(_dump(graph), _get_tensors(each), has_exact_ranges=True))
    named = name_arguments(signature["parameters"]["positional"], *example) if steps else {}
    if steps and synthetic.can_make_up_batches(model, named):
        count = len(_get_shapes(example))
        shape = synthetic.choose_shape(
            model, named, lambda x: any(internals.accepts(t.program, [x] * count) for t in traces)
        )

        @functools.cache
        def make_up_batches() -> list[dict[str, Any]]:
            with set_mode(model, training=False):
                return synthetic.make_up_batches(model, named, shape, autocast)

        programs[0] = programs[0]._replace(make_up_batches=make_up_batches)
    return _make_dense(programs + steps)
