"""Trains a small CNN with 4-bit weights and activations, under bf16 autocast.

The data is Fashion-MNIST (Zalando Research, MIT licence), from Debian's dataset-fashion-mnist.
"""

import argparse
import copy
import gzip
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

import qdq

RECIPE = Path(__file__).with_name("w4a4.toml")
BATCH_SIZE = 128
EPOCHS = 2


def read_split(folder: Path, split: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, 1, 28, 28) / 255, read("labels-idx1", 8).long()


def build_model() -> nn.Module:
    def stage(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]

    return nn.Sequential(*stage(1, 16), *stage(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def train(model: nn.Module, images: Tensor, labels: Tensor, name: str) -> None:
    orders = [torch.randperm(len(images)) for _ in range(EPOCHS)]
    batches = [batch for order in orders for batch in order.split(BATCH_SIZE)]
    optimizer = torch.optim.AdamW(model.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches))
    is_prepared = bool(qdq.quantizers(model))
    model.train()
    for step, batch in enumerate(tqdm(batches, desc=name, unit="step")):
        if is_prepared:
            qdq.set_epoch(model, EPOCHS * step / len(batches))
        with torch.autocast("cpu", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        rates.step()
    model.eval()


@torch.no_grad()
def score(model: Callable[[Tensor], Tensor], images: Tensor, labels: Tensor) -> float:
    guesses = torch.cat([model(batch).argmax(1) for batch in images.split(500)])
    return (guesses == labels).float().mean().item()


def compare(
    training: tuple[Tensor, Tensor], test: tuple[Tensor, Tensor], recipe: Path
) -> dict[str, float]:
    """Return the accuracy of each model."""
    calibration = training[0][: 8 * BATCH_SIZE].split(BATCH_SIZE)
    example = calibration[0]
    plain = build_model()
    train(plain, *training, "float")

    model = qdq.prepare(copy.deepcopy(plain), example, recipe)
    qdq.calibrate(model, calibration)
    train(model, *training, "4-bit")
    # As many steps again, so that the gain is not that of training longer.
    train(plain, *training, "float")

    models = {
        "Float": plain,
        "Quantized after training": qdq.quantize(plain, example, recipe, calibration),
        "Trained at 4 bits, in bf16": torch.autocast("cpu", torch.bfloat16)(model.forward),
        "Trained at 4 bits, in f32": model,
        "Trained at 4 bits, converted": qdq.convert(model, example),
    }
    return {name: score(each, *test) for name, each in models.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}; install dataset-fashion-mnist")
    torch.manual_seed(options.seed)
    splits = read_split(options.data, "train"), read_split(options.data, "t10k")
    for name, accuracy in compare(*splits, RECIPE).items():
        print(f"{name:<30} {accuracy:.2%}")


if __name__ == "__main__":
    main()
