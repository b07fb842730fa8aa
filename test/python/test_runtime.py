"""The threads and the memory of a call."""

import ctypes
import gc
import os
import subprocess

import pytest
import torch
from helpers import ROOT, Function, compile_float
from safetensors.torch import load_file, save_file

import qdq

# Each kernel then touches enough to run on all threads.
SHAPE = (200, 256)


def make_chain(layers, x):
    for layer in layers:
        x = layer(x).relu()
    return x


@pytest.mark.parametrize(("threads", "policy"), [(2, "active"), (2, "passive"), (37, "active")])
def test_threads_that_spin_sleep_or_lack_a_core_give_the_same(tmp_path, chain, threads, policy):
    folder, expected = chain
    command = [ROOT / "build/bin/quant-run", folder / "model", "--input", folder / "in"]
    command += ["--output", tmp_path / "out", "--profile", "--repeat", "20"]
    settings = {"QDQ_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": policy}
    subprocess.run(command, env=os.environ | settings, check=True, timeout=120)
    torch.testing.assert_close(load_file(tmp_path / "out")["output0"], expected)


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    layers = torch.nn.ModuleList(torch.nn.Linear(256, 256) for _ in range(6))
    model, x = Function(make_chain, layers=layers), torch.randn(SHAPE)
    qdq.quantize(model, x, recipe=None).save(folder / "model")
    save_file({"args_0": x}, folder / "in")
    return folder, model(x).detach()


def test_a_fallback_between_kernels_has_pytorch_s_threads():
    seen = []

    @torch.library.custom_op("qdq_test::count_threads", mutates_args=())
    def count_threads(x: torch.Tensor) -> torch.Tensor:
        seen.append(ctypes.CDLL("libgomp.so.1").omp_in_parallel())
        return x.flip(0)

    count_threads.register_fake(torch.empty_like)
    x = torch.randn(SHAPE)
    with pytest.warns(qdq.QDQWarning, match="count_threads"):
        fast = compile_float(lambda x: count_threads(x * 2) + 1, x)
    assert torch.equal(fast(x), x.flip(0) * 2 + 1)
    assert seen == [0]


def test_an_error_on_any_thread_ends_only_that_call():
    table = torch.nn.Embedding(10, SHAPE[1])
    ids = torch.randint(0, 10, SHAPE[:1])
    fast = qdq.quantize(Function(lambda table, ids: table(ids), table=table), ids, recipe=None)
    for place in (0, len(ids) // 2, -1) * 10:
        wrong = ids.clone()
        wrong[place] = 10
        with pytest.raises(qdq.QDQError, match="out of range"):
            fast(wrong)
        assert torch.equal(fast(ids), table(ids))


def test_only_memory_that_nobody_holds_is_used_again():
    x = torch.randn(SHAPE)
    fast = compile_float(lambda x: x + 1, x)
    first = fast(x)
    address, row = first.data_ptr(), first[3]
    del first
    second = fast(-x)
    assert second.data_ptr() != address
    assert torch.equal(row, x[3] + 1)

    del row
    third = fast(x * 2)
    assert third.data_ptr() == address
    del fast
    gc.collect()
    assert torch.equal(second, 1 - x)
    assert torch.equal(third, x * 2 + 1)
