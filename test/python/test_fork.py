"""Work in a second process, and what happens where that fails."""

import os
import threading

import pytest

from qdq import _fork


@pytest.fixture(autouse=True)
def _has_a_second_core(monkeypatch):
    monkeypatch.setattr(_fork, "_may_fork", lambda: True)


def test_the_result_comes_from_a_child_that_is_then_gone():
    with _fork.run_beside(os.getpid) as wait:
        child = wait()
    assert child != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: os._exit(1), threading.Event().wait])
def test_the_parent_does_what_the_child_could_not(fault, monkeypatch):
    monkeypatch.setattr(_fork, "_GRACE", 0.2)
    parent = os.getpid()
    with _fork.run_beside(lambda: "done" if os.getpid() == parent else fault()) as wait:
        assert wait() == "done"
