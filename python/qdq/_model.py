"""A compiled model."""

import json
from collections.abc import Callable
from typing import Any

import torch

from qdq import _native
from qdq._calling import CallSpec, PlainCallSpec
from qdq._fallback import run_fallback
from qdq._tensors import StrPath, encode_path


class QuantizedModel(torch.nn.Module):
    """What `quantize` and `load` return. Call it like the model that it came from.

    It is for inference: its outputs have no gradient. Many threads may call it at once.
    """

    def __init__(self, artifact: _native.Artifact) -> None:
        super().__init__()
        self._artifact = artifact
        signature = json.loads(artifact.read_file("manifest.json"))["signature"]
        self._fallbacks = sorted({fallback["name"] for fallback in signature["fallbacks"]})
        self._calls = (
            CallSpec(signature["callSpec"])
            if signature["callSpec"]
            else PlainCallSpec([each["name"] for each in signature["entries"][0]["inputs"]])
        )
        self._model = _native.Model(artifact, torch.get_num_threads(), run_fallback)
        self.eval()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = self._calls.bind(args, kwargs)
        return self._calls.wrap(self._model.run(inputs, torch.get_num_threads(), run_fallback))

    @property
    def fallbacks(self) -> list[str]:
        """The operators that are left to PyTorch, such as `aten.cumsum.default`."""
        return list(self._fallbacks)

    @property
    def instruction_set(self) -> str:
        """The code that runs here: `avx512vnni`, `avx2` or `generic`."""
        return self._model.instruction_set()

    @property
    def nbytes(self) -> int:
        """The size of the artifact that `save` writes."""
        return sum(self._artifact.file_sizes().values())

    def mlir(self) -> str:
        """Return the quantized IR."""
        return self._artifact.print_ir()

    def save(self, path: StrPath) -> None:
        """Write the artifact, a folder. If that fails, an older one there stays whole."""
        self._artifact.write(encode_path(path, "the path"))

    def extra_repr(self) -> str:
        return f"{self.instruction_set}, {self.nbytes / 1e6:.1f} MB, fallbacks={self.fallbacks}"

    def __reduce__(self) -> tuple[Callable[..., "QuantizedModel"], tuple[dict[str, bytes]]]:
        files = {name: self._artifact.read_file(name) for name in self._artifact.file_sizes()}
        return _unpickle, (files,)


def _unpickle(files: dict[str, bytes]) -> QuantizedModel:
    """Pickles name this function, so it keeps its name and place."""
    return QuantizedModel(_native.Artifact.create(files))


def load(path: StrPath) -> QuantizedModel:
    """Load an artifact. It holds native code, so trust it as you would a library."""
    return QuantizedModel(_native.Artifact.read(encode_path(path, "the path")))
