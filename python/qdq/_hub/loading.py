"""From the name of a model to a compiled one."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from qdq import _sources as sources
from qdq._calling import require_batches, split_batch
from qdq._checkpoints import loading as checkpoints
from qdq._compile import CompileOptions, compile_programs, stage
from qdq._cuda import name_device
from qdq._export import Program, export_model
from qdq._files import check_recipe
from qdq._hub import preprocessors
from qdq._hub.facade import QUANT_METHOD, import_transformers
from qdq._hub.samples import Sampler
from qdq._model import QuantizedModel, load
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError

DEFAULT_RECIPE = "w8a8"


class Pretrained(NamedTuple):
    name: str
    model: Any
    preprocessor: Any
    is_quantized: bool = False

    @property
    def sampler(self) -> Sampler:
        return Sampler(self.name, self.model, self.preprocessor)

    def choose_recipe(self, stated: StrPath | None) -> StrPath | None:
        return DEFAULT_RECIPE if stated is None and not self.is_quantized else stated

    def export(self, example: Any, autocast: Any = None, generates: bool = True) -> list[Program]:
        arguments = split_batch(example, "the example")
        main, *others = export_model(self.model, arguments, autocast, generates=generates)
        return [main._replace(find_preprocessor=lambda: self.preprocessor), *others]


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def _find_gguf(name: str) -> Path:
    """It may be `owner/model/file.gguf` on the hub."""
    parts = name.split("/", 2)
    if Path(name).exists() or len(parts) < 3 or not parts[0] or Path(parts[0]).exists():
        return Path(name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("/".join(parts[:2]), parts[2]))


def _find_folder(name: str) -> Path:
    from huggingface_hub import snapshot_download

    is_local = Path(name).is_dir()
    return Path(name if is_local else snapshot_download(name, allow_patterns=["*.safetensors*"]))


def _load(name: str, dtype: torch.dtype | None) -> Pretrained:
    transformers = import_transformers(f"loading '{name}'")
    if is_gguf(name):
        path = _find_gguf(name)
        model = checkpoints.load_gguf(path, dtype)
        found = preprocessors.load(str(path.parent), reads_text=True, gguf_file=path.name)
        return Pretrained(name, model, found, is_quantized=True)
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
    settings = vars(config).get("quantization_config")
    if settings and settings.get("quant_method") == QUANT_METHOD:
        raise QDQError("it is compiled already")
    if settings:
        model = checkpoints.load_safetensors(kind, config, _find_folder(name), dtype)
        defaults = transformers.utils.cached_file(
            name, "generation_config.json", _raise_exceptions_for_missing_entries=False
        )
        if defaults:
            model.generation_config = transformers.GenerationConfig.from_pretrained(name)
    else:
        # In their own dtype, the weights stay mapped from their files.
        model = checkpoints.load_whole(kind, name, dtype=dtype or "auto")
    found = preprocessors.load(name, model.main_input_name == "input_ids")
    return Pretrained(name, model, found, bool(settings))


def load_pretrained(name: str, dtype: torch.dtype | None) -> Pretrained:
    try:
        return _load(name, dtype)
    except QDQError as error:
        raise QDQError(f"cannot load '{name}': {error}") from error
    except Exception as error:
        raise QDQError(
            f"cannot load '{name}' as a hub name or a model's folder: {error}"
        ) from error


def compile_pretrained(
    source: Pretrained, calibration: Any, options: CompileOptions
) -> QuantizedModel:
    sampler, batches, example = source.sampler, None, None
    if isinstance(calibration, str | Path):
        batches = sources.read_data(Path(calibration), sampler)
    elif calibration is not None:
        require_batches(calibration, "calibration")
        batches = sampler.convert(calibration)
    if batches is not None and (example := next(batches, None)) is not None:
        batches = itertools.chain([example], batches)
    options = options._replace(recipe=source.choose_recipe(options.recipe))
    for _ in stage("export", options.progress):
        programs = source.export(sampler.make_example() if example is None else example)
    return QuantizedModel(compile_programs(programs, batches, options, depth=2))


def _parse_dtype(dtype: torch.dtype | str | None) -> torch.dtype | None:
    found = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype
    if found not in (None, "auto", torch.float32, torch.bfloat16, torch.float16):
        raise QDQError(f"dtype must be float32, bfloat16, float16 or None, but is {dtype!r}")
    return found if isinstance(found, torch.dtype) else None


def from_pretrained(
    name_or_folder: StrPath,
    recipe: StrPath | None = None,
    calibration: Iterable[Any] | StrPath | None = None,
    device: str | torch.device | None = None,
    dtype: torch.dtype | str | None = None,
    *,
    progress: bool = False,
) -> QuantizedModel:
    """Compile a Hugging Face model, with its tokenizer or processor.

    Args:
        name_or_folder: A float checkpoint; one of compressed-tensors, GPTQ, AWQ or bitsandbytes;
            a GGUF file; or an artifact, which is only loaded.
        recipe: By default `w8a8`, and none for a quantized checkpoint. That always keeps its codes,
            so a recipe is for its other layers and its activations.
        calibration: Texts, pictures, arrays of sound, paths of those two, or batches; or a path as
            `qdq quantize --calibration` takes.
        device: `cpu`, `cuda` or `cuda:N`.
        dtype: Of the model's floats. By default that of the checkpoint.
        progress: Whether to show progress bars.

    Raises:
        QDQError: For a checkpoint that is incomplete or inconsistent, and what `quantize` refuses.
    """
    name = encode_path(name_or_folder, "the model").decode(errors="surrogateescape")
    if (Path(name) / "manifest.json").is_file() and (Path(name) / "weights.safetensors").is_file():
        if any(each is not None for each in (recipe, calibration, dtype)):
            raise QDQError(f"'{name}' is compiled already, and takes no recipe, data or dtype")
        return load(name, device)
    recipe = None if recipe is None else check_recipe(recipe)
    options = CompileOptions(recipe, name_device(device), None, progress)
    return compile_pretrained(load_pretrained(name, _parse_dtype(dtype)), calibration, options)
