"""Finds the products in a module's code as it runs, and names each by module and position."""

import abc
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from qdq import _torch as internals
from qdq._training.operators import IN_PLACE, OPERATORS
from qdq._training.plan import Plan
from qdq._training.products import PRODUCTS, Product, attend


@dataclass
class Position:
    """How far one call of a module has come."""

    path: str
    counts: dict[str, int] = field(default_factory=dict)

    def copy(self) -> "Position":
        return Position(self.path, dict(self.counts))

    def name(self, family: str, number: int) -> str:
        return f"{self.path}.{family}{number}" if self.path else f"{family}{number}"

    def peek(self, family: str, ahead: int = 0) -> str:
        return self.name(family, self.counts.get(family, 0) + ahead)

    def advance(self, family: str) -> str:
        name = self.peek(family)
        self.counts[family] = self.counts.get(family, 0) + 1
        return name


_thread = threading.local()


def get_interceptor() -> "Interceptor | None":
    return getattr(_thread, "interceptor", None)


def call_with(
    interceptor: "Interceptor | None", function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Call `function` with `interceptor` as this thread's only one."""
    outer = get_interceptor()
    _thread.interceptor = interceptor
    try:
        if interceptor is None:
            return function(*args, **kwargs)
        with interceptor:
            return function(*args, **kwargs)
    finally:
        _thread.interceptor = outer


class Interceptor(TorchFunctionMode, abc.ABC):
    """Lasts for the outermost call of a prepared model's modules."""

    def __init__(self, plan: Plan, module: torch.nn.Module, position: Position) -> None:
        super().__init__()
        self.plan = plan
        self.module = module
        self.position = position

    @abc.abstractmethod
    def call(self, family: str, function: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
        """Stand in for `function(*operands)`, the next call of its family."""

    def skips_attention(self) -> bool:
        """Whether the next two products may stay fused. If so, they count as called."""
        return False

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def call_product(
        self, product: Product, function: Callable[..., Tensor], args: Any, kwargs: Any
    ) -> Tensor:
        def call_on(*operands: Tensor) -> Tensor:
            new_args, new_kwargs = list(args), dict(kwargs)
            for (index, keyword), operand in zip(product.operands, operands, strict=True):
                if index < len(args):
                    new_args[index] = operand
                elif keyword in kwargs:
                    new_kwargs[keyword] = operand
            return function(*new_args, **new_kwargs)

        operands = [args[i] if i < len(args) else kwargs.get(key) for i, key in product.operands]
        return self.call(product.family, call_on, operands)

    @internals.never_compile_alone
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if get_interceptor() is not self:
            return func(*args, **kwargs)
        if self.plan.selects_operators:
            return self._call_operator(func, args, kwargs)
        if func in PRODUCTS:
            return self.call_product(PRODUCTS[func], func, args, kwargs)
        if func is functional.scaled_dot_product_attention and not self.skips_attention():
            return attend(lambda f, *operands: self.call("matmul", f, operands), *args, **kwargs)
        if func is functional.multi_head_attention_forward:
            return self._look_inside(func, args, kwargs)
        return self.call_other(func, args, kwargs)

    def _call_operator(self, func: Any, args: Any, kwargs: Any) -> Any:
        # What is changed in place has to be the caller's tensor, not its rounded copy.
        if func in IN_PLACE:
            return args[0].copy_(self._call_operator(IN_PLACE[func], args, kwargs))
        if func in OPERATORS and kwargs.get("inplace"):
            return args[0].copy_(self._call_operator(func, args, kwargs | {"inplace": False}))
        if func in OPERATORS:
            return self.call_product(OPERATORS[func], func, args, kwargs)
        return self.call_other(func, args, kwargs)

    # Dynamo cannot skip one level of `__torch_function__`.
    @internals.break_graph
    def _look_inside(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self:
            return internals.without_dispatch(func)(*args, **kwargs)
