"""The kernels of training, recorded while the quantizers run forward and backward on the CPU."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from case import Call, Case
from torch import Tensor

import qdq
from qdq import _native
from qdq._native import ParamSource
from qdq._operators import fused, kernels
from qdq._tensors import DTYPES
from qdq.compat import mase

# Rows without vectors, and with them: short, medium, over a warp's step, and for a block.
_SHAPES = ((3, 37), (4, 32), (2, 72), (5, 1000), (1, 2051))
_SPECIAL = (0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 0.5, 2.5, -1e30)


def _make_input(shape: Sequence[int], dtype: torch.dtype, is_finite: bool) -> Tensor:
    x = torch.randn(shape) * 3
    if not is_finite:
        x[0, : len(_SPECIAL)] = torch.tensor(_SPECIAL)
    return x.to(dtype).requires_grad_()


def _per_channel(x: Tensor, format: str) -> Tensor:
    scale = (torch.rand(len(x)) / 8 + 0.01).requires_grad_()
    return qdq.fake_quant(x, format, scale, axis=0)


def _observe(x: Tensor, axes: list[int] | None, format: str, symmetric: bool) -> Tensor:
    scale, zero_point = torch.ops.qdq.choose_params(x.detach(), axes, format, symmetric)
    result: Tensor = torch.ops.qdq.fake_quant(x, scale, zero_point, format)
    return result


def _pack(x: Tensor, quant_type: str, nested: bool) -> Tensor:
    return qdq.dequantize_4bit(*qdq.quantize_4bit(x.detach(), 64, quant_type, nested))


def _look_up(x: Tensor, make: Callable[[], Any]) -> Tensor:
    module = make()
    out, indices, *losses = module(x.flatten()[: x.numel() // 4 * 4].view(1, -1, 4))
    result: Tensor = out + module.indices_to_codes(indices) + sum(losses)
    return result


def _learn_widths(x: Tensor, rounding: str, overflow: str) -> Tensor:
    result: Tensor = qdq.nn.HGQ([1, x.shape[1]], 1, 1, 3, rounding, overflow, is_data=True)(x)
    return result


def _rotate(x: Tensor, axis: int, size: int) -> Tensor:
    repeats = [size if each == axis else 1 for each in range(x.dim())]
    result: Tensor = torch.ops.qdq.rotate(x.repeat(repeats), axis, size)
    return result


def _round_fused(x: Tensor, source: ParamSource, axes: tuple[int] | None) -> Tensor:
    rounding = fused.Rounding("uint8", False, source, axes, 0, 0, True, 0.5, True)
    job = fused.plan_job(rounding, x.shape, x.stride(), x.dtype, torch.bfloat16, True)
    assert job is not None
    count = len(x) if axes else 1
    state = [*(torch.full([count], end) for end in (-1.0, 2.0, 0.1)), torch.ones(count).int()]
    if source is ParamSource.OBSERVED:
        return fused.run(x, job, state[:2], state)
    return fused.run(x, job, state[2:] if source is ParamSource.GIVEN else (), ())


def _multiply_4bit(x: Tensor) -> Tensor:
    """With one term in each sum, either way, the order of the sums does not matter."""
    layer = qdq.nn.Linear4bit(64, 48, bias=False)
    rows = torch.eye(64).repeat(len(x), 1)[: 9 * len(x)] * x[0, 0]
    result: Tensor = layer(rows)[:, 5]
    return result


def _list_jobs() -> Iterator[tuple[Callable[[Tensor], Tensor], torch.dtype, bool]]:
    """Each with its dtype, and whether it needs finite values."""
    f32, job = torch.float32, functools.partial
    yield job(qdq.fake_quant, format="uint8", scale=0.03, zero_point=120), f32, False
    yield job(qdq.fake_quant, format="int8", scale=0.03), torch.bfloat16, False
    yield job(_per_channel, format="int4"), torch.float16, True
    yield job(_observe, axes=None, format="uint8", symmetric=False), f32, False
    yield job(_observe, axes=[1], format="int8", symmetric=True), f32, False
    for format in ("fp8_e4m3", "fp8_e5m2", "fp4_e2m1", "nf4", "fp4"):
        yield job(qdq.fake_quant, format=format, scale=0.7), f32, False
    for format in ("mxfp4", "mxfp8", "mxint8", "e8m0", "fixed<1, 2, 3>", "binary", "ternary"):
        yield job(qdq.fake_quant, format=format), f32, False
    yield mase.quantizer("minifloat_ieee", width=8, exponent_width=4), f32, False
    yield mase.quantizer("log", width=4), f32, False
    yield mase.quantizer("block_fp"), f32, False
    yield (lambda x: _learn_widths(x, "RND", "WRAP")), f32, True
    yield (lambda x: _learn_widths(x, "RND_CONV", "SAT")), f32, True
    yield job(_look_up, make=lambda: qdq.nn.FSQ([8, 5, 5, 5])), f32, True
    yield job(_look_up, make=lambda: qdq.nn.LFQ(dim=4)), f32, True
    yield job(_pack, quant_type="nf4", nested=True), torch.bfloat16, True
    yield job(_pack, quant_type="fp4", nested=False), f32, True
    yield job(_round_fused, source=ParamSource.OBSERVED, axes=None), torch.float16, False
    yield job(_round_fused, source=ParamSource.OBSERVED, axes=(-1,)), f32, False
    yield job(_round_fused, source=ParamSource.GIVEN, axes=None), f32, False
    yield _multiply_4bit, f32, True
    yield job(_rotate, axis=1, size=64), f32, True
    yield job(_rotate, axis=0, size=16), f32, True


def _as_stated(tensor: Tensor, stated: dict[str, Any], shape: Sequence[int] | None) -> Tensor:
    """A copy of the tensor's memory, with the type that the kernel states."""
    sizes = list(tensor.shape)
    if shape is not None:
        sizes = [size if size >= 0 else shape[axis] for axis, size in enumerate(stated["shape"])]
    memory = tensor.detach().as_strided([tensor.numel()], [1]).clone()
    return memory.view(torch.int8 if tensor.dtype == DTYPES[1] else tensor.dtype).view(sizes)


@contextlib.contextmanager
def _record(cases: dict[kernels.Spec, Case]) -> Iterator[None]:
    launch = kernels.launch

    def record(
        spec: kernels.Spec, inputs: list[Tensor], outputs: list[Tensor], shape: Sequence[int] | None
    ) -> None:
        # An observer writes over the range that it reads.
        before = [each.detach().clone() for each in inputs]
        launch(spec, inputs, outputs, shape)
        if spec not in cases:
            cases[spec] = Case(_native.compile_kernel(spec, 0), [])
        manifest = json.loads(cases[spec].artifact.read_file("manifest.json"))
        entry = manifest["signature"]["entries"][0]
        given = zip(before, entry["inputs"], strict=True)
        results = zip(outputs, entry["outputs"], strict=True)
        cases[spec].calls.append(
            Call(
                {stated["name"]: _as_stated(x, stated, shape) for x, stated in given},
                [_as_stated(y, stated, shape) for y, stated in results],
            )
        )

    with mock.patch.object(kernels, "launch", record), torch.enable_grad():
        yield


def list_quantizer_cases() -> Iterator[tuple[str, Case]]:
    cases: dict[kernels.Spec, Case] = {}
    with _record(cases):
        for job, dtype, is_finite in _list_jobs():
            for shape in _SHAPES:
                y = job(_make_input(shape, dtype, is_finite))
                if y.requires_grad:
                    torch.autograd.backward(y, torch.randn_like(y))
    if missing := set(_native.KernelKind) - {spec.kind for spec in cases}:
        raise RuntimeError(f"no case runs the kernels {missing}")
    for number, (spec, case) in enumerate(cases.items()):
        format = spec.format.decode().partition("<")[0] or "any"
        yield f"quantizer-{spec.kind.name.lower()}-{format}-{number}", case
