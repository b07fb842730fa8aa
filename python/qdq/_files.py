"""Writes files so that a failure or Ctrl-C leaves the old ones whole."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from qdq._tensors import StrPath, encode_path
from qdq.errors import QDQError


@contextlib.contextmanager
def drafting(path: StrPath) -> Iterator[Path]:
    """Yield where to write. Files that are written beside it, with longer names, arrive first."""
    encode_path(path, "the path")
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise QDQError(f"cannot write '{path}': it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".qdq-") as folder:
            yield Path(folder, target.name)
            for file in sorted(Path(folder).iterdir(), reverse=True):
                file.replace(target.with_name(file.name))
    except OSError as error:
        raise QDQError(f"cannot write '{path}': {error.strerror}") from error


def write_text(path: StrPath, text: str) -> None:
    with drafting(path) as draft:
        draft.write_text(text, encoding="utf-8")
