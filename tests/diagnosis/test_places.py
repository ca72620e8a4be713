"""A fault in a mask, a table or a cache is placed where the value is made, not where it is used."""

import re

import pytest

from forms import CROSS, WEIGHTS, Judged, text
from mha_judge import check
from support import ROOT, mended, run_here, write

pytestmark = pytest.mark.slow
FILES = ROOT / "tests" / "benchmarks"
FEW = {"group": ["sample", "form"], "case": "edge/odd_sizes"}


def with_torch(*row):
    return pytest.param(*row, marks=pytest.mark.torch)


def written(folder, name, *changes):
    source = (FILES / folder / f"{name}.py").read_text("utf-8")
    if "import torch" in source:
        pytest.importorskip("torch")
    for old, new in (change.split(" => ") for change in changes):
        assert old in source
        source = source.replace(old, new)
    marked = [n for n, line in enumerate(source.split("\n"), 1) if "# FAULT" in line]
    return write("attempt.py", re.sub(" *# FAULT", "", source).replace("4096", "256")), marked


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("cached_triangle_without_an_offset", "a cache only saves work"),
        ("cached_only_new_keys_kept", "a cache only saves work"),
        with_torch("llama_positions_start_again", "a cache only saves work"),
        with_torch("llama_table_in_the_other_pairing", "turn alike"),
        with_torch("folded_mask_repeated_in_the_other_order", "a hidden key"),
        with_torch("gpt_future_kept_and_past_hidden", "must not see it"),
        with_torch("windowed_window_looks_ahead", "must not see it"),
    ],
)
def test_the_line_that_spoils_a_value_is_named(name, why):
    path, marked = written("wrong", name)
    [hint] = check(path, **FEW).diagnosis
    assert [hint.line] == marked and why in hint.message


@pytest.mark.torch
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (["q, cos, sin)\n        k = rotate(k, cos, sin) => q, cos, sin)  # FAULT"], "`k` needs"),
        (
            [
                "        present = (k, v)\n => ",
                "        if past_kv is not => "
                "        present = (k, v)  # FAULT\n        if past_kv is not",
            ],
            "comes too early",
        ),
    ],
)
def test_a_missing_or_misplaced_line_is_one_mistake(changes, words):
    path, marked = written("right", "llama", *changes)
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert [hint.line] == marked and words in hint.message
    assert check(mended(path, [hint]), **FEW).accepted


def test_where_two_lines_could_each_mend_it_both_are_named():
    changes = "dtype=bool), k=total - T) => dtype=bool), k=total - T) == 0"
    path, _ = written("right", "cached", changes)
    [hint] = check(path, causal=True, **FEW).diagnosis
    assert {hint.line, int(re.search(r"line (\d+) would mend", hint.message)[1])} == {16, 17}


def test_a_fault_next_door_gets_its_file_and_line():
    helper = """import numpy as np
def attend(q, k, v):
    scores = q @ k.T / np.sqrt(q.shape[1])
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=0, keepdims=True) @ v
"""
    layer = """import numpy as np
from steps import attend
def multi_head_attention(Q, K, V, n_heads):
    return np.hstack(list(map(attend, *(np.hsplit(M, n_heads) for M in (Q, K, V)))))
"""
    write("steps.py", helper)
    [hint] = check(write("layer.py", layer), fix=True, **FEW).diagnosis
    assert (hint.file, hint.line, hint.fix) == ("steps.py", 5, None)


@pytest.mark.torch
def test_a_misspelt_method_is_mended_and_its_report_fits_a_terminal():
    path = write("attempt.py", text(CROSS, "K.transpose(2, 3) => K.tranpose(2, 3)"))
    lines = run_here(path, "--fix", "--group", "sample").stdout.splitlines()
    assert len(lines) <= 23 and any("+" in line and "K.transpose(2, 3)" in line for line in lines)


@pytest.mark.torch
def test_a_repair_leaves_dropout_on_in_training():
    fused = (
        "P = self.drop(torch.softmax(S, dim=-1)) => "
        "P = nn.functional.dropout(torch.softmax(S, dim=-1), self.drop.p)"
    )
    path = write("attempt.py", text(CROSS, fused))
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert "self.drop.p, training=self.training" in hint.fix.text


def test_weights_for_each_head_do_not_excuse_a_split_without_a_transpose():
    source = """import numpy as np
def multi_head_attention(x, w_q, w_k, w_v, num_heads):
    B, T, d = x.shape
    q, k, v = ((x @ w).reshape(B, num_heads, T, -1) for w in (w_q, w_k, w_v))
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    weights = np.exp(scores - scores.max(3, keepdims=True))
    return (weights / weights.sum(3, keepdims=True) @ v).swapaxes(1, 2).reshape(B, T, d)
"""
    report = check(write("attempt.py", source), **FEW)
    assert (report.verdict, report.diagnosis[0].stage) == ("WA", "split")


@pytest.mark.torch
def test_a_crash_ahead_of_a_causal_mask_is_the_only_mistake():
    changes = (
        "(self, x): => (self, x, mask=None):",
        "v.view(B, T, self.n_head, => v.view(B, self.n_head, T,",
        "        att = self.attn_drop( => "
        "        att = att if mask is None else att.masked_fill(mask, -1e9)\n"
        "        att = self.attn_drop(",
    )
    path, _ = written("right", "gpt", *changes)
    [hint] = check(path, fix=True, **FEW).diagnosis
    assert hint.line == 22 and check(mended(path, [hint]), **FEW).accepted


def test_a_sine_that_is_no_rotation_is_not_measured_as_one():
    source = text(WEIGHTS, "(P @ V) => np.tanh(np.sin(P @ V) + np.cos(V))")
    assert "RoPE" not in Judged(source).summary


@pytest.mark.torch
@pytest.mark.parametrize(
    ("change", "line"),
    [
        ("self.o_proj(out) => self.o_proj(scores)", 49),
        ("k.transpose(2, 3) => k.transpose(1, 2)", 44),
        ("q = rotate(q, cos, sin) => q = rotate(q, cos)", 36),
        ("out.transpose(1, 2).reshape(B, T, -1) => out.transpose(1, 2)", 49),
    ],
)
def test_a_crash_is_not_blamed_on_a_rotation_that_it_kept_from_being_measured(change, line):
    report = check(written("right", "llama", change)[0], **FEW)
    [hint] = report.diagnosis
    assert report.verdict == "RE"
    assert hint.line == line or (hint.line is None and f"line {line} crashes" in hint.message)


@pytest.mark.torch
def test_nan_does_not_keep_a_layer_with_a_rotation_from_its_verdict():
    changes = "triu(past + 1) => triu(past)", "rotate => rope"
    report = check(written("right", "llama", *changes)[0], **FEW)
    assert report.verdict == "WA" and report.diagnosis[0].line in (45, None)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "changes", "line"),
    [
        (
            "gpt",
            [
                "self.seen[:T, :T] == 0 => future",
                "x.size() => x.size()\n        future = torch.ones(T, T).tril(-1).bool()",
            ],
            19,
        ),
        (
            "llama",
            [
                "k = rotate => k = new_k = rotate",
                "v = self.v_proj => v = new_v = self.v_proj",
                "present = (k, v) => present = (new_k, new_v)",
            ],
            41,
        ),
    ],
)
def test_a_mistake_of_two_tokens_is_placed_on_its_line(name, changes, line):
    [hint] = check(written("right", name, *changes)[0], causal=True, **FEW).diagnosis
    assert hint.line == line


@pytest.mark.parametrize("name", ["helpers_mask_multiplied", "cached_triangle_without_an_offset"])
def test_a_report_with_a_grid_fits_a_terminal(name):
    path, _ = written("wrong", name)
    report = run_here(path, "--group=sample", "--group=form").stdout
    assert "Seen | expected" in report and len(report.splitlines()) <= 24
