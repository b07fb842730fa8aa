"""Large models with random weights: the cost of quantizing a Llama, and the speed of experts."""

import contextlib
import functools
import json
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import safetensors.torch
import torch
import workload
from options import Options

import qdq

# Layers, width, width of the MLP, and words.
_LLAMAS = {"0.8B": (11, 2048, 8192, 32000), "8B": (32, 4096, 14336, 128256)}
_NEW_TOKENS = 8


def _write_llama(folder: Path, depth: int, width: int, inner: int, words: int) -> None:
    """A shard for each module, so that this needs little memory too."""
    transformers = workload.import_transformers()
    sizes = {"hidden_size": width, "intermediate_size": inner, "vocab_size": words}
    sizes |= {"num_hidden_layers": depth, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**sizes, dtype="bfloat16", architectures=["LlamaForCausalLM"])
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = transformers.LlamaForCausalLM(config).state_dict()
    # Drawing all would take minutes, so each weight is a window of one draw.
    pool = (0.02 * torch.randn(width * inner + len(weights))).bfloat16()
    places = {name: f"{number}.safetensors" for number, name in enumerate(weights)}
    for number, (name, like) in enumerate(weights.items()):
        values = pool[number:].repeat(-(-like.numel() // (len(pool) - number)))[: like.numel()]
        values = values.view(like.shape) + (like.dim() == 1)
        safetensors.torch.save_file({name: values}, folder / places[name], {"format": "pt"})
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@contextlib.contextmanager
def _watch_own_memory() -> Iterator[list[int]]:
    """The pages of mapped files do not count, since the system may drop them at any time."""
    samples, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            samples.append(harness.read_memory("RssAnon") + harness.read_memory("RssShmem"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        done.set()
        watcher.join()


def _quantize_and_generate(folder: Path) -> list[str]:
    with _watch_own_memory() as samples:
        start = time.perf_counter()
        fast = qdq.from_pretrained(folder, "w4a16", progress=True)
        fast.save(folder / "model.qdq")
        seconds = time.perf_counter() - start
        ids = torch.ones(1, 1, dtype=torch.long)
        settings = {"min_new_tokens": _NEW_TOKENS, "max_new_tokens": _NEW_TOKENS, "pad_token_id": 0}
        writing = harness.time_call(lambda: fast.generate(ids, **settings))
    sizes = (f"{size / 1e9:.2f} GB" for size in (fast.nbytes, max(samples)))
    return [f"{seconds:.0f} s", *sizes, f"{_NEW_TOKENS / writing:.1f}"]


def report(options: Options) -> None:
    rows = []
    for name, sizes in _LLAMAS.items():
        with tempfile.TemporaryDirectory(dir=options.cache) as folder:
            harness.run_apart(_write_llama, Path(folder), *sizes)
            rows.append([name, *harness.run_apart(_quantize_and_generate, Path(folder))])
    header = ["Llama in bf16", "To w4a16, saved", "Artifact", "Peak of own memory", "Tokens/s"]
    harness.print_table(header, rows)


@functools.cache
def _compile_experts(count: int, chosen: int) -> tuple[Any, float]:
    """Also return the share of its size that it keeps."""
    transformers = workload.import_transformers()
    sizes = {"hidden_size": 512, "moe_intermediate_size": 512, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.Qwen3MoeConfig(num_experts=count, num_experts_per_tok=chosen, **sizes)
    model = transformers.Qwen3MoeForCausalLM(config).eval()
    fast = qdq.quantize(model, torch.ones(2, 5, dtype=torch.long), "w8a16")
    return fast, fast.nbytes / (4 * model.num_parameters())


def _time_token(count: int, chosen: int) -> float:
    fast, ids = _compile_experts(count, chosen)[0], torch.ones(1, 1, dtype=torch.long)
    settings = {"min_new_tokens": 64, "max_new_tokens": 64, "do_sample": True, "pad_token_id": 0}
    return harness.take_turn(lambda: fast.generate(ids, **settings)) / 64


def report_experts(options: Options) -> None:
    cases = [(8, 2), (64, 2), (64, 8)]
    turns = {case: functools.partial(_time_token, *case) for case in cases}
    times = harness.alternate(turns, options.rounds)
    rows = [
        [*map(str, case), f"{_compile_experts(*case)[1]:.1%}", harness.format_ms(times[case], 2)]
        for case in cases
    ]
    harness.print_table(["Experts", "Chosen", "Size at w8a16", "A token"], rows)
