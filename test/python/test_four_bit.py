"""NF4 and FP4, against the real bitsandbytes on the CPU."""

import copy
import math
import random

import bitsandbytes as bnb
import pytest
import torch
from helpers import DEVICES, assert_same, mlp
from safetensors.torch import load, save
from torch import nn

import qdq
from qdq.nn import Linear4bit

pytestmark = pytest.mark.trains
OPTIONS = [
    {"quant_type": kind, "compress_statistics": nests}
    for kind in ("nf4", "fp4")
    for nests in (False, True)
]


@pytest.mark.parametrize("seed", range(4))
def test_packing_is_that_of_bitsandbytes(seed):
    draw = random.Random(seed)
    blocksize, dtype = [(64, torch.float32), (128, torch.bfloat16)][seed % 2]
    for shape in ((1,), (3, 64), (draw.randrange(1, 99), draw.randrange(1, 300))):
        w = torch.randn(shape).to(dtype)
        w.view(-1)[: w.numel() // 2] *= draw.choice([0, 1e-20, 1e6])
        packed, state = qdq.quantize_4bit(w, blocksize)
        theirs, their_state = bnb.functional.quantize_4bit(w, blocksize=blocksize, quant_type="nf4")
        assert_same(
            (packed, state.absmax, state.code), (theirs, their_state.absmax, their_state.code)
        )
        out = qdq.dequantize_4bit(packed, state)
        assert_same(qdq.quantize_4bit(out, blocksize)[0], packed)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("is_packed", [False, True])
def test_each_library_reads_the_state_of_the_other(options, is_packed):
    w, libraries = torch.randn(70, 256), (qdq, bnb.functional)
    for writer, reader in (libraries, libraries[::-1]):
        packed, state = writer.quantize_4bit(w, blocksize=64, **options)
        read = reader.QuantState.from_dict(state.as_dict(packed=is_packed), torch.device("cpu"))
        out = reader.dequantize_4bit(packed, read)
        torch.testing.assert_close(out, writer.dequantize_4bit(packed, state), rtol=1e-6, atol=0)
        assert (out - w).norm() < 0.13 * w.norm()


@pytest.mark.parametrize("options", OPTIONS[:2])
def test_checkpoints_of_layers_go_both_ways(options):
    x = torch.randn(5, 128)
    theirs = bnb.nn.Linear4bit(128, 40, compute_dtype=torch.float32, **options).to("cpu")
    ours = Linear4bit(128, 40, quant_type="fp4", blocksize=32)
    ours.load_state_dict(load(save(theirs.state_dict())))
    torch.testing.assert_close(ours(x), theirs(x))

    ours = Linear4bit(128, 40, **options)
    saved = load(save(ours.state_dict()))
    assert saved.keys() == theirs.state_dict().keys()
    statistics = {key: each for key, each in saved.items() if key.startswith("weight.")}
    theirs.weight = bnb.nn.Params4bit.from_prequantized(
        saved["weight"], statistics, device="cpu", module=theirs
    )
    theirs.bias = nn.Parameter(saved["bias"])
    torch.testing.assert_close(theirs(x), ours(x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(7, 33), (1,), (0, 4), (300, 64)])
def test_every_device_gets_the_same_shapes(device, shape):
    def describe(w):
        packed, state = qdq.quantize_4bit(w, compress_statistics=True)
        inner = state.state2
        tensors = packed, state.absmax, state.code, state.offset, inner.absmax, inner.code
        assert {each.device for each in tensors} == {w.device}
        return [(each.dtype, each.shape) for each in (*tensors, qdq.dequantize_4bit(packed, state))]

    w = torch.randn(shape)
    assert describe(w.to(device)) == describe(w)
    assert describe(w)[0] == (torch.uint8, ((math.prod(shape) + 1) // 2, 1))


def test_a_frozen_layer_passes_gradients_and_keeps_no_float_weight():
    layer, x = Linear4bit(64, 48), torch.randn(2, 3, 64, requires_grad=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: kept.append(t.nbytes) or t, lambda t: t
    ):
        out = layer(x)
    assert sum(kept) == 64 * 48 // 2 + 48 * 4
    expected = nn.functional.linear(
        x, qdq.dequantize_4bit(layer.weight, layer.quant_state), layer.bias
    )
    gradients = (
        torch.autograd.grad(each.square().sum(), (x, layer.bias)) for each in (out, expected)
    )
    torch.testing.assert_close(*gradients)
    with torch.autocast("cpu", torch.bfloat16):
        out = layer(x)
    assert (out.dtype, torch.autograd.grad(out.sum(), x)[0].dtype) == (
        torch.bfloat16,
        torch.float32,
    )


def test_a_model_on_meta_takes_a_checkpoint():
    model, x = qdq.nn.freeze_4bit(mlp(), skip=["2"], compress_statistics=True), torch.randn(3, 24)
    assert [type(each) for each in model] == [Linear4bit, nn.ReLU, nn.Linear]
    with torch.device("meta"):
        fresh = qdq.nn.freeze_4bit(mlp(), skip=["2"])
    fresh.load_state_dict(model.state_dict(), assign=True)
    assert_same(fresh(x), model(x))
    assert_same(copy.deepcopy(model).half()[0].nested_absmax, model[0].nested_absmax)


def test_a_float_checkpoint_is_quantized_as_it_loads():
    layer, frozen = nn.Linear(9, 5), Linear4bit(9, 5)
    frozen.load_state_dict(layer.state_dict())
    assert_same(frozen.state_dict(), Linear4bit.from_linear(layer).state_dict())


def test_a_recipe_leaves_a_frozen_layer_alone():
    model, x = qdq.nn.freeze_4bit(mlp(), skip=["2"]), torch.randn(3, 24)
    qdq.calibrate(qdq.prepare(model, x), [x])
    assert list(qdq.quantizers(model)) == ["2.linear0.input", "2.linear0.weight"]
    fast = qdq.convert(model, x)
    assert fast.fallbacks == []
    torch.testing.assert_close(fast(x), model(x))


def read_state(**changes):
    entries = qdq.quantize_4bit(torch.ones(130))[1].as_dict() | changes
    return qdq.QuantState.from_dict({k: v for k, v in entries.items() if v is not None}, "cpu")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: qdq.quantize_4bit(torch.ones(4), 48), "power of two from 32 to 4096, but is 48"),
        (lambda: qdq.quantize_4bit(torch.ones(4), quant_type="int4"), "'nf4' or 'fp4'"),
        (lambda: qdq.quantize_4bit(torch.ones(4).char()), "but got torch.int8"),
        (lambda: qdq.quantize_4bit(torch.tensor([1, math.inf])), "NaN or infinity"),
        (
            lambda: qdq.dequantize_4bit(torch.ones(9).byte(), read_state()),
            "must be 65 of torch.uint8",
        ),
        (lambda: read_state(absmax=None), "lacks 'absmax'"),
        (lambda: read_state(absmax=torch.ones(2)), "'absmax' must be 3 of torch.float32"),
        (lambda: read_state(quant_type="fp4"), "not the table of fp4"),
        (lambda: read_state(shape=[-130]), "cannot have"),
        (lambda: read_state(**{"quant_state.bitsandbytes__nf4": torch.ones(2).byte()}), "JSON"),
        (
            lambda: Linear4bit(4, 3).load_state_dict(Linear4bit(3, 4).state_dict()),
            r"is \[3, 4\], but",
        ),
        (lambda: Linear4bit(4, 3)(torch.ones(3)), "takes 4 features on cpu"),
        (lambda: qdq.nn.freeze_4bit(mlp(), skip=["head"]), "no linear layer 'head'"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(qdq.QDQError, match=message):
        make()
