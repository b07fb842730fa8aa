"""The main job, on trained weights from Hugging Face."""

import pytest
import torch
import transformers
from helpers import LONG_SUITE, ROOT, relative_error, run_artifact, tool
from safetensors.torch import save_file

import qdq

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def read(name):
    return (ROOT / "docs/examples" / name).read_text().splitlines()


@pytest.fixture(scope="module")
def job():
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)

    def encode(text):
        return dict(tokenizer(text, padding=True, return_tensors="pt"))

    batches = [encode(sentence) for sentence in read("calibration.txt")]
    return model, encode, batches, qdq.quantize(model, batches[0], "w8a8", batches)


def test_is_whole_small_and_agrees(job):
    model, encode, _, fast = job
    assert fast.fallbacks == []
    assert fast.nbytes <= 0.3 * sum(each.nbytes for each in model.parameters())
    batch = encode(read("reviews.txt"))
    result, expected = fast(**batch), model(**batch)
    assert type(result) is type(expected)
    assert torch.equal(result.logits.argmax(1), expected.logits.argmax(1))
    assert (result.logits - expected.logits).abs().mean() < 0.15


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@LONG_SUITE
def test_keeps_its_labels_under_autocast(job, dtype):
    model, encode, batches, _ = job
    mixed = qdq.quantize(model, batches[0], "w8a8", batches, autocast=dtype)
    assert mixed.fallbacks == []
    batch = encode(read("reviews.txt") + read("calibration.txt"))
    result, expected = mixed(**batch).logits, model(**batch).logits
    assert result.dtype == dtype
    assert (result.argmax(1) == expected.argmax(1)).float().mean() >= 0.98
    assert (result - expected).abs().mean() < 0.05


def test_takes_the_lengths_that_the_model_takes(job):
    model, encode, _, fast = job
    # In float, since on one or two tokens rounding would hide a wrong path.
    exact = qdq.quantize(model, encode("fine"), recipe=None)
    ids = encode("a fine and moving film " * 200)["input_ids"]
    for length in (1, 2, 512):
        batch = {"input_ids": ids[:, :length], "attention_mask": torch.ones_like(ids)[:, :length]}
        torch.testing.assert_close(exact(**batch).logits, model(**batch).logits, rtol=0, atol=1e-4)
        assert fast(**batch).logits.shape == (1, 2)
    with pytest.raises(qdq.QDQError, match=r"input_ids.*\(513 vs\. 512\)"):
        fast(ids[:, :513], torch.ones_like(ids)[:, :513])


def test_the_tools_give_the_same_output(job, tmp_path, monkeypatch):
    model, encode, batches, fast = job
    monkeypatch.chdir(tmp_path)
    # Before 2.14, PyTorch has no dynamic shapes for what only goes to `**kwargs`.
    batch, *batches = (
        {name: each[name] for name in ("input_ids", "attention_mask")}
        for each in (encode(read("reviews.txt")[:3]), *batches)
    )
    dynamic = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}
    program = torch.export.export(model, (), batch, dynamic_shapes=dict.fromkeys(batch, dynamic))
    torch.export.save(program, "model.pt2")
    (tmp_path / "batches").mkdir()
    for index, each in enumerate(batches):
        save_file(each, f"batches/{index}.safetensors")

    tool("quant-import", "model.pt2", "-o", "model.mlir")
    passes = "--qdq-choose-schemes=batches=batches", "--qdq-insert-fake-quant"
    tool("quant-opt", "model.mlir", *passes, "-o", "fake.mlir")
    tool("quant-compile", "fake.mlir", "--calibration", "batches", "-o", "model.qdq")
    assert torch.equal(run_artifact(tmp_path / "model.qdq", batch)[0], fast(**batch).logits)

    options = ["--calibration", "batches", "--target", "cuda:sm_80"]
    tool("quant-compile", "fake.mlir", *options, "-o", "cuda.qdq")
    # Its attention sums floats in another order, which moves a few codes.
    on_gpu = run_artifact(tmp_path / "cuda.qdq", batch)[0]
    torch.testing.assert_close(on_gpu, fast(**batch).logits, rtol=0, atol=0.05)


@pytest.mark.trains
@LONG_SUITE
def test_the_converted_model_computes_what_was_trained(job, tmp_path):
    """As far as any two runs in f32 do: a last bit moves a code, and that moves others."""
    _, encode, _, _ = job
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, n_layers=3)
    batch = encode(read("reviews.txt"))
    rows = [{key: x[row] for key, x in batch.items()} | {"labels": row % 2} for row in range(4)]
    qdq.prepare(model, batch)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, bf16=True, use_cpu=True, save_strategy="no"
    )
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    encoder = model.distilbert.eval().requires_grad_(False)
    plain = transformers.DistilBertModel(encoder.config).eval().requires_grad_(False)
    plain.load_state_dict({k: x for k, x in encoder.state_dict().items() if "qdq." not in k})

    simulated = encoder(**batch, output_hidden_states=True).hidden_states
    with encoder.embeddings.register_forward_hook(lambda *call: call[2].nextafter(2 * call[2])):
        nudged = encoder(**batch)[0]
    converted = qdq.convert(encoder, batch)(**batch)[0]
    assert relative_error(converted, simulated[-1]) < 1.5 * relative_error(nudged, simulated[-1])

    # From the same input, a layer has no such chain behind it.
    x, (layer, exact) = simulated[1], (each.transformer.layer[1] for each in (encoder, plain))
    own_error = relative_error(layer(x), exact(x))
    assert relative_error(qdq.convert(layer, x)(x), layer(x)) < 0.1 * own_error
