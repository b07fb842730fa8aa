"""The ways into a prepared model: each module's `forward`, some methods, and recomputation."""

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from qdq import _torch as internals
from qdq._tape import Tape, get_tape
from qdq._training.applying import Applier
from qdq._training.calls import call_with, thread
from qdq._training.identity import Position
from qdq._training.plan import Plan, Quantizers
from qdq._training.quantizer import Quantizer
from qdq._training.weights import Batching, RoundedWeights, list_members

# A model that gets ever new numbers as arguments is not watched whole for each.
_MOST_WATCHED = 32


def _describe_arguments(args: Any, kwargs: Any) -> tuple[Any, ...]:
    """What of them may decide on a branch, but for the values in tensors."""
    values = (
        each if isinstance(each, bool | int | str) else type(each).__name__
        for each in (*args, *kwargs.values())
    )
    return *kwargs, *values


class Method:
    """Stands in for a method of one module. Unlike a hook, it also sees a direct call."""

    def __init__(self, module: torch.nn.Module, name: str, plan: Plan, start: Position) -> None:
        self.__name__ = name
        self.plan = plan
        self.start = start
        # What another library has put in the place of the class's method.
        self.replaced = vars(module).get(name)
        _watch_checkpoints()

    # The weights below it, the sites that they were listed for, and the classes of its modules.
    _batching: tuple[Batching, object, list[tuple[torch.nn.Module, type]]] | None = None

    # This method's own copy of `_run_alone`.
    _compiled: Callable[..., Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        caches = "_batching", "_compiled"
        return {name: each for name, each in vars(self).items() if name not in caches}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _watch_checkpoints()

    def _start_rounding(self, root: torch.nn.Module) -> RoundedWeights:
        """FSDP, which changes the classes, has each weight only while its own module runs."""
        batching, sites, classes = self._batching or (Batching([]), None, [])
        if sites is not self.plan.sites or any(type(each) is not kind for each, kind in classes):
            members = [
                member
                for module, method in ([] if internals.is_sharded(root) else list_entries(root))
                if method.plan is self.plan and method.__name__ == "forward" and not method.replaced
                for member in list_members(self.plan, module, method.start.path)
            ]
            batching, classes = (
                Batching(members),
                [
                    (each, type(each))
                    for each in root.modules()
                    if not isinstance(each, Quantizer | Quantizers)
                ],
            )
            self._batching = batching, self.plan.sites, classes
        return RoundedWeights(batching.get_batches())

    # After a graph break it is used eagerly, and must not believe that it is traced.
    @internals.compile_callees_alone
    def create_applier(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Applier:
        plan, start = self.plan, self.start.copy()
        if torch.compiler.is_compiling():
            return Applier(plan, module, start)
        # The first call of each kind looks for calls that the example did not lead to.
        kind = start.path, self.__name__, module.training, _describe_arguments(args, kwargs)
        is_new = kind not in plan.watched and len(plan.watched) < _MOST_WATCHED
        if is_new:
            plan.watched.add(kind)
        is_batched = self.__name__ == "forward"
        weights = functools.partial(self._start_rounding, module) if is_batched else None
        return Applier(plan, module, start, watches_all=is_new, start_rounding=weights)

    def get_original(self, module: torch.nn.Module) -> Any:
        if self.replaced is not None:
            return self.replaced
        return functools.partial(getattr(type(module), self.__name__), module)

    def __call__(self, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        active = thread.interceptor
        if active is None or active.plan is not self.plan:
            applier = self.create_applier(module, args, kwargs)
            return applier.run(self.__call__, (module, *args), kwargs)
        if self.__name__ != "forward":
            return self.get_original(module)(*args, **kwargs)
        return active.enter(module, self, args, kwargs)

    @internals.compile_callees_alone
    def run_compiled(self, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        """Hand Dynamo a frame for this module alone, since each has other quantizers."""
        if get_tape() is not None:
            return _run_eagerly(self, module, args, kwargs)
        self._compiled = self._compiled or internals.copy_function(_run_alone)
        # Or else it would take the graph's products for those of its own module.
        outer, thread.interceptor = thread.interceptor, None
        is_lifted = outer is not None and internals.pop_mode(outer)
        try:
            return self._compiled(self, module, args, kwargs, outer is None)
        finally:
            thread.interceptor = outer
            if outer is not None and is_lifted:
                internals.push_mode(outer)


def _run_alone(
    method: Method, module: torch.nn.Module, args: Any, kwargs: Any, is_outermost: bool
) -> Any:
    applier = method.create_applier(module, args, kwargs)
    if is_outermost:
        return applier.run(method, (module, *args), kwargs)
    return call_with(applier, method, (module, *args), kwargs)


@internals.break_graph
def _run_eagerly(method: Method, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    """A graph could not repeat the choices of a checkpointed region's first run."""
    return method(module, *args, **kwargs)


class BoundMethod:
    """Looks like the original to `inspect`. A real bound method would be lost in a pickle."""

    def __init__(self, method: Method, module: torch.nn.Module) -> None:
        self.__func__ = method
        self.__self__ = module

    @internals.compile_callees_alone
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        method, module, active = self.__func__, self.__self__, thread.interceptor
        # One block of a model that runs eagerly may be compiled.
        if active is None or (active.is_outside_compile and active.plan is method.plan):
            if not torch.compiler.is_dynamo_compiling():
                if internals.is_under_compile():
                    return method.run_compiled(module, args, kwargs)
            elif active is not None:
                if active.is_watching or get_tape() is not None:
                    return _run_eagerly(method, module, args, kwargs)
                return _run_alone(method, module, args, kwargs, is_outermost=False)
        if active is None or active.plan is not method.plan or method.__name__ != "forward":
            return method(module, *args, **kwargs)
        # Most modules have nothing to do with the plan, and must not be slower for it.
        is_quiet = method.start.path in active.quiet and module.training
        if is_quiet and not (active.is_watching or method.replaced):
            return type(module).forward(module, *args, **kwargs)
        return active.enter(module, method, args, kwargs)

    @property
    def __name__(self) -> str:
        return self.__func__.__name__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__func__.get_original(self.__self__))

    @property
    def __code__(self) -> Any:
        return getattr(type(self.__self__), self.__name__).__code__


def list_entries(model: torch.nn.Module) -> Iterator[tuple[torch.nn.Module, Method]]:
    for module in model.modules():
        for each in vars(module).values():
            # accelerate keeps what it has wrapped under another name.
            if isinstance(each, BoundMethod | types.MethodType) and isinstance(
                each.__func__, Method
            ):
                yield module, each.__func__


def install(module: torch.nn.Module, name: str, plan: Plan, start: Position) -> None:
    vars(module)[name] = BoundMethod(Method(module, name, plan, start), module)


def _uninstall(module: torch.nn.Module, name: str) -> None:
    replaced = vars(module).pop(name).__func__.replaced
    if replaced is not None:
        vars(module)[name] = replaced


@contextlib.contextmanager
def installing_forwards(model: torch.nn.Module, plan: Plan) -> Iterator[None]:
    """Stand in for the `forward` of each module, for good unless what follows fails."""
    with contextlib.ExitStack() as undo:
        for path, module in model.named_modules():
            is_scripted = isinstance(module, torch.jit.ScriptModule)
            if not is_scripted and type(module).forward is not torch.nn.Module.forward:
                install(module, "forward", plan, Position(path))
                undo.callback(_uninstall, module, "forward")
        yield
        undo.pop_all()


def _make_repeatable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a checkpointed function that is quantized alike each time that it runs."""
    active, tape = thread.interceptor, Tape()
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
