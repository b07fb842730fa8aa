"""Makes an ONNX file fail on sizes for which the model would do something else."""

import collections
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram

from qdq import _torch as internals
from qdq._tensors import Arguments
from qdq.errors import QDQError

# By the name of SymPy's class. Sizes are doubles, which serve fractions of them too.
_OPERATORS = {
    "Add": "Add",
    "And": "And",
    "CeilToInt": "Ceil",
    "Equality": "Equal",
    "FloatPow": "Pow",
    "FloatTrueDiv": "Div",
    "FloorToInt": "Floor",
    "GreaterThan": "GreaterOrEqual",
    "IntTrueDiv": "Div",
    "LessThan": "LessOrEqual",
    "Max": "Max",
    "Min": "Min",
    "Mul": "Mul",
    "Not": "Not",
    "OpaqueUnaryFn_sqrt": "Sqrt",
    "Or": "Or",
    "Pow": "Pow",
    "PowByNatural": "Pow",
    "RoundToInt": "Round",
    "StrictGreaterThan": "Greater",
    "StrictLessThan": "Less",
    "ToFloat": "Identity",
}


def _agree(program: ExportedProgram, expected: Any, example: Arguments) -> bool:
    try:
        actual = internals.run_unchecked(program, internals.get_leaves(example))
        torch.testing.assert_close(*map(internals.get_tensors, (actual, expected)), equal_nan=True)
    except Exception:
        return False
    return True


def list_conditions(
    program: ExportedProgram, example: Arguments, run: Callable[[Arguments], Any]
) -> list[Any]:
    """Return what the sizes have to meet. `run` calls the model.

    PyTorch also assumes that sizes are not 0 or 1 where it only chooses a layout. Such an
    assumption is left out if the program gives the model's result without it.
    """
    axes, assumed = internals.get_axes(program), internals.list_assumptions(program)
    sizes = internals.bind_symbols(program, [each.shape for each in internals.get_tensors(example)])
    assumed += [sympy.Ge(symbol, 1, evaluate=False) for symbol in sizes]

    def shorten(values: Mapping[Any, Any]) -> Arguments:
        shapes = iter([int(sympy.sympify(n).xreplace(values)) for n in each] for each in axes)
        short: Arguments = internals.map_tensors(
            lambda x: x[tuple(map(slice, next(shapes)))].clone(), example
        )
        return short

    # Axes of the same position and length likely mean the same.
    groups = collections.defaultdict(list)
    for axis, symbol in (pair for each in axes for pair in enumerate(each) if pair[1] in sizes):
        groups[axis, sizes[symbol]].append(symbol)
    choices = [each for count in (1, 2) for each in itertools.combinations(groups.values(), count)]
    harmless: set[Any] = set()
    needed: set[Any] = set()
    for length, chosen in itertools.product(map(sympy.Integer, (1, 0)), choices):
        values = sizes | dict.fromkeys(itertools.chain(*chosen), length)
        if broken := {each for each in assumed if not internals.holds(each, values)}:
            try:
                expected = run(shorten(values))
            except Exception:
                continue
            (harmless if _agree(program, expected, shorten(values)) else needed).update(broken)
    harmless = set(filter(internals.holds_above_one, harmless - needed))
    return [each for each in dict.fromkeys(assumed) if each not in harmless]


class _Checker:
    """Appends nodes that compute on the sizes of the inputs."""

    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self.known: dict[Any, ir.Value] = {}

    def add(self, op_type: str, *inputs: Any, name: str | None = None, **options: Any) -> ir.Value:
        values = [
            self.add("Constant", value=ir.tensor(each)) if isinstance(each, np.ndarray) else each
            for each in inputs
        ]
        self._graph.append(node := ir.node(op_type, values, options, name=name))
        return node.outputs[0]

    def _apply(self, function: str, operands: Sequence[ir.Value]) -> ir.Value:
        if function == "Unequality":
            return self.add("Not", self.add("Equal", *operands))
        if function in ("FloorDiv", "CleanDiv"):
            return self.add("Floor", self.add("Div", *operands))
        if function in ("Mod", "PythonMod"):
            whole = self.add("Mul", self._apply("FloorDiv", operands), operands[1])
            return self.add("Sub", operands[0], whole)
        if function == "TruncToInt":
            whole = self.add("Cast", *operands, to=int(ir.DataType.INT64))
            return self.add("Cast", whole, to=int(ir.DataType.DOUBLE))
        if function not in _OPERATORS:
            raise QDQError(f"the model branches on a size with {function}, which ONNX cannot check")
        add = functools.partial(self.add, _OPERATORS[function])
        return functools.reduce(add, operands) if len(operands) > 1 else add(*operands)

    def compute(self, expression: Any) -> ir.Value:
        if expression not in self.known:
            self.known[expression] = (
                self.add("Constant", value=ir.tensor(np.array(float(expression))))
                if expression.is_Number
                else self._apply(type(expression).__name__, [*map(self.compute, expression.args)])
            )
        return self.known[expression]

    def require(self, condition: Any, text: str) -> ir.Value:
        """Gives 0. ONNX has no assertion, but a runtime names a node that reads out of bounds."""
        index = self.add(
            "Cast", self.add("Not", self.compute(condition)), to=int(ir.DataType.INT64)
        )
        return self.add("Gather", np.zeros(1, np.int64), index, name=f"the model needs {text}")


def add_checks(graph: ir.Graph, axes: Sequence[Sequence[Any]], conditions: Sequence[Any]) -> None:
    """`axes` has the sizes of each input, of which a runtime checks only the numbers."""
    checker, conditions, names = _Checker(graph), list(conditions), {}
    for tensor, sizes in zip(graph.inputs, axes, strict=True):
        shape = checker.add("Cast", checker.add("Shape", tensor), to=int(ir.DataType.DOUBLE))
        for axis, size in enumerate(sizes):
            if isinstance(size, int):
                continue
            own = sympy.Symbol(f"{tensor.name}.size({axis})")
            checker.known[own] = checker.add("Gather", shape, np.array(axis, np.int64))
            if size.is_Symbol and size not in names:
                names[size], checker.known[size] = own, checker.known[own]
            else:
                conditions.append(sympy.Eq(own, size, evaluate=False))
    if not conditions:
        return
    zeros = [checker.require(each, str(each.xreplace(names))) for each in conditions]
    zero = functools.reduce(functools.partial(checker.add, "Add"), zeros)
    for number, output in enumerate(graph.outputs):
        shape = checker.add("Add", checker.add("Shape", output), zero)
        checked = checker.add("Reshape", output, shape, allowzero=1)
        checked.type, checked.shape = output.type, output.shape
        checked.name, output.name = output.name, f"unchecked_{output.name}"
        graph.outputs[number] = checked
