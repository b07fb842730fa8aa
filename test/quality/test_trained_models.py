"""The promises of the presets, on trained models. `./dev quality` runs these."""

import pytest
import quality_tasks
import torch
import workload

import qdq


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def judge(task, preset="w8a8", has_data=True):
    calibration = task.calibration if has_data else None
    return task.judge(qdq.quantize(task.model, task.calibration[0], preset, calibration))


@pytest.mark.parametrize(
    ("name", "figure", "least", "most"),
    [
        ("DistilBERT", "same top", 0.993, 1),
        ("all-MiniLM-L6-v2", "same best hit", 0.97, 1),
        ("flan-t5-small", "KL", 0, 0.02),
        ("whisper-tiny", "KL", 0, 0.02),
        ("ResNet-50", "error", 0, 0.04),
        ("ViT-B/16", "error", 0, 0.04),
        ("EfficientNet-B0", "error", 0, 0.08),
        ("MobileNetV3", "error", 0, 0.08),
    ],
)
def test_w8a8(name, figure, least, most):
    assert least <= round(judge(quality_tasks.OTHER_TASKS[name]())[figure], 4) <= most


@pytest.mark.parametrize(
    ("name", "prefix", "least"), [("whisper-tiny", 4, 1), ("flan-t5-small", 1, 0.9)]
)
def test_greedy_text_is_the_float_model_s(name, prefix, least):
    """flan-t5-small often rates two tokens nearly alike, and then either will do."""
    task = quality_tasks.OTHER_TASKS[name]()
    fast = qdq.quantize(task.model, task.calibration[0], "w8a8", task.calibration)
    for batch in task.calibration:
        text = batch["decoder_input_ids"]
        tokens = text[:, :prefix]
        while tokens.size(1) < text.size(1):
            logits = fast(**batch | {"decoder_input_ids": tokens}).logits
            tokens = torch.cat([tokens, logits[:, -1:].argmax(-1)], 1)
        shares = task.model(**batch | {"decoder_input_ids": tokens}).logits.softmax(-1)
        shares = shares[0, prefix - 1 : -1]
        assert (shares.gather(1, tokens[0, prefix:, None]) >= least * shares.amax(1, True)).all()


@pytest.mark.parametrize(
    ("preset", "has_data", "most"),
    [("w8a8", True, 0.03), ("w8a8-dynamic", False, 0.03), ("w4a16", False, 0.2)],
)
def test_gpt2(preset, has_data, most):
    task = quality_tasks.continue_text(workload.GPT2, workload.read_other_topics())
    figures = judge(task, preset, has_data)
    assert max(figures["KL"], figures["KL at 1,024"]) <= most
