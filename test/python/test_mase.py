"""MASE's quantizers and configs."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import references
import torch
import torch.nn.functional as F
from helpers import ROOT, assert_same
from torch import nn

import qdq
from qdq.compat.mase import quantizer

pytestmark = pytest.mark.trains


def draw_near(centres):
    """Each with its neighbours in f32, where the rounding of `log2` decides."""
    bits = centres.view(torch.int32)[:, None] + torch.arange(-24, 25).int()
    near = bits.view(torch.float32).flatten()
    return torch.cat([near, -near, torch.tensor([0, 1e-8, 2e-8]), 30 * torch.randn(500)])


POWERS = 2.0 ** torch.arange(-20, 21)


def log2(x):
    return x.double().log2().float()


def test_minifloats():
    x = draw_near(POWERS)
    size, logarithm = x.abs(), log2(x.abs() + 1e-9)

    def finish(exponent, least, most):
        step = 2 ** (exponent - 2)
        return x.where(size <= 1e-8, x.sign() * step * (size / step).round().clamp(least, most))

    expected = finish(logarithm.ceil().clamp(-15, 16), 0, 3)
    assert_same(quantizer("minifloat_denorm", width=8, exponent_width=5)(x), expected)
    exponent = logarithm.floor().clamp(-12, 19)
    expected = finish(exponent, 4, 7).where(exponent > -12, finish(exponent + 1, 0, 3))
    assert_same(
        quantizer("minifloat_ieee", width=8, exponent_width=5, exponent_bias=12)(x), expected
    )


@pytest.mark.parametrize(("width", "bias"), [(6, 15), (9, 127)])
def test_log(width, bias):
    x, nudge = draw_near(POWERS * 2**0.5), 0.1 * 2.0**-bias
    exponent = log2(x.abs() + nudge).round().clamp(-bias, bias + 1)
    expected = (x + nudge).sign() * (2 ** exponent.double()).float()
    assert_same(quantizer("log", width=width, exponent_bias=None)(x), expected)


def test_integers_pass_every_gradient():
    x = (torch.arange(-200, 200) / 16).requires_grad_()
    out = quantizer("integer", width=5, frac_width=None)(x)
    assert_same(out, references.fixed_point(x, 1, 2, 2, "RND_CONV"))
    assert_same(torch.autograd.grad(out.sum(), x)[0], torch.ones(400))
    floor = pickle.loads(
        pickle.dumps(quantizer("integer_floor", width=4, frac_width=1, is_signed=False))
    )
    assert_same(floor(x), references.fixed_point(x, 0, 3, 1, "TRN"))


def test_blocks_are_tiles_or_cross_rows():
    x = torch.randn(5, 12) * torch.rand(5, 12) ** 4
    expected = torch.empty_like(x)
    for rows, outs in zip(x.split(2), expected.split(2), strict=True):
        for tile, out in zip(rows.split(5, 1), outs.split(5, 1), strict=True):
            step = 2 ** (log2(tile.abs().max()).ceil() - 3)
            rounded = tile.sign() * step * ((tile.abs() + 1e-9) / step).round().clamp(max=7)
            out.copy_(tile.where(tile.abs() <= 1e-8, rounded))
    assert_same(
        quantizer("block_fp", width=4, block_size=[2, 5], skip_first_dim=False)(x), expected
    )

    blocks = x.T.reshape(-1, 4)
    step = 2 ** (log2(blocks.abs().amax(1, keepdim=True)).ceil() - 3)
    expected = ((blocks / step).round().clamp(-8, 7) * step).view(12, 5).T
    assert_same(quantizer("mxint", block_size=4, element_bits=4, block_dim=0)(x), expected)


def test_binary_and_ternary_take_the_means_of_the_first_axis():
    x = torch.randn(4, 3, 11)
    x[0] = 0
    mean = x.abs().mean((1, 2), keepdim=True)
    is_kept = x.abs() > 0.75 * mean
    of_kept = (x.abs() * is_kept).sum((1, 2), keepdim=True) / is_kept.sum((1, 2), keepdim=True)
    torch.testing.assert_close(quantizer("binary")(x), mean * (x > 0))
    assert_same(quantizer("binary", bipolar=True)(x), torch.where(x >= 0, 1.0, -1.0))
    assert_same(quantizer("ternary", threshold=9)(x), x.sign() * is_kept)
    expected = x.sign() * is_kept * of_kept.nan_to_num()
    torch.testing.assert_close(quantizer("ternary", scaling_factor=True)(x), expected)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("lutnet", {"width": 4}, 'lacks the MASE quantizer "lutnet"'),
        ("integer", {}, "'width' is missing"),
        ("integer", {"width": 8, "frac": 4}, "has no parameter 'frac'"),
        ("integer", {"width": "8"}, "'width' must be a small integer"),
        ("integer", {"width": object()}, "must be numbers"),
        ("binary", {"stochastic": True}, "no stochastic binary"),
        ("block_fp", {"block_size": [0]}, "must hold lengths or -1"),
        ("minifloat_ieee", {"width": 4, "exponent_width": 4}, "0 to 23 mantissa bits"),
        ("mxint", {"block_size": 4, "element_bits": 4}, "no whole blocks of 4"),
    ],
)
def test_refusals(name, params, message):
    with pytest.raises(qdq.QDQError, match=message):
        quantizer(name, **params)(torch.ones(2, 3))


class JetTagger(nn.Module):
    """The layers of MASE's jsc-tiny."""

    def __init__(self):
        super().__init__()
        self.seq_blocks = nn.Sequential(nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 5), nn.ReLU())

    def forward(self, x):
        return self.seq_blocks(x)


def test_the_command_line_takes_a_config_and_a_device(tmp_path):
    model, x = JetTagger(), 3 * torch.randn(40, 16)
    model(x)
    program = torch.export.export(model.eval(), (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    torch.export.save(program, tmp_path / "jsc.pt2")
    command = [Path(sys.executable).with_name("qdq"), "quantize", "jsc.pt2", "--device", "cpu"]
    config = ROOT / "docs/examples/mase.toml"
    subprocess.run([*command, "--recipe", config, "-o", "jsc.qdq"], cwd=tmp_path, check=True)

    def fixed(value, *widths):
        return references.fixed_point(value, *widths, "RND_CONV")

    norm, _, linear, _ = model.seq_blocks
    hidden = fixed(fixed(norm(x), 0, 2, 4), 1, 3, 4)
    sums = hidden @ fixed(linear.weight, 1, -1, 5).T + fixed(linear.bias, 1, 0, 8)
    assert_same(qdq.load(tmp_path / "jsc.qdq")(x), fixed(sums, 0, 2, 4))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.Norm2D = nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2)
        self.act, self.fc = nn.ReLU(inplace=True), nn.Linear(4, 4, bias=False)

    def forward(self, x):
        y = self.act(self.Norm2D(self.conv(x)))
        y = self.fc(y) * 2
        y += x
        return torch.relu(y @ x) + 1


def configure(by, *selectors):
    keys = "".join(
        f"{part}_width = 6\n{part}_frac_width = 3\n" for part in ("data_in", "weight", "bias")
    )
    tables = [f"[passes.quantize.'{each}'.config]\nname = 'integer'\n{keys}" for each in selectors]
    return f"[passes.quantize]\nby = '{by}'\n" + "".join(tables)


def test_nodes_have_the_names_that_torch_fx_gives(recipe):
    model, x = Residual().eval(), torch.randn(3, 2, 4, 4)
    nodes = [node.name for node in torch.fx.symbolic_trace(model).graph.nodes][1:-1]
    sites = qdq.quantizers(qdq.prepare(copy.deepcopy(model), x, recipe(configure("name", *nodes))))
    assert len({name.rpartition(".")[0] for name in sites}) == len(nodes) == 9
    sites = qdq.quantizers(
        qdq.prepare(model, x, recipe(configure("regex_name", r"add_\d", "N.*|a.t")))
    )
    assert {name: each.scheme.format[:9] for name, each in sites.items()} == {
        "act.relu0.input": "fixed<0, ",
        "add1.input": "fixed<1, ",
    }


def test_training_rounds_what_quantizing_does(recipe):
    model, x, path = (
        Residual().eval(),
        torch.randn(3, 2, 4, 4),
        recipe(configure("type", "default")),
    )
    expected, plain = qdq.quantize(model, x, path)(x), model(x)
    qdq.prepare(model, x, path)
    assert_same(model(x), expected)
    assert_same(qdq.convert(model, x)(x), expected)
    assert not expected.equal(plain)
    model.train()(x).sum().backward()
    assert all(each.grad is not None for each in model.parameters())


def configure_default(name, **keys):
    """Keys that start with `_` are stated for the input, the weight and the bias."""
    lines = [
        f"{part}{key} = {value}\n"
        for key, value in keys.items()
        for part in (("data_in", "weight", "bias") if key.startswith("_") else ("",))
    ]
    head = f"[passes.quantize]\nby = 'type'\n[passes.quantize.default.config]\nname = '{name}'\n"
    return head + "".join(lines)


class Parts(nn.Module):
    """Each of its parts reads the input."""

    def __init__(self, *parts):
        super().__init__()
        self.parts = parts
        self.layers = nn.ModuleList(each for each in parts if isinstance(each, nn.Module))

    def forward(self, x):
        return tuple(part(x) for part in self.parts)


def assert_gives(expected, model, x, path):
    """Both when it is compiled at once, and in training."""
    for outputs in qdq.quantize(model.eval(), x, path)(x), qdq.prepare(model, x, path)(x):
        torch.testing.assert_close(outputs, expected)


def sign(x):
    return torch.where(x >= 0, 1.0, -1.0)


def ternary(x):
    return x.sign() * (x.abs() > 0.75 * x.abs().mean(list(range(1, x.dim())), keepdim=True))


@pytest.mark.parametrize(
    ("config", "rounded"),
    [
        (configure_default("binary", _width=1, _frac_width=0, _stochastic=0, _bipolar=1), sign),
        (configure_default("ternary", _width=2, _scaling_factor=0, _mean="'NA'"), ternary),
    ],
    ids=["binary", "ternary"],
)
def test_what_binary_and_ternary_pass_through(config, rounded, recipe, one_export):
    linear, conv, norm = nn.Linear(4, 3), nn.Conv2d(2, 3, 3), nn.BatchNorm2d(2).eval()
    x = torch.randn(3, 2, 4, 4)
    expected = (
        F.linear(x, rounded(linear.weight), linear.bias),
        F.conv2d(x, rounded(conv.weight), conv.bias),
        norm(x),
        x.relu(),
        # Unlike the module, the function rounds.
        rounded(x).relu(),
    )
    assert_gives(expected, Parts(linear, conv, norm, nn.ReLU(), F.relu), x, recipe(config))


def test_a_binary_conv1d_reads_the_keys_of_its_input(recipe):
    conv, x = nn.Conv1d(2, 3, 3), torch.randn(3, 2, 5)
    path = recipe(configure_default("binary", data_in_bipolar="true", weight_bipolar="false"))
    expected = F.conv1d(*map(sign, (x, conv.weight, conv.bias)))
    assert_same(qdq.prepare(conv, x, path)(x), expected)


def test_integer_activations_are_unsigned_and_norms_keep_their_weights(recipe, one_export):
    functions, norm = [F.gelu, torch.tanh, F.selu, F.softplus], nn.LayerNorm(8)
    nn.init.normal_(norm.weight)
    x = 3 * torch.randn(5, 8)
    signed, unsigned = (references.fixed_point(x, k, 3 - k, 2, "RND_CONV") for k in (1, 0))
    model = Parts(*functions, nn.GELU(), nn.Tanh(), nn.SELU(), nn.Softplus(), norm)
    expected = *(each(unsigned) for each in functions * 2), norm(signed)
    assert_gives(expected, model, x, recipe(configure_default("fixed", _width=5, _frac_width=2)))


def test_a_linear_layer_rounds_down_and_rounds_its_result(recipe, one_export):
    model, x = nn.Sequential(nn.Linear(8, 6), nn.Linear(6, 3)), torch.randn(5, 8)
    keys = {"_width": 8, "_frac_width": 5, "data_out_width": 4, "data_out_frac_width": 2}
    path, expected = recipe(configure_default("integer", floor=1, **keys)), x
    for layer in model:
        operands = (
            references.fixed_point(t, 1, 2, 5, "TRN") for t in (expected, *layer.parameters())
        )
        expected = references.fixed_point(F.linear(*operands), 1, 1, 2, "TRN")
    assert_gives(expected, model, x, path)
    assert_same(qdq.convert(model, x)(x), expected)


def test_an_operand_of_no_width_stays_in_float(recipe):
    linear, x = nn.Linear(8, 3), torch.randn(5, 8)
    keys = {"weight_width": "'NA'", "weight_frac_width": 4, "bias_width": "'NA'"}
    expected = linear(references.fixed_point(x, 1, 1, 2, "RND_CONV"))
    path = recipe(configure_default("integer", data_in_width=4, **keys))
    assert_same(qdq.prepare(linear, x, path)(x), expected)


def test_tiles_stay_within_a_matrix(recipe, one_export):
    conv, x = nn.Conv2d(2, 3, 2, bias=False), torch.randn(3, 2, 4, 4) ** 3

    def rounded(value):
        """Tiles of all rows by two columns."""
        tiles = value.unflatten(-1, (-1, 2))
        step = 2 ** (log2(tiles.abs().amax((2, 4), keepdim=True)).ceil() - 3)
        return (tiles.sign() * step * (tiles.abs() / step).round().clamp(max=7)).flatten(-2)

    expected = (
        F.conv2d(rounded(x), rounded(conv.weight)),
        rounded(x).relu(),
        rounded(x) @ rounded(x),
    )
    path = recipe(configure_default("block_fp", _width=4, _block_size=[2]))
    assert_gives(expected, Parts(conv, nn.ReLU(), lambda x: x @ x), x, path)


def test_a_checkpoint_of_version_1_keeps_its_quantizers(recipe):
    """There a binary layer had three, as this integer one has."""
    x, integer = torch.randn(5, 8), recipe(configure("type", "linear"), "integer.toml")
    state = qdq.prepare(nn.Linear(8, 3), x, integer).state_dict()
    state = {key: each & 7 if key.endswith("stage") else each for key, each in state.items()}
    linear = qdq.prepare(nn.Linear(8, 3), x, recipe(configure_default("binary", _bipolar=1)))
    linear.load_state_dict(state)
    assert_same(linear(x), F.linear(*map(sign, (x, state["weight"], state["bias"]))))


def test_blocks_with_a_shared_bias():
    """Each block is rounded as by the plain quantizer with the bias of its greatest magnitude."""
    x = torch.randn(6, 20) * torch.logspace(-3, 3, 6)[:, None]
    x[1, 3] = 0
    expected = {"block_minifloat": torch.empty_like(x), "block_log": torch.empty_like(x)}
    for row, column in ((row, column) for row in range(6) for column in (0, 8, 16)):
        block = x[row, column : column + 8]
        size, logarithm = block.abs(), log2(block.abs().max())
        bias = logarithm.floor().clamp(0, 7)
        exponent = log2(size + 1e-9).floor().clamp(-bias, 15 - bias)
        is_normal = exponent > -bias
        step = 2 ** (exponent - 2 - is_normal.int())
        steps = (size / step).round().clamp(8 * is_normal, 7 + 8 * is_normal)
        expected["block_minifloat"][row, column : column + 8] = block.sign() * step * steps

        bias = (7 - logarithm.ceil()).clamp(0, 15)
        nudge = 2**-bias * 0.1
        exponent = log2(size + nudge).round().clamp(-bias, 7 - bias)
        expected["block_log"][row, column : column + 8] = (block + nudge).sign() * 2**exponent
    blocks = {"block_size": [8], "skip_first_dim": True}
    floats = quantizer(
        "block_minifloat", width=8, exponent_width=4, exponent_bias_width=3, **blocks
    )
    powers = quantizer("block_log", width=4, exponent_bias_width=4, **blocks)
    assert_same({"block_minifloat": floats(x), "block_log": powers(x)}, expected)
    x[0, 0] = torch.inf
    assert (
        floats(x)[0].isnan().tolist() == powers(x)[0].isnan().tolist() == [True] * 8 + [False] * 12
    )
