"""Runs each shell block of a page, and finds the excerpt after it in what that printed."""

import re
import subprocess
import sys
from pathlib import Path

blocks = re.findall(
    r"```sh\n(.*?)```(?:\n\n```mlir\n(.*?)```)?", Path(sys.argv[1]).read_text(), re.S
)
assert blocks
for commands, excerpt in blocks:
    rest = subprocess.check_output(["sh", "-ec", commands], text=True)
    for piece in re.split(r"\.\.\.|\n", excerpt):
        assert piece.strip() in rest, f"{commands} does not print {piece}"
        rest = rest[rest.index(piece.strip()) + len(piece.strip()) :]
