"""Judging a long file or notebook, against one a tenth as long.

Each class uses the one before it, and each has a demo. A number gives another count of rounds.
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from mha_judge import kit

ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 5
TOP = """import numpy as np
config = {"eps": 0.0}
class Part0:
    def apply(self, x): return x
"""
PART = """class Part{n}:
    def __init__(self):
        self.inner = Part{before}
    def apply(self, x):
        y = x + config["eps"]
        return y * 1.0
def show{n}(settings):
    print(Part{n}().apply(settings["eps"]))
show{n}(config)
"""
ATTENTION = """def multi_head_attention(X, W_q, W_k, W_v, W_o, h):
    T, D = X.shape
    Q, K, V = ((X @ W).reshape(T, h, -1).swapaxes(0, 1) for W in (W_q, W_k, W_v))
    S = Part{last}().apply(Q @ K.swapaxes(1, 2) / np.sqrt(D // h))
    E = np.exp(S - S.max(-1, keepdims=True))
    return (E / E.sum(-1, keepdims=True) @ V).swapaxes(0, 1).reshape(T, D) @ W_o
"""


def cells(count):
    parts = [PART.format(n=n, before=n - 1) for n in range(1, count + 1)]
    return [TOP, *parts, ATTENTION.format(last=count)]


def as_notebook(texts):
    return json.dumps({"cells": [{"cell_type": "code", "source": text} for text in texts]})


def seconds(path):
    start = perf_counter()
    words = [sys.executable, kit.ROOT / "judge.py", path, "--group", "sample"]
    subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
    return perf_counter() - start


with TemporaryDirectory() as folder:
    for name, count, as_text, size in [
        ("file.py", 50, "\n".join, "500 to 5,000 lines"),
        ("notebook.ipynb", 30, as_notebook, "30 to 300 cells"),
    ]:
        paths = Path(folder, f"short_{name}"), Path(folder, f"long_{name}")
        for path, times in zip(paths, (1, 10)):
            path.write_text(as_text(cells(times * count)))
        rounds = [[seconds(path) for path in paths] for _ in range(ROUNDS)]
        short, long = map(median, zip(*rounds))
        print(f"from {size}: {short:.2f} s and {long:.2f} s, {long / short:.1f}× as long")
