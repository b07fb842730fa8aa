"""The `qdq` command."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from qdq import _sources as sources
from qdq._calling import Batch
from qdq._model import QuantizedModel
from qdq._quantize import check_device, compile_programs, quantize
from qdq.errors import QDQError


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="qdq", description="A quantization compiler.")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("quantize", help="quantize a model and compile it")
    command.add_argument("model", help="a Hugging Face name or folder, or a .pt2 file")
    command.add_argument("--recipe", default="w8a8", help="w8a8, w8a8-dynamic or a TOML file")
    command.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="UTF-8 text with a sample on each line, a .safetensors file, or a folder of those",
    )
    command.add_argument("--device", default="cpu", help="what to generate code for: cpu")
    command.add_argument("-o", "--output", required=True, help="the artifact to write")
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")
    return parser.parse_args(argv)


def _quantize_pretrained(options: argparse.Namespace) -> QuantizedModel:
    model, tokenizer = sources.load_pretrained(options.model)
    data: Path | None = options.calibration
    example: Batch
    batches: Iterable[Batch] | None = None
    if data is not None and sources.holds_tensors(data):
        example, batches = next(sources.read_batches(data)), sources.read_batches(data)
    elif tokenizer is None:
        raise QDQError(
            f"'{options.model}' has no tokenizer, so --calibration has to give its inputs "
            "as .safetensors files"
        )
    else:
        example = tokenizer("An example sentence.", return_tensors="pt")
        if data is not None:
            # One at a time, so that no padding widens a range.
            batches = (
                tokenizer(sentence, truncation=True, return_tensors="pt")
                for sentence in sources.read_sentences(data)
            )
    return quantize(model, example, options.recipe, batches, progress=not options.quiet)


def _quantize(options: argparse.Namespace) -> QuantizedModel:
    check_device(options.device)
    data: Path | None = options.calibration
    if data is not None and not data.exists():
        raise QDQError(f"the calibration data '{data}' does not exist")
    source = Path(options.model)
    if not source.is_file() and source.suffix.lower() != ".pt2":
        return _quantize_pretrained(options)
    if data is not None and not sources.holds_tensors(data):
        raise QDQError(f"a .pt2 has no tokenizer for '{data}'; calibrate on .safetensors files")
    batches = None if data is None else sources.read_batches(data)
    return compile_programs([sources.read_pt2(source)], options.recipe, batches, not options.quiet)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_arguments(argv)
    try:
        with warnings.catch_warnings(record=True) as caught:
            fast = _quantize(options)
        for warning in caught:
            print(f"qdq: warning: {warning.message}", file=sys.stderr)
        fast.save(options.output)
    except QDQError as error:
        print(f"qdq: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    left = ", ".join(fast.fallbacks) or "none"
    print(f"wrote {options.output}: {fast.nbytes / 1e6:.1f} MB; operators left to PyTorch: {left}")
    return 0
