"""What a trace assumes is checked, and the model and the process stay as they were."""

import concurrent.futures
import copy
import dataclasses
import functools
import io
import logging
import queue
import random
import re
import threading
import types

import accelerate
import pytest
import torch
import transformers
from helpers import (
    ROOT,
    Function,
    assert_same,
    compile_float,
    copy_state,
    mlp,
    relative_error,
    stated,
)
from torch import nn

import qdq

assert_close = functools.partial(torch.testing.assert_close, equal_nan=True)


def refuses(message):
    return pytest.raises(qdq.QDQError, match=re.escape(message))


def module(forward, **attributes):
    model = type("Model", (nn.Module,), {"forward": forward})()
    vars(model).update(attributes)
    return model


def test_the_size_of_an_input_that_is_never_read():
    x = torch.randn(2)
    fast = compile_float(lambda x, y: x / len(y), x, torch.ones(3))
    assert_close(fast(x, torch.zeros(3)), x / 3)
    with refuses("input 'args_1' must be float32[3], but is float32[5]"):
        fast(x, torch.ones(5))
    fast = compile_float(lambda x, y: x + (1 if y.size(0) > 4 else 2), x, torch.ones(3))
    assert_close(fast(x, torch.ones(1)), x + 2)
    with refuses("'args_1'"):
        fast(x, torch.ones(5))


def test_whether_an_input_that_is_never_read_is_empty():
    x = torch.randn(2)
    fast = compile_float(lambda x, y: -x if y is None or y.numel() > 0 else x, x, torch.ones(3))
    assert_close(fast(x, torch.ones(0)), x)


def test_the_presence_and_dtype_of_an_input_that_is_never_read():
    x, y = torch.randn(2), torch.ones(3)
    fast = qdq.quantize(module(lambda _, x, y=None: x if y is None else -x), (x, y), None)
    with refuses("input 'y' is missing"):
        fast(x)
    model = module(lambda _, x, y=None: x.to(torch.float32 if y is None else y.dtype) * 2)
    fast = qdq.quantize(model, (x, y), None)
    assert_close(fast(x), x * 2)
    with refuses("input 'y' must be torch.float32"):
        fast(x, y.double())


def test_arguments_that_are_no_tensors():
    x = torch.arange(3)
    model = module(lambda _, x, gain, rest=None, shift=1.0: x * gain + shift)
    fast = qdq.quantize(model, (x, 2, []), None)
    assert_same(fast(x, 2, [], shift=1.0), x * 2 + 1.0)
    with refuses("compiled without the argument 'shift'"):
        fast(x, 2, [], shift=1)
    with refuses("compiled for gain=2, but got 2.0"):
        fast(x, 2.0, [])
    with refuses("the argument 'rest' differs"):
        fast(x, 2)


def test_the_order_of_keys():
    a, b = torch.randn(2, 3)
    by_name = compile_float(lambda parts: parts["a"] - parts["b"], {"a": a, "b": b})
    assert_close(by_name({"b": b, "a": a}), a - b)
    in_order = compile_float(lambda parts: torch.cat([*parts.values()]), {"a": a, "b": b})
    with refuses("the order of the keys in 'args_0', which must be 'a', 'b'"):
        in_order({"b": b, "a": a})
    model = module(lambda _, **parts: torch.cat([*parts.values()]))
    with refuses("the order of the keyword arguments"):
        qdq.quantize(model, {"a": a, "b": b}, None)(b=b, a=a)


@pytest.mark.parametrize("example", [0, 1, 2, 3])
def test_an_empty_cache_is_ordinary(example):
    def function(past, x):
        return torch.cat([past, x]) if past.size(0) > 0 else x * 2

    fast = compile_float(function, torch.randn(example, 4), torch.randn(3, 4))
    for past, new in (0, 3), (0, 1), (1, 1), (5, 2):
        call = torch.randn(past, 4), torch.randn(new, 4)
        assert_close(fast(*call), function(*call))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.sum(0) / max(1, x.size(0)) + y.sum(),
        lambda x, y: y[-x.size(0) :],
        lambda x, y: x if x.numel() else y,
        lambda x, y: (torch.cat([x, y]), x.size(0)),
    ],
)
def test_sizes_of_zero(function):
    fast = compile_float(function, torch.randn(2, 4), torch.randn(5, 4))
    call = torch.randn(0, 4), torch.randn(6, 4)
    assert_close(fast(*call), function(*call))


def test_a_path_that_skips_a_layer_keeps_the_ranges_of_the_others():
    def forward(self, past, x):
        parts = [nn.functional.linear(past, self.first)] if past.size(0) else []
        return torch.cat([*parts, nn.functional.linear(x, self.second)])

    model = module(forward)
    model.first, model.second = (nn.Parameter(torch.randn(16, 16)) for _ in range(2))
    past, x = torch.randn(50, 16) / 100, torch.randn(40, 16)
    fast = qdq.quantize(model, (past, x), stated("w8a8"), [(past, x)])
    assert relative_error(fast(past[:0], x), model(past[:0], x)) < 0.02


def test_a_slice_whose_bound_may_have_either_sign():
    def function(x):
        return x[-(x.size(0) - 1) :] * 2

    fast = compile_float(function, torch.randn(4, 3))
    for length in 1, 2, 7:
        x = torch.randn(length, 3)
        assert_close(fast(x), function(x))


def test_attention_over_no_keys():
    attend = torch.nn.functional.scaled_dot_product_attention
    fast = compile_float(lambda q, k: attend(q, k, k), torch.randn(3, 2, 4), torch.randn(3, 5, 4))
    query, none = torch.randn(3, 2, 4), torch.randn(3, 0, 4)
    assert_close(fast(query, none), torch.zeros(3, 2, 4))
    query[1, 0, 2] = torch.nan
    assert_close(fast(query, none), attend(query, none, none), equal_nan=True)


def test_an_empty_batch_needs_no_program_of_its_own():
    fast = qdq.quantize(mlp(), torch.randn(3, 24))
    assert fast(torch.randn(0, 24)).shape == (0, 5)
    assert fast.mlir().count("func.func") == 1


@pytest.mark.parametrize("mask", [(4, 1, 7), (1, 5, 1), (1, 1, 1)])
def test_an_operand_that_broadcasts(mask):
    example = torch.randn(mask), torch.randn(4, 5, 6), torch.randn(4, 6, 7)
    assert_close(compile_float(torch.baddbmm, *example)(*example), torch.baddbmm(*example))


def test_a_computed_size_that_broadcasts():
    x, y = torch.randn(3, 4), torch.randn(5, 4)
    fast = compile_float(lambda x, y: x[: x.size(0) // 2] + y, x, y)
    assert_close(fast(x, y), x[:1] + y)


def test_an_input_that_is_changed_in_place():
    def append(cache, x):
        cache[:, 0] = x
        return cache.sum(1)

    cache, x = torch.ones(2, 3), torch.tensor([5.0, 7.0])
    fast = compile_float(append, cache, x)
    assert cache.eq(1).all()
    assert fast(cache, x).tolist() == [7, 9]
    assert cache.tolist() == [[5, 1, 1], [7, 1, 1]]
    with refuses("shares memory with input 'args_1'"):
        fast(cache, cache[:, 1])


def test_calibration_leaves_its_batches_alone():
    model, x = nn.Sequential(nn.ReLU(inplace=True), mlp()), torch.randn(64, 24)
    batch = x.clone()
    fast = qdq.quantize(model, batch, calibration=[batch, batch])
    qdq.report(model, fast, [batch])
    assert_same(batch, x)
    assert relative_error(fast(batch), model(x)) < 0.02
    assert_same(batch, x)


def test_a_result_that_depends_on_strides():
    x = torch.randn(3, 3)
    fast = compile_float(lambda x: x.as_strided((2,), (1,)) * 1, x)
    assert_same(fast(x), x[0, :2])
    with refuses("must be contiguous"):
        fast(x.t())


def test_sizes_that_turn_a_copy_into_a_view():
    def function(x):
        y = (x + 1).transpose(0, 1).reshape(x.shape) * 2
        y.transpose(0, 1).contiguous().add_(1)
        return y

    fast, x = compile_float(function, torch.randn(4, 5, 3)), torch.randn(6, 7, 3)
    assert_same(fast(x), function(x))
    with pytest.raises(qdq.QDQError):
        fast(torch.randn(4, 4, 3))


class Merging(nn.Linear):
    """Adds its update to its weight for inference, as LoRA layers do."""

    is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.weight.data += -1 if mode else 1
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) * (1 if self.is_merged else 100)


def test_eval_is_called_and_taken_back():
    model, x = nn.Sequential(Merging(4, 4), nn.Dropout()), torch.randn(3, 4)
    model[1].eval()
    before, memory = copy_state(model), model[0].weight.data_ptr()
    assert_close(qdq.quantize(model, x, None)(x), copy.deepcopy(model).eval()(x))
    assert_same(copy_state(model), before)
    assert model[0].weight.data_ptr() == memory and "is_merged" not in vars(model[0])
    assert [each.training for each in model.modules()] == [True, True, False]


SHARED, RAMP = {}, None


@functools.lru_cache(maxsize=4)
def get_ramp(size):
    return torch.arange(size)


def get_global_ramp():
    global RAMP
    RAMP = torch.arange(4) if RAMP is None else RAMP
    return RAMP


def keep_in(owner):
    if not hasattr(owner, "ramp"):
        owner.ramp = torch.arange(4)
    return owner.ramp


@pytest.mark.parametrize(
    "get",
    [
        lambda self: self.table.setdefault("ramp", torch.arange(4)),
        lambda self: self.table["inner"][0].setdefault("ramp", torch.arange(4)),
        lambda self: keep_in(self),
        lambda self: keep_in(self.helper),
        lambda self: keep_in(type(self)),
        lambda self: SHARED.setdefault("ramp", torch.arange(4)),
        lambda self, kept={}: kept.setdefault("ramp", torch.arange(4)),
        lambda self: get_ramp(4),
        lambda self: get_global_ramp(),
    ],
)
def test_a_cache_keeps_nothing_of_the_trace(get, one_export):
    model = module(lambda self, x: x + get(self), table={"inner": [{}]})
    model.helper, x = types.SimpleNamespace(), torch.randn(3, 4)
    fast = qdq.quantize(model, x, None)
    assert model.table == {"inner": [{}]} and not vars(model.helper)
    assert type(model(x)) is torch.Tensor
    assert_same(model(x), x + torch.arange(4))
    assert_same(fast(x), x + torch.arange(4))


def test_records_of_calls_are_no_state(one_export):
    def forward(self, x):
        self.calls += 1
        self.last = x * 2
        return self.last + 1

    model, seen, x = module(forward, calls=0), [], torch.randn(3)
    model.register_forward_hook(lambda _, __, output: seen.append(output))
    assert_same(qdq.quantize(model, x, None)(x), x * 2 + 1)
    assert (model.calls, seen, hasattr(model, "last")) == (0, [], False)


def recur(self, x):
    self.state = x if self.state is None else self.state + x
    return self.state


def delay(self, x):
    previous, self.state = self.state, x
    return x if previous is None else x - previous


def warm_up(self, x):
    self.state += 1
    return x if self.state < 1000 else x * 2


def gather(self, x):
    self.state.append(x)
    return torch.stack(self.state).mean(0)


def keep_the_greatest(self, x):
    self.state = torch.maximum(self.state, x.max())
    return x / self.state


def add_later(self, x):
    if self.state:
        self.weight.add_(1)
    self.state = True
    return x * self.weight


@pytest.mark.parametrize(
    ("forward", "state"),
    [
        (recur, None),
        (delay, None),
        (warm_up, 0),
        (gather, []),
        (keep_the_greatest, torch.tensor(1.0)),
        (add_later, False),
    ],
)
def test_state_in_a_plain_attribute_is_refused(forward, state, one_export):
    model = module(forward, state=state, weight=torch.ones(3))
    with refuses("depends on its earlier calls, which change 'state"):
        qdq.quantize(model, torch.zeros(3), None)
    assert model.state is state and model.weight.tolist() == [1, 1, 1]


def test_what_a_trace_would_freeze_is_refused(one_export):
    with refuses("the state of random"):
        compile_float(lambda x: x + random.random(), torch.ones(3))

    def swap(layer, x):
        layer.weight.data = layer.weight.data * 2
        return layer(x)

    with refuses("assigns to a tensor's .data"):
        qdq.quantize(Function(swap, layer=nn.Linear(3, 3)), torch.ones(2, 3), None)


@dataclasses.dataclass(frozen=True, slots=True)
class Inner:
    values: torch.Tensor
    gain: int = 2


@dataclasses.dataclass
class Outer:
    inner: Inner
    rest: list

    def __post_init__(self):
        self.rest = [each + 1 for each in self.rest]


def test_dataclasses_go_in_and_come_out(tmp_path):
    def forward(layer, batch):
        return Outer(Inner(layer(batch.inner.values) * batch.inner.gain, 5), batch.rest)

    def make(rows):
        return Outer(Inner(torch.randn(rows, 24)), [torch.randn(rows)])

    model, batch = Function(forward, layer=mlp()), make(7)
    qdq.quantize(model, make(3), calibration=[make(50)]).save(tmp_path / "model.qdq")
    result, expected = qdq.load(tmp_path / "model.qdq")(batch), model(batch)
    assert (type(result), type(result.inner), result.inner.gain) == (Outer, Inner, 5)
    assert_close(result.inner.values, expected.inner.values, atol=0.05, rtol=0)
    assert_close(result.rest, expected.rest)


def test_models_that_cannot_be_traced_are_told_why():
    x = torch.randn(2, 24)
    with refuses("accelerate has offloaded the weights of module '0'"):
        qdq.quantize(accelerate.cpu_offload(mlp(), "cpu"), x)
    with refuses("is lazy and has no weights yet"):
        qdq.quantize(nn.LazyLinear(3), x)
    for function in (lambda x: x if x.sum() > 0 else -x), (lambda x: x * x.numpy().max()):
        with pytest.raises(qdq.QDQError, match=r"faithful.py:\d+: a branch, size or number dep"):
            compile_float(function, x)

    def read_packed(lstm, x, lengths):
        return lstm(nn.utils.rnn.pack_padded_sequence(x, lengths))[1][0]

    with refuses("packed sequence"):
        example = torch.randn(5, 2, 3), torch.tensor([5, 3])
        qdq.quantize(Function(read_packed, lstm=nn.LSTM(3, 4)), example)


def describe_process():
    return (
        torch.compiler.is_compiling(),
        torch.backends.mkldnn.enabled,
        logging.root.manager.disable,
        dict(vars(torch.Tensor)),
        dict(vars(nn.Module)),
        dict(vars(logging.Logger)),
        max,
    )


def test_threads_quantize_at_once():
    shared, x = mlp(), torch.randn(4, 24)
    models = [shared, shared, mlp(), mlp()]
    expected = [qdq.quantize(each, x)(x) for each in models]
    before = describe_process()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda each: qdq.quantize(each, x)(x), models)), expected)
    assert describe_process() == before


def test_another_thread_does_not_notice_a_trace(caplog, one_export):
    other, x = mlp(), torch.randn(4, 24)
    # Objects of the standard library are no part of a model's state.
    results = queue.SimpleQueue()

    def work():
        logging.getLogger("server").error("a request failed")
        results.put(other(x))

    def forward(x):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return x + 1

    compile_float(forward, x)
    assert "a request failed" in caplog.text
    assert_close(results.get_nowait(), other(x))


def test_a_state_dict_carries_a_compiled_model(one_export):
    x = torch.randn(4, 24)
    first, second = (nn.Sequential(qdq.quantize(mlp(), x), nn.Linear(5, 2)) for _ in range(2))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_same(second(x), first(x))
    with pytest.raises(RuntimeError, match=r'Missing key.*"0\.artifact"'):
        second.load_state_dict({"1.weight": torch.ones(2, 5), "1.bias": torch.ones(2)})
    with pytest.raises(RuntimeError, match="holds no compiled model"):
        second[0].load_state_dict({"artifact": torch.zeros(9, dtype=torch.uint8)})


def test_an_artifact_names_no_folder_of_its_author(tmp_path, one_export):
    config = transformers.LlamaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    model = Function(lambda llama, ids: llama(ids)[0] * 2, llama=transformers.LlamaModel(config))
    qdq.quantize(model, torch.ones(2, 3, dtype=torch.long)).save(tmp_path / "model.qdq")
    stored = b"".join(each.read_bytes() for each in (tmp_path / "model.qdq").iterdir())
    assert b"transformers/models/llama/modeling_llama.py" in stored
    assert str(ROOT).encode() not in stored and b"site-packages" not in stored
