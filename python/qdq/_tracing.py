"""Traces a model once, also where its devices or dtypes disagree."""

import contextlib
import re
import traceback
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from torch.nn.utils.rnn import PackedSequence

from qdq import _torch as internals
from qdq._snapshot import Snapshot, preserve
from qdq._stand_ins import run_on_stand_ins
from qdq._statelessness import get_python_random_state
from qdq._tensors import Arguments, dense
from qdq.errors import QDQError

# Pairs of an input's number and one of its axes.
Frozen = Container[tuple[int, int]]


class Trace(NamedTuple):
    program: ExportedProgram
    refusals: list[internals.Refusal]
    # The names of the model's attributes and globals that the call changed.
    changed: list[str]
    # Whether an input with other strides may give another result.
    depends_on_strides: bool
    # The autocast whose casts PyTorch wrote into the graph, if it did.
    spelled_out: torch.dtype | None = None
    # The symbols of the sizes for which it is known to hold at 0 too.
    may_be_zero: frozenset[str] = frozenset()
    # The arguments that it does the same without.
    ignored: Sequence[str] = ()
    # The program as it was exported, if PyTorch has rewritten it since.
    original: ExportedProgram | None = None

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
        signature = get_signature(graph)
        # A recipe may name a module that the graph does not pass through.
        modules = model.named_modules(remove_duplicate=False)
        signature["classes"] = {path: type(each).__name__ for path, each in modules}
        signature["ignored_inputs"] = list(self.ignored)
        if self.spelled_out is not None:
            signature["autocast_dtype"] = internals.get_scalar_type(self.spelled_out)
        # PyTorch reasons as if every size were positive, but states no guard for that.
        for symbol, limits in graph["range_constraints"].items():
            if symbol not in self.may_be_zero:
                limits["min_val"] = max(limits["min_val"] or 0, 1)
        if any(0 in sizes for sizes in internals.get_axes(self.program)):
            inputs = self.program.graph_signature.input_specs
            weights = {each.arg.name for each in inputs if each.target is not None}
            _make_zero_dynamic(graph["graph_module"]["graph"], weights)
            graph["range_constraints"]["zero"] = {"min_val": 0, "max_val": 0}
        return graph


def _make_zero_dynamic(graph: Any, weights: Container[str] = ()) -> None:
    """MLIR has no slice of a static axis of 0, but generated code takes any dynamic size."""
    zero = {"as_expr": {"expr_str": "Symbol('zero', integer=True)", "hint": {"as_int": 0}}}
    for tensor in (x for name, x in graph["tensor_values"].items() if name not in weights):
        tensor["sizes"] = [zero if size == {"as_int": 0} else size for size in tensor["sizes"]]
    for node in graph["nodes"]:
        for argument in node["inputs"]:
            if nested := argument["arg"].get("as_graph"):
                _make_zero_dynamic(nested["graph"])


def get_signature(graph: Any) -> Any:
    return graph["graph_module"]["module_call_graph"][0]["signature"]


def _is_offloading(hook: Any) -> bool:
    return getattr(hook, "offload", None) is True or any(
        map(_is_offloading, getattr(hook, "hooks", ()))
    )


def require_module(model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise QDQError(f"the model must be a torch.nn.Module, but is {type(model).__name__}")


def _require_weights(model: torch.nn.Module) -> None:
    for path, module in model.named_modules():
        name = f"module '{path}'" if path else "the model"
        if _is_offloading(vars(module).get("_hf_hook")):
            raise QDQError(
                f"accelerate has offloaded the weights of {name}; load the model without "
                "offloading, or call accelerate.hooks.remove_hook_from_submodules(model)"
            )
        if any(
            map(torch.nn.parameter.is_lazy, [*module.parameters(False), *module.buffers(False)])
        ):
            raise QDQError(f"{name} is lazy and has no weights yet; call the model once")


def copy_example(example: Arguments) -> Arguments:
    """Export would take a tensor that is passed twice for one input."""
    copy: Arguments = internals.map_tensors(
        lambda tensor: dense(tensor, "an example input").clone(),
        internals.pack_dataclasses(example),
    )
    return copy


@contextlib.contextmanager
def _tracing(model: torch.nn.Module, autocast: torch.dtype | None) -> Iterator[Snapshot]:
    with (
        preserve(model) as snapshot,
        internals.silence_logs(),
        # The snapshot finds these, and more.
        internals.ignore_warning("The tensor attribute.* assigned during export"),
        internals.trace_autocast(autocast),
        torch.no_grad(),
    ):
        for module in model.modules():
            # A Hugging Face model's KV cache cannot be exported.
            config = getattr(module, "config", None)
            if config is not None and getattr(config, "use_cache", None) is True:
                config.use_cache = False
        yield snapshot


def _call_with_dataclasses(call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    args, kwargs = internals.unpack_dataclasses((args, kwargs))
    return internals.pack_dataclasses(call(*args, **kwargs))


def infer_result(model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None) -> Any:
    """Return the model's result without its values, or None if it does not take the example."""
    with _tracing(model, autocast), contextlib.suppress(Exception):
        internals.wrap_call(model, _call_with_dataclasses)
        return internals.run_without_values(model, *example)
    return None


def run_eagerly(model: torch.nn.Module, example: Arguments) -> Any:
    """Return the model's result as a trace sees it. The model stays as it is."""
    with _tracing(model, None):
        return _call_with_dataclasses(model, *example)


def _explain(error: Exception, *, has_packed_sequence: bool) -> str | None:
    """PyTorch's own words for these are about its fake tensors."""
    if has_packed_sequence:
        cause = "the sizes of a packed sequence depend on the values of its lengths; pass it padded"
    elif internals.depends_on_values(error):
        cause = "a branch, size or number depends on the values in a tensor"
    else:
        return None
    libraries = tuple(f"{Path(each).parent}/" for each in (torch.__file__, __file__))
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if not each.filename.startswith(libraries)]
    return f"{own[-1].filename}:{own[-1].lineno}: {cause}: {own[-1].line}" if own else cause


def _export(
    model: torch.nn.Module,
    example: Arguments,
    autocast: torch.dtype | None,
    frozen: Frozen,
    *,
    functional: bool,
    keeps_strides: bool = False,
) -> Trace:
    from qdq._torch.shortcuts import take_shortcuts

    layouts = internals.LayoutObserver(guards_views=keeps_strides)
    changed: list[str] = []

    def observe(call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        # Export takes back some of the changes before it returns.
        before, generators = snapshot.read(), get_python_random_state()
        try:
            with layouts:
                result = _call_with_dataclasses(call, args, kwargs)
        except Exception as error:
            is_packed = any(isinstance(each, PackedSequence) for each in (*args, *kwargs.values()))
            if cause := _explain(error, has_packed_sequence=is_packed or layouts.packs_sequences):
                raise QDQError(cause) from error
            raise
        if layouts.swaps_memory and functional:
            raise QDQError("it assigns to a tensor's .data, which a trace does not record")
        changed.extend(name for each in snapshot.find_changes(before) for name in each.names)
        if generators != get_python_random_state():
            changed.append("the state of random or numpy.random")
        return result

    with _tracing(model, autocast) as snapshot:
        internals.wrap_call(model, observe)
        with (
            internals.recover_calls(run_on_stand_ins) as refusals,
            internals.decompose_unlowered() if functional else contextlib.nullcontext(),
            take_shortcuts(layouts, keeps_strides=keeps_strides),
        ):
            program = internals.export(model, *example, frozen)
    mutates = internals.mutates(program, counts_temporaries=False)
    depends_on_strides = layouts.reads_strides or (layouts.may_copy and mutates)
    if depends_on_strides and functional and not keeps_strides:
        return _export(model, example, autocast, frozen, functional=True, keeps_strides=True)
    return Trace(program, refusals, changed, depends_on_strides)


def is_about_broadcasting(error: Exception) -> bool:
    return bool(re.search("must match the|broadcast", str(error)))


def _export_unstretched(
    export: Callable[[Frozen], Trace], example: Arguments, frozen: Frozen
) -> Trace:
    """An input's axis of size 1 may grow, unless the model broadcasts it, as it does a mask's."""
    sizes = {
        (number, axis): size
        for number, tensor in enumerate(internals.get_tensors(example))
        for axis, size in enumerate(tensor.shape)
    }
    if all(size != 1 or axis in frozen for axis, size in sizes.items()):
        return export(frozen)
    try:
        traced = export(frozen)
        if not internals.broadcasts_a_symbol(traced.program):
            return traced
    except RuntimeError as error:
        if not is_about_broadcasting(error):
            raise
    return export({axis for axis, size in sizes.items() if size == 1 or axis in frozen})


def trace(
    model: torch.nn.Module,
    example: Arguments,
    autocast: torch.dtype | None,
    frozen: Frozen = (),
    *,
    functional: bool,
    rewrites: bool = True,
) -> Trace:
    """Export with each size dynamic but the `frozen` (input, axis). The model stays as it is.

    With `functional`, PyTorch decomposes what has no lowering, and rewrites what works in
    place. It cannot where tensors disagree, and then the importer's simpler rewriting has to do.
    A trace that is only compared does without `rewrites`.
    """

    def export(axes: Frozen) -> Trace:
        return _export(model, example, autocast, axes, functional=functional)

    _require_weights(model)
    try:
        traced = _export_unstretched(export, example, frozen)
        # That takes as long as the export, and the importer can rewrite temporaries.
        mutates = internals.mutates(traced.program, counts_temporaries=autocast is not None)
        if functional and rewrites and not traced.refusals and mutates:
            with internals.silence_logs(), internals.trace_autocast(autocast), torch.no_grad():
                program = internals.functionalize(traced.program)
            return traced._replace(program=program, spelled_out=autocast, original=traced.program)
    except Exception as error:
        raise QDQError(f"torch.export cannot export the model: {error}") from error
    return traced
