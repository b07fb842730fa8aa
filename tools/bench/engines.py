"""The engines that are compared, and the jobs that each does in a process of its own."""

import functools
import importlib
import json
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import harness
import llama_peer
import qdq_engine
import torch
import workload
from torch import Tensor
from workload import Model, Predict


class _Library(NamedTuple):
    title: str
    # Has `prepare`, and `load` or `Generator`.
    module: str
    packages: tuple[str, ...] = ()


_LIBRARIES = {
    "eager": _Library("PyTorch eager", ""),
    "qdq": _Library("QDQ", "qdq_engine"),
    "ort": _Library("ORT", "onnx_peer", ("onnxruntime",)),
    "openvino": _Library("OpenVINO", "openvino_peer", ("openvino", "nncf")),
    "torchao": _Library("torchao", "torchao_peer", ("torchao",)),
    "llama.cpp": _Library("llama.cpp", "llama_peer", ("gguf",)),
}


class Engine(NamedTuple):
    library: str
    setup: str
    # Whether, without VNNI, it adds pairs of products in 16 bits.
    may_saturate: bool = False

    @property
    def name(self) -> str:
        return f"{self.library}-{self.setup}"

    @property
    def title(self) -> str:
        return f"{_LIBRARIES[self.library].title} {self.setup}"

    def get_folder(self, model: Model, cache: Path) -> Path:
        # ORT's precise mode is an option of the session, on the same file.
        return cache / model.name / self.name.removesuffix("-precise")

    def import_module(self) -> Any:
        return importlib.import_module(_LIBRARIES[self.library].module)


class Error(NamedTuple):
    """Of logits, against those of a reference."""

    rms: float
    kl: float
    same_top: float

    def format(self) -> list[str]:
        return [f"{self.kl:.2g}", f"{self.same_top:.1%}"]


EAGER = Engine("eager", "f32")
STATIC = Engine("qdq", "w8a8")
DYNAMIC = Engine("qdq", "w8a8-dynamic")


def choose(engines: Iterable[Engine], names: Sequence[str]) -> list[Engine]:
    """Keep those that `names` has by name or by library, or all if it is empty."""
    return [each for each in engines if not names or {each.name, each.library} & set(names)]


def count_weight_bytes(folder: Path) -> int:
    """Return the size of the file that holds a prepared model's codes and scales."""
    files = [
        folder / name for name in ("model.qdq/weights.safetensors", "model.onnx", "model.gguf")
    ]
    return next(each.stat().st_size for each in files if each.exists())


def compare(actual: Iterable[Tensor], expected: Tensor) -> Error:
    logits = torch.cat([each.to(torch.float32, copy=True) for each in actual])
    rms = (logits - expected).square().mean().sqrt().item()
    same_top = (logits.argmax(-1) == expected.argmax(-1)).double().mean().item()
    logs = expected.log_softmax(-1)
    kl = (logs.exp() * (logs - logits.log_softmax(-1))).sum(-1).mean().item()
    return Error(rms, kl, same_top)


def _prepare_here(engine: Engine, model: Model, cache: Path, folder: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        data = workload.load_data(model, cache)
        engine.import_module().prepare(model, data, engine.setup, folder)


def get_key(engine: Engine, model: Model) -> str:
    packages = _LIBRARIES[engine.library].packages
    version = harness.list_versions(*packages) if packages else qdq_engine.identify_build()
    if engine.library == "llama.cpp":
        version += f", {llama_peer.PACKAGE}"
    return f"{workload.get_key(model)}, {version}, {harness.describe_cpu()}"


def prepare(engine: Engine, model: Model, cache: Path) -> Path:
    """Quantize in a fresh process, unless the cache has the result. Return its folder."""

    def make(folder: Path) -> None:
        if engine != EAGER:
            print(f"Preparing {model.name} for {engine.title}", flush=True)
            harness.run_apart(_prepare_here, engine, model, cache, folder)

    return harness.make_once(engine.get_folder(model, cache), get_key(engine, model), make)


@functools.lru_cache(len(workload.BATCH_SIZES))
def _load(engine: Engine, model: Model, cache: Path, size: int) -> Predict:
    example = workload.load_data(model, cache).get_timed(size)
    if engine == EAGER:
        run: Predict = torch.inference_mode()(workload.Logits(model))
    else:
        fixed_shapes = None if model.is_ragged else example
        folder = engine.get_folder(model, cache)
        run = engine.import_module().load(engine.setup, folder, fixed_shapes)
    run(*example)
    return run


def time_turn(engine: Engine, model: Model, cache: Path, size: int) -> float:
    run, batch = _load(engine, model, cache, size), workload.load_data(model, cache).get_timed(size)
    return harness.take_turn(lambda: run(*batch))


def predict(engine: Engine, model: Model, cache: Path, size: int) -> Iterable[Tensor]:
    """Yield the logits of the held-out rows. An engine may reuse the memory of the last."""
    run = _load(engine, model, cache, size)
    for batch in workload.load_data(model, cache).held_out:
        yield from (run(*rows) for rows in workload.split_rows(batch, size))


def measure_error(engine: Engine, model: Model, cache: Path, size: int) -> Error:
    """The batch size matters to an engine that takes one range for a whole batch."""
    path = engine.get_folder(model, cache) / f"figures-{engine.setup}-{size}.json"
    if not path.exists():
        expected = workload.load_data(model, cache).expected
        path.write_text(json.dumps(compare(predict(engine, model, cache, size), expected)))
        harness.wait_until_idle()
    return Error(*json.loads(path.read_text()))


def peers_saturate() -> bool:
    """Probe ORT. OpenVINO and PyTorch use the same instruction on the same CPUs."""
    import onnx_peer

    return onnx_peer.saturates()
