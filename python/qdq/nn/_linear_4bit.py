"""A frozen linear layer of 4 bits, as QLoRA trains around."""

from collections.abc import Callable, Collection
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from qdq._four_bit import QuantState, get_operands, quantize_4bit
from qdq._operators.four_bit import linear_4bit
from qdq._operators.shapes import check_real, require_dense
from qdq.errors import QDQError

Model = TypeVar("Model", bound=torch.nn.Module)
_STATISTICS = ("absmax", "code", "offset", "nested_absmax", "nested_code")


class Linear4bit(torch.nn.Module):
    """A linear layer whose weight is packed and frozen. Gradients pass to its input and its bias.

    Its `state_dict` is that of bitsandbytes' `Linear4bit`. It also loads that of a float layer,
    and quantizes it. The other arguments are those of `qdq.quantize_4bit`.
    """

    weight: Tensor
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
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        layer = torch.nn.Linear(in_features, out_features, bias, device, dtype)
        self.register_buffer("weight", None)
        self.register_parameter("bias", layer.bias)
        self._hold(*quantize_4bit(layer.weight, blocksize, quant_type, compress_statistics))

    @classmethod
    def from_linear(cls, layer: torch.nn.Linear, **options: Any) -> Self:
        """Quantize `layer`, whose bias the result shares."""
        frozen = cls(layer.in_features, layer.out_features, False, device="meta")
        frozen._hold(*quantize_4bit(layer.weight, **options))
        frozen.register_parameter("bias", layer.bias)
        return frozen.train(layer.training)

    def _hold(self, packed: Tensor, state: QuantState) -> None:
        inner = state.state2
        nested = (None, None) if inner is None else (inner.absmax, inner.code)
        for name, tensor in zip(
            _STATISTICS, (state.absmax, state.code, state.offset, *nested), strict=True
        ):
            self.register_buffer(name, tensor, persistent=False)
        self.weight = packed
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

    def forward(self, x: Tensor) -> Tensor:
        require_dense(x)
        check_real(x)
        if x.shape[-1:] != (self.in_features,) or x.device != self.weight.device:
            raise QDQError(
                f"the layer takes {self.in_features} features on {self.weight.device}, "
                f"but x is {list(x.shape)} on {x.device}"
            )
        if not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        bias = self.bias.to(x.dtype) if isinstance(self.bias, Tensor) else None
        result: Tensor = linear_4bit(x, bias, *get_operands(self.weight, self.quant_state))
        return result

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The statistics follow a move, but not a cast."""
        before = dict(self.named_buffers(recurse=False))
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
            device = (state_dict[name] if assigns else self.weight).device
            try:
                self._hold(*self._read(state_dict[name], entries, device))
            except QDQError as error:
                raise QDQError(f"cannot load '{name}': {error}") from None
            state_dict[name] = self.weight
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)

    def _read(
        self, weight: Tensor, entries: dict[str, Any], device: torch.device
    ) -> tuple[Tensor, QuantState]:
        if entries or not weight.is_floating_point():
            state = QuantState.from_dict(entries, device)
            weight = weight.detach().flatten().view(torch.uint8).to(device, copy=True)[:, None]
        else:
            is_nested = self.nested_absmax is not None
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


def freeze_4bit(model: Model, skip: Collection[str] = (), **options: Any) -> Model:
    """Replace each `torch.nn.Linear` inside `model` by a `Linear4bit`, and return `model`.

    A subclass stays as it is, since its owner may read the weight. On `meta`, this makes the
    model that a 4-bit checkpoint loads into.

    Args:
        skip: The paths of layers to leave in float, such as `lm_head`.
        options: Those of `qdq.quantize_4bit`.

    Raises:
        QDQError: If `skip` names no such layer, or there is none to replace.
    """
    modules = model.named_modules(remove_duplicate=False)
    layers = {path: each for path, each in modules if path and type(each) is torch.nn.Linear}
    skipped = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skipped - layers.keys():
        raise QDQError(f"the model has no linear layer '{min(unknown)}' to skip")
    chosen = {path: layer for path, layer in layers.items() if path not in skipped}
    if not chosen:
        raise QDQError("the model holds no linear layer to replace; see Linear4bit.from_linear")
    # All are quantized first, so that a failure changes nothing.
    frozen = {layer: Linear4bit.from_linear(layer, **options) for layer in set(chosen.values())}
    for path, layer in chosen.items():
        model.set_submodule(path, frozen[layer])
    return model
