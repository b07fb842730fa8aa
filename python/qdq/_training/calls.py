"""Finds the products in a module's code as it runs."""

import abc
import functools
import threading
from collections.abc import Callable, Container, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from qdq import _torch as internals
from qdq._training import recurrent
from qdq._training.attention import attend
from qdq._training.einsum import einsum, tensordot
from qdq._training.identity import Call, Position, bounds_places
from qdq._training.operators import IN_PLACE, OPERATORS
from qdq._training.plan import Plan, Task
from qdq._training.products import FLOAT_PRODUCTS, PRODUCTS, Product


class _Thread(threading.local):
    interceptor: "Interceptor | None" = None


thread = _Thread()


class Entry(Protocol):
    """What stands in for a module's `forward`."""

    start: Position
    replaced: Any

    def get_original(self, module: torch.nn.Module) -> Callable[..., Any]: ...


def call_with(
    interceptor: "Interceptor | None", function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Call `function` with `interceptor` as this thread's only one."""
    outer = thread.interceptor
    thread.interceptor = interceptor
    try:
        if interceptor is None:
            return function(*args, **kwargs)
        return interceptor.watch(function, args, kwargs)
    finally:
        thread.interceptor = outer


def is_relu_in_place(function: Any, args: Any, kwargs: Any) -> bool:
    if function is functional.relu:
        return bool(kwargs.get("inplace") or any(args[1:]))
    return function is torch.relu_ or function is Tensor.relu_


class Interceptor(TorchFunctionMode, abc.ABC):
    """Lasts for the outermost call of a prepared model's modules."""

    @internals.compile_callees_alone
    def __init__(self, plan: Plan, module: torch.nn.Module, position: Position) -> None:
        super().__init__()
        self.plan = plan
        self.module = module
        self.position = position
        # Read once, since another thread may start or end an export.
        self.is_exporting = torch.compiler.is_exporting()
        self.is_watching = False
        # The paths of the modules that need no watching in training.
        self.quiet: Container[str] = ()
        # If so, a module that is compiled by itself needs an interceptor of its own.
        self.is_outside_compile = False
        # Within an `nn.MultiheadAttention`: whether it is asked for its weights, and those.
        self.gives_weights: bool | None = None
        self._attention_weights: Tensor | None = None

    @abc.abstractmethod
    def identify(self, family: str, operands: Sequence[Any]) -> Call | None:
        """Say which call of the running module this is. None if it was not foreseen."""

    @abc.abstractmethod
    def call(
        self, call: Call | None, function: Callable[..., Tensor], operands: Sequence[Any]
    ) -> Tensor:
        """Stand in for `function(*operands)`."""

    def is_float(self, calls: Sequence[Call | None]) -> bool:
        """Whether PyTorch's own operator may make these calls."""
        return False

    def open_linear(self, weight: Tensor, bias: Tensor | None) -> recurrent.Linear:
        call = self.identify("recurrent", [None, weight])
        return lambda x: self.call(call, lambda x, w: functional.linear(x, w, bias), [x, weight])

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    @bounds_places
    def watch(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Run `function` with each of its PyTorch calls intercepted."""
        if self.is_watching:
            return function(*args, **kwargs)
        self.is_watching = True
        try:
            with self:
                return function(*args, **kwargs)
        finally:
            self.is_watching = False

    def enter(self, module: torch.nn.Module, entry: Entry, args: Any, kwargs: Any) -> Any:
        """Run the `forward` of one of the model's modules."""
        caller = self.module, self.position
        self.module, self.position = module, Position(entry.start.path)
        try:
            return self.watch(entry.get_original(module), args, kwargs)
        finally:
            self.module, self.position = caller

    def call_product(
        self, product: Product, function: Callable[..., Tensor], args: Any, kwargs: Any
    ) -> Tensor:
        operands = product.get_operands(args, kwargs)
        call_on = functools.partial(product.call_on, function, args, kwargs)
        return self.call(self.identify(product.family, operands), call_on, operands)

    @internals.never_compile_alone
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if thread.interceptor is not self:
            return func(*args, **kwargs)
        if self.plan.selects_operators:
            return self._call_operator(func, args, kwargs)
        if func not in _INTERCEPTED:
            return func(*args, **kwargs)
        if func in _RELUS or func in FLOAT_PRODUCTS:
            return self.call_other(func, args, kwargs)
        if func in PRODUCTS:
            return self.call_product(PRODUCTS[func], func, args, kwargs)
        if func is functional.scaled_dot_product_attention:
            return self._attend(func, args, kwargs)
        if func is functional.multi_head_attention_forward:
            return self._look_inside(func, args, kwargs)
        if func in recurrent.CELLS:
            return recurrent.run_cell(self.open_linear, recurrent.CELLS[func], *args, **kwargs)
        if func in recurrent.LAYERS:
            # ONNX has no use for the importer's loop.
            is_traced = self.is_exporting and self.plan.task is not Task.EXPORT_ONNX
            return recurrent.run_layers(self.open_linear, recurrent.LAYERS[func], is_traced, *args)
        return (einsum if func is torch.einsum else tensordot)(self._contract, *args, **kwargs)

    def _contract(self, lhs: Tensor, rhs: Tensor, sources: Sequence[Tensor]) -> Tensor:
        return self.call(self.identify("einsum", sources), torch.matmul, [lhs, rhs])

    def _call_operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        # What is changed in place has to be the caller's tensor, not its rounded copy.
        if func in IN_PLACE:
            return args[0].copy_(self._call_operator(IN_PLACE[func], args, kwargs))
        if func in OPERATORS and kwargs.get("inplace"):
            return args[0].copy_(self._call_operator(func, args, kwargs | {"inplace": False}))
        if func in OPERATORS:
            return self.call_product(OPERATORS[func], func, args, kwargs)
        return self.call_other(func, args, kwargs)

    def _call_pair(self, call: Call | None, function: Any, lhs: Tensor, rhs: Tensor) -> Tensor:
        return self.call(call, function, [lhs, rhs])

    def _attend(self, func: Any, args: Any, kwargs: Any) -> Any:
        calls = [self.identify("matmul", ()), self.identify("matmul", ())]
        if not self.gives_weights and self.is_float(calls):
            return func(*args, **kwargs)
        # The ranges are those of the operands that the example led to.
        is_merged = calls[0].gave_weights if calls[0] is not None else None
        is_merged = bool(self.gives_weights if is_merged is None else is_merged)
        products = [functools.partial(self._call_pair, call) for call in calls]
        result, weights = attend(products, is_merged, *args, **kwargs)
        if self.gives_weights:
            self._attention_weights = weights
        return result

    # Dynamo cannot skip one level of `__torch_function__`.
    @internals.break_graph
    def _look_inside(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Take the same way through it, whether or not it is asked for its weights."""
        self.gives_weights = bool(kwargs["need_weights"])
        # That is only a hint of what the mask holds.
        is_causal = kwargs["is_causal"] and not (
            self.gives_weights and kwargs["attn_mask"] is not None
        )
        try:
            with self:
                result, _ = internals.without_dispatch(func)(
                    *args, **kwargs | {"need_weights": False, "is_causal": is_causal}
                )
        finally:
            weights, self._attention_weights, self.gives_weights = (
                self._attention_weights,
                None,
                None,
            )
        if weights is not None and kwargs["average_attn_weights"]:
            weights = weights.mean(1)
        return result, weights.squeeze(0) if weights is not None and result.dim() == 2 else weights


_RELUS = functional.relu, torch.relu_, Tensor.relu_
_INTERCEPTED = {
    *PRODUCTS,
    *FLOAT_PRODUCTS,
    *_RELUS,
    *recurrent.CELLS,
    *recurrent.LAYERS,
    functional.scaled_dot_product_attention,
    functional.multi_head_attention_forward,
    torch.einsum,
    torch.tensordot,
}
