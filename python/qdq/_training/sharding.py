"""Whole copies of a prepared model that FSDP2 has sharded, or whose checkpoint is."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._tensors import StrPath
from qdq.errors import QDQError


def _copy_with(model: torch.nn.Module, make: Callable[[Tensor], Tensor]) -> torch.nn.Module:
    """An unsharded copy, in which `make` gives each parameter and buffer."""
    copies: dict[int, Any] = {}
    with internals.without_sharding(model), torch.no_grad():
        for each in model.parameters():
            copies[id(each)] = torch.nn.Parameter(make(each), each.requires_grad)
        for buffer in model.buffers():
            copies[id(buffer)] = make(buffer)
        return copy.deepcopy(model, copies)


def gather(model: torch.nn.Module) -> torch.nn.Module:
    """Return a copy on the CPU. All ranks have to call this."""
    return _copy_with(model, lambda x: getattr(x, "full_tensor", x.detach)().to("cpu", copy=True))


def load_distributed(model: torch.nn.Module, folder: StrPath) -> torch.nn.Module:
    """Return a copy on the CPU, with the state in a folder of `torch.distributed.checkpoint`."""
    from torch.distributed.checkpoint.filesystem import FileSystemReader
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata
    from torch.distributed.checkpoint.state_dict_loader import load

    if not (Path(folder) / ".metadata").is_file():
        raise QDQError(f"'{folder}' is no distributed checkpoint, since it has no .metadata")
    stored = FileSystemReader(Path(folder)).read_metadata().state_dict_metadata
    saved = model.state_dict(keep_vars=True)
    known = set(map(id, saved.values()))
    if lost := [
        name for name, each in model.named_buffers() if each.is_meta and id(each) not in known
    ]:
        raise QDQError(f"no checkpoint holds the buffer '{lost[0]}', so it must not be on meta")

    # The model's state may lie within that of an application, and an average beside it.
    name = next(name for name, _ in (*model.named_parameters(), *model.named_buffers()))
    prefixes = [key.removesuffix(name) for key in stored if f".{key}".endswith(f".{name}")]
    prefixes = [
        each
        for each in prefixes
        if any(key.startswith(each) and ".qdq." in f".{key}" for key in stored)
    ]
    usual = [each for each in prefixes if f".{each}".endswith(".model.")]
    if len(chosen := prefixes if len(prefixes) < 2 else usual) != 1:
        found = f"several, under {', '.join(map(repr, sorted(prefixes)))}" if prefixes else "none"
        raise QDQError(f"'{folder}' has to hold one state of this prepared model, but has {found}")

    state = {
        key: torch.empty(each.size, dtype=each.properties.dtype, device="cpu")
        for key, each in stored.items()
        if key.startswith(chosen[0]) and isinstance(each, TensorStorageMetadata)
    }
    load(state, checkpoint_id=Path(folder), no_dist=True)
    whole = _copy_with(
        model,
        lambda x: (
            torch.zeros(x.shape, dtype=x.dtype, device="cpu")
            if id(x) in known
            else x.to("cpu", copy=True)
        ),
    )
    own = {key.removeprefix(chosen[0]): each for key, each in state.items()}
    if missing := whole.load_state_dict(own, strict=False).missing_keys:
        raise QDQError(f"'{folder}' lacks '{chosen[0]}{missing[0]}'")
    return whole
