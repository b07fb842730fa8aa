"""ONNX Runtime's int8 set-ups."""

import itertools
import logging
from pathlib import Path
from typing import Any

import harness
import numpy as np
import onnx
import onnxruntime
import torch
import workload
from torch import Tensor
from workload import Batch, Data, Model, Predict

_INPUTS = ("x", "mask")
_AXES = ("batch", "length")
# The transformer optimizer's name for each architecture. Qwen3's fusions are those of a Llama.
_FUSIONS = {"distilbert": "bert", "vit": "vit", "gpt2": "gpt2", "llama": "qwen3"}


def _name_inputs(batch: Batch) -> dict[str, Any]:
    return {name: x.numpy() for name, x in zip(_INPUTS, batch, strict=False)}


class _Calibration:
    def __init__(self, data: Data) -> None:
        self._batches = map(_name_inputs, data.calibration)

    def get_next(self) -> dict[str, Any] | None:
        return next(self._batches, None)


class _FusedAttention(torch.autograd.Function):
    """Exports as ORT's own operator, since its optimizer misses most of today's models."""

    @staticmethod
    def forward(_: Any, heads: int, query: Tensor, *others: Tensor) -> Tensor:
        """Only the shape matters to the trace."""
        return query.clone()

    @staticmethod
    def symbolic(graph: Any, heads: int, query: Any, key: Any, value: Any, *mask: Any) -> Any:
        absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
        inputs = [query, key, value, *((absent, absent, *mask) if mask else ())]
        out = graph.op("com.microsoft::MultiHeadAttention", *inputs, num_heads_i=heads)
        return out.setType(query.type())


def _attend(_: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    """An attention function of transformers, for the usual scale."""
    heads, width = query.shape[1], query.shape[3]
    if (copies := int(heads // key.shape[1])) > 1:
        key, value = (x.unsqueeze(2).expand(-1, -1, copies, -1, -1) for x in (key, value))
        key, value = key.flatten(1, 2), value.flatten(1, 2)
    inputs = [x.transpose(1, 2).flatten(2) for x in (query, key, value)]
    apply: Any = _FusedAttention.apply
    out = apply(int(heads), *inputs, *([] if mask is None else [mask]))
    return out.reshape(*out.shape[:2], heads, width), None


def _export(model: Model, data: Data, folder: Path) -> None:
    """Write the float model as exported, and optimized."""
    import transformers
    from onnxruntime.quantization import quant_pre_process
    from onnxruntime.quantization.onnx_model import ONNXModel
    from onnxruntime.transformers import optimizer

    plain, fused = folder / "plain.onnx", folder / "fused.onnx"
    transformers.AttentionInterface.register("ort", _attend)
    transformers.AttentionMaskInterface.register("ort", transformers.masking_utils.eager_mask)
    attention = "eager" if model.is_ragged or model in workload.CONVOLUTIONAL else "ort"
    module, example = workload.Logits(model, attn_implementation=attention), data.held_out[-1]
    names, axes = _INPUTS[: len(example)], _AXES[:1] if model.takes_images else _AXES
    with torch.no_grad():
        torch.onnx.export(
            module,
            tuple(x[-2:] for x in example),
            plain,
            input_names=list(names),
            output_names=["logits"],
            dynamic_axes={name: dict(enumerate(axes)) for name in names},
            opset_version=17,
            dynamo=False,
        )
    config = module.model.config
    if fusions := _FUSIONS.get(config.model_type):
        sizes = config.num_attention_heads, config.hidden_size
        graph = ONNXModel(optimizer.optimize_model(str(plain), fusions, *sizes).model)
        # As dynamic quantization does by itself: only a MatMul fuses with float outputs.
        graph.replace_gemm_with_matmul()
        graph.clean_initializers()
        onnx.save(graph.model, fused)
    else:
        quant_pre_process(plain, fused, skip_symbolic_shape=True)


def _load_with_types(path: Path) -> Any:
    """Static quantization skips a tensor of unknown type, as are all after a fused operator."""
    model = onnx.load(path)
    operands = {node.input[0] for node in model.graph.node if node.op_type == "MatMul"}
    for name in sorted(operands - {each.name for each in model.graph.value_info}):
        info = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        model.graph.value_info.append(info)
    return model


def prepare(model: Model, data: Data, setup: str, folder: Path) -> None:
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    source = harness.make_once(
        folder.parent / "ort-float",
        f"{workload.get_key(model)}, {harness.list_versions('onnxruntime')}",
        lambda folder: _export(model, data, folder),
    )
    paths, types = (source / "fused.onnx", folder / "model.onnx"), quantization.QuantType
    extra: dict[str, Any] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    options: dict[str, Any] = {"per_channel": True, "extra_options": extra}
    if setup == "static-defaults":
        quantization.quantize_static(source / "plain.onnx", paths[1], _Calibration(data))
    elif setup.startswith("static"):
        if model not in workload.CONVOLUTIONAL:
            # Only the products' inputs: quantizing more is slower, and far less accurate.
            options["op_types_to_quantize"] = ["MatMul"]
            extra["OpTypesToExcludeOutputQuantization"] = ["MatMul"]
            extra["MatMulConstBOnly"] = True
        graph, calibration = _load_with_types(paths[0]), _Calibration(data)
        quantization.quantize_static(
            graph, paths[1], calibration, activation_type=types.QUInt8, **options
        )
    else:
        weight_type = types.QUInt8 if setup == "dynamic-uint8" else types.QInt8
        # Its integer convolution is slower than its float one.
        options["op_types_to_quantize"] = [
            "MatMul",
            "Attention",
            "Gather",
            "EmbedLayerNormalization",
        ]
        quantization.quantize_dynamic(*paths, weight_type=weight_type, **options)


def write_four_bit_layers(weights: list[Tensor], group_size: int, level: int, folder: Path) -> None:
    """Write a chain of MatMulNBits at an accuracy level, for one row."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    helper, names = onnx.helper, [_INPUTS[0], *(f"y{n}" for n in range(len(weights)))]
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])]
        for name, size in ((names[0], weights[0].size(1)), (names[-1], weights[-1].size(0)))
    ]
    nodes = [helper.make_node("MatMul", [x, f"w{x}"], [y], y) for x, y in itertools.pairwise(names)]
    constants = [
        onnx.numpy_helper.from_array(weight.detach().T.numpy(), node.input[1])
        for weight, node in zip(weights, nodes, strict=True)
    ]
    model = _make_model(helper.make_graph(nodes, "layers", *ends, constants))
    options = {"block_size": group_size, "is_symmetric": True, "accuracy_level": level}
    quantizer = MatMulNBitsQuantizer(model, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "model.onnx"))


def _make_model(graph: Any) -> Any:
    opsets = [onnx.helper.make_opsetid("", 21)]
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)


def open_session(model: Path | bytes, options: Any = None) -> Any:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads = harness.THREADS
    options.log_severity_level = 3
    # That fusion would turn an int8 product with a float bias into a float product.
    disabled = {"MatMulAddFusion"}
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], disabled_optimizers=disabled
    )


def load(setup: str, folder: Path, example: Batch | None) -> Predict:
    options = onnxruntime.SessionOptions()
    if setup.endswith("precise"):
        # From uint8 x int8 to uint8 x uint8, which cannot saturate.
        options.add_session_config_entry("session.x64quantprecision", "1")
    if example:
        for name, size in zip(_AXES, example[0].shape, strict=False):
            options.add_free_dimension_override_by_name(name, size)
    session = open_session(folder / "model.onnx", options)
    return lambda *inputs: torch.from_numpy(session.run(None, _name_inputs(inputs))[0])


def saturates() -> bool:
    """Return whether its uint8 by int8 product is wrong at full range on this CPU."""
    depth = 64
    helper = onnx.helper
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["c"])],
        "probe",
        [helper.make_tensor_value_info("a", onnx.TensorProto.UINT8, [depth, depth])],
        [helper.make_tensor_value_info("c", onnx.TensorProto.INT32, [depth, depth])],
        [onnx.numpy_helper.from_array(np.full((depth, depth), 127, np.int8), "b")],
    )
    session = open_session(_make_model(graph).SerializeToString())
    (product,) = session.run(None, {"a": np.full((depth, depth), 255, np.uint8)})
    return bool((product != depth * 255 * 127).any())
