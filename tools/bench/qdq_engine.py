"""QDQ, used as its manual says."""

import hashlib
import json
import time
from pathlib import Path
from typing import Any

import harness
import torch
from torch import Tensor
from workload import Batch, Data, Model, Predict

import qdq

_AUTOCAST = {"": None, "bf16": torch.bfloat16, "f16": torch.float16}


def identify_build() -> str:
    """Return a hash of the package, whose native module holds the compiler and the runtime."""
    files = sorted(each for each in Path(qdq.__file__).parent.rglob("*.*") if each.is_file())
    code = b"".join(each.read_bytes() for each in files if each.suffix in (".py", ".so"))
    return hashlib.sha256(code).hexdigest()


def name_inputs(batch: Batch) -> dict[str, Any]:
    names = ["pixel_values"] if len(batch) == 1 else ["input_ids", "attention_mask"]
    return dict(zip(names, batch, strict=True))


def prepare(model: Model, data: Data, setup: str, folder: Path) -> None:
    """Compile for a `setup` such as `w8a8` or `w8a8+bf16`, and note what that cost."""
    recipe, _, autocast = setup.partition("+")
    module, batches = model.load(), [name_inputs(batch) for batch in data.calibration]
    # Reading every weight also brings those that are mapped from a file into memory.
    float_bytes = sum(p.nbytes for p in module.parameters() if p.sum().isfinite())
    loaded, start = harness.reset_peak_memory(), time.perf_counter()
    fast = qdq.quantize(module, batches[0], recipe, batches, autocast=_AUTOCAST[autocast])
    # The size comes after the time, since it waits for the code for other CPUs.
    cost = {
        "seconds": time.perf_counter() - start,
        "memory": (harness.read_memory("VmHWM") - loaded) / float_bytes,
        "size": fast.nbytes / float_bytes,
        "fallbacks": fast.fallbacks,
    }
    fast.save(folder / "model.qdq")
    (folder / "cost.json").write_text(json.dumps(cost))


def load(setup: str, folder: Path, example: Batch | None) -> Predict:
    """One artifact serves every shape."""
    fast = qdq.load(folder / "model.qdq")
    return lambda *inputs: fast(**name_inputs(inputs)).logits


class Generator:
    def __init__(self, folder: Path) -> None:
        self._fast = qdq.load(folder / "model.qdq")

    def predict(self, rows: Tensor) -> Any:
        return self._fast(rows, attention_mask=torch.ones_like(rows)).logits

    def generate(self, prompt: Tensor, count: int) -> None:
        options = {"max_new_tokens": count, "eos_token_id": None, "do_sample": False}
        tokens = self._fast.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        if tokens.size(1) != prompt.size(1) + count:
            raise RuntimeError("the text ended early")
