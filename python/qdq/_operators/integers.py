"""The operators under `torch.ops.qdq`. Exported programs name them, so their schemas stay.

A scale is f32, and has the rank of its tensor or none. A zero point is i32 of the same shape.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdq._formats import describe
from qdq._operators import integer_kernels, kernels
from qdq._operators.shapes import REAL_DTYPES, check_like, check_params, check_real, get_range_shape

Pair = tuple[Tensor, Tensor]


def _define(name: str, check: Callable[..., None]) -> Callable[[Callable[..., Any]], Any]:
    """Make the operator from a function that gives empty results, and from its namesake."""

    def checked(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            check(*args)
            return function(*args)

        return call

    def define(allocate: Callable[..., Any]) -> Any:
        operator = torch.library.custom_op(
            f"qdq::{name}",
            checked(getattr(integer_kernels, name)),
            mutates_args=(),
            schema=torch.library.infer_schema(allocate, mutates_args=()),
        )
        operator.register_fake(checked(allocate))
        return operator

    return define


def _check_forward(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> None:
    check_params(x, scale, zero_point)


def _check_backward(gradient: Tensor, x: Tensor, *params: Any) -> None:
    _check_forward(x, *params)
    check_like(gradient, "the gradient", x, x.dtype)


def _check_mask(gradient: Tensor, mask: Tensor) -> None:
    check_real(gradient)
    check_like(mask, "the mask", gradient, torch.bool)


def _check_ranges(*args: Any) -> None:
    for bound in args[:4]:
        check_like(bound, "a quantizer's range", args[0], torch.float32)


@_define("fake_quant", _check_forward)
def fake_quant(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Tensor:
    """Keeps `x` for the backward pass, which can also give the gradient of the scale."""
    return torch.empty_like(x)


@_define("fake_quant_with_mask", _check_forward)
def fake_quant_with_mask(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Pair:
    """Keeps only a byte for each element, and gives the scale no gradient."""
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


@_define("mask_gradient", _check_mask)
def mask_gradient(gradient: Tensor, mask: Tensor) -> Tensor:
    return torch.empty_like(mask, dtype=gradient.dtype)


@_define("gradient", _check_backward)
def gradient(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> Tensor:
    return torch.empty_like(x)


@_define("gradient_with_scale", _check_backward)
def gradient_with_scale(
    gradient: Tensor, x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str
) -> Pair:
    return torch.empty_like(x), scale.new_empty(scale.shape)


@_define("find_range", lambda x, axes: check_real(x))
def find_range(x: Tensor, axes: Sequence[int] | None) -> Pair:
    """The least and the greatest finite value along `axes`, or of all; else inf and -inf."""
    shape = get_range_shape(x.shape, axes)
    return x.new_empty(shape, dtype=torch.float32), x.new_empty(shape, dtype=torch.float32)


@_define("observe", _check_ranges)
def observe(
    batch_min: Tensor,
    batch_max: Tensor,
    min: Tensor,
    max: Tensor,
    momentum: float | None,
    format: str,
    symmetric: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The new min, max, scale and zero point. Without a momentum, the range widens."""
    low, high, scale = (min.new_empty(min.shape) for _ in range(3))
    return low, high, scale, min.new_empty(min.shape, dtype=torch.int32)


def get_observers(x: Tensor) -> tuple[Callable[..., Pair], Callable[..., Any]]:
    """`find_range` and `observe`. They have no gradient, and so can often skip the dispatcher."""
    if kernels.takes_directly(x) and x.dtype in REAL_DTYPES:
        return integer_kernels.find_range, integer_kernels.observe
    return find_range, observe


def _choose_params(x: Tensor, axes: Sequence[int] | None, format: str, symmetric: bool) -> Pair:
    bounds = find_range(x, axes)
    _, _, scale, zero_point = observe(*bounds, *bounds, None, format, symmetric)
    return scale, zero_point


def _name_call(x: Tensor, name: str) -> Tensor:
    return x.clone()


# An exported graph holds these two whole, for the importer to find.
choose_params = torch.library.custom_op("qdq::choose_params", _choose_params, mutates_args=())
choose_params.register_fake(_choose_params)
name_call = torch.library.custom_op("qdq::name_call", _name_call, mutates_args=())
name_call.register_fake(_name_call)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[-4:-1])
    ctx.format = inputs[-1]


def _differentiate_fake_quant(ctx: Any, of_result: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.needs_input_grad[1]:
        return *gradient_with_scale(of_result, *ctx.saved_tensors, ctx.format), None, None
    return gradient(of_result, *ctx.saved_tensors, ctx.format), None, None, None


def _save_mask(ctx: Any, inputs: tuple[Any, ...], output: Pair) -> None:
    ctx.save_for_backward(output[1])
    # Or else the mask would get a gradient full of zeros.
    ctx.set_materialize_grads(False)


def _differentiate_with_mask(
    ctx: Any, of_result: Tensor | None, _: Any
) -> tuple[Tensor | None, ...]:
    of_x = None if of_result is None else mask_gradient(of_result, *ctx.saved_tensors)
    return of_x, None, None, None


fake_quant.register_autograd(_differentiate_fake_quant, setup_context=_save_inputs)
fake_quant_with_mask.register_autograd(_differentiate_with_mask, setup_context=_save_mask)
# Each of these is linear in the gradient, and so is its own derivative.
mask_gradient.register_autograd(
    lambda ctx, of_result: (mask_gradient(of_result, *ctx.saved_tensors), None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(inputs[1]),
)
gradient.register_autograd(
    lambda ctx, of_result: (gradient(of_result, *ctx.saved_tensors, ctx.format), *[None] * 4),
    setup_context=_save_inputs,
)


def round_to_format(x: Tensor, scale: Tensor, zero_point: Tensor | None, format: str) -> Tensor:
    """Fake-quantize by the operator that keeps the least memory for the backward pass."""
    # A parameter stays in memory anyway.
    keeps_x = isinstance(x, torch.nn.Parameter) or scale.requires_grad
    needs_gradient = torch.is_grad_enabled() and x.requires_grad
    keeps_x = keeps_x or describe(format).gradient != "mask"
    if needs_gradient and not keeps_x and not torch.compiler.is_exporting():
        result: Tensor = fake_quant_with_mask(x, scale, zero_point, format)[0]
    else:
        result = fake_quant(x, scale, zero_point, format)
    return result
