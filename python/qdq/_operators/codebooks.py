"""The indices of the formats for vectors, and the entropy of LFQ's codes."""

from typing import Any

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._native import KernelKind
from qdq._operators import kernels
from qdq._operators.shapes import check_like, check_real
from qdq.errors import QDQError

# The mean over the tokens has an entry for each code.
MOST_ENTROPY_BITS = 28
# The codes of this many bits fill a vector.
_LEAST_LOW_BITS = 4


def _allocate_indices(x: Tensor, format: str) -> Tensor:
    check_real(x)
    described = describe(format)
    if x.dim() == 0 or x.shape[-1] != described.num_digits:
        raise QDQError(f"{format} has no index for a tensor of the shape {list(x.shape)}")
    dtype = torch.int32 if described.index_width == 32 else torch.int64
    return x.new_empty(x.shape[:-1], dtype=dtype)


@kernels.define(_allocate_indices)
def to_indices(x: Tensor, format: str, indices: Tensor) -> None:
    kernels.run(KernelKind.TO_INDICES, [x.contiguous().view(-1)], [indices.view(-1)], format=format)


def _allocate_codes(indices: Tensor, format: str) -> Tensor:
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise QDQError(f"indices must be integers, but are {indices.dtype}")
    return indices.new_empty(*indices.shape, describe(format).num_digits, dtype=torch.float32)


@kernels.define(_allocate_codes)
def from_indices(indices: Tensor, format: str, codes: Tensor) -> None:
    row, rows = indices.long().contiguous().view(-1), codes.view(indices.numel(), codes.shape[-1])
    kernels.run(KernelKind.FROM_INDICES, [row], [rows], format=format, dtype=torch.float32)


def _split_bits(logits: Tensor) -> tuple[int, int]:
    bits = int(logits.shape[-1])
    low = min(bits, max(_LEAST_LOW_BITS, (bits + 1) // 2))
    return bits - low, low


def _allocate_entropy(logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    check_like(logits, "the logits", logits, torch.float32)
    if logits.dim() != 2 or not 0 < logits.shape[1] <= MOST_ENTROPY_BITS:
        raise QDQError(
            f"the entropy takes tokens of 1 to {MOST_ENTROPY_BITS} bits, not {list(logits.shape)}"
        )
    high, low = (logits.new_empty(logits.shape[0], 2**bits) for bits in _split_bits(logits))
    return logits.new_empty(logits.shape[0]), high, low


@kernels.define(_allocate_entropy)
def code_entropy(logits: Tensor, *results: Tensor) -> None:
    """For tokens of independent bits: the entropy of each, and the probabilities of its codes.

    Those come in two factors, for the first and for the last bits of a code.
    """
    kernels.run(KernelKind.ENTROPY, [logits.contiguous()], results, block=_split_bits(logits))


def _allocate_gradient(
    logits: Tensor, of_entropy: Tensor, of_high: Tensor, of_low: Tensor
) -> Tensor:
    return logits.new_empty(logits.shape)


@kernels.define(_allocate_gradient)
def code_entropy_gradient(logits: Tensor, of_entropy: Tensor, *tensors: Tensor) -> None:
    inputs = [each.contiguous() for each in (logits, of_entropy[:, None], *tensors[:2])]
    kernels.run(KernelKind.ENTROPY_GRADIENT, inputs, tensors[2:], block=_split_bits(logits))


def _differentiate(ctx: Any, *gradients: Tensor) -> Any:
    return code_entropy_gradient(*ctx.saved_tensors, *gradients)


code_entropy.register_autograd(
    _differentiate, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
