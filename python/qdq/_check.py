"""Finds a model's faults of device and dtype without running it."""

import json

import torch

from qdq import _native
from qdq._calling import Batch, split_batch
from qdq._tensors import name_autocast
from qdq._tracing import copy_example, require_module, trace


def check(
    model: torch.nn.Module, example_inputs: Batch, autocast: torch.dtype | None = None
) -> list[str]:
    """Return every place where `model` mixes devices or dtypes that do not go together.

    Nothing is computed, so it needs no GPU, and the weights may be on `meta`. The model
    is checked in the mode that it is in, training or eval, and stays as it is.

    Args:
        model: A module that `torch.export` can export, these faults aside.
        example_inputs: A tensor, a tuple of arguments or a mapping of keyword arguments.
        autocast: Check the model as under `torch.autocast` with this dtype.

    Returns:
        One message for each fault, with the origins of its tensors; empty if there is none.

    Raises:
        QDQError: If the model cannot be checked.
    """
    require_module(model)
    dtype = name_autocast(autocast)
    example = copy_example(split_batch(example_inputs, "example_inputs"))
    traced = trace(model, example, autocast, functional=False)
    faults = _native.check(json.dumps(traced.serialize(model)), dtype)
    return faults + traced.find_other_refusals(faults)
