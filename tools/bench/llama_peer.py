"""llama.cpp, built for this CPU. Packaged builds may lack its vector kernels."""

import ctypes
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from torch import Tensor
from workload import Data, Model

PACKAGE = "llama-cpp-python==0.3.38"


def _build(folder: Path) -> None:
    print("Building llama.cpp, which takes a few minutes once", flush=True)
    # The package would also build llama.cpp's command-line support, which doubles that time.
    settings = folder / "settings.cmake"
    settings.write_text("set(LLAMA_BUILD_COMMON OFF)\n")
    options = f"-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE={settings}"
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--no-cache"]
    subprocess.run(
        [*command, "--target", folder, "--no-binary", "llama-cpp-python", PACKAGE, "diskcache"],
        env=os.environ | {"CMAKE_ARGS": options},
        check=True,
    )


def _import_llama(cache: Path) -> Any:
    folder = harness.make_once(cache / "llama.cpp", f"{PACKAGE}, {harness.describe_cpu()}", _build)
    sys.path.append(str(folder))
    return importlib.import_module("llama_cpp")


def _write_gguf(model: Model, path: Path) -> None:
    """Write a Llama's float weights. It is given token ids, so it needs no tokenizer."""
    import gguf

    module = model.load()
    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in module.requires_grad_(False).named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighboring features, and transformers the two halves of a head.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def prepare(model: Model, data: Data, setup: str, folder: Path) -> None:
    """Unless it is `pure`, Q4_0 keeps the output layer at 8 bits."""
    llama = _import_llama(folder.parents[1])
    importlib.import_module("llama_cpp._logger").set_verbose(False)
    source = folder / "float.gguf"
    _write_gguf(model, source)
    options = llama.llama_model_quantize_default_params()
    options.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{setup.removesuffix('-pure')}")
    options.pure = setup.endswith("pure")
    target = bytes(folder / "model.gguf")
    if llama.llama_model_quantize(bytes(source), target, ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp cannot quantize to {setup}")
    source.unlink()


class Generator:
    def __init__(self, folder: Path) -> None:
        self._llama, self._path = _import_llama(folder.parents[1]), str(folder / "model.gguf")
        self._model = self._open(logits_all=False)

    def _open(self, logits_all: bool) -> Any:
        threads = {"n_threads": harness.THREADS, "n_threads_batch": harness.THREADS}
        return self._llama.Llama(
            self._path, n_ctx=256, flash_attn=True, logits_all=logits_all, verbose=False, **threads
        )

    def predict(self, rows: Tensor) -> Tensor:
        model, logits = self._open(logits_all=True), []
        for row in rows.tolist():
            model.reset()
            model.eval(row)
            logits.append(torch.tensor(model.scores[: len(row)]))
        return torch.stack(logits)

    def generate(self, prompt: Tensor, count: int) -> None:
        model, tokens = self._model, prompt[0].tolist()
        model.reset()
        for _ in range(count):
            model.eval(tokens)
            logits = self._llama.llama_get_logits_ith(model.ctx, -1)
            tokens = [int(np.ctypeslib.as_array(logits, [model.n_vocab()]).argmax())]
