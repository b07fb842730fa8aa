"""Placement, autocast and insertion on random graphs, in every order."""

import collections
import itertools
import random
import re

import pytest
from helpers import stated, tool

SHAPE = "1x4x4x"
DEVICES = ["cpu", "cpu", "cuda:0", "cuda:0", "cuda:1", "meta", None, None]
NUM_GRAPHS = 40


def tensor(dtype):
    return f"tensor<{SHAPE}{dtype}>"


class Graph:
    """A module whose devices are drawn at random, as are the dtypes of its aten ops."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.numbers = itertools.count()
        self.globals, self.lines = [], []

    def draw_pin(self, *more):
        device = self.chance.choice(DEVICES)
        attributes = [*more, f"qdq.device = #qdq.device<{device}>"] if device else more
        return f" {{{', '.join(attributes)}}}" if attributes else ""

    def emit(self, text, dtype):
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {text}")
        return name, dtype

    def call(self, target, dtype, literals="", **operands):
        arguments = ", ".join(f"{key} = {name}" for key, (name, _) in operands.items())
        types = ", ".join(tensor(each) for _, each in operands.values())
        path = f'{{qdq.module = "m{next(self.numbers)}"}}'
        return self.emit(
            f'aten.call "{target}"({arguments}{literals}) {path} : ({types}) -> {tensor(dtype)}',
            dtype,
        )

    def as_f32(self, value):
        return (
            value
            if value[1] == "f32"
            else self.call("to.dtype", "f32", ", dtype = f32", self_=value)
        )

    def weight(self):
        name, dtype = f"@w{next(self.numbers)}", self.chance.choice(["f32", "f32", "bf16", "f16"])
        self.globals.append(f"qdq.global {name} : {tensor(dtype)}{self.draw_pin()}")
        return self.emit(f"qdq.load {name} : {tensor(dtype)}", dtype)

    def region(self, values, depth, terminator):
        self.lines[-1] += " {"
        last = self.as_f32(self.block(values, 3, depth + 1)[-1])
        self.lines += [f"{terminator} {last[0]} : {tensor('f32')}", "}"]

    def step(self, values, depth):
        x, y = self.chance.choices(values[-5:], k=2)
        kinds = ["layer", "layer", "product", "add", "unary", "linalg", "tosa", "transfer", "call"]
        kind = self.chance.choice(kinds + ["loop", "if", "autocast"] * (depth < 2))
        f32 = tensor("f32")
        if kind in ("layer", "product"):
            return self.call("bmm", x[1], self_=x, mat2=self.weight() if kind == "layer" else y)
        if kind == "add":
            return self.call("add.Tensor", x[1] if x[1] == y[1] else "f32", self_=x, other=y)
        if kind == "unary":
            return self.call(self.chance.choice(["relu", "exp", "trace"]), x[1], self_=x)
        if kind == "transfer":
            device = self.chance.choice(["cpu", "cuda:0"])
            return self.emit(f"qdq.transfer {x[0]} : {tensor(x[1])} to #qdq.device<{device}>", x[1])

        (a, _), (b, _) = self.as_f32(x), self.as_f32(y)
        if kind == "linalg":
            name = self.chance.choice(["batch_matmul", "add"])
            return self.emit(
                f"linalg.{name} ins({a}, {b} : {f32}, {f32}) outs(%zeros : {f32}) -> {f32}", "f32"
            )
        if kind == "tosa":
            types = f"({f32}, {f32}, tensor<1xf32>, tensor<1xf32>) -> {f32}"
            return self.emit(f"tosa.matmul {a}, {b}, %zero, %zero : {types}", "f32")
        if kind == "call":
            return self.emit(f"func.call @square({a}) : ({f32}) -> {f32}", "f32")
        if kind == "loop":
            i, carried = f"%i{next(self.numbers)}", f"%c{next(self.numbers)}"
            result = self.emit(
                f"scf.for {i} = %n to %n step %n iter_args({carried} = {a}) -> {f32}", "f32"
            )
            self.region([*values, (carried, "f32")], depth, "scf.yield")
        elif kind == "if":
            result = self.emit(f"scf.if %flag -> {f32}", "f32")
            self.region(values, depth, "scf.yield")
            self.lines.append(f"else {{ scf.yield {b} : {f32} }}")
        else:
            setting = (
                f"{self.chance.choice(['cpu', 'cuda'])} {self.chance.choice(['off', 'to f16'])}"
            )
            result = self.emit(f"qdq.autocast {setting} -> {f32}", "f32")
            self.region(values, depth, "qdq.yield")
        return result

    def block(self, values, length, depth):
        values = list(values)
        for _ in range(length):
            values.append(self.step(values, depth))
        return values

    def build(self):
        name, dtype = self.block([("%x", "f32"), ("%y", "bf16")], 14, 0)[-1]
        f32, globals_, body = tensor("f32"), "\n".join(self.globals), "\n".join(self.lines)
        return f"""{globals_}
        func.func private @square(%x: {f32}) -> {f32} {{
          %0 = aten.call "bmm"(self = %x, mat2 = %x) : ({f32}, {f32}) -> {f32}
          return %0 : {f32}
        }}
        func.func @main(%x: {f32}{self.draw_pin()}, %y: {tensor("bf16")}{self.draw_pin()},
                        %n: index, %flag: i1) -> ({tensor(dtype)}{self.draw_pin()}) {{
          %zeros = arith.constant dense<0.0> : {f32}
          %zero = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
          {body}
          return {name} : {tensor(dtype)}
        }}""".replace("self_ =", "self =")


def run(text, folder, *passes):
    (folder / "in.mlir").write_text(text)
    return tool("quant-opt", folder / "in.mlir", "--split-input-file", *passes)


def get_sites(text):
    """The factors that are quantized, by module and argument, in each graph."""
    return [
        collections.Counter(re.findall(r'qdq\.global mutable @"?(main[\w.]+_range)', graph))
        for graph in text.split("// -----")
    ]


@pytest.mark.parametrize(
    ("place", "dtype", "recipe"),
    [
        ("", "bf16", "w8a8"),
        ("", "f16", "w8a8-dynamic"),
        ("=device=cuda:1", "f16", "w8a8"),
        ("", "bf16", stated("w8a8")),
    ],
)
def test_any_order_verifies_and_is_final(place, dtype, recipe, tmp_path):
    source = "\n// -----\n".join(Graph(f"{dtype}{place}{n}").build() for n in range(NUM_GRAPHS))
    passes = [
        f"--qdq-place{place}",
        f"--qdq-autocast=dtype={dtype}",
        f"--qdq-insert-fake-quant=recipe={recipe}",
    ]
    verifiers = ["--qdq-verify-placement", "--qdq-verify-dtypes"]
    for order in itertools.permutations(passes):
        result = run(source, tmp_path, *order, *verifiers)
        assert result.count("qdq.fake_quant") > 5 * NUM_GRAPHS
        for again in passes:
            assert run(result, tmp_path, again) == result, f"{again} after {order}"
        run(result, tmp_path, "--qdq-widen-quantized", *verifiers, "--qdq-convert", *verifiers)


def test_autocast_and_insertion_choose_the_same_sites(tmp_path):
    source = "\n// -----\n".join(Graph(seed).build() for seed in range(NUM_GRAPHS))
    passes = ["--qdq-autocast=dtype=bf16", f"--qdq-insert-fake-quant=recipe={stated('w8a8')}"]
    first, second = (get_sites(run(source, tmp_path, *order)) for order in (passes, passes[::-1]))
    assert all(first)
    assert first == second
