"""Rounds the operands of one outermost call, each once, and by a fused kernel if there is one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qdq import _torch as internals
from qdq._native import ParamSource
from qdq._operators import fused, kernels
from qdq._tape import Tape, get_tape, is_recomputing, remember
from qdq._training.plan import Site
from qdq._training.quantizer import Params, Quantizer

_STATEFUL = ParamSource.GIVEN, ParamSource.OBSERVED


@dataclass(slots=True)
class Shared:
    """A tensor that a quantizer has seen, while other calls have yet to read it."""

    source: Tensor
    version: int | None
    num_readers: int
    params: Params | None = None
    result: Tensor | None = None
    # A result serves no other checkpointed region, setting of gradients, or autocast.
    tape: Tape | None = None
    has_gradients: bool = False
    dtype: torch.dtype | None = None

    def may_share(self, dtype: torch.dtype) -> bool:
        is_alike = self.tape is get_tape() and self.has_gradients == torch.is_grad_enabled()
        return self.result is not None and is_alike and self.dtype == dtype


def plan_job(rounding: fused.Rounding | None, x: Tensor, dtype: torch.dtype) -> fused.Job | None:
    has_gradient = x.requires_grad and torch.is_grad_enabled()
    return rounding and fused.plan_job(rounding, x.shape, x.stride(), x.dtype, dtype, has_gradient)


def _with_given_params(rounding: fused.Rounding) -> fused.Rounding:
    return rounding._replace(source=ParamSource.GIVEN, momentum=1.0, skips_overflow=False)


def _observe(quantizer: Quantizer, x: Tensor, job: fused.Job) -> tuple[Tensor, Params]:
    own = quantizer.get_state()
    # The kernel for a whole tensor may write over the range that it reads.
    state = own if quantizer.scheme.axes is None else [torch.empty_like(each) for each in own]
    result = fused.run(x, job, own[:2], state)
    if state is not own:
        internals.copy_each(own, state)
    quantizer.note_observation()
    return result, Params(state[2], state[3])


def _round_fused(
    quantizer: Quantizer, shared: Shared, x: Tensor, dtype: torch.dtype, is_new: bool
) -> bool:
    """Fill in `shared`, or return False if there is no kernel for it."""
    if not kernels.takes_directly(x) or internals.has_hooks(quantizer):
        return False
    # A recomputation has to take the way of its first run.
    (rounding,) = remember(lambda: [quantizer.describe_rounding(not is_recomputing())])
    job = plan_job(rounding, x, dtype)
    if job is None or not rounding or not quantizer.is_beside(x):
        return False
    if rounding.source not in _STATEFUL:
        shared.result = fused.run(x, job, (), ()) if is_new else shared.result
        return True

    result = None

    def choose() -> Params:
        nonlocal result
        if shared.params is None and rounding.source is ParamSource.OBSERVED:
            result, shared.params = _observe(quantizer, x, job)
        scale, zero_point = shared.params[:2] if shared.params else quantizer.get_given()
        # The buffers may change before a weight is rounded again, or a region recomputed.
        if get_tape() or quantizer.scheme.is_weight:
            scale, zero_point = scale.to(torch.float32, copy=True), zero_point.clone()
        return Params(scale, zero_point, covers=not rounding.clips)

    shared.params = remember(choose)
    if is_new and result is None:
        given = plan_job(_with_given_params(rounding), x, dtype)
        assert given is not None
        result = fused.run(x, given, shared.params[:2], ())
    shared.result = result if is_new else shared.result
    return True


def round_again(quantizer: Quantizer, weight: Tensor, params: Params | None) -> Tensor:
    """What the forward pass made of `weight`. Without `params`, it took them from that."""
    x = quantizer.equalize(weight.detach())
    is_own = params is None or not quantizer.has_scales
    source = quantizer.own_source if is_own else ParamSource.GIVEN
    job = plan_job(quantizer.get_rounding(source), x, x.dtype)
    if job and kernels.takes_directly(x):
        return fused.run(x, job, () if params is None or is_own else params[:2], ())
    x = quantizer.rotate(x)
    scale, zero_point, *_ = quantizer.shape_params(params or quantizer.choose_own(x))
    return quantizer.rotate(quantizer.round(x, scale, zero_point))


class Rounder:
    def __init__(self, *, stays_rotated: bool) -> None:
        """With `stays_rotated`, both factors of a product are as the compiled model has them.

        Otherwise each is rotated back, which gives the same product, and needs no backward pass.
        """
        self._stays_rotated = stays_rotated
        self._shared: dict[str, Shared] = {}

    def share(self, site: Site, x: Tensor) -> Shared:
        if site.num_readers == 1:
            return Shared(x, None, 0)
        shared = self._shared.pop(site.name, None)
        version = internals.get_version(x)
        if shared is None or shared.source is not x or shared.version != version:
            shared = Shared(x, version, site.num_readers)
        shared.num_readers -= 1
        if shared.num_readers > 0:
            self._shared[site.name] = shared
        return shared

    def choose(self, site: Site, shared: Shared, x: Tensor) -> Params:
        quantizer = site.quantizer

        def choose() -> Params:
            if shared.params is None:
                shared.params = quantizer.choose(x, may_observe=not is_recomputing())
            scale, zero_point, _, covers = quantizer.shape_params(shared.params)
            return Params(scale, zero_point, quantizer.can_learn(), covers)

        return remember(choose)

    def round(self, site: Site, x: Tensor, dtype: torch.dtype) -> Shared:
        """The result may have `dtype` already, to which autocast would cast it."""
        quantizer, shared = site.quantizer, self.share(site, x)
        x = quantizer.keep_zeros(x)
        # FSDP wraps a module's input on its first run alone, so this may differ on a second.
        may_share = site.num_readers > 1 and remember(lambda: shared.may_share(dtype))
        is_new = not may_share or shared.result is None
        if is_new:
            x = quantizer.equalize(x)
        if self._stays_rotated or not _round_fused(quantizer, shared, x, dtype, is_new):
            x = quantizer.rotate(x) if is_new else x
            shared.params = self.choose(site, shared, x)
            if is_new:
                y = quantizer(x, shared.params)
                shared.result = y if self._stays_rotated else quantizer.rotate(y)
        if is_new and shared.num_readers:
            shared.tape, shared.has_gradients = get_tape(), torch.is_grad_enabled()
            shared.dtype = dtype
        return shared

    def round_directly(self, site: Site, x: Tensor, dtype: torch.dtype) -> Tensor | None:
        """The same for a plain activation outside any checkpointed region; None for any other."""
        quantizer = site.quantizer
        if site.name in self._shared:
            shared = self._shared[site.name]
            is_same = shared.source is x and shared.version == internals.get_eager_version(x)
            return self.share(site, x).result if is_same and shared.may_share(dtype) else None
        if (rounding := quantizer.get_usual_rounding()) is None:
            return None
        scaled = x if quantizer.scheme.factors_shape is None else quantizer.equalize(x)
        has_gradients = torch.is_grad_enabled()
        job = fused.plan_job(
            rounding, x.shape, scaled.stride(), x.dtype, dtype, has_gradients and x.requires_grad
        )
        if job is None:
            return None
        params = None
        if rounding.source not in _STATEFUL:
            result = fused.run(scaled, job, (), ())
        elif not quantizer.is_beside(x):
            return None
        elif rounding.source is ParamSource.OBSERVED:
            result, params = _observe(quantizer, scaled, job)
        else:
            result = fused.run(scaled, job, quantizer.get_given(), ())
        if site.num_readers > 1:
            version = internals.get_eager_version(x)
            self._shared[site.name] = Shared(
                x, version, site.num_readers - 1, params, result, None, has_gradients, dtype
            )
        return result


def round_rows(quantizer: Quantizer, rows: Tensor, params: Params, indices: Tensor) -> Tensor:
    """Round the `rows` of a table that `indices` picked. `params` are those of the table."""
    is_direct = kernels.takes_directly(rows) and not (
        params.learns or internals.has_hooks(quantizer)
    )
    is_own = not quantizer.has_scales or (params.covers and params.scale.dim() > 0)
    source = quantizer.own_source if is_own else ParamSource.GIVEN
    rows = quantizer.equalize(rows)
    if is_direct and (job := plan_job(quantizer.get_rounding(source), rows, rows.dtype)):
        given = [
            torch.embedding(x, indices) if x.dim() else x for x in (() if is_own else params[:2])
        ]
        return fused.run(rows, job, given, ())
    return quantizer.rotate(quantizer(quantizer.rotate(rows), params, indices))
