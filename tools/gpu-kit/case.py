"""What a check is made of."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from qdq import _native


class Call(NamedTuple):
    inputs: dict[str, Tensor]
    # What the CPU gave.
    outputs: list[Tensor]
    # A share of an output's largest magnitude; 0 asks for the same bits.
    tolerance: float = 0
    # The check stacks inputs and outputs so many times, which keeps the kit small.
    copies: int = 1
    # What PyTorch's own model gave, and the preset whose noise may come on top.
    eager: tuple[Tensor, ...] = ()
    preset: str | None = None


class Case(NamedTuple):
    artifact: _native.Artifact
    calls: list[Call]

    def write(self, folder: Path, name: str) -> None:
        self.artifact.write(bytes(folder / f"{name}.qdq"))
        torch.save([call._asdict() for call in self.calls], folder / f"{name}.pt")
