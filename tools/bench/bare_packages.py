"""Other projects' packages, without the dependencies that would conflict with ours."""

import importlib
import subprocess
import sys
import types
from pathlib import Path
from typing import Any


def install(folder: Path, requirements: str) -> None:
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*command, "--target", folder, *requirements.split()], check=True)


def import_alone(name: str, folder: Path) -> Any:
    """Import a module, but run none of the packages above it."""
    parts = name.split(".")
    for count in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:count]))
        package.__path__ = [str(folder.joinpath(*parts[:count]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)
