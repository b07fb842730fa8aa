"""Tensors and paths in the form that the extension takes."""

import os

import torch

from qdq.errors import QDQError

StrPath = str | os.PathLike[str]

# In the order of QdqDType.
DTYPES = (
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
)


def dense(tensor: object, what: str) -> torch.Tensor:
    """Return `tensor` in row-major order, or refuse it as `what`."""
    if not isinstance(tensor, torch.Tensor):
        raise QDQError(f"{what} must be a tensor, but is {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise QDQError(f"{what} is on {tensor.device}, but QDQ generates code for cpu")
    if tensor.dtype not in DTYPES:
        raise QDQError(f"{what} is {tensor.dtype}, which QDQ does not have")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise QDQError(f"{what} is sparse or nested, but must be dense")
    return tensor.detach().resolve_neg().contiguous()


def encode_path(path: StrPath, what: str) -> bytes:
    """Return `path` as a C string."""
    if not isinstance(path, str | os.PathLike):
        raise QDQError(f"{what} must be a string or a path, but is {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise QDQError(f"{what} is empty or holds a NUL: {path!r}")
    return encoded
