"""All of a quantizer in one call of generated code, for steps that run eagerly.

The operators under `torch.ops.qdq` give the same bits, but take several times as long to launch.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._native import KernelKind, ParamSource
from qdq._operators import integers, kernels
from qdq._operators.layout import find_layout
from qdq._operators.rotation import rotate
from qdq._operators.shapes import REAL_DTYPES
from qdq._tensors import DTYPES, encode_text

# A tensor with one scale is cut into rows of up to this length. A GPU has as many partial ranges.
_ROW_LENGTH = 512
_VECTOR_LENGTH = 8
# A GPU and the CPU copy so many elements in about the time of an autograd node in Python.
_MOST_COPIED = 1 << 24, 1 << 17


class Rounding(NamedTuple):
    """What a quantizer does to each block of a tensor."""

    format: str
    symmetric: bool
    source: ParamSource
    # The adjacent elements that share a scale: those along these axes, or a group of the one.
    # None is the whole tensor.
    axes: tuple[int, ...] | None
    group: int
    rotation: int
    # Whether the gradient stops where a value is clipped.
    clips: bool
    momentum: float = 1.0
    skips_overflow: bool = False


class Job(NamedTuple):
    """The kernels for one kind of tensor, and the rows and the length that they see of it."""

    forward: kernels.Spec
    # None if the gradient passes as it is. Otherwise the forward kernel gives a mask.
    backward: kernels.Spec | None
    shape: tuple[int, int]
    dtype: torch.dtype
    # The axis, and the length of a run.
    rotation: tuple[int, int] | None
    strides: tuple[int, ...]
    # Whether it takes one launch, and has the gradient of a cast.
    is_straight: bool


def _choose_row_length(count: int) -> int:
    divisors = [n for n in range(min(count, _ROW_LENGTH), 0, -1) if count % n == 0]
    whole_vectors = (n for n in divisors if n % _VECTOR_LENGTH == 0 and 4 * n >= divisors[0])
    return next(whole_vectors, divisors[0])


@functools.lru_cache(maxsize=4096)
def plan_job(
    rounding: Rounding,
    sizes: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: torch.dtype,
    result_dtype: torch.dtype,
    has_gradient: bool,
) -> Job | None:
    """None unless the tensor's blocks are rows in memory, in the order of any state."""
    count, axes = math.prod(sizes), rounding.axes
    if (
        count == 0
        or dtype not in REAL_DTYPES
        or any(not -len(sizes) <= axis < 0 for axis in axes or ())
    ):
        return None
    blocks = tuple(1 if i - len(sizes) in (axes or ()) else n for i, n in enumerate(sizes))
    layout = find_layout(sizes, strides, () if axes is None else blocks)
    if layout is None or (1 in layout.block and layout.block != (1, -1)):
        return None
    if not layout.is_row_major and rounding.source in (ParamSource.GIVEN, ParamSource.OBSERVED):
        return None
    if axes is None:
        length, block = _choose_row_length(count), (-1, -1)
        is_static = length == _ROW_LENGTH
    else:
        length, block = count // math.prod(blocks), (1, rounding.group or -1)
        is_static = bool(rounding.group or rounding.rotation)
    if length % (rounding.group or 1) or length % (rounding.rotation or 1):
        return None

    number, result = DTYPES.index(dtype), DTYPES.index(result_dtype)
    has_mask = has_gradient and rounding.clips
    fused = kernels.Fused(
        rounding.source,
        result,
        length if is_static else 0,
        rounding.rotation,
        has_mask,
        rounding.momentum,
        rounding.skips_overflow and dtype == torch.float16,
    )
    format = encode_text(rounding.format, "the format")
    forward = kernels.Spec(KernelKind.FUSED, format, number, block, rounding.symmetric, fused)
    # Whatever the forward kernel, those with one rotation share the backward one.
    run = rounding.rotation
    back = kernels.Fused(ParamSource.GIVEN, result, run and length, run, has_mask, 1, False)
    backward = kernels.Spec(KernelKind.FUSED_GRADIENT, b"", number, (1, -1), False, back)
    shape = count // length, length
    return Job(
        forward,
        backward if has_mask else None,
        shape,
        result_dtype,
        (axes[0], run) if axes and run else None,
        strides,
        not has_mask and axes is not None,
    )


def _run_and_save(
    ctx: Any, x: Tensor, job: Job, given: Sequence[Tensor], state: Sequence[Tensor]
) -> Tensor:
    y = torch.empty_like(x, dtype=job.dtype)
    if job.backward is not None:
        mask = torch.empty_like(x, dtype=torch.bool)
        ctx.save_for_backward(mask)
        state = mask, *state
    kernels.launch(job.forward, [x, *given], [y, *state], job.shape)
    ctx.job = job
    return y


def _run_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
    job = ctx.job
    dtype = DTYPES[job.forward.dtype]
    if job.backward is None:
        return gradient.to(dtype), None, None, None
    masks = ctx.saved_tensors
    # A second derivative, or a tracer, needs the operators.
    if torch.is_grad_enabled() or type(gradient) is not Tensor or internals.is_dispatch_watched():

        def turn(x: Tensor) -> Tensor:
            return rotate(x, *job.rotation) if job.rotation else x

        return turn(integers.mask_gradient(turn(gradient.to(dtype)), *masks)), None, None, None
    if gradient.stride() != job.strides:
        gradient = gradient.new_empty_strided(gradient.shape, job.strides).copy_(gradient)
    result = torch.empty_like(gradient, dtype=dtype)
    kernels.launch(job.backward, [gradient, *masks], [result], job.shape)
    return result, None, None, None


class _Round(torch.autograd.Function):
    forward = staticmethod(_run_and_save)
    backward = staticmethod(_run_backward)


class _RoundAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, joined: list[Tensor], job: Job, params: Any, *parts: Tensor) -> Any:
        # A part that nothing reads must get no gradient, or else an optimizer would decay it.
        ctx.set_materialize_grads(False)
        ctx.heights = [part.shape[0] for part in parts]
        return _run_and_save(ctx, joined[0], job, *params).unsafe_split_with_sizes(ctx.heights)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        like = next((each for each in gradients if each is not None), None)
        if like is None:
            return None, None, None, *gradients
        pieces = [
            like.new_zeros(()).expand(height, *like.shape[1:]) if each is None else each
            for each, height in zip(gradients, ctx.heights, strict=True)
        ]
        parts = _run_backward(ctx, torch.cat(pieces))[0].unsafe_split_with_sizes(ctx.heights)
        pairs = zip(gradients, parts, strict=True)
        return None, None, None, *(None if each is None else part for each, part in pairs)


_round, _round_all = map(internals.get_direct_apply, (_Round, _RoundAll))


def run(x: Tensor, job: Job, given: Sequence[Tensor], state: Sequence[Tensor]) -> Tensor:
    """Round `x`. `given` and `state` are what the job's source takes and gives."""
    if not job.is_straight or job.shape[0] * job.shape[1] > _MOST_COPIED[x.is_cpu]:
        result: Tensor = _round(x, job, given, state)
        return result
    # Autograd sees the cast, and not that it is written over.
    result = x.to(job.dtype, copy=True)
    kernels.launch(job.forward, [x, *given], [result, *state], job.shape)
    return result


def run_on_all(
    parts: Sequence[Tensor],
    joined: Tensor,
    job: Job,
    given: Sequence[Tensor],
    state: Sequence[Tensor],
) -> Sequence[Tensor]:
    """The same for each of `parts`, which `joined` holds one below the other."""
    results: Sequence[Tensor] = _round_all([joined], job, (given, state), *parts)
    return results
