"""Fixed point, with given or learned widths."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._operators.blocks import round_blocks
from qdq._operators.integers import find_range
from qdq._operators.shapes import require_dense
from qdq._operators.widths import round_to_widths, track_width
from qdq._state import KeepsDtypes
from qdq._tape import is_recomputing
from qdq.errors import QDQError
from qdq.nn._arguments import require_integer, require_number

_ROUND_MODES = ("TRN", "RND", "RND_CONV", "TRN_ZERO", "RND_ZERO", "RND_MIN_INF", "RND_INF")
_OVERFLOW_MODES = ("SAT", "SAT_SYM", "WRAP", "WRAP_SM", "IGNORE")
_MOST_INTEGER_BITS, _MOST_FRACTION_BITS = 23, 24


def _name_modes(round_mode: str, overflow_mode: str) -> tuple[str, str]:
    # A stochastic mode has the values of the plain one in PQuantML too.
    modes = str(round_mode).upper().removeprefix("S_"), str(overflow_mode).upper()
    for mode, choices in zip(modes, (_ROUND_MODES, _OVERFLOW_MODES), strict=True):
        if mode not in choices:
            raise QDQError(f"unknown mode {mode!r}; the choices are {', '.join(choices)}")
    return modes


class FixedPoint(torch.nn.Module):
    """Rounds to `k` sign bits, `i` integer bits and `f` fraction bits. It has no state.

    Args:
        k: 0 or 1.
        i: May be negative; it counts as at least `-f`.
        f: May be negative.
        round_mode: TRN, RND, RND_CONV, TRN_ZERO, RND_ZERO, RND_MIN_INF or RND_INF.
        overflow_mode: SAT, SAT_SYM, WRAP, which wraps only in eval mode, or WRAP_SM.
    """

    def __init__(
        self, k: int, i: int, f: int, round_mode: str = "RND", overflow_mode: str = "SAT"
    ) -> None:
        super().__init__()
        self.k, self.i, self.f = map(require_integer, (k, i, f), "kif")
        self.round_mode, self.overflow_mode = _name_modes(round_mode, overflow_mode)
        describe(self._name_format())

    def _name_format(self) -> str:
        modes = f"round = {self.round_mode}, overflow = {self.overflow_mode}"
        return f"fixed<{self.k}, {self.i}, {self.f}, {modes}>"

    def forward(self, x: Tensor) -> Tensor:
        require_dense(x)
        format = describe(self._name_format())
        result: Tensor = round_blocks(
            x, format.training_name if self.training else format.name, None, True
        )
        return result

    def extra_repr(self) -> str:
        return f"k={self.k}, i={self.i}, f={self.f}, {self.round_mode}, {self.overflow_mode}"


def _round_straight(widths: Tensor) -> Tensor:
    widths = widths.float()
    return widths + (widths.round() - widths).detach()


class HGQ(KeepsDtypes):
    """Fixed point that learns the widths of each element.

    `k` is a buffer, and `i` and `f` are parameters, which count as the nearest whole numbers.
    All three exist from the start, follow `.to(device)`, and stay f32. In eval mode, an element
    with `k + i + f <= 0` is 0.

    Args:
        shape: Of the widths; it broadcasts to the input. Take a weight's own shape, or 1 for
            the batch axis of an activation.
        k, i, f: The widths to start from.
        round_mode, overflow_mode: As for `FixedPoint`. Under WRAP, `i` is a buffer that follows
            the greatest magnitude in training.
        is_data: Whether it serves an activation. Only then does WRAP wrap, in eval mode.
        gamma: The weight of `regularization_loss`.
        i_decay_speed: Under WRAP, how far `i` may fall in one call.
    """

    k: Tensor
    i: Tensor
    f: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        k: int,
        i: float,
        f: float,
        round_mode: str = "RND",
        overflow_mode: str = "SAT",
        is_data: bool = False,
        gamma: float = 1e-8,
        i_decay_speed: float = math.inf,
        *,
        device: str | torch.device | None = None,
    ) -> None:
        super().__init__()
        sizes = [
            require_integer(n, "a size", 0)
            for n in (shape if isinstance(shape, Sequence) else [shape])
        ]
        self._start = require_integer(k, "k"), require_number(i, "i"), require_number(f, "f")
        self.round_mode, self.overflow_mode = _name_modes(round_mode, overflow_mode)
        self.is_data, self.gamma = bool(is_data), require_number(gamma, "gamma")
        if not i_decay_speed >= 0:
            raise QDQError(f"i_decay_speed must be 0 or more, but is {i_decay_speed!r}")
        self.i_decay_speed = float(i_decay_speed)
        overflow = "IGNORE" if self._tracks_i and not is_data else self.overflow_mode
        # Its own widths are not read, so layers share their kernels.
        modes = f"round = {self.round_mode}, overflow = {overflow}"
        self._format = describe(f"hgq<{self._start[0]}, 0, 0, {modes}>").name

        k_bits, i_bits, f_bits = (
            torch.empty(sizes, dtype=torch.float32, device=device) for _ in "kif"
        )
        self.register_buffer("k", k_bits)
        if self._tracks_i:
            self.register_buffer("i", i_bits)
        else:
            self.i = torch.nn.Parameter(i_bits)
        self.f = torch.nn.Parameter(f_bits)
        self.reset_parameters()

    @property
    def _tracks_i(self) -> bool:
        return self.overflow_mode == "WRAP"

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for widths, start in zip((self.k, self.i, self.f), self._start, strict=True):
            widths.fill_(start)

    def forward(self, x: Tensor) -> Tensor:
        require_dense(x)
        format = describe(self._format)
        # An exported graph cannot hold these changes.
        updates = self.training and not torch.compiler.is_exporting()
        if updates:
            # Unseen by autograd, which may still hold the widths for an earlier call.
            self.i.data.clamp_(-_MOST_INTEGER_BITS, _MOST_INTEGER_BITS)
            self.f.data.clamp_(-_MOST_FRACTION_BITS, _MOST_FRACTION_BITS)
        # FSDP may hand out 16-bit copies.
        shape = (1,) * (x.dim() - self.f.dim()) + self.f.shape
        k, i, f = (each.float().view(shape) for each in (self.k, self.i, self.f))
        name = format.training_name if self.training else format.name
        result: Tensor = round_to_widths(x, k, i, f, name)
        if updates and self._tracks_i and not is_recomputing():
            shared = [axis for axis, size in enumerate(shape) if size == 1]
            bounds = find_range(x.detach(), shared) if shared else (x.detach().float(),) * 2
            wanted = track_width(*bounds, i, f.detach(), self.i_decay_speed, name)
            self.i.data.copy_(wanted.view(self.i.shape))
        return result

    def bits_(self, shape: Sequence[int]) -> Tensor:
        """Return the bits of each element of a tensor of `shape`, with a gradient."""
        bits = self.k + (_round_straight(self.i) + _round_straight(self.f)).relu()
        try:
            return bits.expand(tuple(shape))
        except RuntimeError:
            raise QDQError(
                f"widths of the shape {list(bits.shape)} do not broadcast to {list(shape)}"
            ) from None

    def regularization_loss(self) -> Tensor:
        """Return `gamma` times the sum of the learned widths."""
        learned = [self.f] if self._tracks_i else [self.f, self.i]
        return self.gamma * torch.stack([_round_straight(each).sum() for each in learned]).sum()

    def extra_repr(self) -> str:
        return f"{list(self.f.shape)}, {self.round_mode}, {self.overflow_mode}"


def ebops(input_bits: Tensor, weight_bits: Tensor, bias_bits: Tensor | None = None) -> Tensor:
    """Return the effective bit operations of a linear layer, to add to a loss.

    Args:
        input_bits: The bits of one sample, with the layer's inputs along the last axis.
        weight_bits: Those of the weight: outputs by inputs.
        bias_bits: Those of the bias. Their mean counts once for each output.
    """
    if weight_bits.dim() != 2 or input_bits.shape[-1:] != weight_bits.shape[1:]:
        raise QDQError(
            f"an input of {list(input_bits.shape)} does not fit "
            f"a weight of {list(weight_bits.shape)}"
        )
    # Not a product of matrices, which autocast would round.
    total = (input_bits.float() * weight_bits.float().sum(0)).sum()
    if bias_bits is None:
        return total
    return total + bias_bits.float().mean() * (math.prod(input_bits.shape[:-1]) * len(weight_bits))


def conv_ebops(
    input_bits: Tensor,
    weight_bits: Tensor,
    bias_bits: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Tensor:
    """Return the effective bit operations of a convolution of 1 to 3 axes, to add to a loss.

    Args:
        input_bits: The bits of one sample: `(1, channels, ...)`.
        weight_bits: Those of the weight, in its shape.
        bias_bits: Those of the bias. Their mean counts once for each element of the input, as in
            PQuantML.
    """
    rank = weight_bits.dim()
    if (
        not 3 <= rank <= 5
        or input_bits.dim() != rank
        or input_bits.size(1) != weight_bits.size(1) * groups
        or len(weight_bits) % groups
    ):
        raise QDQError(
            f"an input of {list(input_bits.shape)} does not fit "
            f"a weight of {list(weight_bits.shape)} in {groups} groups"
        )
    # The outputs of a group read the same windows. Autocast leaves f64 alone.
    summed = weight_bits.double().unflatten(0, (groups, -1)).sum(1)  # type: ignore[no-untyped-call]
    convolve = getattr(torch.nn.functional, f"conv{rank - 2}d")
    total: Tensor = (
        convolve(input_bits.double(), summed, None, stride, padding, dilation, groups).sum().float()
    )
    return total if bias_bits is None else total + bias_bits.float().mean() * input_bits.numel()
