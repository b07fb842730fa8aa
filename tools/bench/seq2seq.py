"""Greedy generation by encoder-decoders, beside the float model and two peers."""

import contextlib
import functools
import wave
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import optimum_peers
import qdq_engine
import workload
from options import Options
from torch import Tensor

import qdq

_T5 = workload.Model("flan-t5-small", "google/flan-t5-small", "Seq2SeqLM", 0)
_WHISPER = workload.Model("whisper-tiny", "openai/whisper-tiny", "SpeechSeq2Seq", 0)
_SPEECH = Path("/usr/share/pocketsphinx/test/data")
_FLOAT, _QDQ = "float", "QDQ w8a8"
_PEERS = optimum_peers.OPENVINO, optimum_peers.ORT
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


def _locate(engine: str, model: workload.Model, cache: Path) -> Path:
    return cache / model.name / engine.split()[0].lower()


def _prepare(engine: str, model: workload.Model, folder: Path) -> None:
    if engine in _PEERS:
        optimum_peers.prepare(engine, model.hub_name, model.task, folder)
        return
    module = model.load()
    batches = [{module.main_input_name: x} for x in _read_inputs(model)[0]]
    qdq.quantize(module, batches[0], "w8a8", batches).save(folder / "model.qdq")


@functools.cache
def _load(engine: str, model: workload.Model, cache: Path) -> Callable[[Tensor], list[int]]:
    folder = _locate(engine, model, cache)
    if engine in _PEERS:
        module = optimum_peers.load(engine, model.task, folder)
    else:
        module = model.load() if engine == _FLOAT else qdq.load(folder / "model.qdq")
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
    seconds = harness.time_call(lambda: written.extend(y for x in inputs for y in generate(x)))
    harness.wait_until_idle()
    return seconds / sum(x not in _list_special(model) for x in written)


@functools.cache
def _list_special(model: workload.Model) -> set[int]:
    return set(model.load_tokenizer().all_special_ids)


def _measure(model: workload.Model, options: Options) -> list[list[str]]:
    cache = options.cache
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(harness.start_workers([_FLOAT, _QDQ]))
        workers |= {x: stack.enter_context(optimum_peers.start_worker(x, cache)) for x in _PEERS}
        keys = dict.fromkeys(_PEERS, harness.list_versions("nncf", "onnxruntime", "openvino"))
        for engine, key in (keys | {_QDQ: qdq_engine.identify_build()}).items():
            prepare = functools.partial(workers[engine].run, _prepare, engine, model)
            harness.make_once(_locate(engine, model, cache), key, prepare)
        texts = {x: worker.run(_write_texts, x, model, cache) for x, worker in workers.items()}
        turns = {x: functools.partial(w.run, _time, x, model, cache) for x, w in workers.items()}
        times = harness.alternate(turns, options.rounds)
    return [
        [
            model.name,
            engine,
            f"{sum(map(str.__eq__, texts[engine], texts[_FLOAT]))} of {len(texts[engine])}",
            harness.format_ms(times[engine]),
            f"{harness.get_ratio(times[engine], times[_QDQ]):.2f}",
        ]
        for engine in workers
    ]


def report(options: Options) -> None:
    header = ["Model", "Engine", "The float text", "A token, with the encoder", "QDQ's speed"]
    harness.print_table(header, _measure(_T5, options) + _measure(_WHISPER, options))
