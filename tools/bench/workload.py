"""The trained models that the benchmarks run, and their real inputs."""

import functools
import importlib.resources
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from harness import list_versions, make_once
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

LENGTH = 128
IMAGE_SIDE = 224
BATCH_SIZES = (1, 8)

# Debian's `fortunes` package; these files are prose.
_CORPUS = Path("/usr/share/games/fortunes")
_TOPICS = ("education", "food", "humorists", "literature", "love", "people", "wisdom", "work")
# No strength of smoothing was tuned on these.
_OTHER_TOPICS = ("art", "computers", "kids", "law", "men-women", "politics", "science", "sports")
# From scikit-image's package: the photographs for calibration, and others that are held out.
_PHOTOGRAPHS = (
    ("astronaut.png", "rocket.jpg"),
    ("chelsea.png", "coffee.png", "motorcycle_left.png", "camera.png"),
)
# So many sentences fill a row of any tokenizer.
_SENTENCES_PER_ROW = 16

# The arguments of `Logits`: token ids and their mask, or pixels.
Batch = tuple[Tensor, ...]
Predict = Callable[..., Tensor]


@dataclass(frozen=True)
class Model:
    name: str
    hub_name: str
    # What follows `AutoModelFor` in the name of its class.
    task: str
    num_held_out: int
    num_calibration: int = 8
    # Whether a row is one sentence of any length, and not `LENGTH` tokens of text.
    is_ragged: bool = False

    @property
    def takes_images(self) -> bool:
        return self.task == "ImageClassification"

    def load(self, **options: Any) -> Any:
        transformers = import_transformers()
        loader = getattr(transformers, f"AutoModelFor{self.task}")
        return loader.from_pretrained(self.hub_name, dtype=torch.float32, **options).eval()

    def load_tokenizer(self) -> Any:
        return import_transformers().AutoTokenizer.from_pretrained(self.hub_name)


_SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILBERT = Model("distilbert", _SST2, "SequenceClassification", 64)
RESNET = Model("resnet-50", "microsoft/resnet-50", "ImageClassification", 64)
VIT = Model("vit", "google/vit-base-patch16-224", "ImageClassification", 32)
GPT2 = Model("gpt2", "openai-community/gpt2", "CausalLM", 8)
SMOLLM = Model("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", 8)
EFFICIENTNET = Model("efficientnet-b0", "timm/efficientnet_b0.ra_in1k", "ImageClassification", 64)
MODELS = (DISTILBERT, RESNET, VIT, GPT2, SMOLLM, EFFICIENTNET)
CONVOLUTIONAL = (RESNET, EFFICIENTNET)
SENTENCES = Model("sentences", _SST2, "SequenceClassification", 2000, 128, is_ragged=True)


class Logits(torch.nn.Module):
    """A plain forward with all logits and no cache, in a form that every exporter takes."""

    def __init__(self, model: Model, **options: Any) -> None:
        super().__init__()
        self.model = model.load(**options)
        self.model.config.use_cache = False
        self.eval()

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Any:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask)).logits


class Data(NamedTuple):
    """The same for every engine. Calibration batches have one row, and held-out ones eight."""

    calibration: list[Batch]
    held_out: list[Batch]
    # The float model's logits for the held-out rows.
    expected: Tensor
    # Rows without padding.
    timed: Batch
    # The multiplications and additions in the products and convolutions of one timed row.
    num_operations: int

    def get_timed(self, size: int) -> Batch:
        return tuple(x[torch.arange(size) % len(x)] for x in self.timed)


def import_transformers() -> Any:
    """That takes seconds, which a process that only times an engine is spared."""
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def _read_sentences(topics: Sequence[str]) -> list[str]:
    sentences = set()
    for topic in topics:
        for entry in (_CORPUS / topic).read_text(encoding="utf-8").split("\n%\n"):
            sentence = " ".join(entry.split("\t-- ")[0].split())
            if 5 <= len(sentence.split()) <= 60 and sentence.isascii():
                sentences.add(sentence)
    shuffled = sorted(sentences)
    random.Random(0).shuffle(shuffled)
    return shuffled


@functools.cache
def split_corpus() -> tuple[list[str], list[str]]:
    """Return the sentences for calibration, and others that are held out."""
    shuffled, count = _read_sentences(_TOPICS), SENTENCES.num_calibration
    return shuffled[:count], shuffled[count:][: SENTENCES.num_held_out]


def read_other_topics() -> list[str]:
    known = set(_read_sentences(_TOPICS))
    return [each for each in _read_sentences(_OTHER_TOPICS) if each not in known]


def _tokenize(tokenizer: Any, rows: Sequence[str], **options: Any) -> Batch:
    tokens = tokenizer(rows, truncation=True, max_length=LENGTH, return_tensors="pt", **options)
    return tokens.input_ids, tokens.attention_mask


def pad_sentences(model: Model, sentences: Sequence[str]) -> list[Batch]:
    tokenizer, size, rows = model.load_tokenizer(), max(BATCH_SIZES), sorted(sentences, key=len)
    return [
        _tokenize(tokenizer, rows[n : n + size], padding=True) for n in range(0, len(rows), size)
    ]


def fill_rows(model: Model, count: int, is_held_out: bool = True) -> Batch:
    return join_sentences(model, split_corpus()[is_held_out], count)


def join_sentences(model: Model, sentences: Sequence[str], count: int) -> Batch:
    rows = [sentences[row * _SENTENCES_PER_ROW :][:_SENTENCES_PER_ROW] for row in range(count)]
    return _tokenize(model.load_tokenizer(), [" ".join(row) for row in rows])


def list_photographs(is_held_out: bool) -> list[str]:
    return [str(importlib.resources.files("skimage.data") / x) for x in _PHOTOGRAPHS[is_held_out]]


def _fill_images(model: Model, count: int, is_held_out: bool = True) -> Batch:
    return (crop_photographs(model, count, list_photographs(is_held_out)),)


def crop_photographs(model: Model, count: int, paths: Sequence[str]) -> Tensor:
    import numpy as np
    from PIL import Image

    processors = import_transformers().ImageProcessingMixin
    # timm's models have no processor, and the means and deviations of ResNet-50's.
    source = RESNET if model.hub_name.startswith("timm/") else model
    settings, _ = processors.get_image_processor_dict(source.hub_name)
    choose, crops = random.Random(0).randint, []
    for index in range(count):
        image = Image.open(paths[index % len(paths)]).convert("RGB")
        side = choose(IMAGE_SIDE, min(image.size))
        left, top = (choose(0, extent - side) for extent in image.size)
        box = (left, top, left + side, top + side)
        crops.append(np.array(image.resize((IMAGE_SIDE, IMAGE_SIDE), box=box)))
    mean, deviation = (torch.tensor(settings[key]) for key in ("image_mean", "image_std"))
    pixels = (torch.from_numpy(np.stack(crops)) / 255 - mean) / deviation
    return pixels.permute(0, 3, 1, 2).contiguous()


def split_rows(batch: Batch, size: int) -> list[Batch]:
    return list(zip(*(torch.split(x, size) for x in batch), strict=True))


@torch.no_grad()
def _collect(model: Model) -> Data:
    make_rows = _fill_images if model.takes_images else fill_rows
    largest = max(BATCH_SIZES)
    if model.is_ragged:
        tokenizer, seen, unseen = model.load_tokenizer(), *split_corpus()
        calibration = [_tokenize(tokenizer, [sentence]) for sentence in seen]
        held_out = pad_sentences(model, unseen)
    else:
        calibration = split_rows(make_rows(model, model.num_calibration, is_held_out=False), 1)
        held_out = split_rows(make_rows(model, model.num_held_out), largest)
    # The counter sees the products of attention only in this form.
    module, timed = Logits(model, attn_implementation="eager"), make_rows(model, largest)
    with FlopCounterMode(display=False) as counter:
        module.requires_grad_(False)(*split_rows(timed, 1)[0])
    expected = torch.cat([module(*batch) for batch in held_out])
    return Data(calibration, held_out, expected, timed, counter.get_total_flops())


def get_key(model: Model) -> str:
    """Return what anything that is made from a model depends on."""
    return f"{model}, {list_versions('torch', 'transformers')}"


@functools.cache
def load_data(model: Model, cache: Path) -> Data:
    folder = make_once(
        cache / model.name / "data",
        get_key(model),
        lambda folder: torch.save(tuple(_collect(model)), folder / "data.pt"),
    )
    return Data(*torch.load(folder / "data.pt", mmap=True))
