"""Writes a prepared model as ONNX."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator

import torch

from qdq import _torch as internals
from qdq._calling import Batch, split_batch
from qdq._files import drafting
from qdq._hub import tracing as hugging_face
from qdq._snapshot import set_mode
from qdq._statelessness import require_stateless
from qdq._tensors import StrPath, encode_path
from qdq._tracing import copy_example, run_eagerly, trace
from qdq._training.api import converting
from qdq._training.entries import BoundMethod, Method
from qdq._training.plan import Task
from qdq.errors import QDQError


@contextlib.contextmanager
def _without_accelerate(model: torch.nn.Module) -> Iterator[None]:
    """Its wrapper of `forward` holds the autocast of training, and hides the inputs' names."""
    with contextlib.ExitStack() as undo:

        def replace(owner: object, name: str, value: object) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        for module in model.modules():
            forward, original = module.forward, vars(module).get("_original_forward")
            if original is not None and isinstance(forward, BoundMethod):
                # It came before `prepare`.
                replace(forward.__func__, "replaced", original)
            elif isinstance(method := getattr(original or forward, "__func__", None), Method):
                replace(module, "forward", BoundMethod(method, module))
        yield


def export_onnx(model: torch.nn.Module, example_inputs: Batch, path: StrPath) -> None:
    """Write what a prepared model does in eval mode, with QuantizeLinear and DequantizeLinear.

    Weights are stored as codes. Inputs are named as in `forward` and keep their sizes free;
    the outputs are `output0`, `output1` and so on. If it fails, an older file stays whole.

    Raises:
        QDQError: For a format that ONNX lacks, an activation that has never been observed, or
            a model that cannot be exported.
    """
    encode_path(path, "the path")
    if importlib.util.find_spec("onnxscript") is None:
        raise QDQError("exporting to ONNX needs more packages: pip install 'qdq-mlir[onnx]'")
    from qdq._onnx.guards import list_conditions
    from qdq._onnx.translation import translate

    example = copy_example(split_batch(example_inputs, "example_inputs"))
    with (
        converting(model, Task.EXPORT_ONNX),
        set_mode(model, training=False),
        _without_accelerate(model),
        hugging_face.attend_alike_at_all_lengths(),
    ):
        inner = internals.unwrap(model)
        traced = trace(inner, example, None, functional=False)
        require_stateless(inner, example, None, traced.changed)
        if traced.refusals:
            name, message, _ = traced.refusals[0]
            raise QDQError(f"'{name}' is refused by PyTorch: {message}")
        conditions = list_conditions(traced.program, example, functools.partial(run_eagerly, inner))
    translated = translate(traced.program, conditions)
    # Past 2 GB the weights go into a second file.
    with drafting(path) as draft:
        translated.save(draft)
