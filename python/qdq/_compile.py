"""Hands exported programs and their batches to the compiler."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from tqdm.auto import tqdm

from qdq import _native
from qdq._calling import Batch, CallSpec, PlainCallSpec, split_batch
from qdq._export import Program
from qdq._fallback import run_fallback
from qdq._files import encode_recipe, keep_recipe
from qdq._hub import preprocessors
from qdq._tensors import StrPath, to_cpu
from qdq.errors import QDQError, QDQWarning


class NamedTensors(dict[str, torch.Tensor]):
    """A batch from a tensor file, whose names are already those of the compiled inputs."""


class _Split(tuple[Any, ...]):
    """A batch as its positional and its keyword arguments."""


class CompileOptions(NamedTuple):
    recipe: StrPath | None
    # By the compiler's names.
    device: str | None
    autocast: str | None
    progress: bool


def stage(name: str, progress: bool) -> "tqdm[None]":
    return tqdm([None], desc=name, unit="model", disable=not progress)


def _bind_batch(calls: CallSpec | PlainCallSpec, batch: Batch) -> dict[str, torch.Tensor]:
    """The compiler keeps its batches on the host."""
    if isinstance(batch, NamedTensors):
        return batch
    tensors = calls.bind(*(batch if isinstance(batch, _Split) else split_batch(batch, "a batch")))
    return {name: to_cpu(tensor, f"input '{name}'") for name, tensor in tensors.items()}


def bind_batches(
    calls: CallSpec | PlainCallSpec, batches: Iterable[Batch], task: str, progress: bool
) -> Iterator[dict[str, torch.Tensor]]:
    what = "calibration batch" if task == "calibrate" else "batch"
    for number, batch in enumerate(tqdm(batches, desc=task, unit="batch", disable=not progress)):
        try:
            tensors = _bind_batch(calls, batch)
        except QDQError as error:
            raise QDQError(f"{what} {number}: {error}") from None
        yield tensors


def create_compiler(
    programs: Sequence[Program], options: CompileOptions
) -> tuple[_native.Compiler, list[str]]:
    """Also return a warning if the steps of generation had to be left out."""
    kept = None if options.recipe is None else keep_recipe(options.recipe)
    recipe = None if kept is None else encode_recipe(kept)
    calls = [each[:3] for each in programs if not each.is_step]
    steps = [each[:3] for each in programs if each.is_step]
    settings = (recipe, options.device, options.autocast)
    try:
        return _native.Compiler(calls + steps, len(steps), *settings), []
    except QDQError as error:
        if not steps:
            raise
        note = f"the model is compiled without generate(): {error}"
    return _native.Compiler(calls, 0, *settings), [note]


def complete_batches(main: Program, batches: Iterable[Batch]) -> Iterable[Batch]:
    """Return `batches` with what the example also had to be given."""
    if (complete := main.complete_batch) is None:
        return batches
    return (_Split(complete(split_batch(batch, "a batch"))) for batch in batches)


def _finish(compiler: _native.Compiler, progress: bool) -> _native.Artifact:
    with tqdm(desc="compile", unit="B", unit_scale=True, disable=not progress) as bar:

        def show(done: int, total: int) -> None:
            if done == 0:
                bar.reset(total)
            bar.update(done - bar.n)

        return compiler.finish(show, torch.get_num_threads(), run_fallback)


def feed(compiler: _native.Compiler, calibration: Iterable[Batch], progress: bool) -> None:
    calls, is_empty = CallSpec(compiler.call_spec()), True
    for tensors in bind_batches(calls, calibration, "calibrate", progress):
        compiler.calibrate(tensors, torch.get_num_threads(), run_fallback)
        is_empty = False
    if is_empty:
        raise QDQError("there is no calibration data in what was given; None goes without")


def compile_programs(
    programs: Sequence[Program],
    calibration: Iterable[Batch] | None,
    options: CompileOptions,
    depth: int = 1,
) -> _native.Artifact:
    """`depth` counts the package's frames above this one, which warnings skip."""
    compiler, notes = create_compiler(programs, options)
    if calibration is None and programs[0].make_up_batches and compiler.wants_synthetic_data():
        compiler.mark_synthetic()
        for _ in stage("write text", options.progress):
            calibration = programs[0].make_up_batches()
    if calibration is not None and compiler.needs_calibration():
        feed(compiler, complete_batches(programs[0], calibration), options.progress)
    artifact = _finish(compiler, options.progress)
    if (find := programs[0].find_preprocessor) and (found := find()) is not None:
        artifact = artifact.with_file(preprocessors.FILE, preprocessors.pack(found))
    for message in notes + compiler.warnings:
        warnings.warn(message, QDQWarning, stacklevel=depth + 2)
    return artifact
