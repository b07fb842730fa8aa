"""Gives a recomputation the quantizer parameters that its first run had."""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from qdq import _torch_internals as internals
from qdq._training.quantizer import Params

_thread = threading.local()


def get_tape() -> "Tape | None":
    return getattr(_thread, "tape", None)


class Tape:
    """The parameters of one checkpointed region, in the order of their use."""

    def __init__(self) -> None:
        self._outer = get_tape()
        self._records: list[Params] = []
        self._replay: Iterator[Params] | None = None
        self.has_run = False

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Record the first call, and replay it in any other."""
        self._replay = iter(self._records) if self.has_run else None
        before, _thread.tape = get_tape(), self
        try:
            return function(*args)
        finally:
            _thread.tape, self.has_run = before, True

    def remember(self, choose: Callable[[], Params]) -> Params:
        if self._replay is not None:
            # A run that takes more has gone another way, which PyTorch reports.
            return next(self._replay, None) or choose()
        self._records.append(self._outer.remember(choose) if self._outer else choose())
        return self._records[-1]


def remember(choose: Callable[[], Params]) -> Params:
    tape = get_tape()
    return choose() if tape is None else tape.remember(choose)


def is_recomputing() -> bool:
    """This holds under other libraries' checkpointing too, which has no tape."""
    return not torch.compiler.is_compiling() and internals.is_in_backward()
