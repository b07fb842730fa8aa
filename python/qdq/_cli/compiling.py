"""The commands that start from a float model."""

import argparse
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from qdq import _native
from qdq import _sources as sources
from qdq._artifact import Artifact
from qdq._calling import Batch
from qdq._check import check
from qdq._compile import CompileOptions, compile_programs, stage
from qdq._cuda import name_device
from qdq._export import Program
from qdq._files import check_recipe
from qdq._hub.loading import DEFAULT_RECIPE, Pretrained, is_gguf, load_pretrained
from qdq._report.api import compare_programs, describe_programs
from qdq._report.budget import search_programs
from qdq._report.layers import make_printable
from qdq._tensors import encode_path
from qdq.errors import QDQError

AUTOCAST = {"bf16": torch.bfloat16, "f16": torch.float16}
DTYPES = AUTOCAST | {"f32": torch.float32}


def _is_pt2(model: str) -> bool:
    return not is_gguf(model) and (Path(model).is_file() or Path(model).suffix.lower() == ".pt2")


class Source:
    """The model that the command names, and what turns its data into batches."""

    def __init__(self, options: argparse.Namespace, data: Path | None, option: str) -> None:
        """`data`, which `option` gave, has the example of a model without a preprocessor."""
        if data is not None and not data.exists():
            what = "calibration data" if option == "--calibration" else "input data"
            raise QDQError(f"the {what} '{data}' does not exist")
        if getattr(options, "recipe", None) is not None:
            options.recipe = check_recipe(options.recipe)
        self._name, self._autocast, self._data = options.model, AUTOCAST.get(options.autocast), data
        self.pretrained: Pretrained | None = None
        if not _is_pt2(self._name):
            # Autocast is for a model in f32.
            dtype = DTYPES.get(options.dtype or (options.autocast and "f32"))
            self.pretrained = load_pretrained(self._name, dtype)
        elif options.dtype:
            raise QDQError("a .pt2 states its own dtypes; leave out --dtype")
        # `data` is read only once, since it may be a pipe. Its first batch shows a fault early.
        self.batches: Iterator[Batch] = iter(()) if data is None else self.read(data)
        self._first = list(itertools.islice(self.batches, 1))
        self.batches = itertools.chain(self._first, self.batches)

    def read(self, data: Path) -> Iterator[Batch]:
        return sources.read_data(data, self.pretrained and self.pretrained.sampler)

    def get_example(self) -> Any:
        assert self.pretrained is not None
        if self._data is not None and (self._data.is_dir() or sources.holds_tensors(self._data)):
            return self._first[0]
        return self.pretrained.sampler.make_example()

    def export(self, generates: bool = False) -> list[Program]:
        if self.pretrained is None:
            return [sources.read_pt2(Path(self._name))]
        return self.pretrained.export(self.get_example(), self._autocast, generates)

    def get_settings(self, options: argparse.Namespace) -> CompileOptions:
        recipe = DEFAULT_RECIPE if options.recipe is None else options.recipe
        if self.pretrained is not None:
            recipe = self.pretrained.choose_recipe(options.recipe)
        return CompileOptions(
            recipe, name_device(options.device), options.autocast, not options.quiet
        )


def follow_dtype(options: argparse.Namespace, artifact: Artifact) -> None:
    """The float model has to be loaded as it was for compiling."""
    spec = artifact.signature["callSpec"]
    stored = json.loads(spec or "{}").get("parameters", {}).get("pretrained", {}).get("dtype")
    names = {str(dtype): name for name, dtype in DTYPES.items()}
    if not _is_pt2(options.model):
        options.dtype = options.dtype or names.get(f"torch.{stored}", "f32")


def _require_writable(path: Path) -> None:
    """What would otherwise be found only after all the work."""
    if path.is_dir():
        names = [each.name for each in path.iterdir() if not each.name.startswith(".qdq")]
        is_taken = bool(names) and "manifest.json" not in names
    else:
        is_taken = path.exists()
    if is_taken:
        raise QDQError(
            f"cannot write '{path}': it exists, and is not a QDQ artifact or an empty folder"
        )
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise QDQError(f"cannot write '{path}': '{nearest}' is no folder that may be changed")


def run_quantize(options: argparse.Namespace) -> int:
    """Loads nothing, so that a machine without a GPU can compile for one."""
    data = options.calibration
    name_device(options.device)
    if not options.dry_run:
        encode_path(options.output, "the path")
        _require_writable(Path(options.output))
    source = Source(options, data, "--calibration")
    settings = source.get_settings(options)
    if options.dry_run:
        print(describe_programs(source.export(), settings))
        return 0
    batches = data and source.batches
    for _ in stage("export", settings.progress):
        programs = source.export(generates=True)
    artifact = Artifact(compile_programs(programs, batches, settings))
    artifact.write(options.output)
    left = ", ".join(artifact.fallbacks) or "none"
    size = artifact.nbytes / 1e6
    print(f"wrote {options.output}: {size:.1f} MB; operators left to PyTorch: {left}")
    if artifact.quality:
        print(f"on the calibration data: {artifact.quality}")
    return 0


def run_report(options: argparse.Namespace) -> int:
    artifact = _native.Artifact.read(encode_path(options.artifact, "the artifact"))
    follow_dtype(options, Artifact(artifact))
    source = Source(options, options.inputs, "--inputs")
    settings = CompileOptions(None, None, options.autocast, not options.quiet)
    programs, count = source.export(), options.effect_batches
    found = compare_programs(programs, artifact, source.batches, settings, count)
    print(found)
    if options.html:
        found.save(options.html)
    return 0


def run_budget(options: argparse.Namespace) -> int:
    data = options.inputs or options.calibration
    if data is None:
        raise QDQError("a budget needs --inputs or --calibration, to measure the error on")
    source = Source(options, data, "--inputs" if options.inputs else "--calibration")
    settings = source.get_settings(options)
    inputs, other = list(source.batches), options.calibration
    calibration = inputs if other == data else other and list(source.read(other))
    found = search_programs(source.export(), calibration, inputs, settings, options.limit, None)
    found.save_recipe(options.output)
    for name, width in found.widened.items():
        print(f"{make_printable(name)}: {width}")
    figure = f"KL {found.value:.2g}" if found.model._artifact.logits else f"error {found.value:.2%}"
    print(f"wrote {options.output}: {figure}; wider layers: {len(found.widened)}")
    return 0


def _find_faults(options: argparse.Namespace) -> list[str]:
    data: Path | None = options.inputs
    if data is not None and _is_pt2(options.model):
        raise QDQError("a .pt2 states its own inputs; leave out --inputs")
    if data is not None and not sources.holds_tensors(data):
        raise QDQError(f"--inputs needs a .safetensors file, but is '{data}'")
    source = Source(options, data, "--inputs")
    if source.pretrained is None:
        return _native.check(source.export()[0].graph, options.autocast)
    return check(source.pretrained.model, source.get_example(), AUTOCAST.get(options.autocast))


def run_check(options: argparse.Namespace) -> int:
    faults = _find_faults(options)
    for fault in faults:
        print(fault)
    print(f"{len(faults) or 'no'} fault{'' if len(faults) == 1 else 's'} of device or dtype")
    return 1 if faults else 0
