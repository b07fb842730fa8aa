"""What the learned widths of a prepared model cost."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._training.plan import Plan, Site
from qdq._training.stateless import WidthQuantizer
from qdq.errors import QDQError, QDQWarning
from qdq.nn._fixed_point import conv_ebops, ebops


def _get_bits(site: Site | None, rank: int, like: Tensor) -> Tensor:
    """The bits of an operand, with at least `rank` axes, some of which may have the size 1."""
    if site is not None and isinstance(site.quantizer, WidthQuantizer):
        hgq = site.quantizer.hgq
        return hgq.bits_([1] * (rank - hgq.f.dim()) + list(hgq.f.shape))
    width = describe(site.quantizer.scheme.format).code_width if site else 0
    return like.new_full([1] * rank, width or 32)


def _count_layer(family: str, input: Site | None, weight: Site, like: Tensor) -> Tensor | None:
    shape = weight.quantizer.scheme.shape
    if not shape:
        return None
    weight_bits = _get_bits(weight, len(shape), like).expand(*shape)
    if family == "linear" and len(shape) == 2:
        input_bits = _get_bits(input, 1, like)
        return ebops(
            input_bits.reshape(-1, input_bits.size(-1)).mean(0).expand(shape[1]), weight_bits
        )
    if family != "conv":
        return None
    # A position of the output may read any of the input.
    by_channel = _get_bits(input, len(shape), like).flatten(2).amax((0, 2))
    channels = len(by_channel) if len(by_channel) > 1 else shape[1]
    if channels % shape[1] or shape[0] % (channels // shape[1]):
        return None
    window = by_channel.expand(channels).view(1, channels, *[1] * len(shape[2:]))
    return conv_ebops(
        window.expand(1, channels, *shape[2:]), weight_bits, groups=channels // shape[1]
    )


def count_ebops(plans: Sequence[Plan]) -> Tensor:
    costs, others = [], []
    for name, sites in (call for plan in plans for call in plan.calls.items()):
        learned = [s.quantizer for s in sites if s and isinstance(s.quantizer, WidthQuantizer)]
        if not learned or len(sites) < 2:
            continue
        family = name.rpartition(".")[2].rstrip("0123456789")
        cost = _count_layer(family, sites[0], sites[1], learned[0].hgq.k) if sites[1] else None
        if cost is None:
            others.append(name)
        else:
            costs.append(cost)
    if not costs:
        raise QDQError(
            "no linear layer or convolution of the model has quantized weights and learned widths"
        )
    if others:
        warnings.warn(f"the EBOPs leave out {', '.join(others)}", QDQWarning, stacklevel=3)
    return torch.stack([each.to(costs[0].device) for each in costs]).sum()
