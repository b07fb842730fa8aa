"""What the compiler says about a number format."""

import functools
import json
from collections.abc import Sequence
from typing import Literal, NamedTuple

from qdq import _native
from qdq._tensors import encode_text
from qdq._torch import constant_when_compiled


class Format(NamedTuple):
    name: str
    training_name: str
    # Any range will do, or the format takes it from each block, or it has no scale.
    scaling: Literal["range", "own", "none"]
    gradient: Literal["other", "mask", "identity"]
    is_integer: bool
    code_width: int
    group_size: int
    # How many codes make an index, and its bits; 0 unless the format quantizes vectors.
    num_digits: int
    index_width: int
    # The value of each code of a table.
    values: Sequence[float] = ()
    # k, i, f, the rounding mode and the overflow mode of a format with learned widths.
    hgq: tuple[int, int, int, str, str] | None = None


@functools.cache
def _describe(name: str) -> Format:
    return Format(**json.loads(_native.describe_format(encode_text(name, "the format"))))


@constant_when_compiled
def describe(name: str) -> Format:
    return _describe(name)


@functools.cache
def get_code_range(format: str) -> tuple[int, int]:
    return _native.code_range(encode_text(format, "the format"))
