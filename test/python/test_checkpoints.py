"""Checkpoints of prepared models: of another recipe, of an average, and with their plan."""

import copy

import pytest
import torch
import transformers
from helpers import (
    LONG_SUITE,
    Attention,
    assert_same,
    copy_state,
    finish,
    mlp,
    relative_error,
    run_python,
    stated,
    train,
)
from safetensors.torch import load_file

import qdq

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("one_export")]


@pytest.mark.parametrize("form", ["metadata", "plain", "version 1"])
def test_a_checkpoint_of_another_recipe_is_refused(recipe, form):
    x = torch.randn(4, 24)
    state = train(qdq.prepare(mlp().train(), x), [x]).state_dict()
    state = state if form == "metadata" else dict(state)
    for key in state if form == "version 1" else ():
        state[key] = state[key] & 7 if key.endswith("stage") else state[key]
    model = qdq.prepare(mlp(), x, recipe('weights = "int4"', "narrow.toml"))
    before = copy_state(model)
    theirs = r"int8.*\(w8a8\)" if form == "metadata" else "int8"
    with pytest.raises(qdq.QDQError, match=rf"has {theirs}, .* for int4.*\(narrow.toml\)"):
        model.load_state_dict(state, strict=False)
    assert_same(copy_state(model), before)


@pytest.mark.parametrize("factor", [0.1, 3])
def test_a_weight_that_changes_after_training_gets_a_new_range(factor):
    x = torch.randn(8, 16)
    model = qdq.prepare(torch.nn.Linear(16, 4, bias=False), x)
    model(x)
    model.eval().weight.data[1] *= factor
    exact = x @ model.weight.detach().T
    for each in qdq.convert(model, x), model:
        assert relative_error(each(x).detach()[:, 1], exact[:, 1]) < 0.02


def test_groups_of_another_length_are_refused(recipe):
    x = torch.randn(4, 64)
    first, second = (
        qdq.prepare(
            torch.nn.Linear(64, 8),
            x,
            recipe(f'base = "w4a16"\nweights = {{ format = "int4", group_size = {n} }}'),
        )
        for n in (16, 32)
    )
    with pytest.raises(qdq.QDQError, match=r"int4, in blocks of \[1, 16\].*\[1, 32\]"):
        second.load_state_dict(first.state_dict())


def blend_floats(average, model, decay):
    for own, new in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
        if own.is_floating_point():
            own.lerp_(new, 1 - decay)


def blend_in_place(average, model, decay):
    for own, new in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
        own.copy_(decay * own + (1 - decay) * new)


def blend_and_load(average, model, decay):
    own, new = average.state_dict(), model.state_dict()
    average.load_state_dict({key: decay * own[key] + (1 - decay) * new[key] for key in own})


@pytest.mark.parametrize("blend", [blend_floats, blend_in_place, blend_and_load])
@pytest.mark.parametrize("decay", [0.8, 0.999])
def test_an_average_that_starts_before_any_data(blend, decay):
    plain, batches = mlp(), torch.randn(12, 64, 24) * 3 + 1
    model = qdq.prepare(copy.deepcopy(plain).train(), batches[0])
    average = copy.deepcopy(model).eval()
    for x in batches:
        blend(average, train(model, [x], torch.optim.SGD(model.parameters(), 0.002)), decay)
    plain.load_state_dict(average.state_dict(), strict=False)
    fast = qdq.convert(average, x)
    assert relative_error(fast(x), plain(x).detach()) < 0.03
    model.load_state_dict(average.state_dict())
    assert relative_error(model.eval()(x).detach(), fast(x)) < 1e-3


def build_llama():
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 50}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    return transformers.LlamaForCausalLM(config)


@pytest.mark.filterwarnings("ignore:'pin_memory'")
@LONG_SUITE
def test_a_trainer_resumes_in_a_new_process(recipe, tmp_path):
    code = """
        import sys, torch, transformers, qdq
        from test_checkpoints import run_trainer
        model = qdq.load_prepared(sys.argv[1])
        run_trainer(model, sys.argv[2], sys.argv[1]).save_pretrained(sys.argv[2])
    """
    path = recipe('activations = "uint8"\nweights.observer = "learned"\nschedule.freeze_ranges = 3')
    model = run_trainer(qdq.prepare(build_llama(), IDS, path), tmp_path / "first", None)
    path.unlink()
    finish(run_python(code, tmp_path / "first/checkpoint-2", tmp_path / "second"))
    resumed = qdq.load_prepared(tmp_path / "second")
    assert type(resumed) is type(model)
    assert_same(copy_state(resumed), copy_state(model))
    assert_same(resumed(IDS).logits, model.eval()(IDS).logits)


IDS = torch.arange(24).view(4, 6) * 7 % 47 + 3


def run_trainer(model, folder, checkpoint):
    from qdq.trainer import ScheduleCallback

    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=4,
        learning_rate=1e-2,
        save_steps=2,
        use_cpu=True,
        disable_tqdm=True,
    )
    data = torch.utils.data.StackDataset(input_ids=IDS, labels=IDS)
    transformers.Trainer(
        model, arguments, train_dataset=data, callbacks=[ScheduleCallback()]
    ).train(checkpoint)
    return model


def test_a_converted_language_model_generates():
    model = qdq.prepare(build_llama(), IDS, "w4a8")
    model(IDS, labels=IDS).loss.backward()
    options = {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
    assert_same(
        qdq.convert(model, IDS).generate(IDS, **options), model.eval().generate(IDS, **options)
    )


def test_any_module_comes_back_from_a_folder(tmp_path):
    x = torch.randn(3, 5, 8)
    model = train(qdq.prepare(Attention(), x, stated("w8a8")), [x]).eval()
    qdq.save_prepared(model, tmp_path)
    fresh = qdq.load_prepared(tmp_path, Attention()).eval()
    assert_same(fresh.out(fresh.attend(x)), model(x))
    assert load_file(tmp_path / "model.safetensors").keys() == Attention().state_dict().keys()

    for call, message in [
        (lambda: qdq.load_prepared(tmp_path), "pass the float model too"),
        (lambda: qdq.load_prepared(tmp_path, mlp()), "for another model, which has a module 'q'"),
        (lambda: qdq.load_prepared(tmp_path / "none"), "holds no prepared model"),
        (lambda: qdq.save_prepared(model.q, tmp_path), "not the model that qdq.prepare was given"),
    ]:
        with pytest.raises(qdq.QDQError, match=message):
            call()
    plan = tmp_path / "qdq_plan.json"
    for text, message in ('{"version": 9}', "version 9, .* up to version 1"), ("{", "cannot read"):
        plan.write_text(text)
        with pytest.raises(qdq.QDQError, match=message):
            qdq.load_prepared(tmp_path, Attention())
