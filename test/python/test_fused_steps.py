"""An eager step by fused kernels: its numbers, and what it asks of a GPU."""

import collections
import contextlib
import copy
import functools
import json

import pytest
import torch
import transformers
from helpers import (
    CUDA_SUITE,
    Attention,
    Function,
    assert_same,
    copy_state,
    get_gradients,
    mlp,
    stated,
    train,
)
from simulated import COUNTED, count, list_launches
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.pytorch_utils import Conv1D

import qdq
from qdq import _native
from qdq._operators import kernels

pytestmark = pytest.mark.trains


class Operators(TorchDispatchMode):
    """Under it, each step of a quantizer is an operator of its own. It lists all that run."""

    def __init__(self):
        super().__init__()
        self.names = collections.Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names[operator.name()] += 1
        return operator(*args, **kwargs or {})


def build_convolutions():
    layers = nn.Conv2d(4, 8, 3), nn.ReLU(inplace=True), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last), (3, 4, 7, 5)


MODELS = {
    "attention": lambda: (Attention(64), (3, 5, 64)),
    "convolutions": build_convolutions,
    "transposed": lambda: (nn.Sequential(Conv1D(64, 64), nn.GELU(), Conv1D(32, 64)), (7, 64)),
}


@pytest.mark.parametrize(
    ("name", "text", "dtype"),
    [
        ("attention", 'base = "w8a8"', torch.bfloat16),
        ("attention", 'base = "w4a8"', None),
        (
            "attention",
            'weights = { format = "int8", granularity = "tensor" }\nactivations = "uint8"',
            torch.float16,
        ),
        ("convolutions", 'base = "w8a8"', torch.bfloat16),
        ("convolutions", 'base = "w8a8-dynamic"\nweights = "uint4"', None),
        ("transposed", 'base = "w4a16"', None),
        ("transposed", 'base = "fp8-dynamic"', torch.bfloat16),
    ],
)
def test_it_has_the_numbers_of_the_operators(recipe, name, text, dtype):
    model, shape = MODELS[name]()
    batches = torch.randn(3, *shape) * torch.tensor([1, 3, 2]).view(3, *[1] * len(shape))
    qdq.prepare(model, batches[0], recipe(text))
    models, results = (model, copy.deepcopy(model)), []
    for each, mode in zip(models, (contextlib.nullcontext(), Operators()), strict=True):
        with mode:
            for number, x in enumerate(batches):
                each.train(number < 2).zero_grad()
                with torch.autocast("cpu", dtype, enabled=dtype is not None):
                    y = each(x)
                y.float().square().sum().backward()
        results.append((y, copy_state(each)))
    assert any(name.startswith("qdq::") for name in mode.names)
    # A transposed weight has other strides, and so its product another order.
    torch.testing.assert_close(*results) if name == "transposed" else assert_same(*results)
    fused, apart = (torch.cat([x.flatten() for x in get_gradients(m).values()]) for m in models)
    # A gradient that several readers share is summed before it is widened.
    assert (fused - apart).norm() <= (0.01 if dtype else 1e-6) * apart.norm()


def test_a_layer_that_does_not_run_gets_no_gradient():
    def function(first, second, x):
        return first(x) if skips else second(first(x))

    skips, x = False, torch.randn(4, 8)
    model = qdq.prepare(Function(function, first=nn.Linear(8, 8), second=nn.Linear(8, 8)), x)
    skips = True
    model(x).sum().backward()
    assert model.layers.first.weight.grad.any() and model.layers.second.weight.grad is None


def test_a_weight_that_changes_during_the_call_is_rounded_anew():
    def function(first, second, x):
        x = first(x)
        if changes:
            with torch.no_grad():
                second.weight.zero_()
        return second(x)

    changes, x = False, torch.randn(4, 8)
    model = qdq.prepare(Function(function, first=nn.Linear(8, 8), second=nn.Linear(8, 8)), x)
    changes = True
    assert_same(model(x), model.layers.second.bias.expand(4, 8))


def test_second_derivatives():
    plain, x = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)), torch.randn(9, 8)
    model = qdq.prepare(copy.deepcopy(plain), x.requires_grad_())
    for each in model, plain:
        (slope,) = torch.autograd.grad(each(x).square().sum(), x, create_graph=True)
        slope.square().sum().backward()
    gradients = (each[0].weight.grad.flatten() for each in (model, plain))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.9


@pytest.fixture
def launches(monkeypatch):
    """Runs each kernel in the simulator too, and counts its launches there by its kind."""
    counts, launch = collections.defaultdict(list), kernels.launch

    @functools.cache
    def load(spec):
        artifact = _native.compile_kernel(spec, 0)
        entry = json.loads(artifact.read_file("manifest.json"))["signature"]["entries"][0]
        return _native.Model(artifact, False, 1, print), entry

    def shape_as(tensor, port, shape):
        sizes = [size if size >= 0 else shape[axis] for axis, size in enumerate(port["shape"])]
        memory = tensor.detach().as_strided([tensor.numel()], [1]).clone().view(sizes)
        return memory.view(torch.int8) if memory.dtype == torch.uint8 else memory

    def run_both(spec, inputs, outputs, shape):
        if shape is None:
            return launch(spec, inputs, outputs, shape)
        (model, entry), results = load(spec), []
        ports = zip(inputs, entry["inputs"], strict=True)
        named = {port["name"]: shape_as(x, port, shape) for x, port in ports}
        events = count(lambda: results.extend(model.run(named, 1, print)))
        launch(spec, inputs, outputs, shape)
        for result, y, port in zip(results, outputs, entry["outputs"], strict=True):
            is_product = "LINEAR" in spec.kind.name
            limit = (
                max(2 * torch.finfo(y.dtype).eps, 1e-5) * float(y.abs().max()) if is_product else 0
            )
            torch.testing.assert_close(
                result, shape_as(y, port, shape), rtol=0, atol=limit, equal_nan=True
            )
        return counts[spec.kind.name].append(list_launches(events))

    monkeypatch.setattr(kernels, "launch", run_both)
    return counts


@COUNTED
@pytest.mark.parametrize(
    "text",
    [pytest.param('base = "w8a8"', marks=CUDA_SUITE), 'weights = "int8"\nactivations = "uint8"'],
)
def test_launches_on_a_gpu(recipe, text, request):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.BertConfig(num_hidden_layers=3, vocab_size=50, **sizes)
    model, ids = transformers.BertModel(config, add_pooling_layer=False), torch.randint(50, (2, 8))
    qdq.prepare(model, ids, recipe(f'{text}\n[[rule]]\nop = "embedding"\nskip = true'))
    launches = request.getfixturevalue("launches")
    for _ in range(2):
        launches.clear()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(ids)[0].float().square().mean()
        loss.backward()
    num_activations = sum(not each.scheme.is_weight for each in qdq.quantizers(model).values())
    assert launches.keys() <= {"FUSED", "FUSED_GRADIENT"}
    # The weights have rows of two lengths.
    assert len(launches["FUSED"]) == num_activations + 2 >= len(launches["FUSED_GRADIENT"])
    assert max(map(len, launches["FUSED"])) <= 2
    assert all(len(each) == 1 for each in launches["FUSED_GRADIENT"])


@COUNTED
@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.float32, marks=CUDA_SUITE)])
def test_a_4_bit_layer_decodes_within_its_gemm_on_a_gpu(launches, dtype):
    layer = qdq.nn.Linear4bit(256, 384, dtype=dtype)
    for rows in 3, 70:
        x = torch.randn(rows, 256, dtype=dtype, requires_grad=True)
        layer(x).square().sum().backward()
        (forward,), (*copies, backward) = (
            launches["LINEAR_4BIT"][-1],
            launches["LINEAR_4BIT_GRADIENT"][-1],
        )
        assert (forward["global_write_bytes"], backward["global_write_bytes"]) == (
            x.nbytes * 3 // 2,
            x.nbytes,
        )
        assert (
            sum(each["global_write_bytes"] for each in copies)
            == layer.packed.nbytes + layer.absmax.nbytes
        )


@pytest.mark.parametrize("preset", ["w8a8", stated("w8a8")], ids=["chosen", "stated"])
def test_a_step_reads_no_value_on_the_host(preset, monkeypatch):
    """On a GPU, that would wait for it."""
    x = torch.randn(4, 5, 16)
    model = qdq.prepare(nn.Sequential(Attention(16), mlp(16)), x, preset)
    for name in "__bool__", "__int__", "__float__", "item", "tolist", "cpu", "numpy":
        monkeypatch.setattr(torch.Tensor, name, None)
    for _ in range(2):
        train(model.train(), [x])
    monkeypatch.undo()
    assert all(each.has_range or each.scheme.is_dynamic for each in qdq.quantizers(model).values())
