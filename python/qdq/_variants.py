"""The traces that it takes to cover a model's sizes, as one holds only for sizes like its own."""

import contextlib
import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from qdq import _torch as internals
from qdq._statelessness import require_stateless
from qdq._tensors import Arguments
from qdq._tracing import Trace, infer_result, is_about_broadcasting, trace
from qdq.errors import QDQError

# For sizes of 1, and again for sizes of 0. Each costs the code for one more function too.
_MAX_EXTRA_EXPORTS = 4
# Sizes that are alike in the example are also tried as 0 one by one, up to so many.
_MOST_TRIED_ALONE = 3

# Pairs of an input's number and one of its axes.
_Axes = frozenset[tuple[int, int]]


def get_shapes(example: Arguments) -> list[torch.Size]:
    return [tensor.shape for tensor in internals.get_tensors(example)]


def _resize(example: Arguments, axes: _Axes, length: int) -> Arguments:
    """Give `length` to each of `axes`. A trace does not look at values."""
    numbers = itertools.count()

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        number = next(numbers)
        shape = [length if (number, axis) in axes else n for axis, n in enumerate(tensor.shape)]
        return tensor.new_empty(shape)

    resized: Arguments = internals.map_tensors(resize, example)
    return resized


def _empty(example: Arguments, tensor: torch.Tensor) -> Arguments:
    empty = tensor.new_empty([0] * tensor.dim())
    emptied: Arguments = internals.map_tensors(lambda x: empty if x is tensor else x, example)
    return emptied


def _group_axes(example: Arguments) -> dict[tuple[int, int], _Axes]:
    """Group by position and length, as the axes that likely mean the same."""
    groups: dict[tuple[int, int], _Axes] = {}
    for number, shape in enumerate(get_shapes(example)):
        for axis, length in enumerate(shape):
            groups[axis, length] = groups.get((axis, length), frozenset()) | {(number, axis)}
    return groups


def _unite(groups: Iterable[_Axes]) -> _Axes:
    return frozenset().union(*groups)


def _group_short_axes(example: Arguments) -> list[_Axes]:
    return [axes for (_, length), axes in _group_axes(example).items() if length < 2]


def _get_dynamic_axes(traced: Trace) -> dict[tuple[int, int], Any]:
    return {
        (number, axis): size
        for number, sizes in enumerate(internals.get_axes(traced.program))
        for axis, size in enumerate(sizes)
        if not isinstance(size, int)
    }


def get_positional(model: torch.nn.Module) -> list[inspect.Parameter]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


class Variants:
    """The trace for most sizes, and then those for the sizes of 0 and 1 that it refuses."""

    def __init__(
        self, model: torch.nn.Module, example: Arguments, autocast: torch.dtype | None
    ) -> None:
        self._model, self._autocast = model, autocast
        widest, main = self._trace_widest(example)
        self.traces = [self._mark_ignored(main, widest)]
        self.depends_on_key_order = self._depends_on_key_order(main, widest)
        self._cover(self._shorten(widest, main), _MAX_EXTRA_EXPORTS)
        self._cover_zeros(widest, main)
        if _group_short_axes(example) and not self._is_covered(example):
            self.traces.append(self._mark_ignored(self._insist(example), example))
            self._cover(self._shorten(example, self.traces[-1]), _MAX_EXTRA_EXPORTS // 2)
        changed = list({name: None for each in self.traces for name in each.changed})
        require_stateless(model, example, autocast, changed)

    def _trace(
        self, example: Arguments, fixed: _Axes = frozenset(), rewrites: bool = True
    ) -> Trace:
        """A size of 0 or 1 takes paths of its own in PyTorch, so it is never left free."""
        frozen = _unite(_group_short_axes(example)) | fixed
        return trace(
            self._model, example, self._autocast, frozen, functional=True, rewrites=rewrites
        )

    def _try(self, example: Arguments, fixed: _Axes = frozenset()) -> Trace | None:
        """Return None if the model does not take these sizes."""
        try:
            traced = self._trace(example, fixed)
        except QDQError:
            return None
        return None if internals.broadcasts_a_symbol(traced.program) else traced

    def _insist(self, example: Arguments) -> Trace:
        """A size that is computed, as `n // 2`, may be 1 here and broadcast. Then `n` is fixed."""
        try:
            traced = self._trace(example)
            if not internals.broadcasts_a_symbol(traced.program):
                return traced
        except QDQError as error:
            if not is_about_broadcasting(error):
                raise
        short, groups = _unite(_group_short_axes(example)), _group_axes(example).values()
        attempts = (self._try(example, axes) for axes in groups if not axes <= short)
        return next(filter(None, attempts), None) or self._trace(example, _unite(groups))

    def _is_covered(self, example: Arguments) -> bool:
        return any(internals.accepts(each.program, get_shapes(example)) for each in self.traces)

    def _trace_widest(self, example: Arguments) -> tuple[Arguments, Trace]:
        """Lengthen as many of the example's axes of 0 and 1 as the model lets grow."""
        groups = _group_short_axes(example)
        short = _unite(groups)
        if short and (traced := self._try(longer := _resize(example, short, 2))):
            return longer, traced
        if len(short) > 1:
            # PyTorch's guess at which of them are free finds those that only grow together.
            with contextlib.suppress(QDQError):
                guess = trace(self._model, example, self._autocast, functional=False)
                groups.insert(0, short.intersection(_get_dynamic_axes(guess)))
        widest, tried = None, {short, frozenset()}
        for group in groups:
            axes = group & _unite(_group_short_axes(example))
            if axes not in tried and (traced := self._try(longer := _resize(example, axes, 2))):
                example, widest = longer, traced
            tried.add(axes)
        return example, widest or self._insist(example)

    def _group_dynamic_axes(self, example: Arguments, traced: Trace) -> list[_Axes]:
        dynamic = set(_get_dynamic_axes(traced))
        return [axes & dynamic for axes in _group_axes(example).values() if axes & dynamic]

    def _shorten(self, example: Arguments, traced: Trace) -> Iterator[Arguments]:
        """Give a size of 1 to each group of free axes, and then to several at once."""
        groups = self._group_dynamic_axes(example, traced)
        choices = (each for count in (1, 2, 3) for each in itertools.combinations(groups, count))
        return (_resize(example, _unite(each), 1) for each in choices)

    def _cover(self, examples: Iterable[Arguments], limit: int) -> list[tuple[Arguments, Trace]]:
        """Trace the first of `examples` that no trace takes yet, and return those that worked."""
        added = []
        for example in itertools.islice(itertools.filterfalse(self._is_covered, examples), limit):
            if variant := self._try(example):
                self.traces.append(self._mark_ignored(variant, example))
                added.append((example, variant))
        return added

    def _cover_zeros(self, example: Arguments, main: Trace) -> None:
        """A trace says nothing about a size of 0, but one that gives empty results cannot err."""
        sizes = _get_dynamic_axes(main)
        # Whether the main trace serves; None where the model itself fails.
        verdicts: dict[_Axes, bool | None] = {}

        def judge(axes: _Axes) -> bool | None:
            empty = _resize(example, axes, 0)
            if (result := infer_result(self._model, empty, self._autocast)) is None:
                return None
            shapes = [list(each.shape) for each in internals.get_tensors(result)]
            return (
                all(0 in each for each in shapes)
                and internals.meets_guards(main.program, get_shapes(empty))
                and internals.predict_shapes(main.program, get_shapes(empty)) == shapes
            )

        may_be_zero: set[str] = set()
        for group in self._group_dynamic_axes(example, main):
            symbols = list(dict.fromkeys(sizes[each] for each in sorted(group)))
            alone = [frozenset(a for a in sizes if sizes[a] == symbol) for symbol in symbols]
            choices = [_unite(alone), *(alone if len(alone) <= _MOST_TRIED_ALONE else ())]
            verdicts |= {
                axes: judge(axes) for axes in dict.fromkeys(choices) if axes not in verdicts
            }
            for symbol, axes in zip(symbols, alone, strict=True):
                verdict = verdicts.get(axes, False)
                if verdict or (verdict is None and verdicts[choices[0]]):
                    may_be_zero.add(str(symbol))
        self.traces[0] = self.traces[0]._replace(may_be_zero=frozenset(may_be_zero))

        uncovered = [
            axes
            for axes, verdict in verdicts.items()
            if verdict is False or (verdict and any(str(sizes[a]) not in may_be_zero for a in axes))
        ]
        added = self._cover((_resize(example, axes, 0) for axes in uncovered), _MAX_EXTRA_EXPORTS)
        shorter = itertools.chain.from_iterable(itertools.starmap(self._shorten, added))
        self._cover(shorter, _MAX_EXTRA_EXPORTS - len(added))

    def _does_the_same(self, traced: Trace, example: Arguments) -> bool:
        try:
            other = self._trace(example, rewrites=False)
        except QDQError:
            return False
        describe = internals.describe_computation
        return describe(other.program) == describe(traced.original or traced.program)

    def _mark_ignored(self, traced: Trace, example: Arguments) -> Trace:
        """A tensor that is never read may still matter, as under `if mask is None`."""
        tensors = internals.get_tensors(example)
        unread = {id(tensors[each]) for each in internals.find_unread_inputs(traced.program)}
        positional = {each.name: each for each in get_positional(self._model)}
        args, kwargs = example

        def leave_out(names: list[str]) -> Arguments:
            """A parameter without a default gets None."""
            defaults = {
                name: None if each.default is each.empty else each.default
                for name, each in positional.items()
                if name in names
            }
            first = [defaults.get(name, x) for name, x in zip(positional, args, strict=False)]
            rest = {name: x for name, x in kwargs.items() if name not in names or name in defaults}
            return (*first, *args[len(first) :]), {n: defaults.get(n, x) for n, x in rest.items()}

        given = dict(zip(positional, args, strict=False)) | kwargs
        names = [name for name, value in given.items() if id(value) in unread]
        ignored = [
            name
            for name in names
            if self._does_the_same(traced, leave_out([name]))
            and self._does_the_same(traced, _empty(example, given[name]))
        ]
        # The model may ask whether any of them is given.
        if len(ignored) > 1 and not self._does_the_same(traced, leave_out(ignored)):
            ignored = []
        return traced._replace(ignored=ignored)

    def _depends_on_key_order(self, main: Trace, example: Arguments) -> bool:
        """Whether the model goes through a dict, or through its `**kwargs`, in their order."""
        args, kwargs = example
        named = inspect.signature(self._model.forward).parameters
        rest = {name: value for name, value in kwargs.items() if name not in named}
        rotated = {name: internals.rotate_keys(x) for name, x in kwargs.items() if name in named}
        other = internals.rotate_keys(args), rotated | internals.rotate_keys(rest)
        same = args, {name: kwargs[name] for name in rotated} | rest
        is_another_order = internals.get_structure(other) != internals.get_structure(same)
        return is_another_order and not self._does_the_same(main, other)
