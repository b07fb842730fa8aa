"""Runs the operators that have no lowering."""

import functools
import json
from collections.abc import Callable
from typing import Any

import torch

from qdq._tensors import DTYPES
from qdq.errors import QDQError


@functools.cache
def _parse(call: str) -> tuple[str, Callable[..., Any], dict[str, Any]]:
    description = json.loads(call)
    name = description["name"]
    try:
        operator: Any = functools.reduce(getattr, name.split("."), torch.ops)
    except AttributeError:
        raise QDQError(f"the model needs the operator '{name}'; import what defines it") from None
    return name, operator, description["arguments"]


def decode(literal: dict[str, Any], operands: list[torch.Tensor]) -> Any:
    """Return the Python value of a literal that the compiler wrote."""
    value = literal["value"]
    match literal["kind"]:
        case "tensor":
            return operands[value]
        case "number":
            return operands[value].item()
        case "list":
            return [decode(item, operands) for item in value]
        case "float":
            return float(value)
        case "dtype":
            return DTYPES[value]
        case "enum":
            return getattr(torch, value)
        case "none":
            return None
        case _:
            return value


def _fits(name: str, result: torch.Tensor, output: torch.Tensor) -> bool:
    """Which results of a 16-bit ATen operator are f32 depends on the device it was traced on."""
    dtypes = {result.dtype, output.dtype}
    is_mixed = dtypes in ({torch.float32, torch.bfloat16}, {torch.float32, torch.float16})
    return result.shape == output.shape and (
        len(dtypes) == 1 or (is_mixed and name.startswith("aten."))
    )


def run_fallback(call: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
    """Run the operator that `call` describes, and copy its results to `outputs`."""
    name, operator, arguments = _parse(call)
    try:
        # The compiled code relies on the dtypes that were exported.
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            returned = operator(**{key: decode(item, inputs) for key, item in arguments.items()})
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise QDQError(f"the operator '{name}' failed: {error}") from error

    results = [returned] if isinstance(returned, torch.Tensor) else list(returned)
    results = [result for result in results if isinstance(result, torch.Tensor)]
    if len(results) != len(outputs) or not all(
        map(functools.partial(_fits, name), results, outputs)
    ):
        raise QDQError(f"the operator '{name}' gave other shapes or dtypes than were exported")
    for output, result in zip(outputs, results, strict=True):
        output.copy_(result)
