"""What the simulator counts."""

import json
import tempfile
from pathlib import Path

import pytest
import torch

COUNTED = pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU counts nothing")


def count(function, *args, **options):
    """Runs a function, and returns what the driver was asked to do."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        (log := Path(folder) / "log").touch()
        patch.setenv("QDQ_SIM_STATS", str(log))
        function(*args, **options)
        return [json.loads(line) for line in log.read_text().splitlines()]


def list_launches(events):
    return [each for each in events if "kernel" in each]


def add_up(events, key):
    return sum(each.get(key, 0) for each in events)
