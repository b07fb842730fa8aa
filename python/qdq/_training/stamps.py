"""Tells the state of a quantizer from that of one which rounds otherwise."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._training.scheme import Scheme

# A stage has its format's number above this many bits, or 0 in a checkpoint of version 1. It stays
# below 256, so that it survives a cast of the whole checkpoint to bf16.
SHIFT = 3
# Part of the checkpoint format. Further names may be added at the end, up to 31 in all.
_FORMATS = [
    "another format",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 3, 4, 5, 6, 7, 8, 16)),
    *("fp8_e4m3", "fp8_e5m2", "fp4_e2m1", "nf4", "fp4", "mxfp4", "mxfp8", "mxint8", "float"),
]


def compute(scheme: Scheme) -> int:
    return 1 + (_FORMATS.index(scheme.format) if scheme.format in _FORMATS else 0)


def read(stage: Tensor) -> int:
    return round(float(stage)) >> SHIFT


def name(stamp: int) -> str:
    return _FORMATS[stamp - 1] if stamp <= len(_FORMATS) else _FORMATS[0]


def infer_other_format(scheme: Scheme, state: Mapping[str, Any], own_scale: Tensor) -> str | None:
    """Without a stamp, the bits follow from a saved scale and the one that `scheme` would take."""
    scale = state["scale"].float().cpu() / state.get("gain", torch.ones(())).float().cpu()
    # Scales stop falling at some point.
    ratios = (own_scale / scale)[(state["max"] - state["min"]).cpu() > 1e-3]
    more_bits = round(float(ratios.median().log2().nan_to_num(0, 0, 0))) if len(ratios) else 0
    if not more_bits:
        return None
    format = describe(scheme.format)
    if not format.is_integer:
        return _FORMATS[0]
    return f"{format.name.rstrip('0123456789')}{format.code_width + more_bits}"
