"""Stacks of FSQ or LFQ, in which each layer quantizes what the ones before it have left."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from qdq._operators.shapes import check_real, require_dense
from qdq.errors import QDQError
from qdq.nn._arguments import require_integer, require_number
from qdq.nn._codebooks import FSQ, LFQ, project

# The index of a layer that dropout has left out.
_DROPPED = -1


def _draw_seed(like: Tensor) -> int:
    """The same for all processes, whose layers have to be the same."""
    is_shared = dist.is_available() and dist.is_initialized() and not like.is_meta
    seed = torch.randint(10_000, (), device=like.device if is_shared else "cpu")
    if is_shared:
        dist.all_reduce(seed)
    return int(seed)


def _require_features(x: Tensor, axis: int, dim: int) -> None:
    require_dense(x)
    check_real(x)
    if x.dim() < 2 or x.size(axis) != dim:
        raise QDQError(f"axis {axis} of x must have {dim} features, but x is {list(x.shape)}")


class _Residual(torch.nn.Module):
    def __init__(
        self, layers: Sequence[FSQ | LFQ], dim: int | None, drops: bool, cutoff: int, multiple: int
    ) -> None:
        super().__init__()
        inner = layers[0].codebook_dim
        if layers[0].num_codebooks > 1 or layers[0].keep_num_codebooks_dim:
            raise QDQError(
                "a residual quantizer has one codebook in each layer; use its grouped form"
            )
        self.dim = inner if dim is None else require_integer(dim, "dim", 1)
        self.has_projections = self.dim != inner
        layer = torch.nn.Linear if self.has_projections else torch.nn.Identity
        self.project_in, self.project_out = layer(self.dim, inner), layer(inner, self.dim)
        self.layers = torch.nn.ModuleList(layers)
        self.num_quantizers, self.codebook_size = len(layers), layers[0].codebook_size
        self.quantize_dropout = bool(drops) and len(layers) > 1
        self._cutoff = require_integer(cutoff, "quantize_dropout_cutoff_index", 0)
        self._multiple = require_integer(multiple, "quantize_dropout_multiple_of", 1)
        if self.quantize_dropout and cutoff >= len(layers):
            raise QDQError(
                f"quantize_dropout_cutoff_index must be below {len(layers)}, but is {cutoff}"
            )

    def drops_layers(self) -> bool:
        return self.training and self.quantize_dropout and torch.is_grad_enabled()

    def _count_layers(self, x: Tensor, seed: int | None) -> int:
        if not self.drops_layers():
            return self.num_quantizers
        generator = random.Random(_draw_seed(x) if seed is None else seed)
        count = generator.randrange(self._cutoff, self.num_quantizers) + 1
        return min(-(-count // self._multiple) * self._multiple, self.num_quantizers)

    def _stack_indices(self, indices: list[Tensor]) -> Tensor:
        missing = self.num_quantizers - len(indices)
        dropped = [torch.full_like(indices[0], _DROPPED, dtype=torch.int64)] if missing else []
        return torch.stack(indices + dropped * missing, -1)

    def _decode(self, number: int, indices: Tensor) -> Tensor:
        codes: Tensor = self.layers[number].indices_to_codes(indices.flatten())  # type: ignore[operator]
        return codes.view(*indices.shape, codes.size(-1))

    def get_codes_from_indices(self, indices: Tensor) -> Tensor:
        """Return each layer's part of the output before `project_out`, along a first axis.

        The last axis of `indices` may end early, and -1 stands for no code.
        """
        require_dense(indices, "indices")
        if indices.dim() == 0 or not 0 < indices.size(-1) <= self.num_quantizers:
            raise QDQError(
                f"the last axis of the indices must have 1 to {self.num_quantizers} layers, "
                f"but they are {list(indices.shape)}"
            )
        codes = [
            self._decode(number, own.where(own != _DROPPED, 0)) * (own != _DROPPED).unsqueeze(-1)
            for number, own in enumerate(self._stack_indices(list(indices.unbind(-1))).unbind(-1))
        ]
        return torch.stack(codes)

    def get_output_from_indices(self, indices: Tensor) -> Tensor:
        """Return the output, with its features last."""
        return project(self.project_out, self.get_codes_from_indices(indices).sum(0))


class ResidualFSQ(_Residual):
    """Layers of `FSQ`, each finer than the last by its numbers of levels.

    A call returns the output, and the indices with the layers along their last axis, or along
    the second if `is_channel_first`. The input is `(batch, ..., dim)`, or then `(batch, dim, ...)`.

    Args:
        quantize_dropout: Whether a training call leaves out a random number of the last layers.
        quantize_dropout_cutoff_index: The last layer that it always keeps.
        quantize_dropout_multiple_of: What the number of layers that it keeps is rounded up to.
        soft_clamp_input_value: Bounds the input by a `tanh`: one number, or one for each level.
        bound_hard_clamp: Whether the layers clamp. The input is then bounded half a step past 1.
        options: Those of `FSQ`.
    """

    def __init__(
        self,
        *,
        levels: Sequence[int],
        num_quantizers: int,
        dim: int | None = None,
        is_channel_first: bool = False,
        quantize_dropout: bool = False,
        quantize_dropout_cutoff_index: int = 0,
        quantize_dropout_multiple_of: int = 1,
        soft_clamp_input_value: float | Sequence[float] | Tensor | None = None,
        bound_hard_clamp: bool = True,
        **options: Any,
    ) -> None:
        layers = [
            FSQ(levels, preserve_symmetry=True, bound_hard_clamp=bound_hard_clamp, **options)
            for _ in range(require_integer(num_quantizers, "num_quantizers", 1))
        ]
        dropout = quantize_dropout, quantize_dropout_cutoff_index, quantize_dropout_multiple_of
        super().__init__(layers, dim, *dropout)
        self.levels, self.is_channel_first = layers[0].levels, bool(is_channel_first)
        counts = torch.tensor(self.levels, dtype=torch.float32, device="cpu")
        bounds = 1 + 1 / (counts - 1) if bound_hard_clamp else None
        if soft_clamp_input_value is not None:
            if bound_hard_clamp:
                raise QDQError("soft_clamp_input_value needs bound_hard_clamp=False")
            bounds = torch.as_tensor(soft_clamp_input_value, dtype=torch.float32, device="cpu")
            if (
                bounds.numel() not in (1, len(counts))
                or not (bounds.isfinite() & (bounds > 0)).all()
            ):
                raise QDQError(
                    f"soft_clamp_input_value must be 1 or {len(counts)} positive numbers"
                )
        # Not buffers, which a cast would round, and which `meta` would lose.
        self._bounds = None if bounds is None else bounds.flatten().tolist()
        self._scales = [(counts**-number).tolist() for number in range(len(layers))]
        self._constants: dict[torch.device, Tensor] = {}

    def _get_constants(self, device: torch.device) -> Tensor:
        """The scale of each layer, and last the bounds. They are copied to a device once."""
        bounds = self._bounds or [1.0]
        rows = [*self._scales, bounds * (len(self.levels) // len(bounds))]
        if torch.compiler.is_compiling():
            return torch.tensor(rows, dtype=torch.float32, device=device)
        if device not in self._constants:
            with torch.inference_mode(False):
                self._constants[device] = torch.tensor(rows, dtype=torch.float32, device=device)
        return self._constants[device]

    def _decode(self, number: int, indices: Tensor) -> Tensor:
        return super()._decode(number, indices) * self._get_constants(indices.device)[number]

    def forward(
        self,
        x: Tensor,
        return_all_codes: bool = False,
        rand_quantize_dropout_fixed_seed: int | None = None,
    ) -> tuple[Tensor, ...]:
        axis = 1 if self.is_channel_first else -1
        _require_features(x, axis, self.dim)
        z = project(self.project_in, x.movedim(axis, -1)).float()
        *scales, bounds = self._get_constants(x.device)
        left = (z if self._bounds is None else (z / bounds).tanh() * bounds).flatten(0, -2)
        total, indices = torch.zeros_like(left), []
        for number in range(self._count_layers(x, rand_quantize_dropout_fixed_seed)):
            codes, own = self.layers[number](left / scales[number])
            codes = codes * scales[number]
            left, total = left - codes.detach(), total + codes
            indices.append(own.view(z.shape[:-1]))
        stacked = self._stack_indices(indices)
        out = project(self.project_out, total.view(z.shape)).to(x.dtype)
        results = out.movedim(-1, axis), stacked.movedim(-1, axis)
        return (*results, self.get_codes_from_indices(stacked)) if return_all_codes else results


class ResidualLFQ(_Residual):
    """Layers of `LFQ`, each with half the magnitude of the last.

    A call on `(batch, ..., dim)` returns the output, the indices with the layers along their last
    axis, and the loss of each layer. `options` are those of `LFQ`, and the others as for
    `ResidualFSQ`.
    """

    def __init__(
        self,
        *,
        dim: int,
        num_quantizers: int,
        codebook_size: int,
        quantize_dropout: bool = False,
        quantize_dropout_cutoff_index: int = 0,
        quantize_dropout_multiple_of: int = 1,
        soft_clamp_input_value: float | None = None,
        **options: Any,
    ) -> None:
        if (bound := soft_clamp_input_value) is not None:
            require_number(bound, "soft_clamp_input_value", positive=True)
        layers = [
            LFQ(
                codebook_size=codebook_size,
                codebook_scale=2.0**-number,
                soft_clamp_input_value=bound and bound * 2.0**-number,
                **options | {"channel_first": False},
            )
            for number in range(require_integer(num_quantizers, "num_quantizers", 1))
        ]
        dropout = quantize_dropout, quantize_dropout_cutoff_index, quantize_dropout_multiple_of
        super().__init__(layers, dim, *dropout)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        return_all_codes: bool = False,
        rand_quantize_dropout_fixed_seed: int | None = None,
    ) -> tuple[Tensor, ...]:
        _require_features(x, -1, self.dim)
        left = project(self.project_in, x).float()
        total, indices, losses = torch.zeros_like(left), [], []
        for number in range(self._count_layers(x, rand_quantize_dropout_fixed_seed)):
            codes, own, loss = self.layers[number](left, mask=mask)
            left, total = left - codes.detach(), total + codes
            indices.append(own)
            losses.append(loss)
        stacked = self._stack_indices(indices)
        losses += [losses[0].new_zeros(())] * (self.num_quantizers - len(losses))
        results = project(self.project_out, total).to(x.dtype), stacked, torch.stack(losses)
        return (*results, self.get_codes_from_indices(stacked)) if return_all_codes else results


class _Grouped(torch.nn.Module):
    def __init__(
        self, kind: type[_Residual], dim: int, groups: int, is_image: bool, options: Any
    ) -> None:
        super().__init__()
        self.dim, self.groups = require_integer(dim, "dim", 1), require_integer(groups, "groups", 1)
        if dim % groups:
            raise QDQError(f"{groups} groups do not divide {dim} features")
        self.accept_image_fmap = bool(is_image)
        self.rvqs: Any = torch.nn.ModuleList(
            kind(dim=dim // groups, **options) for _ in range(groups)
        )
        self.codebook_size = self.rvqs[0].codebook_size

    def _run(self, x: Tensor, return_all_codes: bool, **options: Any) -> tuple[Any, ...]:
        axis = 1 if self.accept_image_fmap else -1
        _require_features(x, axis, self.dim)
        # All groups leave out the same layers.
        seed = _draw_seed(x) if self.rvqs[0].drops_layers() else None
        options |= {"return_all_codes": return_all_codes, "rand_quantize_dropout_fixed_seed": seed}
        # A group that is not told of the channels gets them last.
        inner = axis if getattr(self.rvqs[0], "is_channel_first", False) else -1
        parts = zip(self.rvqs, x.movedim(axis, inner).chunk(self.groups, inner), strict=True)
        outputs, *others = zip(*(group(part, **options) for group, part in parts), strict=True)
        codes = [others.pop()] if return_all_codes else []
        return torch.cat(outputs, inner).movedim(inner, axis), *map(torch.stack, others), *codes

    def get_codes_from_indices(self, indices: Tensor) -> Tensor:
        pairs = zip(self.rvqs, indices, strict=True)
        return torch.stack([group.get_codes_from_indices(own) for group, own in pairs])

    def get_output_from_indices(self, indices: Tensor) -> Tensor:
        pairs = zip(self.rvqs, indices, strict=True)
        out = torch.cat([group.get_output_from_indices(own) for group, own in pairs], -1)
        return out.movedim(-1, 1) if self.accept_image_fmap else out


class GroupedResidualFSQ(_Grouped):
    """A `ResidualFSQ` with `options` for each equal part of the features.

    The indices have the groups along their first axis. With `accept_image_fmap`, the features are
    the second axis of the input.
    """

    def __init__(
        self, *, dim: int, groups: int = 1, accept_image_fmap: bool = False, **options: Any
    ) -> None:
        super().__init__(ResidualFSQ, dim, groups, accept_image_fmap, options)

    def forward(self, x: Tensor, return_all_codes: bool = False) -> tuple[Any, ...]:
        return self._run(x, return_all_codes)


class GroupedResidualLFQ(_Grouped):
    """The same for `ResidualLFQ`. The losses have the groups along their first axis too."""

    def __init__(
        self, *, dim: int, groups: int = 1, accept_image_fmap: bool = False, **options: Any
    ) -> None:
        super().__init__(ResidualLFQ, dim, groups, accept_image_fmap, options)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, return_all_codes: bool = False
    ) -> tuple[Any, ...]:
        return self._run(x, return_all_codes, mask=mask)
