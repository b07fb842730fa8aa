"""Most uses of PyTorch's private APIs, which is why pyproject.toml bounds its version."""

import collections
import contextlib
import copy
import json
import pkgutil
import re
from collections.abc import Callable, Container, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast
from unittest import mock

import torch
import torch.utils._pytree as pytree
from torch.export import ExportedProgram
from torch.utils._pytree import TreeSpec

from qdq.errors import QDQError

__all__ = [
    "Refusal",
    "TreeSpec",
    "accepts",
    "assume",
    "break_graph",
    "constant_when_compiled",
    "export",
    "functionalize",
    "get_axes",
    "get_dtype",
    "get_raw_stream",
    "get_scalar_type",
    "get_tensors",
    "get_version",
    "is_batch_norm",
    "is_in_backward",
    "is_sharded",
    "keep_attributes",
    "load_tree",
    "map_tensors",
    "may_hook_saved_tensors",
    "mutates",
    "name_graph_weights",
    "never_compile_alone",
    "parse_device",
    "recover_calls",
    "serialize",
    "share_members",
    "size_oblivious",
    "trace_autocast",
    "unwrap",
    "wrap_checkpointed_functions",
]

Function = TypeVar("Function", bound=Callable[..., Any])
Shapes = Sequence[Sequence[int]]


class Refusal(NamedTuple):
    """A call that PyTorch would not trace, of an operator such as `aten.add`."""

    name: str
    message: str
    spans_devices: bool


def get_tensors(tree: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, function, tree)


def _get_calls(program: ExportedProgram) -> Iterator[Any]:
    return (
        node
        for module in program.graph_module.modules()
        if isinstance(module, torch.fx.GraphModule)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
    )


def _changes_a_temporary(call: Any) -> bool:
    """Whether `call` is as in a residual network, where nothing else sees the tensor."""

    def name(node: Any) -> str:
        return str(getattr(node.target, "_opname", ""))

    tensor = call.args[0]
    return (
        name(call) in ("add_", "relu_", "hardtanh_")
        and name(tensor) in ("add", "add_", "batch_norm", "conv2d", "linear")
        and len(tensor.users) == 1
    )


def mutates(program: ExportedProgram, *, counts_temporaries: bool) -> bool:
    calls = [call for call in _get_calls(program) if call.target._schema.is_mutable]
    return bool(calls) if counts_temporaries else not all(map(_changes_a_temporary, calls))


def _get_unsqueezed_sizes(program: ExportedProgram) -> Iterator[Any]:
    """Export takes these not to be 1, but states no guard for that."""
    for call in _get_calls(program):
        if call.target.overloadpacket is torch.ops.aten.squeeze:
            shape = call.args[0].meta["val"].shape
            axes = pytree.tree_leaves(call.args[1:]) or range(len(shape))
            yield from (shape[a].node.expr for a in axes if shape and not isinstance(shape[a], int))


@contextlib.contextmanager
def recover_calls(recover: Callable[[Any, Any, Any], Any]) -> Iterator[list[Refusal]]:
    """While tracing, ask `recover(operator, args, kwargs)` for the result of a call that raises.

    The graph holds the call as it was made. If the answer is None, the error stands.
    Yields the list of the calls that were recovered.
    """
    from torch.fx.experimental import proxy_tensor

    original = proxy_tensor.proxy_call
    refusals = []

    def call(mode: Any, operator: Any, pre_dispatch: bool, args: Any, kwargs: Any) -> Any:
        try:
            return original(mode, operator, pre_dispatch, args, kwargs)
        except Exception as error:
            node = next(iter(reversed(mode.tracer.graph.nodes)))
            is_recorded = node.target is operator and "val" not in node.meta
            result = recover(operator, args, kwargs) if is_recorded else None
            if result is None:
                raise
            name = operator._schema.name.replace("aten::", "aten.")
            devices = {tensor.device for tensor in get_tensors((args, kwargs))}
            refusals.append(Refusal(name, str(error), spans_devices=len(devices) > 1))
            proxy = mode.tracer.proxy(node)
            return proxy_tensor.track_tensor_tree(result, proxy, constant=None, tracer=mode.tracer)

    with mock.patch.object(proxy_tensor, "proxy_call", call):
        yield refusals


@contextlib.contextmanager
def trace_autocast(dtype: torch.dtype | None) -> Iterator[None]:
    """Set autocast on every device. That of CUDA works without a GPU, as a trace needs none."""
    with (
        mock.patch.object(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
        mock.patch.object(torch.cuda, "is_bf16_supported", lambda *args, **kwargs: True),
        torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False),
        torch.autocast("cuda", dtype, enabled=dtype is not None),
    ):
        yield


@contextlib.contextmanager
def keep_attributes(module: torch.nn.Module) -> Iterator[None]:
    """Take back what a trace assigns, or state that is made on the first call would be fake."""
    tables: list[Any] = [
        vars(module),
        module._parameters,
        module._buffers,
        module._modules,
        module._non_persistent_buffers_set,
    ]
    copies = [copy.copy(table) for table in tables]
    try:
        yield
    finally:
        for table, saved in zip(tables, copies, strict=True):
            # Those of a TorchScript module are views that cannot change.
            if isinstance(table, dict | set):
                table.clear()
                table.update(saved)


def share_members(module: torch.nn.Module, source: torch.nn.Module) -> None:
    """Give `module` the very tables of children and tensors that `source` has."""
    for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
        vars(module)[name] = vars(source)[name]


def assume(condition: bool) -> None:
    """Tell a trace something about sizes, which the compiled model then checks."""
    torch._check(condition)


def size_oblivious() -> Any:
    """Without this, a size that is 1 in the example stays 1."""
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def export(
    model: torch.nn.Module, args: Any, kwargs: Any, frozen: Container[tuple[int, int]] = ()
) -> ExportedProgram:
    """Export with each size dynamic but the `frozen` (input, axis)."""
    from qdq import _export_patches

    shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for number, tensor in enumerate(get_tensors((args, kwargs))):
        axes = [axis for axis in range(tensor.dim()) if (number, axis) not in frozen]
        shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    with size_oblivious(), _export_patches.while_tracing():
        return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)


def functionalize(program: ExportedProgram) -> ExportedProgram:
    """Return the program with nothing in place, and with the casts of autocast spelled out."""
    with size_oblivious():
        functional: ExportedProgram = program.run_decompositions({})
    return functional


def get_axes(program: ExportedProgram) -> list[list[Any]]:
    """Return the sizes of each input tensor: integers, or symbols where they may vary."""
    inputs = set(program.graph_signature.user_inputs)
    return [
        list(node.meta["val"].shape)
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in inputs and isinstance(node.meta["val"], torch.Tensor)
    ]


def accepts(program: ExportedProgram, shapes: Shapes) -> bool:
    """Return whether inputs of these shapes meet all that the export assumed."""
    import sympy  # type: ignore[import-untyped]

    pairs = [
        pair
        for axes, shape in zip(get_axes(program), shapes, strict=True)
        for pair in zip(axes, shape, strict=True)
    ]
    symbolic = [(axis.node, size) for axis, size in pairs if isinstance(axis, torch.SymInt)]
    if any(isinstance(axis, int) and axis != size for axis, size in pairs):
        return False
    if not symbolic:
        return True
    environment: Any = symbolic[0][0].shape_env
    values = {node.expr: sympy.Integer(size) for node, size in symbolic if node.expr.is_Symbol}
    return (
        all(node.expr.xreplace(values) == size for node, size in symbolic)
        and all(size.xreplace(values) != 1 for size in _get_unsqueezed_sizes(program))
        and all(size in environment.var_to_range[symbol] for symbol, size in values.items())
        and all(
            environment.replace(guard.expr).xreplace(values) != False  # noqa: E712, a SymPy value
            for guard in environment.guards
        )
    )


def _walk(tree: TreeSpec) -> Iterator[TreeSpec]:
    yield tree
    for child in tree.children():
        yield from _walk(child)


def _register_named_tuple(kind: type, name: str) -> None:
    if kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(kind, serialized_type_name=name)


def _name_return_type(kind: Any) -> None:
    """PyTorch registers what `sort` and its kin return, but without a name to save."""
    if getattr(kind, "__module__", None) == "torch.return_types":
        name = f"torch.return_types.{kind.__name__}"
        known = pytree.SUPPORTED_SERIALIZED_TYPES[kind]
        pytree.SUPPORTED_SERIALIZED_TYPES[kind] = known._replace(serialized_type_name=name)
        pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = kind


def serialize(program: ExportedProgram) -> Any:
    """Return the graph in the JSON schema of a .pt2, without copying any weight."""
    from qdq import _export_patches

    for tree in (program.call_spec.in_spec, program.call_spec.out_spec):
        for node in _walk(tree):
            _name_return_type(node.type)
            if node.type is collections.namedtuple:
                kind = node.context
                _register_named_tuple(kind, f"{kind.__module__}.{kind.__qualname__}")
    return _export_patches.serialize(program)


def _import_types(node: dict[str, Any]) -> None:
    """Import the modules that define a tree's classes, which registers them with PyTorch."""
    is_named_tuple = node["type"] == "collections.namedtuple"
    name = node["context"] if is_named_tuple else node["type"]
    if name is not None and name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            kind = pkgutil.resolve_name(name)
            _name_return_type(kind)
            if is_named_tuple:
                _register_named_tuple(kind, name)
        if name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            raise QDQError(f"the model takes or returns a '{name}', which cannot be imported")
    for child in node["children_spec"]:
        _import_types(child)


def load_tree(text: str) -> TreeSpec:
    _import_types(json.loads(text)[1])
    return pytree.treespec_loads(text)


def get_dtype(scalar_type: int) -> torch.dtype:
    """Return the dtype that the export schema numbers so."""
    from torch._export.serde.serialize import deserialize_scalar_type

    return deserialize_scalar_type(scalar_type)  # type: ignore[arg-type]


def get_scalar_type(dtype: torch.dtype) -> int:
    """The reverse of `get_dtype`."""
    from torch._export.serde.serialize import _TORCH_TO_SERIALIZE_DTYPE

    return int(_TORCH_TO_SERIALIZE_DTYPE[dtype])


def break_graph(function: Function) -> Function:
    """`torch.compiler.disable`, without the seconds that it takes to import."""
    return cast(Function, torch._compile._disable_dynamo(function))


def constant_when_compiled(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def never_compile_alone(function: Function) -> Function:
    """Let `torch.compile` inline `function`, but not compile it for each eager call."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def get_version(tensor: torch.Tensor) -> int | None:
    """Return how often `tensor` was changed in place, where PyTorch counts that."""
    return None if torch.compiler.is_compiling() or tensor.is_inference() else tensor._version


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def may_hook_saved_tensors() -> bool:
    """Whether autograd records, and no hooks are set that inner ones would displace."""
    autograd: Any = torch._C._autograd
    return bool(
        torch.is_grad_enabled()
        and autograd._saved_tensors_hooks_is_enabled()
        and autograd._top_saved_tensors_default_hooks(True) is None
    )


def is_batch_norm(module: torch.nn.Module) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._BatchNorm)


def is_sharded(model: torch.nn.Module) -> bool:
    return any(hasattr(module, "_get_fsdp_state") for module in model.modules())


def unwrap(model: torch.nn.Module) -> torch.nn.Module:
    """Return the module inside the wrappers for parallelism and of `torch.compile`."""
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)


def wrap_checkpointed_functions(wrap: Callable[[Any], Any]) -> None:
    """From now on, `torch.utils.checkpoint` runs `wrap(function)`. It has no hook for that."""
    from torch.utils import checkpoint

    original: Any = checkpoint._checkpoint_impl

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        return original(wrap(function), *args, **kwargs)

    checkpoint._checkpoint_impl = call


def get_raw_stream(ordinal: int) -> int:
    """The current `CUstream`. The public way takes several microseconds."""
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return torch._C._cuda_getCurrentRawStream(ordinal)


def parse_device(*args: Any, **kwargs: Any) -> torch.device | None:
    """The device among the arguments of `Module.to`."""
    device: torch.device | None = torch._C._nn._parse_to(*args, **kwargs)[0]
    return device


def name_graph_weights(module: torch.fx.GraphModule) -> dict[int, str]:
    """Name the parameters and buffers among the arguments of a graph that Dynamo captured."""
    names: dict[int, str] = {}
    for place, node in enumerate(module.graph.find_nodes(op="placeholder")):
        example, source = node.meta["example_value"], getattr(node, "_dynamo_source", None)
        members = re.findall(
            r"\._(modules|parameters|buffers)\['(.*?)'\]", getattr(source, "name", "")
        )
        is_member = bool(members) and members[-1][0] != "modules"
        if isinstance(example, torch.nn.Parameter) or (is_member and torch.is_tensor(example)):
            name = ".".join(part for _, part in members)
            names[place] = name if is_member and name not in names.values() else node.name
    return names
