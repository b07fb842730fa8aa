"""A loop over time, for a trace. It records one step, and the importer builds the loop."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qdq.errors import QDQError

# From an input and the states to the next states. The first of those is the output too.
Step = Callable[[Tensor, Sequence[Tensor]], list[Tensor]]


@torch.library.custom_op("qdq::step_input", mutates_args=())
def _step_input(x: Tensor) -> Tensor:
    """Marks what changes from step to step."""
    return x.clone()


_step_input.register_fake(torch.empty_like)


@torch.library.custom_op("qdq::scan", mutates_args=())
def _scan(
    inputs: Tensor, before: list[Tensor], after: list[Tensor], axis: int, is_reversed: bool
) -> list[Tensor]:
    raise QDQError("qdq::scan stands only in graphs that are about to be compiled")


@_scan.register_fake
def _allocate(
    inputs: Tensor, before: list[Tensor], after: list[Tensor], axis: int, is_reversed: bool
) -> list[Tensor]:
    states = [each.new_empty(each.shape) for each in before[1:]]
    return [states[0].new_empty(*inputs.shape[:2], states[0].size(1)), *states]


def trace(
    step: Step, inputs: Tensor, states: Sequence[Tensor], axis: int, is_reversed: bool
) -> tuple[Tensor, list[Tensor]]:
    """Return the outputs of all steps along `axis` of `inputs`, and the last states."""
    before = [_step_input(each) for each in (inputs.select(axis, 0), *states)]
    outputs, *last = _scan(inputs, before, step(before[0], before[1:]), axis, is_reversed)
    return outputs, last
