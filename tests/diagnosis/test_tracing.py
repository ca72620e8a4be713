"""The faulty line, the shapes of a crash, unfinished code, --fix and --pdb."""

import json

import numpy as np
import pytest

from mha_judge import check
from mha_judge.attention import forward
from mha_judge.attention.recipes import ORDINARY
from mha_judge.diagnosis.tracing.fingerprints import Fingerprints
from support import (
    ROOT,
    judged,
    marked_lines,
    mended,
    run,
    run_here,
    run_json,
    slipped,
    stem,
    write,
)

FILES = ROOT / "tests" / "submissions"
slow, torch = pytest.mark.slow, pytest.mark.torch


def unexplained(name):
    return FILES / "unexplained" / f"{name}.py"


@pytest.mark.parametrize(
    "arrange, is_scrambled",
    [
        (lambda Q: Q, False),
        (lambda Q: Q.T, False),
        (lambda Q: Q.reshape(5, 2, 3).transpose(1, 2, 0), False),
        (lambda Q: Q[:, 3:], False),
        (lambda Q: Q[2], False),
        (lambda Q: Q.reshape(2, 5, 3), True),
        (lambda Q: Q.reshape(5, 3, 2), True),
        (lambda Q: Q[:, 1:4], True),
        (lambda Q: Q[:, ::2], True),
        (lambda Q: Q[:3], True),
        (lambda Q: np.vstack(np.hsplit(Q, 2)), True),
        (lambda Q: np.tile(Q[0], (5, 1)), True),
    ],
)
def test_numbers_tell_what_they_are_and_whether_they_are_in_place(arrange, is_scrambled):
    table, Q = Fingerprints(ORDINARY), forward.project(ORDINARY)[0]
    reading = table.read(arrange(Q))
    assert [quantity.name for quantity in reading.quantities] == ["Q"]
    assert reading.is_scrambled == is_scrambled
    assert table.read(1.001 * arrange(Q)) is None


def test_the_report_points_at_the_expression_and_keeps_the_repair_unsaid():
    path, [line] = slipped("in_place", "K.transpose(0, 2, 1)", "K.T")
    before, report = path.read_bytes(), judged(path)
    lines = report.split("\n")
    at = lines.index(f"  attempt.py:{line}  S = Q @ K.T")
    assert lines[at - 1] == "  Right so far: Q, K, V (lines 12 to 16)"
    assert lines[at + 1] == " " * lines[at].index("K.T") + "^^^"
    said = report.diagnosis[0].message
    assert "`K.T` is (d_k, T, h) = (3, 5, 2); it should be (h, d_k, T) = (2, 3, 5)" in said
    assert "A change to this line alone passes every case. --fix shows it." in report
    assert "transpose" not in report and "About it" not in report
    assert report.as_json()["diagnosis"][0]["fix"] is None
    assert (report.diagnosis[0].stage, path.read_bytes()) == ("scores", before)


@pytest.mark.slow
def test_fix_gives_a_diff_and_json_whatever_cases_were_chosen():
    path = unexplained("sum_without_keepdims")
    [line], text = marked_lines(path), "        P = P / P.sum(axis=-1, keepdims=True)  # FAULT"
    status, report = run_json(path, "--fix", "--case", "sample/example", run=run_here)
    [finding] = report["diagnosis"]
    assert (status, finding["stage"], finding["line"]) == (1, "softmax", line)
    assert finding["fix"] == {"line": line, "end_line": line, "text": text}
    whole = judged(path, fix=True)
    assert whole.as_json()["diagnosis"] == report["diagnosis"] and f"  + {text}\n" in whole


@slow
@pytest.mark.parametrize(
    "name, stage, words",
    [
        ("dot_on_three_axes", "scores", "is (h, T, h, T) = (2, 5, 2, 5)"),
        ("float_head_width", "split", "`dk` is 3.0; it should be 3"),
        ("heads_joined_on_axis_0", "merge", "it should be (T, d_model) = (5, 6)"),
        ("transpose_0_1_does_nothing", "scores", "it should be (d_k, T) = (3, 5)"),
    ],
)
def test_a_crash_is_traced_to_its_cause(name, stage, words):
    report = judged(path := unexplained(name), fix=True)
    [finding] = report.diagnosis
    assert ({finding.line}, finding.stage) == (marked_lines(path), stage)
    assert words in finding.message and judged(mended(path, [finding])).accepted


@slow
@pytest.mark.parametrize(
    "style, old, new",
    [
        ("comprehensions", "matmul(X, W_K)", "matmul(X, W_Q)"),  # the helper is right
        ("comprehensions", "x - top", "x + top"),
        ("nested_loops", "head * d_k", "head + d_k"),
        ("nested_loops", "Q[i][c] * K[j][c]", "Q[i][c]"),
        ("einsum", "hij,jhc->ihc", "hji,jhc->ihc"),
        ("head_slices", "d_model // h", "d_model"),
        ("in_place", "K.reshape(T, h, dk).transpose(1, 0, 2)", "K.reshape(T, h, dk)"),
        ("function_qkv", "np.sqrt(head_dim)", "np.sqrt(d_k)"),  # a NameError
        (
            "stdin_program",
            "T, d, h = map(int, input()",
            "import sys; d, T, h = map(int, sys.stdin.readline()",
        ),
        ("stdin_program", "A @ V[:, cols]", "A @ K[:, cols]"),
        pytest.param("torch_module", ".contiguous()", "", marks=torch),
        pytest.param("torch_module", 'float("-inf")', "0.0", marks=torch),
        pytest.param("torch_module", "self.w_v(x)", "self.w_k(x)", marks=torch),
    ],
)
def test_a_slip_gets_its_line_and_a_true_repair(style, old, new):
    if style == "torch_module":
        pytest.importorskip("torch")
    path, [line] = slipped(style, old, new)
    few = {
        "case": ["example", "unit_a", "*_overflows", "form/*"]
    }  # a program starts afresh for each
    [finding] = check(path, fix=True, **few).diagnosis
    assert finding.line == line and finding.fix.line == line
    assert check(mended(path, [finding]), **few).accepted
    assert style != "torch_module" or "W_" not in finding.message


@slow
def test_two_mistakes_are_mended_in_turn():
    path, lines = slipped("in_place", "dk = d // h", "dk = d / h", "O += b_O", "O -= b_O")
    report = judged(path, fix=True)
    assert [finding.line for finding in report.diagnosis] == lines
    assert "With that mended" in report and judged(mended(path, report.diagnosis)).accepted


@slow
def test_one_mistake_on_three_lines_is_one_finding():
    old, new = ".reshape(T, h, dk).transpose(1, 0, 2)", ".reshape(h, T, dk)"
    path, lines = slipped("in_place", *[old, new] * 3)
    [finding] = judged(path, fix=True).diagnosis
    assert (finding.stage, finding.line, finding.fix.end_line) == ("split", lines[0], lines[2])
    assert judged(mended(path, [finding])).accepted


@slow
def test_parameters_in_another_order_are_blamed_and_not_the_body():
    path, [line] = slipped("in_place", "X, W_Q, b_Q, W_K, b_K,", "X, W_K, b_K, W_Q, b_Q,")
    [finding] = judged(path).diagnosis
    assert finding.line == line and finding.message.startswith("arguments come by position")


@slow
def test_without_a_repair_none_is_claimed():
    path, [line] = slipped("in_place", "H = S @ V", "H = np.tanh(np.sin(S @ V) + np.cos(V))")
    report = judged(path, fix=True)
    assert [(f.line, f.fix) for f in report.diagnosis] == [(line, None)] and "passes" not in report


@slow
def test_an_endless_loop_among_the_edits_costs_nothing():
    loop = "i = 0\n        while i < h:\n            S[i] /= dk\n            i += 1"
    path, [line] = slipped("in_place", "S /= np.sqrt(dk)", loop)
    [finding] = judged(path, fix=True).diagnosis
    assert (finding.line, finding.fix.text.strip()) == (line + 2, "S[i] /= np.sqrt(dk)")


@slow
def test_only_a_crash_that_needs_an_odd_case_is_shown_on_one():
    path, [line] = slipped("in_place", "H = S @ V", "H = (S @ V).squeeze()")
    report = judged(path)
    assert report.diagnosis[0].line == line and "h = 1" in report


def test_unfinished_code_is_told_how_far_it_is_right_and_what_it_printed():
    report = judged(unexplained("unfinished"))
    [finding] = report.diagnosis
    assert (finding.stage, finding.line) == ("softmax", None)
    assert "Q, K, V (lines 11 to 13); the scores (line 18)" in report
    assert "Next: turn each row of scores into weights" in report and "| (2, 5, 5)" in report


@slow
@pytest.mark.parametrize(
    "before, ending, stage, words",
    [
        ("Q = X @ W_Q\n", "pass", "projection", "To begin: compute Q"),
        ("Q = Q.reshape", "return", "split", "give each head"),
        ("S = Q @", "return Q.tolist()", "scores", "compute each head's scores"),
        ("S /= np", "raise NotImplementedError", "scores", "divide Q Kᵀ by √d_k"),
        ("H = S @ V", "return", "weighting", "multiply each head's weights"),
        ("H = H.transpose", "return", "merge", "side by side"),
        ("return O", "pass", "output", "ends here without `return`"),
    ],
)
def test_each_stopping_place_gets_its_next_step(before, ending, stage, words):
    text = (FILES / "styles" / "in_place.py").read_text("utf-8")
    [finding] = judged(write("attempt.py", text[: text.index(before)] + ending)).diagnosis
    assert finding.stage == stage and words in finding.message


@pytest.mark.parametrize("form", [[], pytest.param(["--form", "program"], marks=slow)])
def test_the_starter_is_told_where_to_begin(form):
    run_here("new", "attempt.py", *form)
    assert "To begin: compute Q" in check("attempt.py", group="sample")


@slow
@torch
def test_a_module_is_advised_in_its_own_terms():
    pytest.importorskip("torch")
    run_here("new", "attempt.py", "--form", "module")
    assert "To begin: compute Q = q_proj(X)," in check("attempt.py", group="sample")


@slow
def test_a_notebook_gets_its_cell_and_carets_allow_for_chinese():
    path, [line] = slipped("in_place", "S /= np.sqrt(dk)", "宽 = np.sqrt(dk); S *= 宽")
    cells = [
        ("markdown", "# 注意力"),
        ("code", "%pip install numpy"),
        ("code", path.read_text("utf-8")),
    ]
    notebook = {"cells": [{"cell_type": kind, "source": text} for kind, text in cells]}
    report = judged(write("attempt.ipynb", json.dumps(notebook)), fix=True)
    [finding] = report.as_json()["diagnosis"]
    assert (finding["cell"], finding["line"], finding["fix"]["line"]) == (3, line, line)
    shown, carets = next(p for p in zip(report.lines, report.lines[1:]) if "^" in p[1].text)
    assert shown.text.startswith(f"  attempt.ipynb, cell 3, line {line}  ")
    assert carets.text.index("^") == shown.text.index("S *=") + 1


@slow
def test_a_live_function_gets_a_line_of_this_file():
    def attention(Q, K, V):
        S = Q @ K.T / np.sqrt(len(K))
        E = np.exp(S - S.max(axis=1, keepdims=True))
        return E / E.sum(axis=1, keepdims=True) @ V

    report = judged(attention)
    assert report.diagnosis[0].line == attention.__code__.co_firstlineno + 1
    assert "fix=True shows it" in report


@slow
@pytest.mark.parametrize("path", sorted(FILES.glob("threshold/*.py")), ids=stem)
def test_no_trait_of_shape_is_claimed_for_a_fault_of_size(path):
    report = judged(path)
    assert report.verdict == "WA" and report.diagnosis
    assert not any("only when T" in hint.message for hint in report.diagnosis)


@slow
def test_pdb_opens_at_the_crash_and_at_a_breakpoint():
    words = ["--pdb", "--group", "sample"]
    done = run(unexplained("sum_without_keepdims"), *words, stdin="p P.shape\nq\n")
    assert done.returncode == 1 and "-> P = P / P.sum(axis=-1)" in done.stdout
    assert "(Pdb) (2, 5, 5)" in done.stdout
    path, _ = slipped("stdin_program", "dk = d // h", "dk = d // h; breakpoint()")
    done = run(path, *words, stdin="p T, dk\nc\n")
    assert done.returncode == 0 and "(Pdb) (5, 3)" in done.stdout
    path, _ = slipped("in_place", "dk = d // h", "dk = d // h; breakpoint()")
    assert "add --pdb" in run(path, "--group", "sample").stdout


def test_pdb_is_refused_without_python_or_a_terminal():
    for words in (["--json"], ["--run", "node main.js"], [write("main.cpp", "")]):
        done = run_here("--pdb", *words)
        assert done.returncode == 2 and "--pdb needs" in done.stderr
