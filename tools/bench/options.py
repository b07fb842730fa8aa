"""What the command line chooses."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workload import Model


class Options(NamedTuple):
    cache: Path
    rounds: int
    models: Sequence[Model]
    # Names of engines or of libraries. Empty means all.
    engines: Sequence[str]
    chart: Path | None
