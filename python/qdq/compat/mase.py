"""MASE's quantizers as functions. Its TOML configs are recipes as they stand."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from qdq import _native
from qdq._operators.blocks import round_blocks
from qdq._operators.shapes import require_dense
from qdq._tensors import encode_text
from qdq._torch import constant_when_compiled
from qdq.errors import QDQError

__all__ = ["quantizer"]


@functools.cache
def _ask(name: str, parameters: str, rank: int) -> tuple[str, tuple[int, ...]]:
    answer = json.loads(
        _native.describe_mase_quantizer(encode_text(name, "the name"), parameters, rank)
    )
    return answer["format"], tuple(answer["block"])


@constant_when_compiled
def _describe(name: str, parameters: str, rank: int) -> tuple[str, tuple[int, ...]]:
    """Return the format and the block."""
    return _ask(name, parameters, rank)


@dataclass(frozen=True)
class _Quantizer:
    name: str
    # As JSON.
    parameters: str

    def __call__(self, x: Tensor) -> Tensor:
        require_dense(x)
        format, block = _describe(self.name, self.parameters, x.dim())
        result: Tensor = round_blocks(x, format, list(block), True)
        return result


@dataclass(frozen=True)
class _Flattening:
    """Runs a quantizer on one row, in which `axis` varies fastest."""

    inner: _Quantizer
    axis: int

    def __call__(self, x: Tensor) -> Tensor:
        require_dense(x)
        _, (length,) = _describe(self.inner.name, self.inner.parameters, 1)
        if not -x.dim() <= self.axis < x.dim() or x.numel() % length:
            raise QDQError(
                f"a tensor of the shape {list(x.shape)} has no whole blocks of {length} "
                f"along the axis {self.axis}"
            )
        moved = x.movedim(self.axis, -1)
        return self.inner(moved.flatten()).view(moved.shape).movedim(-1, self.axis)


def quantizer(name: str, **params: Any) -> Callable[[Tensor], Tensor]:
    """Return MASE's quantizer `name`, with its parameters set. Its gradient is 1 everywhere.

    The names are `integer` or `fixed`, `integer_floor`, `minifloat_denorm`, `minifloat_ieee`,
    `log`, `block_fp`, `block_minifloat`, `block_log`, `mxint`, `binary` and `ternary`.

    Raises:
        QDQError: For another name, or a parameter that is unknown, missing or out of range.
    """
    name = str(name).lower()
    axis = params.pop("block_dim", -1) if name == "mxint" else None
    try:
        # NumPy's numbers and tensors have `tolist`.
        inner = _Quantizer(name, json.dumps(params, default=lambda value: value.tolist()))
    except AttributeError:
        raise QDQError(
            f"the parameters of '{name}' must be numbers, flags or lists: {params}"
        ) from None
    _describe(name, inner.parameters, 1)
    if name != "mxint":
        return inner
    if not isinstance(axis, int):
        raise QDQError(f"'block_dim' must be an integer, but is {axis!r}")
    return _Flattening(inner, axis)
