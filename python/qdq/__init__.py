"""Quantize a PyTorch model, during or after training, and compile it to fast CPU code."""

from qdq._check import check
from qdq._model import QuantizedModel, load
from qdq._quantize import quantize
from qdq._training.api import calibrate, convert, prepare, quantizers, set_epoch
from qdq._training.functional import fake_quant
from qdq._training.quantizer import Quantizer
from qdq.errors import QDQError, QDQWarning

__all__ = [
    "QDQError",
    "QDQWarning",
    "QuantizedModel",
    "Quantizer",
    "calibrate",
    "check",
    "convert",
    "fake_quant",
    "load",
    "prepare",
    "quantize",
    "quantizers",
    "set_epoch",
]
