"""Asks the insertion pass where a model's quantizers go, and puts them there."""

import contextlib
import copy
import json
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from qdq import _native
from qdq import _torch as internals
from qdq._calling import Batch
from qdq._export import export_model
from qdq._files import encode_recipe, keep_recipe
from qdq._snapshot import set_mode
from qdq._tensors import Arguments, StrPath
from qdq._tracing import copy_example
from qdq._training import entries
from qdq._training.calls import call_with
from qdq._training.layouts import Layout, install_layout
from qdq._training.naming import Namer
from qdq._training.plan import Plan, Schedule, Task, doing
from qdq._training.warm_start import Starter, WarmStart
from qdq.errors import QDQError, QDQWarning


def _decide(
    plan: Plan, model: torch.nn.Module, example: Arguments, recipe: bytes
) -> tuple[Namer, dict[str, Any], list[str]]:
    """Plan for both modes; but some models cannot be exported in training, as for LayerDrop."""
    namer = Namer(plan, model)
    graphs = [namer.export(model, example, training=False)]
    known = dict(namer.callers), copy.deepcopy(namer.foreseen)
    try:
        text, messages = _native.plan_training(
            [*graphs, namer.export_again(model, example)], recipe
        )
    except QDQError:
        namer.callers, namer.foreseen = known
        text, messages = _native.plan_training(graphs, recipe)
    decided = json.loads(text)
    if decided.get("selects_operators") and not plan.selects_operators:
        plan.selects_operators = True
        return _decide(plan, model, example, recipe)
    return namer, decided, messages


def _calibrate(
    plan: Plan,
    model: torch.nn.Module,
    example: Arguments,
    recipe: StrPath,
    batches: Iterable[Batch],
) -> tuple[Namer, WarmStart]:
    """A layer that runs only in training is no part of the compiled model, and stays in float."""
    namer = Namer(plan, model)
    with namer.naming(model):
        start = WarmStart(export_model(model, example), recipe, batches)
    if start.decided.get("selects_operators"):
        raise QDQError("a MASE config has nothing to choose from data; leave out the calibration")
    with contextlib.suppress(QDQError):
        namer.export_again(model, example)
    return namer, start


def _fill(
    plan: Plan,
    model: torch.nn.Module,
    example: Arguments,
    recipe: StrPath,
    batches: Iterable[Batch] | None,
) -> list[str]:
    """Return the warnings. The model changes only once nothing can fail."""
    start = None
    if batches is None:
        namer, decided, messages = _decide(plan, model, example, encode_recipe(recipe))
    else:
        namer, start = _calibrate(plan, model, example, recipe, batches)
        decided, messages = start.decided, start.messages
    if not decided["quantizers"]:
        raise QDQError("the recipe quantizes nothing in this model")
    name, unwatched = Path(recipe).name, sorted(namer.entered - namer.rectifiers)
    layout, former = Layout.read(decided, model, namer.callers, name, unwatched), None
    if version1 := decided.get("version1"):
        former = Layout.read(version1, model, namer.callers, name, unwatched)
    plan.schedule, plan.foreseen = Schedule(**decided["schedule"]), namer.foreseen
    install_layout(plan, model, layout, former)
    for (module, name), position in namer.methods.items():
        entries.install(module, name, plan, position)
    if start is not None:
        with doing(Task.CALIBRATE, [plan]), set_mode(model, training=False), torch.no_grad():
            args, kwargs = internals.unpack_dataclasses(copy_example(example))
            call_with(Starter(plan, model, start.fill(plan)), model, args, kwargs)
    if namer.float_products:
        messages.append(f"these products stay in float: {', '.join(namer.float_products)}")
    return messages


def attach_plan(
    plan: Plan,
    model: torch.nn.Module,
    example: Arguments,
    recipe: StrPath,
    batches: Iterable[Batch] | None,
) -> None:
    """Leaves the model as it was if it fails."""
    with entries.installing_forwards(model, plan):
        messages = _fill(plan, model, example, keep_recipe(recipe), batches)
    for message in messages:
        warnings.warn(message, QDQWarning, stacklevel=3)
