"""Each target's microkernels, on any CPU by their portable definitions, and on Arm under QEMU."""

import functools
import platform

import pytest
import torch
import transformers
from helpers import HOST_CPUS, ROOT, Function, assert_same, mlp, run_artifact, stated, tool
from torch import nn

import qdq
from qdq import _native

TILES = ["avx2", "avxvnni", "avx512vnni", "amx", "neon", "dotprod", "i8mm"]
ON_ARM = [
    pytest.param(each, marks=pytest.mark.arm_suite) for each in ("cortex-a72", "neoverse-n1", "max")
]
# Every height of tile, both ways with the excess, and several blocks.
ROWS = 1, 2, 7, 8, 12, 47, 301


def compile_for(target, folder):
    """Return a function that runs the model in `folder` with tiles or on a QEMU CPU."""
    option = f"--cpu-tiles={target}" if target in TILES else "--target=cpu:aarch64"
    artifact = folder / option.strip("-")
    if not artifact.exists():
        tool("quant-compile", folder / "own/model.mlirbc", option, "-o", artifact)
    if target in TILES:
        return functools.partial(run_artifact, artifact)
    emulator = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", target
    runner = *emulator, ROOT / "build/aarch64/bin/quant-run"
    return functools.partial(run_artifact, artifact, runner=runner)


def make_codes(columns, depth):
    """Bell-shaped codes, uniform ones, and columns at the very ends. Each has the scale 1."""
    codes = (torch.randn(columns, depth) * 36).round().clamp(-127, 127)
    codes[::3] = torch.randint(-127, 128, codes[::3].shape)
    codes[1], codes[2], codes[4, ::2] = 127, -128, -128
    codes[:, 0] = -128
    return codes


@pytest.fixture(scope="module")
def extremes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extremes")
    torch.manual_seed(0)
    shapes = {19: 70, 139: 129, 200: 24, 256: 129, 715: 100, 1024: 129}
    codes = {f"of{depth}": make_codes(columns, depth) for depth, columns in shapes.items()}
    layers = {name: nn.Linear(*each.T.shape, bias=False) for name, each in codes.items()}
    for name, layer in layers.items():
        layer.weight.data = codes[name].clamp(min=-127.5)

    def multiply(*args):
        return [layer(args[-1][:, : layer.in_features]) for layer in args[:-1]]

    x = torch.randint(256, (max(ROWS), max(shapes))).float()
    x[0], x[5], x[6] = 255, 255, 0
    qdq.quantize(Function(multiply, **layers), x, stated("w8a8"), [x]).save(folder / "own")
    exact = [x[:, : each.size(1)].double() @ each.double().T for each in codes.values()]
    return folder, x, [each.float() for each in exact]


@pytest.mark.parametrize("target", TILES + ON_ARM)
def test_sums_are_exact_at_the_ends_of_the_range(extremes, target, monkeypatch):
    folder, x, expected = extremes
    run = compile_for(target, folder)
    for rows, threads in *((rows, 1) for rows in ROWS), (47, 3), (301, 64), (1, 64):
        monkeypatch.setenv("QDQ_NUM_THREADS", str(threads))
        assert_same(run({"args_0": x[:rows]}), [each[:rows] for each in expected])


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Convolutions of codes with the scale 1, whose padding is the zero point 100."""
    folder = tmp_path_factory.mktemp("windows")
    torch.manual_seed(0)
    layers = {
        "same": nn.Conv2d(72, 70, 3, padding=1, bias=False),
        "strided": nn.Conv2d(72, 64, (5, 2), stride=(2, 3), padding=(3, 0), bias=False),
        "dilated": nn.Conv2d(72, 130, 3, dilation=2, bias=False),
        "sparse": nn.Conv2d(72, 64, 1, stride=2, bias=False),
        "wide": nn.Conv2d(72, 64, (4, 7), padding=(0, 3), bias=False),
    }
    for layer in layers.values():
        layer.weight.data = make_codes(*layer.weight.flatten(1).shape).view_as(layer.weight)
    x = torch.randint(-100, 156, (3, 72, 9, 11)).float()
    model = Function(lambda *args: [layer(args[-1]) for layer in args[:-1]], **layers)
    exact = [each.float() for each in model.double()(x.double())]
    for layer in model.float().layers.values():
        layer.weight.data.clamp_(min=-127.5)
    qdq.quantize(model, x, stated("w8a8"), [x]).save(folder / "own")
    return folder, x, exact


@pytest.mark.parametrize("target", ["avxvnni", "avx512vnni", "amx", *ON_ARM])
def test_windows_that_are_read_in_place(windows, target, monkeypatch):
    folder, x, expected = windows
    run = compile_for(target, folder)
    for count, threads in (3, 1), (1, 2), (2, 64):
        monkeypatch.setenv("QDQ_NUM_THREADS", str(threads))
        assert_same(run({"args_0": x[:count]}), [each[:count] for each in expected])


@pytest.mark.parametrize("tile", ["m = 4, n = 64", "m = 8, n = 64", "m = 6, n = 32"])
def test_an_epilogue_overlaps_a_tile_that_is_set_by_hand(windows, tile, tmp_path):
    folder, x, expected = windows
    text = tool("quant-opt", folder / "own/model.mlirbc", "--qdq-to-cpu-kernels")
    assert "overlap_parts = 24" in text
    (tmp_path / "tuned.mlir").write_text(text.replace("m = 6, n = 64", tile))
    options = "--cpu-tiles=avx512vnni", "--weights", folder / "own/weights.safetensors"
    tool("quant-compile", tmp_path / "tuned.mlir", *options, "-o", tmp_path / "tuned")
    assert_same(run_artifact(tmp_path / "tuned", {"args_0": x}), expected)


def build_llama():
    sizes = {"hidden_size": 128, "intermediate_size": 200, "num_attention_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=1, vocab_size=90, use_cache=False, **sizes)
    model = transformers.LlamaModel(config).eval()
    return Function(lambda inner, ids: inner(ids)[0], inner=model), torch.randint(90, (3, 21))


def build_convolutions():
    layers = [nn.Conv2d(3, 24, 7, 2, 3), nn.ReLU(), nn.Conv2d(24, 64, 3, padding=1), nn.SiLU()]
    layers += [nn.Conv2d(64, 64, 3, groups=64), nn.Conv2d(64, 40, 3), nn.MaxPool2d(2)]
    model = Function(lambda inner, x: inner(x), inner=nn.Sequential(*layers))
    return model, torch.randn(3, 3, 22, 22)


def build_groups():
    model = Function(lambda inner, x: inner(x), inner=nn.Linear(1032, 134))
    return model, torch.randn(23, 1032) + 1


MODELS = {
    "llama": (build_llama, "w8a8"),
    "integer attention": (build_llama, stated("w8a8")),
    "convolutions": (build_convolutions, stated("w8a8")),
    "short groups": (build_groups, "w4a8"),
    "long groups": (build_groups, stated("w4a8")),
    "llama in bf16": (lambda: (build_llama()[0].bfloat16(), build_llama()[1]), "w8a8"),
} | {name: (build_llama, name) for name in ("w4a16", "w4a8", "w8a16", "nf4", "fp8", "mxfp4")}
# The others have no integer kernels of their own, or only repeat these.
ON_TILES = [("integer attention", each) for each in ("neon", "dotprod")] + [
    (name, each)
    for name in ("convolutions", "short groups", "long groups")
    for each in ("amx", "neon", "i8mm")
]


@pytest.fixture(scope="module")
def compile_model(tmp_path_factory):
    @functools.cache
    def compile_model(name):
        (build, recipe), folder = MODELS[name], tmp_path_factory.mktemp("model")
        model, x = build()
        fast = qdq.quantize(model, x, recipe, [x])
        fast.save(folder / "own")
        return folder, fast, x

    return compile_model


@pytest.mark.parametrize(
    ("name", "target"),
    ON_TILES
    + [pytest.param(name, *each.values, marks=each.marks) for name in MODELS for each in ON_ARM],
)
def test_a_model_has_the_bits_of_this_cpu(compile_model, name, target, monkeypatch):
    folder, fast, x = compile_model(name)
    run = compile_for(target, folder)
    for part, threads in (x, "1"), (x[:1], "2"), (x[:1], "64"), (x, "64"):
        monkeypatch.setenv("QDQ_NUM_THREADS", threads)
        assert_same(run({"args_0": part}), [fast(part)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_skips_only_what_no_query_sees(dtype):
    def attend(x, mask):
        return nn.functional.scaled_dot_product_attention(x[0], x[1], x[2], mask)

    x, places = torch.randn(3, 2, 150, 16).to(dtype), torch.arange(150)
    causal = places[:, None] >= places
    fast = qdq.quantize(Function(attend), (x, causal), None)
    lone = torch.zeros_like(causal)
    lone[::7, 3], lone[30, 149], lone[60, 64], lone[90, 127] = True, True, True, True
    for mask in causal, causal.T, causal & (places < 70), lone, ~lone:
        expected = attend(x.double(), mask)
        tolerance = 4 * torch.finfo(dtype).eps + 1e-6
        torch.testing.assert_close(fast(x, mask).double(), expected, rtol=tolerance, atol=tolerance)
    # A value that is never read shows that.
    x[2, :, 149] = torch.nan
    assert fast(x, causal).isnan().any(2).all(0).tolist() == [False] * 144 + [True] * 6


def test_tiles_of_bf16_round_each_row_alike(tmp_path):
    layer, x = nn.Linear(192, 70).bfloat16(), torch.randn(47, 192).bfloat16()
    qdq.quantize(layer, x, None).save(tmp_path / "own")
    run = compile_for("amx", tmp_path)
    (result,), exact = run({"input": x}), layer.double()(x.double())
    torch.testing.assert_close(result.double(), exact, rtol=2**-8, atol=1e-5)
    assert_same(run({"input": x[40:41]}), [result[40:41]])


FAILING_CHECK = """
func.func @qdq_check_itself() {
  %no = arith.constant false
  cf.assert %no, "wrong"
  return
}
"""


@pytest.mark.skipif(len(HOST_CPUS) < 2, reason="this CPU has only one target")
def test_a_library_that_fails_its_check_is_passed_over(tmp_path, all_libraries):
    source = ROOT / "docs/examples/layer.mlir"
    tool("quant-compile", source, "-o", tmp_path / "good")
    kernels = tool("quant-opt", source, "--qdq-convert", "--qdq-to-cpu-kernels")
    (tmp_path / "bad.mlir").write_text(kernels.rstrip().removesuffix("}") + FAILING_CHECK + "}")
    tool("quant-compile", tmp_path / "bad.mlir", "-o", tmp_path / "bad")
    with pytest.raises(qdq.QDQError, match=r"cpu-generic\.so, which failed its check"):
        qdq.load(tmp_path / "bad")

    mixed = _native.Artifact.read(bytes(tmp_path / "good"))
    for name in (f"cpu-{each}.so" for each in HOST_CPUS[1:]):
        mixed = mixed.with_file(name, (tmp_path / "bad" / name).read_bytes())
    assert qdq.QuantizedModel(mixed).instruction_set == "generic"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm is this CPU's own architecture")
def test_code_for_another_architecture_is_refused(tmp_path, monkeypatch):
    source, folder = ROOT / "docs/examples/layer.mlir", tmp_path / "arm"
    tool("quant-compile", source, "--target=cpu:aarch64", "-o", folder)
    with pytest.raises(qdq.QDQError, match=r"no code for this CPU.*cpu-neon.*--target cpu:x86_64"):
        qdq.load(folder)
    monkeypatch.setenv("QDQ_CPU", "neon")
    with pytest.raises(qdq.QDQError, match="QDQ_CPU is 'neon', but this CPU is x86_64"):
        qdq.load(folder)


@pytest.mark.parametrize(("recipe", "count"), [("w8a8", 5), ("w8a16", 3)])
def test_other_cpus_get_their_code_on_saving(recipe, count, tmp_path, all_libraries, monkeypatch):
    x = torch.randn(5, 24)
    fast = qdq.quantize(mlp(), x, recipe)
    repr(fast)
    assert sum(name.endswith(".so") for name in fast._artifact.native.file_sizes()) == 1
    fast.save(tmp_path / "a")
    assert fast.nbytes == sum(each.stat().st_size for each in tmp_path.glob("a/*"))
    found = {each.stem.removeprefix("cpu-") for each in tmp_path.glob("a/*.so")}
    assert len(found - {HOST_CPUS[-1]}) in (count - 1, count) and "avx512vnni" in found
    monkeypatch.setenv("QDQ_CPU", "generic")
    assert_same(qdq.load(tmp_path / "a")(x), fast(x))
