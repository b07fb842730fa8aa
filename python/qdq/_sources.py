"""Reads the models and the calibration data that the command line names."""

from collections.abc import Iterator
from pathlib import Path

import safetensors.torch

from qdq import _native
from qdq._calling import Batch
from qdq._compile import NamedTensors
from qdq._export import Program
from qdq._hub.samples import Sampler, list_media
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


def read_data(path: Path, sampler: Sampler | None) -> Iterator[Batch]:
    """Read batches of any kind. `sampler` is None for a model without a preprocessor."""
    if holds_tensors(path):
        return read_batches(path)
    if sampler is None:
        raise QDQError(f"a .pt2 has no tokenizer for '{path}'; calibrate on .safetensors files")
    return sampler.convert(list_media(path) or read_sentences(path))


def _is_tensor_file(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors" and not path.name.startswith(".")


def holds_tensors(path: Path) -> bool:
    if path.is_dir():
        return any(map(_is_tensor_file, path.iterdir())) or not list_media(path)
    return path.suffix.lower() == ".safetensors"


def read_batches(path: Path) -> Iterator[NamedTensors]:
    """Read a safetensors file, or each one in a folder."""
    files = sorted(filter(_is_tensor_file, path.iterdir())) if path.is_dir() else [path]
    if not files:
        raise QDQError(
            f"the calibration folder '{path}' holds no .safetensors file, picture or sound"
        )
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
