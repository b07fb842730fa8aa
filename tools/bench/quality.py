"""What the plain presets make of trained models, on data that nothing was tuned on."""

import tempfile
import time
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import engines
import quality_tasks as tasks
import torch
import weight_peers
import workload
from harness import print_table, run_apart
from options import Options
from quality_tasks import Task
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from workload import GPT2, SMOLLM, Model

import qdq

# Whether each gets calibration data. Without any, `w8a8-dynamic` is `w8a8`.
_PRESETS = {
    "w8a8": (True, False),
    "w8a8-dynamic": (True,),
    "w4a16": (True, False),
    "w4a8": (True, False),
    "nf4": (False,),
    "mxfp4": (False,),
    "fp8": (False,),
}
_COSTS = ["Bits a weight", "Not int8", "Compile"]


def _count_attention(query: Any, key: Any, value: Any, *args: Any, **kwargs: Any) -> int:
    shared = ([*query[:2], *each[2:]] for each in (key, value))
    return int(sdpa_flop_count(query, *shared))  # type: ignore[no-untyped-call]


def _find_float_share(task: Task, fast: qdq.QuantizedModel) -> float:
    """Of the operations in products and convolutions, those that are not on integers."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    with FlopCounterMode(display=False, custom_mapping={attention: _count_attention}) as counter:
        task.model(**task.calibration[0])
    by_module = {
        name.partition(".")[2]: sum(each.values())
        for name, each in counter.get_flop_counts().items()
    }
    modules = {
        layer.rpartition(".")[0]
        for rule in tomllib.loads(fast.recipe or "")["rule"]
        if isinstance(rule["activations"], dict) and rule["activations"]["format"] == "uint8"
        for layer in rule["layers"]
    }
    return 1 - sum(by_module.get(each, 0) for each in modules) / int(counter.get_total_flops())


def _format(figures: Mapping[str, float]) -> list[str]:
    return [f"{x:.4f}" if name.startswith("KL") else f"{x:.2%}" for name, x in figures.items()]


def _measure(task: Task, preset: str, has_data: bool) -> tuple[dict[str, float], list[str]]:
    start = time.perf_counter()
    fast = qdq.quantize(
        task.model, task.calibration[0], preset, task.calibration if has_data else None
    )
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        fast.save(Path(folder, "model.qdq"))
        size = engines.count_weight_bytes(Path(folder))
    bits = 8 * size / sum(each.numel() for each in task.model.parameters())
    share = _find_float_share(task, fast)
    return task.judge(fast), [f"{bits:.2f}", f"{share:.0%}", f"{seconds:.0f} s"]


def _name_data(has_data: bool) -> str:
    return "yes" if has_data else "no"


@torch.no_grad()
def _report_language_model(model: Model) -> None:
    task, rows = tasks.continue_text(model, workload.read_other_topics()), []
    task.model.requires_grad_(False)
    for preset, cases in _PRESETS.items():
        for has_data in cases:
            figures, costs = _measure(task, preset, has_data)
            rows.append([f"QDQ {preset}", _name_data(has_data), *_format(figures), *costs])
        if peer := weight_peers.PEERS.get(preset):
            rounded, bits = weight_peers.apply(peer, task.model)
            rows.append([peer.title, "no", *_format(task.judge(rounded)), f"{bits:.2f}", "", ""])
    print_table([model.name, "Data", *figures, *_COSTS], rows)


def _describe(title: str, task: Task) -> Iterable[list[str]]:
    task.model.requires_grad_(False)
    for has_data in (True, False):
        figures, costs = _measure(task, "w8a8", has_data)
        texts = (f"{name} {text}" for name, text in zip(figures, _format(figures), strict=True))
        yield [title, _name_data(has_data), ", ".join(texts), *costs]


@torch.no_grad()
def _report_other_models() -> None:
    rows = [row for title, make in tasks.OTHER_TASKS.items() for row in _describe(title, make())]
    print_table(["At w8a8", "Data", "Result", *_COSTS], rows)


def report(options: Options) -> None:
    for model in (SMOLLM, GPT2):
        if model in options.models:
            run_apart(_report_language_model, model)
    run_apart(_report_other_models)
    print("\nA peer rounds only the weights. All figures are against the float model.")
