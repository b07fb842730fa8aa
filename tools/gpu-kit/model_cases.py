"""Layers and small models, at sizes that end inside a tile and that reach every kernel."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from case import Call, Case
from torch import Tensor, nn

import qdq

# For one GEMV, several, and tiles.
_ROWS = (1, 5, 31, 67)
# The last call's rows, stacked so often, are enough for each of the larger tiles.
_LARGE = (31, 93, 171)
_ROUNDING = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}
# One calibrated range for each activation, also in attention.
_STATIC = 'weights = "int8"\nactivations = "uint8"\n'
_ASYMMETRIC = 'weights.symmetric = false\nactivations = "uint8"\n'


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, input: Tensor) -> Any:
        return self.function(input, *self.layers)


@torch.no_grad()
def _record(
    model: nn.Module,
    inputs: Sequence[Tensor],
    recipe: str | None,
    tolerance: float = 0,
    copies: Sequence[int] = (),
    autocast: torch.dtype | None = None,
) -> Case:
    preset = "w8a8" if recipe and "=" in recipe else recipe
    with tempfile.TemporaryDirectory() as folder:
        if recipe and "=" in recipe:
            (path := Path(folder) / "recipe.toml").write_text(recipe)
            recipe = str(path)
        on_cpu = qdq.quantize(model.eval(), inputs[-1], recipe, inputs, autocast=autocast)
    calls = []
    for x in inputs:
        ours, eager = ((y,) if isinstance(y, Tensor) else y for y in (on_cpu(x), model(x)))
        calls.append(Call({"input": x}, list(ours), tolerance, eager=eager, preset=preset))
    calls += [calls[-1]._replace(copies=each) for each in copies]
    return Case(on_cpu._artifact.move("cuda:0").native, calls)


def _linear(
    recipe: str | None, depth: int, columns: int, dtype: torch.dtype = torch.float32, **options: Any
) -> Case:
    layer = nn.Sequential(nn.Linear(depth, columns, dtype=dtype), nn.ReLU())
    return _record(layer, [torch.randn(n, depth, dtype=dtype) for n in _ROWS], recipe, **options)


def _convolution(recipe: str | None, tolerance: float = 0, **options: Any) -> Case:
    inputs = [torch.randn(n, 6, 9, 11) for n in (1, 3)]
    return _record(nn.Conv2d(6, 10, 3, **options), inputs, recipe, tolerance)


def _deep_convolution() -> Case:
    return _record(nn.Conv2d(128, 128, 3, padding=1), [torch.randn(2, 128, 3, 4)], "w8a8")


def _attend(tokens: Tensor, embed: nn.Module, qkv: nn.Module, norm: nn.Module) -> Tensor:
    x = embed(tokens)
    q, k, v = qkv(x).unflatten(-1, (3, 2, 20)).permute(2, 0, 3, 1, 4)
    heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    return nn.functional.gelu(norm(x + heads.transpose(1, 2).flatten(2)))


def _attention(recipe: str | None, tolerance: float, autocast: torch.dtype | None = None) -> Case:
    model = Function(_attend, nn.Embedding(50, 40), nn.Linear(40, 120), nn.LayerNorm(40))
    inputs = [torch.randint(50, shape) for shape in ((1, 2), (3, 70), (2, 13))]
    return _record(model, inputs, recipe, tolerance, autocast=autocast)


def _reduce(x: Tensor) -> tuple[Tensor, ...]:
    return x.sum(-1), x.amax(0), x.mean(), x.softmax(-1), x.T * x.amin(-1), (x > 0).sum(-1)


def _call_functions(x: Tensor) -> tuple[Tensor, ...]:
    size = x.abs() + 0.1
    return x.exp(), x.tanh(), x.sin(), x.cos(), size.log(), size.rsqrt(), size.pow(x)


def _rows(function: Callable[..., Any], dtype: torch.dtype, tolerance: float = 0) -> Case:
    inputs = [torch.randn(shape, dtype=dtype) for shape in ((2, 3), (9, 264), (2, 8200), (37, 45))]
    return _record(Function(function), inputs, None, tolerance)


def list_model_cases() -> Iterator[tuple[str, Callable[[], Case]]]:
    f32, f16, bf16 = torch.float32, torch.float16, torch.bfloat16
    case = functools.partial
    yield "linear-w8a8-odd", case(_linear, "w8a8", 37, 19)
    yield "linear-w8a8-large", case(_linear, "w8a8", 272, 260, copies=_LARGE)
    yield "linear-w8a8-static", case(_linear, _STATIC, 37, 19)
    yield "linear-w8a8-asymmetric", case(_linear, _ASYMMETRIC, 130, 70)
    yield "linear-w8a8-dynamic", case(_linear, "w8a8-dynamic", 100, 34)
    yield "linear-w8a8-bf16", case(_linear, "w8a8", 96, 41, autocast=bf16)
    yield "linear-f32", case(_linear, None, 70, 67)
    floats = [
        (None, 37, 19, f16, ()),
        (None, 264, 257, bf16, _LARGE),
        ("w4a16", 256, 257, f16, _LARGE),
        ("w4a16", 1160, 23, f32, ()),
        ("w4a16", 37, 19, bf16, ()),
        ("w4a8", 256, 20, f32, ()),
        ("w8a16", 96, 33, f16, ()),
        ("nf4", 2624, 21, bf16, ()),
        ("fp8", 72, 17, f16, ()),
        ("fp8-dynamic", 272, 132, bf16, (31, 93)),
        ("mxfp4", 160, 18, bf16, ()),
    ]
    for recipe, depth, columns, dtype, copies in floats:
        name = f"linear-{recipe or 'float'}-{str(dtype).removeprefix('torch.')}"
        name += "-large" if copies else ""
        options = {"tolerance": _ROUNDING[dtype], "copies": copies}
        yield name, case(_linear, recipe, depth, columns, dtype, **options)
    yield "conv-w8a8", case(_convolution, "w8a8", stride=2, padding=1)
    yield "conv-w8a8-large", _deep_convolution
    yield "conv-w8a8-grouped", case(_convolution, _STATIC, groups=2, dilation=2)
    yield "conv-w4a16", case(_convolution, "w4a16", _ROUNDING[f32], padding=1)
    yield "attention-w8a8", case(_attention, "w8a8", _ROUNDING[bf16])
    yield "attention-int8", case(_attention, _STATIC, 0)
    yield "attention-f16", case(_attention, None, _ROUNDING[f16], f16)
    yield "reductions", case(_rows, _reduce, f32)
    yield "functions-f32", case(_rows, _call_functions, f32, 1e-6)
    yield "functions-f64", case(_rows, _call_functions, torch.float64, 1e-14)
