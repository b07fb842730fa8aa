"""Finds what tracing or calling a model has changed, and takes it back."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from qdq import _torch as internals
from qdq._snapshot.search import StateSearch
from qdq._snapshot.tables import ABSENT, Entries, Table, compare, holds_data, join_path


class Change(NamedTuple):
    table: Table
    before: Entries
    after: Entries

    @property
    def keys(self) -> list[Any]:
        return compare(self.before, self.after)

    @property
    def names(self) -> list[str]:
        return [join_path(self.table.path, key) for key in self.keys]

    def undo(self) -> None:
        """What has changed again since then stays."""
        now = self.table.read()
        entries = self.before | {key: now.get(key, ABSENT) for key in compare(self.after, now)}
        self.table.write({key: value for key, value in entries.items() if value is not ABSENT})


class Snapshot:
    """The state of a model: its attributes, what they hold, and the globals that its code names."""

    def __init__(self, model: torch.nn.Module) -> None:
        search = StateSearch(model)
        self._tables, self._tensors = search.tables, search.tensors
        self._memory = [
            (each, each.data) for each in self._tensors if internals.identify_memory(each)
        ]

    def read(self) -> list[Entries]:
        return [table.read() for table, _ in self._tables]

    def find_changes(self, since: list[Entries] | None = None) -> list[Change]:
        """Since the start, or since a `read`."""
        changes = []
        for place, (table, before) in enumerate(self._tables):
            before, after = since[place] if since else before, table.read()
            keys = compare(before, after) if before or after else []
            values = [after.get(key) for key in keys]
            # A library's flags and lazy imports are no state of the model, and have to stay.
            is_state = not table.is_shared or any(
                type(each) in (int, float, bytes) or holds_data(each) for each in values
            )
            if keys and is_state:
                changes.append(Change(table, before, after))
        return changes

    @contextlib.contextmanager
    def guard_tensors(self) -> Iterator[None]:
        """Around code that computes, so that its writes to tensors can be taken back too."""
        with internals.divert_writes(self._tensors):
            yield

    def plan_undo(self) -> Callable[[], None]:
        """Return what takes back the changes so far, and no later ones."""
        changes = self.find_changes()
        identify = internals.identify_memory
        moved = [(x, memory) for x, memory in self._memory if identify(x) != identify(memory)]

        def undo() -> None:
            for change in changes:
                change.undo()
            for tensor, memory in moved:
                tensor.data = memory

        return undo


@contextlib.contextmanager
def preserve(model: torch.nn.Module) -> Iterator[Snapshot]:
    """Take back all that happens to `model`. No other trace runs meanwhile."""
    with internals.TRACING:
        snapshot = Snapshot(model)
        try:
            yield snapshot
        finally:
            snapshot.plan_undo()()


@contextlib.contextmanager
def set_mode(model: torch.nn.Module, training: bool) -> Iterator[None]:
    """Call `train` or `eval`, which may do more than set a flag, and take that back afterwards."""
    snapshot = Snapshot(model)
    with contextlib.ExitStack() as undo:
        try:
            with snapshot.guard_tensors():
                model.train() if training else model.eval()
        except NotImplementedError:
            # As from a module that was exported before, whose mode is in its graph.
            for module in model.modules():
                module.training = training
        finally:
            undo.callback(snapshot.plan_undo())
        yield
