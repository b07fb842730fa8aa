"""Reads the models and the calibration data that the command line names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from qdq import _native
from qdq._compile import NamedTensors
from qdq._export import Program
from qdq._tensors import dense, encode_path
from qdq.errors import QDQError

# In characters.
_LONGEST_LINE = 1_000_000


def read_pt2(path: Path) -> Program:
    """Read a .pt2 as quant-import does; `torch.export.load` would unpickle."""
    try:
        graph, tensors = _native.read_pt2(encode_path(path, "the path"))
    except QDQError as error:
        raise QDQError(f"{path}: {error}") from None
    return Program(graph, tensors, has_exact_ranges=False)


def load_pretrained(name: str) -> tuple[torch.nn.Module, Any]:
    """Load a Hugging Face model in f32, and its tokenizer if it reads text."""
    try:
        import transformers
    except ImportError:
        raise QDQError(f"loading '{name}' needs the transformers package") from None
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModel)
        model = kind.from_pretrained(name, dtype=torch.float32)
        if model.main_input_name != "input_ids":
            return model, None
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise QDQError(
            f"cannot load '{name}' as a hub name or a model's folder: {error}"
        ) from error
    # Without its files, transformers makes a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        return model, None
    positions = getattr(config, "max_position_embeddings", None) or tokenizer.model_max_length
    tokenizer.model_max_length = min(tokenizer.model_max_length, positions)
    return model, tokenizer


def holds_tensors(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".safetensors"


def read_batches(path: Path) -> Iterator[NamedTensors]:
    """Read a safetensors file, or each one in a folder."""
    files = [path]
    if path.is_dir():
        files = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() == ".safetensors" and not file.name.startswith(".")
        )
    if not files:
        raise QDQError(f"the calibration folder '{path}' holds no .safetensors file")
    for file in files:
        try:
            tensors = safetensors.torch.load_file(file)
        except (OSError, safetensors.SafetensorError) as error:
            raise QDQError(f"cannot read '{file}' as a safetensors file: {error}") from error
        yield NamedTensors({name: dense(t, f"'{name}' in '{file}'") for name, t in tensors.items()})


def read_sentences(path: Path) -> Iterator[str]:
    """Read the lines of a UTF-8 file that are not blank."""
    found = False
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(_LONGEST_LINE + 1), "")
            for number, line in enumerate(lines, start=1):
                if "\0" in line:
                    raise QDQError(f"'{path}' is not UTF-8 text: line {number} holds a NUL")
                if len(line.removesuffix("\n")) > _LONGEST_LINE:
                    raise QDQError(f"line {number} of '{path}' has over {_LONGEST_LINE} characters")
                if sentence := line.strip():
                    found = True
                    yield sentence
    except UnicodeDecodeError as error:
        raise QDQError(f"'{path}' is not UTF-8 text; save it as UTF-8 ({error})") from error
    except OSError as error:
        raise QDQError(f"cannot read '{path}': {error.strerror}") from error
    if not found:
        raise QDQError(f"'{path}' holds no text to calibrate on")
