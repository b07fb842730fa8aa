"""Runs each artifact on its recorded inputs, and compares with the CPU and with PyTorch."""

from pathlib import Path
from typing import Any

import torch
from runtime import Model, Runtime
from torch import Tensor

# What each preset may add to PyTorch's float result, on Gaussian data: about twice the noise
# of its formats.
MOST_ERRORS = {None: 0.01, "w8a8": 0.03, "w8a8-dynamic": 0.03, "w8a16": 0.02}
MOST_ERRORS |= dict.fromkeys(["fp8", "fp8-dynamic"], 0.08)
MOST_ERRORS |= dict.fromkeys(["w4a16", "w4a8", "nf4", "mxfp4"], 0.25)


def find_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.double() - expected).norm() / expected.double().norm())


def _stack(x: Tensor, copies: int) -> Tensor:
    return torch.cat([x] * copies) if copies > 1 else x


def _get_bits(x: Tensor) -> Tensor:
    """Tells the two zeros apart, but no two NaNs."""
    if not x.is_floating_point():
        return x
    return x.where(~x.isnan(), torch.nan).double().view(torch.int64)


def compare(actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """`tolerance` is a share of the largest expected magnitude. Without one, bits must match."""
    if not tolerance or not expected.is_floating_point() or not expected.numel():
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        torch.testing.assert_close(_get_bits(actual), _get_bits(expected), msg="a zero's sign")
        return
    bound = tolerance * float(expected.nan_to_num(0, 0, 0).abs().max())
    torch.testing.assert_close(actual, expected, rtol=0, atol=bound, equal_nan=True)


def _check_call(model: Model, call: dict[str, Any], device: str) -> None:
    inputs = {name: _stack(x, call["copies"]).to(device) for name, x in call["inputs"].items()}
    outputs = [each.cpu() for each in model(inputs)]
    for actual, expected in zip(outputs, call["outputs"], strict=True):
        compare(actual, _stack(expected, call["copies"]), call["tolerance"])
    for actual, eager in zip(outputs, call["eager"], strict=False):
        error = find_error(actual, _stack(eager, call["copies"]))
        if not error <= MOST_ERRORS[call["preset"]]:
            raise AssertionError(f"off by {error:.1%} from PyTorch's result")


def run_checks(runtime: Runtime, folder: Path, pattern: str) -> bool:
    artifacts, failures = sorted(folder.glob(f"{pattern}.qdq")), 0
    for artifact in artifacts:
        place = artifact.stem
        try:
            model = Model(runtime, artifact)
            for call in torch.load(artifact.with_suffix(".pt")):
                place = f"{artifact.stem} on {[list(x.shape) for x in call['inputs'].values()]}"
                _check_call(model, call, "cuda" if runtime.shares_gpus else "cpu")
            model.close()
        except (AssertionError, RuntimeError) as error:
            failures += 1
            print(f"FAILED {place}: {' '.join(str(error).split())}", flush=True)
    print(f"{len(artifacts) - failures} of {len(artifacts)} checks passed")
    return bool(artifacts) and not failures
