"""Checkpoints of GPTQ and of AWQ, which differ only in how they pack."""

from typing import Any

import torch
from torch import Tensor

from qdq._checkpoints import bits
from qdq._checkpoints.layers import CodedWeight
from qdq._checkpoints.reading import Checkpoint, reading
from qdq.errors import QDQError

# Where each of eight columns lies in a word of AWQ.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


def _read_gptq_zeros(words: Tensor, width: int, is_less_one: bool) -> Tensor:
    if not is_less_one:
        return bits.split(words, width, "little")
    if width == 3:
        return (bits.split(words, width, "little") + 1) % 8
    # Its loaders add to whole words, which undoes a borrow from the neighbor.
    ones = sum(1 << shift for shift in range(0, 32, width))
    return bits.split(words + ones, width, "little")


def _split_awq(words: Tensor) -> Tensor:
    return bits.split(words, 4, "little").view(len(words), -1, 8)[..., _AWQ_PLACES].flatten(1)


def _find_width(words: Tensor, scales: Tensor) -> int:
    """From the zeros, since a config may give each layer a width of its own."""
    width, rest = divmod(32 * words.size(1), scales.size(1))
    if rest or width not in (2, 3, 4, 8):
        raise QDQError(f"its zeros are {list(words.shape)}, but its scales {list(scales.shape)}")
    return width


def read(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    is_awq = config["quant_method"] == "awq"
    keys = ("version", "format") if is_awq else ("checkpoint_format", "format")
    layout = next((str(config[key]).lower() for key in keys if config.get(key)), None)
    if layout not in ((None, "gemm") if is_awq else (None, "gptq", "gptq_v2")):
        raise QDQError(f"QDQ does not read the layout '{layout}' of {config['quant_method']}")
    for layer in checkpoint.list_layers("qweight"):
        with reading(layer):
            words, zeros, scales = (
                checkpoint.take(layer, n) for n in ("qweight", "qzeros", "scales")
            )
            if words.dtype != torch.int32 or zeros.dtype != torch.int32:
                raise QDQError(f"its codes are {words.dtype} and {zeros.dtype}, but must be int32")
            width = _find_width(zeros, scales)
            if is_awq:
                codes, zeros = _split_awq(words).T, _split_awq(zeros)
            else:
                codes = bits.split(words.T, width, "little")
                zeros = _read_gptq_zeros(zeros, width, layout != "gptq_v2")
            stated = config.get("group_size", -1)
            fits = stated > 0 and -(-codes.size(1) // stated) == len(scales)
            if not fits and not config.get("dynamic") and (stated > 0 or len(scales) > 1):
                raise QDQError(f"it has {len(scales)} groups, but the config's size is {stated}")
            weight = CodedWeight(
                f"int{width}",
                bits.to_signed(codes, width).contiguous(),
                scales.T,
                bits.to_signed(zeros, width).T.contiguous(),
                block=[1, stated if fits else -(-codes.size(1) // len(scales))],
                groups=checkpoint.take_optional(layer, "g_idx"),
            )
            checkpoint.add(layer, weight)
