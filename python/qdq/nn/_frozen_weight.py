"""The `weight` of a 4-bit layer, for code that reads or writes it."""

from typing import Any, Self

import torch
from torch import Tensor

from qdq import _torch as internals


class FrozenWeight(Tensor):
    """Has no memory. An operator gets the decoded weight, and one that writes thaws the layer."""

    layer: Any

    @classmethod
    def of(cls, layer: Any, dtype: torch.dtype) -> Self:
        shape = layer.out_features, layer.in_features
        weight = internals.make_wrapper(cls, shape, dtype, layer.packed.device)
        weight.layer = layer
        return weight

    @property
    def packed(self) -> Tensor:
        packed: Tensor = self.layer.packed
        return packed

    @property
    def data(self) -> Tensor:
        return self

    @data.setter
    def data(self, value: Tensor) -> None:
        if getattr(value, "layer", None) is not self.layer:
            self._thaw().data = value

    def _is_frozen(self) -> bool:
        return hasattr(self.layer, "decode")

    def _read(self) -> Tensor:
        weight: Tensor = self.layer.decode() if self._is_frozen() else self.layer.weight.detach()
        return weight

    def _thaw(self) -> Tensor:
        if self._is_frozen():
            self.layer.thaw()
        weight: Tensor = self.layer.weight
        return weight

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._read())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._read().clone()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_linear = func is torch.nn.functional.linear and not kwargs
        if is_linear and isinstance(args[1], cls) and args[1]._is_frozen():
            return args[1].layer.multiply(args[0], args[2] if len(args) > 2 else None)
        if func is Tensor.__setitem__ and isinstance(args[0], cls):
            return func(args[0]._thaw().detach(), *args[1:])
        # These would read its memory.
        if func in (Tensor.data_ptr, Tensor.numpy, Tensor.tolist, Tensor.__array__):
            return func(
                args[0].packed if func is Tensor.data_ptr else args[0]._read(),
                *args[1:],
                **kwargs or {},
            )
        return internals.call_past_subclasses(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is torch.ops.aten.detach.default and args[0]._is_frozen():
            return cls.of(args[0].layer, args[0].dtype)
        for each in internals.writes_to(func, args, kwargs or {}):
            if isinstance(each, cls):
                each._thaw()
        args, kwargs = internals.map_tensors(
            lambda x: x._read() if isinstance(x, cls) else x, (args, kwargs or {})
        )
        return func(*args, **kwargs)
