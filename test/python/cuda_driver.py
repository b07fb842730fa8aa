"""The simulator, or the driver that QDQ_CUDA_DRIVER names, for kernels that nvcc compiles."""

import ctypes
import functools
import importlib.util
import os
import shutil
import subprocess
import tempfile
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SIMULATOR

LIBRARY = os.environ.get("QDQ_CUDA_DRIVER") or str(SIMULATOR)
SIMULATED = pytest.mark.skipif("QDQCudaSim" not in LIBRARY, reason="the driver is a real one")


class DriverError(Exception):
    pass


class Driver:
    """Calls `cuName` as `name`, and raises on an error."""

    def __init__(self, library=LIBRARY):
        self.library = ctypes.CDLL(library)
        self.init(0)

    def __getattr__(self, name):
        def call(*arguments):
            if status := getattr(self.library, f"cu{name[0].upper()}{name[1:]}")(*arguments):
                code, text = c_char_p(), c_char_p()
                self.library.cuGetErrorName(status, byref(code))
                self.library.cuGetErrorString(status, byref(text))
                raise DriverError(f"{code.value.decode()}: {text.value.decode()}")

        return call

    def new(self, name, *arguments):
        result = c_uint64()
        getattr(self, name)(byref(result), *arguments)
        return result

    def select(self, device):
        context = self.new("devicePrimaryCtxRetain", device)
        self.ctxSetCurrent(context)
        return context

    def upload(self, array):
        size = c_size_t(array.nbytes)
        pointer = self.new("memAlloc_v2", size)
        self.memcpyHtoDAsync_v2(pointer, c_void_p(array.ctypes.data), size, None)
        return pointer

    def download(self, pointer, array):
        self.memcpyDtoHAsync_v2(c_void_p(array.ctypes.data), pointer, c_size_t(array.nbytes), None)
        self.streamSynchronize(None)
        return array

    def kernel(self, source, name):
        module = self.new("moduleLoadData", compile_to_ptx(source))
        return self.new("moduleGetFunction", module, name.encode())

    def launch(self, kernel, *arguments, blocks=1, threads=32, shared=0, stream=None):
        """Arrays go to the device and back."""
        values = [
            self.upload(a) if isinstance(a, np.ndarray) else c_int(a) if isinstance(a, int) else a
            for a in arguments
        ]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        self.launchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, stream, pointers, None)
        for argument, value in zip(arguments, values, strict=True):
            if isinstance(argument, np.ndarray):
                self.download(value, argument)


@functools.cache
def compile_to_ptx(source):
    if not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    arch = "compute_90a" if source in ("warpgroups", "overlaps") else "compute_80"
    command = ["nvcc", "-ptx", f"-arch={arch}", "-std=c++17"]
    if source in ("products", "warpgroups"):
        if not (cutlass := importlib.util.find_spec("cutlass_library")):
            pytest.skip("nvidia-cutlass is not installed")
        command += ["-I", Path(cutlass.origin).parent / "source/include"]
    with tempfile.TemporaryDirectory() as folder:
        ptx = Path(folder) / "kernels.ptx"
        subprocess.check_call([*command, ROOT / f"test/CudaSim/Inputs/{source}.cu", "-o", ptx])
        return ptx.read_bytes()
