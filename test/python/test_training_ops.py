"""`qdq.fake_quant` and the operators under it, against PyTorch's own."""

import math
import random

import pytest
import torch
from helpers import Function, assert_same
from torch.ao.quantization import observer

import qdq
from qdq._operators import kernels

pytestmark = pytest.mark.trains
ops = torch.ops.qdq
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
RANGES = {
    "int8": (-128, 127),
    "uint8": (0, 255),
    "int3": (-4, 3),
    "uint4": (0, 15),
    "int2": (-2, 1),
}


def draw_tensor(chance, dtype=torch.float32):
    """Of any layout: permuted, with gaps, or broadcast."""
    shape = [chance.choice([1, 2, 3, 17, 40]) for _ in range(chance.randint(1, 4))]
    x = (torch.randn(shape) * 3).to(dtype).permute(chance.sample(range(len(shape)), len(shape)))
    return chance.choice([x, x, x[..., ::2], x[:1].expand(x.shape)])


def differentiate(function, gradient, *leaves):
    leaves = [leaf.detach().requires_grad_() for leaf in leaves]
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, gradient)


@pytest.mark.parametrize(("format", "dtype"), zip(RANGES, DTYPES * 2, strict=False))
def test_values_and_gradients_are_pytorchs(format, dtype):
    chance, (lo, hi) = random.Random(format), RANGES[format]
    for _ in range(12):
        x = draw_tensor(chance, dtype)
        axis = chance.randrange(x.dim())
        scale = (torch.rand(x.size(axis)) + 0.1) * 8 / (hi - lo)
        zero = torch.randint(lo, hi + 1, scale.shape, dtype=torch.int32)
        gradient = torch.randn(x.shape).to(dtype)

        def theirs(x, scale=scale, zero=zero, axis=axis):
            y = torch.fake_quantize_per_channel_affine(x.float(), scale, zero, axis, lo, hi)
            return y.to(dtype)

        def ours(x, scale=scale, zero=zero, axis=axis):
            return qdq.fake_quant(x, format, scale, zero, axis - x.dim())

        expected = differentiate(theirs, gradient, x)
        assert_same(differentiate(ours, gradient, x), expected)
        # A parameter is kept for the backward pass, instead of a mask.
        y = ours(weight := torch.nn.Parameter(x))
        assert_same((y, *torch.autograd.grad(y, weight, gradient)), expected)


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_learned_scale_is_pytorchs(axis):
    x, gradient = torch.randn(2, 5, 33, 70) * 2
    scale = torch.rand(1 if axis is None else x.size(axis)) + 0.1
    zero = torch.full_like(scale, 2)

    def theirs(x, scale):
        if axis is None:
            return torch._fake_quantize_learnable_per_tensor_affine(x, scale, zero, -8, 7)
        return torch._fake_quantize_learnable_per_channel_affine(x, scale, zero, axis, -8, 7)

    ours = differentiate(lambda x, s: qdq.fake_quant(x, "int4", s, 2, axis), gradient, x, scale)
    torch.testing.assert_close(
        ours, differentiate(theirs, gradient, x, scale), rtol=1e-4, atol=1e-3
    )


def test_ties_with_an_odd_zero_point(recipe):
    x = torch.tensor([-1.5, -0.5, 0.5, 1.5, 2.5])
    # Only what a layer reads becomes codes.
    model = Function(lambda x: qdq.fake_quant(x, "int8", 1, 1) @ torch.eye(5))
    compiled = qdq.quantize(model, x, recipe=None)
    assert "qdq.quantize" in compiled.mlir()
    for y in qdq.fake_quant(x, "int8", 1, 1), compiled(x):
        assert (y + 1).tolist() == [-1, 1, 1, 3, 3]


@pytest.mark.parametrize("dtype", DTYPES)
def test_nan_passes_and_infinity_saturates(dtype):
    x = torch.tensor([math.nan, math.inf, -math.inf, 1], dtype=dtype)
    assert_same(qdq.fake_quant(x, "INT4", 0.5), torch.tensor([math.nan, 3.5, -4, 1], dtype=dtype))
    assert [bound.item() for bound in ops.find_range(x, None)] == [1, 1]
    assert [bound.item() for bound in ops.find_range(x[:3], None)] == [math.inf, -math.inf]


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)])
def test_tensors_of_one_element_or_none(shape):
    x = torch.full(shape, 1.3)
    ones = torch.ones(shape)
    assert_same(differentiate(lambda x: qdq.fake_quant(x, "int8"), ones, x), (ones, ones))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("momentum", [None, 0.25])
@pytest.mark.parametrize(("format", "symmetric"), [("uint8", False), ("int8", True)])
def test_observers_are_pytorchs(momentum, format, symmetric):
    options = {
        "dtype": torch.qint8 if symmetric else torch.quint8,
        "qscheme": torch.per_channel_symmetric if symmetric else torch.per_channel_affine,
    }
    theirs = observer.PerChannelMinMaxObserver(**options)
    if momentum:
        theirs = observer.MovingAveragePerChannelMinMaxObserver(momentum, **options)
    state = [torch.full((19, 1), math.inf), torch.full((19, 1), -math.inf)]
    for _ in range(4):
        x = theirs(torch.randn(19, 50) + torch.randn(19, 1) * 3)
        state = ops.observe(*ops.find_range(x, [1]), *state[:2], momentum, format, symmetric)
    expected = theirs.min_val, theirs.max_val, *theirs.calculate_qparams()
    assert_same([each.flatten().double() for each in state], [each.double() for each in expected])


def draw_calls(chance, dtype):
    x = draw_tensor(chance, dtype)
    axes = chance.choice([None, chance.sample(range(-x.dim(), 0), chance.randint(0, x.dim()))])
    format, symmetric = chance.choice(["int3", "uint4"]), chance.random() < 0.5
    low, high = ops.find_range(x, axes)
    params = (*ops.choose_params(x / 2, axes, format, symmetric), format)
    gradient, momentum = torch.randn(x.shape).to(dtype), chance.choice([None, 0.0, 0.1, 1.0])
    return {
        "fake_quant": (x, *params),
        "fake_quant_with_mask": (x, *params),
        "mask_gradient": (gradient, x > 0),
        "gradient": (gradient, x, *params),
        "gradient_with_scale": (gradient, x, *params),
        "find_range": (x, axes),
        "observe": (low, high, low / 3 - 1, high * 2 + 9, momentum, format, symmetric),
        "choose_params": (x, axes, format, symmetric),
    }


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_cuda_computes_the_same():
    for name, args in draw_calls(random.Random(0), torch.float32).items():
        moved = [each.cuda() if isinstance(each, torch.Tensor) else each for each in args]
        results = getattr(ops, name)(*moved), getattr(ops, name)(*args)
        torch.testing.assert_close(*results, check_device=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", DTYPES)
def test_opcheck(dtype):
    differentiable = {"fake_quant": 2, "fake_quant_with_mask": 1, "mask_gradient": 1, "gradient": 1}
    for name, args in draw_calls(random.Random(DTYPES.index(dtype)), dtype).items():
        count = differentiable.get(name, 0)
        leaves = [each.clone().requires_grad_() for each in args[:count]]
        torch.library.opcheck(getattr(ops, name), (*leaves, *args[count:]))


def test_torch_compile():
    def function(x, scale):
        return qdq.fake_quant(x + 1, "uint4", scale, 3, axis=1) + qdq.fake_quant(x * 2, "int3", 0.5)

    inputs = torch.randn(4, 6), torch.randn(4, 6), torch.rand(6) + 0.1
    compiled = torch.compile(function, fullgraph=True)
    torch.testing.assert_close(differentiate(compiled, *inputs), differentiate(function, *inputs))


def test_threads_change_no_bit():
    x, gradient = torch.randn(2, 300, 1000)
    before, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(ops.gradient_with_scale(gradient, x, torch.tensor(0.1), None, "int4"))
    torch.set_num_threads(before)
    assert_same(*results)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "int9"}, "2 to 8 bits, but got 9"),
        ({"format": "nf5"}, 'unknown format "nf5"'),
        ({"format": "int8\0"}, "holds a NUL"),
        ({"x": torch.ones(2, 3).double()}, "but got torch.float64"),
        ({"x": [1.0]}, "dense tensor, but is list"),
        ({"scale": 0}, "above 0"),
        ({"scale": math.nan}, "above 0"),
        ({"scale": 1e-45}, "reciprocal"),
        ({"scale": torch.ones(3)}, "one element without an axis"),
        ({"scale": torch.ones(3), "axis": 0}, r"the shape \[2\]"),
        ({"scale": torch.ones(3, device="meta"), "axis": 1}, "is on meta, but x is on cpu"),
        ({"zero_point": 128}, "from -128 to 127"),
        ({"zero_point": 0.5}, "from -128 to 127"),
        ({"axis": 2}, "has no axis 2"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(qdq.QDQError, match=message):
        qdq.fake_quant(**{"x": torch.ones(2, 3), "format": "int8"} | arguments)


def test_operators_check_what_their_kernels_read():
    x = torch.ones(2, 3)
    with pytest.raises(qdq.QDQError, match=r"shape \[4, 1\] does not fit"):
        ops.fake_quant(x, torch.ones(4, 1), None, "int8")
    with pytest.raises(qdq.QDQError, match="the mask must be"):
        ops.mask_gradient(x, torch.ones(2, dtype=torch.bool))


def test_cache_is_reused_and_mended(tmp_path, monkeypatch):
    def run():
        kernels._get_kernel.cache_clear()
        assert qdq.fake_quant(torch.tensor([1.3]), "int4", 0.5) == 1.5
        return {path: path.stat().st_ino for path in tmp_path.iterdir()}

    monkeypatch.setenv("QDQ_CACHE_DIR", str(tmp_path))
    (entry,) = first = run()
    assert run() == first
    whole = entry.read_bytes()
    entry.write_bytes(whole[:1000] + whole[1001:])
    run()
    assert len(entry.read_bytes()) == len(whole)
    monkeypatch.setenv("QDQ_CPU", "generic")
    assert len(run()) == 2
    monkeypatch.setenv("QDQ_CACHE_DIR", str(entry / "no-folder"))
    assert len(run()) == 2
    kernels._get_kernel.cache_clear()


@pytest.mark.parametrize(("axis", "size"), [(-1, 64), (-1, 4), (1, 16)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rotation_is_a_product_with_a_hadamard_matrix(axis, size, dtype):
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, 0.5 - torch.eye(4))
    x = torch.randn(3, 128, 32, dtype=dtype).mT.requires_grad_()
    runs = x.movedim(axis, -1).unflatten(-1, (-1, size))
    expected = (runs.float() @ matrix).flatten(-2).movedim(-1, axis).to(dtype)
    torch.testing.assert_close(ops.rotate(x, axis, size), expected)
    with torch.enable_grad():
        torch.library.opcheck(ops.rotate, (x, axis, size))
