"""A compiled model."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from qdq import _cuda, _native
from qdq._artifact import Artifact
from qdq._calling import CallSpec, PlainCallSpec
from qdq._fallback import run_fallback
from qdq._hub.facade import Facade, import_transformers
from qdq._quality import Quality
from qdq._tensors import DTYPES, StrPath, encode_path
from qdq._torch import parse_device
from qdq.errors import QDQError, QDQWarning

_STATE_KEY = "artifact"


class _LoadedArtifact:
    """Code and weights on their devices."""

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact
        self._shares_gpus = artifact.devices != ["cpu"] and _cuda.is_shared()
        threads = torch.get_num_threads()
        self.model = _native.Model(artifact.native, self._shares_gpus, threads, run_fallback)

    def run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        threads = torch.get_num_threads()
        if self._shares_gpus and not self._find_misplaced(inputs):
            views = {
                name: ((x.data_ptr(), DTYPES.index(x.dtype), x.shape), x.get_device())
                for name, x in inputs.items()
            }
            outputs = self.model.run_on_devices(views, threads, run_fallback)
            return [_cuda.view_output(*y) if isinstance(y, tuple) else y for y in outputs]
        if all(x.is_cpu for x in inputs.values()):
            return self.model.run(inputs, threads, run_fallback)
        if misplaced := self._find_misplaced(inputs):
            raise QDQError("; ".join(misplaced))
        # Only inputs that the model does not read are elsewhere.
        return self.run({name: x for name, x in inputs.items() if x.is_cpu})

    def _find_misplaced(self, inputs: dict[str, Tensor]) -> list[str]:
        wanted = self.artifact.input_devices
        return [
            f"input '{name}' is on {x.device}, but the compiled model is on {wanted[name]}"
            for name, x in inputs.items()
            if name in wanted and str(x.device) != wanted[name]
        ]


class QuantizedModel(torch.nn.Module, Facade):
    """What `quantize` and `load` return. Call it like the model that it came from.

    It is for inference: its outputs have no gradient. Many threads may call it at once.
    On a GPU it also takes inputs that are all on the CPU, and then returns its outputs there.
    """

    # Of its part in a state dict, which was empty in version 1.
    _version = 2

    def __init__(self, artifact: _native.Artifact) -> None:
        super().__init__()
        self._become(artifact)
        self.eval()

    def _become(self, artifact: _native.Artifact) -> None:
        self._loaded = _LoadedArtifact(Artifact(artifact))
        for cached in ("generation_config", "config", "_processor"):
            vars(self).pop(cached, None)
        signature = self._artifact.signature
        self._calls = (
            CallSpec(signature["callSpec"])
            if signature["callSpec"]
            else PlainCallSpec([each["name"] for each in signature["entries"][0]["inputs"]])
        )
        if self._calls.pretrained and type(self).__module__ == __name__:
            self.__class__ = _name_class(self._calls.pretrained["class"])

    def _get_name(self) -> str:
        return QuantizedModel.__name__

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._calls.call(self._loaded.run, args, kwargs)

    def generate(self, /, *args: Any, **kwargs: Any) -> Any:
        """Continue token ids with a KV cache, as `generate` of a Hugging Face model does."""
        stored = self._calls.generation
        if stored is None:
            raise QDQError("only a Hugging Face language model or encoder-decoder can generate")
        if "refusal" in stored:
            raise QDQError(f"the model cannot generate: {stored['refusal']}")
        defaults = self.generation_config
        from qdq._hub import encoder_decoder, generate

        if "mixin" not in stored:
            return generate.Generator(self._loaded.model, stored, defaults).generate(
                *args, **kwargs
            )
        kind = encoder_decoder.find_generator(stored["mixin"])
        return kind(self._loaded.model, stored, defaults, self).generate(*args, **kwargs)

    @functools.cached_property
    def generation_config(self) -> Any:
        """The defaults of `generate`, or None if it cannot."""
        return self._read_generation_config()

    def _read_generation_config(self) -> Any:
        compiled = (self._calls.generation or {}).get("generation_config")
        stored = self._loaded.artifact.generation_defaults or compiled
        if stored is None:
            return None
        return import_transformers("generating").GenerationConfig.from_dict(dict(stored))

    @property
    def _artifact(self) -> Artifact:
        """Brought up to date with `generation_config`, which is changed in place."""
        config = vars(self).get("generation_config")
        if config is not None and config != self._read_generation_config():
            self._loaded.artifact.set_generation_defaults(config.to_json_string())
        return self._loaded.artifact

    @property
    def devices(self) -> list[torch.device]:
        """Where it runs: one device, unless the model is split."""
        return [torch.device(name) for name in self._artifact.devices]

    @property
    def device(self) -> torch.device:
        """Where its first input belongs."""
        return torch.device(next(iter(self._artifact.input_devices.values()), self.devices[0]))

    @property
    def fallbacks(self) -> list[str]:
        """The operators that are left to PyTorch, such as `aten.cumsum.default`."""
        return list(self._artifact.fallbacks)

    @property
    def instruction_set(self) -> str:
        """The code that runs on this CPU, as `QDQ_CPU` names it."""
        return self._loaded.model.instruction_set()

    @property
    def nbytes(self) -> int:
        """The size of the artifact that `save` writes."""
        return self._artifact.nbytes

    @property
    def quality(self) -> Quality | None:
        """What was measured on the calibration data; None if there was none."""
        return self._artifact.quality

    @property
    def recipe(self) -> str | None:
        """The scheme of each layer, as TOML that gives this model again from the same data.

        None for a model that was not made by a recipe, or by a MASE config.
        """
        return self._artifact.recipe

    def mlir(self) -> str:
        """Return the quantized IR."""
        return self._artifact.native.print_ir()

    def save(self, path: StrPath) -> None:
        """Write the artifact, a folder. If that fails, an older one there stays whole."""
        self._artifact.write(path)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Compile the same weights for the CPU or a GPU. Dtypes stay as they are."""
        device = parse_device(*args, **kwargs)
        if device is not None and device.type in ("cpu", "cuda"):
            moved = self._artifact.move(_cuda.name_device(device))
            if moved is not self._artifact:
                self._loaded = _LoadedArtifact(moved)
        return self

    def cuda(self, device: int | torch.device | None = None) -> Self:
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def cpu(self) -> Self:
        return self.to("cpu")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Follow an enclosing module, if that moves all of its tensors to one device."""
        sources = self.devices if _cuda.is_shared() else []
        targets = {fn(torch.empty(0, device=each)).device for each in sources}
        return self.to(*targets) if len(targets) == 1 else self

    def extra_repr(self) -> str:
        where = ", ".join(self._artifact.devices).replace("cpu", self.instruction_set)
        quality = f"{self.quality}, " if self.quality else ""
        size = sum(self._artifact.native.file_sizes().values())
        return f"{where}, {size / 1e6:.1f} MB, {quality}fallbacks={self.fallbacks}"

    def __reduce__(self) -> tuple[Callable[..., "QuantizedModel"], tuple[dict[str, bytes]]]:
        return _unpickle, (self._artifact.read_files(),)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + _STATE_KEY] = self._artifact.pack()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        metadata, _, missing, unexpected, errors = args
        key = prefix + _STATE_KEY
        unexpected += [each for each in state_dict if each.startswith(prefix) and each != key]
        if key in state_dict:
            try:
                if (other := self._artifact.unpack_like(state_dict[key])) is not self._artifact:
                    self._become(other.native)
            except QDQError as error:
                errors.append(f"'{key}' holds no compiled model that can be loaded: {error}")
        elif metadata.get("version") == 1:
            message = f"the checkpoint has no '{key}', so that compiled model stays as it is"
            warnings.warn(message, QDQWarning, stacklevel=1)
        else:
            missing.append(key)


@functools.cache
def _name_class(name: str) -> type[QuantizedModel]:
    """Pipelines of transformers know what a model can do by the name of its class."""
    return type(name, (QuantizedModel,), {"__module__": __name__})


def _unpickle(files: dict[str, bytes]) -> QuantizedModel:
    """Pickles name this function, so it keeps its name and place."""
    return QuantizedModel(_native.Artifact.create(files))


def load(path: StrPath, device: str | torch.device | None = None) -> QuantizedModel:
    """Load an artifact on `device`, or on the devices that it was saved from.

    It holds native code, so trust it as you would a library.
    """
    artifact = Artifact(_native.Artifact.read(encode_path(path, "the path")))
    return QuantizedModel(artifact.move(_cuda.name_device(device)).native)
