"""The ways into a prepared model: each module's `forward`, some methods, and recomputation."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch

from qdq import _torch as internals
from qdq._tape import Tape
from qdq._training.applying import Applier
from qdq._training.calls import Position, call_with, get_interceptor
from qdq._training.plan import Plan


class Method:
    """Stands in for a method of one module. Unlike a hook, it also sees a direct call."""

    def __init__(self, module: torch.nn.Module, name: str, plan: Plan, start: Position) -> None:
        self.__name__ = name
        self.plan = plan
        self.start = start
        # What another library has put in the place of the class's method.
        self.replaced = vars(module).get(name)
        _watch_checkpoints()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _watch_checkpoints()

    def get_original(self, module: torch.nn.Module) -> Any:
        if self.replaced is not None:
            return self.replaced
        return functools.partial(getattr(type(module), self.__name__), module)

    def __call__(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        original = self.get_original(module)
        active = get_interceptor()
        if active is None or active.plan is not self.plan:
            return Applier(self.plan, module, self.start.copy()).run(original, args, kwargs)
        if self.__name__ != "forward":
            return original(*args, **kwargs)
        caller = active.module, active.position
        active.module, active.position = module, self.start.copy()
        try:
            return original(*args, **kwargs)
        finally:
            active.module, active.position = caller


class BoundMethod:
    """Looks like the original to `inspect`. A real bound method would be lost in a pickle."""

    def __init__(self, method: Method, module: torch.nn.Module) -> None:
        self.__func__ = method
        self.__self__ = module

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    @property
    def __name__(self) -> str:
        return self.__func__.__name__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__func__.get_original(self.__self__))

    @property
    def __code__(self) -> Any:
        return getattr(type(self.__self__), self.__name__).__code__


def install(module: torch.nn.Module, name: str, plan: Plan, start: Position) -> None:
    vars(module)[name] = BoundMethod(Method(module, name, plan, start), module)


def uninstall(module: torch.nn.Module, name: str) -> None:
    replaced = vars(module).pop(name).__func__.replaced
    if replaced is not None:
        vars(module)[name] = replaced


def _make_repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a checkpointed function that is quantized alike each time that it runs."""
    active, tape = get_interceptor(), Tape()
    origin = None if active is None else (active.plan, active.module, active.position.copy())

    def run(args: Any, kwargs: Any) -> Any:
        if not tape.has_run:
            return function(*args, **kwargs)
        if origin is None:
            return call_with(None, function, args, kwargs)
        plan, module, position = origin
        return Applier(plan, module, position.copy()).run(function, args, kwargs)

    return lambda *args, **kwargs: tape.run(run, args, kwargs)


@functools.cache
def _watch_checkpoints() -> None:
    internals.wrap_checkpointed_functions(_make_repeatable)
