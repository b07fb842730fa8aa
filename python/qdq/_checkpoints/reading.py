"""What the readers of all formats share."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from qdq._checkpoints.layers import CodedEmbedding, CodedLinear, CodedWeight, InputRounding
from qdq.errors import QDQError
from qdq.nn._linear_4bit import is_transposed

# Makes the layer that takes the place of a float one.
Replace = Callable[[Any], torch.nn.Module]


@dataclass
class Checkpoint:
    """A reader moves what it understands from `tensors` to `layers`."""

    tensors: dict[str, Tensor]
    # By the name of the weight: its outputs and inputs, and what replaces its layer.
    layers: dict[str, tuple[list[int], Replace]] = field(default_factory=dict)
    # What `add` was given, by the same names.
    coded: dict[str, tuple[CodedWeight, InputRounding | None]] = field(default_factory=dict)

    def list_layers(self, suffix: str) -> list[str]:
        return [
            name.removesuffix(f".{suffix}") for name in self.tensors if name.endswith(f".{suffix}")
        ]

    def take(self, layer: str, name: str) -> Tensor:
        if f"{layer}.{name}" not in self.tensors:
            raise QDQError(f"it has no '{name}'")
        return self.tensors.pop(f"{layer}.{name}")

    def take_optional(self, layer: str, name: str) -> Tensor | None:
        return self.tensors.pop(f"{layer}.{name}", None)

    def add(self, layer: str, weight: CodedWeight, rounding: InputRounding | None = None) -> None:
        def replace(old: Any) -> torch.nn.Module:
            if type(old) is torch.nn.Embedding:
                return CodedEmbedding(weight, old.weight.dtype)
            if type(old) is not torch.nn.Linear and not is_transposed(old):
                raise QDQError(f"'{layer}' is a {type(old).__name__}, which cannot keep codes")
            return CodedLinear(old, weight, rounding)

        self.layers[f"{layer}.weight"] = weight.shape, replace
        self.coded[f"{layer}.weight"] = weight, rounding

    def drop_spare_bias(self, weight: str) -> None:
        """Some writers give each layer a bias, also where the model has none."""
        bias = weight.removesuffix("weight") + "bias"
        if bias in self.tensors and self.tensors.pop(bias).any():
            raise QDQError(f"the model has no place for '{bias}'")


@contextlib.contextmanager
def reading(layer: str) -> Iterator[None]:
    """Tensors that disagree with each other fail in many ways."""
    try:
        yield
    except (QDQError, RuntimeError, ValueError, IndexError, KeyError, TypeError) as error:
        raise QDQError(f"the layer '{layer}' is inconsistent: {error}") from error


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise QDQError(f"cannot read '{path.name}', which may be truncated: {error}") from error


def map_tensors(folder: Path) -> dict[str, Tensor]:
    """Map a folder's safetensors, in one file or in shards."""
    index = folder / "model.safetensors.index.json"
    if not index.is_file():
        return _read_safetensors(folder / "model.safetensors")
    try:
        places = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError) as error:
        raise QDQError(f"'{index.name}' has no map of the weights: {error}") from error
    tensors: dict[str, Tensor] = {}
    for shard in sorted(set(places.values())):
        tensors |= _read_safetensors(folder / Path(shard).name)
    if missing := places.keys() - tensors.keys():
        raise QDQError(f"'{places[min(missing)]}' lacks '{min(missing)}'")
    return tensors
