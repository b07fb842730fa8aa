"""Recurrent layers and cells, a step at a time, so that quantizers get their matmuls."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qdq._operators import scan

Linear = Callable[[Tensor], Tensor]
# Takes a weight and a bias. What it returns may be called at each step.
OpenLinear = Callable[[Tensor, Tensor | None], Linear]

LAYERS = {getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}
CELLS = {getattr(torch, f"{name}_cell"): name for name in LAYERS.values()}


def _update(kind: str, gates: Tensor, recalled: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    """The next states, from the products of the input and of the hidden state."""
    if kind == "gru":
        new, old = gates.chunk(3, -1), recalled.chunk(3, -1)
        reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        fresh = (new[2] + reset * old[2]).tanh()
        return [(states[0] - fresh) * update + fresh]
    gates = gates + recalled
    if kind != "lstm":
        return [gates.tanh() if kind == "rnn_tanh" else gates.relu()]
    keep_new, keep_old, fresh, show = gates.chunk(4, -1)
    memory = keep_old.sigmoid() * states[1] + keep_new.sigmoid() * fresh.tanh()
    return [show.sigmoid() * memory.tanh(), memory]


def _list_states(hx: Any) -> list[Tensor]:
    return [hx] if isinstance(hx, Tensor) else list(hx)


def run_cell(
    open_linear: OpenLinear,
    kind: str,
    input: Tensor,
    hx: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Any:
    """Take and give what `torch.lstm_cell` and its kin do."""
    states, gates = _list_states(hx), open_linear(w_ih, b_ih)(input)
    states = _update(kind, gates, open_linear(w_hh, b_hh)(states[0]), states)
    return tuple(states) if kind == "lstm" else states[0]


def _loop(
    step: scan.Step, inputs: Sequence[Tensor], states: list[Tensor], is_reversed: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """In a packed sequence, a step has only the first rows. The others keep their states."""
    outputs = []
    for x in reversed(inputs) if is_reversed else inputs:
        count = x.size(0)
        if count == states[0].size(0):
            states = new = step(x, states)
        else:
            new = step(x, [each[:count] for each in states])
            states = [torch.cat([a, b[count:]]) for a, b in zip(new, states, strict=True)]
        outputs.append(new[0])
    return outputs[::-1] if is_reversed else outputs, states


def _open_step(
    open_linear: OpenLinear, kind: str, own: Sequence[Tensor], has_biases: bool
) -> scan.Step:
    recall = open_linear(own[1], own[3] if has_biases else None)
    project = open_linear(own[-1], None) if len(own) % 2 else None

    def step(gates: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        hidden, *others = _update(kind, gates, recall(states[0]), states)
        return [project(hidden) if project else hidden, *others]

    return step


def run_layers(
    open_linear: OpenLinear, kind: str, is_traced: bool, x: Tensor, *args: Any
) -> tuple[Tensor, ...]:
    """Take and give what `torch.lstm` and its kin do. `is_traced` keeps the length free."""
    if is_packed := not isinstance(args[2], bool):
        args = *args[1:], args[0].tolist()
    hx, params, has_biases, num_layers, dropout, is_training, is_bidirectional, layout = args
    initial, num_directions = _list_states(hx), 1 + is_bidirectional
    per_cell, time_axis = (
        len(params) // (num_layers * num_directions),
        int(not is_packed and layout),
    )
    finals: list[list[Tensor]] = []
    for layer in range(num_layers):
        x = functional.dropout(x, dropout) if layer and dropout and is_training else x
        directions = []
        for is_reversed in (False, True)[:num_directions]:
            own = params[len(finals) * per_cell :][:per_cell]
            # This matmul takes all steps at once.
            gates = open_linear(own[0], own[2] if has_biases else None)(x)
            step = _open_step(open_linear, kind, own, has_biases)
            states = [each[len(finals)] for each in initial]
            if is_traced:
                output, states = scan.trace(step, gates, states, time_axis, is_reversed)
            else:
                inputs = torch.split(gates, layout) if is_packed else gates.unbind(time_axis)
                outputs, states = _loop(step, inputs, states, is_reversed)
                output = torch.cat(outputs) if is_packed else torch.stack(outputs, time_axis)
            directions.append(output)
            finals.append(states)
        x = torch.cat(directions, -1) if is_bidirectional else directions[0]
    return x, *(torch.stack(each) for each in zip(*finals, strict=True))
