"""Runs Python beside Python, which takes a second process."""

import contextlib
import multiprocessing
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar, cast

import torch

Result = TypeVar("Result")

# A child that has taken this many times as long as its parent, and some seconds, is given up on.
# It may wait for a lock that another of the parent's threads held.
_PATIENCE = 5
_GRACE = 20.0


def _serve(function: Callable[[], object], parent: Connection) -> None:
    # The parent meets any error again, and reports it.
    with contextlib.suppress(BaseException):
        # OpenMP's threads do not survive a fork.
        torch.set_num_threads(1)
        parent.send_bytes(pickle.dumps(function()))


def _may_fork() -> bool:
    return (
        min(len(os.sched_getaffinity(0)), torch.get_num_threads()) > 1
        and not multiprocessing.current_process().daemon
        and not torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    )


@contextlib.contextmanager
def run_beside(function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Start `function` in a fork, and yield what waits for its result.

    If there is no core for that or anything goes wrong, the waiting runs `function` here.
    """
    if not _may_fork():
        yield function
        return
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(function, sender))
    with sender, contextlib.suppress(OSError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        child.start()
    start = time.monotonic()

    def stop() -> None:
        if child.pid is not None:
            child.kill()
            child.join()

    def wait() -> Result:
        with contextlib.suppress(EOFError, OSError):
            if receiver.poll(_PATIENCE * (time.monotonic() - start) + _GRACE):
                return cast(Result, pickle.loads(receiver.recv_bytes()))
        stop()
        return function()

    try:
        yield wait
    finally:
        stop()
        receiver.close()
