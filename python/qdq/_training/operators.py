"""The PyTorch functions whose operands a MASE config may quantize."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qdq._training.products import PRODUCTS, Product


def _list_operators() -> dict[Any, Product]:
    def layer(family: str, weight: int) -> Product:
        return Product(family, ((0, "input"), (weight, "weight"), (weight + 1, "bias")))

    operators = {
        function: product if product.family == "matmul" else layer(product.family, 1)
        for function, product in PRODUCTS.items()
        if product.family != "embedding"
    }
    for name, weight in {
        "batch_norm": 3,
        "group_norm": 2,
        "instance_norm": 3,
        "layer_norm": 2,
    }.items():
        operators[getattr(functional, name)] = layer(name, weight)
    operators[functional.rms_norm] = Product("rms_norm", ((0, "input"), (2, "weight")))
    for name in ("gelu", "relu", "selu", "softplus", "tanh"):
        for owner in (torch, Tensor, functional):
            if hasattr(owner, name):
                operators[getattr(owner, name)] = Product(name, ((0, "input"),))
    for name in ("add", "mul", "sub"):
        methods = (getattr(Tensor, each) for each in (name, f"__{name}__", f"__r{name}__"))
        for function in (getattr(torch, name), *methods):
            operators[function] = Product(name, ((0, "input"), (1, "other")))
    return operators


OPERATORS = _list_operators()

# For each function that works in place, the one that does not.
IN_PLACE: dict[Any, Any] = {
    **{getattr(Tensor, f"{n}_"): getattr(Tensor, n) for n in ("add", "mul", "relu", "sub", "tanh")},
    **{getattr(Tensor, f"__i{n}__"): getattr(Tensor, n) for n in ("add", "mul", "sub")},
    **{getattr(torch, f"{n}_"): getattr(torch, n) for n in ("relu", "selu", "tanh")},
}
