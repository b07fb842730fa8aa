"""Keeps the memory of tensors from being written."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from qdq._torch.patching import without_dynamo
from qdq._torch.trees import get_tensors


def identify_memory(tensor: Tensor) -> int | None:
    """The same for all views of one storage; None for what has no plain storage."""
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_plain and not tensor.is_meta else None


class _CopyBeforeWrite(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, guarded: Iterable[int]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._guarded = set(guarded)
        self.copies: dict[int | None, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(func, torch._ops.HigherOrderOperator):
            # Export has refused any that writes.
            return func(*args, **kwargs)
        parameters = func._schema.arguments
        given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        # The schemas of batch norm do not say that it updates these.
        written = [given.get("running_mean"), given.get("running_var")]
        written += [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
        for tensor in get_tensors(written):
            if (key := identify_memory(tensor)) in self._guarded and key not in self.copies:
                self.copies[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()  # type: ignore[no-untyped-call]
        return func(*args, **kwargs)


@contextlib.contextmanager
def divert_writes(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Afterwards, each of `tensors` that was written has new memory, and its old is as it was."""
    owners = [(key, each) for each in tensors if (key := identify_memory(each)) is not None]
    mode = _CopyBeforeWrite(key for key, _ in owners)
    try:
        with without_dynamo(), mode:
            yield
    finally:
        for key, tensor in owners:
            if key in mode.copies:
                tensor.data = tensor.detach().clone()
        for storage, copy in mode.copies.values():
            storage.copy_(copy)
