"""Float language models whose weights have been through a peer's own quantizer."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import workload
from torch import Tensor


class Peer(NamedTuple):
    title: str
    # Each takes a matrix with a row for each output, and gives it rounded.
    round_layer: Callable[[Tensor], Tensor]
    bits: float
    # For the tables and the head, which otherwise stay in 16 bits.
    round_table: Callable[[Tensor], Tensor] = Tensor.clone
    table_bits: float = 16


def _round_by_gguf(kind: str) -> Callable[[Tensor], Tensor]:
    def round_rows(weight: Tensor) -> Tensor:
        import gguf

        code = gguf.GGMLQuantizationType[kind]
        return torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), code), code))

    return round_rows


def _round_to_nf4(weight: Tensor) -> Tensor:
    import bitsandbytes.functional as bnb

    rounded: Tensor = bnb.dequantize_4bit(*bnb.quantize_4bit(weight, quant_type="nf4"))
    return rounded


def _round_to_mxfp4(weight: Tensor) -> Tensor:
    """With the better, for each weight, of torchao's two usual ways to choose a scale."""
    from torchao.prototype.mx_formats import mx_tensor as mx

    def round_by(mode: Any) -> Tensor:
        scales, codes = mx.to_mx(weight, torch.float4_e2m1fn_x2, 32, mode)
        rounded: Tensor = mx.to_dtype(codes, scales, torch.float4_e2m1fn_x2, 32, weight.dtype)
        return rounded

    modes = mx.ScaleCalculationMode.FLOOR, mx.ScaleCalculationMode.RCEIL
    return min(map(round_by, modes), key=lambda each: float((each - weight).norm()))


def _round_to_fp8(weight: Tensor) -> Tensor:
    from torchao.quantization import Float8Tensor, PerRow

    rounded: Tensor = Float8Tensor.from_hp(weight, granularity=PerRow()).dequantize()
    return rounded


_Q8_0 = _round_by_gguf("Q8_0")
# By the preset that each is shown after.
PEERS = {
    "w8a8-dynamic": Peer("llama.cpp Q8_0", _Q8_0, 8.5, _Q8_0, 8.5),
    "w4a8": Peer("llama.cpp Q4_0, tables Q8_0", _round_by_gguf("Q4_0"), 4.5, _Q8_0, 8.5),
    "nf4": Peer("bitsandbytes NF4", _round_to_nf4, 4.5),
    "mxfp4": Peer("torchao MXFP4", _round_to_mxfp4, 4.25),
    "fp8": Peer("torchao FP8", _round_to_fp8, 8),
}


def apply(peer: Peer, model: Any) -> tuple[Any, float]:
    """Return a rounded copy of a model whose head is tied, and its mean bits for a weight."""
    model, bits = copy.deepcopy(model), {}
    for module in model.modules():
        weight = getattr(module, "weight", None)
        if weight is None or weight.dim() != 2 or weight in bits:
            continue
        if isinstance(module, torch.nn.Embedding):
            weight.copy_(peer.round_table(weight.detach()))
            bits[weight] = peer.table_bits
        else:
            is_transposed = isinstance(module, workload.import_transformers().Conv1D)
            rows = weight.detach().T if is_transposed else weight.detach()
            rows.copy_(peer.round_layer(rows.contiguous()))
            bits[weight] = peer.bits
    total = sum(each.numel() * bits.get(each, 32) for each in model.parameters())
    return model, total / sum(each.numel() for each in model.parameters())
