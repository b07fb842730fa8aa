"""All that a call of a model can change, so that the changes can be found and taken back."""

import collections
import contextlib
import functools
import gc
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdq import _torch as internals

_Entries = dict[Any, Any]
_ABSENT = object()
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
# Their code keeps no state of the model's, and their objects may belong to other threads.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "qdq", "sympy", "torch"}
_PLAIN_OBJECTS = (torch.nn.Module, types.SimpleNamespace, threading.local)
_ENTRY_POINTS = {"__call__", "__getitem__", "__setitem__", "eval", "forward", "train"}
# In steps from the nearest module. Past this lie a trainer's data sets, not a model's state.
_DEEPEST = 8
_LARGEST_ARRAY = 1 << 20


class _Table(NamedTuple):
    """Anything with entries that can change: a dict, a list, a closure's variable."""

    path: str
    read: Callable[[], _Entries]
    write: Callable[[_Entries], None]
    # Whether it is found through code, as a global is, and so may serve more than the model.
    is_shared: bool


class Change(NamedTuple):
    table: _Table
    before: _Entries
    after: _Entries

    @property
    def keys(self) -> list[Any]:
        return _compare(self.before, self.after)

    @property
    def names(self) -> list[str]:
        return [_join(self.table.path, key) for key in self.keys]

    def undo(self) -> None:
        """What has changed again since then stays."""
        now = self.table.read()
        entries = self.before | {key: now.get(key, _ABSENT) for key in _compare(self.after, now)}
        self.table.write({key: value for key, value in entries.items() if value is not _ABSENT})


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _join(path: str, key: object) -> str:
    if key in ("_modules", "_parameters", "_buffers"):
        return path
    if isinstance(key, str):
        return f"{path}.{key}".strip(".")
    return f"{path}[{key}]" if isinstance(key, int) else path


def _compare(before: _Entries, after: _Entries) -> list[Any]:
    def is_same(old: object, new: object) -> bool:
        return old is new or (type(old) is type(new) and type(old) in _SCALARS and old == new)

    keys = before | after
    return [key for key in keys if not is_same(before.get(key, _ABSENT), after.get(key, _ABSENT))]


def _holds_data(value: object, depth: int = 3) -> bool:
    """Whether it is or holds a tensor or a size."""
    if isinstance(value, Tensor | torch.SymInt):
        return True
    if isinstance(value, type | types.ModuleType | types.FunctionType) or depth == 0:
        return False
    return any(_holds_data(each, depth - 1) for each in gc.get_referents(value))


def _list_names(code: types.CodeType) -> set[str]:
    inner = (_list_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _access_dict(table: Any) -> tuple[Any, Any]:
    # A subclass may load its items lazily, or forbid changes.
    base: Any = collections.OrderedDict if isinstance(table, collections.OrderedDict) else dict

    def write(entries: _Entries) -> None:
        for key, value in entries.items():
            base.pop(table, key, None)
            base.__setitem__(table, key, value)
        for key in base.keys(table) - entries.keys():
            base.__delitem__(table, key)

    return lambda: dict(base.items(table)), write


def _access_collection(items: Any) -> tuple[Any, Any]:
    def write(entries: _Entries) -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(entries.values())

    return lambda: dict(enumerate(items)), write


def _access_names(owner: Any, names: set[str]) -> tuple[Any, Any]:
    """Some of the globals, or of the attributes of a class."""
    scope: Mapping[str, Any] = owner if isinstance(owner, dict) else vars(owner)

    def write(entries: _Entries) -> None:
        for name in _compare(read(), entries):
            if name not in entries:
                owner.pop(name) if scope is owner else delattr(owner, name)
            elif scope is owner:
                owner[name] = entries[name]
            else:
                setattr(owner, name, entries[name])

    def read() -> _Entries:
        return {name: scope[name] for name in scope.keys() & names}

    return read, write


def _access_attributes(owner: object, names: Mapping[str, str]) -> tuple[Any, Any]:
    """Slots, or a closure's cell. `names` maps what to call each to its attribute."""

    def read() -> _Entries:
        entries = {}
        for label, name in names.items():
            with contextlib.suppress(AttributeError, ValueError):
                entries[label] = getattr(owner, name)
        return entries

    def write(entries: _Entries) -> None:
        for label in _compare(read(), entries):
            if label in entries:
                object.__setattr__(owner, names[label], entries[label])
            else:
                object.__delattr__(owner, names[label])

    return read, write


def _access_array(array: Any) -> tuple[Any, Any]:
    def write(entries: _Entries) -> None:
        array[...] = np.frombuffer(entries[None], array.dtype).reshape(array.shape)

    return lambda: {None: array.tobytes()}, write


def _access_cache(function: Any) -> tuple[Any, Any]:
    """`functools.cache` does not show its entries, and can only forget them all."""

    def read() -> _Entries:
        held = gc.get_referents(function)
        held = [y for x in held for y in (x.values() if type(x) is dict else [x])]
        return {(id(each),): each for each in held if _holds_data(each)}

    return read, lambda _: function.cache_clear()


class _Search:
    """Walks from a model through its attributes, and through the code that a call may run."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.tables: list[tuple[_Table, _Entries]] = []
        self.tensors: list[Tensor] = []
        self._seen: dict[int, object] = {}
        # All that code names, and the classes and Python modules in which to look for that.
        self._names = set(_ENTRY_POINTS)
        self._scopes: list[Any] = []
        # What the model owns goes first, as its code may reach that too.
        self._owned = collections.deque([(model, "", 0)])
        self._shared: collections.deque[Any] = collections.deque()
        while self._owned or self._shared:
            while self._owned or self._shared:
                self._is_shared = not self._owned
                self._visit(*(self._owned or self._shared).popleft())
            self._is_shared = True
            for scope in self._scopes:
                for name in vars(scope).keys() & self._names:
                    self._reach(vars(scope)[name], f"{scope.__name__}.{name}", 0)
        for scope in self._scopes:
            table = _Table(scope.__name__, *_access_names(scope, self._names), is_shared=True)
            self.tables.append((table, table.read()))

    def _reach(self, value: object, path: str, depth: int) -> None:
        if type(value) not in _SCALARS and id(value) not in self._seen and depth < _DEEPEST:
            (self._shared if self._is_shared else self._owned).append((value, path, depth + 1))

    def _add(self, path: str, access: tuple[Any, Any], depth: int) -> None:
        table = _Table(path, *access, self._is_shared)
        entries = table.read()
        self.tables.append((table, entries))
        for key, value in entries.items():
            if type(value) not in _SCALARS:
                self._reach(value, _join(path, key), depth)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind = type(value)
        if issubclass(kind, dict):
            self._add(path, _access_dict(value), depth)
        elif issubclass(kind, list | set | collections.deque):
            self._add(path, _access_collection(value), depth)
        elif issubclass(kind, Tensor):
            self.tensors.append(value)
        elif issubclass(kind, tuple):
            for place, item in enumerate(value):
                self._reach(item, _join(path, place), depth)
        elif kind is np.ndarray:
            if value.nbytes <= _LARGEST_ARRAY and not value.dtype.hasobject:
                self._add(path, _access_array(value), depth)
        elif issubclass(kind, _PLAIN_OBJECTS) or not _is_library(kind.__module__):
            self._visit_object(value, path, 0 if issubclass(kind, torch.nn.Module) else depth)
        elif self._is_shared:
            self._visit_code(value, path, depth)
        else:
            del self._seen[id(value)]
            self._shared.append((value, path, depth))

    def _visit_object(self, value: Any, path: str, depth: int) -> None:
        if issubclass(type(value), type | types.ModuleType):
            return self._visit_code(value, path, depth)
        self._shared.append((type(value), "", 0))
        with contextlib.suppress(TypeError):
            self._reach(vars(value), path, depth)
        if not isinstance(slots := getattr(type(value), "__slots__", ()), str) and slots:
            self._add(path, _access_attributes(value, {name: name for name in slots}), depth)
        return None

    def _visit_code(self, value: Any, path: str, depth: int) -> None:
        kind = type(value)
        if issubclass(kind, type):
            if not _is_library(value.__module__):
                self._scopes.append(value)
                self._reach(value.__bases__, path, 0)
        elif issubclass(kind, types.ModuleType):
            if not _is_library(value.__name__):
                self._scopes.append(value)
        elif kind is types.FunctionType:
            self._visit_function(value, depth)
        elif kind is types.MethodType:
            self._reach((value.__self__, value.__func__), path, depth)
        elif kind is functools.partial:
            self._reach((value.func, value.args, value.keywords), path, depth)
        elif kind in (staticmethod, classmethod):
            self._reach(value.__func__, path, depth)
        elif kind is property or kind is functools.cached_property:
            self._reach(value.fget if kind is property else value.func, path, depth)
        elif hasattr(kind, "cache_clear"):
            self._add(path, _access_cache(value), _DEEPEST)
            self._reach(value.__wrapped__, path, depth)

    def _visit_function(self, function: Any, depth: int) -> None:
        if _is_library(function.__globals__.get("__name__")):
            return self._reach(vars(function).get("__wrapped__"), "", depth)
        names = _list_names(function.__code__)
        self._names |= names
        self._add("", _access_names(function.__globals__, names), depth)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._add("", _access_attributes(cell, {name: "cell_contents"}), depth)
        parts = function.__defaults__, function.__kwdefaults__, vars(function)
        return self._reach(parts, function.__name__, depth)


class Snapshot:
    """The state of a model: its attributes, what they hold, and the globals that its code names."""

    def __init__(self, model: torch.nn.Module) -> None:
        search = _Search(model)
        self._tables, self._tensors = search.tables, search.tensors
        self._memory = [
            (each, each.data) for each in self._tensors if internals.identify_memory(each)
        ]

    def read(self) -> list[_Entries]:
        return [table.read() for table, _ in self._tables]

    def find_changes(self, since: list[_Entries] | None = None) -> list[Change]:
        """Since the start, or since a `read`."""
        changes = []
        for place, (table, before) in enumerate(self._tables):
            before, after = since[place] if since else before, table.read()
            keys = _compare(before, after) if before or after else []
            values = [after.get(key) for key in keys]
            # A library's flags and lazy imports are no state of the model, and have to stay.
            is_state = not table.is_shared or any(
                type(each) in (int, float, bytes) or _holds_data(each) for each in values
            )
            if keys and is_state:
                changes.append(Change(table, before, after))
        return changes

    @contextlib.contextmanager
    def guard_tensors(self) -> Iterator[None]:
        """Around code that computes, so that `restore` takes back its writes to tensors too."""
        with internals.divert_writes(self._tensors):
            yield

    def restore(self, changes: list[Change] | None = None) -> None:
        for change in self.find_changes() if changes is None else changes:
            change.undo()
        for tensor, memory in self._memory:
            if internals.identify_memory(tensor) != internals.identify_memory(memory):
                tensor.data = memory


@contextlib.contextmanager
def preserve(model: torch.nn.Module) -> Iterator[Snapshot]:
    """Take back all that happens to `model`. No other trace runs meanwhile."""
    with internals.TRACING:
        snapshot = Snapshot(model)
        try:
            yield snapshot
        finally:
            snapshot.restore()


@contextlib.contextmanager
def set_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """Call `train` or `eval`, which may do more than set a flag, and take that back afterwards."""
    snapshot, changes = Snapshot(model), None
    try:
        with snapshot.guard_tensors():
            try:
                model.train() if training else model.eval()
            except NotImplementedError:
                # As from a module that was exported before, whose mode is in its graph.
                for module in model.modules():
                    module.training = training
        changes = snapshot.find_changes()
        yield
    finally:
        snapshot.restore(changes)
