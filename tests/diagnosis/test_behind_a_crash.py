"""A crash may hide a layer's right size, or that the code is causal. Its line is still named."""

import pytest

from mha_judge import check
from support import mended, write

pytestmark = pytest.mark.slow
FEW = {"group": ["sample", "form"], "case": "edge/odd_sizes"}

ONE_KEY_HEAD = """from torch import nn


class MultiQueryAttention(nn.Module):
    def __init__(self, d_model, heads):
        super().__init__()
        self.heads = heads
        self.width = d_model // heads
        self.to_q = nn.Linear(d_model, d_model)
        self.to_kv = nn.Linear(d_model, self.width * 2)
        self.to_out = nn.Linear(d_model, d_model)

    def forward(self, x):
        B, T, _ = x.shape
        q = self.to_q(x).view(B, T, self.heads, self.width).transpose(1, 2)
        k, v = self.to_kv(x)[:, None].chunk(2, dim=-1)
        weights = (q @ k.transpose(2, 3) / self.width**0.5).softmax(dim=-1)
        return self.to_out((weights @ v).transpose(1, 2).flatten(2))
"""


@pytest.mark.torch
@pytest.mark.parametrize(("dropped", "line"), [(" // heads", 8), (" * 2", 10)])
def test_a_size_that_gives_a_layer_the_wrong_shape(dropped, line):
    pytest.importorskip("torch")
    path = write("attempt.py", ONE_KEY_HEAD.replace(dropped, ""))
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert hint.line == line and check(mended(path, [hint]), **FEW).accepted


ROW_BY_ROW = """import numpy as np


def attend(q, keys, values):
    scores = keys @ q / np.sqrt(len(q))
    weights = np.exp(scores - scores.max())
    return weights / weights.sum() @ values


def attention(X, Wq, Wk, Wv, Wo, n_heads):
    Q, K, V = (np.split(X @ W, n_heads, axis=1) for W in (Wq, Wk, Wv))
    heads = []
    for q, k, v in zip(Q, K, V):
        heads.append([attend(q[t], k[: t + 1], v[: t + 1]) for t in range(len(X))])
    return np.concatenate(heads, axis=1) @ Wo
"""


def test_causal_code_with_no_triangle_is_not_blamed_for_hiding_the_future():
    path = write("attempt.py", ROW_BY_ROW.replace("(heads, axis=1)", "(heads, axis=0)"))
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert hint.line == 15 and check(mended(path, [hint]), **FEW).accepted


BY_HEAD = """import numpy as np


def one_head(q, k, v):
    scores = q @ k.T / np.sqrt(q.shape[1])
    return np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))


def attention(X, Wq, Wk, Wv, Wo, n_heads):
    Q, K, V = (np.split(X @ W, n_heads, axis=1) for W in (Wq, Wk, Wv))
    heads = [one_head(q, k, v) for q, k, v in zip(Q, K, V)]
    return np.concatenate(heads, axis=1) @ Wo
"""


def test_a_helper_that_ignores_a_parameter_is_blamed_before_its_caller():
    assert check(write("attempt.py", BY_HEAD), **FEW).diagnosis[0].line == 6
