"""Vector quantizers whose codebooks are implicit."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from qdq._formats import describe
from qdq._operators.blocks import round_blocks
from qdq._operators.codebooks import MOST_ENTROPY_BITS, code_entropy, from_indices, to_indices
from qdq._operators.shapes import check_real, require_dense
from qdq.errors import QDQError
from qdq.nn._arguments import require_integer, require_number

_LEAST_PROBABILITY = 1e-5
_LEAST_NORM = 1e-12


def project(layer: torch.nn.Module, x: Tensor) -> Tensor:
    """Run a projection in its own dtype, whatever comes in."""
    weight = next((each for each in layer.parameters() if each.is_floating_point()), None)
    result: Tensor = layer(x if weight is None else x.to(weight.dtype))
    return result


class _Codebooks(torch.nn.Module):
    """Brings the features to the last axis and into the codebooks' dimensions, and back."""

    def __init__(
        self,
        format: str,
        dim: int | None,
        num_codebooks: int,
        keep_num_codebooks_dim: bool | None,
        channel_first: bool | None,
        projection_has_bias: bool,
    ) -> None:
        super().__init__()
        self._format, self.codebook_dim = describe(format).name, describe(format).num_digits
        self.num_codebooks = require_integer(num_codebooks, "num_codebooks", 1)
        keeps = keep_num_codebooks_dim
        self.keep_num_codebooks_dim = self.num_codebooks > 1 if keeps is None else bool(keeps)
        if self.num_codebooks > 1 and not self.keep_num_codebooks_dim:
            raise QDQError("the indices of several codebooks need keep_num_codebooks_dim")
        # None goes by the rank.
        self._is_channel_first = channel_first
        inner = self.num_codebooks * self.codebook_dim
        self.dim = inner if dim is None else require_integer(dim, "dim", 1)
        self.has_projections = self.dim != inner
        layer = torch.nn.Linear if self.has_projections else torch.nn.Identity
        self.project_in = layer(self.dim, inner, bias=projection_has_bias)
        self.project_out = layer(inner, self.dim, bias=projection_has_bias)

    def _get_feature_axis(self, rank: int) -> int:
        is_first = rank >= 4 if self._is_channel_first is None else self._is_channel_first
        return 1 if is_first and rank > 1 else rank - 1

    def _enter(self, x: Tensor) -> Tensor:
        """Return `(batch, ..., codebooks, dimensions)`."""
        require_dense(x)
        check_real(x)
        axis = self._get_feature_axis(x.dim())
        if x.dim() == 0 or x.shape[axis] != self.dim:
            raise QDQError(
                f"axis {axis} of x must have {self.dim} features, but x is {list(x.shape)}"
            )
        z = project(self.project_in, x.movedim(axis, -1) if axis < x.dim() - 1 else x)
        return torch.unflatten(z, -1, (self.num_codebooks, self.codebook_dim)).contiguous()

    def _leave(self, codes: Tensor) -> Tensor:
        out = project(self.project_out, codes.flatten(-2))
        axis = self._get_feature_axis(out.dim())
        return out.movedim(-1, axis) if axis < out.dim() - 1 else out

    def _round(self, z: Tensor) -> tuple[Tensor, Tensor]:
        indices = to_indices(z.detach(), self._format)
        codes = round_blocks(z, self._format, None, True)
        return codes, indices if self.keep_num_codebooks_dim else indices.squeeze(-1)

    def indices_to_codes(self, indices: Tensor) -> Tensor:
        """Return the output that goes with `indices`.

        Raises:
            QDQError: If one is no integer, or outside the codebook.
        """
        require_dense(indices, "indices")
        if not self.keep_num_codebooks_dim:
            indices = indices.unsqueeze(-1)
        if indices.shape[-1:] != (self.num_codebooks,):
            raise QDQError(
                f"the last axis of the indices must have {self.num_codebooks} codebooks, "
                f"but they are {list(indices.shape)}"
            )
        return self._leave(from_indices(indices, self._format))

    def extra_repr(self) -> str:
        return f"{self._format}, num_codebooks={self.num_codebooks}"


class FSQ(_Codebooks):
    """Finite scalar quantization. A call returns the output and its int32 indices.

    The input is `(batch, n, dim)`, or `(batch, dim, ...)` if `channel_first` or of rank 4 or more.
    The output has its shape and dtype. Rounding is f32 under any dtype and autocast.

    Args:
        levels: How many values each dimension has: 3 to 1000, or 2 with `preserve_symmetry`.
        dim: The number of features. Unless it is that of all codebooks' dimensions, the linear
            layers `project_in` and `project_out` bridge the two.
        keep_num_codebooks_dim: Whether the indices have a last axis for the codebooks; by
            default, if there are several.
        preserve_symmetry: Whether the values of an even number of levels span -1 to 1.
        bound_hard_clamp: Whether the input is clamped to -1 and 1, in place of a `tanh`.
    """

    def __init__(
        self,
        levels: Sequence[int],
        dim: int | None = None,
        num_codebooks: int = 1,
        keep_num_codebooks_dim: bool | None = None,
        channel_first: bool = False,
        projection_has_bias: bool = True,
        preserve_symmetry: bool = False,
        bound_hard_clamp: bool = False,
    ) -> None:
        counts = [require_integer(count, "a number of levels") for count in levels]
        if not counts or (2 in counts and not preserve_symmetry):
            raise QDQError(
                f"FSQ needs levels, and preserve_symmetry for 2 of them, but got {counts}"
            )
        flags = f"symmetric = {bool(preserve_symmetry)}, clamps = {bool(bound_hard_clamp)}"
        format = f"fsq<{counts}, {flags}>"
        super().__init__(
            format,
            dim,
            num_codebooks,
            keep_num_codebooks_dim,
            channel_first or None,
            projection_has_bias,
        )
        self.levels, self.codebook_size = counts, math.prod(counts)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z = self._enter(x)
        # A 16-bit projection must not round the codes for a wider one.
        codes, indices = self._round(z.float() if self.has_projections else z)
        return self._leave(codes).to(x.dtype), indices


def _sum_over_processes(own: Tensor) -> Tensor:
    """Every process gets the same loss from it, and their gradients are then averaged."""
    total = own.detach().clone()
    dist.all_reduce(total)
    return total + dist.get_world_size() * (own - own.detach())


def _spread_mask(mask: Tensor, z: Tensor) -> Tensor:
    """Return a truth value for each token of `z`."""
    require_dense(mask, "the mask")
    tokens = z.shape[:-2]
    # The positions of an image may come flattened.
    shapes = tokens, tokens[:1], (*tokens[:1], math.prod(tokens[1:]))
    if mask.dtype != torch.bool or mask.shape not in shapes:
        raise QDQError(
            f"the mask must be torch.bool, for each sample or each token of {list(tokens)}, "
            f"but is {mask.dtype}{list(mask.shape)}"
        )
    if mask.shape == shapes[1]:
        return mask.view(*tokens[:1], *[1] * len(tokens[1:])).expand(tokens)
    return mask.reshape(tokens)


class LFQOutput(NamedTuple):
    quantized: Tensor
    indices: Tensor
    entropy_aux_loss: Tensor


class LFQ(_Codebooks):
    """Lookup-free quantization. A call returns the output, its int64 indices, and an f32 loss.

    Shapes and dtypes are as for `FSQ`, but a stated `channel_first` wins over the rank. In eval
    mode the loss is 0, and no gradient passes.

    Args:
        codebook_size: A power of two; `2**dim` by default.
        codebook_scale: The magnitude of a code's elements, or if `spherical` of the whole code.
        spherical: Whether inputs and codes are normalized, as in BSQ.
        soft_clamp_input_value: Bounds the inputs by a `tanh`.
        entropy_loss_weight: Of the mean entropy of a token's codes, less `diversity_gamma`
            times the entropy of their mean over this call's tokens.
        sync_entropy: Whether that mean is over all processes, which then all have to call it.
        commitment_loss_weight: Of the mean squared distance to the codes.
    """

    mask: Tensor
    # A pickle may lack it.
    sync_entropy = True

    def __init__(
        self,
        *,
        dim: int | None = None,
        codebook_size: int | None = None,
        num_codebooks: int = 1,
        keep_num_codebooks_dim: bool | None = None,
        channel_first: bool | None = None,
        projection_has_bias: bool = True,
        codebook_scale: float = 1.0,
        spherical: bool = False,
        soft_clamp_input_value: float | None = None,
        entropy_loss_weight: float = 0.1,
        diversity_gamma: float = 1.0,
        commitment_loss_weight: float = 0.0,
        sync_entropy: bool = True,
    ) -> None:
        if codebook_size is None:
            bits = require_integer(dim, "dim, without a codebook_size,", 1)
        else:
            bits = require_integer(codebook_size, "codebook_size", 2).bit_length() - 1
            if codebook_size != 2**bits:
                raise QDQError(f"codebook_size must be a power of two, but is {codebook_size}")
        scale = require_number(codebook_scale, "codebook_scale", positive=True)
        magnitude = scale / math.sqrt(bits) if spherical else scale
        super().__init__(
            f"lfq<{bits}, {magnitude:.17e}>",
            dim,
            num_codebooks,
            keep_num_codebooks_dim,
            channel_first,
            projection_has_bias,
        )
        self.codebook_size, self.codebook_scale, self._magnitude = 2**bits, scale, magnitude
        self.spherical, self.soft_clamp_input_value = bool(spherical), soft_clamp_input_value
        if soft_clamp_input_value is not None:
            require_number(soft_clamp_input_value, "soft_clamp_input_value", positive=True)
        self.entropy_loss_weight = require_number(entropy_loss_weight, "entropy_loss_weight")
        self.diversity_gamma = require_number(diversity_gamma, "diversity_gamma")
        self.commitment_loss_weight = require_number(
            commitment_loss_weight, "commitment_loss_weight"
        )
        self.sync_entropy = bool(sync_entropy)
        # Not read: checkpoints of vector-quantize-pytorch hold it.
        self.register_buffer("mask", torch.empty(bits, dtype=torch.int64))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.mask.copy_(2 ** torch.arange(self.codebook_dim - 1, -1, -1, device=self.mask.device))

    def forward(
        self, x: Tensor, inv_temperature: float | Tensor = 100.0, *, mask: Tensor | None = None
    ) -> LFQOutput:
        """The loss counts only the tokens, or the samples, at which the boolean `mask` holds."""
        z = self._enter(x).float()
        counted = None if mask is None else _spread_mask(mask, z)
        if (bound := self.soft_clamp_input_value) is not None:
            z = (z / bound).tanh() * bound
        if self.spherical:
            norms = (z * z).sum(-1, keepdim=True).clamp(min=_LEAST_NORM**2).sqrt()
            z = z / norms * self.codebook_scale
        codes, indices = self._round(z if self.training else z.detach())
        loss = z.new_zeros(())
        if self.training:
            kind = z.device.type
            with contextlib.nullcontext() if z.is_meta else torch.autocast(kind, enabled=False):
                loss = loss + self._compute_loss(z, codes.detach(), counted, inv_temperature)
        return LFQOutput(self._leave(codes).to(x.dtype), indices, loss)

    def _compute_loss(
        self, z: Tensor, codes: Tensor, counted: Tensor | None, inv_temperature: float | Tensor
    ) -> Tensor | float:
        """Selecting the tokens would wait for the device, so the others are set to 0 instead."""
        count = (
            z.new_full((), math.prod(z.shape[:-2])) if counted is None else counted.sum().float()
        )
        if counted is not None:
            z, codes = (each.where(counted[..., None, None], 0) for each in (z, codes))
        loss: Tensor | float = 0.0
        if self.entropy_loss_weight:
            difference = self._compare_entropies(z, counted, count, inv_temperature)
            loss = self.entropy_loss_weight * difference
        if self.commitment_loss_weight:
            distance = (z - codes).square().sum() / (count * math.prod(z.shape[-2:])).clamp(min=1)
            loss = loss + self.commitment_loss_weight * distance
        return loss

    def _compare_entropies(
        self, z: Tensor, counted: Tensor | None, count: Tensor, inv_temperature: float | Tensor
    ) -> Tensor:
        if self.codebook_dim > MOST_ENTROPY_BITS:
            raise QDQError(
                f"the entropy loss takes up to 2^{MOST_ENTROPY_BITS} codes, but there are "
                f"2^{self.codebook_dim}; use more codebooks, or entropy_loss_weight=0"
            )
        logits = z.reshape(-1, self.codebook_dim) * (4 * self._magnitude * inv_temperature)
        entropies, *factors = code_entropy(logits)
        high, low = (each.unflatten(0, (-1, self.num_codebooks)) for each in factors)
        if counted is not None:
            high = high * counted.reshape(-1, 1, 1)
            entropies = entropies.view(-1, self.num_codebooks) * counted.reshape(-1, 1)
        sums = (high.permute(1, 2, 0) @ low.transpose(0, 1)).flatten()
        sums = torch.cat([sums, count.view(1)])
        if self.sync_entropy and dist.is_available() and dist.is_initialized() and not z.is_meta:
            sums = _sum_over_processes(sums)
        means = sums[:-1] / sums[-1].detach().clamp(min=1)
        of_means = -(means * means.clamp(min=_LEAST_PROBABILITY).log()).sum() / self.num_codebooks
        of_tokens = entropies.sum() / (count * self.num_codebooks).clamp(min=1)
        difference: Tensor = of_tokens - self.diversity_gamma * of_means
        return difference
