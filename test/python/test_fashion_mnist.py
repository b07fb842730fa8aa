"""The example, on a tenth of its training data and at 2 bits."""

import runpy
from pathlib import Path

import pytest
from helpers import LONG_SUITE, ROOT

DATA = Path("/usr/share/datasets/fashion-mnist")


@pytest.mark.trains
@pytest.mark.skipif(not DATA.is_dir(), reason="Debian's dataset-fashion-mnist is not installed")
@LONG_SUITE
def test_training_beats_quantizing_afterwards(recipe):
    example = runpy.run_path(ROOT / "docs/examples/fashion_mnist.py")
    training = [each[:6000] for each in example["read_split"](DATA, "train")]
    # After so few steps, the gain at 4 bits is within the noise between CPUs.
    narrow = recipe(example["RECIPE"].read_text().replace("int4", "int2"))
    scores = example["compare"](training, example["read_split"](DATA, "t10k"), narrow)
    _, afterwards, _, simulated, converted = scores.values()
    assert converted > afterwards
    assert abs(converted - simulated) <= 0.003
