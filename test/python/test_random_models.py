"""Seeded random graphs, recipes and shapes, against fake quantization in eager PyTorch."""

import random

import pytest
import references
import torch
import torch.nn.functional as F
from helpers import relative_error
from torch import nn

import qdq

WEIGHTS = {
    '{ format = "int8", granularity = "channel" }': lambda w: references.integers(w, 8, 999),
    '{ format = "int4", group_size = 8 }': lambda w: references.integers(w, 4, 8),
    '{ format = "int3", group_size = 16 }': lambda w: references.integers(w, 3, 16),
    '"mxfp4"': lambda w: references.mx(w, "mxfp4"),
    '"float"': lambda w: w,
}
ACTIVATIONS = {
    '{ range = "calibrated" }': lambda x, seen: references.uint8(x, seen.min(), seen.max()),
    '{ range = "dynamic" }': lambda x, _: references.uint8(x, *x.aminmax(dim=-1, keepdim=True)),
    '"float"': lambda x, _: x,
}
# Each takes a value, and an earlier one.
STEPS = [
    lambda x, _: x.relu(),
    lambda x, _: F.gelu(x),
    lambda x, _: x.softmax(-1) * 9,
    lambda x, _: F.rms_norm(x, x.shape[-1:], eps=0.1),
    lambda x, _: x.flip(1).clone().mul_(2),
    lambda x, _: x.transpose(0, 1).contiguous().transpose(0, 1),
    lambda x, _: x + x[:, :1].tanh(),
    lambda x, y: x * y.mean(-1, keepdim=True).sigmoid(),
    lambda x, y: torch.cat([x, y], -1)[..., 1:],
    lambda x, y: x + y if x.size(-1) == y.size(-1) else x - y.amax(-1, keepdim=True) / 4,
]


class RandomModel(nn.Module):
    def __init__(self, chance):
        super().__init__()
        self.features = chance.choice([3, 16, 37])
        self.layers, self.nodes, self.rules = nn.ModuleList(), [], []
        values = [torch.ones(1, 1, self.features)]
        while len(self.layers) < 4:
            sources = [
                max(len(values) - chance.choice([1, 1, 1, 2]), 0),
                chance.randrange(len(values)),
            ]
            x, y = (values[each] for each in sources)
            step = chance.choice(STEPS)
            if chance.random() < 0.4:
                step = len(self.layers)
                columns = chance.choice([2, 16, 33, 70])
                self.layers.append(nn.Linear(x.size(-1), columns, bias=chance.random() < 0.7))
                self.rules.append((chance.choice([*WEIGHTS]), chance.choice([*ACTIVATIONS])))
            self.nodes.append((step, sources))
            values.append(self.layers[step](x) if isinstance(step, int) else step(x, y))

    def forward(self, x):
        return self.run(x, lambda number, x: self.layers[number](x))

    def run(self, x, run_layer):
        values, results = [x], []
        for step, (first, second) in self.nodes:
            if isinstance(step, int):
                results.append(run_layer(step, values[first]))
            values.append(
                results[-1] if isinstance(step, int) else step(values[first], values[second])
            )
        return torch.cat([each[..., :2] for each in results] + results[-1:], -1)

    def write_recipe(self):
        return "".join(
            f'[[rule]]\nmodule = "layers.{number}"\nweights = {weights}\nactivations = {inputs}\n'
            for number, (weights, inputs) in enumerate(self.rules)
        )

    def simulate(self, x, batches):
        seen = [torch.empty(0) for _ in self.layers]

        def observe(number, x):
            seen[number] = torch.cat([seen[number], x.flatten()])
            layer, (weights, _) = self.layers[number], self.rules[number]
            # Calibration keeps a format that takes no range.
            weight = WEIGHTS[weights](layer.weight) if "mx" in weights else layer.weight
            return F.linear(x, weight, layer.bias)

        def run_rounded(number, x):
            layer, (weights, inputs) = self.layers[number], self.rules[number]
            x = ACTIVATIONS[inputs](x, seen[number])
            return F.linear(x, WEIGHTS[weights](layer.weight), layer.bias)

        for batch in batches:
            self.run(batch, observe)
        return self.run(x, run_rounded)


@pytest.mark.parametrize("seed", range(10))
def test_a_compiled_model_is_its_simulation(seed, recipe):
    chance = random.Random(seed)
    model = RandomModel(chance)

    def draw():
        return torch.randn(chance.choice([1, 2, 5]), chance.choice([1, 3, 29]), model.features)

    batches = [draw() for _ in range(3)]
    fast = qdq.quantize(model, draw(), recipe(model.write_recipe()), batches)
    inputs = [draw() for _ in range(8)]
    actual = torch.cat([fast(x).flatten(0, 1) for x in inputs])
    expected = torch.cat([model.simulate(x, batches).flatten(0, 1) for x in inputs])
    # A value at a tie may round the other way, which moves its row a little.
    assert ((actual - expected).abs().amax(-1) < 1e-4).double().mean() > 0.8
    assert relative_error(actual, expected) < 5e-3
