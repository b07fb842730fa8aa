"""Questions about an exported program."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.utils._pytree as pytree
from torch.export import ExportedProgram

from qdq._torch.trees import get_tensors

Shapes = Sequence[Sequence[int]]

# These broadcast too, though they are not tagged as pointwise.
_STRETCHING = ("expand", "masked_fill", "where", "copy", "broadcast_to", "addmm", "baddbmm")
# What a size's expression raises where it has no value, as for the remainder of a negative size.
_UNDEFINED = (ZeroDivisionError, AssertionError)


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


def _get_inputs(program: ExportedProgram) -> list[torch.fx.Node]:
    inputs = set(program.graph_signature.user_inputs)
    return [
        node
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in inputs and isinstance(node.meta["val"], torch.Tensor)
    ]


def get_axes(program: ExportedProgram) -> list[list[Any]]:
    """Return the sizes of each input tensor: integers, or expressions where they may vary."""
    return [list(map(_get_expression, node.meta["val"].shape)) for node in _get_inputs(program)]


def _get_expression(size: Any) -> Any:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else size.node.expr


def _get_environment(program: ExportedProgram) -> Any:
    """What the export learned about sizes, or None if all are fixed."""
    sizes = (size for node in _get_inputs(program) for size in node.meta["val"].shape)
    return next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)


def _pair_sizes(program: ExportedProgram, shapes: Shapes) -> list[tuple[Any, int]]:
    return [
        pair
        for axes, shape in zip(get_axes(program), shapes, strict=True)
        for pair in zip(axes, shape, strict=True)
    ]


def bind_symbols(program: ExportedProgram, shapes: Shapes) -> dict[Any, Any]:
    import sympy  # type: ignore[import-untyped]

    pairs = _pair_sizes(program, shapes)
    return {axis: sympy.Integer(size) for axis, size in pairs if isinstance(axis, sympy.Symbol)}


def _evaluate(size: Any, values: dict[Any, Any]) -> Any:
    return size if isinstance(size, int) else size.xreplace(values)


def list_assumptions(program: ExportedProgram) -> list[Any]:
    """What the export assumed of the inputs' symbols, but that none is 0."""
    import sympy

    if (environment := _get_environment(program)) is None:
        return []
    assumed = [environment.replace(guard.expr) for guard in environment.guards]
    assumed += [sympy.Ne(size, 1, evaluate=False) for size in _get_unsqueezed_sizes(program)]
    symbols = [x for each in get_axes(program) for x in each if isinstance(x, sympy.Symbol)]
    for symbol in dict.fromkeys(symbols):
        limits = environment.var_to_range[symbol]
        if limits.lower > 0:
            assumed.append(sympy.Ge(symbol, limits.lower, evaluate=False))
        if isinstance(limits.upper, sympy.Integer):
            assumed.append(sympy.Le(symbol, limits.upper, evaluate=False))
    return [each for each in assumed if each.free_symbols <= set(symbols) and each != sympy.true]


def holds(assumption: Any, values: Mapping[Any, Any]) -> bool:
    try:
        return bool(assumption.xreplace(values) != False)  # noqa: E712, SymPy's
    except _UNDEFINED:
        return False


def holds_above_one(assumption: Any) -> bool:
    """Whether it is sure to hold if no size is 0 or 1."""
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    ranges = dict.fromkeys(assumption.free_symbols, ValueRanges(2, 2**31))
    return bool(bound_sympy(assumption, ranges).lower)


def meets_guards(program: ExportedProgram, shapes: Shapes) -> bool:
    """Whether inputs of these shapes meet all that the export assumed, but that none is empty."""
    values = bind_symbols(program, shapes)
    try:
        fits = all(_evaluate(axis, values) == size for axis, size in _pair_sizes(program, shapes))
    except _UNDEFINED:
        return False
    return fits and all(holds(each, values) for each in list_assumptions(program))


def run_unchecked(program: ExportedProgram, inputs: Sequence[Any]) -> list[Any]:
    """Return the flat results for the flat `inputs`, whatever the export assumed of them."""
    stored, given = {**program.state_dict, **program.constants}, iter(inputs)
    specs = program.graph_signature.input_specs
    return list(
        program.graph_module(*(stored[s.target] if s.target else next(given) for s in specs))
    )


def accepts(program: ExportedProgram, shapes: Shapes) -> bool:
    """Whether inputs of these shapes meet all that the export assumed."""
    return 0 not in bind_symbols(program, shapes).values() and meets_guards(program, shapes)


def predict_shapes(program: ExportedProgram, shapes: Shapes) -> list[list[int]] | None:
    """Return the shapes of the results, or None if one is no tensor or a size breaks down."""
    values = bind_symbols(program, shapes)

    def evaluate(tensor: torch.Tensor) -> list[int]:
        return [int(_evaluate(_get_expression(size), values)) for size in tensor.shape]

    nodes = {node.name: node.meta.get("val") for node in program.graph.nodes}
    results: list[Any] = [
        nodes[name] for name in program.graph_signature.user_outputs if name in nodes
    ]
    try:
        if any(size < 0 for each in get_tensors(nodes) for size in evaluate(each)):
            return None
        return list(map(evaluate, results)) if all(map(torch.is_tensor, results)) else None
    except (*_UNDEFINED, TypeError):
        return None


def find_unread_inputs(program: ExportedProgram) -> set[int]:
    """The numbers of the input tensors of which neither values nor sizes matter."""
    import sympy

    axes, environment = get_axes(program), _get_environment(program)
    sizes = [size for each in axes for size in each if not isinstance(size, int)]
    guards = environment.guards if environment else ()
    guarded = {symbol for guard in guards for symbol in guard.expr.free_symbols}

    def is_free(size: Any) -> bool:
        shares = sum(size in other.free_symbols for other in sizes)
        return isinstance(size, sympy.Symbol) and size not in guarded and shares == 1

    return {
        number
        for number, node in enumerate(_get_inputs(program))
        if not node.users and all(map(is_free, axes[number]))
    }


def describe_computation(program: ExportedProgram) -> object:
    """Equal for programs that differ only in the order of inputs, or in inputs that are unread."""
    numbers: dict[torch.fx.Node, int] = {}
    constants = program.graph_signature.inputs_to_lifted_tensor_constants

    def refer(node: torch.fx.Node) -> object:
        value = node.meta.get("val")
        if isinstance(value, torch.SymInt):
            return str(value)
        if node.name in constants and node.graph is program.graph:
            tensor: Any = program.constants[constants[node.name]]
            is_literal = "lifted_tensor" in constants[node.name] and not tensor.is_meta
            return tensor.tolist() if is_literal else id(tensor)
        return numbers.get(node, node.name), str(getattr(value, "shape", ""))

    steps = []
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if node.op != "placeholder" and not isinstance(node.meta.get("val"), torch.SymInt):
                numbers[node] = len(numbers)
                operands = torch.fx.node.map_arg((node.args, node.kwargs), refer)  # type: ignore[arg-type]
                steps.append((node.target, repr(operands)))
    environment = _get_environment(program)
    guards = {guard.expr for guard in environment.guards} if environment else set()
    return steps, guards, program.call_spec.out_spec


def broadcasts_a_symbol(program: ExportedProgram) -> bool:
    """Whether an operator stretches a dynamic size of 1, which generated code never does."""

    def hint(size: Any) -> Any:
        """The size in the example, without the guard that reading it would add."""
        return size.node.hint if isinstance(size, torch.SymInt) else size

    for node in _get_calls(program):
        result = node.meta.get("val")
        is_pointwise = torch.Tag.pointwise in node.target.tags
        if torch.is_tensor(result) and (
            is_pointwise or node.target.__name__.startswith(_STRETCHING)
        ):
            for tensor in get_tensors([each.meta.get("val") for each in node.all_input_nodes]):
                for size, stretched in zip(tensor.shape[::-1], result.shape[::-1], strict=False):
                    if isinstance(size, torch.SymInt) and hint(size) == 1 != hint(stretched):
                        return True
    return False
