"""Keeps the ranges of several processes alike."""

import math
from collections.abc import Sequence

import torch
import torch.distributed as dist

from qdq import _torch as internals
from qdq._training.quantizer import Quantizer


def _merge_alike(quantizers: Sequence[Quantizer]) -> None:
    low, high, scale, zero_point = (
        torch.cat([getattr(each, name) for each in quantizers])
        for name in ("min", "max", "scale", "zero_point")
    )
    bounds = torch.stack([-low, high]).where(low <= high, -math.inf)
    dist.all_reduce(bounds, dist.ReduceOp.MAX)
    is_wider = (bounds > torch.stack([-low, high])).any(0) & (-bounds[0] <= bounds[1])
    low, high = torch.where(is_wider, -bounds[0], low), bounds[1].where(is_wider, high)
    own_scale, own_zero_point = quantizers[0].derive_params(low, high)
    if quantizers[0].scheme.is_learned:
        own_scale = own_scale * torch.cat([each.gain for each in quantizers])
    merged = {
        "min": low,
        "max": high,
        "scale": own_scale.where(is_wider, scale),
        "zero_point": own_zero_point.where(is_wider, zero_point),
    }
    for name, values in merged.items():
        internals.copy_each([getattr(each, name) for each in quantizers], torch.split(values, 1))
    for each in () if torch.compiler.is_compiling() else quantizers:
        each.note_observation()


def merge_ranges(quantizers: Sequence[Quantizer]) -> None:
    """Widen each activation's range to hold those of all ranks, in one collective for a format.

    An average moves monotonically with its batch, so this equals merging the batches.
    """
    alike: dict[object, list[Quantizer]] = {}
    for each in quantizers:
        key = each.scheme.format, each.scheme.symmetric, each.scheme.is_learned, each.min.device
        alike.setdefault(key, []).append(each)
    for group in alike.values():
        _merge_alike(group)
