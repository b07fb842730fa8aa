"""Writes and prints safetensors files for lit tests, which run without PyTorch.

tensors.py write FILE NAME=DTYPE:[[1,2],[3,4]] ...
tensors.py print FILE
"""

import json
import struct
import sys
from pathlib import Path

CODES = {"BOOL": "?", "I8": "b", "I32": "i", "I64": "q", "F32": "f", "F64": "d"}


def write(path, specs):
    header, data = {}, b""
    for spec in specs:
        name, _, rest = spec.partition("=")
        dtype, _, text = rest.partition(":")
        values, shape = [json.loads(text)], []
        while values and isinstance(values[0], list):
            shape.append(len(values[0]))
            values = [item for row in values for item in row]
        packed = struct.pack(f"<{len(values)}{CODES[dtype]}", *values)
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += packed
    encoded = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)


def show(path):
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    for name, entry in json.loads(contents[8:start]).items():
        begin, end = entry["data_offsets"]
        values = struct.iter_unpack(CODES[entry["dtype"]], contents[start + begin : start + end])
        print(f"{name} {entry['dtype']}{entry['shape']}:", *(f"{v:.9g}" for (v,) in values))


if sys.argv[1] == "write":
    write(Path(sys.argv[2]), sys.argv[3:])
else:
    show(Path(sys.argv[2]))
