"""Checksums of tensors, which tell whether any bit has changed."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from qdq import _native
from qdq._tensors import dense

_WORDS = {1: torch.int8, 2: torch.int16}


@functools.cache
def _draw_keys(count: int, device: torch.device) -> Tensor:
    keys = torch.empty(count, dtype=torch.int64, device="cpu")
    return keys.random_(generator=torch.Generator().manual_seed(0)).to(device)


def hash_rows(tensor: Tensor) -> Tensor:
    """A multilinear hash of each row, on the tensor's device: its words times random keys."""
    rows = (tensor.flatten(1) if tensor.dim() > 1 else tensor.flatten()[None]).detach().contiguous()
    words = rows.view(_WORDS.get(rows.element_size(), torch.int32))
    return (words * _draw_keys(words.shape[1], words.device)).sum(1)


def compute_checksums(tensors: Sequence[Tensor]) -> list[int]:
    """Of a GPU's tensors, only the hashes of the rows come to the host."""
    on_host = [each for each in tensors if each.is_cpu]
    hashes = [hash_rows(each) for each in tensors if not each.is_cpu and each.numel()]
    for device in dict.fromkeys(each.device for each in hashes):
        on_host.append(torch.cat([each for each in hashes if each.device == device]).cpu())
    return _native.checksums([dense(each, "a weight") for each in on_host], torch.get_num_threads())
