"""The quantizer of a prepared model that takes its range from a histogram."""

import torch
from torch import Tensor

from qdq import _native
from qdq._operators.fused import Rounding
from qdq._training.quantizer import Params, Quantizer
from qdq._training.scheme import Scheme

# One for each pattern of the upper half of an f32.
_NUM_BINS = 1 << 16


@torch.library.custom_op("qdq::choose_range", mutates_args=())
def _choose_range(
    histogram: Tensor, method: int, percentile: float, num_steps: int, symmetric: bool
) -> Tensor:
    ends = _native.choose_range(histogram.cpu(), method, percentile, num_steps, symmetric)
    return histogram.new_tensor(ends, dtype=torch.float32)


_choose_range.register_fake(lambda histogram, *_: histogram.new_empty(2, dtype=torch.float32))


class HistogramQuantizer(Quantizer):
    """Counts all that it has seen in the buffer `histogram`."""

    histogram: Tensor

    def __init__(self, scheme: Scheme, device: torch.device) -> None:
        super().__init__(scheme, device)
        self.register_buffer("histogram", torch.zeros(_NUM_BINS, dtype=torch.int64, device=device))

    def calibrate(self, x: Tensor) -> None:
        self._count(x)

    def describe_rounding(self, may_observe: bool) -> Rounding | None:
        return None if self.scheme.clips_in_training else super().describe_rounding(may_observe)

    def _observe(self, x: Tensor, momentum: float | None) -> Params:
        is_held = self.is_frozen and self.uses_range()
        if is_held or not self.scheme.clips_in_training:
            return super()._observe(x, momentum)
        return self._count(x)

    def _count(self, x: Tensor) -> Params:
        bins = (x.detach().float().flatten().view(torch.int32) >> 16) & (_NUM_BINS - 1)
        self.histogram.index_add_(0, bins, self.histogram.new_ones(()).expand(bins.shape))
        low, high = _choose_range(
            self.histogram, *self.scheme.clipping or (), self.scheme.symmetric
        )
        return self.record(low.clone(), high.clone(), momentum=1.0)
