"""Whole mistakes in caches, rotations, windows and dropout: each gets its own line."""

import pytest
from test_places import FEW, written

from forms import Judged
from mha_judge import check
from support import mended, write

pytestmark = [pytest.mark.slow, pytest.mark.torch]
ROTATED_EARLY = "        k = rotate(k, cos, sin)\n => "
CUT = "present = (k, v) => present = (k[{0}], v[{0}])"
IN_A_WINDOW = [
    "num_kv_heads): => num_kv_heads, window):\n        self.window = window",
    "super().__init__()\n => pass\n",
    "self.window = window => super().__init__(); self.window = window",
    "past = 0 if past_kv is None else past_kv[0].size(2) => past = 0",
    "        q = rotate(q, cos, sin)\n        k = rotate(k, cos, sin)\n => ",
    "        positions = torch.arange(past, past + T)\n => ",
    "        cos, sin = tables(positions, self.head_dim)\n => ",
    "future = torch.ones(T, past + T, dtype=torch.bool).triu(past + 1) => "
    "gap = torch.arange(k.size(2))[-T:, None] - torch.arange(k.size(2))",
    "masked_fill(future, => masked_fill((gap < 0) | (gap >= self.window),",
]
MENDED = {
    "positions that start again in both": (
        "llama",
        "positions = torch.arange(past, past + T)\n        cos, sin = tables(positions, "
        "self.head_dim) => cos, sin = tables(torch.arange(T), self.head_dim)  # FAULT",
    ),
    "keys made from the queries": ("llama", "rotate(k, cos, sin) => rotate(q, cos, sin)  # FAULT"),
    "keys that stop at the cache's end": (
        "llama",
        "torch.ones(T, past + T, dtype=torch.bool).triu(past + 1) => "
        "torch.arange(past) > positions[:, None]  # FAULT",
    ),
    "the other triangle's indices": (
        "helpers",
        "mask=None => causal=False",
        "if mask is not None:\n        scores = np.where(mask, scores, -1e9) => "
        "bias = np.zeros(scores.shape[2:])\n    if causal:\n"
        "        bias[np.tril_indices(len(bias), -1)] = -np.inf  # FAULT",
        "softmax(scores) => softmax(scores + bias)",
    ),
    "exponents that are not divided": ("llama", "2) / width) => 2))  # FAULT"),
    "a scale that is nothing like it": (
        "gpt",
        "self.n_head = n_head => self.n_head, head_dim = n_head, n_embd // n_head\n"
        "        self.scale = -0.5**head_dim  # FAULT",
        "(1.0 / math.sqrt(k.size(-1))) => self.scale",
    ),
    "a decoder that crashes at once": (
        "llama",
        "class Attention => class DecoderAttention",
        "self.q_proj(x).view(B, T, -1, self.head_dim).transpose(1, 2) => "
        "self.q_proj(x).view(T, T, -1, self.head_dim).transpose(1, 2)  # FAULT",
    ),
    "a step that a helper lacks": ("helpers", "x.transpose(0, 2, 1, 3)\n\n => x  # FAULT\n\n"),
    "values turned, in float32": (
        "llama",
        "x.chunk(2, dim=-1) => x.float().chunk(2, dim=-1)",
        "        if past_kv is not =>         v = rotate(v, cos, sin)  # FAULT\n"
        "        if past_kv is not",
    ),
    "tokens before the batch": ("folded", "reshape(B, T, -1)) => reshape(T, B, -1))  # FAULT"),
    "a mask that is thrown away": (
        "folded",
        "scores = scores.masked_fill(hidden.unsqueeze(1), -1e9) => "
        "scores.masked_fill(hidden.unsqueeze(1), -1e9)  # FAULT",
    ),
    "a tiny number for a large one": (
        "folded",
        "masked_fill(hidden.unsqueeze(1), -1e9) => add(hidden.unsqueeze(1) * 1e-9)  # FAULT",
    ),
    "a test of the wrong name": (
        "folded",
        "if key_padding_mask is not None: => if key is not None:  # FAULT",
    ),
    "a test of an input, which is always there": (
        "folded",
        "if key_padding_mask is not None: => if value is not None:  # FAULT",
    ),
    "halves that are swapped with no sign": (
        "llama",
        "[-second, first], dim=-1) * sin => [second, first], dim=-1) * sin  # FAULT",
    ),
    "a sum for the maximum, which only a mask shows": (
        "helpers",
        "np.max(x, axis=-1, keepdims=True) => np.sum(x, axis=-1, keepdims=True)  # FAULT",
    ),
    "a scale that is set and never used": (
        "llama",
        "self.n_rep = => self.scale = self.head_dim**-0.5\n        self.n_rep =",
        " / self.head_dim**0.5 =>   # FAULT",
    ),
    "the queries' layer for the output's": (
        "llama",
        "self.o_proj(out), present => self.q_proj(out), present  # FAULT",
    ),
    "a line that does nothing": (
        "gpt",
        "y = y.transpose(1, 2) => y = y  # FAULT\n        y = y",
    ),
    "a layer's step too many": (
        "llama",
        "self.n_rep = => self.squash = nn.Softsign(); self.n_rep =",
        "present = (k, v) => v = self.squash(v)  # FAULT\n        present = (k, v)",
    ),
    "a triangle that ignores two lengths": (
        "llama",
        "future = torch.ones(T, past + T, dtype=torch.bool).triu(past + 1) => "
        "q_len, kv_len = q.size(2), k.size(2)\n"
        "        future = ~torch.ones(q_len, kv_len, dtype=torch.bool).tril()  # FAULT",
    ),
    "a helper that lacks its transpose, in a decoder": (
        "gpt",
        "    def forward =>     def split(self, x):\n"
        "        return x.unflatten(2, (self.n_head, -1))  # FAULT\n\n    def forward",
        *(
            f"{x}.view(B, T, self.n_head, C // self.n_head).transpose(1, 2) => self.split({x})"
            for x in "qkv"
        ),
    ),
    "a result that holds only the weights": (
        "gpt",
        "        att = self.attn_drop(torch.softmax(att, dim=-1))\n => ",
        "y = att @ v => attended = torch.softmax(att, dim=-1)  # FAULT",
        "y.transpose(1, 2) => attended.transpose(1, 2)",
        "self.attn_drop = nn.Dropout(dropout) => pass",
        ", dropout=0.1 => ",
    ),
    "scores that hold only the queries": (
        "llama",
        "q @ k.transpose(2, 3) / self.head_dim**0.5 => q / self.head_dim**0.5  # FAULT",
    ),
    "values handed on as the keys": (
        "llama",
        "present = (k, v) => present = (v[:, :, :], v[:, :, :])  # FAULT",
    ),
    "a cache that is joined after the new tokens": (
        "llama",
        *IN_A_WINDOW,
        "[past_kv[0], k], dim=2) => [k, past_kv[0]], dim=2)  # FAULT",
        "[past_kv[1], v], dim=2) => [v, past_kv[1]], dim=2)",
    ),
    "values that turn in place of the keys": (
        "llama",
        "k = rotate(k, cos, sin) => v = rotate(v, cos, sin)  # FAULT",
    ),
    "a triangle that starts at the first key, with no length named": (
        "llama",
        *IN_A_WINDOW[3:7],
        "        past = 0\n => ",
        "B, T, _ = x.shape => shape = *x.shape[:2], -1",
        "view(B, T, -1, => view(*shape,",
        "reshape(B, T, -1) => reshape(shape)",
        "future = torch.ones(T, past + T, dtype=torch.bool).triu(past + 1) => "
        "future = ~torch.ones(q.size(2), k.size(2), dtype=torch.bool).tril()  # FAULT",
    ),
    "two calls that are not told the offset": (
        "llama",
        "def rotate(x, cos, sin): => def rotate(x, start=0):\n"
        "    cos, sin = tables(torch.arange(start, start + x.size(2)), x.size(3))",
        "        positions = torch.arange(past, past + T)\n"
        "        cos, sin = tables(positions, self.head_dim)\n => ",
        "q = rotate(q, cos, sin)\n        k = rotate(k, cos, sin) => "
        "q, k = rotate(q), rotate(k)  # FAULT",
    ),
    "two ends of a window that never meet": (
        "windowed",
        "(distance >= 0) & (distance < window_size) => "
        "~((distance < 0) & (distance >= window_size))  # FAULT",
    ),
    "a window that hides nothing": (
        "windowed",
        "(distance >= 0) & (distance < window_size) => "
        "(distance >= 0) | (distance < window_size)  # FAULT",
    ),
}


@pytest.mark.parametrize("row", MENDED.values(), ids=MENDED)
def test_the_line_is_named_and_mended(row):
    path, marked = written("right", *row)
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert [hint.line] == marked
    assert check(mended(path, [hint]), **FEW).accepted


def test_positions_that_count_the_heads_are_named():
    path, marked = written(
        "right",
        "llama",
        "    first, second = =>     n = x.size(1)  # FAULT\n"
        "    cos, sin = (M[:, None] for M in tables(torch.arange(n), x.size(-1)))\n"
        "    first, second =",
    )
    hint = check(path, **FEW).diagnosis[0]
    assert [hint.line] == marked and "number of heads" in hint.message


def test_a_call_that_is_not_told_the_position_is_named():
    path, marked = written(
        "right",
        "llama",
        "def rotate(x, cos, sin): => def rotate(x):\n"
        "    cos, sin = tables(torch.arange(x.size(2)), x.size(3))",
        "        positions = torch.arange(past, past + T)\n => ",
        "        cos, sin = tables(positions, self.head_dim)\n => ",
        "rotate(q, cos, sin) => rotate(q)  # FAULT",
        "rotate(k, cos, sin) => rotate(k)",
    )
    report = check(path, **FEW)
    assert [report.diagnosis[0].line] == marked and "counts from 0" in report.diagnosis[0].message
    assert {f.name for f in report.features if f.verdict != "AC"} == {"cache"}


def test_a_mask_that_is_only_tested_for_none_is_named_in_its_branch():
    path, marked = written("right", "helpers", "np.where(mask, scores, -1e9) => -scores  # FAULT")
    hint = check(path, **FEW).diagnosis[0]
    assert [hint.line] == marked and "does not use it" in hint.message


@pytest.mark.parametrize("scores", ["q", "q / self.head_dim**0.5"])
def test_scores_that_no_edit_mends_are_named_where_they_are_made(scores):
    path, marked = written(
        "right",
        "llama",
        "        k = k.repeat_interleave(self.n_rep, dim=1)\n => ",
        f"q @ k.transpose(2, 3) / self.head_dim**0.5 => {scores}  # FAULT",
    )
    assert [check(path, **FEW).diagnosis[0].line] == marked


def test_a_missing_softmax_goes_before_the_dropout():
    path, _ = written(
        "right",
        "llama",
        "out = scores.softmax(dim=-1) @ v => scores = self.dropout(scores)\n"
        "        out = scores @ v",
        "self.n_rep = => self.dropout = nn.Dropout(0.1); self.n_rep =",
    )
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert check(mended(path, [hint]), **FEW).accepted


def test_a_rotation_that_crashes_within_is_not_mended_by_dropping_its_calls():
    path, _ = written("right", "llama", "x.chunk(2, dim=-1) => x.halves()")
    hints = check(path, fix=True, **FEW).diagnosis
    assert hints and not any(hint.fix and "rotate(" in hint.fix.old for hint in hints)


def test_a_method_that_is_never_called_is_named():
    path, marked = written("right", "llama", "dim=-1) * sin => dim=-1).mul(sin).flatten  # FAULT")
    source = path.read_text().replace("return x * cos + torch", "return torch")
    hint = check(write("attempt.py", source), **FEW).diagnosis[0]
    assert [hint.line] == marked


@pytest.mark.parametrize("typed", ["rates.dtype", "like"])  # the tokens lend only their type
def test_keys_that_are_turned_again_are_named(typed):
    path, marked = written(
        "right",
        "llama",
        ROTATED_EARLY,
        "present = (k, v)\n        k = k.repeat => "
        "k = rotate(k, *tables(torch.arange(past + T), self.head_dim))  # FAULT\n"
        "        present = (k, v); keys = k.repeat",
        "q @ k.transpose => q @ keys.transpose",
        "tables(positions, => tables(x, positions,",
        "def tables(x, => def tables(like,",
        "*tables( => *tables(x, ",
        f"positions.to(rates.dtype) => positions.to({typed})",
    )
    hint = check(path, **FEW).diagnosis[0]
    assert [hint.line] == marked and "from the cache again" in hint.message


@pytest.mark.parametrize(
    ("cut", "verdicts"), [(":, :, -self.window :", ["AC"]), (":, -self.window :", ["WA", "RE"])]
)
def test_a_cache_that_is_cut_along_its_heads_is_wrong(cut, verdicts):
    path, _ = written("right", "llama", *IN_A_WINDOW, CUT.format(cut))
    assert Judged(path.read_text("utf-8")).verdict in verdicts


def test_dropout_on_hidden_scores_is_named():
    path, marked = written(
        "right",
        "llama",
        "out = scores => scores = self.dropout(scores)  # FAULT\n        out = scores",
        "num_kv_heads): => num_kv_heads, dropout=0.1):",
        "self.n_rep = => self.dropout = nn.Dropout(dropout); self.n_rep =",
    )
    [hint] = check(path, **FEW).diagnosis
    assert [hint.line] == marked and "after the softmax" in hint.message


def test_no_repair_gives_other_numbers_to_a_gain_of_the_wrong_size():
    path, _ = written(
        "right",
        "llama",
        "self.n_rep = => self.gain = nn.Parameter(torch.ones(hidden_size))\n        self.n_rep =",
        "        past = 0 =>         size = q.pow(2).mean(-1, keepdim=True)\n"
        "        q = q * size.rsqrt() * self.gain\n        past = 0",
    )
    fixes = [hint.fix.text for hint in check(path, fix=True, **FEW).diagnosis if hint.fix]
    assert fixes and all("torch.ones(self.head_dim)" in text for text in fixes)


def test_the_models_width_within_a_head_is_mended_by_one_change():
    path, marked = written("right", "gpt", "(1.0 / math.sqrt(k.size(-1))) => C**-0.5  # FAULT")
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert [hint.line] == marked and hint.fix.text.count("**") == 1


def test_a_second_mistake_on_a_line_quotes_the_line_as_it_was_written():
    slips = "scores.softmax(dim=-1) @ v => scores.softmax(dim=-2) @ k"
    path, _ = written("right", "llama", slips)
    report = check(path, verbose=True, **FEW)
    quoted = [line.split("  ", 2)[2] for line in str(report).split("\n") if "attempt.py:" in line]
    assert quoted and all(line.strip() in path.read_text() for line in quoted)


def test_a_rotation_that_crashes_is_not_mended_by_dropping_it():
    path, _ = written("right", "llama", "positions, self.head_dim => positions, x.size(-1)")
    hints = check(path, fix=True, **FEW).diagnosis
    assert hints and not any(hint.fix and "rotate" in hint.fix.old for hint in hints)
