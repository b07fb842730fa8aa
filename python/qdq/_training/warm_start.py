"""Starts training from the ranges, factors and rounding that quantization chose on some data."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._calling import Batch
from qdq._compile import CompileOptions, create_compiler, feed
from qdq._export import Program
from qdq._fallback import run_fallback
from qdq._tensors import StrPath
from qdq._training.applying import Applier
from qdq._training.identity import Position
from qdq._training.plan import Plan, Site
from qdq._training.quantizer import Quantizer

# How much of a weight's distance from its code is kept, so that a cast does not change the code.
_KEPT_DISTANCE = 0.9


class WarmStart:
    def __init__(
        self, programs: Sequence[Program], recipe: StrPath, batches: Iterable[Batch]
    ) -> None:
        compiler, _ = create_compiler(programs, CompileOptions(recipe, None, None, progress=False))
        feed(compiler, batches, progress=False)
        tensors: dict[str, Tensor] = {}
        text = compiler.plan_training(
            lambda name, view: tensors.__setitem__(name, view.clone()),
            torch.get_num_threads(),
            run_fallback,
        )
        self.decided: dict[str, Any] = json.loads(text)
        self.messages = list(dict.fromkeys(compiler.warnings))
        # For each quantizer, its tensors by their last names.
        self._values: list[dict[str, Tensor]] = [{} for _ in self.decided["quantizers"]]
        for name, tensor in tensors.items():
            call, operand, kind = name.rsplit("/", 2)
            if (number := self.decided["calls"][call][int(operand)]) is not None:
                self._values[number].setdefault(kind, tensor)
        for fields, values in zip(self.decided["quantizers"], self._values, strict=True):
            if "factors" in fields:
                values["factors"] = torch.tensor(fields.pop("factors")).view(
                    fields["factors_shape"]
                )
            if "correction" in values:
                fields["correction_shape"] = list(values["correction"].shape)

    @torch.no_grad()
    def fill(self, plan: Plan) -> dict[Site, Tensor]:
        """Set the quantizers' state. Return the rounded weights that have yet to be taken on."""
        rounded = {}
        for site, values in zip(plan.sites, self._values, strict=True):
            quantizer, own = site.quantizer, internals.get_buffers(site.quantizer)
            fixed = ("scale", "zero_point") if quantizer.scheme.is_dynamic else ()
            for name in {"factors", "correction", *fixed} & own.keys() & values.keys():
                own[name].copy_(values[name])
            if "range" in values:
                low, high = values["range"].to(quantizer.min.device).flatten()
                quantizer.record(low, high, momentum=1.0)
                quantizer.settle()
            if "rounded" in values:
                rounded[site] = values["rounded"]
        return rounded


def _take_on(quantizer: Quantizer, weight: Tensor, rounded: Tensor) -> None:
    """Move `weight` as little as gives it the codes of `rounded`."""
    x, rounded = quantizer.transform(weight.float()), rounded.to(weight.device)
    nearest = quantizer.round(x, *quantizer.choose_own(x)[:2])
    agrees = nearest.isclose(rounded, rtol=2 * torch.finfo(weight.dtype).eps, atol=0)
    # A few ties fall otherwise, but GPTQ changes many more codes.
    if agrees.float().mean() < 0.99:
        moved = rounded + _KEPT_DISTANCE * (x - rounded).where(agrees, 0)
        weight.copy_(quantizer.restore(moved))
    quantizer.calibrate(quantizer.transform(weight))


class Starter(Applier):
    """Runs the float model once, and writes to each weight as it meets it, be that a view."""

    def __init__(self, plan: Plan, model: torch.nn.Module, rounded: dict[Site, Tensor]) -> None:
        super().__init__(plan, model, Position(""), watches_all=True)
        self._rounded = rounded

    def quantize(self, site: Site, x: Tensor) -> tuple[Tensor, None]:
        if (rounded := self._rounded.pop(site, None)) is not None:
            _take_on(site.quantizer, x, rounded)
        return x, None
