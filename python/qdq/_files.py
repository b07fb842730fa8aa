"""Names recipes, and writes files so that a failure or Ctrl-C leaves the old ones whole."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from qdq import _native
from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError

# More than the compiler takes, so that it is the one to refuse.
MOST_RECIPE_BYTES = 8 << 20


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


class _PipedRecipe(os.PathLike[str]):
    """A file with what a pipe held. It lasts as long as this object."""

    def __init__(self, name: str, data: bytes) -> None:
        folder = tempfile.TemporaryDirectory()
        weakref.finalize(self, folder.cleanup)
        self._path = Path(folder.name, name)
        self._path.write_bytes(data)

    def __fspath__(self) -> str:
        return str(self._path)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def keep_recipe(recipe: StrPath) -> StrPath:
    """Return a recipe that can be read many times, which a pipe cannot."""
    encoded = encode_recipe(recipe)
    path = Path(os.fsdecode(encoded))
    # The compiler says what is wrong with a file that it cannot read.
    with contextlib.suppress(OSError):
        if not _native.is_preset(encoded) and not path.is_file():
            with path.open("rb") as file:
                return _PipedRecipe(path.name, file.read(MOST_RECIPE_BYTES))
    return recipe


def check_recipe(recipe: StrPath) -> StrPath:
    """Refuse a bad recipe before any long work. Use the result in its place."""
    recipe = keep_recipe(recipe)
    _native.check_recipe(encode_recipe(recipe))
    return recipe


def write_text(path: StrPath, text: str) -> None:
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8")
