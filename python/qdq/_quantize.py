"""From a PyTorch model to a compiled one."""

from collections.abc import Iterable

import torch

from qdq import _native
from qdq._calling import Batch, require_batches, split_batch
from qdq._compile import CompileOptions, compile_programs, stage
from qdq._cuda import name_device
from qdq._export import export_model
from qdq._model import QuantizedModel
from qdq._tensors import StrPath, name_autocast
from qdq._tracing import require_module
from qdq._training.plan import find_plans
from qdq.errors import QDQError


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
