"""Quantizers and quantized layers to build a model from."""

from qdq.nn._codebooks import FSQ, LFQ
from qdq.nn._fixed_point import HGQ, FixedPoint, ebops
from qdq.nn._linear_4bit import Linear4bit, freeze_4bit

__all__ = ["FSQ", "HGQ", "LFQ", "FixedPoint", "Linear4bit", "ebops", "freeze_4bit"]
