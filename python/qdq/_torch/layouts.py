"""Finds out whether a model's result depends on strides, which compiled tensors lack."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_READ_STRIDES = {Tensor.as_strided, torch.as_strided, Tensor.stride, Tensor.storage_offset}

_RESHAPES = {
    Tensor.reshape_as,
    *(
        getattr(owner, name)
        for owner in (torch, Tensor)
        for name in ("flatten", "ravel", "reshape")
    ),
}
# Strides decide whether these give a view or a copy, which shows in a change in place.
_MAY_COPY = {Tensor.contiguous, Tensor.is_contiguous, *_RESHAPES}


def _guard_view(source: Tensor, result: Tensor) -> None:
    """Sizes that happen to be equal can make a view of what else is a copy.

    PyTorch takes symbols to differ without a guard. Comparing them records one.
    """
    if not source.is_contiguous():
        for old, new in itertools.product(range(1, source.dim()), range(1, result.dim())):
            bool(math.prod(source.shape[:old]) == math.prod(result.shape[:new]))


class LayoutObserver(TorchFunctionMode):
    """Sees the calls of the model's own code, and not those that PyTorch makes for them."""

    def __init__(self, *, guards_views: bool) -> None:
        super().__init__()
        self.guards_views = guards_views
        # What the model is calling.
        self.function: Any = None
        self.reads_strides = False
        self.may_copy = False
        # Export records nothing for `tensor.data = other`.
        self.swaps_memory = False
        self.packs_sequences = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # As inside `torch.cond`, which allows no side effects.
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **(kwargs or {}))
        self.reads_strides |= func in _READ_STRIDES
        self.may_copy |= func in _MAY_COPY
        self.swaps_memory |= func == Tensor.data.__set__  # type: ignore[attr-defined]
        self.packs_sequences |= func is torch._pack_padded_sequence
        self.function = func
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self.function = None
        if self.guards_views and func in _RESHAPES and args:
            _guard_view(args[0], result)
        return result
