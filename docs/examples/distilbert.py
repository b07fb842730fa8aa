"""Quantize DistilBERT, and compare it with the float model. `./dev demo` runs this."""

import statistics
import time
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import qdq

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HERE = Path(__file__).parent

model = AutoModelForSequenceClassification.from_pretrained(NAME).eval()
tokenizer = AutoTokenizer.from_pretrained(NAME)
calibration = (HERE / "calibration.txt").read_text().splitlines()
reviews = (HERE / "reviews.txt").read_text().splitlines()

batches = [tokenizer(sentence, return_tensors="pt") for sentence in calibration]
fast = qdq.quantize(model, batches[0], recipe="w8a8", calibration=batches, progress=True)
print(f"\nCompiled for {fast.instruction_set}; operators left to PyTorch: {fast.fallbacks}\n")

batch = tokenizer(reviews, padding=True, return_tensors="pt")
with torch.no_grad():
    expected, chances = (each(**batch).logits.softmax(1) for each in (model, fast))
print("label      int8   float")
for review, ours, theirs in zip(reviews, chances, expected, strict=True):
    label = int(ours.argmax())
    print(f"{model.config.id2label[label]}  {ours[label]:.3f}  {theirs[label]:.3f}  {review}")

paragraph = tokenizer(" ".join(reviews), truncation=True, max_length=128, return_tensors="pt")
times: dict[torch.nn.Module, list[float]] = {model: [], fast: []}
with torch.no_grad():
    for _ in range(21):
        for each, samples in times.items():
            start = time.perf_counter()
            each(**paragraph)
            samples.append(time.perf_counter() - start)

float_ms, int8_ms = (statistics.median(samples) * 1e3 for samples in times.values())
float_mb, int8_mb = sum(each.nbytes for each in model.parameters()) / 1e6, fast.nbytes / 1e6
agreeing = int((chances.argmax(1) == expected.argmax(1)).sum())
print(f"""
                     float      int8
size            {float_mb:7.1f} MB {int8_mb:6.1f} MB   {int8_mb / float_mb:.0%} of float
latency, 1x128  {float_ms:7.1f} ms {int8_ms:6.1f} ms   {float_ms / int8_ms:.1f}x as fast
agreement       {agreeing} of {len(reviews)} labels""")
