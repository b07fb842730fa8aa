"""Applies a plan's quantizers to the calls of a running model."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qdq import _torch as internals
from qdq._operators.shapes import REAL_DTYPES
from qdq._tape import Tape, get_tape, is_recomputing, remember
from qdq._training.calls import Interceptor, Position, call_with
from qdq._training.plan import Plan, Site, Task
from qdq._training.products import Product
from qdq._training.quantizer import Params, Quantizer
from qdq._training.saving import recomputing, relu_in_place
from qdq.errors import QDQError, QDQWarning


@dataclass
class _Shared:
    """A tensor that a quantizer has seen, while other calls have yet to read it."""

    source: Tensor
    version: int | None
    num_readers: int
    params: Params | None = None
    result: Tensor | None = None
    # A result serves no other checkpointed region, and no other setting of gradients.
    tape: Tape | None = None
    has_gradients: bool = False

    def may_share(self) -> bool:
        is_alike = self.tape is get_tape() and self.has_gradients == torch.is_grad_enabled()
        return self.result is not None and is_alike


def _is_worth_recomputing(site: Site, x: Tensor) -> bool:
    """Under autocast, what autograd keeps is a cast, as it is without a quantizer."""
    scheme = site.quantizer.scheme
    return (
        not torch.compiler.is_compiling()
        and scheme.is_weight
        and not scheme.keeps_zeros
        and scheme.widths_shape is None
        and isinstance(x, torch.nn.Parameter)
        and not x.is_meta
        and not torch.is_autocast_enabled(x.device.type)
        and internals.may_hook_saved_tensors()
    )


def _round_again(quantizer: Quantizer, weight: Tensor, params: Params) -> Tensor:
    return quantizer.round(quantizer.rotate(weight), params.scale, params.zero_point)


class Applier(Interceptor):
    def __init__(self, plan: Plan, module: torch.nn.Module, position: Position) -> None:
        super().__init__(plan, module, position)
        self._shared: dict[str, _Shared] = {}

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Make the outermost call."""
        frozen = []
        if self.plan.sites[0].quantizer.freezes_batch_norm:
            frozen = [m for m in self.module.modules() if internals.is_batch_norm(m) and m.training]
        for module in frozen:
            module.training = False
        try:
            result = call_with(self, function, args, kwargs)
        finally:
            for module in frozen:
                module.training = True
        if self.plan.task is Task.USE and not is_recomputing():
            self.plan.sync_ranges(only_training=True)
        return result

    def _is_on(self, site: Site) -> bool:
        return site.quantizer.is_started or self.plan.task is not Task.USE

    def _take_sites(self, family: str) -> list[Site | None]:
        name = self.position.advance(family)
        if name in self.plan.calls:
            return self.plan.calls[name]
        message = f"the example for qdq.prepare did not lead to the call '{name}'"
        earlier = range(self.position.counts[family])
        if any(any(self.plan.calls.get(self.position.name(family, n), ())) for n in earlier):
            raise QDQError(
                f"{message}, so its module's calls cannot be matched with their quantizers; "
                "prepare the model with an example that takes this path"
            )
        warnings.warn(f"{message}, so it stays in float", QDQWarning, stacklevel=2)
        return []

    def skips_attention(self) -> bool:
        # torch.onnx takes the fused operator at one rank alone.
        if self.plan.task is Task.EXPORT_ONNX:
            return False
        for ahead in (0, 1):
            for site in self.plan.calls.get(self.position.peek("matmul", ahead), ()):
                if site is not None and (self._is_on(site) or list(site.quantizer.parameters())):
                    return False
        self._take_sites("matmul")
        self._take_sites("matmul")
        return True

    def _share(self, site: Site, x: Tensor) -> _Shared:
        shared = self._shared.pop(site.name, None)
        version = internals.get_version(x)
        if shared is None or shared.source is not x or shared.version != version:
            shared = _Shared(x, version, site.num_readers)
        shared.num_readers -= 1
        if shared.num_readers > 0:
            self._shared[site.name] = shared
        return shared

    def _choose(self, site: Site, shared: _Shared, x: Tensor) -> Params:
        def choose() -> Params:
            if shared.params is None:
                shared.params = site.quantizer.choose(x, may_observe=not is_recomputing())
            return Params(shared.params.scale, shared.params.zero_point, site.quantizer.can_learn())

        return remember(choose)

    def _quantize(self, site: Site, x: Tensor) -> tuple[Tensor, Params | None]:
        quantizer, scheme = site.quantizer, site.quantizer.scheme
        if not self._is_on(site):
            return quantizer.pass_over(quantizer.keep_zeros(x), remember(quantizer.can_learn)), None
        if self.plan.task is Task.CALIBRATE:
            x = quantizer.keep_zeros(x)
            quantizer.calibrate(quantizer.rotate(x))
            return x, None
        needs_range = not (scheme.is_weight or scheme.is_dynamic or quantizer.has_range)
        if self.plan.task is not Task.USE and needs_range:
            self.plan.uncalibrated.append(site.name)

        shared = self._share(site, x)
        x = quantizer.keep_zeros(x)
        # FSDP wraps a module's input on its first run alone, so this may differ on a second.
        is_new = not remember(shared.may_share) or shared.result is None
        if is_new:
            x = quantizer.rotate(x)
        params = self._choose(site, shared, x)
        if is_new:
            shared.result = quantizer(x, params)
            shared.tape, shared.has_gradients = get_tape(), torch.is_grad_enabled()
        assert shared.result is not None
        return shared.result, params

    def call(self, family: str, function: Callable[..., Tensor], operands: Sequence[Any]) -> Tensor:
        quantized, saving = list(operands), None
        sites = self._take_sites(family)
        for index, site in enumerate(sites[: len(operands)]):
            if site is None:
                continue
            try:
                quantized[index], params = self._quantize(site, operands[index])
            except QDQError as error:
                raise QDQError(f"the quantizer '{site.name}': {error}") from None
            if params is not None and _is_worth_recomputing(site, operands[index]):
                again = functools.partial(_round_again, site.quantizer, operands[index], params)
                saving = recomputing(quantized[index], again)
        if saving is None:
            result = function(*quantized)
        else:
            with saving:
                result = function(*quantized)
        # A site beyond the operands is that of the result.
        for site in filter(None, sites[len(operands) :]):
            result, _ = self._quantize(site, result)
        return result

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_relu_in_place = (
            function is torch.relu_
            or function is Tensor.relu_
            or (function is functional.relu and (kwargs.get("inplace") or any(args[1:])))
        )
        if (
            is_relu_in_place
            and args
            and args[0].dtype in REAL_DTYPES
            and torch.is_grad_enabled()
            and not args[0].is_leaf
        ):
            return relu_in_place(args[0])
        return function(*args, **kwargs)

    def call_product(
        self, product: Product, function: Callable[..., Tensor], args: Any, kwargs: Any
    ) -> Tensor:
        is_lookup = function is functional.embedding and len(args) > 1
        sites = self.plan.calls.get(self.position.peek("embedding")) if is_lookup else None
        site = sites[0] if sites and self.plan.task is Task.USE else None
        takes_rows = site and site.quantizer.is_started and site.quantizer.rounds_rows_apart
        if site is None or not takes_rows or torch.compiler.is_exporting():
            return super().call_product(product, function, args, kwargs)
        # The same values and gradients, for the work of only the rows that are read.
        self.position.advance("embedding")
        indices, table, *options = args
        shared = self._share(site, table)
        table = site.quantizer.keep_zeros(table)
        rows = function(indices, table, *options, **kwargs)
        result: Tensor = site.quantizer(rows, self._choose(site, shared, table), indices)
        return result
