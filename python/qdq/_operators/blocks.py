"""Rounding with the parameters of each block of the tensor itself, or with none."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._native import KernelKind
from qdq._operators import integers, kernels
from qdq._operators.layout import match_strides
from qdq._operators.shapes import check_like, check_real
from qdq.errors import QDQError

WHOLE_AXIS = -1


def _goes_by_position(format: str) -> bool:
    return describe(format).scaling != "none" or describe(format).num_digits > 1


def _allocate(x: Tensor, format: str, block: Sequence[int] | None, symmetric: bool) -> Tensor:
    check_real(x)
    if block and (len(block) != x.dim() or any(n < 1 and n != WHOLE_AXIS for n in block)):
        raise QDQError(f"a tensor of the shape {list(x.shape)} cannot have the block {block}")
    digits = describe(format).num_digits
    if digits > 1 and (x.dim() == 0 or x.shape[-1] % digits):
        raise QDQError(
            f"{format} needs a last axis that is a multiple of {digits}, but got {list(x.shape)}"
        )
    return x.new_empty(x.shape) if _goes_by_position(format) else torch.empty_like(x)


def _allocate_gradient(
    gradient: Tensor, x: Tensor, format: str, block: Sequence[int] | None, symmetric: bool
) -> Tensor:
    check_like(gradient, "the gradient", x, x.dtype)
    return _allocate(x, format, block, symmetric)


@functools.lru_cache(maxsize=4096)
def _simplify(
    shape: tuple[int, ...], block: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Give groups an axis of their own where none is short, and merge axes that are alike."""
    axes: list[tuple[int, int]] = []
    for size, length in zip(shape, block, strict=True):
        if length == WHOLE_AXIS or length >= size:
            parts = [(size, WHOLE_AXIS)]
        elif size % length == 0:
            parts = [(size // length, 1), (length, WHOLE_AXIS)]
        else:
            parts = [(size, length)]
        for count, each in (part for part in parts if part[0] != 1):
            merges = axes and axes[-1][1] == each and each <= 1
            axes.append((count * axes.pop()[0] if merges else count, each))
    sizes, lengths = zip(*axes or [(1, WHOLE_AXIS)], strict=True)
    return sizes, lengths


def _run(
    kind: KernelKind,
    inputs: Sequence[Tensor],
    format: str,
    block: Sequence[int] | None,
    symmetric: bool,
    result: Tensor,
) -> None:
    if result.numel() == 0:
        return
    if not block or describe(format).scaling == "none":
        block = [WHOLE_AXIS] * result.dim()
    shape, lengths = _simplify(result.shape, tuple(block))
    inputs = [match_strides(each, result) for each in inputs]
    kernels.run(
        kind, inputs, [result], format=format, block=lengths, shape=shape, symmetric=symmetric
    )


@kernels.define(_allocate)
def round_blocks(x: Tensor, *args: Any) -> None:
    """`block` has a length or -1 for each axis; None is the whole tensor."""
    _run(KernelKind.ROUND_BLOCKS, [x], *args)


@kernels.define(_allocate_gradient)
def round_blocks_gradient(gradient: Tensor, x: Tensor, *args: Any) -> None:
    _run(KernelKind.ROUND_BLOCKS_GRADIENT, [gradient, x], *args)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, *ctx.options = inputs
    if describe(inputs[1]).gradient != "identity":
        ctx.save_for_backward(x)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    if saved := ctx.saved_tensors:
        gradient = round_blocks_gradient(gradient, *saved, *ctx.options)
    return gradient, None, None, None


round_blocks.register_autograd(_differentiate, setup_context=_save)


def spread_blocks(params: Tensor, block: Sequence[int], shape: Sequence[int]) -> Tensor:
    """From one value for each block to what broadcasts to `shape`."""
    for axis, length in enumerate(block):
        if length > 1:
            params = params.repeat_interleave(length, axis).narrow(axis, 0, shape[axis])
    return params


def _round_by_elements(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str, block: Sequence[int]
) -> Tensor:
    offsets = None if zero_point is None else spread_blocks(zero_point, block, x.shape)
    scale = spread_blocks(scale.float(), block, x.shape)
    return integers.round_to_format(x, scale, offsets, format)


# An exported graph holds it whole, for the importer to find.
fake_quant_blocks = torch.library.custom_op(
    "qdq::fake_quant_blocks", _round_by_elements, mutates_args=()
)
fake_quant_blocks.register_fake(lambda x, *_: torch.empty_like(x))


def round_with_block_scales(x: Tensor, *args: Any) -> Tensor:
    """Take a scale and a zero point for each block, the format, and the block."""
    is_whole = torch.compiler.is_exporting() and not (x.requires_grad and torch.is_grad_enabled())
    result: Tensor = (fake_quant_blocks if is_whole else _round_by_elements)(x, *args)
    return result
