"""What the runtime shares with PyTorch on a GPU: streams, memory and tensors."""

import functools
import math
import re

import torch
from torch import Tensor

from qdq._tensors import DTYPES
from qdq._torch import get_raw_stream
from qdq.errors import QDQError

# The runtime's number for the CPU. A GPU has its ordinal.
HOST = -1


@functools.cache
def is_shared() -> bool:
    """Whether PyTorch has CUDA tensors. If not, the runtime may still find a driver."""
    return torch.version.cuda is not None and torch.cuda.is_available()


@functools.cache
def has_kernels(device: torch.device) -> bool:
    """Whether `device` is a GPU that generated kernels run on."""
    return (
        device.type == "cuda" and is_shared() and torch.cuda.get_device_capability(device) >= (8,)
    )


def name_device(device: str | torch.device | None) -> str | None:
    """Return the compiler's name for a device."""
    if device is None:
        return None
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,3}))?", str(device).lower())
    if not match:
        raise QDQError(
            f"there is no back end for the device '{device}'; the devices are: cpu, cuda, cuda:N"
        )
    if not match[1]:
        return "cpu"
    return f"cuda:{int(match[2] or (torch.cuda.current_device() if is_shared() else 0))}"


def name_ordinal(ordinal: int) -> str:
    return "cpu" if ordinal == HOST else f"cuda:{ordinal}"


def get_stream(ordinal: int) -> int:
    """The extension calls this and `allocate` by name."""
    return get_raw_stream(ordinal)


def allocate(ordinal: int, size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", ordinal))


def view_output(buffer: Tensor, dtype: int, shape: list[int]) -> Tensor:
    """A view, so that PyTorch's allocator knows the memory, as `record_stream` needs."""
    if not math.prod(shape):
        return buffer.new_empty(shape, dtype=DTYPES[dtype])
    return buffer.view(DTYPES[dtype]).view(shape)
