"""Ranges from histograms, against the same choice made on all of the values."""

import copy

import pytest
import torch
from helpers import DEVICES, LONG_SUITE, assert_same, copy_state, finish, run_python, train
from torch import nn

import qdq

pytestmark = pytest.mark.usefixtures("one_export")
# A bin is this share of its values wide, at most.
BIN = 2**-7


def calibrate(batches, path):
    """Return the model, and the least and the greatest value that its input can take."""
    layer = nn.Linear(16, 16, bias=False)
    layer.weight.copy_(torch.eye(16))
    fast = qdq.quantize(layer, torch.ones(2, 7, 16), path, batches)
    # A weight of 1 is code 127 of 127.5.
    ends = fast(torch.tensor([-1e9, 1e9] * 8).expand(2, 2, 16))[0, 0, :2] * 127.5 / 127
    return fast, *ends.tolist()


def draw_heavy_tails(*shape):
    return torch.distributions.StudentT(4).sample(shape)


def test_a_percentile_does_not_depend_on_the_shapes_of_the_batches(recipe):
    path = recipe("activations.percentile = 98")
    batches = [draw_heavy_tails(*shape, 16) for shape in [(2, 7), (2, 12), (1, 3)]]
    values = torch.cat([each.view(1, -1, 16) for each in batches], 1)
    fast, low, high = calibrate(batches, path)
    # Of 656 values, 6 may lie beyond each end.
    expected = values.flatten().sort().values[[6, -7]].tolist()
    step = (high - low) / 255
    assert (low, high) == pytest.approx(expected, abs=step / 2 + BIN * max(high, -low))
    x = torch.randn(5, 9, 16)
    assert_same(fast(x), calibrate([values], path)[0](x))


@pytest.mark.parametrize("bits", [4, 8])
def test_mse_is_as_good_as_a_search_on_the_values(bits, recipe):
    x = draw_heavy_tails(1, 4000, 16) + 1
    path = recipe(f'activations = {{ calibration = "MSE", format = "uint{bits}" }}')
    _, low, high = calibrate([x], path)

    def measure(low, high):
        scale = (high - low) / (2**bits - 1)
        rounded = torch.fake_quantize_per_tensor_affine(
            x, scale, round(-low / scale), 0, 2**bits - 1
        )
        return (rounded - x).square().mean()

    shares = torch.linspace(0.05, 1, 20).tolist()
    best = min(measure(x.min().item() * a, x.max().item() * b) for a in shares for b in shares)
    assert measure(low, high) < 1.05 * best < measure(x.min().item(), x.max().item()) * 1.05


def test_entropy_is_as_good_as_a_search_on_the_values(recipe):
    x = draw_heavy_tails(1, 60000, 16).abs()
    _, low, high = calibrate([x], recipe('activations.calibration = "entropy"'))
    counts = x.histc(2048, 0, x.max().item()).double()

    def diverge(kept):
        actual = counts[:kept].clone()
        actual[-1] += counts[kept:].sum()
        level, filled = torch.arange(kept) * 256 // kept, (actual > 0).double()
        coarse = (level.bincount(counts[:kept]) / level.bincount(filled).clamp(min=1))[
            level
        ] * filled
        p, q = actual / actual.sum(), coarse / coarse.sum()
        return (p * (p / q).log())[actual > 0].sum()

    assert low == 0 and high < x.max() / 2
    assert diverge(round(high / x.max().item() * 2048)) < 1.2 * min(map(diverge, range(260, 2049)))


@pytest.mark.parametrize("method", ["percentile", "mse", "entropy"])
def test_values_that_are_all_alike_or_not_finite(method, recipe):
    path = recipe(f'activations.calibration = "{method}"')
    odd = torch.tensor([3, 3, torch.inf, torch.nan] * 4).expand(2, 7, 16)
    assert calibrate([odd], path)[1:] == pytest.approx((0, 3), rel=2 * BIN)
    assert_same(
        calibrate([torch.zeros(2, 7, 16)], path)[0](torch.zeros(2, 2, 16)).any(),
        torch.tensor(False),
    )
    with pytest.raises(qdq.QDQError, match="no finite value"):
        calibrate([odd * torch.nan], path)


@LONG_SUITE
def test_memory_does_not_grow_with_the_data(recipe):
    code = """
        import resource, sys, torch, qdq

        def batches():
            x = torch.randn(8, 6144, 16)
            for number in range(1, 513):
                yield x + number / 512
                if number in (32, 512):
                    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)

        qdq._variants._MAX_EXTRA_EXPORTS = 0
        model = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(4)))
        qdq.quantize(model, torch.ones(8, 6144, 16), sys.argv[1], batches())
    """
    text = 'activations.calibration = "percentile"\n[[rule]]\npattern = "[23]"\n'
    path = recipe(text + 'activations.calibration = "entropy"')
    early, late = map(int, finish(run_python(code, path)).split())
    # In KiB; one batch has 3,072.
    assert late - early < 30_000


@pytest.mark.trains
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("moves_first", [True, False])
def test_a_histogram_follows_the_model(device, moves_first, recipe):
    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), torch.randn(2, 3, 5, 5)
    path = recipe('activations.observer = "histogram"')
    if moves_first:
        qdq.prepare(model.to(device), x.to(device), path)
    else:
        qdq.prepare(model, x, path).to(device)
    state = train(model, [x.to(device)] * 2).state_dict()
    assert "0.qdq.conv0_input.histogram" in state
    assert {str(tensor.device) for tensor in state.values()} == {device}


@pytest.mark.trains
def test_training_and_calibration_choose_the_range_that_quantize_does(recipe):
    path = recipe('activations = { observer = "histogram", percentile = 97 }')
    layer, batches = nn.Linear(8, 4), draw_heavy_tails(3, 50, 8)
    expected = qdq.quantize(layer, batches[0], path, list(batches))(batches[0])
    trained, calibrated, resumed = (
        qdq.prepare(copy.deepcopy(layer), batches[0], path) for _ in range(3)
    )
    train(trained, batches[:2], torch.optim.SGD(trained.parameters(), 0))
    resumed.load_state_dict(trained.bfloat16().float().state_dict() | layer.state_dict())
    train(resumed, batches[2:], torch.optim.SGD(resumed.parameters(), 0))
    qdq.calibrate(calibrated, list(batches))
    assert_same(copy_state(resumed), copy_state(calibrated))
    assert_same(qdq.convert(resumed, batches[0])(batches[0]), expected)
