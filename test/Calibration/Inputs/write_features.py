"""Writes the weights and one batch for choose-schemes.mlir."""

import random
import subprocess
import sys
from pathlib import Path

random.seed(0)
TOOL = Path(__file__).parents[2] / "Inputs/tensors.py"


def draw(name, num_rows, gain=lambda row, feature: 1):
    def element(row, feature):
        return round(random.uniform(-1, 1) * gain(row, feature), 3)

    rows = [[element(row, feature) for feature in range(64)] for row in range(num_rows)]
    return f"{name}=F32:{rows}".replace(" ", "")


def write(path, *tensors):
    subprocess.run([sys.executable, TOOL, "write", path, *tensors], check=True)


write("weights.safetensors", *(draw(f"{name}.weight", 8) for name in "abcde"))
write(
    "batch.safetensors",
    draw("even", 200),
    draw("uneven_rows", 200, lambda row, feature: 30 if row % 7 == 0 else 1),
    draw("moving_outliers", 200, lambda row, feature: 30 if feature == row * 11 % 64 else 1),
    draw("growing", 200, lambda row, feature: 3 if row >= 150 else 1),
    draw("silent", 200, lambda row, feature: 0),
)
