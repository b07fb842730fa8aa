"""Quantize a PyTorch model, during or after training, and compile it to fast CPU code."""

from qdq import compat, nn
from qdq._check import check
from qdq._four_bit import QuantState, dequantize_4bit, quantize_4bit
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
    "export_onnx",
    "fake_quant",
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
