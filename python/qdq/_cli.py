"""The `qdq` command."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from qdq import _native
from qdq import _sources as sources
from qdq._artifact import Artifact
from qdq._calling import Batch
from qdq._check import check
from qdq._cuda import name_device
from qdq._quantize import CompileOptions, compile_model, compile_programs
from qdq.errors import QDQError

_AUTOCAST = {"bf16": torch.bfloat16, "f16": torch.float16}


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a Hugging Face name or folder, or a .pt2 file")
    common.add_argument(
        "--autocast", type=str.lower, choices=_AUTOCAST, help="as under PyTorch's autocast"
    )
    parser = argparse.ArgumentParser(prog="qdq", description="A quantization compiler.")
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser(
        "quantize", parents=[common], help="quantize a model and compile it"
    )
    command.set_defaults(run=_run_quantize)
    command.add_argument(
        "--recipe", default="w8a8", help="a preset such as w4a16, or a recipe file"
    )
    command.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="UTF-8 text with a sample on each line, a .safetensors file, or a folder of those",
    )
    command.add_argument(
        "--device", help="move every tensor there, wherever it was saved: cpu, cuda or cuda:N"
    )
    command.add_argument("-o", "--output", required=True, help="the artifact to write")
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")

    command = commands.add_parser(
        "check", parents=[common], help="list a model's faults of device and dtype"
    )
    command.set_defaults(run=_run_check)
    command.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="example inputs as a .safetensors file, for a model without a tokenizer",
    )
    return parser.parse_args(argv)


def _is_pt2(model: str) -> bool:
    return Path(model).is_file() or Path(model).suffix.lower() == ".pt2"


def _load_pretrained(
    name: str, data: Path | None, option: str
) -> tuple[torch.nn.Module, Batch, Iterable[Batch] | None]:
    """Return the model, an example input, and the batches in `data`, which `option` gave."""
    model, tokenizer = sources.load_pretrained(name)
    if data is not None and sources.holds_tensors(data):
        return model, next(sources.read_batches(data)), sources.read_batches(data)
    if tokenizer is None:
        raise QDQError(
            f"'{name}' has no tokenizer, so {option} has to give its inputs as .safetensors files"
        )
    example = tokenizer("An example sentence.", return_tensors="pt")
    if data is None:
        return model, example, None
    # One at a time, so that no padding widens a range.
    sentences = sources.read_sentences(data)
    return model, example, (tokenizer(s, truncation=True, return_tensors="pt") for s in sentences)


def _quantize(options: argparse.Namespace) -> _native.Artifact:
    """Loads nothing, so that a machine without a GPU can compile for one."""
    device = name_device(options.device)
    settings = CompileOptions(options.recipe, device, options.autocast, not options.quiet)
    data: Path | None = options.calibration
    if data is not None and not data.exists():
        raise QDQError(f"the calibration data '{data}' does not exist")
    if not _is_pt2(options.model):
        model, example, batches = _load_pretrained(options.model, data, "--calibration")
        return compile_model(model, example, batches, settings, _AUTOCAST.get(options.autocast))
    if data is not None and not sources.holds_tensors(data):
        raise QDQError(f"a .pt2 has no tokenizer for '{data}'; calibrate on .safetensors files")
    return compile_programs(
        [sources.read_pt2(Path(options.model))],
        None if data is None else sources.read_batches(data),
        settings,
    )


def _run_quantize(options: argparse.Namespace) -> int:
    with warnings.catch_warnings(record=True) as caught:
        artifact = Artifact(_quantize(options))
    for warning in caught:
        print(f"qdq: warning: {warning.message}", file=sys.stderr)
    artifact.write(options.output)
    left = ", ".join(artifact.fallbacks) or "none"
    size = artifact.nbytes / 1e6
    print(f"wrote {options.output}: {size:.1f} MB; operators left to PyTorch: {left}")
    return 0


def _find_faults(options: argparse.Namespace) -> list[str]:
    data: Path | None = options.inputs
    if _is_pt2(options.model):
        if data is not None:
            raise QDQError("a .pt2 states its own inputs; leave out --inputs")
        return _native.check(sources.read_pt2(Path(options.model)).graph, options.autocast)
    if data is not None and not sources.holds_tensors(data):
        raise QDQError(f"--inputs needs a .safetensors file, but is '{data}'")
    model, example, _ = _load_pretrained(options.model, data, "--inputs")
    return check(model, example, _AUTOCAST.get(options.autocast))


def _run_check(options: argparse.Namespace) -> int:
    faults = _find_faults(options)
    for fault in faults:
        print(fault)
    print(f"{len(faults) or 'no'} fault{'' if len(faults) == 1 else 's'} of device or dtype")
    return 1 if faults else 0


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_arguments(argv)
    try:
        return int(options.run(options))
    except QDQError as error:
        print(f"qdq: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
