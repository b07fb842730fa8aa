"""Reports on a compiled model, and on a recipe before any calibration."""

import collections
import contextlib
import itertools
import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch

from qdq import _native
from qdq import _torch as internals
from qdq._calling import Batch, CallSpec, require_batches, split_batch
from qdq._compile import CompileOptions, bind_batches, complete_batches, create_compiler
from qdq._cuda import name_device
from qdq._export import Program, export_model
from qdq._fallback import run_fallback
from qdq._files import write_text
from qdq._model import QuantizedModel
from qdq._quality import Quality
from qdq._quantize import require_unprepared
from qdq._report.layers import LayerReport, format_bytes, format_share, format_table
from qdq._report.page import build_page
from qdq._tensors import StrPath, name_autocast
from qdq._tracing import require_module
from qdq._training.api import converting
from qdq._training.plan import find_plans
from qdq.errors import QDQError, QDQWarning

EFFECT_BATCHES = 4


@dataclass(frozen=True, repr=False)
class Report:
    """Print it for a table.

    Attributes:
        layers: In the order of the model.
        quality: Of the model's outputs; None for a dry run.
    """

    layers: list[LayerReport]
    quality: Quality | None = None

    @property
    def error(self) -> float | None:
        """The RMS error of the model's outputs, relative to their RMS."""
        return self.quality.error if self.quality else None

    @property
    def ranked(self) -> list[LayerReport]:
        """The quantized layers, the most harmful first: by `kl`, else `effect`, else `alone`."""
        quantized = [each for each in self.layers if each.status == "quantized"]
        return sorted(quantized, key=lambda each: (-each.harm, -(each.alone or 0)))

    def _summarize(self) -> str:
        counts = collections.Counter(each.status for each in self.layers)
        text = f"Layers: {', '.join(f'{n} {status}' for status, n in counts.items()) or 'none'}. "
        text += f"Their weights take {format_bytes(sum(x.bytes for x in self.layers))}, and "
        text += f"{format_bytes(sum(x.float_bytes for x in self.layers))} in float."
        if self.quality and self.quality.kl is not None:
            text += f" The logits have {self.quality}."
        elif self.quality:
            text += f" The error of the outputs is {format_share(self.error)}."
        return text

    def __repr__(self) -> str:
        """Measured layers come by rank, before those in float."""
        rows = self.layers
        if self.error is not None:
            rows = self.ranked + [each for each in rows if each.status != "quantized"]
        return f"{format_table(rows)}\n\n{self._summarize()}".lstrip()

    def html(self) -> str:
        """Return a page with plots, which needs no other file."""
        return build_page(self._summarize(), self.layers, self.ranked)

    def save(self, path: StrPath) -> None:
        """Write that page. If it fails, an older file stays whole."""
        write_text(path, self.html())


def compare_programs(
    programs: Sequence[Program],
    artifact: _native.Artifact,
    batches: Iterable[Batch],
    options: CompileOptions,
    effect_batches: int = EFFECT_BATCHES,
) -> Report:
    run = torch.get_num_threads(), run_fallback
    calls = [each[:3] for each in programs if not each.is_step]
    comparison = _native.Comparison(calls, options.autocast, artifact, *run)
    batches = complete_batches(programs[0], batches)
    bound = bind_batches(CallSpec(comparison.call_spec()), batches, "compare", options.progress)
    for number, tensors in enumerate(bound):
        comparison.add(tensors, number < effect_batches, *run)
    found = json.loads(comparison.describe())
    return Report([LayerReport.parse(each) for each in found["layers"]], Quality.parse(found))


def report(
    model: torch.nn.Module,
    fast: QuantizedModel,
    batches: Iterable[Batch],
    *,
    autocast: torch.dtype | None = None,
    effect_batches: int = EFFECT_BATCHES,
    progress: bool = False,
) -> Report:
    """Compare `fast` with the model that it came from, layer by layer and on the CPU.

    Args:
        model: The float model, or the prepared one that was converted.
        fast: What `quantize`, `convert` or `load` returned.
        batches: Inputs that calibration has not seen. They are read once, one at a time.
        autocast: As it was for `fast`.
        effect_batches: On so many of the first batches, the float model runs once more for
            each layer, to find its `effect`.
        progress: Whether to show a progress bar.

    Raises:
        QDQError: If `fast` has other layers than `model`, or for what `quantize` refuses.
    """
    require_module(model)
    if not isinstance(fast, QuantizedModel):
        raise QDQError(f"fast must be a compiled model, but is {type(fast).__name__}")
    require_batches(batches, "batches")
    rest = iter(batches)
    first = list(itertools.islice(rest, 1))
    if not first:
        raise QDQError("there are no batches to compare on")
    options = CompileOptions(None, None, name_autocast(autocast), progress)
    with converting(model) if find_plans(model) else contextlib.nullcontext():
        programs = export_model(internals.unwrap(model), split_batch(first[0], "batch 0"), autocast)
    batches = itertools.chain(first, rest)
    return compare_programs(programs, fast._artifact.native, batches, options, effect_batches)


def describe_programs(programs: Sequence[Program], options: CompileOptions) -> Report:
    compiler, notes = create_compiler(programs, options)
    for message in notes + compiler.warnings:
        warnings.warn(message, QDQWarning, stacklevel=3)
    return Report([LayerReport.parse(each) for each in json.loads(compiler.describe_layers())])


def dry_run(
    model: torch.nn.Module,
    example_inputs: Batch,
    recipe: StrPath | None = "w8a8",
    device: str | torch.device | None = None,
    autocast: torch.dtype | None = None,
) -> Report:
    """List what `quantize` would quantize, skip or refuse without data. It compiles nothing.

    Raises:
        QDQError: For a recipe or a model that `quantize` refuses as a whole.
    """
    require_unprepared(model)
    options = CompileOptions(recipe, name_device(device), name_autocast(autocast), progress=False)
    programs = export_model(model, split_batch(example_inputs, "example_inputs"), autocast)
    return describe_programs(programs, options)
