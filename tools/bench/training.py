"""Training steps, and fake quantization alone. Each runs in its own process."""

import copy
import functools
import statistics
import tempfile
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
import workload
from harness import keep_freed_memory, read_memory, time_call, wait_until_idle
from qdq_engine import name_inputs

import qdq

PLAIN = "Plain"
TRAINERS = (PLAIN, "QDQ w8a8", "PyTorch QAT")
BATCH_SIZE = 8
SIDE = 4096


def _prepare_with_pytorch(model: Any, version: int = 1) -> None:
    """Its eager QAT reaches the linear layers and the embeddings, but not attention.

    Version 1 is fused, and refuses bf16.
    """
    quantization: Any = torch.ao.quantization
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.__dict__["qconfig"] = quantization.get_default_qat_qconfig("x86", version)
        elif isinstance(module, torch.nn.Embedding):
            module.__dict__["qconfig"] = quantization.default_embedding_qat_qconfig
    with warnings.catch_warnings(action="ignore"):
        mapping = quantization.get_embedding_qat_module_mappings()
        quantization.prepare_qat(model, mapping, inplace=True)


@functools.cache
def _get_step(trainer: str) -> Callable[[], None]:
    model = workload.DISTILBERT.load().train()
    batch = name_inputs(workload.fill_rows(workload.DISTILBERT, BATCH_SIZE))
    batch["labels"] = torch.arange(BATCH_SIZE) % 2
    if trainer == "QDQ w8a8":
        qdq.prepare(model, batch, "w8a8")
    elif trainer == "PyTorch QAT":
        _prepare_with_pytorch(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(2):
        step()
    return step


def measure_step(trainer: str) -> tuple[float, int]:
    """Return the seconds of one more step, and the most bytes that the process has held."""
    seconds = time_call(_get_step(trainer))
    wait_until_idle()
    return seconds, read_memory("VmHWM")


def measure_tiny_steps(rounds: int) -> dict[str, list[float]]:
    """Steps of a RoBERTa so narrow that only the host's work counts, as it does beside a GPU."""
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    plain = transformers.RobertaModel(transformers.RobertaConfig(vocab_size=100, **sizes)).train()
    ids = torch.randint(5, 100, (2, 4))
    models = {name: copy.deepcopy(plain) for name in (PLAIN, "QDQ w8a8", "QDQ w4a16")}
    for name in list(models)[1:]:
        qdq.prepare(models[name], ids, name.removeprefix("QDQ "))
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print('weights = "int8"\nactivations = "uint8"', file=file, flush=True)
        models["QDQ, static ranges and attention"] = qdq.prepare(
            copy.deepcopy(plain), ids, file.name
        )
    _prepare_with_pytorch(models.setdefault("PyTorch QAT", copy.deepcopy(plain)), version=0)

    def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(ids)[0].float().square().mean()
        loss.backward()
        optimizer.step()

    steps = {
        name: functools.partial(
            step, model, torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
        )
        for name, model in models.items()
    }
    return _time_in_turn(steps, rounds)


def _time_in_turn(calls: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name].append(statistics.median(time_call(call) for _ in range(5)))
    return times


def measure_fake_quant(rounds: int) -> dict[str, list[float]]:
    """Return the seconds of each call in each round, with the copy first."""
    keep_freed_memory()
    x = torch.randn(SIDE, SIDE)
    copy, scales, zeros = x.clone(), torch.rand(SIDE) / 50 + 0.01, torch.full((SIDE,), 3).int()
    calls = {
        "Copy": lambda: copy.copy_(x),
        "QDQ per tensor": lambda: qdq.fake_quant(x, "int8", 0.02, 3),
        "QDQ per channel": lambda: qdq.fake_quant(x, "int8", scales, zeros, axis=0),
        "QDQ per channel, last axis": lambda: qdq.fake_quant(x, "int8", scales, zeros, axis=1),
        "PyTorch per tensor": lambda: torch.fake_quantize_per_tensor_affine(x, 0.02, 3, -128, 127),
        "PyTorch per channel": lambda: torch.fake_quantize_per_channel_affine(
            x, scales, zeros, 0, -128, 127
        ),
    }
    return _time_in_turn(calls, rounds)
