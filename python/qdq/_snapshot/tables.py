"""Reads and writes all kinds of mutable containers alike."""

import collections
import contextlib
import gc
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Entries = dict[Any, Any]
ABSENT = object()
SCALARS = (bool, int, float, complex, str, bytes, type(None))


class Table(NamedTuple):
    """Anything with entries that can change: a dict, a list, a closure's variable."""

    path: str
    read: Callable[[], Entries]
    write: Callable[[Entries], None]
    # Whether it is found through code, as a global is, and so may serve more than the model.
    is_shared: bool


def join_path(path: str, key: object) -> str:
    if key in ("_modules", "_parameters", "_buffers"):
        return path
    if isinstance(key, str):
        return f"{path}.{key}".strip(".")
    return f"{path}[{key}]" if isinstance(key, int) else path


def compare(before: Entries, after: Entries) -> list[Any]:
    def is_same(old: object, new: object) -> bool:
        return old is new or (type(old) is type(new) and type(old) in SCALARS and old == new)

    keys = before | after
    return [key for key in keys if not is_same(before.get(key, ABSENT), after.get(key, ABSENT))]


def holds_data(value: object, depth: int = 3) -> bool:
    """Whether it is or holds a tensor or a size."""
    if isinstance(value, Tensor | torch.SymInt):
        return True
    if isinstance(value, type | types.ModuleType | types.FunctionType) or depth == 0:
        return False
    return any(holds_data(each, depth - 1) for each in gc.get_referents(value))


def access_dict(table: Any) -> tuple[Any, Any]:
    # A subclass may load its items lazily, or forbid changes.
    base: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict

    def write(entries: Entries) -> None:
        for key in base.keys(table) - entries.keys():
            base.__delitem__(table, key)
        # Only then, as another thread may be reading a module's attributes.
        if list(base.keys(table)) != list(entries):
            base.clear(table)
        for key, value in entries.items():
            base.__setitem__(table, key, value)

    return lambda: dict(base.items(table)), write


def access_collection(items: Any) -> tuple[Any, Any]:
    def write(entries: Entries) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(entries.values())

    return lambda: dict(enumerate(items)), write


def access_names(owner: Any, names: set[str]) -> tuple[Any, Any]:
    """Some of the globals, or of the attributes of a class."""
    scope: Any = owner if isinstance(owner, dict) else vars(owner)

    def write(entries: Entries) -> None:
        for name in compare(read(), entries):
            if name not in entries:
                owner.pop(name) if scope is owner else delattr(owner, name)
            elif scope is owner:
                owner[name] = entries[name]
            else:
                setattr(owner, name, entries[name])

    def read() -> Entries:
        return {name: scope[name] for name in scope.keys() & names}

    return read, write


def access_attributes(owner: object, names: Mapping[str, str]) -> tuple[Any, Any]:
    """Slots, or a closure's cell. `names` maps what to call each to its attribute."""

    def read() -> Entries:
        entries = {}
        for label, name in names.items():
            with contextlib.suppress(AttributeError, ValueError):
                entries[label] = getattr(owner, name)
        return entries

    def write(entries: Entries) -> None:
        for label in compare(read(), entries):
            if label in entries:
                object.__setattr__(owner, names[label], entries[label])
            else:
                object.__delattr__(owner, names[label])

    return read, write


def access_array(array: Any) -> tuple[Any, Any]:
    def write(entries: Entries) -> None:
        array[...] = np.frombuffer(entries[None], array.dtype).reshape(array.shape)

    return lambda: {None: array.tobytes()}, write


def access_cache(function: Any) -> tuple[Any, Any]:
    """`functools.cache` does not show its entries, and can only forget them all."""

    def read() -> Entries:
        held = gc.get_referents(function)
        held = [y for x in held for y in (x.values() if type(x) is dict else [x])]
        return {(id(each),): each for each in held if holds_data(each)}

    return read, lambda _: function.cache_clear()
