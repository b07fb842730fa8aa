"""Gives a recomputation the quantizer parameters, and the other choices, of its first run."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from qdq import _torch as internals

T = TypeVar("T")


class _Thread(threading.local):
    tape: "Tape | None" = None


_thread = _Thread()


def get_tape() -> "Tape | None":
    return _thread.tape


class Tape:
    """The choices of one checkpointed region, in order."""

    def __init__(self) -> None:
        self._outer = get_tape()
        self._records: list[Any] = []
        self._replay: Iterator[Any] | None = None
        self.has_run = False

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """Record the first call, and replay it in any other."""
        self._replay = iter(self._records) if self.has_run else None
        before, _thread.tape = get_tape(), self
        try:
            return function(*args)
        finally:
            _thread.tape, self.has_run = before, True

    def remember(self, choose: Callable[[], T]) -> T:
        if self._replay is None:
            choice = self._outer.remember(choose) if self._outer else choose()
            self._records.append(choice)
            return choice
        # A run that takes more has gone another way, which PyTorch reports.
        recorded: T | None = next(self._replay, None)
        return choose() if recorded is None else recorded


def remember(choose: Callable[[], T]) -> T:
    tape = _thread.tape
    return choose() if tape is None else tape.remember(choose)


def is_recomputing() -> bool:
    """This holds under other libraries' checkpointing too, which has no tape."""
    return not torch.compiler.is_compiling() and internals.is_in_backward()
