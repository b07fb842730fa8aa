"""Trained models of several kinds, each with data to calibrate on and other data to judge by."""

import functools
import importlib.resources
import wave
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
import workload
from torch import Tensor
from workload import Model

Inputs = dict[str, Tensor]
Forward = Callable[..., Any]

# Debian's `pocketsphinx-testdata`.
_SPEECH = Path("/usr/share/pocketsphinx/test/data")
# Neither calibration nor the choice of any threshold has seen these.
_PHOTOGRAPHS = (
    ("sklearn.datasets.images", "china.jpg"),
    ("sklearn.datasets.images", "flower.jpg"),
    ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg"),
    ("skimage.data", "coins.png"),
)
_NUM_CALIBRATION_ROWS = 32
_LONG_ROW = 1024


class Task(NamedTuple):
    model: Any
    calibration: list[Inputs]
    # Gives the figures, by their names, of something that stands in for the model.
    judge: Callable[[Forward], dict[str, float]]


def _get_logits(output: Any) -> Tensor:
    logits: Tensor = output if isinstance(output, Tensor) else output.logits
    return logits


def _compare(model: Forward, other: Forward, batches: Iterable[Inputs]) -> dict[str, float]:
    """One batch at a time, since a language model's logits are large."""
    divergences, matches, noise, signal = [], [], 0.0, 0.0
    for batch in batches:
        expected, actual = (_get_logits(each(**batch)) for each in (model, other))
        logs = expected.log_softmax(-1)
        divergences.append((logs.exp() * (logs - actual.log_softmax(-1))).sum(-1).flatten())
        matches.append((actual.argmax(-1) == expected.argmax(-1)).flatten())
        noise += float((actual - expected).square().sum())
        signal += float(expected.square().sum())
    return {
        "KL": float(torch.cat(divergences).mean()),
        "same top": float(torch.cat(matches).float().mean()),
        "error": (noise / signal) ** 0.5,
    }


def _select(figures: Mapping[str, float], *names: str) -> dict[str, float]:
    return {name: figures[name] for name in names}


def _name_tokens(batches: Iterable[workload.Batch]) -> list[Inputs]:
    return [{"input_ids": ids, "attention_mask": mask} for ids, mask in batches]


def continue_text(model: Model, unseen: Sequence[str]) -> Task:
    module = model.load()
    module.config.use_cache = False
    seen = workload.fill_rows(model, _NUM_CALIBRATION_ROWS)
    ids = model.load_tokenizer()(" ".join(unseen[:600]), return_tensors="pt").input_ids[0]

    def cut(length: int, count: int) -> list[Inputs]:
        rows = ids[: length * count].view(count, 1, length)
        return _name_tokens((row, torch.ones_like(row)) for row in rows)

    def judge(other: Forward) -> dict[str, float]:
        short = _compare(module, other, cut(workload.LENGTH, 16))
        long = _compare(module, other, cut(_LONG_ROW, 2))
        return {"KL": short["KL"], "KL at 1,024": long["KL"], "same top": short["same top"]}

    return Task(module, _name_tokens(workload.split_rows(seen, 1)), judge)


def label_sentences(unseen: Sequence[str]) -> Task:
    model, module = workload.SENTENCES, workload.SENTENCES.load()
    tokenizer = model.load_tokenizer()
    seen = [
        _select_tokens(tokenizer(each, return_tensors="pt")) for each in workload.split_corpus()[0]
    ]
    batches = _name_tokens(workload.pad_sentences(model, unseen[:2000]))
    return Task(module, seen, lambda other: _select(_compare(module, other, batches), "same top"))


def _select_tokens(tokens: Any) -> Inputs:
    return {name: tokens[name] for name in ("input_ids", "attention_mask")}


def search_texts(unseen: Sequence[str]) -> Task:
    """100 queries over 400 texts."""
    model = Model("minilm", "sentence-transformers/all-MiniLM-L6-v2", "", 0)
    module = workload.import_transformers().AutoModel.from_pretrained(model.hub_name).eval()
    seen = _name_tokens(workload.pad_sentences(model, workload.split_corpus()[0]))
    parts = [
        _name_tokens(workload.pad_sentences(model, x)) for x in (unseen[:100], unseen[100:500])
    ]

    def find_best(forward: Forward) -> Tensor:
        def embed(batch: Inputs) -> Tensor:
            states = forward(**batch).last_hidden_state * batch["attention_mask"][..., None]
            return torch.nn.functional.normalize(states.sum(1))

        queries, texts = (torch.cat([embed(batch) for batch in part]) for part in parts)
        return (queries @ texts.T).argmax(1)

    def judge(other: Forward) -> dict[str, float]:
        return {"same best hit": float((find_best(other) == find_best(module)).float().mean())}

    return Task(module, seen, judge)


def _answer(module: Any, prompts: Iterable[Inputs]) -> list[Inputs]:
    """Add the float model's own answer, whose every next token is then compared."""
    return [
        each | {"decoder_input_ids": module.generate(**each, max_new_tokens=32)} for each in prompts
    ]


def _judge_answers(module: Any, seen: Iterable[Inputs], unseen: Iterable[Inputs]) -> Task:
    calibration, batches = _answer(module, seen), _answer(module, unseen)
    module.config.use_cache = False
    return Task(
        module, calibration, lambda x: _select(_compare(module, x, batches), "KL", "same top")
    )


def translate(unseen: Sequence[str]) -> Task:
    model = Model("flan-t5-small", "google/flan-t5-small", "Seq2SeqLM", 0)
    tokenizer = model.load_tokenizer()

    def ask(sentences: Sequence[str]) -> Iterable[Inputs]:
        for each in sentences:
            yield _select_tokens(tokenizer(f"Translate to German: {each}", return_tensors="pt"))

    return _judge_answers(model.load(), ask(workload.split_corpus()[0][:16]), ask(unseen[:32]))


def transcribe() -> Task:
    """It calibrates on a few spoken playing cards, and is judged on an audiobook."""
    model = Model("whisper-tiny", "openai/whisper-tiny", "SpeechSeq2Seq", 0)
    extract = workload.import_transformers().AutoFeatureExtractor.from_pretrained(model.hub_name)

    def listen(folder: str) -> Iterable[Inputs]:
        for path in sorted((_SPEECH / folder).glob("*.wav")):
            with wave.open(str(path)) as file:
                data, rate = bytearray(file.readframes(file.getnframes())), file.getframerate()
            samples = torch.frombuffer(data, dtype=torch.int16) / 32768
            yield dict(extract(samples.numpy(), sampling_rate=rate, return_tensors="pt"))

    module = model.load()
    generate = functools.partial(module.generate, language="en", return_dict_in_generate=True)
    module.generate = lambda **options: generate(**options).sequences
    return _judge_answers(module, listen("cards"), listen("librivox"))


def list_unseen_photographs() -> list[str]:
    return [str(importlib.resources.files(package) / name) for package, name in _PHOTOGRAPHS]


def classify_images(model: Model, unseen: Sequence[str]) -> Task:
    if model.hub_name.startswith("timm/"):
        import timm

        module: Any = timm.create_model(f"hf-hub:{model.hub_name}", pretrained=True).eval()
        name = "x"
    else:
        module, name = model.load(), "pixel_values"
    seen = workload.crop_photographs(model, 8, workload.list_photographs(is_held_out=False))
    batches = [{name: x} for x in torch.split(workload.crop_photographs(model, 32, unseen), 8)]
    return Task(
        module,
        [{name: x} for x in torch.split(seen, 1)],
        lambda other: _select(_compare(module, other, batches), "error", "same top"),
    )


def _on_photographs(model: Model) -> Callable[[], Task]:
    return lambda: classify_images(model, list_unseen_photographs())


def _from_timm(name: str) -> Callable[[], Task]:
    return _on_photographs(Model(name, f"timm/{name}.ra_in1k", "", 0))


OTHER_TASKS: dict[str, Callable[[], Task]] = {
    "DistilBERT": lambda: label_sentences(workload.read_other_topics()),
    "all-MiniLM-L6-v2": lambda: search_texts(workload.read_other_topics()),
    "flan-t5-small": lambda: translate(workload.read_other_topics()),
    "whisper-tiny": transcribe,
    "ResNet-50": _on_photographs(workload.RESNET),
    "ViT-B/16": _on_photographs(workload.VIT),
    "EfficientNet-B0": _from_timm("efficientnet_b0"),
    "MobileNetV3": _from_timm("mobilenetv3_large_100"),
}
