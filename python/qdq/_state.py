"""Modules whose state follows a move, but not a cast."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from qdq.errors import QDQError


class KeepsDtypes(torch.nn.Module):
    """Has `reset_parameters` called when it leaves `meta`, where it had no values."""

    # Of the checkpoint format. PyTorch saves it in the metadata of a state dict.
    _version = 1

    def reset_parameters(self) -> None:
        raise NotImplementedError

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        def move(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        had_no_values = next(self.buffers()).is_meta
        super()._apply(move, recurse)  # type: ignore[no-untyped-call]
        if had_no_values and not next(self.buffers()).is_meta:
            self.reset_parameters()
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (version := args[0].get("version", 1)) > self._version:
            raise QDQError(
                f"'{prefix.rstrip('.')}' was saved in checkpoint version {version}, but this "
                f"release of QDQ reads up to version {self._version}; upgrade QDQ"
            )
        # With `assign=True`, the dtype of the checkpoint would replace ours.
        for name, tensor in (*self.named_buffers(), *self.named_parameters()):
            if isinstance(saved := state_dict.get(prefix + name), Tensor):
                # An average of integers is a float that may lie just below them.
                is_averaged = saved.is_floating_point() and not tensor.is_floating_point()
                state_dict[prefix + name] = (saved.round() if is_averaged else saved).to(
                    tensor.dtype
                )
        super()._load_from_state_dict(state_dict, prefix, *args)
