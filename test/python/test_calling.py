"""Signatures, sizes and bad input."""

import concurrent.futures
import re
from typing import NamedTuple

import pytest
import torch
from helpers import Function, compile_float, mlp, stated

import qdq


class Pair(NamedTuple):
    value: torch.Tensor
    rest: dict


class Rotary(torch.nn.Module):
    def forward(self, x, unused=None, flip=False, *, rope, gain=1):
        y = (x * rope[0] + rope[1]) * gain
        return Pair(-y if flip else y, {"none": None, "rows": x.size(0), "label": "text"})


def refuses(message):
    return pytest.raises(qdq.QDQError, match=re.escape(message))


@pytest.fixture(scope="module")
def rotary():
    example = {"x": torch.randn(2, 4), "unused": torch.ones(3), "rope": list(torch.randn(2, 2, 4))}
    return qdq.quantize(Rotary(), example | {"flip": True}, recipe=None)


@pytest.fixture(scope="module")
def classifier():
    layers = {"embed": torch.nn.Embedding(10, 24), "head": mlp()}
    model = Function(lambda embed, head, ids: head(embed(ids)), **layers)
    return qdq.quantize(model, torch.tensor([[1, 2]]), "w8a8-dynamic")


def test_keeps_the_signature_and_the_output_structure(rotary):
    x, rope = torch.randn(5, 4), list(torch.randn(2, 5, 4))
    expected = Rotary()(x, flip=True, rope=rope)
    for result in (
        rotary(x, torch.ones(1), True, rope=rope),
        rotary(rope=rope, flip=True, x=x, gain=1),
    ):
        assert type(result) is Pair
        assert result.rest == expected.rest
        torch.testing.assert_close(result.value, expected.value)


def test_arguments_that_differ_from_the_example_are_named(rotary):
    x, rope = torch.randn(5, 4), list(torch.randn(2, 5, 4))
    with refuses("compiled for flip=True, but got False"):
        rotary(x, rope=rope)
    with refuses("compiled without the argument 'gain'"):
        rotary(x, flip=True, rope=rope, gain=2)
    with refuses("input 'rope[0]' is missing"):
        rotary(x, flip=True)
    with refuses("input 'rope[1]' is on meta"):
        rotary(x, flip=True, rope=[rope[0], rope[1].to("meta")])
    with refuses("the argument 'rope' differs from the example"):
        rotary(x, flip=True, rope=rope[:1])
    with refuses("axis 0 of input 'rope[0]' must equal axis 0 of input 'x' (3 vs. 5)"):
        rotary(x, flip=True, rope=[each[:3] for each in rope])
    with refuses("both by position and by keyword"):
        rotary(x, x=x)


def test_wrong_inputs_are_named(classifier):
    with refuses("input 'args_0' must be int64[?, ?], but is float32[1, 2]"):
        classifier(torch.ones(1, 2))
    with refuses("must be int64[?, ?], but is int64[3]"):
        classifier(torch.tensor([1, 2, 3]))
    with refuses("must be a tensor, but is list"):
        classifier([[1, 2]])
    with refuses("is torch.complex64"):
        classifier(torch.ones(1, 2, dtype=torch.complex64))


@pytest.mark.parametrize("token", [10, -1, 2**40])
@pytest.mark.parametrize("length", [1, 20, 5000])
def test_token_out_of_range(classifier, token, length):
    ids = torch.zeros(3, length, dtype=torch.long)
    expected = classifier(ids)
    ids[-1, -1] = token
    with refuses(f"embedding in module 'layers.embed' ({token} vs. 10)"):
        classifier(ids)
    assert torch.equal(classifier(ids * 0), expected)


def test_odd_names_stay_text():
    name = 'a"b\\n %s{} é'
    model = Function(lambda layer, batch: layer(batch[" it's"]) + layer(batch[3]), **{name: mlp()})
    batch = {" it's": torch.randn(5, 24), 3: torch.randn(5, 24)}
    fast = qdq.quantize(model, (batch,), recipe=None)
    torch.testing.assert_close(fast(batch), model(batch))


def test_strided_inputs_and_gradients():
    fast = compile_float(lambda x: x + 1, torch.randn(2, 3))
    x = torch.randn(4, 10, requires_grad=True)[:, ::2].t()
    assert torch.equal(fast(x), x + 1)


@pytest.mark.parametrize("example", [(1, 1), (1, 4), (3, 1), (3, 4)])
def test_a_size_of_one_may_take_its_own_path(example):
    def function(x):
        return (x.softmax(1) if x.size(1) > 1 else x * 5).squeeze(0)

    fast = compile_float(function, torch.randn(example))
    for shape in [(1, 1), (1, 9), (6, 1), (6, 9)]:
        x = torch.randn(shape)
        torch.testing.assert_close(fast(x), function(x))


@pytest.mark.parametrize("copy", [torch.Tensor.contiguous, lambda x: x.reshape(-1)])
def test_a_copy_that_is_a_view_at_size_one(copy):
    def change_the_copy(x):
        y = x * 2
        copy(y.t()).add_(1)
        return y

    reading = compile_float(lambda x: copy(x.t()) + 1, torch.randn(3, 4))
    changing = compile_float(change_the_copy, torch.randn(3, 4))
    assert reading.mlir().count("func.func") == 1
    for x in (torch.randn(1, 4), torch.randn(5, 1), torch.randn(2, 6)):
        assert torch.equal(reading(x), copy(x.t()) + 1)
        assert torch.equal(changing(x), change_the_copy(x))


def test_a_branch_that_was_not_exported_is_refused():
    fast = compile_float(lambda x: x + 1 if x.size(0) < 10 else x, torch.randn(4))
    with refuses("(12 vs. 9); given 'args_0' as float32[12]"):
        fast(torch.randn(12))


def test_a_path_that_calibration_missed_is_dropped():
    layers = {"long": torch.nn.Linear(4, 4), "short": torch.nn.Linear(4, 4)}
    model = Function(lambda long, short, x: long(x) if x.size(0) > 1 else short(x), **layers)
    x = torch.randn(5, 4)
    with pytest.warns(qdq.QDQWarning, match="which calibration never did"):
        fast = qdq.quantize(model, x, stated("w8a8"), [x])
    with refuses("is too short"):
        fast(x[:1])


def test_many_threads_share_one_model(classifier):
    batches = [torch.randint(10, (4, 30 + extra)) for extra in range(16)]
    expected = [classifier(ids) for ids in batches]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(classifier, batches), expected))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": stated("w8a8")}, "there is no calibration data"),
        ({"calibration": []}, "there is no calibration data"),
        ({"calibration": torch.ones(2, 24)}, "must be an iterable of batches"),
        ({"calibration": [torch.ones(2, 24), torch.ones(2, 3)]}, "calibration batch 1: input"),
        ({"calibration": [(torch.ones(2, 24), torch.ones(2))]}, "but got 2 arguments"),
        (
            {"recipe": stated("w8a8"), "calibration": [torch.full((2, 24), torch.nan)]},
            "no finite value",
        ),
        ({"recipe": "w9a9"}, "nvfp4-portable) nor a readable file"),
        ({"device": "mps"}, "no back end for the device 'mps'"),
        ({"autocast": torch.float32}, "autocast must be torch.bfloat16, torch.float16 or None"),
    ],
)
def test_bad_options(options, message):
    with refuses(message):
        qdq.quantize(mlp(), torch.randn(2, 24), **options)


def test_bad_models():
    x = torch.randn(2, 24)
    with refuses("is on meta: it is the weight '0.weight'"):
        qdq.quantize(mlp().to("meta"), x, "w8a8-dynamic")
    with refuses("torch.export cannot export the model"):
        qdq.quantize(mlp(), x[:, :5], "w8a8-dynamic")
    with refuses("depends on the values in a tensor"):
        compile_float(lambda x: x[x > 0], x)
    broken = mlp()
    broken[2].weight[1, 1] = torch.nan
    with refuses("the weight '2.weight': it holds NaN or infinity"):
        qdq.quantize(broken, x, "w8a8-dynamic")


def test_state_and_data_dependent_loops():
    x = torch.ones(3)
    counter = torch.nn.Module()
    counter.register_buffer("calls", torch.zeros(1))
    with refuses("keeps no state between calls"):
        qdq.quantize(Function(lambda counter, x: x + counter.calls.add_(1), counter=counter), x)
    with refuses("the higher-order operator 'while_loop'"):
        compile_float(lambda x: torch.while_loop(lambda x: x.sum() < 9, lambda x: x + 1, (x,)), x)


def test_pytorchs_own_result_types_come_back():
    x = torch.randn(4)
    out = qdq.quantize(Function(lambda x: x.max(0)), x, recipe=None)(x)
    assert (out.values, out.indices) == tuple(x.max(0))
