"""How far a compiled model's outputs are from the float model's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Quality:
    """What was measured on some inputs.

    Attributes:
        error: The RMS error of all float outputs, relative to their RMS.
        kl: The mean KL divergence of the logits from the float model's, in nats.
        same_top: The share of the rows of logits whose top choice is the float model's.

    The last two are None for a model without logits. Where there are logits, go by those two:
    an RMS is mostly their common offset, and hides the damage.
    """

    error: float
    kl: float | None = None
    same_top: float | None = None

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self | None:
        """Return None if nothing was measured."""
        known = {key: float(fields[key]) for key in cls.__dataclass_fields__ if key in fields}
        return cls(**known) if known else None

    def __str__(self) -> str:
        if self.kl is None:
            return f"error {self.error:.2%}"
        return f"KL {self.kl:.2g}, same top choice {self.same_top:.1%}"
