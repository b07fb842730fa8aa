"""Tensors and paths in the form that the extension takes."""

import os
from typing import Any

import torch

from qdq.errors import QDQError

StrPath = str | os.PathLike[str]
# Those of a call, by position and by keyword.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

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
    if tensor.dtype not in DTYPES:
        raise QDQError(f"{what} is {tensor.dtype}, which QDQ does not have")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise QDQError(f"{what} is sparse or nested, but must be dense")
    if tensor.requires_grad or type(tensor) is not torch.Tensor:
        tensor = tensor.detach()
    return (
        tensor
        if tensor.is_contiguous() and not tensor.is_neg()
        else tensor.resolve_neg().contiguous()
    )


def to_cpu(tensor: torch.Tensor, what: str) -> torch.Tensor:
    if tensor.is_meta:
        raise QDQError(f"{what} is on meta, where it has no values to move to cpu")
    return tensor.cpu()


def name_autocast(dtype: torch.dtype | None) -> str | None:
    """Return the compiler's name for the dtype of an autocast."""
    if dtype is None:
        return None
    if dtype is not torch.bfloat16 and dtype is not torch.float16:
        raise QDQError(f"autocast must be torch.bfloat16, torch.float16 or None, but is {dtype!r}")
    return "bf16" if dtype is torch.bfloat16 else "f16"


def encode_text(text: str, what: str) -> bytes:
    """Return `text` as a C string."""
    if "\0" in text:
        raise QDQError(f"{what} holds a NUL: {text!r}")
    return text.encode(errors="replace")


def encode_path(path: StrPath, what: str) -> bytes:
    """Return `path` as a C string."""
    if not isinstance(path, str | os.PathLike):
        raise QDQError(f"{what} must be a string or a path, but is {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise QDQError(f"{what} is empty or holds a NUL: {path!r}")
    return encoded
