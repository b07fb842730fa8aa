"""From an exported program with quantizers to an ONNX model."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import onnx_ir as ir
import torch
from onnxscript import opset21 as op
from torch.export import ExportedProgram
from torch.fx import Node

from qdq import _torch as internals
from qdq._formats import describe
from qdq._onnx import quantizers
from qdq._onnx.guards import add_checks
from qdq._onnx.rewrites import expose_integer_products
from qdq.errors import QDQError

_OPSET = 21

# Builds the rounded form of an f32 value.
_Builder = Callable[[Any], Any]


class _Constants:
    """The values of the nodes that depend on no input."""

    def __init__(self, program: ExportedProgram) -> None:
        signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
        self._stored = {s.arg.name: stored[s.target] for s in signature.input_specs if s.target}
        self._known: set[Node] = set()
        for node in program.graph.nodes:
            if node.name in self._stored or (
                node.op == "call_function" and self._known.issuperset(node.all_input_nodes)
            ):
                self._known.add(node)

    def __contains__(self, node: Node) -> bool:
        return node in self._known

    def evaluate(self, node: Any) -> Any:
        if node.op == "placeholder":
            return self._stored[node.name].detach()
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self.evaluate)
        return node.target(*args, **kwargs)


def _refuse(node: Node, cause: str) -> NoReturn:
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path]
    raise QDQError(f"cannot export the quantizer{f' in {paths[-1]!r}' if paths else ''}: {cause}")


def _find_format(node: Any) -> str:
    names = [each.name for each in node.target._schema.arguments]
    format = describe(node.args[names.index("format")]).name if "format" in names else node.target
    if format not in quantizers.CODE_TYPES:
        known = ", ".join(quantizers.CODE_TYPES)
        _refuse(node, f"ONNX opset {_OPSET} lacks the format '{format}'; it has {known}")
    return str(format)


def _measure_block(weight: torch.Tensor, block: list[int] | None) -> list[int]:
    pairs = zip(weight.shape, block or [-1] * weight.dim(), strict=True)
    return [length if 0 < length < size else size for size, length in pairs]


def _plan_weight(node: Any, format: str, constants: _Constants) -> _Builder:
    weight = constants.evaluate(node.args[0])
    if not weight.isfinite().all():
        _refuse(node, "its weight holds NaN or infinity")
    has_blocks = node.target is torch.ops.qdq.fake_quant_blocks.default
    if has_blocks or node.target is torch.ops.qdq.fake_quant.default:
        scale = constants.evaluate(node.args[1]).float()
        scale = scale.reshape(scale.shape or [1] * weight.dim())
        zero_point = constants.evaluate(node.args[2]) if node.args[2] else torch.zeros_like(scale)
        lengths = [size // n for size, n in zip(weight.shape, scale.shape, strict=True)]
        lengths = _measure_block(weight, node.args[4]) if has_blocks else lengths
        params = scale, zero_point.reshape(scale.shape).int()
    else:
        lengths = _measure_block(weight, node.args[2])
        params = quantizers.choose_in_blocks(weight, format, lengths, node.args[3])
    return lambda x: quantizers.build_weight(weight, *params, format, lengths)


def _plan(node: Any, constants: _Constants) -> _Builder:
    format = _find_format(node)
    if node in constants:
        return _plan_weight(node, format, constants)
    if node.target is not torch.ops.qdq.fake_quant.default:
        _refuse(node, f"ONNX cannot choose the scales of '{format}' for groups of an activation")
    _, scale, zero_point, _ = node.args
    if scale in constants:
        value = constants.evaluate(scale)
        if value.numel() != 1:
            _refuse(node, "a calibrated activation has to have one scale")
        offset = constants.evaluate(zero_point) if zero_point else torch.zeros(())
        return functools.partial(
            quantizers.build_static, scale=value, zero_point=offset, format=format
        )
    chosen = scale.args[0]
    is_chosen = getattr(chosen, "target", None) is torch.ops.qdq.choose_params.default
    if not is_chosen or not describe(format).is_integer:
        _refuse(node, f"ONNX cannot choose the scale of '{format}' at run time; calibrate it")
    _, axes, _, symmetric = chosen.args
    return lambda x: quantizers.build_dynamic(x, axes, format, symmetric)


def _is_quantizer(node: Node) -> bool:
    helpers = torch.ops.qdq.choose_params.default, torch.ops.qdq.rotate.default
    return getattr(node.target, "namespace", None) == "qdq" and node.target not in helpers


def _inline_regions(program: ExportedProgram) -> ExportedProgram:
    """Code under `autocast` or `no_grad` is traced as a graph of its own."""
    _, *regions = program.graph_module.modules()
    if not any(_is_quantizer(node) for region in regions for node in region.graph.nodes):
        return program
    try:
        return internals.functionalize(program)
    except Exception as error:
        raise QDQError(f"torch.export cannot inline a region of the model: {error}") from error


def _mark_quantizers(program: ExportedProgram) -> dict[str, _Builder]:
    """Leave a named marker in the place of each, since a translation sees no values."""
    constants = _Constants(program)
    builders = {node: _plan(node, constants) for node in program.graph.nodes if _is_quantizer(node)}
    for node in builders:
        node.target, node.args = torch.ops.qdq.name_call.default, (node.args[0], node.name)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()
    return {node.name: builder for node, builder in builders.items()}


def translate(program: ExportedProgram, conditions: Sequence[Any]) -> torch.onnx.ONNXProgram:
    """The file checks `conditions` on the sizes of its inputs."""
    axes = internals.get_axes(program)
    # With an example, PyTorch writes guards, which fail for a `forward` that takes `**kwargs`.
    program.example_inputs = None
    program = _inline_regions(program)
    builders = _mark_quantizers(program)

    def build(x: Any, name: str) -> Any:
        if x.dtype == ir.DataType.FLOAT:
            return builders[name](x)
        return op.Cast(builders[name](op.Cast(x, to=ir.DataType.FLOAT)), to=x.dtype)

    count = len(program.graph_signature.user_outputs)
    try:
        with internals.size_oblivious(), internals.silence_logs(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            translated = torch.onnx.export(
                program,
                opset_version=_OPSET,
                output_names=[f"output{index}" for index in range(count)],
                custom_translation_table={
                    torch.ops.qdq.name_call.default: build,
                    torch.ops.qdq.rotate.default: quantizers.build_rotation,
                },
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise QDQError(f"torch.onnx cannot export the model: {error.__cause__ or error}") from error
    assert translated is not None
    add_checks(translated.model.graph, axes, conditions)
    expose_integer_products(translated.model)
    return translated
