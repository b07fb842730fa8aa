"""OpenVINO, with models that NNCF has quantized."""

import logging
import os
from pathlib import Path
from typing import Any

import harness
import machine
import nncf
import openvino
import torch
import workload
from workload import Batch, Data, Model, Predict


def _convert(model: Model, data: Data, folder: Path) -> None:
    example = data.held_out[-1]
    shapes = [[-1, *x.shape[1:]] if model.takes_images else [-1, -1] for x in example]
    with torch.no_grad():
        graph = openvino.convert_model(workload.Logits(model), example_input=example, input=shapes)
    openvino.save_model(graph, folder / "model.xml", compress_to_fp16=False)


def prepare(model: Model, data: Data, setup: str, folder: Path) -> None:
    nncf.set_log_level(logging.ERROR)
    source = harness.make_once(
        folder.parent / "openvino-float",
        f"{workload.get_key(model)}, {harness.list_versions('openvino')}",
        lambda folder: _convert(model, data, folder),
    )
    graph = openvino.Core().read_model(source / "model.xml")
    if setup == "dynamic":
        # With int8 weights alone, the runtime quantizes the activations in groups.
        graph = nncf.compress_weights(graph, mode=nncf.CompressWeightsMode.INT8_SYM)
    else:
        fix = nncf.OverflowFix.ENABLE if setup == "7-bit" else nncf.OverflowFix.DISABLE
        graph = nncf.quantize(
            graph,
            nncf.Dataset([[x.numpy() for x in batch] for batch in data.calibration]),
            subset_size=len(data.calibration),
            model_type=None if model in workload.CONVOLUTIONAL else nncf.ModelType.TRANSFORMER,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
        )
    openvino.save_model(graph, folder / "model.xml", compress_to_fp16=False)


def load(setup: str, folder: Path, example: Batch | None) -> Predict:
    options = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": harness.THREADS}
    if machine.get_instruction_set() == "avx2":
        # For QDQ_CPU=avx2 on a better CPU, where it would still choose bf16 and then fail.
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
        options["INFERENCE_PRECISION_HINT"] = "f32"
    core = openvino.Core()
    graph = core.read_model(folder / "model.xml")
    if example:
        graph.reshape({index: list(x.shape) for index, x in enumerate(example)})
    request = core.compile_model(graph, "CPU", options).create_infer_request()

    def predict(*inputs: torch.Tensor) -> Any:
        arrays = [x.numpy() for x in inputs]
        return torch.from_numpy(request.infer(arrays, share_inputs=True, share_outputs=True)[0])

    return predict
