"""Prints the inputs of `run-by-hand.mlir`'s GEMM, or with `expected` its result in plain Python."""

import json
import random
import sys

M, N, K = 70, 72, 160
chance = random.Random(0)
x, w = ([[chance.randint(-128, 127) for _ in range(K)] for _ in range(rows)] for rows in (M, N))
if sys.argv[1] == "expected":
    sums = (sum(a * b for a, b in zip(row, column, strict=True)) for row in x for column in w)
    print(f"output0 I32[{M}, {N}]:", *sums)
else:
    print(
        *(f"{name}=I8:{json.dumps(each).replace(' ', '')}" for name, each in (("x", x), ("w", w)))
    )
