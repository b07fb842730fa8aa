"""The PyTorch functions whose operands the insertion pass may quantize."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Product(NamedTuple):
    # Calls are named by their family, and numbered within it.
    family: str
    # The position and the keyword of each operand, in the pass's order.
    operands: tuple[tuple[int, str], ...]

    def get_operands(self, args: Any, kwargs: Any) -> list[Any]:
        return [args[i] if i < len(args) else kwargs.get(key) for i, key in self.operands]

    def call_on(
        self, function: Callable[..., Tensor], args: Any, kwargs: Any, *operands: Tensor
    ) -> Tensor:
        """Make a call with other operands."""
        new_args, new_kwargs = list(args), dict(kwargs)
        for (index, keyword), operand in zip(self.operands, operands, strict=True):
            if index < len(args):
                new_args[index] = operand
            elif keyword in kwargs:
                new_kwargs[keyword] = operand
        return function(*new_args, **new_kwargs)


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
FLOAT_PRODUCTS = functional.bilinear, functional.embedding_bag

# Takes a function of two tensors, and those tensors.
Multiply = Callable[[Callable[[Tensor, Tensor], Tensor], Tensor, Tensor], Tensor]
