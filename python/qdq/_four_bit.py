"""4-bit weights and their state, as bitsandbytes stores them."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._operators import four_bit
from qdq._operators.shapes import REAL_DTYPES, require_dense
from qdq.errors import QDQError

_QUANT_TYPES = ("nf4", "fp4")
_BLOCKSIZES = tuple(2**power for power in range(5, 13))
_NESTED_BLOCKSIZE = 256
_HEADER_PREFIX = "quant_state.bitsandbytes__"
_DTYPES = {str(dtype).removeprefix("torch."): dtype for dtype in REAL_DTYPES}


def _check_options(blocksize: object, quant_type: object) -> str:
    if not isinstance(blocksize, int) or blocksize not in _BLOCKSIZES:
        raise QDQError(f"blocksize must be a power of two from 32 to 4096, but is {blocksize!r}")
    if not isinstance(quant_type, str) or quant_type.lower() not in _QUANT_TYPES:
        raise QDQError(f"quant_type must be 'nf4' or 'fp4', but is {quant_type!r}")
    return quant_type.lower()


def get_table(quant_type: str, device: torch.device) -> Tensor:
    return torch.tensor(describe(quant_type).values, dtype=torch.float32, device=device)


def _build_nested_table() -> Tensor:
    """0, 1, and in each of 7 decades the centres of twice as many slices as in the one below."""
    decades = []
    for decade in range(7):
        edges = torch.linspace(0.1, 1, 2**decade + 1, dtype=torch.float32, device="cpu")
        decades.append(10 ** (decade - 6) * ((edges[:-1] + edges[1:]) / 2))
    positive = torch.cat(decades)
    return torch.cat([-positive.flip(0), positive.new_zeros(1), positive, positive.new_ones(1)])


@dataclass(eq=False)
class QuantState:
    """What it takes to decode a packed weight.

    If the statistics are `nested`, `absmax` holds bytes, which `state2` and `offset` decode.
    `state2` has no shape and no `quant_type`.
    """

    absmax: Tensor
    shape: torch.Size | None = None
    code: Tensor | None = None
    blocksize: int = 64
    quant_type: str | None = None
    dtype: torch.dtype = torch.float32
    offset: Tensor | None = None
    state2: "QuantState | None" = None

    @property
    def nested(self) -> bool:
        return self.state2 is not None

    def to(self, device: str | torch.device) -> Self:
        """Move the tensors, in place."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor | QuantState):
                setattr(self, name, value.to(device))
        return self

    def as_dict(self, packed: bool = False) -> dict[str, Any]:
        """Return the entries of a checkpoint. With `packed`, all of them are tensors."""
        tensors = {"absmax": self.absmax, "quant_map": self.code}
        plain: dict[str, Any] = {
            "quant_type": self.quant_type,
            "blocksize": self.blocksize,
            "dtype": str(self.dtype).removeprefix("torch."),
            "shape": tuple(self.shape or ()),
        }
        if self.state2 is not None and self.state2.code is not None and self.offset is not None:
            # A copy, since a tensor file holds no tensor twice.
            tensors |= {
                "nested_absmax": self.state2.absmax,
                "nested_quant_map": self.state2.code.clone(),
            }
            plain |= {
                "nested_blocksize": self.state2.blocksize,
                "nested_dtype": "float32",
                "nested_offset": 0.0 if self.offset.is_meta else self.offset.item(),
            }
        if not packed:
            return tensors | plain
        header = torch.tensor(list(json.dumps(plain).encode()), dtype=torch.uint8, device="cpu")
        return tensors | {f"{_HEADER_PREFIX}{self.quant_type}": header}

    @classmethod
    def from_dict(cls, qs_dict: Mapping[str, Any], device: str | torch.device) -> Self:
        """Read either form of `as_dict`. The keys may start with the weight's name.

        Raises:
            QDQError: If an entry is missing or does not fit the others.
        """
        entries = _Entries(qs_dict, torch.device(device))
        blocksize, dtype = entries.get("blocksize", int), entries.get("dtype", str)
        quant_type = _check_options(blocksize, entries.get("quant_type", str))
        shape = entries.get("shape", list | tuple)
        if dtype not in _DTYPES or not all(type(n) is int and 0 <= n < 2**62 for n in shape):
            raise QDQError(f"a 4-bit weight cannot have the dtype {dtype!r} and the shape {shape}")
        code = entries.get_tensor("quant_map", torch.float32, 16)
        stated = entries.get("quant_map", Tensor)
        if not stated.is_meta and not torch.allclose(
            stated.flatten().float(), get_table(quant_type, stated.device), atol=2**-8
        ):
            raise QDQError(f"the state's 'quant_map' is not the table of {quant_type}")

        count, is_nested = -(-math.prod(shape) // blocksize), entries.has("nested_absmax")
        absmax = entries.get_tensor("absmax", torch.uint8 if is_nested else torch.float32, count)
        state = cls(absmax, torch.Size(shape), code, blocksize, quant_type, _DTYPES[dtype])
        if is_nested:
            nested_blocksize = entries.get("nested_blocksize", int)
            _check_options(nested_blocksize, quant_type)
            state.offset = code.new_tensor(entries.get("nested_offset", float | int))
            state.state2 = cls(
                entries.get_tensor("nested_absmax", torch.float32, -(-count // nested_blocksize)),
                code=entries.get_tensor("nested_quant_map", torch.float32, 256),
                blocksize=nested_blocksize,
            )
        return state


class _Entries:
    """The entries of a stored state by their last names, with its header read."""

    def __init__(self, stored: Mapping[str, Any], device: torch.device) -> None:
        self._device = device
        self._values: dict[str, Any] = {}
        for key, value in stored.items():
            read = (
                self._read_header(key, value)
                if _HEADER_PREFIX in key
                else {key.rpartition(".")[2]: value}
            )
            if twice := read.keys() & self._values.keys():
                raise QDQError(f"the state has '{min(twice)}' twice; pass that of one weight")
            self._values |= read

    @staticmethod
    def _read_header(key: str, header: Tensor) -> dict[str, Any]:
        try:
            return dict(json.loads(bytes(header.tolist())))
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise QDQError(f"'{key}' must hold a JSON object as bytes: {error}") from None

    def has(self, key: str) -> bool:
        return key in self._values

    def get(self, key: str, kind: Any) -> Any:
        if key not in self._values:
            raise QDQError(f"the state of a 4-bit weight lacks '{key}'")
        if not isinstance(self._values[key], kind):
            raise QDQError(f"the state's '{key}' cannot be a {type(self._values[key]).__name__}")
        return self._values[key]

    def get_tensor(self, key: str, dtype: torch.dtype, count: int) -> Tensor:
        tensor: Tensor = self.get(key, Tensor)
        is_widened = dtype.is_floating_point and tensor.is_floating_point()
        if tensor.numel() != count or not (tensor.dtype == dtype or is_widened):
            raise QDQError(
                f"the state's '{key}' must be {count} of {dtype}, "
                f"but is {tensor.numel()} of {tensor.dtype}"
            )
        return tensor.to(self._device, dtype).flatten()


def quantize_4bit(
    w: Tensor, blocksize: int = 64, quant_type: str = "nf4", compress_statistics: bool = False
) -> tuple[Tensor, QuantState]:
    """Return the packed weight and its state, on the weight's device, which may be `meta`.

    Args:
        w: A float32, bfloat16 or float16 tensor of any shape.
        blocksize: How many values in row-major order share a scale: a power of two, 32 to 4096.
        quant_type: `nf4` or `fp4`.
        compress_statistics: Whether the scales are quantized too, to a byte each.

    Raises:
        QDQError: If an argument does not fit, or `w` holds NaN or infinity.
    """
    require_dense(w, "w")
    quant_type = _check_options(blocksize, quant_type)
    packed, absmax = four_bit.pack_4bit(w.detach(), blocksize, quant_type)
    state = QuantState(
        absmax, w.shape, get_table(quant_type, w.device), blocksize, quant_type, w.dtype
    )
    if compress_statistics:
        table = _build_nested_table().to(w.device)
        state.offset = absmax.mean().nan_to_num()
        state.absmax, nested = four_bit.compress_scales(
            absmax - state.offset, table, _NESTED_BLOCKSIZE
        )
        state.state2 = QuantState(nested, code=table, blocksize=_NESTED_BLOCKSIZE)
    return packed, state


def get_operands(packed: Tensor, state: QuantState) -> tuple[Any, ...]:
    """Return what the operators take to decode a weight."""
    absmax, inner = state.absmax, state.state2
    if inner is not None:
        absmax = four_bit.expand_scales(
            absmax, inner.absmax, inner.code, state.offset, inner.blocksize
        )
    # bitsandbytes can keep the bytes in another dtype, which FSDP needs.
    if packed.dtype != torch.uint8:
        packed = packed.detach().flatten().view(torch.uint8)
    return packed, absmax, list(state.shape or ()), state.dtype, state.blocksize, state.quant_type


def dequantize_4bit(packed: Tensor, state: QuantState) -> Tensor:
    """Return the weight, in the dtype and the shape that it had.

    Raises:
        QDQError: If `packed` and `state` do not belong together.
    """
    # The `weight` of a frozen layer stands for its bytes here.
    packed = getattr(packed, "packed", packed)
    require_dense(packed, "the packed weight")
    _check_options(getattr(state, "blocksize", None), getattr(state, "quant_type", None))
    weight: Tensor = four_bit.unpack_4bit(*get_operands(packed, state))
    return weight
