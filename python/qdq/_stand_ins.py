"""Lets a trace go on past an operator whose tensors disagree in device or dtype."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from qdq import _torch as internals


def _find_activation(tensors: list[torch.Tensor]) -> torch.Tensor:
    return max(tensors, key=lambda t: (t.dim() > 0, not isinstance(t, torch.nn.Parameter), t.dim()))


def run_on_stand_ins(operator: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Return what `operator` would give if its tensors were like its activation, else None."""
    tensors = internals.get_tensors((args, kwargs))
    floats = [tensor for tensor in tensors if tensor.is_floating_point()]
    if len({t.device for t in tensors}) < 2 and len({t.dtype for t in tensors}) < 2:
        return None
    device = _find_activation(tensors).device

    def move(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(tensor, device=device)

    def move_and_cast(tensor: torch.Tensor) -> torch.Tensor:
        dtype = _find_activation(floats).dtype if tensor.is_floating_point() else None
        return torch.empty_like(tensor, device=device, dtype=dtype)

    def make_float(tensor: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(tensor, device=device, dtype=_find_activation(floats).dtype)

    for replace in (move, move_and_cast, make_float):
        # What still fails has another cause, which the first error names.
        with contextlib.suppress(Exception):
            new_args, new_kwargs = internals.map_tensors(replace, (args, kwargs))
            result = operator(*new_args, **new_kwargs)
            # An operator that works in place returns its first tensor.
            return args[0] if args and result is new_args[0] else result
    return None
