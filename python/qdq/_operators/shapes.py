"""What the quantizer operators take and give, whatever the device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qdq.errors import QDQError

REAL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def get_range_shape(shape: Sequence[int], axes: Sequence[int] | None) -> tuple[int, ...]:
    """Return the shape of one value for each run of `axes`; None stands for the whole tensor."""
    if axes is None:
        return ()
    rank = len(shape)
    if any(not -rank <= axis < rank for axis in axes):
        raise QDQError(f"a tensor of the shape {tuple(shape)} lacks one of the axes {list(axes)}")
    return tuple(1 if i in axes or i - rank in axes else size for i, size in enumerate(shape))


def require_dense(x: object, what: str = "x") -> None:
    if not isinstance(x, Tensor) or x.layout != torch.strided or x.is_nested:
        raise QDQError(
            f"{what} must be a dense tensor, but is {getattr(x, 'layout', type(x).__name__)}"
        )


def check_real(x: Tensor) -> None:
    if x.dtype not in REAL_DTYPES:
        raise QDQError(f"a quantizer takes float32, bfloat16 or float16, but got {x.dtype}")


def check_like(tensor: Tensor, what: str, like: Tensor, dtype: torch.dtype) -> None:
    if (tensor.dtype, tensor.shape, tensor.device) != (dtype, like.shape, like.device):
        raise QDQError(
            f"{what} must be {dtype}{list(like.shape)} on {like.device}, "
            f"but is {tensor.dtype}{list(tensor.shape)} on {tensor.device}"
        )


def check_params(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> None:
    check_real(x)
    check_like(scale, "the scale", scale, torch.float32)
    if zero_point is not None:
        check_like(zero_point, "the zero point", scale, torch.int32)
    if scale.device != x.device:
        raise QDQError(f"the scale is on {scale.device}, but its tensor is on {x.device}")
    if scale.dim() and (
        scale.dim() != x.dim()
        or any(
            count != 1 and count != size for count, size in zip(scale.shape, x.shape, strict=True)
        )
    ):
        raise QDQError(
            f"a scale of the shape {list(scale.shape)} does not fit a tensor of {list(x.shape)}"
        )
