"""The steps of quantization-aware training."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._calling import Batch, require_batches, split_batch
from qdq._compile import CompileOptions, compile_programs
from qdq._cuda import name_device
from qdq._export import export_model
from qdq._files import encode_recipe
from qdq._formats import describe
from qdq._model import QuantizedModel
from qdq._snapshot import set_mode
from qdq._tensors import StrPath, name_autocast
from qdq._tracing import copy_example, require_module
from qdq._training.plan import Plan, Site, Task, find_plans
from qdq._training.planning import attach_plan
from qdq._training.quantizer import Quantizer
from qdq._training.stateless import WidthQuantizer
from qdq.errors import QDQError, QDQWarning
from qdq.nn._fixed_point import ebops as count_ebops

Model = TypeVar("Model", bound=torch.nn.Module)


def _get_plans(model: torch.nn.Module) -> list[Plan]:
    require_module(model)
    if plans := find_plans(model):
        return plans
    raise QDQError("the model has no quantizers; call qdq.prepare first")


@contextlib.contextmanager
def _doing(task: Task, plans: list[Plan]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for plan in plans:
            undo.callback(setattr, plan, "task", plan.task)
            plan.task, plan.uncalibrated = task, []
        yield


def prepare(
    model: Model, example_inputs: Batch, recipe: StrPath = "w8a8", *, sync_ranges: bool = True
) -> Model:
    """Add quantizers to `model` in place, for training, and return it.

    Call it before wrapping the model for DDP, FSDP or `torch.compile`, and for learned scales
    before creating the optimizer. The model is not run, so it may be on `meta`.

    Args:
        model: A module that `torch.export` can export.
        example_inputs: A tensor, a tuple of arguments or a mapping of keyword arguments that
            leads through every layer. Its sizes and values do not matter.
        recipe: A preset, or the path of a recipe.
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
    attach_plan(Plan(sync_ranges), model, example, encode_recipe(recipe))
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
    with _doing(Task.CALIBRATE, plans), set_mode(model, training=False), torch.no_grad():
        for batch in batches:
            args, kwargs = split_batch(batch, f"batch {count}")
            model(*args, **kwargs)
            count += 1
        for plan in plans:
            plan.sync_ranges(only_training=False)
    if count == 0:
        raise QDQError("there are no batches to calibrate on")


def _count_bits(site: Site | None, shape: Sequence[int], like: Tensor) -> Tensor:
    """The mean bits of each element of `shape`, over any axes before those."""
    if site is not None and isinstance(site.quantizer, WidthQuantizer):
        hgq = site.quantizer.hgq
        return hgq.bits_([*hgq.f.shape[: -len(shape)], *shape]).reshape(-1, *shape).mean(0)
    width = describe(site.quantizer.scheme.format).code_width if site else 0
    return like.new_full(tuple(shape), width or 32)


def ebops(model: torch.nn.Module) -> Tensor:
    """Return the EBOPs of a prepared model for one row of each input, to add to a loss.

    It counts the linear layers with quantized weights and learned widths on either side. An
    operand without codes counts as 32 bits.

    Raises:
        QDQError: If there is no such layer.
    """
    costs, others = [], []
    for name, sites in (call for plan in _get_plans(model) for call in plan.calls.items()):
        learned = [s.quantizer for s in sites if s and isinstance(s.quantizer, WidthQuantizer)]
        is_linear = name.rpartition(".")[2].startswith("linear")
        if learned and is_linear and sites[1] and len(sites[1].quantizer.scheme.shape) == 2:
            shape, like = sites[1].quantizer.scheme.shape, learned[0].hgq.k
            bits = _count_bits(sites[0], shape[1:], like), _count_bits(sites[1], shape, like)
            costs.append(count_ebops(*bits))
        elif learned and len(sites) > 1:
            others.append(name)
    if not costs:
        raise QDQError("no linear layer of the model has quantized weights and learned widths")
    if others:
        warnings.warn(f"the EBOPs leave out {', '.join(others)}", QDQWarning, stacklevel=2)
    return torch.stack([each.to(costs[0].device) for each in costs]).sum()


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
    with _doing(task, plans):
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
) -> QuantizedModel:
    """Compile what a prepared model does in eval mode, with real integers. It stays as it is.

    The arguments are those of `quantize`.

    Raises:
        QDQError: If an activation has never been observed, or for what `quantize` refuses.
    """
    options = CompileOptions(None, name_device(device), name_autocast(autocast), progress=False)
    example = split_batch(example_inputs, "example_inputs")
    with converting(model):
        programs = export_model(internals.unwrap(model), example, autocast)
    return QuantizedModel(compile_programs(programs, None, options))
