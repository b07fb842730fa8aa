"""Quantizers and quantized layers to build a model from."""

from qdq.nn._codebooks import FSQ, LFQ
from qdq.nn._fixed_point import HGQ, FixedPoint, conv_ebops, ebops
from qdq.nn._freezing import freeze_4bit
from qdq.nn._linear_4bit import Linear4bit
from qdq.nn._residual import GroupedResidualFSQ, GroupedResidualLFQ, ResidualFSQ, ResidualLFQ

__all__ = [
    "FSQ",
    "HGQ",
    "LFQ",
    "FixedPoint",
    "GroupedResidualFSQ",
    "GroupedResidualLFQ",
    "Linear4bit",
    "ResidualFSQ",
    "ResidualLFQ",
    "conv_ebops",
    "ebops",
    "freeze_4bit",
]
