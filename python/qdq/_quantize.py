"""From a PyTorch model to a compiled one."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from qdq import _native
from qdq._calling import Batch, CallSpec, PlainCallSpec, require_batches, split_batch
from qdq._cuda import name_device
from qdq._export import Program, export_model
from qdq._fallback import run_fallback
from qdq._files import encode_recipe
from qdq._model import QuantizedModel
from qdq._tensors import StrPath, name_autocast, to_cpu
from qdq._tracing import require_module
from qdq._training.plan import find_plans
from qdq.errors import QDQError, QDQWarning


class NamedTensors(dict[str, torch.Tensor]):
    """A batch from a tensor file, whose names are already those of the compiled inputs."""


class CompileOptions(NamedTuple):
    recipe: StrPath | None
    # By the compiler's names.
    device: str | None
    autocast: str | None
    progress: bool


def stage(name: str, progress: bool) -> "tqdm[None]":
    return tqdm([None], desc=name, unit="model", disable=not progress)


def quantize(
    model: torch.nn.Module,
    example_inputs: Batch,
    recipe: StrPath | None = "w8a8",
    calibration: Iterable[Batch] | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | None = None,
    *,
    progress: bool = False,
) -> QuantizedModel:
    """Quantize what `model` does in eval mode, and compile it. `model` stays as it is.

    Args:
        model: A module that `torch.export` can export.
        example_inputs: A tensor, a tuple of arguments or a mapping of keyword arguments.
            Its sizes are not frozen; arguments that are no tensors are.
        recipe: A preset such as `w4a16`, or the path of a recipe. None compiles in float.
        calibration: Batches like `example_inputs`, read once and one at a time. No preset
            needs them, but each gets better, and `quality` is measured on them.
        device: `cpu`, `cuda` or `cuda:N` moves every tensor there, wherever the model and
            its inputs are. None means where the model is.
        autocast: `torch.bfloat16` or `torch.float16` compiles what the model does under
            `torch.autocast`, and casts where its dtypes would still disagree.
        progress: Whether to show progress bars.

    Raises:
        QDQError: For anything that QDQ refuses.
    """
    options = CompileOptions(recipe, name_device(device), name_autocast(autocast), progress)
    return QuantizedModel(compile_model(model, example_inputs, calibration, options, autocast))


def require_unprepared(model: torch.nn.Module) -> None:
    require_module(model)
    if find_plans(model):
        raise QDQError("the model is prepared for training; qdq.convert compiles it")


def compile_model(
    model: torch.nn.Module,
    example_inputs: Batch,
    calibration: Iterable[Batch] | None,
    options: CompileOptions,
    autocast: torch.dtype | None,
) -> _native.Artifact:
    require_unprepared(model)
    if calibration is not None:
        require_batches(calibration, "calibration")
    for _ in stage("export", options.progress):
        example = split_batch(example_inputs, "example_inputs")
        programs = export_model(model, example, autocast, generates=True)
    return compile_programs(programs, calibration, options, depth=2)


def _bind_batch(calls: CallSpec | PlainCallSpec, batch: Batch) -> dict[str, torch.Tensor]:
    """Calibration runs on the CPU, so that every device gets the same ranges."""
    if isinstance(batch, NamedTensors):
        return batch
    tensors = calls.bind(*split_batch(batch, "a batch"))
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
    recipe = None if options.recipe is None else encode_recipe(options.recipe)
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


def compile_programs(
    programs: Sequence[Program],
    calibration: Iterable[Batch] | None,
    options: CompileOptions,
    depth: int = 1,
) -> _native.Artifact:
    """`depth` counts the package's frames above this one, which warnings skip."""
    progress = options.progress
    threads = torch.get_num_threads()
    compiler, notes = create_compiler(programs, options)

    if calibration is None and programs[0].make_up_batches and compiler.wants_synthetic_data():
        compiler.mark_synthetic()
        for _ in stage("write text", progress):
            calibration = programs[0].make_up_batches()
    if calibration is not None and compiler.needs_calibration():
        calls, is_empty = CallSpec(compiler.call_spec()), True
        for tensors in bind_batches(calls, calibration, "calibrate", progress):
            compiler.calibrate(tensors, threads, run_fallback)
            is_empty = False
        if is_empty:
            raise QDQError("there is no calibration data in what was given; None goes without")

    for _ in stage("compile", progress):
        artifact = compiler.finish(threads, run_fallback)
    for message in notes + compiler.warnings:
        warnings.warn(message, QDQWarning, stacklevel=depth + 2)
    return artifact
