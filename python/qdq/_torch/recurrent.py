"""Traces a recurrent layer as one call, since PyTorch's own operators fix the length."""

from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_CELLS = {
    _aten.lstm.input: "lstm",
    _aten.gru.input: "gru",
    _aten.rnn_tanh.input: "rnn_tanh",
    _aten.rnn_relu.input: "rnn_relu",
}


@torch.library.custom_op("qdq::recurrent", mutates_args=())
def _recurrent(
    cell: str,
    input: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    options = has_biases, num_layers, 0.0, False, bidirectional, batch_first
    state = hx if cell == "lstm" else hx[0]
    return list(getattr(_aten, cell).input(input, state, params, *options))


@_recurrent.register_fake
def _allocate(
    cell: str,
    input: Tensor,
    hx: list[Tensor],
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    width = hx[0].size(2) * (2 if bidirectional else 1)
    return [input.new_empty(*input.shape[:2], width), *(x.new_empty(x.shape) for x in hx)]


def is_recurrent(operator: Any, args: Any) -> bool:
    """Whether it is a recurrent layer on a padded batch, without dropout."""
    return operator in _CELLS and not (args[5] > 0 and args[6])


def shorten(args: Any) -> tuple[Any, ...]:
    """The arguments with one step, for which PyTorch checks them and gives its dtypes."""
    time_axis = 1 if args[8] else 0
    return args[0].narrow(time_axis, 0, 1), *args[1:]


def call_whole(operator: Any, input: Tensor, hx: Any, *others: Any) -> tuple[Tensor, ...]:
    """Take what `operator` takes, and give what it gives."""
    params, has_biases, num_layers, _, _, bidirectional, batch_first = others
    states = [hx] if isinstance(hx, Tensor) else list(hx)
    options = has_biases, num_layers, bidirectional, batch_first
    return tuple(_recurrent(_CELLS[operator], input, states, list(params), *options))
