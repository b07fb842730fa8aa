"""Greedy generation by encoder-decoders, beside ONNX Runtime's int8."""

import functools
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import numpy as np
import qdq_engine
import torch
import workload
from options import Options
from torch import Tensor

import qdq

_T5 = workload.Model("flan-t5-small", "google/flan-t5-small", "Seq2SeqLM", 0)
_WHISPER = workload.Model("whisper-tiny", "openai/whisper-tiny", "SpeechSeq2Seq", 0)
_SPEECH = Path("/usr/share/pocketsphinx/test/data")
_ENGINES = "float", "QDQ w8a8", "ONNX Runtime int8"
_MOST_TOKENS, _TIMED_INPUTS = 32, 3


def _listen(folder: str) -> list[Tensor]:
    extract = workload.import_transformers().AutoFeatureExtractor.from_pretrained(_WHISPER.hub_name)
    found = []
    for path in sorted((_SPEECH / folder).glob("*.wav")):
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        found.append(extract(samples, sampling_rate=16000, return_tensors="pt").input_features)
    return found


@functools.cache
def _read_inputs(model: workload.Model) -> tuple[list[Tensor], list[Tensor]]:
    """Return those to calibrate on, and others."""
    if model == _WHISPER:
        return _listen("cards"), _listen("librivox")
    tokenizer = model.load_tokenizer()
    seen, unseen = (
        [tokenizer(f"Translate to German: {x}", return_tensors="pt").input_ids for x in part]
        for part in (workload.split_corpus()[0][:16], workload.split_corpus()[1][:40])
    )
    return seen, unseen


def _get_prompt(module: Any) -> list[int]:
    settings = module.generation_config
    if module.main_input_name == "input_ids":
        return [settings.decoder_start_token_id]
    task = settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"]
    return [settings.decoder_start_token_id, *task, settings.no_timestamps_token_id]


class _Part(torch.nn.Module):
    """The encoder with the keys and values that it leaves, or one step of the decoder."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, first: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        transformers = workload.import_transformers()
        pairs = list(zip(states[::2], states[1::2], strict=True))
        halves = (transformers.DynamicCache(x or None) for x in (pairs[::2], pairs[1::2]))
        cache = transformers.EncoderDecoderCache(*halves)
        if not states:
            self.module(first, decoder_input_ids=torch.zeros(1, 1, dtype=torch.long), cache=cache)
            return tuple(x for y in cache.cross_attention_cache.layers for x in (y.keys, y.values))
        hidden = states[2].new_zeros(1, states[2].size(2), self.module.config.d_model)
        output = self.module(encoder_outputs=(hidden,), decoder_input_ids=first, cache=cache)
        layers = cache.self_attention_cache.layers
        return output.logits[:, -1], *(x for y in layers for x in (y.keys, y.values))


def _interleave(own: Any, cross: Any) -> list[Any]:
    return [x for n in range(0, len(own), 2) for x in (*own[n : n + 2], *cross[n : n + 2])]


def _export_onnx(model: workload.Model, folder: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    part, source = _Part(model.load(attn_implementation="eager")).eval(), _read_inputs(model)[0][0]
    with torch.no_grad():
        cross = [x.contiguous() for x in part(source)]
    step = (
        torch.zeros(1, 1, dtype=torch.long),
        *_interleave([x[:, :, :3].clone() for x in cross], cross),
    )
    for name, inputs in {"encoder": (source,), "step": step}.items():
        names = [f"x{number}" for number in range(len(inputs))]
        axes = {
            n: {2: f"length{(number - 1) // 2 % 2}"} for number, n in enumerate(names) if number
        }
        axes |= {"x0": {1: "source"}} if name == "encoder" and model == _T5 else {}
        path = folder / f"{name}-float.onnx"
        torch.onnx.export(part, inputs, path, input_names=names, dynamic_axes=axes, dynamo=False)
        quantize_dynamic(path, folder / f"{name}.onnx", ["MatMul", "Gather"], per_channel=True)
        path.unlink()


def _load_onnx(module: Any, folder: Path) -> Callable[[Tensor], list[int]]:
    """With a bare loop, which spares it the costs of `generate`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = harness.THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")
    encoder, step = (
        onnxruntime.InferenceSession(folder / f"{x}.onnx", options) for x in ("encoder", "step")
    )
    prompt, settings = _get_prompt(module), module.generation_config

    def generate(source: Tensor) -> list[int]:
        cross, tokens = encoder.run(None, {"x0": source.numpy()}), list(prompt)
        own = [x[:, :, :0] for x in cross]
        for position in range(len(prompt) + _MOST_TOKENS - 1):
            inputs = [np.array([[tokens[position]]]), *_interleave(own, cross)]
            logits, *own = step.run(None, {f"x{n}": x for n, x in enumerate(inputs)})
            if position + 1 == len(tokens):
                logits[0, settings.suppress_tokens or []] = -np.inf
                tokens.append(int(logits.argmax()))
                if tokens[-1] == settings.eos_token_id:
                    break
        return tokens

    return generate


def _compile(model: workload.Model, folder: Path) -> None:
    module = model.load()
    batches = [{module.main_input_name: x} for x in _read_inputs(model)[0]]
    qdq.quantize(module, batches[0], "w8a8", batches).save(folder / "model.qdq")


@functools.cache
def _load(engine: str, model: workload.Model, cache: Path) -> Callable[[Tensor], list[int]]:
    module = model.load()
    if engine.startswith("ONNX"):
        return _load_onnx(module, cache / model.name / "ort")
    module = module if engine == "float" else qdq.load(cache / model.name / "qdq/model.qdq")
    settings = {"max_new_tokens": _MOST_TOKENS} | ({"language": "en"} if model == _WHISPER else {})
    return lambda source: module.generate(source, **settings)[0].tolist()


def _write_texts(engine: str, model: workload.Model, cache: Path) -> list[str]:
    decode, generate = model.load_tokenizer().decode, _load(engine, model, cache)
    texts = [decode(generate(x), skip_special_tokens=True).strip() for x in _read_inputs(model)[1]]
    harness.wait_until_idle()
    return texts


def _time(engine: str, model: workload.Model, cache: Path) -> float:
    """For each token of the text, since the engines may differ in its length."""
    generate, inputs = _load(engine, model, cache), _read_inputs(model)[1][:_TIMED_INPUTS]
    written: list[int] = []
    seconds = harness.time_call(lambda: [written.extend(generate(x)) for x in inputs])
    harness.wait_until_idle()
    return seconds / sum(x not in _list_special(model) for x in written)


@functools.cache
def _list_special(model: workload.Model) -> set[int]:
    return set(model.load_tokenizer().all_special_ids)


def report(options: Options) -> None:
    rows, cache = [], options.cache
    for model in (_T5, _WHISPER):
        for name, key, make in (
            ("qdq", qdq_engine.identify_build(), _compile),
            ("ort", harness.list_versions("onnxruntime"), _export_onnx),
        ):
            prepare = functools.partial(harness.run_apart, make, model)
            harness.make_once(cache / model.name / name, key, prepare)
        with harness.start_workers(_ENGINES) as workers:
            texts = {x: worker.run(_write_texts, x, model, cache) for x, worker in workers.items()}
            turns = {
                x: functools.partial(w.run, _time, x, model, cache) for x, w in workers.items()
            }
            times = harness.alternate(turns, options.rounds)
        for engine in _ENGINES:
            same = sum(map(str.__eq__, texts[engine], texts["float"]))
            speed = harness.get_ratio(times[_ENGINES[-1]], times[engine])
            figures = (
                f"{same} of {len(texts[engine])}",
                harness.format_ms(times[engine]),
                f"{speed:.2f}",
            )
            rows.append([model.name, engine, *figures])
    harness.print_table(
        ["Model", "Engine", "The float text", "A token, with the encoder", "Speed"], rows
    )
