"""The C API on simulated GPUs: pinned inputs, memory pools, graphs and late errors."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
import torch
from cuda_driver import SIMULATED, Driver, DriverError
from helpers import ROOT, assert_same, compile_float
from simulated import count

import qdq

pytestmark = [SIMULATED, pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU is real")]
X = torch.linspace(-2, 2, 24).view(3, 8)
F32, HOST, GLOBAL_CAPTURE = 8, -1, 0
GetStream = ctypes.CFUNCTYPE(c_void_p, c_int, c_void_p)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class Hooks(ctypes.Structure):
    _fields_ = (("get_stream", GetStream), ("others", c_void_p * 3))


class Host:
    """What a program in C does with a model, on a stream of its own."""

    def __init__(self, folder):
        self.cu = Driver()
        self.cu.select(0)
        self.stream = self.cu.new("streamCreate", 0)
        self.api = ctypes.CDLL(ROOT / "build/lib/libQDQRuntime-C.so")
        self.api.qdqErrorGetMessage.restype, self.api.qdqOutputsGet.restype = c_char_p, Tensor
        self.hooks = Hooks(GetStream(lambda *_: self.stream.value))
        artifact = self.new("qdqArtifactRead", bytes(folder))
        self.model = self.new("qdqModelCreateWithHooks", artifact, None, byref(self.hooks))

    def new(self, name, *arguments):
        function, result = getattr(self.api, name), c_void_p()
        function.restype = c_void_p
        if error := function(*arguments, byref(result)):
            raise qdq.QDQError(self.api.qdqErrorGetMessage(c_void_p(error)).decode())
        return result

    def run(self, address, device, rows=3):
        x = Tensor(b"args_0", F32, 2, (c_int64 * 2)(rows, X.size(1)), address)
        inputs = byref(x), byref(c_int(device)), c_size_t(1)
        return self.new("qdqModelRunOnDevices", self.model, *inputs, None)

    def take(self, outputs):
        output = self.api.qdqOutputsGet(outputs, c_size_t(0))
        self.cu.streamSynchronize(self.stream)
        y = self.cu.download(c_void_p(output.data), np.empty(output.shape[:2], np.float32))
        self.api.qdqOutputsDestroy(outputs)
        return torch.from_numpy(y)

    def pin(self):
        address = self.cu.new("memHostAlloc", c_size_t(X.nbytes), 0).value
        ctypes.memmove(address, X.data_ptr(), X.nbytes)
        return address


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    compile_float(lambda x: x * 2 + 1, X).cuda().save(path)
    return path


def test_the_simulator_notices_pinned_memory_that_changes_too_soon(folder):
    host = Host(folder)
    pinned, on_gpu = host.pin(), host.cu.upload(X.numpy())
    host.cu.memcpyHtoDAsync_v2(on_gpu, c_void_p(pinned), c_size_t(X.nbytes), host.stream)
    ctypes.memset(pinned, 0, X.nbytes)
    with pytest.raises(DriverError, match="changed while a copy read it"):
        host.cu.streamSynchronize(host.stream)


def test_a_pinned_input_may_be_reused_at_once(folder):
    host = Host(folder)
    outputs = host.run(pinned := host.pin(), HOST)
    ctypes.memset(pinned, 0, X.nbytes)
    assert_same(host.take(outputs), X * 2 + 1)


def test_a_pageable_input_costs_no_wait(folder):
    host, outputs = Host(folder), []
    events = count(lambda: outputs.append(host.run(X.data_ptr(), HOST)))
    assert [next(iter(each)) for each in events] == ["copy", "kernel"]
    assert_same(host.take(outputs[0]), X * 2 + 1)


def test_a_gpu_without_memory_pools(folder, monkeypatch):
    monkeypatch.setenv("QDQ_SIM_POOLS", "0")
    assert_same(qdq.load(folder)(X), X * 2 + 1)
    host = Host(folder)
    with pytest.raises(DriverError, match="NOT_SUPPORTED"):
        host.cu.new("memAllocAsync", c_size_t(4), host.stream)
    on_gpu = host.cu.upload(X.numpy()).value
    assert_same(host.take(host.run(on_gpu, 0)), X * 2 + 1)

    host.cu.streamBeginCapture_v2(host.stream, GLOBAL_CAPTURE)
    with pytest.raises(qdq.QDQError, match="cuda:0 has no memory pools; give the model an alloc"):
        host.run(on_gpu, 0)
    # The refusal has not spoiled the capture.
    host.cu.streamEndCapture(host.stream, byref(c_void_p()))


def test_freeing_pinned_memory_breaks_a_capture(folder):
    host = Host(folder)
    pinned = host.pin()
    host.cu.streamBeginCapture_v2(host.stream, GLOBAL_CAPTURE)
    with pytest.raises(DriverError, match="CAPTURE_UNSUPPORTED"):
        host.cu.memFreeHost(c_void_p(pinned))
    with pytest.raises(DriverError, match="CAPTURE_INVALIDATED"):
        host.cu.streamEndCapture(host.stream, byref(c_void_p()))


@pytest.fixture(scope="module")
def lookup(tmp_path_factory):
    """It checks an index, and has another program for one row, which takes the calls second."""

    def look_up(x):
        rows = x.gather(1, x.abs().long())
        return rows * 3 if x.size(0) == 1 else rows.cumsum(0)

    compile_float(look_up, X).cuda().save(path := tmp_path_factory.mktemp("lookup"))
    return path, look_up


@pytest.mark.parametrize("rows", [1, 3])
def test_a_call_that_checks_indices_is_captured_and_does_not_wait(lookup, rows):
    host, x = Host(lookup[0]), X[:rows]
    on_gpu = host.cu.upload(x.numpy()).value
    assert_same(host.take(host.run(on_gpu, 0, rows)), lookup[1](x))
    assert not any("sync" in each for each in count(host.run, on_gpu, 0, rows))
    host.cu.streamBeginCapture_v2(host.stream, GLOBAL_CAPTURE)
    host.run(on_gpu, 0, rows)
    host.cu.streamEndCapture(host.stream, byref(c_void_p()))


def test_a_bad_index_gives_nan_and_then_an_error(lookup):
    host = Host(lookup[0])
    good, bad = (host.cu.upload(x.numpy()).value for x in (X, X * 4))
    assert host.take(host.run(bad, 0)).isnan().all()
    with pytest.raises(qdq.QDQError, match="earlier call"):
        host.run(good, 0)
    assert_same(host.take(host.run(good, 0)), lookup[1](X))


def test_sizes_that_repeat_are_replayed_on_each_call_s_memory(tmp_path):
    def chain(x):
        for _ in range(4):
            x = x.softmax(0).cumsum(1)
        return x

    fast = compile_float(chain, X)
    inputs = [X * number for number in range(6)]
    expected = [fast(x) for x in inputs]
    fast.cuda().save(tmp_path)
    host, outputs = Host(tmp_path), []
    addresses = [host.cu.upload(x.numpy()).value for x in inputs]
    events = count(lambda: outputs.extend(host.run(each, 0) for each in addresses))
    assert sum("graph" in each for each in events) >= 3
    assert_same([host.take(each) for each in outputs], expected)
