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
from qdq._calling import Arguments
from qdq._export import set_mode
from qdq._tracing import trace_to_inspect
from qdq._training import entries, ops
from qdq._training.calls import Interceptor, Position, call_with
from qdq._training.plan import Plan, Quantizers, Schedule, Site
from qdq._training.products import FLOAT_PRODUCTS
from qdq._training.quantizer import Scheme
from qdq._training.stateless import create_quantizer
from qdq.errors import QDQError, QDQWarning

_CHILD = "qdq"
_CONTAINERS = torch.nn.Sequential | torch.nn.ModuleList | torch.nn.ModuleDict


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
        result: Tensor = ops.name_call(function(*operands), name)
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
                return json.dumps(trace_to_inspect(model, example, None).serialize(model))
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


def _find_holder(caller: torch.nn.Module, name: str) -> torch.nn.Module:
    """A container would take one more child for one of its items."""
    for module in caller.modules():
        if not isinstance(module, _CONTAINERS) and not hasattr(module, _CHILD):
            return module
    raise QDQError(f"the module that calls '{name}' cannot hold a child named '{_CHILD}'")


def _find_weight(model: torch.nn.Module, name: str | None) -> Tensor | None:
    for get in (model.get_parameter, model.get_buffer):
        with contextlib.suppress(AttributeError):
            return get(name or "")
    return None


def _create_site(model: torch.nn.Module, fields: dict[str, Any]) -> Site:
    name = f"{fields.pop('call')}.{fields.pop('role')}"
    device, weight = fields.pop("device"), _find_weight(model, fields.pop("weight", None))
    quantizer = create_quantizer(Scheme(**fields), torch.device(device))
    if weight is not None and quantizer.scheme.is_weight:
        quantizer.suggest(weight)
    return Site(name, quantizer)


def _fill(plan: Plan, model: torch.nn.Module, example: Arguments, recipe: bytes) -> list[str]:
    """Return the warnings. The model changes only once nothing can fail."""
    namer, text, messages = _decide(plan, model, example, recipe)
    decided = json.loads(text)
    if decided.get("selects_operators") and not plan.selects_operators:
        plan.selects_operators = True
        return _fill(plan, model, example, recipe)
    if not decided["quantizers"]:
        raise QDQError("the recipe quantizes nothing in this model")
    calls = [fields["call"] for fields in decided["quantizers"]]
    holders = [_find_holder(namer.callers[call], call) for call in calls]
    plan.schedule = Schedule(**decided["schedule"])
    plan.sites = [_create_site(model, fields) for fields in decided["quantizers"]]
    for call in namer.callers:
        numbers = decided["calls"].get(call, [])
        plan.calls[call] = [None if number is None else plan.sites[number] for number in numbers]
        for site in filter(None, plan.calls[call]):
            site.num_readers += 1
    plan.set_epoch(0)

    for site, holder in zip(plan.sites, holders, strict=True):
        if not hasattr(holder, _CHILD):
            holder.add_module(_CHILD, Quantizers(plan))
        children = getattr(holder, _CHILD)
        key = "_".join(site.name.split(".")[-2:])
        children[site.name.replace(".", "_") if key in children else key] = site.quantizer
        children.train(holder.training)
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
