"""Exports a model for every input size that it takes."""

import contextlib
import inspect
import itertools
import json
import logging
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from qdq import _torch_internals as internals
from qdq._calling import Arguments
from qdq._tensors import dense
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


@contextlib.contextmanager
def _inference(model: torch.nn.Module) -> Iterator[None]:
    """Put `model` in the state that is compiled, and afterwards back."""
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            module.training = False
            # A Hugging Face model's KV cache cannot be exported.
            config = getattr(module, "config", None)
            if config is not None and getattr(config, "use_cache", None) is True:
                undo.callback(setattr, config, "use_cache", True)
                config.use_cache = False
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            yield


def _resize(example: Arguments, axes: _Axes, length: int) -> Arguments:
    """Give `length` to each of `axes`, by repeating or dropping elements."""
    numbers = itertools.count()

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        number = next(numbers)
        for axis in range(tensor.dim()):
            if (number, axis) in axes:
                tensor = tensor.index_select(axis, torch.arange(length) % tensor.size(axis))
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


def _try_export(
    model: torch.nn.Module, example: Arguments, frozen: _Axes
) -> ExportedProgram | None:
    """Return None if the model does not take these sizes."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        return internals.export(model, *example, frozen)
    except Exception:
        return None
    finally:
        logging.disable(disabled)


def _export_all_sizes(model: torch.nn.Module, example: Arguments) -> list[ExportedProgram]:
    """Models often treat a size of 1 apart, which then needs a program of its own."""
    try:
        programs = [internals.export(model, *example)]
    except Exception as error:
        raise QDQError(f"torch.export cannot export the model: {error}") from error

    def is_covered(candidate: Arguments) -> bool:
        return any(internals.accepts(program, _get_shapes(candidate)) for program in programs)

    for (_, length), axes in _group_axes(example).items():
        if length != 1:
            continue
        longer = _resize(example, axes, 2)
        if is_covered(longer):
            example = longer
        elif program := _try_export(model, longer, set()):
            programs.insert(0, program)
            example = longer

    sizes = internals.get_axes(programs[0])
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
        if program := _try_export(model, _resize(example, axes, 1), axes):
            programs.append(program)
    return programs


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


def export_model(model: torch.nn.Module, example: Arguments) -> list[Program]:
    """Return the program for most sizes, and then those for the sizes that it refuses."""
    for name, tensor in itertools.chain(model.named_parameters(), model.named_buffers()):
        if not tensor.is_cpu:
            raise QDQError(f"'{name}' is on {tensor.device}, but QDQ generates code for cpu")
    # Copies, because export takes a tensor that is passed twice for one input.
    example = internals.map_tensors(lambda t: dense(t, "an example input").clone(), example)
    with _inference(model):
        exported = _export_all_sizes(model, example)

    # The importer finds tied weights by their memory, so each is made dense only once.
    weights: dict[int, torch.Tensor] = {}
    programs = []
    for program in exported:
        try:
            graph = internals.serialize(program)
        except Exception as error:
            raise QDQError(f"PyTorch cannot serialize the exported model: {error}") from error
        signature = graph["graph_module"]["module_call_graph"][0]["signature"]
        given_by_position = signature["forward_arg_names"][: len(example[0])]
        signature["parameters"] = _describe_parameters(model, given_by_position)
        tensors = {}
        for name, tensor in (program.state_dict | program.constants).items():
            if id(tensor) not in weights:
                weights[id(tensor)] = dense(tensor, f"'{name}'")
            tensors[name] = weights[id(tensor)]
        programs.append(Program(json.dumps(graph), tensors, has_exact_ranges=True))
    return programs
