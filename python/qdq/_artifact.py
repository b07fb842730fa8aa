"""An artifact, and what its manifest says."""

import json
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from qdq import _cuda, _native
from qdq._fallback import run_fallback
from qdq._quality import Quality
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError


class Artifact:
    def __init__(self, native: _native.Artifact) -> None:
        self.native = native
        manifest = json.loads(native.read_file("manifest.json"))
        self.signature: dict[str, Any] = manifest["signature"]
        entries = self.signature["entries"]
        self.fallbacks: list[str] = sorted({each["name"] for each in self.signature["fallbacks"]})
        self.input_devices: dict[str, str] = {
            tensor["name"]: _name_device(tensor) for entry in entries for tensor in entry["inputs"]
        }
        gpus = manifest.get("cuda", {}).get("devices", [])
        ends = map(_name_device, entries[0]["inputs"] + entries[0]["outputs"])
        self.devices = sorted({*ends, *map(_cuda.name_ordinal, gpus)} or {"cpu"})
        self.recipe = self._read_text("recipe.toml")
        measured = json.loads(self._read_text("quality.json") or "{}")
        self.quality = Quality.parse(measured)
        # The numbers of those outputs.
        self.logits: list[int] = measured.get("logits", [])

    @property
    def generation_defaults(self) -> dict[str, Any] | None:
        """None unless they were changed after compiling."""
        defaults: dict[str, Any] | None = json.loads(self._read_text("generation.json") or "null")
        return defaults

    def set_generation_defaults(self, text: str) -> None:
        self.set_file("generation.json", text.encode())

    def set_file(self, name: str, contents: bytes) -> None:
        self.native = self.native.with_file(name, contents)

    def read_optional(self, name: str) -> bytes | None:
        return self.native.read_file(name) if name in self.native.file_sizes() else None

    def complete(self) -> _native.Artifact:
        """With the code for other CPUs, which is generated only once that is stored."""
        self.native = self.native.complete()
        return self.native

    @property
    def nbytes(self) -> int:
        return sum(self.complete().file_sizes().values())

    def _read_text(self, name: str) -> str | None:
        contents = self.read_optional(name)
        return None if contents is None else contents.decode()

    def move(self, device: str | None) -> "Artifact":
        """Generate the code again for one device, unless it is there already."""
        if device is None or self.devices == [device]:
            return self
        return Artifact(self.native.move(device, torch.get_num_threads(), run_fallback))

    def read_files(self) -> dict[str, bytes]:
        whole = self.complete()
        return {name: whole.read_file(name) for name in whole.file_sizes()}

    def pack(self) -> torch.Tensor:
        """All files as one tensor of bytes."""
        files = {name: np.frombuffer(data, np.uint8) for name, data in self.read_files().items()}
        return torch.frombuffer(bytearray(safetensors.numpy.save(files)), dtype=torch.uint8)

    def unpack_like(self, packed: torch.Tensor) -> "Artifact":
        """Return the artifact in `packed`, for this one's device.

        Nobody expects a checkpoint to run code, so that is generated anew from the IR.
        """
        try:
            arrays = safetensors.numpy.load(packed.cpu().numpy().tobytes())
        except (AttributeError, TypeError, safetensors.SafetensorError) as error:
            raise QDQError(str(error)) from error
        files = {name: array.tobytes() for name, array in arrays.items()}
        if files == self.read_files():
            return self
        stored = _native.Artifact.create(files)
        return Artifact(stored.move(self.devices[-1], torch.get_num_threads(), run_fallback))

    def write(self, path: StrPath) -> None:
        folder = encode_path(path, "the path")
        self.complete().write(folder)


def _name_device(tensor: dict[str, Any]) -> str:
    return _cuda.name_ordinal(tensor.get("device", _cuda.HOST))
