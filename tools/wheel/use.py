"""Uses each part of an installed QDQ on a small model, and compares it with PyTorch."""

import subprocess

import torch
from safetensors.torch import load_file, save_file

import qdq


def assert_near(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    error = float(((actual - expected).norm() / expected.norm()).detach())
    assert error < 0.03, f"{what} has an error of {error:.1%}"
    print(f"{what}: error {error:.2%}")


def run(command: str) -> None:
    subprocess.run(command.split(), check=True)


torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
x, target = torch.randn(64, 16), torch.randn(16, 4)

torch.export.save(torch.export.export(model.eval(), (x,)), "model.pt2")
save_file({"input": x}, "in.safetensors")
run("quant-import model.pt2 -o model.mlir")
run("quant-opt model.mlir --qdq-insert-fake-quant=recipe=w8a8 -o fake.mlir")
run("quant-compile fake.mlir -o model.qdq")
run("quant-run model.qdq --input in.safetensors --output out.safetensors")
assert_near(load_file("out.safetensors")["output0"], model(x), "the tools")
run("qdq check model.pt2")
run("qdq quantize model.pt2 --calibration in.safetensors --quiet -o model.qdq")

with torch.no_grad():
    assert_near(qdq.load("model.qdq")(x), model(x), "the qdq command")
    assert_near(qdq.quantize(model, x, "w8a8", [x])(x), model(x), "qdq.quantize")
    assert_near(torch.compile(model, backend="qdq")(x), model(x), "torch.compile")

qdq.prepare(model.train(), x, "w8a8")
optimizer, losses = torch.optim.Adam(model.parameters(), 0.02), []
for _ in range(100):
    optimizer.zero_grad()
    loss = (model(x) - x @ target).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0] / 10, f"training took the loss from {losses[0]} to {losses[-1]}"
print(f"qdq.prepare: loss from {losses[0]:.2f} to {losses[-1]:.2f}")
with torch.no_grad():
    assert_near(qdq.convert(model.eval(), x)(x), model(x), "qdq.convert")
