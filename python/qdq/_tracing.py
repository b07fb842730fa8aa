"""Traces a model once, also where its devices or dtypes disagree."""

import contextlib
import logging
import re
import warnings
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from qdq import _torch_internals as internals
from qdq._calling import Arguments
from qdq._decompose import decompose_unlowered
from qdq._stand_ins import run_on_stand_ins
from qdq._tensors import dense
from qdq.errors import QDQError


class Trace(NamedTuple):
    program: ExportedProgram
    refusals: list[internals.Refusal]
    # The autocast whose casts PyTorch wrote into the graph, if it did.
    spelled_out: torch.dtype | None = None

    def find_other_refusals(self, faults: list[str]) -> list[str]:
        """Describe those that are none of the compiler's `faults`, as for a custom operator."""
        # The compiler's rule for devices holds for every operator.
        messages = {each.name: each.message for each in self.refusals if not each.spans_devices}
        return [
            f"'{name}' is refused by PyTorch: {message}"
            for name, message in messages.items()
            if not any(re.search(rf"'{re.escape(name.rstrip('_'))}_?'", each) for each in faults)
        ]

    def serialize(self, model: torch.nn.Module) -> Any:
        try:
            graph = internals.serialize(self.program)
        except Exception as error:
            raise QDQError(f"PyTorch cannot serialize the exported model: {error}") from error
        # A recipe may name a module that the graph does not pass through.
        modules = model.named_modules(remove_duplicate=False)
        get_signature(graph)["classes"] = {path: type(each).__name__ for path, each in modules}
        if self.spelled_out is not None:
            get_signature(graph)["autocast_dtype"] = internals.get_scalar_type(self.spelled_out)
        return graph


def get_signature(graph: Any) -> Any:
    return graph["graph_module"]["module_call_graph"][0]["signature"]


def require_module(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise QDQError(f"the model must be a torch.nn.Module, but is {type(model).__name__}")


def copy_example(example: Arguments) -> Arguments:
    """Export would take a tensor that is passed twice for one input."""
    copy: Arguments = internals.map_tensors(
        lambda tensor: dense(tensor, "an example input").clone(), example
    )
    return copy


@contextlib.contextmanager
def _exportable(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for module in model.modules():
            undo.enter_context(internals.keep_attributes(module))
            # A Hugging Face model's KV cache cannot be exported.
            config = getattr(module, "config", None)
            if config is not None and getattr(config, "use_cache", None) is True:
                undo.callback(setattr, config, "use_cache", True)
                config.use_cache = False
        # PyTorch logs the errors that it raises, also those that are recovered from.
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        with torch.no_grad(), warnings.catch_warnings():
            # A recurrent layer lists its weights anew in each trace.
            warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
            yield


def trace(
    model: torch.nn.Module,
    example: Arguments,
    autocast: torch.dtype | None,
    frozen: Container[tuple[int, int]] = (),
    *,
    functional: bool,
) -> Trace:
    """Export with each size dynamic but the `frozen` (input, axis).

    With `functional`, PyTorch decomposes what has no lowering, and rewrites what works in
    place. It cannot where tensors disagree, and then the importer's simpler rewriting has to do.
    """
    with _exportable(model), internals.trace_autocast(autocast):
        try:
            with (
                internals.recover_calls(run_on_stand_ins) as refusals,
                decompose_unlowered() if functional else contextlib.nullcontext(),
            ):
                program = internals.export(model, *example, frozen)
            if functional and not refusals and internals.mutates(program):
                return Trace(internals.functionalize(program), refusals, autocast)
        except Exception as error:
            raise QDQError(f"torch.export cannot export the model: {error}") from error
    return Trace(program, refusals)


def trace_to_inspect(
    model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None
) -> Trace:
    """Trace a graph that will not be compiled, so the model may keep state."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
        return trace(model, example, autocast, functional=False)
