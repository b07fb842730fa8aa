"""The formats' definitions, written the slow and plain way."""

import math
from fractions import Fraction

import torch

HALF = Fraction(1, 2)
ROUNDINGS = {
    "TRN": math.floor,
    "RND": lambda v: math.floor(v + HALF),
    "RND_CONV": round,
    "TRN_ZERO": math.trunc,
    "RND_ZERO": lambda v: math.ceil(v - HALF) if v > 0 else math.floor(v + HALF),
    "RND_MIN_INF": lambda v: math.ceil(v - HALF),
    "RND_INF": lambda v: math.floor(v + HALF) if v > 0 else math.ceil(v - HALF),
}
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def fixed_point(x, k, i, f, round_mode="RND", overflow_mode="SAT"):
    """On integers and fractions, as the hardware does."""
    count = 2 ** max(i + f, 0)

    def convert(value):
        code = ROUNDINGS[round_mode](Fraction(value) * Fraction(2) ** f)
        if overflow_mode == "WRAP":
            return (code + k * count) % (count + k * count) - k * count
        return max(-k * (count - (overflow_mode == "SAT_SYM")), min(code, count - 1))

    return torch.tensor([convert(v) * 2.0**-f for v in x.flatten().tolist()]).view(x.shape)


def small_float(x, name):
    if name == "fp4_e2m1":
        # Of two that are as near, the one with the even code.
        nearest = [
            min(range(8), key=lambda c: (abs(E2M1[c] - min(v, 6)), c % 2))
            for v in x.abs().flatten().tolist()
        ]
        return torch.tensor(E2M1)[nearest].view(x.shape).copysign(x)
    dtype = {"fp8_e4m3": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}[name]
    return x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype).float()


def in_groups(x, length, function):
    """`function` takes each group and its greatest magnitude."""
    groups = x.split(length, -1)
    return torch.cat([function(each, each.abs().amax(-1, keepdim=True)) for each in groups], -1)


def mx(x, name):
    cast, greatest_exponent = {
        "mxfp4": (lambda v: small_float(v, "fp4_e2m1"), 2),
        "mxfp8": (lambda v: small_float(v, "fp8_e4m3"), 8),
        "mxint8": (lambda v: (v * 64).round().clamp(-127, 127) / 64, 0),
    }[name]

    def round_group(group, magnitude):
        scale = 2.0 ** (magnitude.double().log2().floor() - greatest_exponent).clamp(min=-127)
        return (cast((group / scale).float()) * scale).float()

    return in_groups(x, 32, round_group)


def nvfp4(x):
    """As compressed-tensors has it, with the scale of the tensor cut to 20 bits."""
    mantissa, exponent = math.frexp(x.abs().max() / 6 / 448)
    unit = math.ldexp(math.floor(mantissa * 2**20), exponent - 20)

    def round_group(group, magnitude):
        scale = small_float(magnitude / 6 / unit, "fp8_e4m3").clamp(min=2**-9) * unit
        return small_float(group / scale, "fp4_e2m1") * scale

    return in_groups(x, 16, round_group)


def integers(x, bits, length):
    half = 2 ** (bits - 1)

    def round_group(group, magnitude):
        scale = (magnitude / (half - 0.5)).clamp(min=2**-23)
        return (group * (1 / scale)).round().clamp(-half, half - 1) * scale

    return in_groups(x, length, round_group)


def straight(x, rounded):
    """The value `rounded`, with the derivative of `x`."""
    return rounded.detach() + (x - x.detach())


def fsq(z, levels):
    levels = torch.tensor(levels)
    reach, offset = (levels - 1).double() * 1.001 / 2, (levels % 2 == 0) / 2
    bounded = (z.double() + (offset / reach).atanh()).tanh() * reach - offset
    places = torch.cat([torch.ones(1), levels[:-1].cumprod(0)])
    indices = ((bounded.round() + levels // 2) * places).sum(-1)
    return (straight(bounded, bounded.round()) / (levels // 2)).float(), indices.int()


def lfq_loss(z, inv_temperature, magnitude=1.0):
    """The two entropies, by a softmax over all codes. `z` is tokens by codebooks by bits."""
    bits = z.shape[-1]
    codes = (torch.arange(2**bits)[:, None] >> torch.arange(bits) & 1) * 2.0 - 1
    p = (2 * inv_temperature * z.double() @ (magnitude * codes.double()).T).softmax(-1)

    def entropy(p):
        return -(p * p.clamp(min=1e-5).log()).sum(-1).mean()

    return (entropy(p) - entropy(p.mean(0))).float()


def uint8(x, low, high):
    """`x` on 255 steps from `low` to `high`, which are widened to hold 0."""
    low, high = torch.as_tensor(low).clamp(max=0), torch.as_tensor(high).clamp(min=0)
    scale = ((high - low) / 255).clamp(min=2**-23)
    zero_point = (-low / scale).round()
    return (((x * (1 / scale)).round() + zero_point).clamp(0, 255) - zero_point) * scale


def _damp_hessian(inputs):
    hessian = inputs.double().T @ inputs.double()
    damping = 0.01 + 0.2 * inputs.shape[1] / len(inputs)
    return hessian + torch.diag(0.2 * hessian.diag() + damping * hessian.diag().mean())


def gptq_with_search(weight, inputs, scales, length):
    """For int4. Each group, the largest first, is rounded with eight scales near its own."""
    hessian, energy = _damp_hessian(inputs), inputs.square().sum(0)
    weight, inverse = weight.double(), hessian.inverse()
    groups = torch.arange(len(energy)).split(length)
    for group in sorted(groups, key=lambda each: -energy[each].mean()):
        tries, losses = [], []
        for factor in 1, 0.97, 1.03, 0.94, 1.06, 0.91, 1.09, 1.13:
            scale = (scales[:, group[0] // length] * factor).bfloat16().double()
            own, left, loss = weight, inverse, 0
            for column in group[energy[group].argsort(descending=True)]:
                error = own[:, column] - (own[:, column] / scale).round().clamp(-8, 7) * scale
                update = left[column] / left[column, column]
                loss = loss + error**2 / left[column, column]
                own, left = own - error.outer(update), left - left[:, column].outer(update)
            tries.append(own)
            losses.append(loss)
        best = torch.stack(losses).argmin(0)
        weight, inverse = torch.stack(tries)[best, torch.arange(len(best))], left
    return weight.float()


def gptq(weight, inputs, bits, length):
    """The paper's algorithm in f64, with the largest inputs first and the scales fixed before."""
    half = 2 ** (bits - 1)
    scales = in_groups(weight, length, lambda group, top: (top / (half - 0.5)).expand_as(group))
    hessian = _damp_hessian(inputs)
    weight, inverse = weight.double(), hessian.inverse()
    for column in hessian.diag().argsort(descending=True):
        values, scale = weight[:, column], scales[:, column]
        error = values - (values / scale).round().clamp(-half, half - 1) * scale
        update = inverse[column] / inverse[column, column]
        weight, inverse = weight - error.outer(update), inverse - inverse[:, column].outer(update)
    return weight.float()
