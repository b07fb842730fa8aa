"""ONNX Runtime's int8 set-ups."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import workload
from onnxruntime import quantization
from onnxruntime.transformers import optimizer

_INPUTS = ["input_ids", "attention_mask"]


class _Logits(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The transformer optimizer recognizes attention in this form.
        self.model = workload.load_model(attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class _Calibration:
    def __init__(self) -> None:
        self._batches = iter(workload.calibration_batches())

    def get_next(self) -> dict[str, Any] | None:
        batch = next(self._batches, None)
        return None if batch is None else {name: each.numpy() for name, each in batch.items()}


def _export(folder: Path) -> tuple[Path, Path]:
    """Return the float model as exported, and after the transformer optimizer."""
    plain, fused = folder / "float.onnx", folder / "fused.onnx"
    if not fused.exists():
        example = workload.held_out_batches()[-1]
        torch.onnx.export(
            _Logits().eval(),
            tuple(example[name] for name in _INPUTS),
            plain,
            input_names=_INPUTS,
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in _INPUTS},
            opset_version=17,
            dynamo=False,
        )
        model = optimizer.optimize_model(str(plain), "bert", num_heads=12, hidden_size=768)
        model.save_model_to_file(str(fused))
    return plain, fused


def build(folder: Path, path: Path, kind: str) -> None:
    """Write the model for a `kind` of `engines.ENGINES`."""
    logging.disable(logging.WARNING)
    plain, fused = _export(folder)
    types = quantization.QuantType
    if kind == "static-default":
        quantization.quantize_static(plain, path, _Calibration())
    elif kind == "static-matmul":
        quantization.quantize_static(
            plain,
            path,
            _Calibration(),
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            activation_type=types.QUInt8,
        )
    else:
        quantization.quantize_dynamic(
            fused,
            path,
            per_channel=True,
            weight_type=types.QUInt8 if kind == "dynamic-u8" else types.QInt8,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def _open(model: Path | bytes, precise: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = workload.THREADS
    options.log_severity_level = 3
    if precise:
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load(path: Path, precise: bool) -> Callable[[workload.Batch], torch.Tensor]:
    session = _open(path, precise)
    return lambda batch: torch.from_numpy(
        session.run(None, {name: batch[name].numpy() for name in _INPUTS})[0]
    )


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
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    session = _open(model.SerializeToString(), precise=False)
    (product,) = session.run(None, {"a": np.full((depth, depth), 255, np.uint8)})
    return bool((product != depth * 255 * 127).any())
