"""What a subclass of `Tensor` without memory of its own needs."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Subclass = TypeVar("Subclass", bound=torch.Tensor)


def make_wrapper(
    kind: type[Subclass], shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Subclass:
    made: Any = torch.Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=device)
    return made  # type: ignore[no-any-return]


def call_past_subclasses(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Go on from `__torch_function__` to `__torch_dispatch__`."""
    with torch._C.DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def writes_to(operator: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that a call of an operator changes in place."""
    schema = operator._schema.arguments
    given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
    return [given.get(each.name) for each in schema if each.alias_info and each.alias_info.is_write]
