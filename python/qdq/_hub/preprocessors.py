"""Keeps a tokenizer or a processor in an artifact."""

import contextlib
import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from qdq._hub.description import find_pretrained, is_sentence_model
from qdq.errors import QDQError

# One file, so that nothing which users save into the same folder takes its place.
FILE = "preprocessor.zip"


def is_tokenizer(preprocessor: object) -> bool:
    return hasattr(preprocessor, "convert_tokens_to_ids")


def load(name: str, reads_text: bool, **options: Any) -> Any:
    """Return what prepares the inputs of the model `name`, or None if it has nothing."""
    import transformers

    kind = transformers.AutoTokenizer if reads_text else transformers.AutoProcessor
    try:
        found = kind.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, TypeError, KeyError, ImportError):
        return None
    # Without its files, transformers makes a tokenizer that knows no words.
    return None if is_tokenizer(found) and len(found) <= len(found.all_special_ids) else found


def find(model: Any) -> Any:
    """Return the one that lies where the model was loaded from, without asking the network."""
    if is_sentence_model(model):
        return getattr(model, "tokenizer", None)
    base = find_pretrained(model)
    if base is None or not base.name_or_path:
        return None
    return load(base.name_or_path, base.main_input_name == "input_ids", local_files_only=True)


def pack(preprocessor: Any) -> bytes:
    archive = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(archive, "w") as files:
        preprocessor.save_pretrained(folder)
        files.comment = type(preprocessor).__name__.encode()
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
            # Without a date, so that the same model gives the same artifact.
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            files.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def extract(packed: bytes, folder: Path) -> str:
    """Return the name of its class."""
    with zipfile.ZipFile(io.BytesIO(packed)) as files:
        files.extractall(folder)
        return files.comment.decode()


def unpack(packed: bytes) -> Any:
    import transformers

    with tempfile.TemporaryDirectory() as folder:
        name = extract(packed, Path(folder))
        with contextlib.suppress(AttributeError):
            return getattr(transformers, name).from_pretrained(folder)
    raise QDQError(f"the artifact has a {name}, which this release of transformers lacks")
