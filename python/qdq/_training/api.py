"""The steps of quantization-aware training."""

import contextlib
import math
import numbers
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._calling import Batch, require_batches, split_batch
from qdq._compile import CompileOptions, compile_programs
from qdq._cuda import name_device
from qdq._export import export_model
from qdq._model import QuantizedModel
from qdq._snapshot import set_mode
from qdq._tensors import StrPath, name_autocast
from qdq._tracing import copy_example, require_module
from qdq._training.cost import count_ebops
from qdq._training.entries import list_entries
from qdq._training.folders import save_plan_too
from qdq._training.plan import Plan, Task, doing, find_plans
from qdq._training.planning import attach_plan
from qdq._training.quantizer import Quantizer
from qdq._training.sharding import gather, load_distributed
from qdq._training.weights import catch_up_ranges
from qdq.errors import QDQError

Model = TypeVar("Model", bound=torch.nn.Module)


def _get_plans(model: torch.nn.Module) -> list[Plan]:
    require_module(model)
    if plans := find_plans(model):
        return plans
    raise QDQError("the model has no quantizers; call qdq.prepare first")


def prepare(
    model: Model,
    example_inputs: Batch,
    recipe: StrPath = "w8a8",
    calibration: Iterable[Batch] | None = None,
    *,
    sync_ranges: bool = True,
) -> Model:
    """Add quantizers to `model` in place, for training, and return it.

    Call it before wrapping the model for DDP, FSDP or `torch.compile`, and for learned scales
    before creating the optimizer. Without `calibration` it does not run the model, which may be
    on `meta`.

    Args:
        model: A module that `torch.export` can export.
        example_inputs: A tensor, a tuple of arguments or a mapping of keyword arguments that
            leads through every layer. Its sizes and values do not matter.
        recipe: A preset, or the path of a recipe.
        calibration: Batches like `example_inputs`. Training then starts from what `quantize`
            makes of them, and weights that GPTQ rounds otherwise are changed in place.
        sync_ranges: Whether the ranks of `torch.distributed` merge their ranges after each
            training call and after `calibrate`. All ranks then have to make those calls.

    Raises:
        QDQError: For anything that QDQ refuses. The model is then as it was.
    """
    require_module(model)
    if find_plans(model):
        raise QDQError("the model is prepared already")
    if internals.unwrap(model) is not model or internals.is_sharded(model):
        raise QDQError(f"prepare the model before it is wrapped in {type(model).__name__}")
    example = copy_example(split_batch(example_inputs, "example_inputs"))
    if calibration is not None:
        require_batches(calibration, "calibration")
    attach_plan(plan := Plan(sync_ranges), model, example, recipe, calibration)
    save_plan_too(model, plan)
    return model


def quantizers(model: torch.nn.Module) -> dict[str, Quantizer]:
    """Return the quantizers in `model` by the names of their sites, such as `fc.linear0.weight`."""
    require_module(model)
    inside = {module: path for path, module in model.named_modules()}
    plans = find_plans(model)
    return {
        # Parts that were prepared apart may have sites of one name.
        site.name if len(plans) == 1 else inside[site.quantizer]: site.quantizer
        for plan in plans
        for site in plan.sites
        if site.quantizer in inside
    }


def calibrate(model: torch.nn.Module, batches: Iterable[Batch]) -> None:
    """Widen the ranges of a prepared model to hold what its float form computes on `batches`.

    It runs in eval mode and without gradients, whatever the schedule's epoch.
    """
    plans = _get_plans(model)
    require_batches(batches, "batches")
    count = 0
    with doing(Task.CALIBRATE, plans), set_mode(model, training=False), torch.no_grad():
        for batch in batches:
            args, kwargs = split_batch(batch, f"batch {count}")
            model(*args, **kwargs)
            count += 1
        for plan in plans:
            plan.sync_ranges(only_training=False)
    if count == 0:
        raise QDQError("there are no batches to calibrate on")


def ebops(model: torch.nn.Module) -> Tensor:
    """Return the EBOPs of a prepared model, to add to a loss.

    It counts the linear layers and convolutions with quantized weights and learned widths on
    either side: for one row of a linear layer's input, and for one position of a convolution's
    output. An operand without codes counts as 32 bits.

    Raises:
        QDQError: If there is no such layer.
    """
    return count_ebops(_get_plans(model))


def set_epoch(model: torch.nn.Module, epoch: float) -> None:
    """Put a prepared model at `epoch`, which may be a fraction, of its recipe's schedule."""
    if not isinstance(epoch, numbers.Real) or not 0 <= float(epoch) < math.inf:
        raise QDQError(f"the epoch must be a number, 0 or more, but is {epoch!r}")
    for plan in _get_plans(model):
        plan.set_epoch(float(epoch))


@contextlib.contextmanager
def converting(model: torch.nn.Module, task: Task = Task.CONVERT) -> Iterator[None]:
    """For a trace of a prepared model. It ends in an error if a range was missing."""
    plans = _get_plans(model)
    if internals.is_sharded(model):
        raise QDQError("the model is sharded; load its full state dict into a prepared copy")
    for quantizer in quantizers(model).values():
        quantizer.settle()
    for module, method in list_entries(model):
        if method.__name__ == "forward":
            catch_up_ranges(method.plan, module, method.start.path)
    with doing(task, plans):
        yield
    if names := list({name: None for plan in plans for name in plan.uncalibrated}):
        raise QDQError(
            f"the quantizer '{names[0]}' has seen no data, {len(names)} in all; "
            "train the model or call qdq.calibrate first"
        )


def convert(
    model: torch.nn.Module,
    example_inputs: Batch,
    device: str | torch.device | None = None,
    autocast: torch.dtype | None = None,
    *,
    checkpoint: StrPath | None = None,
) -> QuantizedModel:
    """Compile what a prepared model does in eval mode, with real integers. It stays as it is.

    The other arguments are those of `quantize`. All ranks have to call it for a sharded model.

    Args:
        checkpoint: A folder of `torch.distributed.checkpoint`, whose state is compiled in place of
            the model's own. The model may then be on `meta`, and one process is enough.

    Raises:
        QDQError: If an activation has never been observed, or for what `quantize` refuses.
    """
    example = split_batch(example_inputs, "example_inputs")
    _get_plans(model)
    model = internals.unwrap(model)
    if checkpoint is not None:
        model = load_distributed(model, checkpoint)
        example = internals.map_tensors(
            lambda x: torch.zeros_like(x, device="cpu") if x.is_meta else x.cpu(), example
        )
    elif internals.is_sharded(model):
        # The copy is on the CPU, where there is room for it.
        device, model = device or next(model.parameters()).device, gather(model)
        example = internals.map_tensors(Tensor.cpu, example)
    options = CompileOptions(None, name_device(device), name_autocast(autocast), progress=False)
    with converting(model):
        programs = export_model(model, example, autocast, generates=True)
    return QuantizedModel(compile_programs(programs, None, options))
