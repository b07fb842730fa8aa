"""Keeps less memory between the forward and the backward pass."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from qdq import _torch as internals
from qdq._operators import integers


def recomputing(tensor: Tensor, recompute: Callable[[], Tensor]) -> saved_tensors_hooks:
    """Return a context in which autograd does not keep `tensor`, but asks for it again."""
    # Autograd keeps the hooks, so they must not hold the tensor.
    address = tensor.untyped_storage().data_ptr()

    def pack(saved: Tensor) -> Callable[[], Tensor]:
        if (
            type(saved) is Tensor
            and saved.layout == torch.strided
            and saved.untyped_storage().data_ptr() == address
        ):
            view = saved.shape, saved.stride(), saved.storage_offset()
            return lambda: recompute().as_strided(*view)
        return _keep(saved.detach())

    return saved_tensors_hooks(pack, lambda unpack: unpack())


def _keep(saved: Tensor) -> Callable[[], Tensor]:
    """Under hooks, autograd no longer makes this check itself."""
    version = internals.get_version(saved)

    def unpack() -> Tensor:
        if internals.get_version(saved) != version:
            raise RuntimeError(
                f"a tensor of the shape {list(saved.shape)} that the gradient needs "
                "has been modified by an inplace operation"
            )
        return saved

    return unpack


class _ReluInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.mark_dirty(x.relu_())
        ctx.save_for_backward(x.bool())
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return integers.mask_gradient(gradient, *ctx.saved_tensors)


def relu_in_place(x: Tensor) -> Tensor:
    """Keep a mask, not the result: the next layer keeps a rounded copy, and `x` may change."""
    if torch.compiler.is_compiling():
        return x.masked_fill_(x <= 0, 0)
    result: Tensor = _ReluInPlace.apply(x)
    return result
