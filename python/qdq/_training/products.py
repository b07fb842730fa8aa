"""The PyTorch functions whose operands the insertion pass may quantize."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Product(NamedTuple):
    # Calls are counted by family, so `bmm` in one path and `matmul` in another are one call.
    family: str
    # The position and the keyword of each operand, in the pass's order.
    operands: tuple[tuple[int, str], ...]


def _list_products() -> dict[Any, Product]:
    layer = (0, "input"), (1, "weight")
    products: dict[Any, Product] = {
        functional.linear: Product("linear", layer),
        functional.embedding: Product("embedding", ((1, "weight"),)),
        Tensor.__matmul__: Product("matmul", ((0, "self"), (1, "other"))),
        Tensor.__rmatmul__: Product("matmul", ((1, "other"), (0, "self"))),
        torch.linalg.matmul: Product("matmul", ((0, "input"), (1, "other"))),
    }
    for name in ("conv", "conv_transpose"):
        for rank in (1, 2, 3):
            products[getattr(torch, f"{name}{rank}d")] = Product("conv", layer)
    for name, operands in {
        "matmul": ((0, "input"), (1, "other")),
        "mm": ((0, "input"), (1, "mat2")),
        "bmm": ((0, "input"), (1, "mat2")),
        "addmm": ((1, "mat1"), (2, "mat2")),
        "baddbmm": ((1, "batch1"), (2, "batch2")),
    }.items():
        products[getattr(torch, name)] = products[getattr(Tensor, name)] = Product(
            "matmul", operands
        )
    return products


PRODUCTS = _list_products()

# These multiply too, but the pass has no role for them.
FLOAT_PRODUCTS = (
    functional.bilinear,
    functional.embedding_bag,
    torch.einsum,
    torch.gru,
    torch.gru_cell,
    torch.lstm,
    torch.lstm_cell,
    torch.rnn_relu,
    torch.rnn_tanh,
    torch.tensordot,
)

# Takes a function of two tensors, and those tensors.
Multiply = Callable[[Callable[[Tensor, Tensor], Tensor], Tensor, Tensor], Tensor]


def _repeat_heads(shared: Tensor, heads: int) -> Tensor:
    *batch, shared_heads, length, width = shared.shape
    grouped = shared.unsqueeze(-3).expand(
        *batch, shared_heads, heads // shared_heads, length, width
    )
    return grouped.reshape(*batch, heads, length, width)


def attend(
    multiply: Multiply,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, with its two products left to `multiply`."""
    if enable_gqa:
        key, value = (_repeat_heads(each, query.size(-3)) for each in (key, value))
    factor = query.size(-1) ** -0.5 if scale is None else scale
    narrow = query.dtype if query.element_size() == 2 and torch.compiler.is_exporting() else None
    if narrow:
        query, key, value = query.float(), key.float(), value.float()
    if torch.compiler.is_exporting():
        # Only a bare product converts to integers.
        scores = multiply(torch.matmul, query, key.transpose(-2, -1)) * factor
    else:
        # Scaled first, the scores are far from the limit of f16.
        scores = multiply(lambda q, k: (q * factor) @ k, query, key.transpose(-2, -1))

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
    result = multiply(torch.matmul, weights, value)
    return result.to(narrow) if narrow else result
