"""The `qdq` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qdq._cli import compiling, running
from qdq._report.api import EFFECT_BATCHES
from qdq.errors import QDQError

_DATA = (
    "UTF-8 text with a sample on each line, "
    "a .safetensors file, or a folder of those, of pictures or of sound"
)


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("model", help="a Hugging Face name or folder, a .gguf or a .pt2 file")
    common.add_argument(
        "--autocast", type=str.lower, choices=compiling.AUTOCAST, help="as under PyTorch's autocast"
    )
    common.add_argument(
        "--dtype", type=str.lower, choices=compiling.DTYPES, help="by default the checkpoint's"
    )
    parser = argparse.ArgumentParser(prog="qdq", description="A quantization compiler.")
    commands = parser.add_subparsers(dest="command", required=True)

    with_recipe = argparse.ArgumentParser(add_help=False, parents=[common])
    with_recipe.add_argument(
        "--recipe", help="a preset such as w4a16, or a recipe file (default: w8a8, if it is float)"
    )
    with_recipe.add_argument("--calibration", type=Path, metavar="PATH", help=_DATA)
    with_recipe.add_argument(
        "--device", help="move every tensor there, wherever it was saved: cpu, cuda or cuda:N"
    )
    with_recipe.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")

    command = commands.add_parser(
        "quantize", parents=[with_recipe], help="quantize a model and compile it"
    )
    command.set_defaults(run=compiling.run_quantize)
    goal = command.add_mutually_exclusive_group(required=True)
    goal.add_argument("-o", "--output", help="the artifact to write")
    goal.add_argument(
        "--dry-run", action="store_true", help="list what the recipe quantizes, skips or refuses"
    )

    with_artifact = argparse.ArgumentParser(add_help=False, parents=[common])
    with_artifact.add_argument("artifact", help="what qdq quantize wrote")
    with_artifact.add_argument("--inputs", type=Path, metavar="PATH", required=True, help=_DATA)
    with_artifact.add_argument("-q", "--quiet", action="store_true", help="show no progress bars")

    command = commands.add_parser(
        "report", parents=[with_artifact], help="compare an artifact with its model, layer by layer"
    )
    command.set_defaults(run=compiling.run_report)
    command.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")
    command.add_argument(
        "--effect-batches",
        type=int,
        default=EFFECT_BATCHES,
        metavar="N",
        help="find each layer's effect on so many batches (default: %(default)s)",
    )

    command = commands.add_parser(
        "budget", parents=[with_recipe], help="write a recipe that keeps the error within a limit"
    )
    command.set_defaults(run=compiling.run_budget)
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
    command.set_defaults(run=compiling.run_check)
    command.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE",
        help="example inputs as a .safetensors file, for a model without a tokenizer",
    )

    command = commands.add_parser("generate", help="stream the answer to a prompt")
    command.set_defaults(run=running.run_generate)
    command.add_argument("artifact", help="what qdq quantize wrote")
    command.add_argument("prompt", help="text, - for the standard input, or a file of sound")
    command.add_argument("--system", metavar="TEXT", help="the system message of a chat")
    command.add_argument("--raw", action="store_true", help="apply no chat template")
    command.add_argument(
        "--max-new-tokens", type=int, default=256, metavar="N", help="(default: %(default)s)"
    )
    command.add_argument("--temperature", type=float, help="0 is greedy; by default the model's")
    command.add_argument("--seed", type=int, help="repeats a sample")
    command.add_argument("--device", help="cpu, cuda or cuda:N")

    command = commands.add_parser(
        "eval",
        parents=[with_artifact],
        help="measure an artifact's error, size and speed beside float",
    )
    command.set_defaults(run=running.run_eval)

    command = commands.add_parser("export", help="write a checkpoint for vLLM and transformers")
    command.set_defaults(run=running.run_export)
    command.add_argument(
        "artifact", help="what qdq quantize wrote, with a preset such as w4a16-portable"
    )
    command.add_argument("-o", "--output", required=True, help="the folder to write")
    return parser.parse_args(argv)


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
