"""reference_naive.py against a 60-digit oracle. This file also runs on Python 3.8."""

import ast
import random

import mpmath
import pytest

import reference_naive
from support import EXAMPLE, REFERENCE


def oracle(X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
    """The statement's formula. mpmath cannot overflow, so no maximum is subtracted."""
    T, d = len(X), len(X[0])
    d_k = d // h

    def layer(M, W, b):
        return M * mpmath.matrix(W) + mpmath.matrix([b] * T)

    with mpmath.workdps(60):
        Q, K, V = (layer(mpmath.matrix(X), *Wb) for Wb in [(W_Q, b_Q), (W_K, b_K), (W_V, b_V)])
        H = mpmath.zeros(T, d)
        for start in range(0, d, d_k):
            head = slice(start, start + d_k)
            E = (Q[:, head] * K[:, head].T / mpmath.sqrt(d_k)).apply(mpmath.exp)
            H[:, head] = mpmath.diag([1 / sum(E[t, :]) for t in range(T)]) * E * V[:, head]
        return [[float(cell) for cell in row] for row in layer(H, W_O, b_O).tolist()]


@pytest.mark.parametrize("x_max, w_max", [(0.01, 0.5), (1, 1), (5, 1), (30, 2), (1000, 10)])
@pytest.mark.parametrize("T, d, h", [(1, 1, 1), (3, 4, 2), (5, 6, 6), (4, 5, 1), (7, 9, 3)])
def test_it_agrees_with_the_oracle(T, d, h, x_max, w_max):
    draw = random.Random(T * d).uniform

    def matrix(rows, size):
        return [[draw(-size, size) for _ in range(d)] for _ in range(rows)]

    arguments = {"X": matrix(T, x_max), "h": h}
    for name in "QKVO":
        arguments.update({f"W_{name}": matrix(d, w_max), f"b_{name}": matrix(1, 5)[0]})
    got = reference_naive.Solution().multi_head_attention(**arguments)
    assert got == [pytest.approx(row, rel=1e-10, abs=1e-10) for row in oracle(**arguments)]


def test_it_gives_the_published_answer():
    got = reference_naive.Solution().multi_head_attention(**EXAMPLE["input"])
    assert [[round(cell, 4) for cell in row] for row in got] == EXAMPLE["expected"]


def test_it_imports_math_alone():
    nodes = ast.walk(ast.parse(REFERENCE.read_text("utf-8")))
    imports = [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]
    assert [alias.name for node in imports for alias in node.names] == ["math"]
