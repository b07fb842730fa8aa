#!python
"""Starts the tool that this file is installed as, without the seconds that an import takes."""

import importlib.util
import os
import signal
import sys
from pathlib import Path


def find_package(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        sys.exit(f"{tool}: error: the Python package '{name}' is not installed")
    return Path(spec.origin).parent


tool = Path(sys.argv[0]).name
if tool == "quant-import":
    folders = [str(find_package("torch") / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
# Python ignores it, and the tool would inherit that.
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(find_package("qdq") / "bin" / tool, sys.argv)
