"""The state of one quantizer, and how it changes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor

from qdq._operators import integers
from qdq._operators.rotation import rotate
from qdq._operators.shapes import get_range_shape
from qdq._state import KeepsDtypes
from qdq.errors import QDQError

# The bits of a quantizer's stage in the schedule.
STARTED, RANGE_FROZEN, BATCH_NORM_FROZEN = 1, 2, 4
# A further bit: a checkpoint of version 1 holds other quantizers for this model and recipe.
REPLANNED = 8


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


class Params(NamedTuple):
    """In the shape that the operators take, and without a gradient."""

    scale: Tensor
    zero_point: Tensor
    # Whether the gradient of the scale goes to `log_gain`.
    learns: bool = False


class Quantizer(KeepsDtypes):
    """Fake-quantizes one weight or activation of a prepared model.

    The buffers `scale`, `zero_point`, `min` and `max` have one element, or one for each
    channel. A dynamic quantizer has none of them. A learned one also has the parameter
    `log_gain`: its scale is that of its first range, times `exp(log_gain)`.
    """

    _version = 2

    scale: Tensor
    zero_point: Tensor
    min: Tensor
    max: Tensor
    gain: Tensor
    pruned: Tensor
    stage: Tensor

    def __init__(self, scheme: Scheme, device: torch.device) -> None:
        super().__init__()
        self.scheme = scheme
        self._shape = () if scheme.is_dynamic else get_range_shape(scheme.shape, scheme.axes)
        self._is_learned = scheme.is_learned and not scheme.is_dynamic
        # What the buffers say, for decisions that must not wait for the device.
        self._stage = STARTED
        self._has_range = False

        def add(name: str, dtype: torch.dtype, *shape: int) -> None:
            self.register_buffer(name, torch.empty(shape, dtype=dtype, device=device))

        count = math.prod(self._shape)
        add("stage", torch.int32, 1)
        if not scheme.is_dynamic:
            add("zero_point", torch.int32, count)
            for name in ("scale", "min", "max"):
                add(name, torch.float32, count)
        if self._is_learned:
            add("gain", torch.float32, count)
            self.log_gain = torch.nn.Parameter(torch.empty_like(self.gain))
        if scheme.keeps_zeros:
            add("pruned", torch.bool, *scheme.shape)
        self.reset_parameters()

    @property
    def is_started(self) -> bool:
        """Whether the schedule has reached quantization."""
        return bool(self._stage & STARTED)

    @property
    def is_frozen(self) -> bool:
        """Whether training leaves the scale and the zero point alone."""
        return bool(self._stage & RANGE_FROZEN)

    @property
    def freezes_batch_norm(self) -> bool:
        return bool(self._stage & BATCH_NORM_FROZEN)

    @property
    def rounds_rows_apart(self) -> bool:
        """Whether `forward` can take some rows of a table for the whole."""
        return True

    @property
    def has_range(self) -> bool:
        """Whether it has seen data. Until then, it takes each tensor's own range."""
        return self._has_range

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Forget all that was observed and learned."""
        starts = {"stage": self._stage, "scale": 1, "min": math.inf, "max": -math.inf, "gain": 1}
        for name, tensor in (
            *self.named_buffers(recurse=False),
            *self.named_parameters(recurse=False),
        ):
            tensor.fill_(starts.get(name, 0))
        self._has_range = False

    def set_stage(self, stage: int) -> None:
        if stage != self._stage:
            self._stage = stage
            self.stage.fill_(stage)

    def notice_range(self) -> None:
        """Bring `has_range` up to date, which a compiled step cannot."""
        if not (self._has_range or self.scheme.is_dynamic or self.min.is_meta):
            self._has_range = bool((self.min <= self.max).all())

    def suggest(self, weight: Tensor) -> None:
        """Show the parameters of `weight`, without recording its range."""
        scale, zero_point, _ = self._choose_own(self.rotate(weight))
        self.scale.copy_(scale.reshape(-1))
        self.zero_point.copy_(zero_point.reshape(-1))

    def record(self, low: Tensor, high: Tensor, momentum: float | None) -> Params:
        """Move the range towards the given one, or widen it if there is no momentum."""
        scheme = self.scheme
        state = self.min, self.max, self.scale, self.zero_point
        low, high, scale, zero_point = integers.observe(
            low.view(-1), high.view(-1), *state[:2], momentum, scheme.format, scheme.symmetric
        )
        if self._is_learned:
            scale = scale * self.gain
        for buffer, value in zip(state, (low, high, scale, zero_point), strict=True):
            buffer.copy_(value)
        if not torch.compiler.is_compiling():
            self.notice_range()
        return Params(scale.view(self._shape), zero_point.view(self._shape))

    def calibrate(self, x: Tensor) -> None:
        if not self.scheme.is_dynamic:
            self._observe(x, momentum=1.0 if self.scheme.is_weight else None)

    def _observe(self, x: Tensor, momentum: float | None) -> Params:
        low, high = integers.find_range(x.detach(), self.scheme.axes)
        if self.training and x.dtype == torch.float16 and x.numel() and not self.scheme.is_weight:
            # Beside an overflow, the finite values are huge too, and would spoil a range for long.
            counts = torch.stack(x.detach().aminmax()).isfinite().all() | (self.min > self.max)
            low, high = low.where(counts, math.inf), high.where(counts, -math.inf)
        return self.record(low, high, momentum)

    def can_learn(self) -> bool:
        """Under FSDP, a call in another unit that shares this quantizer finds only a shard."""
        return self._is_learned and not hasattr(self.log_gain, "placements")

    def _choose_own(self, x: Tensor) -> Params:
        scheme = self.scheme
        return Params(
            *integers.choose_params(x.detach(), scheme.axes, scheme.format, scheme.symmetric)
        )

    def choose(self, x: Tensor, may_observe: bool = True) -> Params:
        """Return the parameters for `x`, after observing it in training."""
        if self.scheme.is_dynamic:
            return self._choose_own(x)
        if self.training and may_observe and not (self.is_frozen and self._has_range):
            if self.can_learn() and not self.is_frozen:
                self.gain.copy_(self.log_gain.detach().float().exp())
            return self._observe(x, 0.0 if self.is_frozen else self.scheme.momentum)
        if not self._has_range:
            return self._choose_own(x)
        # Copies, since the buffers may change before the backward pass.
        scale, zero_point = self.scale.reshape(self._shape), self.zero_point.reshape(self._shape)
        return Params(scale.clone(), zero_point.clone())

    def keep_zeros(self, weight: Tensor) -> Tensor:
        if not self.scheme.keeps_zeros:
            return weight
        if self.training:
            # A weight that is all zeros is new, not pruned.
            self.pruned.logical_or_((weight == 0) & weight.any())
        return weight.masked_fill(self.pruned.clone(), 0)

    def rotate(self, x: Tensor) -> Tensor:
        """Go to the basis in which `x` is observed and rounded, or back."""
        result: Tensor = rotate(x, *self.scheme.rotation) if self.scheme.rotation else x
        return result

    def pass_over(self, x: Tensor, learns: bool) -> Tensor:
        """Return `x`. DDP waits for a gradient of every parameter, so `log_gain` gets zeros."""
        if learns and torch.is_grad_enabled():
            return x + (0 * self.log_gain.sum()).to(x.dtype)
        return x

    def forward(
        self, x: Tensor, params: Params | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """Fake-quantize `x`: the whole tensor, or the given `rows` of a table.

        With `params`, `x` is rotated already, and stays so.
        """
        if params is None:
            if not self.is_started:
                return self.pass_over(x, self.can_learn())
            x = self.rotate(x)
            params = self.choose(x)._replace(learns=self.can_learn())
            return self.rotate(self.forward(x, params, rows))
        scale, zero_point, learns = params
        if learns and torch.is_grad_enabled():
            log_gain = self.log_gain.float().reshape(self._shape)
            # Exactly 1, but with the derivative of the gain.
            scale = scale * (1 + (log_gain - log_gain.detach()) * (0 if self.is_frozen else 1))
        if rows is not None and scale.dim():
            scale, zero_point = (torch.embedding(each, rows) for each in (scale, zero_point))
        return self.round(x, scale, zero_point)

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        offset = zero_point if self.scheme.has_zero_point else None
        return integers.round_to_format(x, scale, offset, self.scheme.format)

    def train(self, mode: bool = True) -> Self:
        self.notice_range()
        return super().train(mode)

    def extra_repr(self) -> str:
        scheme = self.scheme
        symmetry = "symmetric" if scheme.symmetric else "asymmetric"
        blocks = "tensor" if scheme.axes is None else "row" if scheme.is_dynamic else "channel"
        rotation = f", rotated by {scheme.rotation[1]}" if scheme.rotation else ""
        return f"{scheme.format}, {symmetry}, per {blocks}{rotation}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        if not self.stage.is_meta:
            self._stage = int(self.stage)
        self._has_range = False
        self.notice_range()

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise QDQError(
            "nn.DataParallel cannot replicate a prepared model, since it drops the ranges "
            "that its replicas observe; use DistributedDataParallel"
        )
