"""The `qdq` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from qdq import _native
from qdq import _sources as sources
from qdq._artifact import Artifact
from qdq._calling import Batch, split_batch
from qdq._check import check
from qdq._compile import CompileOptions, compile_programs, stage
from qdq._cuda import name_device
from qdq._export import Program, export_model
from qdq._report.api import EFFECT_BATCHES, compare_programs, describe_programs
from qdq._report.budget import search_programs
from qdq._report.layers import make_printable
from qdq._tensors import encode_path
from qdq.errors import QDQError

_AUTOCAST = {"bf16": torch.bfloat16, "f16": torch.float16}
_DATA = "UTF-8 text with a sample on each line, a .safetensors file, or a folder of those"


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a Hugging Face name or folder, or a .pt2 file")
    common.add_argument(
        "--autocast", type=str.lower, choices=_AUTOCAST, help="as under PyTorch's autocast"
    )
    parser = argparse.ArgumentParser(prog="qdq", description="A quantization compiler.")
    commands = parser.add_subparsers(dest="command", required=True)

    compiling = argparse.ArgumentParser(add_help=False, parents=[common])
    compiling.add_argument(
        "--recipe", default="w8a8", help="a preset such as w4a16, or a recipe file"
    )
    compiling.add_argument("--calibration", type=Path, metavar="PATH", help=_DATA)
    compiling.add_argument(
        "--device", help="move every tensor there, wherever it was saved: cpu, cuda or cuda:N"
    )
    compiling.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")

    command = commands.add_parser(
        "quantize", parents=[compiling], help="quantize a model and compile it"
    )
    command.set_defaults(run=_run_quantize)
    goal = command.add_mutually_exclusive_group(required=True)
    goal.add_argument("-o", "--output", help="the artifact to write")
    goal.add_argument(
        "--dry-run", action="store_true", help="list what the recipe quantizes, skips or refuses"
    )

    command = commands.add_parser(
        "report", parents=[common], help="compare an artifact with its model, layer by layer"
    )
    command.set_defaults(run=_run_report)
    command.add_argument("artifact", help="what qdq quantize wrote")
    command.add_argument("--inputs", type=Path, metavar="PATH", required=True, help=_DATA)
    command.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")
    command.add_argument(
        "--effect-batches",
        type=int,
        default=EFFECT_BATCHES,
        metavar="N",
        help="find each layer's effect on so many batches (default: %(default)s)",
    )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")

    command = commands.add_parser(
        "budget", parents=[compiling], help="write a recipe that keeps the error within a limit"
    )
    command.set_defaults(run=_run_budget)
    command.add_argument(
        "--limit",
        type=float,
        required=True,
        help="the KL divergence of logits, or else the relative RMS error, such as 0.02",
    )
    command.add_argument(
        "--inputs", type=Path, metavar="PATH", help="where to measure; by default --calibration"
    )
    command.add_argument("-o", "--output", required=True, help="the recipe to write")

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


class _Source:
    """The model that the command names, and what turns its data into batches."""

    def __init__(self, options: argparse.Namespace, data: Path | None, option: str) -> None:
        """`data`, which `option` gave, has the example of a model without a tokenizer."""
        if data is not None and not data.exists():
            what = "calibration data" if option == "--calibration" else "input data"
            raise QDQError(f"the {what} '{data}' does not exist")
        self._name, self._autocast = options.model, _AUTOCAST.get(options.autocast)
        self._data, self._option = data, option
        self.model: torch.nn.Module | None = None
        self._tokenizer: Any = None
        if not _is_pt2(self._name):
            self.model, self._tokenizer = sources.load_pretrained(self._name)

    def read(self, data: Path) -> Iterator[Batch]:
        if sources.holds_tensors(data):
            return sources.read_batches(data)
        if self.model is None:
            raise QDQError(f"a .pt2 has no tokenizer for '{data}'; calibrate on .safetensors files")
        # One at a time, so that no padding widens a range.
        return map(self._tokenize, sources.read_sentences(data))

    def _tokenize(self, text: str) -> Any:
        if self._tokenizer is None:
            raise QDQError(
                f"'{self._name}' has no tokenizer, so {self._option} has to give its inputs as "
                ".safetensors files"
            )
        return self._tokenizer(text, truncation=True, return_tensors="pt")

    def get_example(self) -> Any:
        if self._data is not None and sources.holds_tensors(self._data):
            return next(self.read(self._data))
        return self._tokenize("An example sentence.")

    def export(self, generates: bool = False) -> list[Program]:
        if self.model is None:
            return [sources.read_pt2(Path(self._name))]
        example = split_batch(self.get_example(), "the example")
        return export_model(self.model, example, self._autocast, generates=generates)


def _get_settings(options: argparse.Namespace) -> CompileOptions:
    device = name_device(options.device)
    return CompileOptions(options.recipe, device, options.autocast, not options.quiet)


def _run_quantize(options: argparse.Namespace) -> int:
    """Loads nothing, so that a machine without a GPU can compile for one."""
    settings, data = _get_settings(options), options.calibration
    source = _Source(options, data, "--calibration")
    if options.dry_run:
        print(describe_programs(source.export(), settings))
        return 0
    batches = data and source.read(data)
    for _ in stage("export", settings.progress):
        programs = source.export(generates=True)
    artifact = Artifact(compile_programs(programs, batches, settings))
    artifact.write(options.output)
    left = ", ".join(artifact.fallbacks) or "none"
    size = artifact.nbytes / 1e6
    print(f"wrote {options.output}: {size:.1f} MB; operators left to PyTorch: {left}")
    if artifact.quality:
        print(f"on the calibration data: {artifact.quality}")
    return 0


def _run_report(options: argparse.Namespace) -> int:
    artifact = _native.Artifact.read(encode_path(options.artifact, "the artifact"))
    source = _Source(options, options.inputs, "--inputs")
    settings = CompileOptions(None, None, options.autocast, not options.quiet)
    batches = source.read(options.inputs)
    found = compare_programs(source.export(), artifact, batches, settings, options.effect_batches)
    print(found)
    if options.html:
        found.save(options.html)
    return 0


def _run_budget(options: argparse.Namespace) -> int:
    settings, data = _get_settings(options), options.inputs or options.calibration
    if data is None:
        raise QDQError("a budget needs --inputs or --calibration, to measure the error on")
    source = _Source(options, data, "--inputs" if options.inputs else "--calibration")
    seen, unseen = options.calibration and list(source.read(options.calibration)), source.read(data)
    found = search_programs(source.export(), seen, list(unseen), settings, options.limit, None)
    found.save_recipe(options.output)
    for name, width in found.widened.items():
        print(f"{make_printable(name)}: {width}")
    figure = f"KL {found.value:.2g}" if found.model._artifact.logits else f"error {found.value:.2%}"
    print(f"wrote {options.output}: {figure}; wider layers: {len(found.widened)}")
    return 0


def _find_faults(options: argparse.Namespace) -> list[str]:
    data: Path | None = options.inputs
    if data is not None and _is_pt2(options.model):
        raise QDQError("a .pt2 states its own inputs; leave out --inputs")
    if data is not None and not sources.holds_tensors(data):
        raise QDQError(f"--inputs needs a .safetensors file, but is '{data}'")
    source = _Source(options, data, "--inputs")
    if source.model is None:
        return _native.check(source.export()[0].graph, options.autocast)
    return check(source.model, source.get_example(), _AUTOCAST.get(options.autocast))


def _run_check(options: argparse.Namespace) -> int:
    faults = _find_faults(options)
    for fault in faults:
        print(fault)
    print(f"{len(faults) or 'no'} fault{'' if len(faults) == 1 else 's'} of device or dtype")
    return 1 if faults else 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"qdq: warning: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parse_arguments(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A layer's name may hold what the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return int(options.run(options))
    except QDQError as error:
        print(f"qdq: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
