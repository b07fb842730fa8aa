"""The backend of torch.compile gives the bits of qdq.quantize."""

import ctypes
import subprocess
import sys

import pytest
import torch
from helpers import Attention, Function, assert_same, mlp, stated

import qdq
from qdq._checksums import hash_rows

pytestmark = pytest.mark.usefixtures("one_export")


def compiled(model, recipe="w8a8-dynamic", **options):
    return torch.compile(model, backend="qdq", options={"recipe": recipe}, **options)


def test_is_found_without_an_import():
    script = (
        "import torch; m, x = torch.nn.Linear(8, 8), torch.randn(2, 8);"
        "print(0 < (torch.compile(m, backend='qdq')(x) - m(x)).abs().max() < 0.05)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tensor(True)\n"


def test_sizes_change():
    model = Attention().eval()
    expected, fast = qdq.quantize(model, torch.randn(2, 5, 8), "w8a8-dynamic"), compiled(model)
    for shape in (2, 5, 8), (3, 7, 8), (4, 9, 8):
        x = torch.randn(shape)
        assert_same(fast(x), expected(x))


def test_a_size_is_an_argument_of_the_graph():
    model = Function(lambda fc, x: fc(x).view(x.size(0) * 2, -1), fc=torch.nn.Linear(8, 6))
    expected = qdq.quantize(model, torch.randn(3, 8), "w4a16")
    fast = compiled(model, "w4a16", dynamic=True)
    for x in torch.randn(3, 8), torch.randn(5, 8):
        assert_same(fast(x), expected(x))


def test_weights_change_and_modules_share_a_graph():
    first, second, x = mlp(), mlp(), torch.randn(4, 24)
    fast = compiled(first)
    fast(x)
    first[0].weight.mul_(2)
    assert_same(fast(x), qdq.quantize(first, x, "w8a8-dynamic")(x))
    assert_same(compiled(second)(x), qdq.quantize(second, x, "w8a8-dynamic")(x))


def step_fused(model):
    for each in model.parameters():
        each.grad = torch.randn_like(each)
    torch.optim.AdamW(model.parameters(), lr=0.1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        step_fused,
        lambda model: model.weight.data[3, 5].add_(9),
        lambda model: model.weight.detach().numpy().fill(1),
        lambda model: setattr(model.weight, "data", model.weight.flip(0)),
    ],
)
def test_weights_change_unannounced(change):
    model, calls = torch.nn.Linear(128, 128), (torch.randn(4, 128), torch.randn(128))
    fast = compiled(model)
    for x in calls:
        fast(x)
    change(model)
    # Each call has a graph of its own, and both have to notice.
    for x in calls:
        assert_same(fast(x), qdq.quantize(model, x, "w8a8-dynamic")(x))


def test_weights_change_through_an_older_array():
    model, x = torch.nn.Linear(128, 128), torch.randn(4, 128)
    array, fast = model.weight.detach().numpy(), compiled(model)
    fast(x)
    array[3, 5] = 9
    assert_same(fast(x), qdq.quantize(model, x, "w8a8-dynamic")(x))


@pytest.mark.parametrize("position", [0, 1, 5001, 600 * 600 - 1])
def test_one_element_changes_through_an_older_pointer(position):
    model, x = torch.nn.Linear(600, 600), torch.randn(4, 600)
    pointer, fast = model.weight.data_ptr(), compiled(model)
    fast(x)
    ctypes.c_float.from_address(pointer + 4 * position).value = 9
    assert_same(fast(x), qdq.quantize(model, x, "w8a8-dynamic")(x))


def test_frozen_weights_are_read_once():
    model, x = mlp(), torch.randn(4, 24)
    expected = qdq.quantize(model, x, "w8a8-dynamic")(x)
    fast = torch.compile(model, backend="qdq", options={"frozen": True})
    assert_same(fast(x), expected)
    model[0].weight.data.mul_(2)
    assert_same(fast(x), expected)


@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32, torch.float64])
def test_the_hash_for_gpus_sees_signs_and_order(dtype):
    x = torch.tensor([[1, -1], [-1, 1]], dtype=dtype)
    others = [-x, x.abs(), x.sort().values, x[0, 0]]
    assert len({tuple(hash_rows(each).tolist()) for each in [x, x.t(), *others]}) == 5


def test_an_input_changes_in_place():
    x = torch.ones(4, 24)
    compiled(Function(lambda fc, x: fc(x.mul_(2)), fc=mlp()))(x)
    assert x.eq(2).all()


def test_rules_name_the_modules(recipe):
    path = recipe('base = "w4a16"\n[[rule]]\nmodule = "k"\nweights = "float"\n')
    model, x = Attention().eval(), torch.randn(2, 5, 8)
    assert_same(compiled(model, path)(x), qdq.quantize(model, x, path)(x))


def test_graph_breaks():
    def forward(first, second, x):
        hidden = first(x)
        torch._dynamo.graph_break()
        return second(hidden)

    layers, x = {"first": mlp(classes=24), "second": mlp()}, torch.randn(4, 24)
    expected = qdq.quantize(torch.nn.Sequential(*layers.values()), x, "w8a8-dynamic")
    assert_same(compiled(Function(forward, **layers))(x), expected(x))


def test_autocast():
    model, x = mlp(), torch.randn(4, 24)
    expected = qdq.quantize(model, x, "w8a8-dynamic", autocast=torch.bfloat16)(x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(compiled(model)(x), expected)


@pytest.mark.trains
def test_backward_is_refused():
    output = compiled(mlp())(torch.randn(4, 24))
    with pytest.raises(qdq.QDQError, match="is for inference"):
        output.sum().backward()


def test_refusals():
    x = torch.randn(4, 24)
    with pytest.raises(qdq.QDQError, match="toml' needs calibration"):
        compiled(mlp(), str(stated("w8a8")))(x)
    with pytest.raises(Exception, match="has no option 'recipes'"):
        torch.compile(mlp(), backend="qdq", options={"recipes": "fp8"})(x)
    with pytest.raises(Exception, match="'frozen' must be True or False"):
        torch.compile(mlp(), backend="qdq", options={"frozen": "no"})(x)
