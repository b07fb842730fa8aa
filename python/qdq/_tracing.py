"""Traces a model once, also where its devices or dtypes disagree."""

import contextlib
import logging
import operator
import re
import warnings
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram

from qdq import _torch as internals
from qdq._calling import Arguments
from qdq._decompose import decompose_unlowered
from qdq._stand_ins import run_on_stand_ins
from qdq._tensors import dense
from qdq.errors import QDQError

# These broadcast too, though they are not tagged as pointwise.
_STRETCHING = ("expand", "masked_fill", "where", "copy", "broadcast_to")


def _split_sums(program: ExportedProgram) -> None:
    """PyTorch traces `sym_sum`, but can only serialize sums of two sizes."""
    for module in program.graph_module.modules():
        graph = module.graph
        for node in graph.find_nodes(op="call_function", target=torch.sym_sum):
            terms = node.args[0] if isinstance(node.args[0], list | tuple) else node.args
            total: Any = 0
            value = 0
            for term in terms:
                value += term.meta["val"] if isinstance(term, torch.fx.Node) else term
                if isinstance(value, int):
                    total = value
                    continue
                with graph.inserting_before(node):
                    total = graph.call_function(operator.add, (total, term))
                total.meta = node.meta | {"val": value}
            node.target, node.args = operator.add, (total, 0)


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
            _split_sums(self.program)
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
def silence_logs() -> Iterator[None]:
    """PyTorch logs the errors that it raises, also those that are recovered from."""
    with contextlib.ExitStack() as undo:
        undo.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        yield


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
        with silence_logs(), torch.no_grad(), warnings.catch_warnings():
            # A recurrent layer lists its weights anew in each trace.
            warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
            yield


def _broadcasts_a_symbol(program: ExportedProgram) -> bool:
    """Whether an operator stretches a dynamic size of 1, which generated code never does."""
    for node in program.graph.nodes:
        name, result = getattr(node.target, "__name__", ""), node.meta.get("val")
        is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ())
        if isinstance(result, torch.Tensor) and (is_pointwise or name.startswith(_STRETCHING)):
            for tensor in internals.get_tensors([n.meta.get("val") for n in node.all_input_nodes]):
                for size, stretched in zip(tensor.shape[::-1], result.shape[::-1], strict=False):
                    if isinstance(size, torch.SymInt) and _hint(size) == 1 != _hint(stretched):
                        return True
    return False


def _hint(size: Any) -> Any:
    """The size in the example, without the guard that reading it would add."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _export(
    model: torch.nn.Module, example: Arguments, frozen: Container[tuple[int, int]], decomposes: bool
) -> tuple[ExportedProgram, list[internals.Refusal]]:
    """An input's axis of size 1 may grow, unless the model broadcasts it, as it does a mask's."""

    def attempt(
        fixed: Container[tuple[int, int]],
    ) -> tuple[ExportedProgram, list[internals.Refusal]]:
        with (
            internals.recover_calls(run_on_stand_ins) as refusals,
            decompose_unlowered() if decomposes else contextlib.nullcontext(),
        ):
            return internals.export(model, *example, fixed), refusals

    sizes = {
        (number, axis): size
        for number, tensor in enumerate(internals.get_tensors(example))
        for axis, size in enumerate(tensor.shape)
    }
    if all(size != 1 or axis in frozen for axis, size in sizes.items()):
        return attempt(frozen)
    try:
        program, refusals = attempt(frozen)
        if not _broadcasts_a_symbol(program):
            return program, refusals
    except RuntimeError as error:
        if not re.search("must match the|broadcast", str(error)):
            raise
    return attempt({axis for axis, size in sizes.items() if size == 1 or axis in frozen})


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
            program, refusals = _export(model, example, frozen, decomposes=functional)
            # That takes as long as the export, and the importer can rewrite temporaries.
            mutates = internals.mutates(program, counts_temporaries=autocast is not None)
            if functional and not refusals and mutates:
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
