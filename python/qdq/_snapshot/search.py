"""Finds all that a call of a model can change."""

import collections
import contextlib
import functools
import sys
import threading
import types
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdq._snapshot.tables import (
    SCALARS,
    Entries,
    Table,
    access_array,
    access_attributes,
    access_cache,
    access_collection,
    access_dict,
    access_names,
    join_path,
)

# Their code keeps no state of the model's, and their objects may belong to other threads.
_LIBRARIES = sys.stdlib_module_names | {"numpy", "qdq", "sympy", "torch"}
_PLAIN_OBJECTS = (torch.nn.Module, types.SimpleNamespace, threading.local)
_ENTRY_POINTS = {"__call__", "__getitem__", "__setitem__", "eval", "forward", "train"}
# In steps from the nearest module. Past this lie a trainer's data sets, not a model's state.
_DEEPEST = 8
_LARGEST_ARRAY = 1 << 20


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _list_names(code: types.CodeType) -> set[str]:
    inner = (_list_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


class StateSearch:
    """Walks from a model through its attributes, and through the code that a call may run."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.tables: list[tuple[Table, Entries]] = []
        self.tensors: list[Tensor] = []
        self._seen: dict[int, object] = {}
        # All that code names, and the classes and Python modules in which to look for that.
        self._names = set(_ENTRY_POINTS)
        self._scopes: list[Any] = []
        # What the model owns goes first, as its code may reach that too.
        self._owned: collections.deque[Any] = collections.deque([(model, "", 0)])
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
            table = Table(scope.__name__, *access_names(scope, self._names), is_shared=True)
            self.tables.append((table, table.read()))

    def _reach(self, value: object, path: str, depth: int) -> None:
        if type(value) not in SCALARS and id(value) not in self._seen and depth < _DEEPEST:
            (self._shared if self._is_shared else self._owned).append((value, path, depth + 1))

    def _add(self, path: str, access: tuple[Any, Any], depth: int) -> None:
        table = Table(path, *access, self._is_shared)
        entries = table.read()
        self.tables.append((table, entries))
        for key, value in entries.items():
            if type(value) not in SCALARS:
                self._reach(value, join_path(path, key), depth)

    def _visit(self, value: Any, path: str, depth: int) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind = type(value)
        if issubclass(kind, dict):
            self._add(path, access_dict(value), depth)
        elif issubclass(kind, list | set | collections.deque):
            self._add(path, access_collection(value), depth)
        elif issubclass(kind, Tensor):
            self.tensors.append(value)
        elif issubclass(kind, tuple):
            for place, item in enumerate(value):
                self._reach(item, join_path(path, place), depth)
        elif kind is np.ndarray:
            if value.nbytes <= _LARGEST_ARRAY and not value.dtype.hasobject:
                self._add(path, access_array(value), depth)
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
            self._add(path, access_attributes(value, {name: name for name in slots}), depth)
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
            self._add(path, access_cache(value), _DEEPEST)
            self._reach(value.__wrapped__, path, depth)

    def _visit_function(self, function: Any, depth: int) -> None:
        if _is_library(function.__globals__.get("__name__")):
            return self._reach(vars(function).get("__wrapped__"), "", depth)
        names = _list_names(function.__code__)
        self._names |= names
        self._add("", access_names(function.__globals__, names), depth)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._add("", access_attributes(cell, {name: "cell_contents"}), depth)
        parts = function.__defaults__, function.__kwdefaults__, vars(function)
        return self._reach(parts, function.__name__, depth)
