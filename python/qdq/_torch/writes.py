"""Notices writes to tensors, also those that PyTorch's version counters miss."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from qdq._torch.patching import without_dynamo
from qdq._torch.trees import get_tensors

_RESULTS_LOCK = threading.Lock()
_results: "weakref.WeakKeyDictionary[Any, dict[object, int]]" = weakref.WeakKeyDictionary()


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


def compute_until_written(function: Callable[[Tensor], int], tensor: Tensor) -> int:
    """Return `function(tensor)`, from an earlier call if nothing can have written there since.

    It marks the memory as copy-on-write, which PyTorch takes back before it writes. No copy
    comes of that, as there is no second owner. Memory that PyTorch does not own alone, such as
    NumPy's or a mapped file's, cannot be marked.
    """
    storage = tensor.untyped_storage()
    key = function, tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()
    with _RESULTS_LOCK:
        if not torch._C._is_cow_tensor(tensor):  # type: ignore[attr-defined]
            _results.pop(storage, None)
        known = _results.setdefault(storage, {})
        if key not in known:
            known[key] = function(tensor)
            if storage.resizable() and (tensor.is_cuda or not storage.is_shared()):
                with contextlib.suppress(RuntimeError):
                    torch._lazy_clone(tensor.detach())
        return known[key]
