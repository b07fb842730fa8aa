"""Quantize a PyTorch model and compile it to fast CPU code."""

from qdq._check import check
from qdq._model import QuantizedModel, load
from qdq._quantize import quantize
from qdq.errors import QDQError, QDQWarning

__all__ = ["QDQError", "QDQWarning", "QuantizedModel", "check", "load", "quantize"]
