"""Exports a model for every input size that it takes."""

import contextlib
import functools
import inspect
import itertools
import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from qdq import _native
from qdq import _torch as internals
from qdq._calling import name_arguments
from qdq._fork import run_beside
from qdq._hub import description, preprocessors, synthetic
from qdq._hub.inputs import complete_example, write_decoder_input
from qdq._hub.tracing import make_traceable
from qdq._snapshot import preserve, set_mode
from qdq._tensors import Arguments, dense, name_autocast
from qdq._tracing import Trace, copy_example, get_signature
from qdq._variants import Variants, get_positional, get_shapes
from qdq.errors import QDQError


class Program(NamedTuple):
    """An exported program, as the importer takes it."""

    graph: str
    tensors: dict[str, torch.Tensor]
    has_exact_ranges: bool
    # Whether it is for `generate`, and not for plain calls.
    is_step: bool = False
    # For a language model: gives batches to calibrate on, if there are no others.
    make_up_batches: Callable[[], list[dict[str, Any]]] | None = None
    # For an encoder-decoder: adds the decoder's input to a batch that lacks it.
    complete_batch: Callable[[Arguments], Arguments] | None = None
    # Gives the tokenizer or the processor to store, or None.
    find_preprocessor: Callable[[], Any] | None = None


def _describe_parameters(model: torch.nn.Module, given_by_position: list[str]) -> dict[str, Any]:
    """What a call may spell otherwise than the example did."""
    parameters = inspect.signature(model.forward).parameters.values()
    positional = [p.name for p in get_positional(model)]
    return {
        "positional": given_by_position + positional[len(given_by_position) :],
        "keywords": [p.name for p in parameters if p.kind == p.KEYWORD_ONLY],
        # JSON has one kind of number.
        "floats": [p.name for p in parameters if isinstance(p.default, float)],
        "defaults": {
            p.name: p.default
            for p in parameters
            if isinstance(p.default, bool | int | str | None)
            or (isinstance(p.default, float) and math.isfinite(p.default))
        },
    }


def _describe_assumptions(variants: Variants, named: dict[str, Any]) -> dict[str, Any]:
    """What the traces take for granted, and compiled code cannot see."""
    ignored = sorted({name for each in variants.traces for name in each.ignored})
    return {
        "ignored": {name: [str(named[name].dtype), named[name].dim()] for name in ignored},
        "depends_on_key_order": variants.depends_on_key_order,
        "depends_on_strides": any(each.depends_on_strides for each in variants.traces),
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
                # `eval()` may have lent it other memory, which only an alias keeps.
                weights[id(tensor)] = weight.detach().cpu()
    return [
        each._replace(
            tensors={n: weights[id(x)] for n, x in each.tensors.items() if id(x) in weights}
        )
        for each in programs
    ]


@contextlib.contextmanager
def _export_steps(
    model: Any, example: Arguments, autocast: torch.dtype | None
) -> Iterator[Callable[[], tuple[list[Program], dict[str, Any]]]]:
    """Yield what waits for the programs of `generate`, and for what else that has to know."""
    from qdq._hub import step

    # A fork has the same objects, so it need not send the weights back.
    own = {id(each): each for each in itertools.chain(model.parameters(), model.buffers())}

    def export(states: step.States) -> list[tuple[str, dict[str, Any]]]:
        return [
            (
                _dump(_describe(each, model, autocast)),
                {name: id(x) if id(x) in own else x for name, x in _get_tensors(each).items()},
            )
            for each in step.trace_steps(model, states, autocast)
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
        return steps, description.describe_generation(model)

    try:
        states = step.find_states(
            model,
            dict(zip([model.main_input_name], example[0], strict=False)) | example[1],
            autocast,
        )
    except QDQError as error:
        refusal = {"refusal": str(error)}
    else:
        with run_beside(lambda: export(states)) as wait:
            yield finish
        return
    yield lambda: ([], refusal)


def _offer_synthetic_data(
    model: torch.nn.Module, named: dict[str, Any], traces: list[Trace], autocast: torch.dtype | None
) -> Callable[[], list[dict[str, Any]]] | None:
    if not synthetic.can_make_up_batches(model, named):
        return None
    count = len(get_shapes(((), named)))
    shape = synthetic.choose_shape(
        model, named, lambda x: any(internals.accepts(t.program, [x] * count) for t in traces)
    )

    @functools.cache
    def make_up_batches() -> list[dict[str, Any]]:
        with preserve(model), set_mode(model, training=False):
            return synthetic.make_up_batches(model, named, shape, autocast)

    return make_up_batches


def _offer_decoder_input(model: torch.nn.Module) -> Callable[[Arguments], Arguments]:
    def complete(batch: Arguments) -> Arguments:
        with preserve(model), set_mode(model, training=False):
            return write_decoder_input(model, batch)

    return complete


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
    given, example = example, complete_example(model, example)
    is_completed, example = example is not given, copy_example(example)
    steps: list[Program] = []
    extras = description.describe_model(model)
    with (
        internals.TRACING,
        internals.pause_collections(),
        set_mode(model, training=False),
        make_traceable(model),
        contextlib.ExitStack() as stack,
    ):
        wait_for_steps = None
        if generates and description.find_generate(model):
            wait_for_steps = stack.enter_context(_export_steps(model, example, autocast))
        variants = Variants(model, example, autocast)
        graphs = [_describe(each, model, autocast) for each in variants.traces]
        if wait_for_steps:
            steps, extras["generation"] = wait_for_steps()

        given_by_position = get_signature(graphs[0])["forward_arg_names"][: len(example[0])]
        named = name_arguments(given_by_position, *example)
        parameters = _describe_parameters(model, given_by_position)
        parameters |= _describe_assumptions(variants, named) | extras
        programs = []
        for each, graph in zip(variants.traces, graphs, strict=True):
            get_signature(graph)["parameters"] = parameters
            programs.append(Program(_dump(graph), _get_tensors(each), has_exact_ranges=True))
        programs[0] = programs[0]._replace(
            complete_batch=_offer_decoder_input(model) if is_completed else None,
            find_preprocessor=lambda: preprocessors.find(model),
        )
        if steps:
            offer = _offer_synthetic_data(model, named, variants.traces, autocast)
            programs[0] = programs[0]._replace(make_up_batches=offer)
        return _make_dense(programs + steps)
