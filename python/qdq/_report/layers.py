"""What is known of one layer, and how a table shows it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

_MEASURED = ("alone", "accumulated", "effect", "kl", "clipped", "seconds")


@dataclass(frozen=True, kw_only=True)
class LayerReport:
    """One layer. An error is an RMS, relative to that of the float values.

    Attributes:
        name: Its module's path, its kind and its position there, as in `fc.linear0`.
        kind: `linear`, `matmul`, `conv`, `embedding`, `attention` or `other`.
        status: `quantized`, `skipped` by the recipe, or `refused` by QDQ. `note` says why.
        weights: A format, with the length of any groups as in `int4/128`, or a float type.
        methods: What was done besides rounding, such as `equalized, rotated by 64`.
        bytes: The size of its weight. A tied one counts for each of its layers.
        alone: The error of its result, when the layers before it are exact.
        accumulated: The same, when they are quantized too.
        effect: The error of the model's outputs, when only this layer is quantized.
        kl: The KL divergence of the model's logits then, if it has any.
        clipped: The share of its input that lies beyond the quantizer's range.
        seconds: Its mean time for a batch, on the CPU.

    The last six are None where they were not measured.
    """

    name: str
    module: str
    kind: str
    status: str
    device: str
    weights: str
    activations: str
    bytes: int
    float_bytes: int
    note: str = ""
    methods: str = ""
    alone: float | None = None
    accumulated: float | None = None
    effect: float | None = None
    kl: float | None = None
    clipped: float | None = None
    seconds: float | None = None

    @property
    def harm(self) -> float:
        """What ranks it. Like a variance, it adds up over layers."""
        return self.kl if self.kl is not None else (self.effect or 0) ** 2

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> Self:
        known = {key: x for key, x in fields.items() if key in cls.__dataclass_fields__}
        known.update({key: float(known[key]) for key in _MEASURED if key in known})
        return cls(**known)


def make_printable(text: str) -> str:
    """A name must not steer the terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def format_share(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"


def format_bytes(count: int) -> str:
    for unit, size in ("GB", 1e9), ("MB", 1e6), ("kB", 1e3):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


class Column(NamedTuple):
    title: str
    show: Callable[[LayerReport], str]
    is_number: bool = False


COLUMNS = (
    Column("Layer", lambda x: make_printable(x.name)),
    Column("Status", lambda x: x.status),
    Column("Weights", lambda x: x.weights),
    Column("Inputs", lambda x: x.activations),
    Column("Methods", lambda x: x.methods),
    Column("Device", lambda x: x.device),
    Column("Size", lambda x: format_bytes(x.bytes) if x.bytes else "", True),
    Column("Time", lambda x: "" if x.seconds is None else f"{x.seconds * 1e3:.2f} ms", True),
    Column("Clipped", lambda x: "" if x.clipped is None else f"{x.clipped:.3%}", True),
    Column("Alone", lambda x: format_share(x.alone), True),
    Column("Accumulated", lambda x: format_share(x.accumulated), True),
    Column("Effect", lambda x: format_share(x.effect), True),
    Column("KL", lambda x: "" if x.kl is None else f"{x.kl:.2g}", True),
    Column("Note", lambda x: make_printable(x.note)),
)


def choose_columns(layers: list[LayerReport]) -> list[Column]:
    return [column for column in COLUMNS if any(map(column.show, layers))]


def format_table(layers: list[LayerReport]) -> str:
    columns = []
    for column in choose_columns(layers):
        cells = [column.title, *map(column.show, layers)]
        pad, width = str.rjust if column.is_number else str.ljust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))
