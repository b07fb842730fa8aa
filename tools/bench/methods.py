"""What calibration methods, SmoothQuant and GPTQ do for the accuracy of trained models."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import engines
import torch
import workload
from engines import Engine
from harness import print_table, run_apart
from options import Options
from qdq_engine import name_inputs
from workload import GPT2, RESNET, SENTENCES, VIT, Batch

import qdq

_EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
_NUM_CALIBRATION_ROWS, _NUM_HELD_OUT_ROWS = 32, 128
_GPTQ = 'weights.rounding = "gptq"\n'


def _read_example(name: str) -> str:
    return (_EXAMPLES / f"{name}.toml").read_text()


def _quantize_each(
    model: Any, recipes: Mapping[str, str], calibration: Sequence[Batch], cache: Path
) -> Iterator[tuple[str, qdq.QuantizedModel, list[str]]]:
    """Yield a title, the model, and its size and the time that it took to make."""
    batches, path = [name_inputs(batch) for batch in calibration], cache / "recipe.toml"
    for title, text in recipes.items():
        path.write_text(text)
        start = time.perf_counter()
        fast = qdq.quantize(model, batches[0], path, batches)
        yield title, fast, [f"{fast.nbytes / 1e6:.0f} MB", f"{time.perf_counter() - start:.0f} s"]


@torch.no_grad()
def report_perplexity(options: Options) -> None:
    seen = workload.fill_rows(GPT2, _NUM_CALIBRATION_ROWS)
    unseen = workload.join_sentences(GPT2, workload.read_other_topics(), _NUM_HELD_OUT_ROWS)

    def measure(model: Any) -> float:
        losses = [
            torch.nn.functional.cross_entropy(model(**name_inputs(x)).logits[0, :-1], x[0][0, 1:])
            for x in workload.split_rows(unseen, 1)
        ]
        return math.exp(torch.stack(losses).mean())

    recipes = {
        "w8a8": 'base = "w8a8"',
        "smoothquant.toml": _read_example("smoothquant"),
        "gptq.toml without GPTQ": _read_example("gptq").replace(_GPTQ, ""),
        "gptq.toml": _read_example("gptq"),
        "w4a16": 'base = "w4a16"',
        "w4a16 with GPTQ": f'base = "w4a16"\n{_GPTQ}',
    }
    model, calibration = GPT2.load(), workload.split_rows(seen, 1)
    exact = measure(model)
    rows = [["Float", f"{exact:.2f}", "", "", ""]]
    for title, fast, cost in _quantize_each(model, recipes, calibration, options.cache):
        found = measure(fast)
        rows.append([title, f"{found:.2f}", f"{found / exact - 1:+.1%}", *cost])
    print_table(["GPT-2", "Perplexity", "Change", "Artifact", "Compile"], rows)


@torch.no_grad()
def report_labels(options: Options) -> None:
    recipes = {"w8a8": 'base = "w8a8"'}
    for method in ("percentile", "mse", "entropy"):
        recipes[f"w8a8, {method}"] = f'activations.calibration = "{method}"'
    recipes["w8a8, mse, smoothing 0.9, GPTQ"] = (
        f'{_GPTQ}activations = {{ calibration = "mse", smoothing = 0.9 }}'
    )
    recipes["w8a8-dynamic"] = 'base = "w8a8-dynamic"'
    recipes["careful-int8.toml"] = _read_example("careful-int8")

    model, rows = SENTENCES.load(), []
    unseen = list(map(name_inputs, workload.pad_sentences(SENTENCES, workload.read_other_topics())))
    expected = torch.cat([model(**batch).logits for batch in unseen])
    calibration = workload.load_data(SENTENCES, options.cache).calibration
    for title, fast, cost in _quantize_each(model, recipes, calibration, options.cache):
        error = engines.compare((fast(**batch).logits for batch in unseen), expected)
        rows.append([title, f"{error.same_top:.2%}", f"{error.rms:.3f}", *cost])
    title = f"DistilBERT, {len(expected)} sentences"
    print_table([title, "Same label", "RMS logit error", "Artifact", "Compile"], rows)


@torch.no_grad()
def report_images(options: Options) -> None:
    plain = {"w8a8": 'base = "w8a8"'}
    more = {
        "w8a8, attention in float": 'rule = [{ op = "matmul", skip = true }]',
        "smoothquant.toml": _read_example("smoothquant"),
        "w8a8-dynamic": 'base = "w8a8-dynamic"',
        "w8a16": 'base = "w8a16"',
    }
    # The peers have no convolution with dynamic ranges.
    cases = (RESNET, plain, ["static"]), (VIT, plain | more, ["static", "dynamic"])
    for model, recipes, setups in cases:
        data, rows = workload.load_data(model, options.cache), []
        for title, fast, _ in _quantize_each(
            model.load(), recipes, data.calibration, options.cache
        ):
            logits = (fast(**name_inputs(batch)).logits for batch in data.held_out)
            rows.append([f"QDQ {title}", *engines.compare(logits, data.expected).format()])
        for peer in (Engine(library, setup) for setup in setups for library in ("ort", "openvino")):
            engines.prepare(peer, model, options.cache)
            error = run_apart(engines.measure_error, peer, model, options.cache, 1)
            rows.append([peer.title, *error.format()])
        print_table([model.name, "Error", "Same top-1"], rows)
