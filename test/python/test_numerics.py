"""Quantized results, against PyTorch's own observers and integer arithmetic."""

import copy
import random
import weakref

import pytest
import torch
import torch.nn.functional as F
from helpers import EVERY_CPU, Function, mlp, run_artifact, stated, tool
from safetensors.torch import load_file
from torch.ao.quantization import MinMaxObserver, PerChannelMinMaxObserver

import qdq


def weight_codes(weight):
    observer = PerChannelMinMaxObserver(dtype=torch.qint8, qscheme=torch.per_channel_symmetric)
    observer(weight)
    scale, zero = observer.calculate_qparams()
    rounded = torch.fake_quantize_per_channel_affine(weight, scale, zero.int(), 0, -128, 127)
    return (rounded / scale[:, None]).round().long(), scale


def activation_steps(x, seen):
    """`x` as codes less the zero point: for one range over `seen`, or else for each row's."""
    rows = x.reshape(-1, x.size(-1))
    observer = PerChannelMinMaxObserver() if seen is None else MinMaxObserver()
    observer(rows if seen is None else seen)
    scale, zero = (each.expand(len(rows)) for each in observer.calculate_qparams())
    rounded = torch.fake_quantize_per_channel_affine(rows, scale, zero.int(), 0, 0, 255)
    steps = (rounded / scale[:, None]).round().long()
    return steps.view(x.shape), scale.reshape(*x.shape[:-1], 1)


def reference_linear(layer, x, seen=None):
    (steps, step), (codes, scale) = activation_steps(x, seen), weight_codes(layer.weight)
    return (steps @ codes.T).float() * (step * scale) + layer.bias


@pytest.mark.parametrize("seed", range(6))
def test_linear_is_bit_exact(seed):
    chance = random.Random(seed)
    depth, columns = chance.choice([2, 3, 31, 64, 257]), chance.choice([1, 15, 64, 65, 200])
    layer = torch.nn.Linear(depth, columns)
    batches = [torch.randn(2, length, depth) + 0.5 for length in (7, 12, 3)]
    seen = torch.cat([batch.flatten() for batch in batches]) if seed % 2 else None
    fast = qdq.quantize(
        layer, batches[0], stated("w8a8") if seed % 2 else stated("w8a8-dynamic"), batches
    )
    for shape in [(1, 1), (5, 9), (2, 150), (1, chance.randrange(2, 14))]:
        x = torch.randn(*shape, depth) * 2
        assert torch.equal(fast(x), reference_linear(layer, x, seen))


def test_both_attention_products_are_quantized():
    q, k, v = torch.randn(3, 2, 3, 21, 10)
    fast = qdq.quantize(
        Function(F.scaled_dot_product_attention), (q, k, v), stated("w8a8"), [(q, k, v)]
    )

    def product(a, b, seen_a):
        (a, step_a), (b, step_b) = activation_steps(a, seen_a), activation_steps(b, b)
        return (a @ b).float() * (step_a * step_b.flatten()[0])

    weights = (product(q, k.mT.contiguous(), q) * 10**-0.5).softmax(-1)
    expected = product(weights, v, (q @ k.mT * 10**-0.5).softmax(-1))
    # A weight at a tie may round the other way, which moves one row a little.
    assert (fast(q, k, v) - expected).abs().median() < 1e-6
    torch.testing.assert_close(fast(q, k, v), expected, rtol=0, atol=0.02)
    assert (fast(q, k, v) - F.scaled_dot_product_attention(q, k, v)).abs().median() > 1e-4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bit_models_are_quantized_in_f32(dtype):
    layer, x = torch.nn.Linear(40, 9).to(dtype), torch.randn(6, 40).to(dtype)
    result = qdq.quantize(layer, x, stated("w8a8-dynamic"))(x)
    expected = reference_linear(layer.float(), x.float()).to(dtype)
    torch.testing.assert_close(result, expected, rtol=0, atol=2 * torch.finfo(dtype).eps)


def test_embedding_has_a_scale_per_row():
    layer, ids = torch.nn.Embedding(50, 19), torch.randint(50, (3, 11))
    codes, scale = weight_codes(layer.weight)
    assert torch.equal(qdq.quantize(layer, ids)(ids), (codes * scale[:, None])[ids])


@pytest.mark.parametrize("isa", EVERY_CPU)
def test_full_range_does_not_saturate(isa, monkeypatch):
    layer = torch.nn.Linear(64, 2, bias=False)
    layer.weight[0], layer.weight[1] = 127.5, -127.5
    x = torch.full((1, 64), 255.0)
    monkeypatch.setenv("QDQ_CPU", isa)
    fast = qdq.quantize(layer, x, stated("w8a8"), [x])
    assert fast(x).tolist() == [[64 * 255 * 127, 64 * 255 * -128]]


def test_zero_and_tiny_rows_keep_a_finite_scale(tmp_path):
    layer = torch.nn.Linear(64, 32, bias=False)
    layer.weight[0], layer.weight[1] = 0, 1e-6
    qdq.quantize(layer, torch.randn(2, 64), stated("w8a8-dynamic")).save(tmp_path / "a")
    weights = load_file(tmp_path / "a/weights.safetensors")
    scale, codes = weights["weight.scale"], weights["weight.codes"]
    assert scale.isfinite().all() and (scale > 0).all()
    assert not codes[0].any()
    assert ((codes * scale - layer.weight).abs() <= scale * 0.5001).all()


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(40, 42)
        self.qkv, self.norm = torch.nn.Linear(42, 126), torch.nn.LayerNorm(42)
        self.up, self.down = torch.nn.Linear(42, 131), torch.nn.Linear(131, 42)

    def forward(self, ids):
        x = self.embed(ids)
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 21)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = self.norm(x + mixed.transpose(1, 2).flatten(2))
        return self.down(F.gelu(self.up(x))).tanh() + x.mean(1, keepdim=True)


@pytest.fixture(scope="module")
def block_artifacts():
    return {}


def compile_block(recipe, folder):
    model, ids = Block(), torch.randint(40, (3, 151))
    fast = qdq.quantize(model, ids, recipe, [ids])
    expected = fast(ids)
    torch.testing.assert_close(expected, model(ids), rtol=0, atol=0.1)
    fast.save(folder / "own")
    # These tiles run on any CPU, with the dot product's portable definition if need be.
    options = "--cpu-tiles=avx512vnni", "-o", folder / "wide"
    tool("quant-compile", folder / "own/model.mlirbc", *options)
    return folder, ids, expected


@pytest.mark.parametrize("isa", EVERY_CPU)
@pytest.mark.parametrize("recipe", ["w8a8", "w8a8-dynamic", None])
def test_every_path_gives_the_same_bits(
    recipe, isa, block_artifacts, tmp_path, monkeypatch, all_libraries
):
    if recipe not in block_artifacts:
        block_artifacts[recipe] = compile_block(recipe, tmp_path)
    folder, ids, expected = block_artifacts[recipe]
    monkeypatch.setenv("QDQ_CPU", isa)
    for name, threads in ("own", "1"), ("own", "5"), ("wide", "3"):
        monkeypatch.setenv("QDQ_NUM_THREADS", threads)
        assert torch.equal(run_artifact(folder / name, {"ids": ids})[0], expected)


def test_calibration_does_not_depend_on_batching_and_skips_infinities():
    model, x = mlp(), torch.randn(12, 24)
    spoiled = torch.zeros(2, 24)
    spoiled[0, 0], spoiled[1, 1] = torch.inf, torch.nan
    layer = model[0]
    whole = qdq.quantize(layer, x, "w8a8", [x])
    pieces = qdq.quantize(layer, x, "w8a8", (each for each in (x[:1], spoiled, x[1:])))
    assert torch.equal(whole(x), pieces(x))


def test_calibration_keeps_no_batch():
    made = []

    def batches():
        for _ in range(20):
            # The loop's variables may still hold the one before.
            assert sum(each() is not None for each in made) <= 1
            batch = torch.randn(4, 24)
            made.append(weakref.ref(batch.untyped_storage()))
            yield batch

    qdq.quantize(mlp(), torch.randn(4, 24), "w8a8", batches())
    assert len(made) == 20


def test_in_place_operations_change_nothing():
    def in_place(first, second, x):
        y = first(x)
        y.relu_()
        y += x
        return second(y)

    layers = {"first": torch.nn.Linear(4, 4), "second": torch.nn.Linear(4, 4)}
    x = torch.randn(6, 4)
    original = x.clone()
    plain = Function(lambda first, second, x: second(first(x).relu() + x), **layers)
    expected = qdq.quantize(plain, x, "w8a8", [x])(x)
    assert torch.equal(qdq.quantize(Function(in_place, **layers), x, "w8a8", [x])(x), expected)
    assert torch.equal(x, original)


def test_tied_weights(tmp_path):
    embed, head = torch.nn.Embedding(100, 16), torch.nn.Linear(16, 100, bias=False)
    head.weight = embed.weight
    model = Function(lambda embed, head, ids: head(embed(ids)), embed=embed, head=head)
    ids = torch.randint(100, (2, 5))
    qdq.quantize(model, ids, "w8a8-dynamic").save(tmp_path / "both")
    stored = load_file(tmp_path / "both/weights.safetensors").values()
    # The factors, the scales and the codes.
    assert sorted(each.nbytes for each in stored) == [64, 400, 1600]

    (tmp_path / "recipe.toml").write_text('[[rule]]\nmodule = "layers.head"\nskip = true\n')
    codes, scale = weight_codes(embed.weight)
    expected = head((codes * scale[:, None])[ids])
    torch.testing.assert_close(qdq.quantize(model, ids, tmp_path / "recipe.toml")(ids), expected)


@pytest.mark.parametrize(
    ("weights", "activations", "tolerance"),
    [
        ('{ format = "uint8", symmetric = false }', '{ format = "int8", symmetric = true }', 0.02),
        ('{ granularity = "tensor" }', '{ format = "int8", range = "dynamic" }', 0.02),
        ('"int4"', '"float"', 0.2),
        ('"float"', '"uint6"', 0.1),
    ],
)
def test_other_integer_schemes(weights, activations, tolerance, tmp_path):
    (tmp_path / "r.toml").write_text(f"weights = {weights}\nactivations = {activations}\n")
    model, x = mlp(), torch.randn(9, 24)
    error = (qdq.quantize(model, x, tmp_path / "r.toml", [x])(x) - model(x)).abs().max()
    assert tolerance / 50 < error < tolerance


def test_quantize_leaves_the_model_alone():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(0.9)).train()
    before, x = copy.deepcopy(model.state_dict()), torch.randn(8, 4)
    fast = qdq.quantize(model, x, "w8a8", [x])
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    expected = model.eval()(x)
    model[0].bias.fill_(99)
    torch.testing.assert_close(fast(x), expected, rtol=0, atol=0.03)


def test_ties_round_before_an_odd_zero_point_is_added(recipe, one_export):
    x, expected = torch.tensor([[-1.5, -0.5, 0.5, 1.5, 2.5]] * 2), [[-2, 0, 0, 2, 2]] * 2
    assert qdq.fake_quant(x, "int8", 1.0, 1).tolist() == expected
    layer = torch.nn.Linear(5, 5, bias=False)
    layer.weight.copy_(torch.eye(5))
    # This range gives a scale of 1, and a zero point of 1.
    seen = torch.tensor([[-129.0] * 5, [126] * 5])
    fast = qdq.quantize(layer, x, recipe('weights = "float"\nactivations = "int8"'), [seen])
    assert fast(x).tolist() == expected
    assert fast.cuda()(x).tolist() == expected


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_gelu_is_as_accurate_as_its_formula_in_f32(device):
    x = torch.cat([torch.linspace(-9, 9, 20001), torch.logspace(-30, 38, 69)])
    x = torch.cat([x, -x])
    fast = qdq.quantize(torch.nn.GELU(), x, None, device=device)
    expected = torch.nn.functional.gelu(x.double())
    assert ((fast(x) - expected).abs() <= 3e-7 * x.abs()).all()
    assert (fast(x)[x < -6] == 0).all()
    ends = fast(torch.tensor([torch.inf, -torch.inf, torch.nan]))
    assert ends[0] == torch.inf and ends[1:].isnan().all()
