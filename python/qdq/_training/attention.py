"""Attention, with its two products left to the quantizers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from qdq._training.products import Multiply


def _merge_heads(multiply: Multiply) -> Multiply:
    def merged(function: Callable[[Tensor, Tensor], Tensor], lhs: Tensor, rhs: Tensor) -> Tensor:
        product = multiply(function, lhs.flatten(0, 1), rhs.flatten(0, 1))
        return torch.unflatten(product, 0, lhs.shape[:2])

    return merged


def _repeat_heads(shared: Tensor, heads: int) -> Tensor:
    *batch, shared_heads, length, width = shared.shape
    grouped = shared.unsqueeze(-3).expand(
        *batch, shared_heads, heads // shared_heads, length, width
    )
    return grouped.reshape(*batch, heads, length, width)


def attend(
    products: Sequence[Multiply],
    is_merged: bool,
    /,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Tensor]:
    """`scaled_dot_product_attention`, and its weights.

    `is_merged` gives the products the operands that they have in an `nn.MultiheadAttention` which
    is asked for its weights: the queries are scaled, and the heads are part of the batch.
    """
    score, mix = [_merge_heads(each) for each in products] if is_merged else products
    if enable_gqa:
        key, value = (_repeat_heads(each, query.size(-3)) for each in (key, value))
    factor = query.size(-1) ** -0.5 if scale is None else scale
    narrow = query.dtype if query.element_size() == 2 and torch.compiler.is_exporting() else None
    if narrow:
        query, key, value = query.float(), key.float(), value.float()
    if is_merged:
        scores = score(torch.matmul, query * factor, key.transpose(-2, -1))
    elif torch.compiler.is_exporting():
        # Only a bare product converts to integers.
        scores = score(torch.matmul, query, key.transpose(-2, -1)) * factor
    else:
        # Scaled first, the scores are far from the limit of f16.
        scores = score(lambda q, k: (q * factor) @ k, query, key.transpose(-2, -1))

    dtype = scores.dtype
    if is_causal:
        allowed = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        scores = scores.where(allowed, -math.inf)
    if attn_mask is not None:
        is_bool = attn_mask.dtype == torch.bool
        scores = scores.where(attn_mask, -math.inf) if is_bool else scores + attn_mask
    # Only a mask can leave a row with nothing to attend to.
    weights = scores.softmax(-1) if attn_mask is None else torch.ops.aten._safe_softmax(scores, -1)
    if weights.dtype != dtype:
        weights = weights.to(dtype)
    if dropout_p:
        weights = functional.dropout(weights, dropout_p)
    result = mix(torch.matmul, weights, value)
    return (result.to(narrow), weights.to(narrow)) if narrow else (result, weights)
