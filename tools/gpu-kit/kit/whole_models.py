"""Times whole models, with random weights and default settings, beside PyTorch's best."""

import fnmatch
import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from checks import find_error
from timing import DEVICE, HAS_GPU, Work, capture, measure, profile
from torch import Tensor

import qdq

Inputs = dict[str, Tensor]
_ENCODER: dict[str, int] = (
    {} if HAS_GPU else {"num_hidden_layers": 1, "hidden_size": 96, "intermediate_size": 128}
)
_SIDE = 224 if HAS_GPU else 32


def _make_text(batch: int, length: int = 128) -> Inputs:
    ids = torch.randint(5, 100, (batch, length), device=DEVICE)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _make_images(batch: int) -> Inputs:
    return {"pixel_values": torch.randn(batch, 3, _SIDE, _SIDE, device=DEVICE).half()}


def _make_bert() -> Any:
    return transformers.BertModel(transformers.BertConfig(**_ENCODER), add_pooling_layer=False)


def _make_vit() -> Any:
    config = transformers.ViTConfig(image_size=_SIDE, **_ENCODER)
    return transformers.ViTModel(config, add_pooling_layer=False)


def _make_resnet() -> Any:
    sizes = {} if HAS_GPU else {"depths": [1], "hidden_sizes": [64]}
    model = transformers.ResNetModel(transformers.ResNetConfig(**sizes)).to(DEVICE)
    # Without statistics for its norms, the activations would outgrow f16.
    for _ in range(30):
        model(_make_images(8)["pixel_values"].float())
    return model.to(memory_format=torch.channels_last)


def _time_encoder(
    make_model: Callable[[], Any], make_inputs: Callable[[int], Inputs], profiles: bool
) -> None:
    model, example = make_model().to(DEVICE).half().eval(), make_inputs(2)
    engines = {"Inductor f16": torch.compile(model, dynamic=False) if HAS_GPU else model}
    for preset in ("w8a8", "w8a8-dynamic", "fp8-dynamic"):
        engines[preset] = qdq.quantize(model, example, preset, [example], device="cuda")
    for batch in (1, 32 if HAS_GPU else 2):
        inputs = make_inputs(batch)
        expected = model(**inputs)[0]
        works = {name: capture(functools.partial(each, **inputs)) for name, each in engines.items()}
        times = measure(works)
        for name, seconds in times.items():
            ratio = times["Inductor f16"] / seconds
            error = find_error(engines[name](**inputs)[0], expected)
            figures = f"{seconds * 1e3:7.2f} ms {ratio:5.2f}x, off by {error:.1%}"
            print(f"  batch {batch:2} {name:13} {figures}")
            if profiles:
                print(f"    {profile(works[name])}")


def _time_llama(profiles: bool) -> None:
    """The peer has a static cache, with which transformers compiles its steps into graphs."""
    width, inner, layers, words = (4096, 14336, 32, 128256) if HAS_GPU else (256, 256, 1, 128)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        vocab_size=words,
        num_key_value_heads=8,
        max_position_embeddings=8192,
    )
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    fast = qdq.quantize(model, _make_text(1), "w4a16", device="cuda")
    engines: dict[str, Callable[..., object]] = {
        "bf16": functools.partial(model.generate, cache_implementation="static"),
        "w4a16": fast.generate,
    }
    steps = 128 if HAS_GPU else 2
    for length in (128, 2048) if HAS_GPU else (4,):
        options = {**_make_text(1, length), "do_sample": False, "eos_token_id": None}
        for name, generate in engines.items():
            works: dict[str, Work] = {
                part: functools.partial(generate, **options, max_new_tokens=tokens)
                for part, tokens in (("all", steps + 1), ("first", 1))
            }
            times = measure(works, rounds=3, calls=1)
            speed = steps / (times["all"] - times["first"])
            first = times["first"] * 1e3
            print(f"  {length:4} tokens {name:6} {first:6.1f} ms, then {speed:.0f} a second")
            if profiles:
                print(f"    {profile(works['all'])}")


_MODELS: dict[str, Callable[[bool], None]] = {
    "bert-base": functools.partial(_time_encoder, _make_bert, _make_text),
    "vit-b": functools.partial(_time_encoder, _make_vit, _make_images),
    "resnet-50": functools.partial(_time_encoder, _make_resnet, _make_images),
    "llama-8b": _time_llama,
}


@torch.no_grad()
def time_models(pattern: str, profiles: bool) -> None:
    for name in fnmatch.filter(_MODELS, pattern):
        print(name, flush=True)
        torch.manual_seed(0)
        _MODELS[name](profiles)
