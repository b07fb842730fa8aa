"""A compiled module gives eager's result or refuses, whatever it is called with.

`--random-modules` sets how many modules are tried.
"""

import contextlib
import copy
import random

import pytest
import torch
from random_modules import MEMORY, build, make_call, make_source
from torch.nn.attention import SDPBackend, sdpa_kernel

import qdq
from qdq import _torch as internals
from qdq._torch import graphs, shortcuts
from qdq._tracing import trace

pytestmark = pytest.mark.filterwarnings("ignore:.*left to PyTorch:qdq.QDQWarning")


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("random_modules")
    if metafunc.function is test_the_result_is_eagers_or_a_refusal:
        metafunc.parametrize("seed", range(count))
    else:
        metafunc.parametrize("seed", range(count // 4))


def make_case(seed):
    chance = random.Random(seed)
    example = make_call(chance, [0, *[1] * 4, *[2, 3, 4, 5] * 4])
    source = make_source(chance, example)
    print(source[source.index("    def forward") :], describe(example))
    return chance, example, source


def describe(call):
    return {name: getattr(value, "shape", value) for name, value in call.items()}


def test_the_result_is_eagers_or_a_refusal(seed, record_property):
    chance, example, source = make_case(seed)
    model, reference = build(source), build(source).eval()
    try:
        fast = qdq.quantize(model, example, recipe=None)
    except qdq.QDQError as error:
        assert "keeps no state" in str(error)
        assert any(line in source for line in MEMORY)
        return
    finally:
        assert (model.cache, model.table, model.calls, model.is_learning) == ({}, None, 0, True)
        assert not hasattr(model, "last")
        first = model.eval()(**copy.deepcopy(example))
        assert all(type(each) is torch.Tensor for each in first)

    calls = [example, *(make_call(chance, [0, 1, 1, 2, 3, 4, 7], example) for _ in range(40))]
    counts = {"valid": 0, "refused": 0}
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        try:
            # The fused kernel turns a query with NaN into zeros.
            with sdpa_kernel(SDPBackend.MATH):
                expected = reference(**theirs)
        except (RuntimeError, IndexError, ValueError, TypeError):
            # Any answer will do, but not a crash.
            with contextlib.suppress(qdq.QDQError):
                fast(**ours)
            continue
        counts["valid"] += 1
        try:
            actual = fast(**ours)
        except qdq.QDQError:
            assert call is not example
            counts["refused"] += 1
            continue
        torch.testing.assert_close(
            (actual, ours),
            (expected, theirs),
            rtol=1e-3,
            atol=1e-3,
            equal_nan=True,
            msg=lambda text, call=call: f"{describe(call)}: {text}",
        )
    record_property("calls", counts)


def test_shortcuts_change_no_graph(seed, monkeypatch):
    chance, example, source = make_case(seed)

    def export():
        with contextlib.suppress(qdq.QDQError):
            return trace(build(source).eval(), ((), example), None, functional=True).program

    def describe_nodes(program, shapes):
        """With numbers for sizes, since PyTorch may or may not write 1 where a guard says so."""
        symbols = graphs.bind_symbols(program, shapes)

        def evaluate(size):
            return graphs._evaluate(graphs._get_expression(size), symbols)

        return [
            (node.target, [(x.dtype, *map(evaluate, x.shape)) for x in tensors])
            for node in program.graph.nodes
            if (tensors := internals.get_tensors(node.meta.get("val")))
        ]

    quick = export()
    monkeypatch.setattr(shortcuts, "take_shortcuts", lambda *_, **__: contextlib.nullcontext())
    plain = export()
    assert (quick is None) == (plain is None)
    own = [each.shape for each in example.values()]
    for attempt in range(20 if plain else 0):
        sizes = {n: chance.choice([n, chance.randint(1, 9)]) if attempt else n for n in range(6)}
        shapes = [(sizes[batch], sizes[length], width) for batch, length, width in own]
        if (internals.accepts if attempt else internals.meets_guards)(plain, shapes):
            assert internals.meets_guards(quick, shapes)
            assert describe_nodes(quick, shapes) == describe_nodes(plain, shapes)
