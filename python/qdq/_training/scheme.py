"""How one weight or activation is rounded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qdq._formats import describe
from qdq._native import ParamSource
from qdq._operators.blocks import WHOLE_AXIS
from qdq._operators.fused import Rounding

# The format of an operand that only changes its basis.
FLOAT = "float"


@dataclass(frozen=True)
class Scheme:
    """What the insertion pass decided."""

    format: str
    symmetric: bool
    has_zero_point: bool
    # Those that share a scale; None for all.
    axes: list[int] | None
    is_weight: bool
    is_dynamic: bool
    # None widens the range.
    momentum: float | None
    is_learned: bool
    keeps_zeros: bool
    # Of a weight.
    shape: Sequence[int] = ()
    # Set if each call takes the parameters from the tensor: the block, or none for the whole.
    block: Sequence[int] | None = None
    # Set if the widths are learned.
    widths_shape: Sequence[int] | None = None
    # Set if calibration takes the range from a histogram: the method, a percentile, the steps.
    clipping: Sequence[Any] | None = None
    clips_in_training: bool = False
    # Set if both factors of the product are rotated first: the axis, and the length of a run.
    rotation: Sequence[int] | None = None
    # Set if they are multiplied by factors before that: a shape that broadcasts.
    factors_shape: Sequence[int] | None = None
    # Set if a weight keeps the scales that were chosen before training: their shape.
    scales_shape: Sequence[int] | None = None
    # Whether those were searched, and so are bf16.
    is_searched: bool = False
    # Set if the product gets a constant for a weight's rounding: a shape that broadcasts to it.
    correction_shape: Sequence[int] | None = None


def passes_straight(scheme: Scheme) -> bool:
    """Whether the whole gradient passes, if the range is that of the tensor itself.

    A symmetric range stops that of the greatest element, as PyTorch's does. In a rotated basis
    that is no element of the tensor, and with a zero point it happens only at a tie.
    """
    return (scheme.has_zero_point or bool(scheme.rotation)) and describe(
        scheme.format
    ).scaling == "range"


def describe_fused(scheme: Scheme, source: ParamSource) -> Rounding | None:
    """None if no fused kernel does it. That has a rotation only along its rows."""
    if scheme.format == FLOAT:
        return None
    format, block, group = describe(scheme.format), scheme.block, 0
    axes = None if scheme.axes is None else tuple(scheme.axes)
    if block is not None:
        axes = tuple(axis - len(block) for axis, length in enumerate(block) if length != 1)
        group = max((block[axis] for axis in axes), default=WHOLE_AXIS)
        is_plain = format.scaling != "none" and format.training_name == format.name
        if not axes or not is_plain or (group > 0 and len(axes) > 1):
            return None
    axis, run = scheme.rotation or (0, 0)
    if format.gradient == "other" or (run and axes != (axis,)):
        return None
    is_observed = source is ParamSource.OBSERVED
    momentum = -1.0 if scheme.momentum is None else scheme.momentum
    covers = momentum == 1 if is_observed else source is not ParamSource.GIVEN
    return Rounding(
        scheme.format,
        scheme.symmetric,
        source,
        axes,
        max(group, 0),
        run,
        format.gradient == "mask" and not (covers and passes_straight(scheme)),
        momentum if is_observed else 1.0,
        is_observed and not scheme.is_weight,
    )
