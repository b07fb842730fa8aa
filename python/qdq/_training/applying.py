"""Applies a plan's quantizers to the calls of a running model."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from qdq import _cuda
from qdq import _torch as internals
from qdq._operators.shapes import REAL_DTYPES
from qdq._tape import get_tape, is_recomputing, remember
from qdq._training import identity, recurrent
from qdq._training.calls import Entry, Interceptor, call_with, is_relu_in_place
from qdq._training.identity import Call, Position
from qdq._training.plan import Plan, Site, Task
from qdq._training.products import Product
from qdq._training.rounding import Rounder, round_again, round_rows
from qdq._training.saving import recomputing, relu_in_place
from qdq._training.scheme import FLOAT
from qdq._training.weights import RoundedWeights
from qdq.errors import QDQError, QDQWarning

_PLAIN_TENSORS = Tensor, nn.Parameter
# Layers whose `forward` is one known call, and so needs no watching.
_PLAIN_LAYERS: dict[Any, tuple[str, Callable[..., Tensor]]] = {
    nn.Linear: ("linear0", functional.linear),
    nn.Conv1d: ("conv0", functional.conv1d),
    nn.Conv2d: ("conv0", functional.conv2d),
    nn.Conv3d: ("conv0", functional.conv3d),
}


def _is_worth_recomputing(site: Site, x: Tensor) -> bool:
    """Under autocast, what autograd keeps is a cast, as it is without a quantizer."""
    scheme = site.quantizer.scheme
    return (
        not torch.compiler.is_compiling()
        and scheme.is_weight
        and not scheme.keeps_zeros
        and scheme.widths_shape is None
        and isinstance(x, nn.Parameter)
        and not x.is_meta
        and not torch.is_autocast_enabled(x.device.type)
        and internals.may_hook_saved_tensors()
    )


def _get_cast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a product gets `x`."""
    device = "cpu" if x.is_cpu else "cuda"
    if torch.compiler.is_compiling() or not torch.is_autocast_enabled(device):
        return x.dtype
    return torch.get_autocast_dtype(device)


class Applier(Interceptor):
    @internals.compile_callees_alone
    def __init__(
        self,
        plan: Plan,
        module: nn.Module,
        position: Position,
        *,
        watches_all: bool = False,
        start_rounding: Callable[[], RoundedWeights] | None = None,
    ) -> None:
        """`start_rounding` is given if weights may be rounded together."""
        super().__init__(plan, module, position)
        self._rounder = Rounder(stays_rotated=self.is_exporting)
        self._start_rounding = start_rounding
        self.is_outside_compile = not (
            torch.compiler.is_compiling() or internals.is_under_compile()
        )
        # After a graph break, Dynamo would trace into the shortcuts.
        is_eager = plan.task is Task.USE and self.is_outside_compile
        self._watches_all = watches_all or not is_eager
        self._is_usual = is_eager and not (
            plan.selects_operators or is_recomputing() or internals.is_dispatch_watched()
        )
        self.quiet = () if self._watches_all else plan.quiet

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

    def enter(self, module: nn.Module, entry: Entry, args: Any, kwargs: Any) -> Any:
        """Watches only a module whose own code has a site, or may have one that nobody knows."""
        path, sites = entry.start.path, None
        if self._watches_all:
            return super().enter(module, entry, args, kwargs)
        # In eval mode, PyTorch's own layers pass their children by unless they are watched.
        if not (path in self.quiet and module.training):
            sites = None if kwargs or entry.replaced else self._find_plain_sites(module, path)
            if not sites:
                return super().enter(module, entry, args, kwargs)
        was_watching = self.is_watching
        if was_watching and not internals.pop_mode(self):
            return super().enter(module, entry, args, kwargs)
        self.is_watching = False
        try:
            if sites:
                return self._run_plain_layer(sites, module, *args)
            return entry.get_original(module)(*args, **kwargs)
        finally:
            if was_watching:
                self.is_watching = True
                internals.push_mode(self)

    def _find_plain_sites(self, module: nn.Module, path: str) -> Sequence[Site | None] | None:
        kind = _PLAIN_LAYERS.get(type(module))
        if kind is None or self.plan.selects_operators:
            return None
        if vars(module).get("padding_mode", "zeros") != "zeros":
            return None
        return self.plan.calls.get(f"{path}.{kind[0]}" if path else kind[0])

    def _run_plain_layer(self, sites: Sequence[Site | None], layer: Any, x: Tensor) -> Tensor:
        _, function = _PLAIN_LAYERS[type(layer)]
        options = [layer.bias]
        if function is not functional.linear:
            options += [layer.stride, layer.padding, layer.dilation, layer.groups]
        return self._apply(sites, function, [x, layer.weight], options)

    def _is_on(self, site: Site) -> bool:
        return site.quantizer.is_started or self.plan.task is not Task.USE

    def identify(self, family: str, operands: Sequence[Any]) -> Call | None:
        position, place = self.position, identity.locate()
        calls = self.plan.foreseen.get(position.name(family), [])
        call = identity.find_call(
            calls, position, family, self.module, operands, place, repeats=True
        )
        if call is not None:
            position.taken += (call.name,)
        elif not self._is_of_later_module(operands):
            warnings.warn(
                f"the example for qdq.prepare did not lead to the call "
                f"'{position.name(family)}{len(calls)}', so it stays in float",
                QDQWarning,
                stacklevel=2,
            )
        return call

    def _is_of_later_module(self, operands: Sequence[Any]) -> bool:
        """Whether a module that was added after `prepare`, such as an adapter, holds the weight."""
        weight = identity.find_weight(self.module, operands)
        owner = weight and self.module.get_submodule(weight.path.rpartition(".")[0])
        return isinstance(owner, nn.Linear | nn.Conv2d) and "forward" not in vars(owner)

    def _get_sites(self, call: Call | None) -> Sequence[Site | None]:
        return () if call is None else self.plan.calls[call.name]

    def is_float(self, calls: Sequence[Call | None]) -> bool:
        # torch.onnx takes fused attention at one rank alone.
        return self.plan.task is not Task.EXPORT_ONNX and not any(
            site is not None and (self._is_on(site) or list(site.quantizer.parameters()))
            for call in calls
            for site in self._get_sites(call)
        )

    @functools.cached_property
    def _weights(self) -> RoundedWeights:
        return self._start_rounding() if self._start_rounding else RoundedWeights({})

    def quantize(self, site: Site, x: Tensor) -> tuple[Tensor, Callable[[], Tensor] | None]:
        """Return the operand, and how to make it again if autograd had better not keep it."""
        quantizer, scheme, task = site.quantizer, site.quantizer.scheme, self.plan.task
        if task is Task.USE and not quantizer.is_started:
            return quantizer.pass_over(quantizer.keep_zeros(x), remember(quantizer.can_learn)), None
        if task is Task.CALIBRATE:
            x = quantizer.keep_zeros(x)
            quantizer.calibrate(quantizer.transform(x))
            return x, None
        if scheme.format == FLOAT:
            return (quantizer.transform if self.is_exporting else quantizer.equalize)(x), None
        if task is not Task.USE and not (
            scheme.is_weight or scheme.is_dynamic or quantizer.has_range
        ):
            self.plan.uncalibrated.append(site.name)

        dtype = x.dtype if self.plan.selects_operators else _get_cast_dtype(x)
        shared = self._rounder.round(site, x, dtype)
        assert shared.result is not None
        if not (scheme.is_weight and _is_worth_recomputing(site, x)):
            return shared.result, None
        return shared.result, functools.partial(round_again, quantizer, x, shared.params)

    def _quantize_by_name(
        self, site: Site, x: Tensor
    ) -> tuple[Tensor, Callable[[], Tensor] | None]:
        try:
            return self.quantize(site, x)
        except QDQError as error:
            raise QDQError(f"the quantizer '{site.name}': {error}") from None

    def call(
        self, call: Call | None, function: Callable[..., Tensor], operands: Sequence[Any]
    ) -> Tensor:
        return self._apply(self._get_sites(call), function, operands)

    def _apply(
        self,
        sites: Sequence[Site | None],
        function: Callable[..., Tensor],
        operands: Sequence[Any],
        options: Sequence[Any] = (),
    ) -> Tensor:
        quantized, saving, first = [*operands, *options], None, operands[0]
        # Most steps need little Python. But a checkpointed region has to repeat its choices, and
        # has a backward pass of its own.
        has_shortcut = (
            self._is_usual and not get_tape() and (first.is_cpu or _cuda.has_kernels(first.device))
        )
        device = "cpu" if has_shortcut and first.is_cpu else "cuda"
        cast = (
            has_shortcut and torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        )
        for index, x in enumerate(operands[: len(sites)]):
            if (site := sites[index]) is None:
                continue
            if has_shortcut and type(x) in _PLAIN_TENSORS and not x.is_meta:
                is_weight = site.quantizer.scheme.is_weight
                take = self._weights.take if is_weight else self._rounder.round_directly
                if (rounded := take(site, x, cast or x.dtype)) is not None:
                    quantized[index] = rounded
                    continue
            quantized[index], again = self._quantize_by_name(site, x)
            saving = recomputing(quantized[index], again) if again else saving
        if saving is None:
            result = function(*quantized)
        else:
            with saving:
                result = function(*quantized)
        if self.plan.corrects_biases:
            result = self._correct(sites, result)
        # A MASE config may round the result too.
        if len(sites) > len(operands) and (output := sites[-1]) is not None:
            result, _ = self._quantize_by_name(output, result)
        return result

    def _correct(self, sites: Sequence[Site | None], result: Tensor) -> Tensor:
        for site in filter(None, sites):
            is_rounded = self._is_on(site) and self.plan.task is not Task.CALIBRATE
            if is_rounded and site.quantizer.scheme.correction_shape is not None:
                result = result + site.quantizer.correction.to(result.dtype)
        return result

    def open_linear(self, weight: Tensor, bias: Tensor | None) -> recurrent.Linear:
        """The weight is rounded once for all steps."""
        sites = self._get_sites(self.identify("recurrent", [None, weight]))
        if len(sites) > 1 and sites[1] is not None:
            weight, _ = self._quantize_by_name(sites[1], weight)
        return lambda x: self._correct(
            sites[1:], self._apply(sites[:1], functional.linear, [x], [weight, bias])
        )

    def call_other(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if (
            is_relu_in_place(function, args, kwargs)
            and self.position.path not in self.plan.quiet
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
        if function is not functional.embedding:
            return super().call_product(product, function, args, kwargs)
        (table,) = product.get_operands(args, kwargs)
        look_up = functools.partial(product.call_on, function, args, kwargs)
        site = next(iter(self._get_sites(self.identify(product.family, [table]))), None)
        if site is None:
            return look_up(table)
        quantizer, task = site.quantizer, self.plan.task
        if task is Task.CALIBRATE or not self._is_on(site):
            return self._apply([site], look_up, [table])
        if task is Task.USE and quantizer.rounds_rows_apart and not self.is_exporting:
            rows = self._round_rows(site, table, look_up, args[0] if args else kwargs["input"])
        else:
            # Autocast leaves a lookup alone.
            rounded = self._rounder.round(site, table, table.dtype).result
            assert rounded is not None
            rows = look_up(rounded)
            rows = quantizer.rotate(rows) if self.is_exporting else rows
        # A table that is tied to a head has that one's basis.
        return quantizer.unequalize(rows)

    def _round_rows(
        self, site: Site, table: Tensor, look_up: Callable[..., Tensor], indices: Tensor
    ) -> Tensor:
        """The same values and gradients, for the work of only the rows that are read."""
        quantizer, shared = site.quantizer, self._rounder.share(site, table)
        table = quantizer.keep_zeros(table)
        rows = look_up(table)
        needs_table = shared.params is None and not quantizer.scheme.is_dynamic
        params = self._rounder.choose(
            site, shared, quantizer.transform(table) if needs_table else table
        )
        return round_rows(quantizer, rows, params, indices)
