"""ONNX Runtime runs what export_onnx writes, and agrees with the prepared model."""

import collections
import copy

import accelerate
import onnx
import onnxruntime
import pytest
import torch
import transformers
from helpers import Attention, Function, mlp, stated, train
from torch import nn

import qdq


def prepare(model, x, recipe="w8a8"):
    qdq.calibrate(qdq.prepare(model.eval(), x, recipe), [x])
    return model


class Exported:
    def __init__(self, model, example, folder):
        path = folder / "model.onnx"
        qdq.export_onnx(model, example, path)
        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path).graph
        self.session = onnxruntime.InferenceSession(path)
        # A second session, only to list the kernels.
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(folder / "optimized.onnx")
        options.log_severity_level = 3
        onnxruntime.InferenceSession(path, options)
        nodes = onnx.load(options.optimized_model_filepath).graph.node
        self.kernels = collections.Counter(node.op_type for node in nodes)
        self.check_decoders()

    def check_decoders(self):
        """What makes the file safe on other machines than this one."""
        stored = {each.name: onnx.numpy_helper.to_array(each) for each in self.graph.initializer}
        code_types = {}
        for node in self.graph.node:
            if node.op_type == "DequantizeLinear":
                assert (stored[node.input[1]] > 0).all()
                code_types[node.output[0]] = stored[node.input[2]].dtype.name
            elif node.op_type in ("Conv", "Gemm", "MatMul") and node.input[0] in code_types:
                # Without VNNI, products with signed bytes saturate.
                assert "int8" not in [code_types[each] for each in node.input[:2]]

    def __call__(self, x):
        feed = {self.session.get_inputs()[0].name: x.numpy()}
        return torch.from_numpy(self.session.run(["output0"], feed)[0])

    def count_integer_products(self):
        return sum(self.kernels[k] for k in ("MatMulIntegerToFloat", "QGemm", "QLinearMatMul"))


def assert_agrees(exported, model, x, tolerance=2e-3):
    """A tie may round the other way, which moves a few outputs by a step."""
    expected = model(x)
    assert (exported(x) - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize("shape", [(6, 24), (2, 6, 24)])
def test_linear_layers_run_as_int8(shape, tmp_path):
    x = torch.randn(shape)
    model = prepare(mlp(), x)
    exported = Exported(model, x, tmp_path)
    assert exported.count_integer_products() == 2
    assert not exported.kernels.keys() & {"Gemm", "MatMul", "FusedGemm", "FusedMatMul"}
    assert [each.name for each in exported.graph.input] == ["input"]
    matrices = [each.data_type for each in exported.graph.initializer if len(each.dims) == 2]
    assert matrices == [onnx.TensorProto.UINT8] * 2
    for rows in 1, 6, 9:
        assert_agrees(exported, model, torch.randn(rows, *shape[1:]))


@pytest.mark.parametrize("is_stated", [False, True])
def test_attention_and_embedding(is_stated, tmp_path):
    ids = torch.randint(30, (2, 5))
    model = prepare(
        torch.nn.Sequential(torch.nn.Embedding(30, 8), Attention()),
        ids,
        stated("w8a8") if is_stated else "w8a8",
    )
    exported = Exported(model, ids, tmp_path)
    if is_stated:
        assert exported.count_integer_products() == 6
    assert_agrees(exported, model, torch.randint(30, (3, 7)))


@pytest.mark.trains
def test_convolutions_with_batch_norm_run_as_int8(tmp_path):
    x = torch.randn(8, 3, 10, 10)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 8, 3, groups=2, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(8 * 6 * 6, 4)),
    )
    nn.init.uniform_(model[1].weight, 0.5, 1).data[::2] *= -1
    train(qdq.prepare(model, x), [x] * 3).eval()
    exported = Exported(model, x, tmp_path)
    assert exported.kernels["QLinearConv"] == 2
    assert_agrees(exported, model, x, tolerance=1e-2)


@pytest.mark.parametrize(
    ("preset", "stored"),
    [("w8a8-dynamic", "INT8"), ("w8a16", "INT8"), ("w4a16", "INT4"), ("fp8", "FLOAT8E4M3FN")],
)
def test_presets(preset, stored, tmp_path):
    x = torch.randn(2, 3, 288)
    model = prepare(mlp(features=288), x, preset)
    exported = Exported(model, x, tmp_path)
    largest = max(exported.graph.initializer, key=lambda each: each.ByteSize())
    assert onnx.TensorProto.DataType.Name(largest.data_type) == stored
    assert_agrees(exported, model, x, tolerance=1e-5)


def test_groups_of_a_convolution_in_f16(tmp_path):
    x = torch.randn(2, 40, 5, 5).half()
    model = prepare(torch.nn.Conv2d(40, 4, 3).half(), x, "w4a16")
    assert_agrees(Exported(model, x, tmp_path), model, x)


def write_formats(recipe, weights, activations):
    return recipe(f'base = "w8a8"\nweights = {weights}\nactivations = {activations}')


@pytest.mark.parametrize(
    ("weights", "activations", "integer_products"),
    [
        ('"int8"', '{ format = "int8", symmetric = true }', 1),
        ('"int8"', '"uint4"', 1),
        ('"fp8_e4m3"', '"fp8_e4m3"', 0),
        ('{ format = "int8", group_size = 16 }', '"uint8"', 0),
        ('"float"', '"uint8"', 0),
    ],
)
def test_no_pattern_is_misread(weights, activations, integer_products, recipe, tmp_path):
    """A runtime drops activation functions before quantizers, and moves those across pools."""
    x = torch.randn(4, 3, 12, 12)
    model = nn.Sequential(
        *(nn.Conv2d(3, 20, 3, bias=False), nn.ReLU()),
        *(nn.Conv2d(20, 8, 1, bias=False), nn.ReLU6()),
        *(nn.Conv2d(8, 8, 1, bias=False), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 4, 1, bias=False), nn.Flatten(), nn.Linear(100, 9)),
    )
    exported = Exported(prepare(model, x, write_formats(recipe, weights, activations)), x, tmp_path)
    assert exported.count_integer_products() == integer_products
    assert_agrees(exported, model, 2 * x)


def test_a_bias_that_no_integer_sum_holds(tmp_path):
    x = torch.randn(4, 3, 6, 6) / 100
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1))
    model[0].weight[0], model[0].bias[0] = 0, 1
    assert_agrees(Exported(prepare(model, x, stated("w8a8")), x, tmp_path), model, x)


def test_batch_norm_folds_into_no_negative_scale_and_no_other_axis(tmp_path):
    x = torch.randn(2, 4, 12, 12)
    model = nn.Sequential(
        nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 1, 9), nn.BatchNorm2d(1)
    )
    model[1].weight[0] = -2
    assert_agrees(Exported(prepare(model, x, "w4a16"), x, tmp_path), model, x, tolerance=1e-5)


@pytest.mark.parametrize("order", ["after", "before", "unwrapped"])
def test_accelerate_in_bf16(order, tmp_path, request):
    request.addfinalizer(lambda: accelerate.state.AcceleratorState._reset_state(True))
    accelerator = accelerate.Accelerator(mixed_precision="bf16", cpu=True)
    x, model = torch.randn(6, 24), mlp()
    plain = prepare(copy.deepcopy(model), x)
    if order == "before":
        model = prepare(accelerator.prepare(model), x)
    else:
        model = accelerator.prepare(prepare(model, x))
    if order == "unwrapped":
        model = accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    plain.load_state_dict(model.state_dict())
    before = model(x)
    exported = Exported(model, {"input": x}, tmp_path)
    assert [each.name for each in exported.graph.input] == ["input"]
    assert_agrees(exported, plain, x)
    assert model(x).equal(before)


def test_quantizers_in_a_region_and_inputs_in_kwargs(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(24, 5)

        def forward(self, **kwargs):
            with torch.autocast("cpu", enabled=False):
                return self.fc(kwargs["x"])

    example = {"x": torch.randn(6, 24)}
    model = prepare(Model(), example)
    assert_agrees(Exported(model, example, tmp_path), lambda x: model(x=x), example["x"])


@pytest.mark.parametrize("format", ["nf4", "mxfp4", "int3"])
def test_a_format_that_onnx_lacks(format, recipe, tmp_path):
    x, path = torch.randn(2, 24), tmp_path / "model.onnx"
    model = prepare(mlp(), x, recipe(f'base = "w8a16"\n[weights]\nformat = "{format}"'))
    path.write_text("older")
    with pytest.raises(qdq.QDQError, match=f"in '0.*lacks the format '{format}'"):
        qdq.export_onnx(model, x, path)
    assert path.read_text() == "older"


def test_refusals(tmp_path):
    x, path = torch.randn(2, 24), tmp_path / "model.onnx"
    with pytest.raises(qdq.QDQError, match=r"call qdq\.prepare first"):
        qdq.export_onnx(mlp(), x, path)
    with pytest.raises(qdq.QDQError, match="has seen no data"):
        qdq.export_onnx(qdq.prepare(mlp(), x), x, path)
    with pytest.raises(qdq.QDQError, match=r"cannot write .*No such file"):
        qdq.export_onnx(prepare(mlp(), x), x, tmp_path / "missing/model.onnx")
    with pytest.raises(qdq.QDQError, match=r"torch\.onnx cannot export"):
        model = prepare(Function(lambda fc, x: fc(x).digamma(), fc=mlp()), x)
        qdq.export_onnx(model, x, path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("is_plain", "same", "other"),
    [
        (lambda n: n < 10, [1, 9], [10, 25]),
        (lambda n: n > 3, [4, 50], [1, 2, 3]),
        (lambda n: n != 1, [2, 50], [1]),
        (lambda n: n % 3 == 0, [3, 9], [1, 7]),
        (lambda n: n // 4 == 1, [4, 7], [3, 8]),
        (lambda n: torch.sym_int(n * 0.3) >= 1, [4, 50], [1, 3]),
    ],
)
def test_the_other_side_of_a_branch_on_a_size_fails(is_plain, same, other, tmp_path):
    model = Function(lambda fc, x: fc(x) if is_plain(x.size(0)) else -fc(x), fc=mlp())
    x = torch.randn(6, 24)
    exported = Exported(prepare(model, x), x, tmp_path)
    for size in same:
        assert_agrees(exported, model, torch.randn(size, 24))
    for size in other:
        with pytest.raises(Exception, match=r"the model needs .*\.size\(0\)"):
            exported(torch.randn(size, 24))


def test_sizes_that_the_model_took_to_be_equal_are_checked(tmp_path):
    def forward(fc, x, y):
        return fc(x) + (y if x.size(0) == y.size(0) else 0)

    x, y = torch.randn(6, 24), torch.randn(6, 1)
    model = prepare(Function(forward, fc=mlp()), (x, y))
    session = Exported(model, (x, y), tmp_path).session
    first, second = (each.name for each in session.get_inputs())
    (actual,) = session.run(None, {first: x[:1].numpy(), second: y[:1].numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), model(x[:1], y[:1]), atol=1e-2, rtol=0)
    with pytest.raises(Exception, match="the model needs"):
        session.run(None, {first: x.numpy(), second: y[:1].numpy()})


def test_a_size_of_1_passes_where_it_only_changes_a_layout(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=32, intermediate_size=64, num_hidden_layers=1,
        num_attention_heads=2, num_key_value_heads=1, use_cache=False,
    )  # fmt: skip
    llama, ids = transformers.LlamaForCausalLM(config), torch.randint(50, (2, 9))
    model = prepare(Function(lambda llama, x: llama(x).logits, llama=llama), ids, "w8a16")
    exported = Exported(model, ids, tmp_path)
    for x in ids[:1], ids[:, :1], ids[:1, :1]:
        assert_agrees(exported, model, x)
