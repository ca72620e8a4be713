"""Slips that another line could make up for, or that hide how the code is meant to be called."""

import pytest

from forms import ARRAYS, CROSS, FUSED, WEIGHTS, table, text
from mha_judge import check
from support import mended, write

pytestmark = pytest.mark.slow
DECODER = "module_decoder"
FEW = {"group": ["sample", "form"], "case": "edge/odd_sizes"}
ALL_COLUMNS = (
    "cos, sin, (front, back) = angles.cos(), angles.sin(), x.chunk(2, dim=-1) => "
    "angles = torch.cat([angles, angles], -1)",
    "torch.cat([front * cos - back * sin, front * sin + back * cos], dim=-1) => "
    "x * angles.cos() + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * angles.sin()",
)
NO_OFFSET = (
    "torch.arange(start, start + T) => start",
    "seen = 0 if past_kv is None else past_kv[0].shape[2] => start = torch.arange(T)",
    "rotate(q, seen), rotate(k, seen) => rotate(q, start), rotate(k, start)",
    "T, seen + T, dtype=torch.bool).triu(seen + => T, k.size(2)).bool().triu(k.size(2) - T +",
)
IN_ONE_LINE = "self.split(x @ self.Wq + self.bq) => (x @ self.Wq).reshape(self.h)"
SLIPS = [  # a right file, its changes, and words on the faulty line
    (DECODER, ALL_COLUMNS, "torch.cat([angles"),
    (DECODER, ["front * sin + back * cos => front * sin + back"], "sin + back"),
    (DECODER, [".triu(seen + 1) => .triu(seen + T + 1)"], "seen + T + 1"),
    (DECODER, ["start, start + T => start, T + T"], "T + T"),
    (DECODER, NO_OFFSET, "start = torch.arange"),
    (FUSED, ["3 * config.n_embd => 2 * config.n_embd"], "2 * config"),
    (FUSED, ["self.qkv(x) => self.n_head(x)"], "self.n_head(x)"),
    (CROSS, ["K.transpose(2, 3) => K"], "S = Q @ K"),
    (WEIGHTS, ["if causal: => if n_heads:"], "if n_heads"),
]


@pytest.mark.parametrize(("name", "changes", "words"), table(SLIPS))
def test_the_slips_own_line_is_named_and_mended(name, changes, words):
    path = write("attempt.py", source := text(name, *changes))
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert hint.line == source[: source.index(words)].count("\n") + 1
    assert check(mended(path, [hint]), **FEW).accepted


def test_a_crash_on_the_line_of_the_first_product_is_judged():
    source = text(ARRAYS, IN_ONE_LINE, "mask=None => mask=None, cache=None")
    assert check(write("attempt.py", source), **FEW).verdict == "RE"


@pytest.mark.torch
def test_wrong_code_is_called_with_its_batch_where_it_reads_it():
    source = text(DECODER, "self.d_k).transpose(1, 2) => self.d_k).transpose(0, 2)")
    report = check(write("attempt.py", source), **FEW)
    assert "(T, B" not in str(report) and report.diagnosis[0].line == 24


@pytest.mark.torch
def test_one_key_head_is_not_taken_for_a_layer_of_its_own_where_two_heads_would_allow_that():
    changes = [
        "self.qkv = nn.Linear(config.n_embd, 3 * config.n_embd, bias=False) => "
        "self.d_k = config.n_embd // config.n_head\n"
        "        self.q = nn.Linear(config.n_embd, config.n_embd)\n"
        "        self.kv = nn.Linear(config.n_embd, 2 * self.d_k)",
        "Q, K, V = self.qkv(x) => K, V = self.kv(x)[:, None].chunk(2, -1)\n        Q = self.q(x)",
        "2).chunk(3, dim=-1) => 2)",
        "softmax(dim=-1) => softmax(dim=-2)",
    ]
    report = check(write("attempt.py", text(FUSED, *changes)), **FEW)
    assert report.verdict == "WA" and "one key head" in str(report)
