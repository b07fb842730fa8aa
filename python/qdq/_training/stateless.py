"""The quantizers of a prepared model that keep no range."""

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._native import ParamSource
from qdq._operators.blocks import round_blocks, round_with_block_scales
from qdq._operators.fused import Rounding
from qdq._training.histogram import HistogramQuantizer
from qdq._training.quantizer import Params, Quantizer
from qdq._training.scheme import FLOAT, Scheme
from qdq.nn._fixed_point import HGQ


class BlockQuantizer(Quantizer):
    """Takes the scales from the groups of each tensor, if its format has any."""

    own_source = ParamSource.BLOCKS

    @property
    def rounds_rows_apart(self) -> bool:
        block = self.scheme.block
        return block[0] == 1 if block else describe(self.scheme.format).scaling == "none"

    def suggest(self, weight: Tensor) -> None:
        """There is nothing to show."""

    def describe_rounding(self, may_observe: bool) -> Rounding | None:
        return self.get_rounding(ParamSource.BLOCKS)

    def choose_own(self, x: Tensor) -> Params:
        unread = self.stage.view(())
        return Params(unread, unread, covers=True)

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        format, block = describe(self.scheme.format), list(self.scheme.block or ())
        # A call may have other batch axes than the example had.
        block = ([1] * x.dim() + block)[len(block) :] if block else []
        name = format.training_name if self.training else format.name
        result: Tensor = round_blocks(x, name, block, self.scheme.symmetric)
        return result

    def extra_repr(self) -> str:
        block = self.scheme.block
        return self.scheme.format + (f", in blocks of {list(block)}" if block else "")


class WidthQuantizer(BlockQuantizer):
    """Learns the widths of fixed point, in its child `hgq`."""

    def __init__(self, scheme: Scheme, device: torch.device) -> None:
        super().__init__(scheme, device)
        options = describe(scheme.format).hgq
        assert options is not None and scheme.widths_shape is not None
        self.hgq = HGQ(scheme.widths_shape, *options, is_data=not scheme.is_weight, device=device)

    @property
    def rounds_rows_apart(self) -> bool:
        return False

    def describe_rounding(self, may_observe: bool) -> None:
        return None

    def pass_over(self, x: Tensor, learns: bool) -> Tensor:
        if not torch.is_grad_enabled():
            return x
        return x + (0 * torch.stack([each.sum() for each in self.parameters()]).sum()).to(x.dtype)

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        result: Tensor = self.hgq(x)
        return result


class FittedQuantizer(BlockQuantizer):
    """Keeps the scales that were chosen for a weight before training."""

    own_source = ParamSource.GIVEN

    @property
    def rounds_rows_apart(self) -> bool:
        return False

    def describe_rounding(self, may_observe: bool) -> Rounding | None:
        return self.get_rounding(ParamSource.GIVEN)

    def choose_own(self, x: Tensor) -> Params:
        return Params(*self.get_given())

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        scheme = self.scheme
        offset = zero_point if scheme.has_zero_point else None
        return round_with_block_scales(x, scale, offset, scheme.format, list(scheme.block or ()))


class BasisChange(Quantizer):
    """Rounds nothing, but brings its operand into the basis of the other one."""

    def choose_own(self, x: Tensor) -> Params:
        unread = self.stage.view(())
        return Params(unread, unread)

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        return x

    def extra_repr(self) -> str:
        return FLOAT


def create_quantizer(scheme: Scheme, device: torch.device) -> Quantizer:
    if scheme.format == FLOAT:
        return BasisChange(scheme, device)
    if scheme.scales_shape is not None:
        return FittedQuantizer(scheme, device)
    if scheme.clipping is not None:
        return HistogramQuantizer(scheme, device)
    if scheme.widths_shape is not None:
        return WidthQuantizer(scheme, device)
    return (Quantizer if scheme.block is None else BlockQuantizer)(scheme, device)
