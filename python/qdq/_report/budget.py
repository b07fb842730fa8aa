"""Finds the few layers that have to stay wider."""

import contextlib
import json
import math
import numbers
import os
import re
import tempfile
import tomllib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from qdq import _native
from qdq._calling import Batch, require_batches, split_batch
from qdq._compile import CompileOptions, bind_batches, compile_programs
from qdq._cuda import name_device
from qdq._export import Program, export_model
from qdq._files import MOST_RECIPE_BYTES, encode_recipe, keep_recipe, write_text
from qdq._model import QuantizedModel
from qdq._quantize import require_unprepared
from qdq._report.api import Report, compare_programs
from qdq._report.layers import LayerReport
from qdq._tensors import StrPath, name_autocast
from qdq.errors import QDQError, QDQWarning

Metric = Callable[[QuantizedModel], float]

# Each costs a compilation or two, so of more layers none is looked at on its own.
_MOST_REVISITED = 8
# More than the compiler takes.
_FLOAT_TYPES = ("", "f32", "bf16", "f16")


@dataclass(frozen=True)
class Budget:
    """What `meet_budget` found.

    Attributes:
        model: Compiled with `recipe`.
        recipe: TOML: the recipe that was given, and a rule for each layer that is wider.
        widened: For the name of each such layer, `float` or `8 bits`.
        value: The error or the metric of `model`.
    """

    model: QuantizedModel
    recipe: str
    widened: dict[str, str]
    value: float

    def save_recipe(self, path: StrPath) -> None:
        write_text(path, self.recipe)


class _Target(NamedTuple):
    """The layers that one rule selects."""

    layers: tuple[LayerReport, ...]

    def write_rule(self, width: str) -> str:
        layer = self.layers[0]
        # Unlike `module`, a pattern leaves the modules inside alone.
        pattern = re.sub(r"\s", r"[\g<0>]", re.sub(r"[][*?{},\\]", r"\\\g<0>", layer.module))
        lines = ["[[rule]]", f"pattern = {_quote(pattern)}", f'op = "{layer.kind}"']
        if width == "float":
            lines.append("skip = true")
        if width != "float" and layer.weights not in _FLOAT_TYPES:
            lines.append('weights = { format = "int8", granularity = "channel" }')
        if width != "float" and layer.activations not in _FLOAT_TYPES:
            lines.append('activations = { format = "uint8", range = "dynamic" }')
        return "\n" + "\n".join(lines) + "\n"


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _rank_targets(report: Report) -> list[_Target]:
    groups: dict[tuple[str, str], list[LayerReport]] = {}
    for layer in report.ranked:
        groups.setdefault((layer.module, layer.kind), []).append(layer)
    ranked = sorted(groups.values(), key=lambda all: -sum(x.harm for x in all))
    return [_Target(tuple(each)) for each in ranked]


class _Start:
    """The recipe that a search starts from, as it was then."""

    def __init__(self, recipe: StrPath) -> None:
        encoded = encode_recipe(recipe)
        self._name, self._data = os.fsdecode(encoded), b""
        self._is_preset = _native.is_preset(encoded)
        self.source = keep_recipe(recipe)
        # The compiler says what is wrong with a file that is missing or too long.
        with contextlib.suppress(OSError), Path(self.source).open("rb") as file:
            self._data = file.read(MOST_RECIPE_BYTES)

    def as_toml(self) -> str:
        """The compiler has accepted `source` by now."""
        if self._is_preset:
            return f"base = {_quote(self._name)}\n"
        if Path(self._name).suffix.lower() not in (".md", ".yaml", ".yml"):
            text = self._data.decode("utf-8-sig").replace("\r\n", "\n").rstrip() + "\n"
            try:
                if "passes" not in tomllib.loads(text + "[[rule]]"):
                    return text
            except tomllib.TOMLDecodeError as error:
                raise QDQError(f"cannot add a [[rule]] to '{self._name}': {error}") from None
        raise QDQError(
            f"a budget adds rules to a preset or to QDQ's own TOML, but '{self._name}' is neither"
        )


class _Search:
    """Compiles and measures one choice of widths after another, and keeps the last that passed."""

    def __init__(
        self, base: str, limit: float, build: Callable[[str], QuantizedModel], metric: Metric
    ) -> None:
        self._base, self._limit, self._build, self._metric = base, limit, build, metric
        self.best: Budget | None = None
        self.last_value = math.nan

    def passes(self, widths: Mapping[_Target, str], model: QuantizedModel | None = None) -> bool:
        recipe = self._base + "".join(each.write_rule(width) for each, width in widths.items())
        model = model or self._build(recipe)
        self.last_value = float(self._metric(model))
        if self.last_value <= self._limit:
            widened = {x.name: width for each, width in widths.items() for x in each.layers}
            self.best = Budget(model, recipe, widened, self.last_value)
        return self.last_value <= self._limit

    def count_needed(self, ranked: Sequence[_Target]) -> int:
        """How many of the first have to be float, by doubling and then by halving."""
        failing, passing = 0, min(1, len(ranked))
        while not self.passes(dict.fromkeys(ranked[:passing], "float")):
            if passing == len(ranked):
                raise QDQError(
                    f"no recipe meets the limit of {self._limit:g}: with every layer in float, "
                    f"the value is {self.last_value:g}"
                )
            failing, passing = passing, min(2 * passing, len(ranked))
        while passing - failing > 1:
            middle = (failing + passing) // 2
            if self.passes(dict.fromkeys(ranked[:middle], "float")):
                passing = middle
            else:
                failing = middle
        return passing

    def narrow(self, needed: Sequence[_Target]) -> None:
        widths = dict.fromkeys(needed, "float")
        is_short = len(needed) <= _MOST_REVISITED
        # Without the last, the limit was missed.
        for target in reversed(needed[:-1] if is_short else []):
            if self.passes(fewer := {x: width for x, width in widths.items() if x != target}):
                widths = fewer
        if self.passes(dict.fromkeys(widths, "8 bits")) or not is_short or len(widths) == 1:
            return
        for target in reversed(list(widths)):
            if self.passes(widths | {target: "8 bits"}):
                widths[target] = "8 bits"


def _measure_outputs(
    reference: QuantizedModel, batches: Sequence[Batch], logits: Sequence[int]
) -> Metric:
    def run(model: QuantizedModel) -> Iterable[torch.Tensor]:
        for inputs in bind_batches(model._calls, batches, "measure", progress=False):
            outputs = model._loaded.run(inputs)
            judged = [outputs[number] for number in logits] or outputs
            yield from (y.double() for y in judged if y.is_floating_point())

    def measure_divergence(model: QuantizedModel) -> float:
        total, count = 0.0, 0
        for actual, expected in zip(run(model), run(reference), strict=True):
            logs = expected.log_softmax(-1)
            total += float((logs.exp() * (logs - actual.log_softmax(-1)))[logs.isfinite()].sum())
            count += expected[..., 0].numel()
        return total / max(count, 1)

    def measure(model: QuantizedModel) -> float:
        noise = signal = 0.0
        for actual, expected in zip(run(model), run(reference), strict=True):
            noise += float((actual - expected)[expected.isfinite()].square().sum())
            signal += float(expected[expected.isfinite()].square().sum())
        if signal == 0:
            raise QDQError("the model gives no float output but zeros to measure; pass a metric")
        return math.sqrt(noise / signal)

    return measure_divergence if logits else measure


def search_programs(
    programs: Sequence[Program],
    calibration: Sequence[Batch] | None,
    batches: Sequence[Batch],
    options: CompileOptions,
    limit: float,
    metric: Metric | None,
) -> Budget:
    if not isinstance(limit, numbers.Real) or math.isnan(limit):
        raise QDQError(f"the limit must be a number, but is {limit!r}")
    if not batches:
        raise QDQError("there are no batches to rank the layers on")
    if options.recipe is None:
        raise QDQError("a budget needs a recipe to start from")
    quiet = options._replace(progress=False)
    start = _Start(options.recipe)
    settings = quiet._replace(recipe=start.source)
    first = QuantizedModel(compile_programs(programs, calibration, settings, depth=3))
    base = start.as_toml()
    with (
        tempfile.TemporaryDirectory() as folder,
        tqdm(desc="search", unit="recipe", disable=not options.progress) as bar,
        # The first model has had them all.
        warnings.catch_warnings(action="ignore", category=QDQWarning),
    ):

        def build(recipe: str | None) -> QuantizedModel:
            path = Path(folder, "recipe.toml")
            path.write_text(recipe or "", encoding="utf-8")
            settings = quiet._replace(recipe=path if recipe else None)
            bar.update()
            return QuantizedModel(compile_programs(programs, calibration, settings))

        search = _Search(
            base,
            limit,
            build,
            metric or _measure_outputs(build(None), batches, first._artifact.logits),
        )
        if not search.passes({}, first):
            ranked = _rank_targets(
                compare_programs(programs, first._artifact.native, batches, quiet)
            )
            search.narrow(ranked[: search.count_needed(ranked)])
    assert search.best is not None
    return search.best


def meet_budget(
    model: torch.nn.Module,
    example_inputs: Batch,
    recipe: StrPath = "w8a8",
    calibration: Iterable[Batch] | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | None = None,
    *,
    limit: float,
    batches: Iterable[Batch] | None = None,
    metric: Metric | None = None,
    progress: bool = False,
) -> Budget:
    """Quantize as `quantize` does, but widen the most harmful layers until a limit is met.

    Each recipe that it tries is compiled and measured. So all batches are kept in memory.

    Args:
        limit: The most that the metric may be.
        batches: The inputs on which layers are ranked; by default those of `calibration`.
        metric: Gives a number for a compiled model, of which less is better. By default it
            is the mean KL divergence of the logits on `batches`. For a model without logits it
            is the RMS error of the outputs, relative to their RMS.

    Raises:
        QDQError: If not even the float model meets the limit, or for what `quantize` refuses.
    """
    require_unprepared(model)
    for what, each in ("calibration", calibration), ("batches", batches):
        if each is not None:
            require_batches(each, what)
    seen = None if calibration is None else list(calibration)
    options = CompileOptions(recipe, name_device(device), name_autocast(autocast), progress)
    example = split_batch(example_inputs, "example_inputs")
    programs = export_model(model, example, autocast, generates=True)
    unseen = seen or [] if batches is None else list(batches)
    return search_programs(programs, seen, unseen, options, limit, metric)
