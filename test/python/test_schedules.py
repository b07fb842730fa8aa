"""Schedules, SparseML recipes, and the Hugging Face trainer."""

import copy
import math

import pytest
import torch
import transformers
from helpers import assert_same, copy_state, mlp, train
from torch import nn
from torch.nn.utils import prune

import qdq
from qdq.trainer import ScheduleCallback

pytestmark = pytest.mark.trains

PRUNE_THEN_QUANTIZE = """\
---
num_epochs: &num_epochs 6
start: &start 2

modifiers:
  - !EpochRangeModifier
    end_epoch: *num_epochs
  - !ConstantPruningModifier
    params: __ALL_PRUNABLE__
  - !QuantizationModifier
    start_epoch: *start
    disable_quantization_observer_epoch: eval(num_epochs - 1)
    {}
---
# Notes
"""


def prepare_from_sparseml(model, example, recipe, fields=""):
    path = recipe(PRUNE_THEN_QUANTIZE.format(fields), "recipe.md")
    with pytest.warns(qdq.QDQWarning, match="EpochRangeModifier, ConstantPruningModifier"):
        return qdq.prepare(model, example, path)


def get_ranges(model):
    return {name: torch.cat([q.min, q.max]) for name, q in qdq.quantizers(model).items()}


def test_each_stage(recipe):
    path = recipe("[schedule]\nstart = 1\nfreeze_ranges = 2.5\nfreeze_batch_norm = 3")
    plain, x = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4)), torch.randn(4, 3, 6)
    model = qdq.prepare(copy.deepcopy(plain), x, path)
    assert_same(model(x), plain(x))

    def find_changes(epoch):
        qdq.set_epoch(model, epoch)
        before = copy_state(model)
        train(model, [torch.randn(4, 3, 6)])
        names = {name for name, each in model.state_dict().items() if not each.equal(before[name])}
        return {name.split(".")[-1] for name in names} & {"weight", "scale", "running_mean"}

    assert find_changes(0.9) == {"weight", "running_mean"}
    assert find_changes(1) == {"weight", "running_mean", "scale"}
    assert find_changes(2.5) == {"weight", "running_mean"}
    assert find_changes(3) == {"weight"}
    assert all(module.training for module in model.modules())

    fresh = qdq.prepare(plain, x, path)
    fresh.load_state_dict(model.state_dict())
    assert_same(fresh(x), model(x))


def test_ranges_that_start_frozen_take_one_batch(recipe):
    x = torch.randn(4, 24)
    model = qdq.prepare(mlp().train(), x, recipe("[schedule]\nfreeze_ranges = 0"))
    train(model, [x, x * 2])
    assert get_ranges(model)["0.linear0.input"].tolist() == [x.min(), x.max()]


def test_pruned_zeros_stay_zero(recipe):
    model, x = nn.Linear(16, 16, bias=False), torch.randn(32, 16)
    optimizer = torch.optim.Adam(prepare_from_sparseml(model, x, recipe).parameters(), 0.01)
    train(model, [x] * 2, optimizer)
    # The optimizer's momentum goes on pushing these.
    pruned = torch.rand(16, 16) < 0.8
    model.weight.data[pruned] = 0
    for epoch in range(4):
        qdq.set_epoch(model, epoch)
        train(model, [x], optimizer)
    for each in (model.eval(), qdq.convert(model, x)):
        weight = each(torch.eye(16)).T
        assert not weight[pruned].any()
        assert weight[~pruned].count_nonzero() > 0.9 * (~pruned).sum()


@pytest.mark.parametrize("prunes_first", [True, False])
def test_pytorchs_pruning(recipe, prunes_first):
    model, x = nn.Linear(16, 16, bias=False), torch.randn(32, 16)
    steps = [
        lambda: prune.l1_unstructured(model, "weight", 0.5),
        lambda: qdq.prepare(model, x, recipe('weights = { format = "uint4", symmetric = false }')),
    ]
    for step in steps if prunes_first else reversed(steps):
        step()
    train(model, [x] * 2)
    assert not qdq.convert(model, x)(torch.eye(16)).T[model.weight_mask == 0].any()


def build_bert():
    config = transformers.BertConfig(
        vocab_size=20,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=48,
        max_position_embeddings=8,
        num_labels=4,
    )
    return transformers.BertForSequenceClassification(config)


def draw_batch(size=16):
    ids = torch.randint(1, 20, (size, 8))
    return {
        "input_ids": ids,
        "attention_mask": (torch.arange(8) < 7).expand(size, 8),
        "labels": ids[:, 0] % 4,
    }


def test_quantization_starts_in_the_middle_of_f16_training(recipe):
    model, attention = build_bert(), "bert.encoder.layer.0.attention.self"
    optimizer = torch.optim.AdamW(model.parameters(), 1.5e-3)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**10)
    prepare_from_sparseml(model, draw_batch(), recipe, "submodules: [bert, classifier]")
    assert f"{attention}.matmul1.lhs" in qdq.quantizers(model)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            output = model(**draw_batch())
        assert output.logits.dtype == torch.float16
        scaler.scale(output.loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return output.loss.item()

    def overflow(_, __, output):
        output = (output.float() * 3e5).half()
        assert 0.05 < output.isinf().float().mean() < 0.95
        return output

    losses = []
    for epoch in range(6):
        qdq.set_epoch(model, epoch)
        losses.append(sum(step() for _ in range(15)) / 15)
        assert {each.has_range for each in qdq.quantizers(model).values()} == {epoch >= 2}
        if epoch == 3:
            weights = copy.deepcopy(dict(model.named_parameters()))
            ranges, factor = get_ranges(model), scaler.get_scale()
            with model.bert.encoder.layer[0].intermediate.dense.register_forward_hook(overflow):
                assert math.isnan(step())
            assert scaler.get_scale() == factor / 2
            assert_same(dict(model.named_parameters()), weights)
            torch.testing.assert_close(get_ranges(model), ranges, rtol=0.05, atol=0.01)
    assert losses[1] > losses[2] > losses[3] > losses[4] > losses[5]
    assert losses[5] < losses[1] / 4

    batch = draw_batch(64)
    del batch["labels"]
    logits = qdq.convert(model, batch)(**batch).logits, model.eval()(**batch).logits
    torch.testing.assert_close(*logits, rtol=0, atol=0.05)


@pytest.mark.filterwarnings("ignore:'pin_memory'")
def test_the_trainer_follows_the_schedule_and_resumes(recipe, tmp_path):
    data = torch.utils.data.StackDataset(**draw_batch(8))
    arguments = transformers.TrainingArguments(
        tmp_path,
        num_train_epochs=6,
        per_device_train_batch_size=4,
        save_steps=8,
        bf16=True,
        use_cpu=True,
        gradient_checkpointing=True,
        disable_tqdm=True,
    )

    def run(checkpoint):
        torch.manual_seed(0)
        model, stages = prepare_from_sparseml(build_bert(), data[:2], recipe), []
        quantizer = qdq.quantizers(model)["classifier.linear0.input"]
        model.register_forward_hook(
            lambda *_: stages.append(quantizer.is_started + quantizer.is_frozen)
        )
        trainer = transformers.Trainer(
            model, arguments, train_dataset=data, callbacks=[ScheduleCallback()]
        )
        trainer.train(checkpoint)
        return model, stages

    model, stages = run(None)
    assert stages == [0] * 4 + [1] * 6 + [2] * 2
    resumed, stages = run(str(tmp_path / "checkpoint-8"))
    assert stages == [1] * 2 + [2] * 2
    assert_same(copy_state(resumed), copy_state(model))


def test_classes_and_paths_select_layers(recipe):
    text = """
    stage:
      quantization_modifiers:
        - !QuantizationModifier
          ignore: [BertSelfAttention, LayerNorm, GELU, bert.pool]
          scheme_overrides:
            Embedding: {input_activations: null, weights: {num_bits: 4}}
            bert.embeddings.position: {weights: {num_bits: 6, strategy: channel}}
    """
    path, example = recipe(text, "recipe.yaml"), draw_batch()["input_ids"]
    sites = qdq.quantizers(model := qdq.prepare(build_bert(), example, path))
    assert not [name for name in sites if "matmul" in name or "pooler" in name]
    words, places = (
        sites[f"bert.embeddings.{n}_embeddings.embedding0.weight"] for n in ("word", "position")
    )
    assert (words.extra_repr(), len(words.scale)) == ("int4, asymmetric, per tensor", 1)
    assert (places.extra_repr(), len(places.scale)) == ("int6, asymmetric, per channel", 8)
    assert model(example).logits.isfinite().all()
    with pytest.raises(qdq.QDQError, match=r'recipe\.yaml:5.*no module "Conv2d"'):
        qdq.prepare(build_bert(), example, recipe(text.replace("GELU", "Conv2d"), "recipe.yaml"))
