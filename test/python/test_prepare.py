"""Where `qdq.prepare` puts quantizers, what they compute, and what `qdq.convert` makes of them."""

import copy
import inspect
import subprocess
import sys
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import (
    LONG_SUITE,
    Attention,
    Function,
    assert_same,
    copy_state,
    get_gradients,
    mlp,
    relative_error,
    stated,
    train,
)
from torch import nn

import qdq

pytestmark = pytest.mark.trains


def round_by(quantizer, x):
    """PyTorch's fake quantization, with the parameters of one of ours."""
    scale, zero = quantizer.scale, quantizer.zero_point
    if len(scale) > 1:
        return torch.fake_quantize_per_channel_affine(x, scale, zero, 0, -128, 127)
    return torch.fake_quantize_per_tensor_affine(x, scale, zero, 0, 255)


def assert_converts(model, x, **options):
    """But for a few codes that float rounding moves."""
    fast = qdq.convert(model, x, **options)
    assert fast.fallbacks == []
    expected = model.eval()(x)
    assert (fast(x) - expected).abs().mean() < 1e-3 * expected.abs().mean()
    return fast


def test_a_step_is_that_of_quantizers_placed_by_hand():
    plain, x = Attention(), torch.randn(3, 5, 8)
    model = qdq.prepare(copy.deepcopy(plain), x, stated("w8a8"))
    model(x).square().sum().backward()
    sites = qdq.quantizers(model)
    assert len(sites) == 10

    def linear(name, x):
        layer = getattr(plain, name)
        return F.linear(x, round_by(sites[f"{name}.linear0.weight"], layer.weight), layer.bias)

    def operand(name, x):
        return round_by(sites[name], x)

    q, k, v = (linear(name, operand("q.linear0.input", x)) for name in "qkv")
    scores = operand("matmul0.lhs", q) * 8**-0.5 @ operand("matmul0.rhs", k).mT
    mixed = operand("matmul1.lhs", scores.softmax(-1)) @ operand("matmul1.rhs", v)
    linear("out", operand("out.linear0.input", mixed)).square().sum().backward()
    torch.testing.assert_close(get_gradients(model), get_gradients(plain))
    assert (sites["q.linear0.input"].min, sites["q.linear0.input"].max) == (x.min(), x.max())


def test_a_shared_input_is_observed_once():
    x = torch.randn(3, 5, 8)
    model = train(qdq.prepare(Attention(), x, stated("w8a8")), [x, x * 3])
    torch.testing.assert_close(qdq.quantizers(model)["q.linear0.input"].max[0], x.max() * 1.02)


def test_a_reader_without_gradients_takes_none_from_the_next():
    def function(first, second, x):
        with torch.no_grad():
            fixed = first(x)
        return fixed + second(x)

    x = torch.randn(3, 8, requires_grad=True)
    model = qdq.prepare(Function(function, first=nn.Linear(8, 8), second=nn.Linear(8, 8)), x)
    model(x).sum().backward()
    expected = model.layers.second.weight.sum(0).expand(3, 8)
    torch.testing.assert_close(x.grad, expected, rtol=0, atol=0.01)


@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic"])
def test_calibrating_and_converting_is_quantizing(preset):
    plain, batches = Attention(16).eval(), list(torch.randn(3, 4, 9, 16))
    model = qdq.prepare(copy.deepcopy(plain), batches[0], stated(preset))
    qdq.calibrate(model, batches)
    fast, direct = (
        assert_converts(model, batches[0]),
        qdq.quantize(plain, batches[0], stated(preset), batches),
    )
    x = torch.randn(5, 3, 16)
    torch.testing.assert_close(fast(x), direct(x))
    assert "qdq.dequantize" not in fast.mlir()


@pytest.mark.parametrize("preset", ["w8a8", "w8a8-dynamic", "w4a8"])
def test_a_preset_trains_attention_s_layers_rotated(preset):
    plain, x = Attention(64), torch.randn(4, 9, 64)
    model = qdq.prepare(copy.deepcopy(plain), x, preset)
    for each in (model, plain):
        each(x).square().sum().backward()
    limit = 0.25 if preset == "w4a8" else 0.02
    assert 0 < relative_error(model(x).detach(), plain(x).detach()) < limit
    # The greatest weight of a row may be clipped, and then gets no gradient.
    assert relative_error(model.v.weight.grad, plain.v.weight.grad) < limit + 0.1
    # Called on its own, a quantizer rotates back.
    rounded = qdq.quantizers(model)["v.linear0.weight"](plain.v.weight)
    assert 0 < relative_error(rounded.detach(), plain.v.weight.detach()) < limit
    fast = assert_converts(model, x)
    assert "qdq.rotate" in fast.mlir() and fast.fallbacks == []


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast(dtype):
    plain, x = mlp(8, 8, 2).train(), torch.randn(16, 8)
    model = qdq.prepare(copy.deepcopy(plain), x)
    with torch.autocast("cpu", dtype):
        y, expected = model(x), plain(x)
    torch.testing.assert_close(y, expected, rtol=0, atol=0.03)
    y.sum().backward()
    assert all(each.isfinite().all() and each.any() for each in get_gradients(model).values())
    assert {each.scale.dtype for each in qdq.quantizers(model).values()} == {torch.float32}
    torch.testing.assert_close(qdq.convert(model, x, autocast=dtype)(x), y, rtol=0, atol=0.02)


def test_a_16_bit_model_converts():
    x = torch.randn(3, 5, 8).bfloat16()
    model = train(qdq.prepare(Attention().bfloat16(), x), [x]).eval()
    torch.testing.assert_close(qdq.convert(model, x)(x), model(x), rtol=0, atol=0.02)


def test_zero_range():
    layer, x = nn.Linear(64, 32).half(), torch.randn(4, 64).half()
    with torch.no_grad():
        layer.weight[0], layer.weight[1] = 0, 1e-6
    assert qdq.prepare(layer, x)(x).isfinite().all()
    quantizer = qdq.quantizers(layer)["linear0.weight"]
    assert (quantizer.scale > 0).all()
    assert quantizer.scale.isfinite().all()
    rounded = quantizer(layer.weight)
    assert not rounded[0].any()
    assert (rounded[1].float() - layer.weight[1].float()).abs().max() <= quantizer.scale[1]


def build_tied():
    table, head = nn.Embedding(100, 16), nn.Linear(16, 100, bias=False)
    head.weight = table.weight
    return Function(lambda table, head, ids: head(table(ids)), table=table, head=head)


def test_tied_weights_stay_one():
    ids = torch.randint(100, (4, 7))
    model = qdq.prepare(build_tied(), ids)
    weight = model.layers.table.weight
    assert list(model.parameters()) == [weight]
    model(ids).sum().backward()
    table, hidden = qdq.quantizers(model).values()
    rounded = round_by(table, weight)
    (expected,) = torch.autograd.grad(
        F.linear(round_by(hidden, rounded[ids]), rounded).sum(), weight
    )
    torch.testing.assert_close(weight.grad, expected)
    text = assert_converts(model, ids).mlir()
    assert sum("qdq.global" in line and "100x16x" in line for line in text.splitlines()) == 1


def test_a_skipped_head_keeps_the_float_weight(recipe):
    ids = torch.randint(100, (4, 7))
    model = qdq.prepare(build_tied(), ids, recipe('[[rule]]\nop = "linear"\nskip = true'))
    y, weight = model(ids), model.layers.table.weight
    (table,) = qdq.quantizers(model).values()
    assert_same(y, F.linear(round_by(table, weight)[ids], weight))
    torch.testing.assert_close(qdq.convert(model, ids)(ids), y)


def test_in_place_operations():
    def in_place(first, second, x):
        y = first(x)
        y.relu_()
        y += x
        return second(y)

    def build(function):
        torch.manual_seed(1)
        layers = {name: nn.Conv2d(4, 4, 3, padding=1) for name in ("first", "second")}
        return qdq.prepare(Function(function, **layers), x)

    x = torch.randn(2, 4, 6, 6)
    before = x.clone()
    models = build(in_place), build(lambda first, second, x: second(first(x).relu() + x))
    assert_same(*(model(x) for model in models))
    assert_same(*(copy_state(model) for model in models))
    assert_same(*(qdq.convert(model, x)(x) for model in models))
    assert_same(x, before)
    for model in models:
        model(x).sum().backward()
    assert_same(*(get_gradients(model) for model in models))


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention(need_weights):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), torch.randn(3, 5, 8)
    model = Function(lambda layer, x: layer(x, x, x, need_weights=need_weights)[0], layer=layer)
    expected = model(x)
    train(qdq.prepare(model, x), [x], torch.optim.SGD(model.parameters(), 0))
    assert len(qdq.quantizers(model)) == 4
    # Without gradients, PyTorch would take its fused path.
    with torch.no_grad():
        assert 0 < (model.eval()(x) - expected).abs().max() < 0.03
    assert_converts(model, x)


@pytest.mark.parametrize("mask", ["causal", "bool", "float"])
def test_attention_follows_pytorch(mask):
    allowed = torch.rand(5, 5) < 0.6
    allowed[2] = False
    options = {
        "causal": {"is_causal": True, "scale": 0.7},
        "bool": {"attn_mask": allowed},
        "float": {"attn_mask": torch.randn(5, 5)},
    }[mask]

    def attend(x):
        return F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True, **options)

    x = torch.randn(2, 4, 5, 8)
    assert 0 < (qdq.prepare(Function(attend), x, stated("w8a8"))(x) - attend(x)).abs().max() < 0.06


@pytest.mark.parametrize(
    "config",
    [
        transformers.GPT2Config(
            n_layer=1, n_head=2, n_embd=16, vocab_size=50, eos_token_id=0, bos_token_id=0
        ),
        transformers.LlamaConfig(
            vocab_size=50,
            hidden_size=16,
            intermediate_size=24,
            num_hidden_layers=1,
            num_attention_heads=4,
            num_key_value_heads=2,
        ),
    ],
    ids=["gpt2", "llama"],
)
@LONG_SUITE
def test_a_language_model_stays_itself(config, tmp_path):
    model, ids = transformers.AutoModelForCausalLM.from_config(config), torch.randint(3, 50, (2, 6))
    kind, keys, signature = type(model), list(model.state_dict()), inspect.signature(model.forward)
    assert qdq.prepare(model, ids) is model
    assert (type(model), inspect.signature(model.forward)) == (kind, signature)
    assert [key for key in model.state_dict() if ".qdq." not in key] == keys
    assert not any(name.endswith(("lhs", "rhs")) for name in qdq.quantizers(model))
    model(ids, labels=ids).loss.backward()

    state = copy_state(model.eval())
    text = model.generate(ids, max_new_tokens=4, min_new_tokens=4, do_sample=False, pad_token_id=0)
    assert_same(text[:, 6:], model(text).logits[:, 5:-1].argmax(-1))
    assert_same(copy_state(model), state)
    torch.testing.assert_close(
        qdq.convert(model, ids)(text).logits, model(text).logits, rtol=0, atol=0.01
    )
    model.save_pretrained(tmp_path)


def test_direct_calls_are_quantized():
    x = torch.randn(3, 5, 8)
    model = train(qdq.prepare(Attention(), x), [x]).eval()
    assert_same(model.forward(x), model(x))
    assert_same(model.out(model.attend(x)), model(x))


def test_a_module_that_runs_again_shares_its_quantizers():
    def repeat(cell, x):
        for _ in range(repeats):
            x = cell(x)
        return x

    repeats, x = 2, torch.randn(4, 8)
    model = qdq.prepare(Function(repeat, cell=nn.Linear(8, 8)), x)
    repeats = 3
    train(model, [x]).eval()
    cell = model.layers.cell
    assert len(qdq.quantizers(model)) == 2
    assert_same(model(x), cell(cell(cell(x))))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.in_training, self.rare = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x, rare=False, squares=1):
        x = self.in_training(x) if self.training else x
        for _ in range(squares):
            x = x @ x
        return self.rare(x) if rare else self.main(x)


def test_calls_that_were_not_foreseen():
    x = torch.randn(8, 8)
    model = qdq.prepare(Branches(), x, stated("w8a8"))
    assert "in_training.linear0.weight" in qdq.quantizers(model)
    with pytest.warns(qdq.QDQWarning, match="call 'rare.linear0', so it stays in float"):
        model(x, rare=True)
    with pytest.warns(qdq.QDQWarning, match="call 'matmul1', so it stays in float"):
        model(x, squares=2)
    assert model(x).shape == (8, 8)


@pytest.mark.parametrize(
    ("product", "message"),
    [
        (lambda x: F.bilinear(x, x, x.expand(4, 4, 4)), "stay in float: bilinear"),
        (lambda x: torch.ops.aten.mm(x, x), "training cannot reach a matmul"),
    ],
)
def test_products_out_of_reach_are_named(product, message):
    with pytest.warns(qdq.QDQWarning, match=message):
        qdq.prepare(
            Function(lambda fc, x: product(fc(x)), fc=nn.Linear(4, 4)),
            torch.ones(4, 4),
            stated("w8a8"),
        )


def test_a_container_gets_no_new_item():
    class Squared(nn.Sequential):
        def forward(self, x):
            return super().forward(x @ x)

    x = torch.randn(4, 4)
    model = train(qdq.prepare(Squared(nn.Linear(4, 4)), x, stated("w8a8")), [x])
    assert len(model) == 1
    assert all(each.has_range for each in qdq.quantizers(model).values())


def test_the_quantized_weight_is_not_kept_for_the_backward_pass():
    x, kept = torch.randn(4, 24, requires_grad=True), []
    model = qdq.prepare(mlp().train(), x)
    quantizer = qdq.quantizers(model)["0.linear0.weight"]
    quantizer.register_forward_hook(lambda _, __, y: kept.append(weakref.ref(y.untyped_storage())))
    y = model(x)
    assert kept[0]() is None
    y.sum().backward()
    assert x.grad.any()


def test_a_prepared_model_under_torch_compile():
    x = torch.randn(3, 5, 8)
    eager = qdq.prepare(Attention(), x)
    model = copy.deepcopy(eager)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for each in (eager, compiled):
        train(each, [x, x * 2]).eval()
    torch.testing.assert_close(copy_state(model), copy_state(eager))
    torch.testing.assert_close(compiled(x), eager(x))
    assert_converts(compiled, x)


@pytest.mark.parametrize("preset", ["w8a8", stated("w8a8")], ids=["chosen", "stated"])
def test_bert_compiles_as_one_graph(preset):
    config = transformers.DistilBertConfig(dim=24, hidden_dim=8, vocab_size=50, n_layers=1)
    ids = torch.randint(50, (2, 6))
    model = qdq.prepare(transformers.DistilBertModel(config), ids, preset)
    torch.compile(model, fullgraph=True, backend="aot_eager")(ids)[0].sum().backward()
    assert all(
        each.has_range or each.scheme.is_dynamic for each in qdq.quantizers(model.eval()).values()
    )
    assert model.embeddings.word_embeddings.weight.grad[ids].any()


def test_importing_qdq_does_not_import_the_slow_parts_of_pytorch():
    code = "import qdq, sys; sys.exit('torch._dynamo' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_refusal_leaves_the_model_as_it_was(recipe):
    model, x = mlp(), torch.randn(2, 24)
    before = [set(vars(module)) for module in model.modules()]
    with pytest.raises(qdq.QDQError, match="quantizes nothing"):
        qdq.prepare(model, x, recipe("[[rule]]\nskip = true"))
    with pytest.raises(qdq.QDQError, match="neither a preset"):
        qdq.prepare(model, x, "w9a9")
    with pytest.raises(qdq.QDQError, match="cannot export"):
        qdq.prepare(model, x.T)
    assert [set(vars(module)) for module in model.modules()] == before


def test_steps_out_of_order():
    model, x = mlp(), torch.randn(2, 24)
    with pytest.raises(qdq.QDQError, match=r"call qdq\.prepare first"):
        qdq.calibrate(model, [x])
    with pytest.raises(qdq.QDQError, match="before it is wrapped in DataParallel"):
        qdq.prepare(nn.DataParallel(model), x)
    qdq.prepare(model, x)
    for call, message in [
        (lambda: qdq.prepare(model, x), "prepared already"),
        (lambda: qdq.quantize(model, x), r"qdq\.convert compiles it"),
        (lambda: qdq.convert(model, x), r"'0\.linear0\.input' has seen no data, 2 in all"),
        (lambda: qdq.calibrate(model, []), "no batches"),
        (lambda: qdq.calibrate(model, x), "iterable of batches"),
        (lambda: qdq.set_epoch(model, float("nan")), "0 or more"),
        (lambda: model.double()(x.double()), r"'0\.linear0\.input'.*float64"),
    ]:
        with pytest.raises(qdq.QDQError, match=message):
            call()
