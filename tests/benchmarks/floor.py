"""solution.py on mild scores, beside the four costs that a plain NumPy answer must pay."""

import struct
from itertools import starmap
from timeit import timeit

import numpy as np

from mha_judge.bench.cells import GRID, Cell
from solution import Solution


def costs(T, d, h):
    a = Cell(T, d, h, "mild").draw(0)
    lists = a.as_lists()
    rows = [row for name in ("X", "W_Q", "W_K", "W_V", "W_O") for row in lists[name]]
    pack, (A, B) = struct.Struct(f"{d}d").pack, np.random.RandomState(0).randn(2, 256, 256)
    multiplications = 4 * T * d * d + 2 * T * T * d
    jobs = [  # each with the number of times that one call needs it
        (lambda: np.fromiter(starmap(pack, rows), f"S{8 * d}", len(rows)), 1),
        (lambda: np.matmul(A, A, out=B), multiplications / 256**3),
        (lambda: np.exp2(A, out=B), h * T * T / A.size),
        (a.X.tolist, 1),
        (lambda: Solution().multi_head_attention(**lists), 1),
    ]
    return 1e3 * np.min([[n * timeit(job, number=1) for job, n in jobs] for _ in range(25)], axis=0)


print("| T, d_model, h | lists in | products | `exp2` | `.tolist()` | their sum | `solution.py` |")
print("|---" + "|--:" * 6 + "|")
for shape in GRID:
    *parts, whole = costs(*shape)
    figures = " | ".join(f"{ms:.{2 if whole < 5 else 1}f}" for ms in (*parts, sum(parts), whole))
    print(f"| {str(shape)[1:-1]} | {figures} |")
