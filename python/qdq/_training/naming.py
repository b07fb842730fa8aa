"""Names the products of a model as it is traced."""

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._operators import integers
from qdq._snapshot import set_mode
from qdq._tensors import Arguments
from qdq._tracing import trace
from qdq._training import identity
from qdq._training.calls import Entry, Interceptor, call_with, is_relu_in_place
from qdq._training.identity import Call, Position
from qdq._training.plan import Plan
from qdq._training.products import FLOAT_PRODUCTS
from qdq.errors import QDQError


class Namer(Interceptor):
    """Marks each product in an exported graph with the name that it has when the model runs."""

    def __init__(self, plan: Plan, model: torch.nn.Module) -> None:
        super().__init__(plan, model, Position(""))
        self._modules = {id(module) for module in model.modules()}
        self.foreseen: dict[str, list[Call]] = {}
        self.callers: dict[str, torch.nn.Module] = {}
        self.methods: dict[tuple[torch.nn.Module, str], Position] = {}
        self.float_products: dict[str, None] = {}
        # The paths of the modules that ran, and of those that work in place on a ReLU.
        self.entered: set[str] = set()
        self.rectifiers: set[str] = set()
        self._met: set[Call] = set()

    def _note_methods(self) -> None:
        """Users may call a method that `forward` calls, so it has to know where it stands."""
        frame = inspect.currentframe()
        while frame and frame.f_code is not Interceptor.enter.__code__:
            owner, name = frame.f_locals.get("self"), frame.f_code.co_name
            if (
                id(owner) in self._modules
                and isinstance(owner, torch.nn.Module)
                and not hasattr(torch.nn.Module, name)
                and inspect.isfunction(inspect.getattr_static(type(owner), name, None))
            ):
                self.methods.setdefault((owner, name), self.position.copy())
            frame = frame.f_back

    def enter(self, module: torch.nn.Module, entry: Entry, args: Any, kwargs: Any) -> Any:
        self.entered.add(entry.start.path)
        return super().enter(module, entry, args, kwargs)

    def identify(self, family: str, operands: Sequence[Any]) -> Call:
        self._note_methods()
        position, module, place = self.position, self.module, identity.locate()
        calls = self.foreseen.setdefault(position.name(family), [])
        call = identity.find_call(calls, position, family, module, operands, place, repeats=False)
        if call is None:
            name, weight = (
                position.name(f"{family}{len(calls)}"),
                identity.find_weight(module, operands),
            )
            calls.append(call := Call(name, place, weight, self.gives_weights))
            self.callers[name] = module
        elif place not in (call.places or "").split("\n"):
            call.places = f"{call.places}\n{place}"
        position.taken += (call.name,)
        self._met.add(call)
        return call

    def call(
        self, call: Call | None, function: Callable[..., Tensor], operands: Sequence[Any]
    ) -> Tensor:
        assert call is not None
        result: Tensor = integers.name_call(function(*operands), call.name)
        return result

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if function in FLOAT_PRODUCTS:
            self.float_products[f"{function.__name__} in '{self.position.path}'"] = None
        if is_relu_in_place(function, args, kwargs):
            self.rectifiers.add(self.position.path)
        return function(*args, **kwargs)

    def export_again(self, model: torch.nn.Module, example: Arguments) -> str:
        """Export in training mode. Its products of activations may stand for those of eval mode."""
        known, self._met = {each for calls in self.foreseen.values() for each in calls}, set()
        graph = self.export(model, example, training=True)
        for calls in self.foreseen.values():
            weightless = [each for each in calls if each.weight is None]
            left_out = (each for each in weightless if each not in self._met)
            added = (each for each in weightless if each not in known)
            for old, new in zip(left_out, added, strict=False):
                old.places = f"{old.places}\n{new.places}"
                graph = graph.replace(json.dumps(new.name), json.dumps(old.name))
                calls.remove(new)
                del self.callers[new.name]
        return graph

    @contextlib.contextmanager
    def naming(self, model: torch.nn.Module) -> Iterator[None]:
        """For traces of `model`."""
        inner = model.forward

        @functools.wraps(inner)
        def intercept(*args: Any, **kwargs: Any) -> Any:
            self.is_exporting = torch.compiler.is_exporting()
            return call_with(self, inner, args, kwargs)

        vars(model)["forward"] = intercept
        try:
            yield
        except QDQError as error:
            if not internals.arose_in_branch(error.__cause__):
                raise
            raise QDQError(
                "QDQ cannot train a layer that torch.cond calls, since a branch may not update "
                "its quantizers; choose with torch.where, or use qdq.quantize"
            ) from error
        finally:
            vars(model)["forward"] = inner

    def export(self, model: torch.nn.Module, example: Arguments, training: bool) -> str:
        with self.naming(model), set_mode(model, training):
            return json.dumps(trace(model, example, None, functional=False).serialize(model))
