"""Asks the insertion pass where a model's quantizers go, and puts them there."""

import contextlib
import functools
import inspect
import json
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq import _native
from qdq import _torch as internals
from qdq._calling import Arguments
from qdq._operators import integers
from qdq._snapshot import set_mode
from qdq._tracing import trace
from qdq._training import entries
from qdq._training.calls import Interceptor, Position, call_with
from qdq._training.layouts import FollowCheckpoint, Layout
from qdq._training.plan import Plan, Schedule
from qdq._training.products import FLOAT_PRODUCTS
from qdq._training.quantizer import REPLANNED
from qdq.errors import QDQError, QDQWarning


class _Namer(Interceptor):
    """Marks each product in an exported graph with the name that it has when the model runs."""

    def __init__(self, plan: Plan, model: torch.nn.Module) -> None:
        super().__init__(plan, model, Position(""))
        self._modules = {id(module) for module in model.modules()}
        self.callers: dict[str, torch.nn.Module] = {}
        self.methods: dict[tuple[torch.nn.Module, str], Position] = {}
        self.float_products: dict[str, None] = {}

    def _note_methods(self) -> None:
        """Users may call a method that `forward` calls, so it has to know where it stands."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not entries.Method.__call__.__code__:
            owner, name = frame.f_locals.get("self"), frame.f_code.co_name
            if (
                id(owner) in self._modules
                and isinstance(owner, torch.nn.Module)
                and not hasattr(torch.nn.Module, name)
                and inspect.isfunction(inspect.getattr_static(type(owner), name, None))
            ):
                self.methods.setdefault((owner, name), self.position.copy())
            frame = frame.f_back

    def call(self, family: str, function: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
        self._note_methods()
        name = self.position.advance(family)
        self.callers[name] = self.module
        result: Tensor = integers.name_call(function(*operands), name)
        return result

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function in FLOAT_PRODUCTS:
            self.float_products[f"{function.__name__} in '{self.position.path}'"] = None
        return function(*args, **kwargs)

    def export(self, model: torch.nn.Module, example: Arguments, training: bool) -> str:
        inner = model.forward

        @functools.wraps(inner)
        def intercept(*args: Any, **kwargs: Any) -> Any:
            return call_with(self, inner, args, kwargs)

        vars(model)["forward"] = intercept
        try:
            with set_mode(model, training):
                return json.dumps(trace(model, example, None, functional=False).serialize(model))
        except QDQError as error:
            if not internals.arose_in_branch(error.__cause__):
                raise
            raise QDQError(
                "QDQ cannot train a layer that torch.cond calls, since a branch may not update "
                "its quantizers; choose with torch.where, or use qdq.quantize"
            ) from error
        finally:
            vars(model)["forward"] = inner


def _decide(
    plan: Plan, model: torch.nn.Module, example: Arguments, recipe: bytes
) -> tuple[_Namer, str, list[str]]:
    """Plan for both modes; but some models cannot be exported in training, as for LayerDrop."""
    namer = _Namer(plan, model)
    graphs = [namer.export(model, example, training=False)]
    callers = dict(namer.callers)
    with contextlib.suppress(QDQError):
        both = [*graphs, namer.export(model, example, training=True)]
        return namer, *_native.plan_training(both, recipe)
    namer.callers = callers
    return namer, *_native.plan_training(graphs, recipe)


def _fill(plan: Plan, model: torch.nn.Module, example: Arguments, recipe: bytes) -> list[str]:
    """Return the warnings. The model changes only once nothing can fail."""
    namer, text, messages = _decide(plan, model, example, recipe)
    decided = json.loads(text)
    if decided.get("selects_operators") and not plan.selects_operators:
        plan.selects_operators = True
        return _fill(plan, model, example, recipe)
    if not decided["quantizers"]:
        raise QDQError("the recipe quantizes nothing in this model")
    layout = Layout(decided, model, namer.callers)
    former = "version1" in decided and Layout(decided["version1"], model, namer.callers)
    plan.schedule, plan.marks = Schedule(**decided["schedule"]), REPLANNED if former else 0
    layout.create(plan, model)
    if former:
        model.register_load_state_dict_pre_hook(FollowCheckpoint(plan, layout, former))  # type: ignore[no-untyped-call]
    for (module, name), start in namer.methods.items():
        entries.install(module, name, plan, start)
    if namer.float_products:
        messages.append(f"these products stay in float: {', '.join(namer.float_products)}")
    return messages


def attach_plan(plan: Plan, model: torch.nn.Module, example: Arguments, recipe: bytes) -> None:
    """Leaves the model as it was if it fails."""
    with contextlib.ExitStack() as undo:
        for path, module in model.named_modules():
            is_scripted = isinstance(module, torch.jit.ScriptModule)
            if not is_scripted and type(module).forward is not torch.nn.Module.forward:
                entries.install(module, "forward", plan, Position(path))
                undo.callback(entries.uninstall, module, "forward")
        messages = _fill(plan, model, example, recipe)
        undo.pop_all()
    for message in messages:
        warnings.warn(message, QDQWarning, stacklevel=3)
