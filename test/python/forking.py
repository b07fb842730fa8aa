"""Children of the test's own process, which start in milliseconds."""

import contextlib
import os
import signal
import traceback
import warnings

_SECONDS_UNTIL_HUNG = 120


def start_child(function):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if child := os.fork():
            return child
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_UNTIL_HUNG)
        function()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def wait_for(child):
    """Return the exit code, or minus the signal."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@contextlib.contextmanager
def repeating(function):
    """Call `function` again and again in a child, and at the end kill that."""

    def repeat():
        while True:
            function()

    child = start_child(repeat)
    try:
        yield
    finally:
        os.kill(child, signal.SIGKILL)
        assert wait_for(child) == -signal.SIGKILL
