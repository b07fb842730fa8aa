"""The commands that start from an artifact."""

import argparse
import math
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from qdq import _torch as internals
from qdq._calling import split_batch
from qdq._checkpoints.export import export_checkpoint
from qdq._cli.compiling import AUTOCAST, Source, follow_dtype
from qdq._hub.description import find_generate
from qdq._hub.facade import import_transformers
from qdq._hub.inputs import write_decoder_input
from qdq._hub.samples import Sampler
from qdq._model import QuantizedModel, load
from qdq.errors import QDQError


def _read_prompt(fast: QuantizedModel, options: argparse.Namespace) -> dict[str, Any]:
    if fast.main_input_name != "input_ids":
        return Sampler(options.artifact, fast, fast.processor).from_file(Path(options.prompt))
    text = sys.stdin.read() if options.prompt == "-" else options.prompt
    if options.raw or not fast.tokenizer.chat_template:
        if options.system:
            raise QDQError("--system needs a chat template")
        tokens = fast.tokenizer(text, return_tensors="pt")
    else:
        chat = [{"role": "system", "content": options.system}] if options.system else []
        chat.append({"role": "user", "content": text})
        tokens = fast.tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def _choose_settings(fast: QuantizedModel, options: argparse.Namespace, prompt: Any) -> Any:
    most = options.max_new_tokens
    if not fast.config.is_encoder_decoder:
        length = prompt["input_ids"].size(1)
        limit = getattr(fast.config, "max_position_embeddings", None) or math.inf
        if length >= limit:
            raise QDQError(f"the prompt has {length} tokens, but the model reads at most {limit}")
        most = min(most, limit - length)
    settings = {"max_new_tokens": most, "max_length": None}
    if options.temperature is not None:
        settings["do_sample"] = options.temperature > 0
        settings |= {"temperature": options.temperature} if options.temperature else {}
    if fast.generation_config.pad_token_id is None:
        settings["pad_token_id"] = fast.tokenizer.eos_token_id
    return settings


def run_generate(options: argparse.Namespace) -> int:
    if options.max_new_tokens < 1 or not (options.temperature or 0) >= 0:
        raise QDQError("--max-new-tokens must be 1 or more, and --temperature 0 or more")
    fast = load(options.artifact, options.device)
    if not fast.can_generate():
        fast.generate()
    if fast._calls.pretrained is None or fast.tokenizer is None:
        raise QDQError(f"'{options.artifact}' holds no tokenizer; write it with qdq quantize")
    transformers = import_transformers("generating")
    prompt = _read_prompt(fast, options)
    settings = _choose_settings(fast, options, prompt)
    torch.manual_seed(torch.seed() if options.seed is None else options.seed)
    # Beams have no first token until the end, and Whisper may start over.
    if (fast.generation_config.num_beams or 1) > 1 or fast.main_input_name != "input_ids":
        start = 0 if fast.config.is_encoder_decoder else prompt["input_ids"].size(1)
        tokens = fast.generate(**prompt, **settings)[0, start:]
        print(fast.tokenizer.decode(tokens, skip_special_tokens=True).strip())
    else:
        streamer = transformers.TextStreamer(
            fast.tokenizer, skip_prompt=True, skip_special_tokens=True
        )
        fast.generate(**prompt, **settings, streamer=streamer)
    return 0


def _time(model: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return model(*args, **kwargs), time.perf_counter() - start


def _compare(expected: Any, actual: Any, ids: Tensor | None) -> dict[str, float]:
    """Sums over one batch. `ids` are those of a language model, which predicts them."""
    names = [name for name in expected if name.endswith("logits")]
    if not names:
        pairs = zip(*map(internals.get_tensors, (expected, actual)), strict=True)
        x, y = next((x.double(), y.double().cpu()) for x, y in pairs if x.is_floating_point())
        return {"errors": float((x - y).square().sum()), "squares": float(x.square().sum())}
    p, q = (each[names[0]].float().cpu().log_softmax(-1) for each in (expected, actual))
    sums = {"rows": p[..., 0].numel(), "same": (p.argmax(-1) == q.argmax(-1)).sum()}
    sums["kl"] = torch.where(p > -math.inf, p.exp() * (p - q), 0).sum()
    if ids is not None:
        for name, scores in {"float loss": p, "loss": q}.items():
            sums[name] = -scores[:, :-1].gather(2, ids[:, 1:, None]).sum()
        sums["tokens"] = ids[:, 1:].numel()
    return {name: float(value) for name, value in sums.items()}


@torch.no_grad()
def run_eval(options: argparse.Namespace) -> int:
    fast = load(options.artifact)
    follow_dtype(options, fast._artifact)
    source = Source(options, options.inputs, "--inputs")
    if source.pretrained is None:
        raise QDQError("qdq eval needs a Hugging Face model; for a .pt2, use qdq report")
    model, autocast = source.pretrained.model, AUTOCAST.get(options.autocast)
    is_language_model = find_generate(model) and not model.config.is_encoder_decoder
    sums: Counter[str] = Counter()
    for batch in tqdm(source.batches, "eval", unit="batch", disable=options.quiet):
        args, kwargs = write_decoder_input(model, split_batch(batch, "a batch"))
        flags = {"use_cache": False} if find_generate(model) else {}
        with torch.autocast("cpu", autocast, enabled=autocast is not None):
            # The first call of each is slow, and is not timed.
            for each in () if sums else (model, fast):
                each(*args, **kwargs, **flags)
            expected, float_time = _time(model, args, kwargs | flags)
        actual, own_time = _time(fast, args, kwargs)
        found = _compare(expected, actual, kwargs["input_ids"] if is_language_model else None)
        sums.update(found | {"float time": float_time, "time": own_time, "batches": 1})

    tensors = {x.data_ptr(): x.nbytes for x in (*model.parameters(), *model.buffers())}
    sizes = sum(tensors.values()), fast._artifact.native.file_sizes()["weights.safetensors"]
    times = [1e3 * sums[name] / sums["batches"] for name in ("float time", "time")]
    rows = [["", "float", "QDQ"]]
    if sums["rows"]:
        rows.append(["KL divergence", "", f"{sums['kl'] / sums['rows']:.2g}"])
        rows.append(["Agreement of the top choice", "", f"{sums['same'] / sums['rows']:.1%}"])
    else:
        rows.append(["RMS error", "", f"{math.sqrt(sums['errors'] / (sums['squares'] or 1)):.2%}"])
    if sums["tokens"]:
        losses = (sums[name] / sums["tokens"] for name in ("float loss", "loss"))
        rows.append(["Perplexity", *(f"{math.exp(loss):.2f}" for loss in losses)])
    rows.append(["Size of the weights", *(f"{size / 1e6:.1f} MB" for size in sizes)])
    rows.append(["Time for an input", *(f"{each:.1f} ms" for each in times)])
    rows.append(["Speed", "", f"{times[0] / times[1]:.2f}x"])
    print(*(f"{name:28}{first:>12}{second:>12}" for name, first, second in rows), sep="\n")
    return 0


def run_export(options: argparse.Namespace) -> int:
    export_checkpoint(load(options.artifact, "cpu"), options.output)
    print(f"wrote {options.output}")
    return 0
