"""Names recipes, and writes files so that a failure or Ctrl-C leaves the old ones whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from qdq import _native
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError


@contextlib.contextmanager
def drafting(path: StrPath) -> Iterator[Path]:
    """Yield where to write. Files that are written beside it, with longer names, arrive first."""
    with contextlib.closing(_native.Draft(encode_path(path, "the path"))) as draft:
        try:
            yield Path(os.fsdecode(draft.path))
        except OSError as error:
            raise QDQError(f"cannot write '{path}': {error.strerror}") from error
        draft.commit()


def encode_recipe(recipe: StrPath) -> bytes:
    """Return a preset's name or a file's path, for the compiler."""
    encoded = encode_path(recipe, "the recipe")
    # `Path` drops the "./" that tells a file from the preset of its name.
    if not isinstance(recipe, str) and _native.is_preset(encoded) and Path(recipe).is_file():
        return b"./" + encoded
    return encoded


def write_text(path: StrPath, text: str) -> None:
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8")
