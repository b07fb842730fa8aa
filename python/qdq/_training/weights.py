"""Rounds many weights in one launch, before their layers ask for them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from qdq import _torch as internals
from qdq._native import ParamSource
from qdq._operators import fused, kernels
from qdq._training.identity import Weight
from qdq._training.plan import Plan, Site
from qdq._training.quantizer import EMPTY_END
from qdq._training.rounding import plan_job

# On the CPU, copying a larger weight to the others takes longer than a launch of its own.
_MOST_CPU_ELEMENTS = 1 << 16
# A batch holds a copy of its weights for a moment, and has their gradients only all at once.
# Among several processes it is smaller, so that they can send some while they compute others.
_MOST_ELEMENTS, _MOST_DISTRIBUTED_ELEMENTS = 1 << 26, 1 << 24
# The code of other modules may write to a weight's `.data` before it multiplies.
_KNOWN_PACKAGES = "torch.", "transformers."
_FAMILIES = "linear", "conv", "matmul", "embedding", "recurrent"


class Member(NamedTuple):
    """A site whose operand is a whole parameter of the calling module."""

    site: Site
    module: torch.nn.Module
    name: str


class _Kind(NamedTuple):
    """What the weights of one launch agree in."""

    rounding: fused.Rounding
    # All but the first, or all if there is one scale for each weight.
    sizes: tuple[int, ...]
    is_transposed: bool
    is_equalized: bool
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool


def _list_weights(plan: Plan, path: str, families: Iterable[str]) -> Iterator[tuple[Site, Weight]]:
    for family in families:
        for call in plan.foreseen.get(f"{path}.{family}" if path else family, ()):
            sites, weight = plan.calls.get(call.name, ()), call.weight
            site = sites[weight.operand] if weight and weight.operand < len(sites) else None
            if weight and site and site.quantizer.scheme.is_weight:
                yield site, weight


def list_members(plan: Plan, module: torch.nn.Module, path: str) -> Iterator[Member]:
    if not type(module).forward.__module__.startswith(_KNOWN_PACKAGES):
        return
    for site, weight in _list_weights(plan, path, ("linear", "conv", "matmul")):
        if "." not in weight.path:
            yield Member(site, module, weight.path)


@torch.no_grad()
def catch_up_ranges(plan: Plan, module: torch.nn.Module, path: str) -> None:
    """Do for the weights of `module` what a call in eval mode does, and a trace cannot."""
    for site, weight in _list_weights(plan, path, _FAMILIES):
        quantizer = site.quantizer
        x = weight.find(module, quantizer.scheme.shape)
        if x is not None and not x.is_meta and quantizer.is_beside(x):
            quantizer.catch_up(quantizer.transform(x))


def _classify(member: Member, weight: Tensor) -> _Kind | None:
    quantizer = member.site.quantizer
    scheme, shape = quantizer.scheme, weight.shape
    if (
        type(weight) is not torch.nn.Parameter
        or [*shape] != scheme.shape
        or len(shape) < 2
        or scheme.keeps_zeros
        or not kernels.takes_directly(weight)
        or (weight.is_cpu and weight.numel() > _MOST_CPU_ELEMENTS)
        or internals.has_pre_hooks(member.module)
    ):
        return None
    rounding = quantizer.get_usual_rounding()
    # An average must move only for a layer that runs.
    if rounding is None or rounding.momentum != 1 or not quantizer.is_beside(weight):
        return None
    is_transposed = rounding.axes == (-2,) and len(shape) == 2
    if not is_transposed and rounding.axes not in (None, tuple(range(1 - len(shape), 0))):
        return None
    sizes = shape if rounding.axes is None else shape[:1] if is_transposed else shape[1:]
    is_equalized = scheme.factors_shape is not None
    return _Kind(
        rounding,
        sizes,
        is_transposed,
        is_equalized,
        weight.dtype,
        weight.device,
        weight.requires_grad,
    )


class _Batch:
    """Weights that agree in their `kind`, and what rounding them needs at each step."""

    def __init__(self, kind: _Kind) -> None:
        self.kind, self.size = kind, 0
        self.members: list[Member] = []
        # For observing: an empty range, memory for the new state, and each quantizer's part of it.
        self._scratch: tuple[list[Tensor], list[Tensor], list[Sequence[Tensor]]] | None = None

    def _get_scratch(self, own: Sequence[Tensor]) -> Any:
        if self._scratch is None:
            counts = [each.site.quantizer.scale.numel() for each in self.members]
            with torch.inference_mode(False):
                state = [each.new_empty(sum(counts)) for each in own]
                empty = [torch.full_like(state[0], end) for end in (EMPTY_END, -EMPTY_END)]
                self._scratch = empty, state, [torch.split(each, counts) for each in state]
        return self._scratch

    def round(self, weights: list[Tensor], dtype: torch.dtype) -> Sequence[Tensor]:
        """Return nothing if no kernel takes them."""
        kind, rounding = self.kind, self.kind.rounding
        quantizers = [each.site.quantizer for each in self.members]
        if kind.is_equalized:
            weights = [each.equalize(x) for each, x in zip(quantizers, weights, strict=True)]
        if kind.is_transposed:
            weights = [each.t() for each in weights]
        with torch.no_grad():
            joined = torch.cat(weights)
            joined = joined.contiguous() if rounding.axes is None else joined
        rounding = rounding._replace(axes=tuple(range(1 - joined.dim(), 0)))
        job = plan_job(rounding, joined.requires_grad_(kind.requires_grad), dtype)
        if job is not None and kind.rounding.axes is None:
            # Each weight is one row.
            job = job._replace(shape=(len(weights), weights[0].numel()))
        if job is None:
            return ()

        given: list[Tensor] = []
        state: list[Tensor] = []
        if rounding.source is ParamSource.GIVEN:
            for own in zip(*(each.get_given() for each in quantizers), strict=True):
                given.append(torch.cat([each.t() if kind.is_transposed else each for each in own]))
            given[0] = given[0].float()
        elif rounding.source is ParamSource.OBSERVED:
            buffers = list(zip(*(each.get_state() for each in quantizers), strict=True))
            given, state, parts = self._get_scratch([each[0] for each in buffers])
        results = fused.run_on_all(weights, joined, job, given, state)
        # Without a zero point, that buffer stays 0.
        for number in range(len(state) - (not quantizers[0].scheme.has_zero_point)):
            internals.copy_each(buffers[number], parts[number])
        for each in quantizers if state else ():
            each.note_observation()
        return [each.t() for each in results] if kind.is_transposed else results


def _describe(member: Member) -> tuple[object, ...]:
    """All that can change from step to step, and that bears on a weight's batch."""
    weight = internals.get_parameters(member.module).get(member.name)
    if type(weight) is not torch.nn.Parameter:
        return ()
    rounding = member.site.quantizer.get_usual_rounding()
    is_hooked = internals.has_pre_hooks(member.module)
    return id(weight), weight.data_ptr(), weight.requires_grad, is_hooked, rounding


class Batching:
    """Sorts the weights below a module into batches, again whenever one of them is another."""

    def __init__(self, members: list[Member]) -> None:
        self._members = list({each.site: each for each in members}.values())
        self._described: list[tuple[object, ...]] = []
        self._batches: dict[Site, _Batch] = {}

    def get_batches(self) -> dict[Site, _Batch]:
        described = [_describe(each) for each in self._members]
        if described == self._described:
            return self._batches
        is_distributed = dist.is_available() and dist.is_initialized()
        most = _MOST_DISTRIBUTED_ELEMENTS if is_distributed else _MOST_ELEMENTS
        filling: dict[_Kind, _Batch] = {}
        batches = {}
        for member in self._members:
            weight = getattr(member.module, member.name, None)
            if weight is None or (kind := _classify(member, weight)) is None:
                continue
            if kind not in filling or filling[kind].size + weight.numel() > most:
                filling[kind] = _Batch(kind)
            batch = batches[member.site] = filling[kind]
            batch.members.append(member)
            batch.size += weight.numel()
        self._batches = {site: each for site, each in batches.items() if len(each.members) > 1}
        self._described = described
        return self._batches


class RoundedWeights:
    """Lasts for the outermost call. A batch is rounded when the first of its weights is needed."""

    def __init__(self, batches: dict[Site, _Batch]) -> None:
        self._waiting = dict(batches)
        # The weight, what it was like when it was rounded, and the result.
        self._rounded: dict[Site, tuple[Tensor, tuple[object, ...], Tensor]] = {}

    def take(self, site: Site, weight: Tensor, dtype: torch.dtype) -> Tensor | None:
        """Return the rounded `weight` in `dtype`, if a batch has just that."""
        has_gradients = torch.is_grad_enabled()
        if batch := self._waiting.get(site):
            weights = [internals.get_parameters(each.module)[each.name] for each in batch.members]
            for member in batch.members:
                del self._waiting[member.site]
            for member, each, result in zip(
                batch.members, weights, batch.round(weights, dtype), strict=False
            ):
                like = internals.get_eager_version(each), each.data_ptr(), dtype, has_gradients
                self._rounded[member.site] = each, like, result
        # With gradients, autograd holds on to it anyway.
        found = self._rounded.get(site) if has_gradients else self._rounded.pop(site, None)
        if found is None or weight is not found[0]:
            return None
        like = internals.get_eager_version(weight), weight.data_ptr(), dtype, has_gradients
        return found[2] if like == found[1] else None
