"""Knows a call by its weight and by its place in the source, whatever ran before it."""

import functools
import inspect
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from qdq import _torch as internals

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/"
# How a place compares with one that is the same throughout.
_SAME_PLACE = 1 << 16

_boundaries: set[int] = set()
# By the id of some code and an offset in it. Each entry keeps its code alive.
_frames: dict[tuple[int, int], tuple[str, CodeType]] = {}


class Weight(NamedTuple):
    """An operand that is a parameter or a buffer of the calling module, or a part of one."""

    operand: int
    path: str
    offset: int
    size: int
    # Of a view of a contiguous tensor.
    strides: Sequence[int] | None = None

    def get_whole(self, module: torch.nn.Module) -> Any:
        whole: Any = module
        for name in self.path.split("."):
            whole = getattr(whole, name, None)
        return whole

    def find(self, module: torch.nn.Module, shape: Sequence[int]) -> Tensor | None:
        """The operand, if the module still has a tensor that it can be a part of."""
        whole = self.get_whole(module)
        if not isinstance(whole, Tensor) or whole.numel() < self.offset + self.size:
            return None
        if self.strides is None:
            return whole if [*whole.shape] == [*shape] else None
        return whole.contiguous().view(-1)[self.offset :].as_strided(shape, self.strides)


@dataclass(eq=False)
class Call:
    """A call that the example led to."""

    name: str
    # One on each line, as `locate` gives them. None for any, as in a pickle of version 1.
    places: str | None = None
    weight: Weight | None = None
    # For `nn.MultiheadAttention`: whether the example asked it for its weights.
    gave_weights: bool | None = None


@dataclass
class Position:
    """How far one call of a module has come."""

    path: str
    # For each family, how many calls come before a method that is called by itself.
    counts: dict[str, int] = field(default_factory=dict)
    taken: tuple[str, ...] = ()

    def copy(self) -> "Position":
        return Position(self.path, self.counts, self.taken)

    def name(self, family: str) -> str:
        return f"{self.path}.{family}" if self.path else family


def bounds_places(function: Function) -> Function:
    """Mark a function that calls a module's code, and so is where a place ends."""
    _boundaries.add(id(function.__code__))
    return function


def _describe_frame(code: CodeType, offset: int) -> str:
    """It holds no path, and stays the same while the function does. Empty for a library's."""
    if code.co_filename.startswith(_LIBRARIES):
        return ""
    ends = [
        ((line or 0) - code.co_firstlineno, column or 0)
        for _, line, _, column in code.co_positions()
    ]
    edition = zlib.crc32(repr(sorted({end for end in ends if end[0] >= 0})).encode())
    return "{}:{:x}:{}:{}".format(code.co_name, edition, *ends[offset // 2])


def _join_frames(frames: Iterator[tuple[CodeType, int]]) -> str:
    place = ""
    for code, offset in frames:
        if id(code) in _boundaries:
            break
        if (known := _frames.get((id(code), offset))) is None:
            known = _frames[id(code), offset] = _describe_frame(code, offset), code
        if known[0]:
            place += known[0] + " "
    return place


def _list_frames() -> Iterator[tuple[CodeType, int]]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_code, frame.f_lasti


@internals.constant_when_compiled
def _locate_traced() -> str:
    return _join_frames(internals.list_traced_frames())


def locate() -> str:
    """Describe the model's own frames that lead from its module to here, from the innermost."""
    if torch.compiler.is_dynamo_compiling():
        return _locate_traced()
    return _join_frames(_list_frames())


def _agree(frames: tuple[str, str]) -> bool:
    """A function that was edited, or that Dynamo rewrote, may have the call anywhere."""
    known, found = (each.split(":") for each in frames)
    is_edited = known[0] == found[0] and known[1] != found[1]
    return known == found or is_edited or found[0].startswith("torch_dynamo_resume")


def _has_other_callee(known: list[str], found: list[str]) -> bool:
    """Whether one expression calls another function, as for another kind of attention."""
    pairs = itertools.zip_longest(known[::-1], found[::-1], fillvalue="")
    for depth, (old, new) in enumerate(pairs):
        if old != new:
            return depth > 0 and old.partition(":")[0] != new.partition(":")[0]
    return False


@functools.lru_cache(maxsize=4096)
def _compare_places(known: str, found: str) -> int:
    def rate(place: str) -> int:
        if place == found:
            return _SAME_PLACE
        old, new = place.split(), found.split()
        count = len(list(itertools.takewhile(_agree, zip(old, new, strict=False))))
        return 2 * count or int(not old or not new or _has_other_callee(old, new))

    return max(map(rate, known.split("\n")))


@internals.constant_when_compiled
def _rate(known: str | None, found: str) -> int:
    """More if more frames agree. Outer ones may differ, as when checkpointing is turned on."""
    return _SAME_PLACE if known is None else _compare_places(known, found)


def _measure_part(operand: Any, whole: Any) -> tuple[int, int] | None:
    """The offset and the size of `operand` in `whole`, if it is a view of that."""
    if operand is whole:
        return 0, operand.numel()
    if not isinstance(operand, Tensor) or internals.get_base(operand) is not whole:
        return None
    return internals.get_offset(operand) - internals.get_offset(whole), operand.numel()


def _has_weight(module: torch.nn.Module, operands: Sequence[Any], weight: Weight) -> bool:
    whole = weight.get_whole(module)
    if whole is None or weight.operand >= len(operands):
        return False
    return _measure_part(operands[weight.operand], whole) == (weight.offset, weight.size)


def find_weight(module: torch.nn.Module, operands: Sequence[Any]) -> Weight | None:
    for path, whole in (*module.named_parameters(), *module.named_buffers()):
        for number, operand in enumerate(operands):
            part = _measure_part(operand, whole)
            # The part of a table of positions depends on the length.
            if part is not None and all(type(each) is int for each in part):
                is_view = operand is not whole and whole.is_contiguous()
                is_static = is_view and all(type(each) is int for each in operand.stride())
                return Weight(number, path, *part, operand.stride() if is_static else None)
    return None


def find_call(
    calls: Sequence[Call],
    position: Position,
    family: str,
    module: torch.nn.Module,
    operands: Sequence[Any],
    place: str,
    *,
    repeats: bool,
) -> Call | None:
    """Among the calls of a module, choose one that is not taken yet, and has the same weight.

    If there is no weight to go by, it has the same place. With `repeats`, a further call with a
    known weight gets the last one, as a further run of a module does.
    """
    best, best_rank, again, other = None, (False, 0), None, None
    for number, call in enumerate(calls):
        is_taken = number < position.counts.get(family, 0) or call.name in position.taken
        if is_taken and not (repeats and call.weight):
            continue
        has_weight = call.weight is not None and _has_weight(module, operands, call.weight)
        if is_taken:
            again = call if has_weight else again
            continue
        rating = _rate(call.places, place)
        if rating == _SAME_PLACE and (has_weight or call.weight is None):
            return call
        if call.weight is not None and not has_weight:
            other = other or (call if rating else None)
        elif (has_weight, rating) > best_rank:
            best, best_rank = call, (has_weight, rating)
    if best_rank[0] or again is None:
        again = best
    # A weight that is computed now, as after pruning, has only its place left.
    if again is None and other is not None and find_weight(module, operands) is None:
        return other
    return again
