"""The model and the text that the benchmarks use."""

import functools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
THREADS = 2
LENGTH = 128
NUM_CALIBRATION = 128
NUM_HELD_OUT = 2000

# Debian's `fortunes` package; these files are prose.
_CORPUS = Path("/usr/share/games/fortunes")
_TOPICS = ("education", "food", "humorists", "literature", "love", "people", "wisdom", "work")

Batch = dict[str, torch.Tensor]


def load_model(**options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    return transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, **options).eval()


def split_corpus() -> tuple[list[str], list[str]]:
    """Return the sentences for calibration, and others that are held out."""
    sentences = set()
    for topic in _TOPICS:
        for entry in (_CORPUS / topic).read_text(encoding="utf-8").split("\n%\n"):
            sentence = " ".join(entry.split("\t-- ")[0].split())
            if 5 <= len(sentence.split()) <= 60 and sentence.isascii():
                sentences.add(sentence)
    shuffled = sorted(sentences)
    random.Random(0).shuffle(shuffled)
    return shuffled[:NUM_CALIBRATION], shuffled[NUM_CALIBRATION:][:NUM_HELD_OUT]


def tokenize(sentences: Sequence[str], batch_size: int) -> list[Batch]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return [
        dict(
            tokenizer(
                list(sentences[start : start + batch_size]),
                padding=True,
                truncation=True,
                max_length=LENGTH,
                return_token_type_ids=False,
                return_tensors="pt",
            )
        )
        for start in range(0, len(sentences), batch_size)
    ]


def calibration_batches() -> list[Batch]:
    return tokenize(split_corpus()[0], batch_size=1)


def held_out_batches() -> list[Batch]:
    return tokenize(sorted(split_corpus()[1], key=len), batch_size=8)


@functools.cache
def timing_batch(batch_size: int) -> Batch:
    """Return real text that fills every row."""
    sentences = split_corpus()[1]
    rows = [" ".join(sentences[row * 32 :][:32]) for row in range(batch_size)]
    return tokenize(rows, batch_size)[0]
