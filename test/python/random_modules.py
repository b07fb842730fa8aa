"""Seeded modules that do what a trace is apt to get wrong, and calls that are unlike the example.

A module is made as source text, so that a failure shows it.
"""

import copy
import textwrap

import torch

WIDTH = 4

# `a` and `b` stand for earlier values of the shape [batch, length, WIDTH], and `v` for the new
# one. `{n}` is a size and `{k}` a small number.
BRANCHES = [
    "v = a + 1 if {n} > {k} else a * 2",
    "v = a - 1 if {n} == {k} else a * 3",
    "v = a * 2 if {n} else a - 3",
    "v = -a if {n} % 2 else a + 2",
    "v = a * 2 if {n} < {n} else a + 5",
    "v = torch.cat([b, a], 1) if b.size(1) > 0 else a * 2",
    "v = a if b.numel() == 0 else a + b.sum()",
    "v = a.sum(1, keepdim=True) / max(1, a.size(1))",
    "v = a * min({n}, {k})",
    "v = a + {n} // 2",
    "v = a * ({n} + 1) ** -0.5",
    "v = a + int({n} * 0.5)",
    "v = a / (len(b) + 1)",
    "v = sum(a[:, i : i + 1] for i in range(a.size(1))) + a",
]
ARGUMENTS = [
    "v = a * 2 if y is None else a + 1",
    "v = a if y is None else a / (len(y) + 1)",
    "v = a if y is None else a + y.dim()",
    "v = a + (1 if y is not None and y.dtype == torch.float32 else 2)",
    "v = a if y is None else a + y",
    "v = a if y is None else torch.cat([y, a], 1)",
    "v = a * gain",
    "v = a + (1 if isinstance(gain, int) else 2)",
]
BROADCASTS = [
    "v = a + b",
    "v = a * b[:, :1]",
    "v = a - b.sum(0)",
    "v = torch.maximum(a, b)",
    "v = torch.where(a > b, a, b)",
    "v = a.masked_fill(torch.arange(b.size(1))[:, None] % 2 == 0, 1.5)",
    "v = b[:1, :1].expand_as(a) + a",
    "v = (a @ b.transpose(1, 2)) @ b / 8",
    "v = torch.baddbmm(b[:, :1], a, self.fc.weight.expand(a.size(0), -1, -1))",
    "v = torch.addcmul(a, b, a)",
    "v = F.scaled_dot_product_attention(a.tanh(), b.tanh(), b.tanh())",
    "v = a + torch.arange(a.size(1))[:, None]",
]
VIEWS = [
    "v = a",
    "v = a[:, 1:]",
    "v = a[:, :-1]",
    "v = a[:, -{k}:]",
    "v = a[:, ::2]",
    "v = a[:, -{n} :]",
    "v = a[:, : {n}]",
    "v = a[:, : a.size(1) // 2]",
    "v = a[:, -1:]",
    "v = a[-1][None]",
    "v = a.transpose(0, 1)",
    "v = a.transpose(0, 1).contiguous()",
    "v = a.contiguous()",
    "v = a.reshape(1, -1, 4)",
    "v = a.transpose(0, 1).reshape(a.shape)",
    "v = a.flatten(0, 1)[:, None]",
    "v = a.squeeze(0).flip(0).reshape(a.shape)",
    "v = a.chunk(2, 1)[-1]",
    "v = a.roll(1, 1)",
    "v = a.repeat(1, 2, 1)",
    "v = F.pad(a, (0, 0, 1, 0))",
    "v = torch.cat([a, b], 0)",
    "v = a.as_strided(a.shape, (0, 0, 1))",
]
IN_PLACE = [
    "v = a.add_(1)",
    "v = a.clone().mul_(b)",
    "v = F.relu(a, inplace=True)",
    "v = a * 1; v[:, 0] = 7",
    "v = a * 1; v[:, 1:] += b[:, :1]",
    "v = a; v[..., :2] *= 2",
    "v = a * 2; v.transpose(0, 1).contiguous().add_(1)",
    "v = a * 2; v.reshape(-1).sub_(1)",
    "v = a + 1; w = v[:, :1]; v.mul_(3); v = v + w",
    "v = torch.zeros_like(a); v[:1].copy_(a[:1])",
    "v = a * 1; v[v.isnan()] = 0",
]
STATE = [
    "v = a + self.cache.setdefault('ramp', torch.arange(4.0))",
    "self.table = self.fc.weight * 2 if self.table is None else self.table; v = a @ self.table",
    "self.last = a; v = a * 2",
    "self.calls += 1; v = a + 1",
    "v = a + get_ones()",
    "v = a * (2 if self.is_learning else 3)",
]
MEMORY = [
    "self.calls += 1; v = a + self.calls",
    "self.calls += 1; v = a * (2 if self.calls > 100 else 1)",
    "self.cache['sum'] = self.cache.get('sum', 0) + a.nan_to_num(0, 0, 0).sum(); "
    "v = a + self.cache['sum']",
    "v = a + self.cache.setdefault('first', x.size(0))",
]
VALUES = [
    "v = self.fc(a)",
    "v = a.relu()",
    "v = a.clamp(-1, 1)",
    "v = a.softmax(1)",
    "v = a.cumsum(1)",
    "v = a.amax(1, keepdim=True)",
    "v = a.mean(1, keepdim=True)",
    "v = a.sort(1).values",
    "v = F.layer_norm(a, (4,), eps=0.1)",
    "v = a.nan_to_num(1, 2, 3)",
    "v = a * 0",
    "v = a - a",
]
KINDS = [BRANCHES, ARGUMENTS, BROADCASTS, VIEWS, IN_PLACE, STATE, MEMORY, VALUES]
ODDS = [5, 3, 4, 5, 3, 2, 0.15, 4]

SOURCE = """
import functools
import torch
import torch.nn.functional as F

@functools.cache
def get_ones():
    return torch.ones(4)

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(4, 4)
        self.cache, self.table, self.calls, self.is_learning = {{}}, None, 0, True

    def train(self, mode=True):
        self.is_learning = mode
        return super().train(mode)

    def forward(self, x, z, y=None, gain=2):
{body}
"""


def build(source):
    scope = {"__name__": "random_module"}
    exec(compile(source, "random_module.py", "exec"), scope)
    torch.manual_seed(0)
    return scope["Model"]()


def make_tensor(chance, batch, length):
    values = [chance.randint(-8, 8) / 4 for _ in range(batch * length * WIDTH)]
    return torch.tensor(values).view(batch, length, WIDTH)


def make_call(chance, sizes, like=None):
    """With `like`, mostly the same arguments, with sizes that are alike where those were."""

    def pick(other):
        return other if chance.random() < 0.6 else chance.choice(sizes)

    batch, length = chance.choice(sizes), chance.choice(sizes)
    shapes = {"x": (batch, length), "z": (pick(batch), pick(length))}
    if ("y" in like) != (chance.random() < 0.12) if like else chance.random() < 0.5:
        shapes["y"] = pick(batch), pick(length)
    if like and chance.random() < 0.75:
        new = {(axis, n): pick(n) for axis in (0, 1) for n in range(9)}
        old = {name: like[name].shape for name in shapes.keys() & like.keys()}
        shapes |= {name: (new[0, shape[0]], new[1, shape[1]]) for name, shape in old.items()}
    call = {name: make_tensor(chance, *shape) for name, shape in shapes.items()}
    if like:
        _spoil(chance, call)
    return call


def _spoil(chance, call):
    name, choice = chance.choice(list(call)), chance.randrange(24)
    tensor = call[name]
    if choice < 4 and tensor.numel():
        tensor.view(-1)[chance.randrange(tensor.numel())] = chance.choice(
            [torch.nan, torch.inf, -torch.inf]
        )
    elif choice < 7:
        call[name] = tensor.transpose(0, 1).contiguous().transpose(0, 1)
    elif choice == 7:
        call[name] = tensor.double()
    elif choice == 8:
        call[name] = tensor[None]
    elif choice == 9:
        call["z"] = call["x"]
    elif choice == 10:
        call["gain"] = chance.choice([2, 2.0, 3])


def _make_line(chance, names):
    line = chance.choice(chance.choices(KINDS, ODDS)[0]).replace("{k}", str(chance.randrange(4)))
    while "{n}" in line:
        line = line.replace("{n}", f"{chance.choice(names)}.size({chance.randrange(2)})", 1)
    first = names[-1] if chance.random() < 0.7 else chance.choice(names)
    return f"a, b = {first}, {chance.choice(names)}\n{line}\nv{len(names)} = v\n"


def make_source(chance, example):
    """Of a module that takes `example`."""
    names, body = ["z", "x"], ""
    for _ in range(chance.randint(2, 6)):
        longer = body + _make_line(chance, names)
        source = SOURCE.format(body=textwrap.indent(longer, " " * 8))
        try:
            build(source)(**copy.deepcopy(example))
        except (RuntimeError, IndexError, ValueError):
            continue
        names, body = [*names, f"v{len(names)}"], longer
    body += f"return {names[-1]}, {chance.choice(names)}"
    return SOURCE.format(body=textwrap.indent(body, " " * 8))
