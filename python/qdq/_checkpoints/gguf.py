"""GGUF files, as llama.cpp writes them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdq._checkpoints import bits
from qdq._checkpoints.layers import CodedWeight
from qdq._checkpoints.reading import Checkpoint, reading
from qdq.errors import QDQError

_ARCHITECTURES = ("llama", "qwen2", "qwen3")
# What Llama 3 divides its rotary frequencies by.
ROPE_FACTORS = "rope_freqs.weight"


class _Blocks(NamedTuple):
    """Each tensor has a row for each block of the file."""

    format: str
    codes: Tensor
    scale: Tensor
    offset: Tensor | None = None


def _read_half(blocks: Tensor, start: int) -> Tensor:
    return blocks[:, start : start + 2].contiguous().view(torch.float16)


def _split_planes(packed: Tensor, run: int, width: int) -> Tensor:
    """Each `run` bytes hold that many codes in their lowest bits, the next above, and so on."""
    planes = bits.split(torch.unflatten(packed, 1, (-1, run, 1)), width, "little")
    return planes.transpose(2, 3).flatten(1)


def _read_legacy(blocks: Tensor, width: int, has_minimum: bool) -> _Blocks:
    codes = _split_planes(blocks[:, -16:], 16, 4)
    if width == 5:
        codes |= bits.split(blocks[:, -20:-16], 1, "little") << 4
    if has_minimum:
        return _Blocks(
            f"uint{width}", codes, _read_half(blocks, 0).float(), -_read_half(blocks, 2).float()
        )
    return _Blocks(f"int{width}", bits.to_signed(codes, width), _read_half(blocks, 0))


def _read_k(blocks: Tensor, width: int) -> _Blocks:
    """Q4_K and Q5_K, whose eight groups have scales and offsets of six bits."""
    first, second, shared = torch.split(blocks[:, 4:16], 4, 1)
    scales = torch.cat([first & 63, shared & 15 | first >> 6 << 4], 1)
    offsets = torch.cat([second & 63, shared >> 4 | second >> 6 << 4], 1)
    codes = _split_planes(blocks[:, -128:], 32, 4)
    if width == 5:
        codes |= _split_planes(blocks[:, 16:48], 32, 1) << 4
    units = _read_half(blocks, 0).float(), _read_half(blocks, 2).float()
    return _Blocks(f"uint{width}", codes, units[0] * scales, units[1] * offsets)


def _read_q6_k(blocks: Tensor) -> _Blocks:
    codes = _split_planes(blocks[:, :128], 64, 4) | _split_planes(blocks[:, 128:192], 32, 2) << 4
    scales = _read_half(blocks, 208).float() * blocks[:, 192:208].view(torch.int8)
    return _Blocks("int6", bits.to_signed(codes, 6), scales)


_READERS: dict[str, Any] = {
    "Q8_0": lambda blocks: _Blocks("int8", blocks[:, 2:], _read_half(blocks, 0)),
    "Q4_0": lambda blocks: _read_legacy(blocks, 4, has_minimum=False),
    "Q4_1": lambda blocks: _read_legacy(blocks, 4, has_minimum=True),
    "Q5_0": lambda blocks: _read_legacy(blocks, 5, has_minimum=False),
    "Q5_1": lambda blocks: _read_legacy(blocks, 5, has_minimum=True),
    "Q4_K": lambda blocks: _read_k(blocks, 4),
    "Q5_K": lambda blocks: _read_k(blocks, 5),
    "Q6_K": _read_q6_k,
}


def _import_gguf() -> Any:
    try:
        import gguf
    except ImportError:
        raise QDQError("reading GGUF needs the gguf package") from None
    return gguf


def _read_tensor(data: np.ndarray[Any, Any], kind: Any) -> Tensor | CodedWeight:
    if kind.name in ("F32", "F16"):
        return torch.from_numpy(data)
    if kind.name == "BF16":
        return torch.from_numpy(data).view(torch.bfloat16)
    if kind.name not in _READERS:
        raise QDQError(f"QDQ does not read {kind.name}, but {', '.join(_READERS)}")
    block_bytes = _import_gguf().GGML_QUANT_SIZES[kind][1]
    format, *tensors = _READERS[kind.name](torch.from_numpy(data).view(-1, block_bytes))
    codes, scale, offset = (None if x is None else x.reshape(len(data), -1) for x in tensors)
    return CodedWeight(format, codes.view(torch.int8), scale, None, offset)  # type: ignore[union-attr, arg-type]


def open_file(path: Path) -> Any:
    gguf = _import_gguf()
    try:
        # Copy-on-write, since PyTorch has no tensors that are read-only.
        reader = gguf.GGUFReader(path, "c")
        architecture = reader.fields["general.architecture"].contents()
    except (OSError, ValueError, IndexError, KeyError) as error:
        raise QDQError(f"it is no GGUF file, or is truncated: {error}") from error
    if architecture not in _ARCHITECTURES:
        raise QDQError(f"QDQ reads GGUF of {', '.join(_ARCHITECTURES)}, but it is {architecture}")
    return reader


def read(reader: Any, skeleton: Any) -> Checkpoint:
    """`skeleton` is the model on `meta`, which gives the names."""
    gguf, config = _import_gguf(), skeleton.config
    architecture = reader.fields["general.architecture"].contents()
    table = gguf.get_tensor_name_map(
        gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers
    )
    names = {table.get_name(x, try_suffixes=(".weight", ".bias")): x for x in skeleton.state_dict()}
    names[ROPE_FACTORS] = ROPE_FACTORS
    checkpoint = Checkpoint({})
    for tensor in reader.tensors:
        if (name := names.get(tensor.name)) is None:
            raise QDQError(f"the model has no place for its tensor '{tensor.name}'")
        with reading(tensor.name):
            data = tensor.data
            if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
                # llama.cpp rotates neighbors, and transformers the two halves of a head.
                pairs = data.reshape(-1, config.head_dim // 2, 2, *data.shape[1:])
                data = pairs.swapaxes(1, 2).reshape(data.shape)
            value = _read_tensor(np.asarray(data), tensor.tensor_type)
        if isinstance(value, Tensor):
            checkpoint.tensors[name] = value
        else:
            checkpoint.add(name.removesuffix(".weight"), value)
    return checkpoint
