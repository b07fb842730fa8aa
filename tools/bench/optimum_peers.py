"""Encoder-decoders in int8 on OpenVINO and ONNX Runtime, as Optimum exports and runs them."""

import importlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import bare_packages
import harness

OPENVINO, ORT = "OpenVINO int8", "ORT int8"
# Each needs an older transformers than ours.
_REQUIREMENTS = {
    OPENVINO: "optimum==2.3.1 optimum-intel==2.4.0 transformers==5.0.0 tokenizers==0.22.2 "
    "huggingface-hub==1.3.5 httpx==0.28.1 httpcore==1.0.9 requests",
    ORT: "optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 tokenizers==0.22.2 "
    "huggingface-hub==0.36.0 requests",
}


def start_worker(engine: str, cache: Path) -> harness.Worker:
    """Start a process that imports this peer's packages in place of ours."""
    folder, wanted = cache / "peers" / engine.split()[0], _REQUIREMENTS[engine]
    harness.make_once(folder, wanted, lambda empty: bare_packages.install(empty, wanted))
    worker = harness.Worker()
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        worker.run(int)
    return worker


def _get_class(engine: str, task: str) -> Any:
    module, prefix = ("intel", "OV") if engine == OPENVINO else ("onnxruntime", "ORT")
    return getattr(importlib.import_module(f"optimum.{module}"), f"{prefix}ModelFor{task}")


def prepare(engine: str, name: str, task: str, folder: Path) -> None:
    """Both round the weights by channel, and the activations with dynamic ranges."""
    kind = _get_class(engine, task)
    if engine == OPENVINO:
        settings = {"bits": 8, "sym": True}
        kind.from_pretrained(name, export=True, quantization_config=settings).save_pretrained(
            folder
        )
        return
    from onnxruntime.quantization import quantize_dynamic

    kind.from_pretrained(name, export=True).save_pretrained(folder)
    for path in folder.glob("*.onnx"):
        quantize_dynamic(path, path, ["MatMul", "Gather"], per_channel=True)


def load(engine: str, task: str, folder: Path) -> Any:
    if engine == OPENVINO:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": harness.THREADS}
        return _get_class(engine, task).from_pretrained(folder, ov_config=settings)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = harness.THREADS
    # Its sessions have a pool each, which would otherwise spin on the others' cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return _get_class(engine, task).from_pretrained(folder, session_options=options)
