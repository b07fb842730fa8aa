"""Makes a model's inputs from text, pictures and sound."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qdq._hub.preprocessors import is_tokenizer
from qdq.errors import QDQError

PICTURES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
SOUNDS = (".flac", ".mp3", ".ogg", ".opus", ".wav")


def is_media(path: Path) -> bool:
    return path.suffix.lower() in PICTURES + SOUNDS and not path.name.startswith(".")


def list_media(path: Path) -> list[Path]:
    """Also in the folders within, as data sets have one for each class."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in files if is_media(file) and file.is_file()]


def _read_picture(path: Path) -> Any:
    from PIL import Image, ImageOps

    with Image.open(path) as picture:
        return ImageOps.exif_transpose(picture).convert("RGB")


def _read_sound(path: Path, rate: int) -> Any:
    import soundfile
    import soxr

    samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(1), own_rate, rate)


class Sampler:
    """Makes batches of one sample, so that no padding widens a range."""

    def __init__(self, name: str, model: Any, preprocessor: Any) -> None:
        """`model` is a Hugging Face model, or a compiled one."""
        self._name, self._preprocessor = name, preprocessor
        self._config, self._dtype, self._main = model.config, model.dtype, model.main_input_name

    def _get_part(self, attribute: str, what: str) -> Any:
        part = getattr(self._preprocessor, attribute, self._preprocessor)
        fits = {
            "tokenizer": is_tokenizer(part),
            "image_processor": self._main == "pixel_values" and part is not None,
            "feature_extractor": hasattr(part, "sampling_rate"),
        }
        if not fits[attribute]:
            raise QDQError(
                f"'{self._name}' has no {attribute.replace('_', ' ')} for {what}, so its inputs "
                "have to be tensors, such as .safetensors files"
            )
        return part

    def _cast(self, batch: Any) -> dict[str, Any]:
        tensors = {name: x for name, x in batch.items() if torch.is_tensor(x)}
        return {n: x.to(self._dtype) if x.is_floating_point() else x for n, x in tensors.items()}

    def from_text(self, text: str) -> dict[str, Any]:
        tokenizer = self._get_part("tokenizer", "text")
        positions = getattr(self._config, "max_position_embeddings", None) or 2**31
        most = min(tokenizer.model_max_length, positions)
        return dict(tokenizer(text, truncation=True, max_length=most, return_tensors="pt"))

    def from_picture(self, picture: Any) -> dict[str, Any]:
        processor = self._get_part("image_processor", "pictures")
        return self._cast(processor(images=picture, return_tensors="pt"))

    def from_sound(self, samples: Any) -> dict[str, Any]:
        extractor = self._get_part("feature_extractor", "sound")
        return self._cast(
            extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt")
        )

    def from_file(self, path: Path) -> dict[str, Any]:
        try:
            if path.suffix.lower() in PICTURES:
                return self.from_picture(_read_picture(path))
            rate = self._get_part("feature_extractor", "sound").sampling_rate
            return self.from_sound(_read_sound(path, rate))
        except ImportError as error:
            raise QDQError(f"reading '{path}' needs qdq-mlir[media]: {error}") from None
        except QDQError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            raise QDQError(f"cannot read '{path}': {error}") from error

    def convert(self, samples: Any) -> Iterator[Any]:
        """What is a batch already stays as it is."""
        for sample in samples:
            if isinstance(sample, str):
                yield self.from_text(sample)
            elif isinstance(sample, Path):
                yield self.from_file(sample)
            elif isinstance(sample, np.ndarray) and sample.ndim == 1:
                yield self.from_sound(sample)
            elif isinstance(sample, np.ndarray) or hasattr(sample, "getbands"):
                yield self.from_picture(sample)
            else:
                yield sample

    def make_example(self) -> dict[str, Any]:
        if self._main == "input_ids" and self._preprocessor is None:
            ids = torch.zeros(1, 5, dtype=torch.long)
            return {"input_ids": ids, "attention_mask": ids + 1}
        if self._main == "input_ids":
            return self.from_text("An example sentence.")
        if self._main == "pixel_values":
            return self.from_picture(np.zeros((224, 224, 3), np.uint8))
        return self.from_sound(np.zeros(16_000, np.float32))
