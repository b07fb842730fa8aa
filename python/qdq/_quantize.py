"""From a PyTorch model to a compiled one."""

import warnings
from collections.abc import Iterable, Mapping, Sequence

import torch
from tqdm.auto import tqdm

from qdq import _native
from qdq._calling import Batch, CallSpec, split_batch
from qdq._export import Program, export_model
from qdq._fallback import run_fallback
from qdq._model import QuantizedModel
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError, QDQWarning


class NamedTensors(dict[str, torch.Tensor]):
    """A batch from a tensor file, whose names are already those of the compiled inputs."""


def _stage(name: str, progress: bool) -> "tqdm[None]":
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
        recipe: `w8a8`, `w8a8-dynamic` or the path of a recipe. None compiles in float.
        calibration: Batches like `example_inputs`, read once and one at a time. Only a
            recipe with calibrated activations reads them.
        device: `cpu`. None means where the model is.
        autocast: Must be None.
        progress: Whether to show progress bars.

    Raises:
        QDQError: For anything that QDQ refuses.
    """
    if not isinstance(model, torch.nn.Module):
        raise QDQError(f"the model must be a torch.nn.Module, but is {type(model).__name__}")
    check_device(device)
    if autocast is not None:
        raise QDQError(f"QDQ cannot compile for autocast to {autocast}; leave autocast=None")
    if isinstance(calibration, torch.Tensor | Mapping | str) or not isinstance(
        calibration, Iterable | torch.utils.data.Dataset | None
    ):
        raise QDQError(
            f"calibration must be an iterable of batches, such as [batch], "
            f"but is {type(calibration).__name__}"
        )
    for _ in _stage("export", progress):
        programs = export_model(model, split_batch(example_inputs, "example_inputs"))
    return compile_programs(programs, recipe, calibration, progress)


def check_device(device: str | torch.device | None) -> None:
    if device is not None and str(device).lower() not in ("cpu", "cpu:0"):
        raise QDQError(f"there is no back end for the device '{device}'; the devices are: cpu")


def compile_programs(
    programs: Sequence[Program],
    recipe: StrPath | None,
    calibration: Iterable[Batch] | None,
    progress: bool,
) -> QuantizedModel:
    threads = torch.get_num_threads()
    encoded_recipe = None if recipe is None else encode_path(recipe, "the recipe")
    compiler = _native.Compiler(programs, encoded_recipe)

    if calibration is not None and compiler.needs_calibration():
        calls = CallSpec(compiler.call_spec())
        batches = tqdm(calibration, desc="calibrate", unit="batch", disable=not progress)
        for number, batch in enumerate(batches):
            try:
                tensors = (
                    batch
                    if isinstance(batch, NamedTensors)
                    else calls.bind(*split_batch(batch, "a batch"))
                )
            except QDQError as error:
                raise QDQError(f"calibration batch {number}: {error}") from None
            compiler.calibrate(tensors, threads, run_fallback)

    for _ in _stage("compile", progress):
        artifact = compiler.finish(threads, run_fallback)
    for message in compiler.warnings:
        warnings.warn(message, QDQWarning, stacklevel=3)
    return QuantizedModel(artifact)
