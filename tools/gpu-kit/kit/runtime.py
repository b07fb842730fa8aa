"""QDQ's runtime through its C API, on PyTorch's tensors."""

import ctypes
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# In the order of QdqDType.
_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
DTYPES = [getattr(torch, name) for name in _NAMES.split()]


class QdqTensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


def _borrow(inputs: Mapping[str, Tensor]) -> Any:
    return (QdqTensor * len(inputs))(
        *(
            QdqTensor(
                name.encode(),
                DTYPES.index(x.dtype),
                x.dim(),
                (c_int64 * x.dim())(*x.shape),
                x.data_ptr(),
            )
            for name, x in inputs.items()
        )
    )


_lent: dict[int, Tensor] = {}


def _allocate(device: int, size: int, _: object) -> int:
    buffer = torch.empty(size, dtype=torch.uint8, device=f"cuda:{device}")
    _lent[buffer.data_ptr()] = buffer
    return buffer.data_ptr()


_CALLBACKS = (
    CFUNCTYPE(c_void_p, c_int, c_void_p)(lambda gpu, _: torch.cuda.current_stream(gpu).cuda_stream),
    CFUNCTYPE(c_void_p, c_int, c_size_t, c_void_p)(_allocate),
    CFUNCTYPE(None, c_void_p, c_void_p)(lambda memory, _: _lent.pop(memory)),
)
# A QdqCudaHooks.
_HOOKS = (c_void_p * 4)(*(ctypes.cast(each, c_void_p) for each in _CALLBACKS))


class Runtime:
    def __init__(self, library: Path, shares_gpus: bool) -> None:
        self.c = ctypes.CDLL(str(library))
        self.c.qdqErrorGetMessage.restype = c_char_p
        self.c.qdqOutputsGet.restype = QdqTensor
        self.shares_gpus = shares_gpus

    def create(self, name: str, *arguments: Any) -> c_void_p:
        """Call a function whose last argument is its result."""
        function, result = self.c[name], c_void_p()
        function.restype = c_void_p
        if error := function(*arguments, byref(result)):
            raise RuntimeError(self.c.qdqErrorGetMessage(c_void_p(error)).decode())
        return result


class Model:
    """With shared GPUs it takes and gives CUDA tensors, and otherwise those of the CPU."""

    def __init__(self, runtime: Runtime, folder: Path) -> None:
        self._runtime = runtime
        artifact = runtime.create("qdqArtifactRead", bytes(folder))
        hooks = _HOOKS if runtime.shares_gpus else None
        self._handle = runtime.create("qdqModelCreateWithHooks", artifact, None, hooks)
        runtime.c.qdqArtifactDestroy(artifact)

    def close(self) -> None:
        self._runtime.c.qdqModelDestroy(self._handle)

    def __call__(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        runtime, count = self._runtime, c_size_t(len(inputs))
        if runtime.shares_gpus:
            devices = (c_int * len(inputs))(*(x.get_device() for x in inputs.values()))
            arguments = self._handle, _borrow(inputs), devices, count, None
            outputs = runtime.create("qdqModelRunOnDevices", *arguments)
        else:
            outputs = runtime.create("qdqModelRun", self._handle, _borrow(inputs), count, None)
        results = [
            self._keep(runtime.c.qdqOutputsGet(outputs, c_size_t(index)))
            for index in range(runtime.c.qdqOutputsGetCount(outputs))
        ]
        runtime.c.qdqOutputsDestroy(outputs)
        return results

    def _keep(self, output: QdqTensor) -> Tensor:
        dtype, shape = DTYPES[output.dtype], output.shape[: output.rank]
        if self._runtime.shares_gpus and all(shape):
            return _lent[output.data].view(dtype).view(shape)
        result = torch.empty(shape, dtype=dtype)
        ctypes.memmove(result.data_ptr(), output.data, result.nbytes)
        return result
