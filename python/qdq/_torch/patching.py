"""Changes to the process that last for one trace, and that other threads do not notice."""

import contextlib
import gc
import inspect
import logging
import operator
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

# `torch.export` itself swaps globals of the process and the weights of the model, so traces
# take turns. Whoever patches holds this.
TRACING = threading.RLock()


def _fits(function: Any, parameters: Sequence[str]) -> bool:
    if not parameters:
        return callable(function)
    return inspect.isfunction(function) and [*inspect.signature(function).parameters] == [
        *parameters
    ]


@contextlib.contextmanager
def intercept(
    owner: object, name: Any, handler: Callable[..., Any], parameters: Sequence[str] = ()
) -> Iterator[None]:
    """Send this thread's calls of a function to `handler(original, *arguments)`.

    `owner` is a module, a class or a dict. Nothing happens if this PyTorch lacks the function,
    or gives it other `parameters`.
    """
    table = owner if isinstance(owner, dict) else vars(owner)
    assign: Any = operator.setitem if table is owner else setattr
    with TRACING, contextlib.ExitStack() as undo:
        original: Any = table.get(name)
        if _fits(original, parameters):
            thread = threading.get_ident()

            def call(*args: Any, **kwargs: Any) -> Any:
                if threading.get_ident() == thread:
                    return handler(original, *args, **kwargs)
                return original(*args, **kwargs)

            vars(call)["__wrapped__"] = original
            undo.callback(assign, owner, name, original)
            assign(owner, name, call)
        yield


@contextlib.contextmanager
def silence_logs() -> Iterator[None]:
    """PyTorch logs the errors that it raises, also those that are recovered from."""

    def handle(original: Any, logger: logging.Logger, record: logging.LogRecord) -> None:
        if record.levelno > logging.ERROR:
            original(logger, record)

    with intercept(logging.Logger, "handle", handle):
        yield


@contextlib.contextmanager
def ignore_warning(pattern: str) -> Iterator[None]:
    """`warnings.catch_warnings` would take back the filters that other threads set meanwhile."""
    filters: Any = warnings.filters
    warnings.filterwarnings("ignore", pattern)
    added = filters[0]
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            filters.remove(added)


@contextlib.contextmanager
def pause_collections() -> Iterator[None]:
    """Tracing makes many objects that last, and each collection would walk all of them."""
    with TRACING, contextlib.ExitStack() as undo:
        if gc.isenabled():
            undo.callback(gc.enable)
        gc.disable()
        yield


def without_dynamo() -> contextlib.AbstractContextManager[Any]:
    """Keep `torch.cond` and its kin from compiling, for a call under a dispatch mode.

    PyTorch 2.11 skips such a frame, remembers that, and then fails in every later call.
    """

    def leave(_: Any, model: Any = None, **options: Any) -> Any:
        return (lambda function: function) if model is None else model

    return intercept(torch, "compile", leave)
