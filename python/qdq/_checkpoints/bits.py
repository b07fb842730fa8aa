"""Codes as streams of bits."""

import numpy as np
import torch
from torch import Tensor


def _to_bits(codes: Tensor, width: int, order: str) -> Tensor:
    places = torch.arange(width, dtype=torch.uint8)
    return (codes[..., None] >> (places if order == "little" else places.flip(0)) & 1).flatten(-2)


def join(codes: Tensor, width: int, order: str) -> Tensor:
    """Pack the last axis into bytes. With `little`, each starts from its lowest bit."""
    codes = codes.view(torch.uint8) & (2**width - 1)
    if 8 % width:
        bits = _to_bits(codes, width, order).numpy()
        return torch.from_numpy(np.packbits(bits, -1, order))  # type: ignore[call-overload]
    count = 8 // width
    padded = torch.nn.functional.pad(codes, (0, -codes.size(-1) % count))
    runs = torch.unflatten(padded, -1, (-1, count))
    packed = torch.zeros(runs.shape[:-1], dtype=torch.uint8)
    for place in range(count):
        packed |= runs[..., place] << width * (place if order == "little" else count - 1 - place)
    return packed


def split(packed: Tensor, width: int, order: str) -> Tensor:
    """The inverse of `join`, for bytes or for little-endian words. The codes are unsigned."""
    packed = packed.contiguous().view(torch.uint8)
    if 8 % width == 0:
        shifts = range(0, 8, width) if order == "little" else range(8 - width, -1, -width)
        return torch.stack([packed >> shift & (2**width - 1) for shift in shifts], -1).flatten(-2)
    bits = _to_bits(packed, 8, order)
    bits = torch.unflatten(bits[..., : bits.size(-1) // width * width], -1, (-1, width))
    return join(bits, 1, order)[..., 0] >> (0 if order == "little" else 8 - width)


def to_signed(codes: Tensor, width: int) -> Tensor:
    """For codes that count from the least number."""
    return (codes - (1 << width - 1)).view(torch.int8)
