"""A compiled model where a Hugging Face model stood, and the commands around it."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from helpers import LONG_SUITE, Function, relative_error

import qdq
from qdq._cli import main

WORDS = [
    "[PAD]",
    "[UNK]",
    "user",
    "bot",
    *["the", "a", "cat", "dog", "sat", "ran", "on", "far", "mat", "home", "and"],
]
TEXTS = ["the cat sat on the mat", "a dog ran far", "home"]
SIZES = {"vocab_size": len(WORDS), "hidden_size": 32, "intermediate_size": 48}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}


def save_with_tokenizer(model, folder):
    words = tokenizers.models.WordLevel({x: n for n, x in enumerate(WORDS)}, "[UNK]")
    inner = tokenizers.Tokenizer(words)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="[PAD]", unk_token="[UNK]", model_max_length=64
    )
    if model.can_generate():
        tokenizer.chat_template = "{% for m in messages %}{{m.role}} {{m.content}} {% endfor %}bot"
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES))
    return save_with_tokenizer(model, tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The folder, and the artifact that the command makes of it."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, eos_token_id=None, bos_token_id=None, pad_token_id=0)
    model = transformers.LlamaForCausalLM(config)
    # Special tokens would not show.
    model.lm_head.weight.data[:2] = 0
    folder = save_with_tokenizer(model, tmp_path_factory.mktemp("llama"))
    source = shutil.copytree(folder, folder / "copy")
    command = "quantize", source, "--recipe", "w8a16-portable", "-q", "-o", folder / "model.qdq"
    assert main(list(map(str, command))) == 0
    shutil.rmtree(source)
    return folder, folder / "model.qdq"


def test_a_classifier_works_in_a_pipeline(bert, caplog):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert)
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    fast = pickle.loads(pickle.dumps(qdq.quantize(model, tokens, "w8a16")))
    assert (fast.device, fast.dtype, fast.config.id2label) == (
        model.device,
        model.dtype,
        model.config.id2label,
    )
    assert type(fast.config) is type(model.config) and not fast.can_generate()
    assert str(bert) not in fast._artifact.native.read_file("manifest.json").decode()
    expected = transformers.pipeline("text-classification", model, tokenizer=tokenizer)(TEXTS)
    classify = transformers.pipeline("text-classification", fast, tokenizer=fast.tokenizer)
    for found in (classify(TEXTS), classify(TEXTS, batch_size=2)):
        assert [x["label"] for x in found] == [x["label"] for x in expected]
        assert [x["score"] for x in found] == pytest.approx(
            [x["score"] for x in expected], abs=0.03
        )
    assert "is not supported" not in caplog.text

    logits = fast(**tokens, return_dict=True, output_attentions=False, labels=None).logits
    assert torch.equal(fast(**tokens, return_dict=False)[0], logits)
    assert torch.equal(fast(tokens.input_ids[:1]).logits, logits[:1])
    with pytest.raises(qdq.QDQError, match="without the argument 'output_hidden_states'"):
        fast(**tokens, output_hidden_states=True)


def test_another_model_has_no_config():
    fast = qdq.quantize(torch.nn.Linear(4, 4), torch.ones(2, 4))
    assert not hasattr(fast, "config") and fast.tokenizer is None
    assert fast.device == torch.device("cpu")


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_sentence_transformers(bert, tmp_path):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(bert), device="cpu", prompts={"query": "the dog "})
    expected, prompted = model.encode(TEXTS), model.encode(TEXTS[1], prompt_name="query")
    qdq.quantize(model, (model.preprocess(TEXTS),), None).save(tmp_path / "model.qdq")
    fast = qdq.load(tmp_path / "model.qdq")
    np.testing.assert_allclose(fast.encode(TEXTS, batch_size=2), expected, atol=1e-4)
    np.testing.assert_allclose(fast.encode(TEXTS[1], prompt_name="query"), prompted, atol=1e-4)
    np.testing.assert_allclose(
        fast(model.preprocess(TEXTS))["sentence_embedding"], expected, atol=1e-4
    )

    example = model.tokenizer(TEXTS, padding=True, return_tensors="pt")
    model[0].model = qdq.quantize(model[0].model, example, "w8a16")
    assert 0 < relative_error(*map(torch.from_numpy, (model.encode(TEXTS), expected))) < 0.05


def test_a_tokenizers_output_may_be_nested():
    model = Function(lambda tokens, scale: tokens.input_ids * scale + tokens["attention_mask"])
    ids = torch.arange(6).view(2, 3)
    tokens = transformers.BatchEncoding({"input_ids": ids, "attention_mask": ids % 2})
    assert torch.equal(qdq.quantize(model, (tokens, 3), None)(tokens, 3), ids * 3 + ids % 2)


def test_from_pretrained_of_transformers_takes_a_config(bert, tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    fast = kind.from_pretrained(bert, quantization_config=qdq.QDQConfig("w8a8", TEXTS))
    tokens = fast.tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert isinstance(fast, qdq.QuantizedModel) and fast.quality is not None
    assert (
        0 < relative_error(fast(**tokens).logits, kind.from_pretrained(bert)(**tokens).logits) < 0.2
    )
    for _ in range(2):
        fast.save_pretrained(tmp_path)
    for loaded in (kind.from_pretrained(tmp_path), qdq.from_pretrained(tmp_path)):
        assert torch.equal(loaded(**tokens).logits, fast(**tokens).logits)
    assert len(transformers.AutoTokenizer.from_pretrained(tmp_path)) == len(WORDS)
    with pytest.raises(qdq.QDQError, match=r"'model\.safetensors' would be lost"):
        fast.save_pretrained(bert)
    with pytest.raises(qdq.QDQError, match="neither a preset"):
        qdq.QDQConfig("w9a9")


@LONG_SUITE
def test_a_saved_model_never_loads_as_random_weights(bert, tmp_path):
    qdq.from_pretrained(bert).save_pretrained(tmp_path)
    script = (
        "import sys; from transformers import AutoModelForSequenceClassification as Auto; "
        "print(repr(Auto.from_pretrained(sys.argv[1])))"
    )
    results = [
        subprocess.run(
            [sys.executable, "-c", first + script, tmp_path], capture_output=True, text=True
        )
        for first in ("import qdq; ", "")
    ]
    assert results[0].stdout.startswith("QuantizedModel(")
    assert results[1].returncode != 0


def run(capsys, *arguments):
    code = main(list(map(str, arguments)))
    out, errors = capsys.readouterr()
    return out if code == 0 else errors


def test_the_shell_generates_with_the_chat_template(llama, capsys):
    folder, artifact = llama
    fast, tokenizer = qdq.load(artifact), transformers.AutoTokenizer.from_pretrained(folder)

    def continue_text(text):
        tokens = tokenizer(text, return_tensors="pt")
        written = fast.generate(**tokens, max_new_tokens=5)[0, tokens.input_ids.size(1) :]
        return tokenizer.decode(written, skip_special_tokens=True)

    command = ("generate", artifact, "the cat", "--max-new-tokens", 5)
    assert run(capsys, *command).strip() == continue_text("user the cat bot") != ""
    assert run(capsys, *command, "--raw").strip() == continue_text("the cat")
    samples = [run(capsys, *command, "--temperature", 5, "--seed", seed) for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2]
    assert "must be 1 or more" in run(capsys, *command[:3], "--max-new-tokens", 0)

    write = transformers.pipeline("text-generation", fast, tokenizer=fast.tokenizer)
    (found,) = write("the cat", max_new_tokens=5, do_sample=False, return_full_text=False)
    assert found["generated_text"].strip() == continue_text("the cat")


def test_the_shell_evaluates_and_exports(llama, capsys, tmp_path):
    folder, artifact = llama
    (tmp_path / "text.txt").write_text(TEXTS[0] + "\n")
    shown = run(capsys, "eval", folder, artifact, "--inputs", tmp_path / "text.txt", "-q")
    rows = {line[:28].strip(): line[28:].split() for line in shown.splitlines()}
    ids = transformers.AutoTokenizer.from_pretrained(folder)(
        TEXTS[0], return_tensors="pt"
    ).input_ids
    loss = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids, labels=ids).loss
    assert float(rows["Perplexity"][0]) == pytest.approx(loss.exp().item(), abs=0.01)
    assert 0 < float(rows["KL divergence"][0]) < 0.01
    assert {"Agreement of the top choice", "Size of the weights", "Speed"} <= rows.keys()

    assert "wrote" in run(capsys, "export", artifact, "-o", tmp_path / "out")
    assert len(transformers.AutoTokenizer.from_pretrained(tmp_path / "out")) == len(WORDS)
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").quantization_config


def test_arguments_are_checked_before_the_model_is_loaded(capsys, tmp_path, recipe):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/notes.txt").write_text("mine")
    command = ("quantize", tmp_path / "no-model", "-o")
    for cause, rest in {
        "is not a QDQ artifact": (tmp_path / "taken",),
        "is no folder": (tmp_path / "taken/notes.txt/x",),
        "neither a preset": (tmp_path / "new", "--recipe", "w4a61"),
        "recipe.toml:1": (tmp_path / "new", "--recipe", recipe("bass = 1")),
        "does not exist": (tmp_path / "new", "--calibration", tmp_path / "none"),
    }.items():
        assert cause in run(capsys, *command, *rest)


def test_a_recipe_and_text_may_come_from_pipes(bert, piped, capsys, tmp_path):
    recipe, text = 'weights = "int5"\nactivations = "uint8"', "\n".join(TEXTS)
    options = "--recipe", piped(recipe), "--calibration", piped(text), "-q"
    assert "wrote" in run(capsys, "quantize", bert, *options, "-o", tmp_path / "model.qdq")
    fast, other = qdq.load(tmp_path / "model.qdq"), qdq.from_pretrained(bert, piped(recipe), TEXTS)
    assert "#qdq.int<5>" in fast.mlir()
    tokens = fast.tokenizer(TEXTS, padding=True, return_tensors="pt")
    assert torch.equal(fast(**tokens).logits, other(**tokens).logits)
    assert fast.quality == other.quality
    settings = copy.deepcopy(qdq.QDQConfig(piped(recipe)))
    assert Path(settings.recipe).read_text() == recipe


def test_a_folder_of_pictures_calibrates(capsys, tmp_path):
    from PIL import Image

    sizes = {key: value for key, value in SIZES.items() if key != "vocab_size"}
    config = transformers.ViTConfig(**sizes, image_size=16, patch_size=8)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(
        tmp_path / "vit"
    )
    (tmp_path / "data/cats").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "data/cats/a.PNG")
    Image.fromarray(pixels[..., 0]).save(tmp_path / "data/b.jpg")
    (tmp_path / "data/notes.txt").write_text("not a picture")
    command = ("quantize", tmp_path / "vit", "--calibration", tmp_path / "data", "-q", "-o")
    assert "on the calibration data" in run(capsys, *command, tmp_path / "vit.qdq")
    assert qdq.load(tmp_path / "vit.qdq").processor.size["height"] == 16
    (tmp_path / "data/a.jpg").write_text("not a picture")
    assert "cannot read" in run(capsys, *command, tmp_path / "vit.qdq")


def test_sound_is_mixed_down_and_resampled(tmp_path):
    import types

    import soundfile

    from qdq._hub.samples import Sampler

    def make_tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate) / rate).astype(np.float32) / 2

    soundfile.write(tmp_path / "tone.WAV", np.stack([make_tone(44100), np.zeros(44100)], 1), 44100)
    model = types.SimpleNamespace(config=None, dtype=torch.float32, main_input_name="input_values")
    sampler = Sampler("model", model, transformers.Wav2Vec2FeatureExtractor(do_normalize=False))
    samples = sampler.from_file(tmp_path / "tone.WAV")["input_values"][0]
    np.testing.assert_allclose(samples[100:-100], make_tone(16000)[100:-100] / 2, atol=1e-3)
