"""Layers whose weights keep the codes and the scales that a checkpoint gave them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F  # noqa: N812
from torch import Tensor

from qdq._checkpoints import bits
from qdq._operators import integers
from qdq._operators.blocks import WHOLE_AXIS, round_blocks, spread_blocks
from qdq.errors import QDQError

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6)
_NVFP4_GROUP = 16


def get_width(format: str) -> int:
    return int(format[-1]) if "int" in format else 8 if format == "fp8_e4m3" else 4


def unpack_codes(packed: Tensor, format: str, length: int) -> Tensor:
    """Give each code of a row a byte again, with its sign."""
    if (width := get_width(format)) == 8:
        return packed
    codes = bits.split(packed, width, "big")[..., :length].view(torch.int8)
    return codes << (8 - width) >> (8 - width) if format.startswith("int") else codes


@torch.library.custom_op("qdq::decode_weight", mutates_args=())
def decode_weight(
    codes: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    offset: Tensor | None,
    format: str,
    block: Sequence[int],
    shape: Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    """The importer makes `qdq.unpack` and `qdq.dequantize` of it."""

    def spread(params: Tensor) -> Tensor:
        return spread_blocks(params, block, shape).float()

    values = unpack_codes(codes, format, shape[-1])
    if format == "fp8_e4m3":
        values = values.view(torch.float8_e4m3fn)
    elif format == "fp4_e2m1":
        values = torch.tensor(_E2M1)[values.long()]
    values = values.float() if zero_point is None else values - spread(zero_point)
    values = values * spread(scale)
    return (values if offset is None else values - spread(offset)).to(dtype)


decode_weight.register_fake(lambda codes, *args: codes.new_empty(args[-2], dtype=args[-1]))


class InputRounding(NamedTuple):
    """How a layer's input is rounded.

    Without a scale, each call finds one for each block. NVFP4 does so always, and its `scale` is
    what those are multiplied by before they are rounded.
    """

    format: str
    is_symmetric: bool = True
    # How many features of a token share a scale; 0 for all, and None for the whole tensor.
    group_size: int | None = 0
    scale: Tensor | None = None
    zero_point: Tensor | None = None


class CodedWeight(torch.nn.Module):
    """A matrix of outputs by inputs, as `(code - zero_point) * scale - offset`."""

    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None
    offset: Tensor | None
    # The input that each column belongs to, where that is not its own place.
    order: Tensor | None

    def __init__(
        self,
        format: str,
        codes: Tensor,
        scale: Tensor,
        zero_point: Tensor | None = None,
        offset: Tensor | None = None,
        *,
        block: Sequence[int] | None = None,
        groups: Tensor | None = None,
    ) -> None:
        """`codes` has a byte for each. `groups` numbers the group of each input."""
        super().__init__()
        self.format, self.shape = format, list(codes.shape)
        if scale.numel() == 1:
            scale = scale.reshape(1, 1)
        if codes.dim() != 2 or scale.dim() != 2 or not scale.numel() or not codes.numel():
            raise QDQError(f"it has codes of {self.shape} and scales of {list(scale.shape)}")
        block = block or [-(-n // count) for n, count in zip(self.shape, scale.shape, strict=True)]
        wanted = [-(-n // length) for n, length in zip(self.shape, block, strict=True)]
        for what, params in {"scales": scale, "zero points": zero_point}.items():
            if (
                params is not None
                and list(params.shape) != wanted
                and params.numel() * scale.numel() != 1
            ):
                raise QDQError(
                    f"its {self.shape} codes need {wanted} {what}, but it has {list(params.shape)}"
                )
        if not scale.isfinite().all():
            raise QDQError("its scales hold NaN or infinity")
        self.block = [WHOLE_AXIS if n == 1 else m for n, m in zip(wanted, block, strict=True)]
        order = None if groups is None else _sort_inputs(groups, self.shape[1], block[1])
        codes = codes if order is None else codes[:, order]
        width = get_width(format)
        packed = codes if width == 8 else bits.join(codes, width, "big")
        has_zero_point = zero_point is not None and bool(zero_point.any())
        buffers = {
            "codes": packed.view(torch.int8),
            "scale": scale,
            "zero_point": zero_point.int().view(wanted) if has_zero_point else None,  # type: ignore[union-attr]
            "offset": offset,
            "order": order,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, None if tensor is None else tensor.contiguous())
        if offset is not None:
            self.block = list(block)

    def decode(self, dtype: torch.dtype) -> Tensor:
        """With its columns in the `order`."""
        tensors = self.codes, self.scale, self.zero_point, self.offset
        weight: Tensor = decode_weight(*tensors, self.format, self.block, self.shape, dtype)
        return weight


def _sort_inputs(groups: Tensor, count: int, length: int) -> Tensor | None:
    """Return the order that makes each group a run, unless it is one already."""
    runs = torch.arange(count) // length
    if groups.shape != runs.shape or not torch.equal(groups.long().sort().values, runs):
        raise QDQError(f"its g_idx does not put {count} inputs into groups of {length}")
    return None if torch.equal(groups.long(), runs) else groups.argsort(stable=True)


def _round_to_nvfp4(x: Tensor, global_scale: Tensor) -> Tensor:
    groups = torch.unflatten(x, -1, (-1, _NVFP4_GROUP))
    scale = groups.abs().amax(-1, keepdim=True) / max(_E2M1) * global_scale
    scale = integers.round_to_format(scale.float(), torch.ones_like(global_scale), None, "fp8_e4m3")
    scale = torch.where(scale == 0, torch.finfo(torch.float8_e4m3fn).eps, scale) / global_scale
    return integers.round_to_format(groups, scale, None, "fp4_e2m1").flatten(-2)


def _round_dynamically(x: Tensor, format: str, is_symmetric: bool, length: int | None) -> Tensor:
    block = None if length is None else [1] * (x.dim() - 1) + [length or WHOLE_AXIS]
    rounded: Tensor = round_blocks(x, format, block, is_symmetric)
    return rounded


class _CodedLayer(torch.nn.Module):
    def __init__(self, coded: CodedWeight, dtype: torch.dtype) -> None:
        super().__init__()
        self.coded, self._dtype = coded, dtype

    @property
    def weight(self) -> Tensor:
        weight, order = self.coded.decode(self._dtype), self.coded.order
        return weight if order is None else weight[:, order.argsort()]


class CodedLinear(_CodedLayer):
    input_scale: Tensor | None
    input_zero_point: Tensor | None

    def __init__(self, layer: Any, coded: CodedWeight, rounding: InputRounding | None) -> None:
        super().__init__(coded, layer.weight.dtype)
        self.out_features, self.in_features = coded.shape
        self.bias, self._rounding = layer.bias, rounding and rounding[:3]
        self.register_buffer("input_scale", rounding and rounding.scale)
        self.register_buffer("input_zero_point", rounding and rounding.zero_point)

    def forward(self, x: Tensor) -> Tensor:
        if self.coded.order is not None:
            x = x.index_select(-1, self.coded.order)
        if self._rounding is not None:
            format, is_symmetric, length = self._rounding
            if self.input_scale is not None and format == "nvfp4":
                x = _round_to_nvfp4(x, self.input_scale)
            elif self.input_scale is not None:
                x = integers.round_to_format(x, self.input_scale, self.input_zero_point, format)
            else:
                x = _round_dynamically(x, format, is_symmetric, length)
        return F.linear(x, self.coded.decode(self._dtype), self.bias)


class CodedEmbedding(_CodedLayer):
    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.weight)


class CodedExperts(torch.nn.Module):
    """One matrix for each expert, in the format of `like`, with scales for each row."""

    codes: Tensor
    scale: Tensor
    zero_point: Tensor | None

    def __init__(
        self,
        like: CodedWeight,
        codes: Tensor,
        scale: Tensor,
        zero_point: Tensor | None,
        rounding: InputRounding | None,
    ) -> None:
        super().__init__()
        self.shape = [*codes.shape[:2], like.shape[1]]
        self._layout, self._rounding = (like.format, [1, 1, like.block[1]], self.shape), rounding
        for name, tensor in {"codes": codes, "scale": scale, "zero_point": zero_point}.items():
            self.register_buffer(name, tensor)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the two factors of the product."""
        tensors = self.codes, self.scale, self.zero_point, None
        rounded = rows if self._rounding is None else _round_dynamically(rows, *self._rounding[:3])
        return rounded, decode_weight(*tensors, *self._layout, rows.dtype)
