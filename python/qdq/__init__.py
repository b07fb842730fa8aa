"""Quantize a PyTorch model, during or after training, and compile it to fast CPU code."""

from typing import TYPE_CHECKING, Any

from qdq import compat, nn
from qdq._check import check
from qdq._checkpoints.export import export_checkpoint
from qdq._four_bit import QuantState, dequantize_4bit, quantize_4bit
from qdq._hub import registration as _registration
from qdq._hub.loading import from_pretrained
from qdq._model import QuantizedModel, load
from qdq._onnx.api import export_onnx
from qdq._quality import Quality
from qdq._quantize import quantize
from qdq._report.api import Report, dry_run, report
from qdq._report.budget import Budget, meet_budget
from qdq._report.layers import LayerReport
from qdq._training.api import calibrate, convert, ebops, prepare, quantizers, set_epoch
from qdq._training.folders import load_prepared, save_prepared
from qdq._training.functional import fake_quant
from qdq._training.quantizer import Quantizer
from qdq.errors import QDQError, QDQWarning

if TYPE_CHECKING:
    from qdq._hub.quantizer import QDQConfig as QDQConfig

__all__ = [
    "Budget",
    "LayerReport",
    "QDQError",
    "QDQWarning",
    "Quality",
    "QuantState",
    "QuantizedModel",
    "Quantizer",
    "Report",
    "calibrate",
    "check",
    "compat",
    "convert",
    "dequantize_4bit",
    "dry_run",
    "ebops",
    "export_checkpoint",
    "export_onnx",
    "fake_quant",
    "from_pretrained",
    "load",
    "load_prepared",
    "meet_budget",
    "nn",
    "prepare",
    "quantize",
    "quantize_4bit",
    "quantizers",
    "report",
    "save_prepared",
    "set_epoch",
]


def __getattr__(name: str) -> Any:
    """`QDQConfig` derives from a class of transformers, which is optional."""
    if name != "QDQConfig":
        raise AttributeError(f"module 'qdq' has no attribute '{name}'")
    from qdq._hub import quantizer

    return quantizer.QDQConfig


_registration.register_with_transformers()
