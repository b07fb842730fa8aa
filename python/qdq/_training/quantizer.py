"""The state of one quantizer, and how it changes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, Self

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._native import ParamSource
from qdq._operators import integers
from qdq._operators.fused import Rounding
from qdq._operators.rotation import rotate
from qdq._operators.shapes import get_range_shape
from qdq._state import KeepsDtypes
from qdq._training import stamps
from qdq._training.scheme import Scheme, describe_fused, passes_straight
from qdq.errors import QDQError

# The bits of a quantizer's stage in the schedule.
STARTED, RANGE_FROZEN, BATCH_NORM_FROZEN = 1, 2, 4
_FLAGS = (1 << stamps.SHIFT) - 1

# The ends of an empty range. They are finite, so that a moving average of a model can leave them.
EMPTY_END = 2.0**-100
# A range within this says nothing of what is to come, as that of LoRA's zero matrix.
_NEXT_TO_NOTHING = 2.0**-13
# How far a scale may lie from that of its range, as a share. Casts and averages move it a little.
_SCALE_TOLERANCE = 0.1
# A weight that fills less of its range than this is no longer the one that was observed.
_LEAST_USED_SHARE = 0.5


class Params(NamedTuple):
    """In the shape that the operators take, and without a gradient."""

    scale: Tensor
    zero_point: Tensor
    # Whether the gradient of the scale goes to `log_gain`.
    learns: bool = False
    # Whether they are those of the very tensor's range.
    covers: bool = False


class Quantizer(KeepsDtypes):
    """Fake-quantizes one weight or activation of a prepared model.

    The buffers `scale`, `zero_point`, `min` and `max` have one element, or one for each
    channel. A dynamic quantizer has none of them. A learned one also has the parameter
    `log_gain`: its scale is that of its first range, times `exp(log_gain)`.
    """

    _version = 2
    # How a fused kernel takes the parameters from a tensor itself.
    own_source = ParamSource.RANGE

    scale: Tensor
    zero_point: Tensor
    min: Tensor
    max: Tensor
    gain: Tensor
    pruned: Tensor
    stage: Tensor
    factors: Tensor
    correction: Tensor

    # The name of the preset or of the file that it came from.
    recipe = ""
    # Whether the buffers may have changed since `_has_range` was read from them.
    _is_stale = False
    # Whether an activation has been next to nothing so far, as behind a gate that never opened.
    _is_idle = False

    def __init__(self, scheme: Scheme, device: torch.device) -> None:
        super().__init__()
        self.scheme = scheme
        self._shape = () if scheme.is_dynamic else get_range_shape(scheme.shape, scheme.axes)
        self._is_learned = scheme.is_learned and not scheme.is_dynamic
        # What the buffers say, for decisions that must not wait for the device.
        self._stage = STARTED | stamps.compute(scheme) << stamps.SHIFT
        self._has_range = False
        # By the mode. It has to be cleared when either of those changes.
        self._usual: dict[bool, Rounding | None] = {}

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
        if scheme.factors_shape is not None:
            add("factors", torch.float32, *scheme.factors_shape)
        if scheme.correction_shape is not None:
            add("correction", torch.float32, *scheme.correction_shape)
        if scheme.scales_shape is not None:
            add(
                "scale",
                torch.bfloat16 if scheme.is_searched else torch.float32,
                *scheme.scales_shape,
            )
            if scheme.has_zero_point:
                add("zero_point", torch.int32, *scheme.scales_shape)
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
    def has_scales(self) -> bool:
        """Whether it has the buffers `scale` and `zero_point`."""
        return not self.scheme.is_dynamic or self.scheme.scales_shape is not None

    @property
    def has_range(self) -> bool:
        """Whether it has seen data. Until then, it takes each tensor's own range."""
        if not (self._has_range or torch.compiler.is_compiling()):
            self.settle()
        return self._has_range

    def uses_range(self) -> bool:
        """Whether it rounds by its buffers when it does not observe. It seldom waits for them."""
        if self._is_stale and not torch.compiler.is_compiling():
            self.settle()
        return self._has_range and not self._is_idle

    def note_observation(self) -> None:
        """For an eager step. A compiled one would be compiled again if this changed."""
        if not self._is_stale and (self._is_idle or not self._has_range):
            self._is_stale = True
            self._usual.clear()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Forget all that was observed and learned."""
        starts = {"stage": self._stage, "min": EMPTY_END, "max": -EMPTY_END}
        for name, tensor in (
            *self.named_buffers(recurse=False),
            *self.named_parameters(recurse=False),
        ):
            tensor.fill_(starts.get(name, name in ("scale", "gain", "factors")))
        self._has_range = False
        self._usual.clear()

    def set_stage(self, flags: int) -> None:
        if flags != self._stage & _FLAGS:
            self._stage += flags - (self._stage & _FLAGS)
            self.stage.fill_(self._stage)
            self._usual.clear()
            if self.is_frozen:
                self.settle()

    def derive_params(self, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and the zero point of a range, without any gain."""
        observe, scheme = integers.get_observers(low)[1], self.scheme
        _, _, scale, zero_point = observe(
            low, high, low, high, None, scheme.format, scheme.symmetric
        )
        return scale, zero_point

    def _is_next_to_nothing(self) -> Tensor:
        return torch.maximum(-self.min, self.max) < _NEXT_TO_NOTHING

    @torch.no_grad()
    def settle(self) -> None:
        """Read the buffers, which waits for the device, and mend what an average did to them.

        A moving average of a model blends each buffer by itself, and integers badly or never.
        """
        self._usual.clear()
        if self.scheme.is_dynamic or self.min.is_meta:
            return
        was_empty, self._is_stale = not self._has_range, False
        self._has_range = bool((self.min <= self.max).all())
        if not self._has_range:
            return
        scale, zero_point = self.derive_params(self.min, self.max)
        if self._is_learned:
            scale = (scale * self.gain).where(~self._is_next_to_nothing(), self.scale)
        excess = self.scale - scale
        if (excess.abs() <= _SCALE_TOLERANCE * scale).all():
            if ((zero_point - self.zero_point).abs() > 1).any() and not self._is_learned:
                self.zero_point.copy_(zero_point)
        elif was_empty and self._stage >> stamps.SHIFT:
            self._leave_start(excess)
        is_averaged = not (self.scheme.is_weight or self._is_learned)
        self._is_idle = is_averaged and bool(self._is_next_to_nothing().all())

    def _leave_start(self, excess: Tensor) -> None:
        """Take out what an average still holds of the empty range, which had the scale 1."""
        if self.scheme.is_weight:
            # The averaged weight shows its own range.
            self.min.fill_(EMPTY_END)
            self.max.fill_(-EMPTY_END)
            self._has_range = False
        elif ((excess > 0) & (excess < 1)).all():
            self.record(self.min / (1 - excess), self.max / (1 - excess), momentum=1.0)

    def suggest(self, weight: Tensor) -> None:
        """Show the parameters of `weight`, without recording its range."""
        scale, zero_point, *_ = self.choose_own(self.transform(weight))
        self.scale.copy_(scale.reshape(-1))
        self.zero_point.copy_(zero_point.reshape(-1))

    def record(self, low: Tensor, high: Tensor, momentum: float | None) -> Params:
        """Move the range towards the given one, or widen it if there is no momentum."""
        scheme, batch = self.scheme, (low.view(-1), high.view(-1))
        low, high, scale, zero_point = integers.get_observers(low)[1](
            *batch, self.min, self.max, momentum, scheme.format, scheme.symmetric
        )
        self.min.copy_(low)
        self.max.copy_(high)
        if self._is_learned:
            # A gain cannot make a scale out of nothing, so such a one follows its tensor.
            own, follows = self.derive_params(*batch), self._is_next_to_nothing()
            scale = own[0].where(follows, scale) * self.gain
            zero_point = own[1].where(follows, zero_point)
        self.scale.copy_(scale)
        self.zero_point.copy_(zero_point)
        if not torch.compiler.is_compiling():
            self.note_observation()
        return Params(scale.view(self._shape), zero_point.view(self._shape))

    def calibrate(self, x: Tensor) -> None:
        if not self.scheme.is_dynamic:
            self._observe(x, momentum=1.0 if self.scheme.is_weight else None)

    def _observe(self, x: Tensor, momentum: float | None) -> Params:
        low, high = integers.get_observers(x)[0](x.detach(), self.scheme.axes)
        if self.training and x.dtype == torch.float16 and x.numel() and not self.scheme.is_weight:
            # Beside an overflow, the finite values are huge too, and would spoil a range for long.
            counts = torch.stack(x.detach().aminmax()).isfinite().all() | (self.min > self.max)
            low, high = low.where(counts, math.inf), high.where(counts, -math.inf)
        if self._averages_weight():
            # What is clipped gets no gradient, so a weight that starts at 0 would hardly grow.
            ends = low.view(-1), high.view(-1)
            reach = torch.maximum(-self.min, self.max) * (1 + _SCALE_TOLERANCE)
            is_outgrown = (torch.maximum(-ends[0], ends[1]) > reach) & (self.min <= self.max)
            self.min.copy_(ends[0].where(is_outgrown, self.min))
            self.max.copy_(ends[1].where(is_outgrown, self.max))
        return self.record(low, high, momentum)._replace(covers=momentum == 1)

    def can_learn(self) -> bool:
        """Under FSDP, a call in another unit that shares this quantizer finds only a shard."""
        return self._is_learned and not hasattr(self.log_gain, "placements")

    def choose_own(self, x: Tensor) -> Params:
        scheme = self.scheme
        scale, zero_point = integers.choose_params(
            x.detach(), scheme.axes, scheme.format, scheme.symmetric
        )
        return Params(scale, zero_point, covers=True)

    def _observes(self, may_observe: bool) -> bool:
        return self.training and may_observe and not (self.is_frozen and self.uses_range())

    def _follows_weight(self) -> bool:
        """Whether the range is meant to hold the whole of a weight."""
        scheme = self.scheme
        return scheme.is_weight and not (self._is_learned or self.is_frozen or scheme.clipping)

    def _averages_weight(self) -> bool:
        return self._follows_weight() and self.scheme.momentum not in (None, 1)

    def _checks_range(self) -> bool:
        """After training, a weight may change unseen, as when an adapter is merged into it."""
        return self._follows_weight() and not self.training

    def describe_rounding(self, may_observe: bool) -> Rounding | None:
        """What a fused kernel has to do for the next tensor; None if there is no such kernel."""
        if self._is_learned:
            return None
        if self.scheme.is_dynamic:
            return self.get_rounding(ParamSource.RANGE)
        if self._observes(may_observe):
            is_fused = not (self.is_frozen or self._averages_weight())
            return self.get_rounding(ParamSource.OBSERVED) if is_fused else None
        if not self.uses_range():
            return self.get_rounding(ParamSource.RANGE)
        return None if self._checks_range() else self.get_rounding(ParamSource.GIVEN)

    def get_rounding(self, source: ParamSource) -> Rounding | None:
        return describe_fused(self.scheme, source)

    def get_usual_rounding(self) -> Rounding | None:
        """The same for the first run of an eager step, at once. None if `forward` has to run."""
        if self.training not in self._usual:
            rounding = self.describe_rounding(may_observe=True) if self.is_started else None
            self._usual[self.training] = rounding
        return None if internals.has_hooks(self) else self._usual[self.training]

    def get_state(self) -> list[Tensor]:
        own = internals.get_buffers(self)
        return [own["min"], own["max"], own["scale"], own["zero_point"]]

    def get_given(self) -> tuple[Tensor, Tensor]:
        """The scale and the zero point. Without the latter, a kernel reads nothing in its place."""
        own = internals.get_buffers(self)
        return own["scale"], own.get("zero_point", own["scale"])

    def is_beside(self, x: Tensor) -> bool:
        """Whether a kernel for `x` finds its state on that device, and of the right size."""
        scheme = self.scheme
        if not self.has_scales:
            return True
        return internals.get_buffers(self)["scale"].device == x.device and (
            not scheme.is_weight or [*x.shape] == scheme.shape
        )

    def shape_params(self, params: Params) -> Params:
        """A fused kernel gives them flat, as the buffers are."""
        if self.scheme.is_dynamic or params.scale.dim() != 1:
            return params
        scale, zero_point = (each.view(self._shape) for each in params[:2])
        return Params(scale, zero_point, params.learns, params.covers)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_usual": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_usual": {}} | state)  # type: ignore[no-untyped-call]

    def choose(self, x: Tensor, may_observe: bool = True) -> Params:
        """Return the parameters for `x`, after observing it in training."""
        if self.scheme.is_dynamic:
            return self.choose_own(x)
        if self._observes(may_observe):
            if self.can_learn() and not self.is_frozen:
                self.gain.copy_(self.log_gain.detach().float().exp())
            return self._observe(x, 0.0 if self.is_frozen else self.scheme.momentum)
        if not self.uses_range():
            return self.choose_own(x)
        if self._checks_range() and not torch.compiler.is_exporting():
            self.catch_up(x)
        # Copies, since the buffers may change before the backward pass.
        scale, zero_point = self.scale.reshape(self._shape), self.zero_point.reshape(self._shape)
        return Params(scale.clone(), zero_point.clone())

    def catch_up(self, x: Tensor) -> None:
        """Where a transformed weight no longer fits its range, record its own."""
        if self.scheme.is_dynamic or not (self._follows_weight() and self._has_range):
            return
        ends = [
            each.view(-1) for each in integers.get_observers(x)[0](x.detach(), self.scheme.axes)
        ]
        own = [*ends, *self.derive_params(*ends)]
        ratio = own[2] / self.scale
        is_stale = (ratio > 1 + _SCALE_TOLERANCE) | (ratio < _LEAST_USED_SHARE)
        for buffer, fresh in zip(self.get_state(), own, strict=True):
            buffer.copy_(fresh.where(is_stale, buffer))

    def keep_zeros(self, weight: Tensor) -> Tensor:
        if not self.scheme.keeps_zeros:
            return weight
        if self.training:
            # A weight that is all zeros is new, not pruned.
            self.pruned.logical_or_((weight == 0) & weight.any())
        return weight.masked_fill(self.pruned.clone(), 0)

    def equalize(self, x: Tensor) -> Tensor:
        return x if self.scheme.factors_shape is None else (x * self.factors).to(x.dtype)

    def rotate(self, x: Tensor) -> Tensor:
        result: Tensor = rotate(x, *self.scheme.rotation) if self.scheme.rotation else x
        return result

    def transform(self, x: Tensor) -> Tensor:
        """Go to the basis in which `x` is observed and rounded."""
        return self.rotate(self.equalize(x))

    def unequalize(self, x: Tensor) -> Tensor:
        return x if self.scheme.factors_shape is None else (x / self.factors).to(x.dtype)

    def restore(self, x: Tensor) -> Tensor:
        """Come back from that basis."""
        return self.unequalize(self.rotate(x))

    def pass_over(self, x: Tensor, learns: bool) -> Tensor:
        """Return `x`. DDP waits for a gradient of every parameter, so `log_gain` gets zeros."""
        if learns and torch.is_grad_enabled():
            return x + (0 * self.log_gain.sum()).to(x.dtype)
        return x

    def forward(
        self, x: Tensor, params: Params | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """Fake-quantize `x`: the whole tensor, or the given `rows` of a table.

        With `params`, `x` is transformed already, and stays so.
        """
        if params is None:
            if not self.is_started:
                return self.pass_over(x, self.can_learn())
            x = self.transform(x)
            params = self.choose(x)._replace(learns=self.can_learn())
            return self.restore(self.forward(x, params, rows))
        scale, zero_point, learns, covers = params
        if learns and torch.is_grad_enabled():
            log_gain = self.log_gain.float().reshape(self._shape)
            # Exactly 1, but with the derivative of the gain.
            scale = scale * (1 + (log_gain - log_gain.detach()) * (0 if self.is_frozen else 1))
        if rows is not None and scale.dim():
            scale, zero_point = (torch.embedding(each, rows) for each in (scale, zero_point))
        if covers and x.requires_grad and torch.is_grad_enabled() and passes_straight(self.scheme):
            return self.round(x.detach(), scale, zero_point) + (x - x.detach()).nan_to_num()
        return self.round(x, scale, zero_point)

    def round(self, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        offset = zero_point if self.scheme.has_zero_point else None
        return integers.round_to_format(x, scale, offset, self.scheme.format)

    def train(self, mode: bool = True) -> Self:
        if not mode and (self.training or not self._has_range):
            self.settle()
        return super().train(mode)

    def extra_repr(self) -> str:
        scheme = self.scheme
        symmetry = "symmetric" if scheme.symmetric else "asymmetric"
        blocks = "tensor" if scheme.axes is None else "row" if scheme.is_dynamic else "channel"
        rotation = f", rotated by {scheme.rotation[1]}" if scheme.rotation else ""
        return f"{scheme.format}, {symmetry}, per {blocks}{rotation}"

    def check_checkpoint(self, state: Mapping[str, Any], prefix: str, noted: Any) -> None:
        """Refuse the state of a quantizer that rounds otherwise. `noted` is its metadata."""
        names = "stage", "min", "max", "scale", "gain"
        own = {name: state[prefix + name] for name in names if prefix + name in state}
        if "stage" not in own or any(not torch.is_tensor(x) or x.is_meta for x in own.values()):
            return
        saved = noted.get("rounding") if noted.get("rounding") != self.extra_repr() else None
        if stamp := stamps.read(own["stage"]):
            saved = saved or (stamp != stamps.compute(self.scheme) and stamps.name(stamp))
        elif {"min", "max", "scale"} <= own.keys() and not self.scheme.is_dynamic:
            scale, _ = self.derive_params(own["min"].float().cpu(), own["max"].float().cpu())
            saved = saved or stamps.infer_other_format(self.scheme, own, scale)
        if saved:
            theirs, ours = (
                f" ({each})" if each else "" for each in (noted.get("recipe"), self.recipe)
            )
            raise QDQError(
                f"for '{prefix.rstrip('.')}' the checkpoint has {saved}{theirs}, but the model was "
                f"prepared for {self.extra_repr()}{ours}; prepare it with the checkpoint's recipe, "
                "or leave out the keys with '.qdq.' to load only the weights"
            )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        internals.get_metadata(destination, prefix).update(
            rounding=self.extra_repr(), recipe=self.recipe
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self.check_checkpoint(state_dict, prefix, args[0])
        super()._load_from_state_dict(state_dict, prefix, *args)
        if prefix + "stage" in state_dict and not self.stage.is_meta:
            self._stage = int(self.stage)
        self._has_range = False
        self.settle()

    def _replicate_for_data_parallel(self) -> NoReturn:
        raise QDQError(
            "nn.DataParallel cannot replicate a prepared model, since it drops the ranges "
            "that its replicas observe; use DistributedDataParallel"
        )
