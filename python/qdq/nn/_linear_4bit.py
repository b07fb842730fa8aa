"""A frozen linear layer of 4 bits, as QLoRA trains around."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._four_bit import QuantState, get_operands, quantize_4bit
from qdq._operators.four_bit import linear_4bit, unpack_4bit
from qdq._operators.shapes import check_real, require_dense
from qdq.errors import QDQError
from qdq.nn._frozen_weight import FrozenWeight

_STATISTICS = ("absmax", "code", "offset", "nested_absmax", "nested_code")


class TransposedLinear(torch.nn.Linear):
    """A float layer whose checkpoints hold inputs by outputs, as those of GPT-2's `Conv1D` do."""

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:
            destination[f"{prefix}weight"] = self.weight.detach().T.contiguous()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if f"{prefix}weight" in state_dict:
            state_dict[f"{prefix}weight"] = state_dict[f"{prefix}weight"].T
        super()._load_from_state_dict(state_dict, prefix, *args)


def is_transposed(layer: torch.nn.Module) -> bool:
    """Whether it is the linear layer of transformers whose weight has inputs by outputs."""
    return (type(layer).__module__, type(layer).__name__) == (
        "transformers.pytorch_utils",
        "Conv1D",
    )


class Linear4bit(torch.nn.Linear):
    """A linear layer whose weight is packed and frozen. Gradients pass to its input and its bias.

    Its `state_dict` is that of bitsandbytes' `Linear4bit`. It also loads that of a float layer,
    and quantizes it. The other arguments are those of `qdq.quantize_4bit`.

    `weight` reads as the decoded weight. Writing to it, as a merge of LoRA does, makes the layer a
    float `torch.nn.Linear`, since 4 bits would lose most of a small change.
    """

    # Whether a float checkpoint has the weight as inputs by outputs.
    _is_transposed = False
    # Of `weight`, once a cast has made it another than that of the packed weight's source.
    _cast_dtype: torch.dtype | None = None
    absmax: Tensor
    code: Tensor
    offset: Tensor | None
    nested_absmax: Tensor | None
    nested_code: Tensor | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        blocksize: int = 64,
        quant_type: str = "nf4",
        compress_statistics: bool = False,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        torch.nn.Module.__init__(self)
        self.in_features, self.out_features = in_features, out_features
        layer = torch.nn.Linear(in_features, out_features, bias, device, dtype)
        self.register_parameter("bias", layer.bias)
        self._hold(*quantize_4bit(layer.weight, blocksize, quant_type, compress_statistics))

    @classmethod
    def from_linear(cls, layer: Any, **options: Any) -> Self:
        """Quantize a `torch.nn.Linear` or a `Conv1D` of transformers, and share its bias."""
        weight = layer.weight.T if is_transposed(layer) else layer.weight
        frozen = cls(weight.size(1), weight.size(0), False, device="meta")
        frozen._hold(*quantize_4bit(weight, **options))
        frozen.register_parameter("bias", layer.bias)
        frozen._is_transposed = is_transposed(layer) or isinstance(layer, TransposedLinear)
        return frozen.train(layer.training)

    @property
    def packed(self) -> Tensor:
        """The bytes, which a checkpoint holds as `weight`."""
        packed: Tensor = internals.get_buffers(self)["weight"]
        return packed

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        if torch.compiler.is_compiling():
            return self.decode()
        return FrozenWeight.of(self, self._cast_dtype or self._dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif not value.is_floating_point():
            internals.get_buffers(self)["weight"] = value
        elif getattr(value, "layer", None) is not self:
            self.thaw(value)

    def decode(self) -> Tensor:
        weight: Tensor = unpack_4bit(*get_operands(self.packed, self.quant_state))
        return weight.to(self._cast_dtype or self._dtype)

    def thaw(self, weight: Tensor | None = None) -> None:
        """Become a float layer, with `weight` or else the decoded one. That stays frozen."""
        with torch.inference_mode(False):
            weight = self.decode() if weight is None else weight
        if not isinstance(weight, torch.nn.Parameter):
            weight = torch.nn.Parameter(weight.detach(), requires_grad=False)
        for name in ("weight", *_STATISTICS):
            del internals.get_buffers(self)[name]
        bias = internals.get_parameters(self).pop("bias")
        self.__class__ = TransposedLinear if self._is_transposed else torch.nn.Linear  # type: ignore[assignment]
        self.register_parameter("weight", weight)
        self.register_parameter("bias", bias)

    def reset_parameters(self) -> None:
        has_bias, is_nested = isinstance(self.bias, Tensor), self.nested_absmax is not None
        fresh = torch.nn.Linear(
            self.in_features, self.out_features, has_bias, self.packed.device, self._dtype
        )
        self._hold(*quantize_4bit(fresh.weight, self.blocksize, str(self.quant_type), is_nested))
        if has_bias:
            self.bias.detach().copy_(fresh.bias.detach())

    def _hold(self, packed: Tensor, state: QuantState) -> None:
        inner = state.state2
        nested = (None, None) if inner is None else (inner.absmax, inner.code)
        for name, tensor in zip(
            _STATISTICS, (state.absmax, state.code, state.offset, *nested), strict=True
        ):
            self.register_buffer(name, tensor, persistent=False)
        internals.get_buffers(self)["weight"] = packed
        self.blocksize, self.quant_type, self._dtype = (
            state.blocksize,
            state.quant_type,
            state.dtype,
        )
        self._nested_blocksize = 0 if inner is None else inner.blocksize

    @property
    def quant_state(self) -> QuantState:
        inner = None
        if self.nested_absmax is not None:
            inner = QuantState(self.nested_absmax, None, self.nested_code, self._nested_blocksize)
        shape = torch.Size((self.out_features, self.in_features))
        return QuantState(
            self.absmax,
            shape,
            self.code,
            self.blocksize,
            self.quant_type,
            self._dtype,
            self.offset,
            inner,
        )

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        require_dense(x)
        check_real(x)
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        bias = None if bias is None else bias.to(x.dtype)
        result: Tensor = linear_4bit(x, bias, *get_operands(self.packed, self.quant_state))
        return result

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x, self.bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The statistics follow a move, but not a cast."""
        before = dict(self.named_buffers(recurse=False))
        self._cast_dtype = fn(self.packed.new_empty(0, dtype=self._cast_dtype or self._dtype)).dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name, tensor in list(self.named_buffers(recurse=False)):
            if tensor.dtype != before[name].dtype:
                setattr(self, name, before[name].to(tensor.device))
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for key, tensor in self.quant_state.as_dict(packed=True).items():
            destination[f"{prefix}weight.{key}"] = tensor

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any
    ) -> None:
        name = f"{prefix}weight"
        entries = {
            key: state_dict.pop(key) for key in list(state_dict) if key.startswith(f"{name}.")
        }
        if name in state_dict:
            assigns = local_metadata.get("assign_to_params_buffers", False)
            device = (state_dict[name] if assigns else self.packed).device
            try:
                self._hold(*self._read(state_dict[name], entries, device))
            except QDQError as error:
                raise QDQError(f"cannot load '{name}': {error}") from None
            state_dict[name] = self.packed
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _read(
        self, weight: Tensor, entries: dict[str, Any], device: torch.device
    ) -> tuple[Tensor, QuantState]:
        if entries or not weight.is_floating_point():
            state = QuantState.from_dict(entries, device)
            weight = weight.detach().flatten().view(torch.uint8).to(device, copy=True)[:, None]
        else:
            is_nested = self.nested_absmax is not None
            weight = weight.T if self._is_transposed else weight
            weight, state = quantize_4bit(
                weight.to(device), self.blocksize, str(self.quant_type), is_nested
            )
        shape = [self.out_features, self.in_features]
        if list(state.shape or ()) != shape or len(weight) != (shape[0] * shape[1] + 1) // 2:
            raise QDQError(
                f"the layer is {shape}, "
                f"but the weight is {list(state.shape or ())} in {len(weight)} bytes"
            )
        return weight, state

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, {self.quant_type}, blocksize={self.blocksize}"
