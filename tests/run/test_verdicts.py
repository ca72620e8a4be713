"""Right files pass, wrong ones fail, and each fault is put into words."""

from pathlib import Path

import pytest

from mha_judge import check, kit
from mha_judge.attention.answer import Tolerance
from mha_judge.cases.reading import load_cases
from mha_judge.messages import Joined
from mha_judge.report.language import text
from mha_judge.run import running
from mha_judge.run.outcome import Limits, Submission
from mha_judge.run.supervisor import Runner
from mha_judge.run.verdicts import judge
from support import (
    REFERENCE,
    RIGHT,
    TEXTBOOK,
    WRONG,
    attempt,
    edited_textbook,
    run,
    run_json,
    stem,
    write,
)  # fmt: skip

SAMPLE = ("--group", "sample")
EXAMPLE = load_cases(kit.CASES, groups=["sample"])


def said(result):
    return text(Joined([result.outcome.message, result.outcome.warning, *result.notes]))


@pytest.fixture(scope="module")
def cases():
    return load_cases(kit.CASES)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """The results of a file, without a diagnosis. One worker serves them all, to save time."""
    path = write(tmp_path_factory.mktemp("judged") / "我的 attempt.txt", "")

    def results(file, cases=EXAMPLE, **tolerance):
        write(path, file.read_bytes())
        runner.switch(Submission(path))
        return judge(runner, cases, Tolerance(**tolerance))

    with Runner(path, Limits(seconds=60)) as runner:
        yield results


@pytest.mark.slow
def test_the_default_run_accepts_the_solution():
    status, report = run_json("--time-limit", 60)
    assert (status, report["verdict"], report["diagnosis"]) == (0, "AC", [])
    assert {case["verdict"] for case in report["cases"]} == {"AC"}
    assert (report["warnings"], report["not_run"]) == ([], 0)


@pytest.mark.slow
@pytest.mark.parametrize("body", ["pass", "O = np.round(O, 4).tolist()"])
def test_the_textbook_passes_every_case_even_when_rounded(judged, cases, body):
    assert {(r.verdict, said(r)) for r in judged(attempt(body), cases)} == {("AC", "")}


@pytest.mark.slow
@pytest.mark.parametrize("path", [REFERENCE, *RIGHT], ids=stem)
def test_right_files_fail_on_nothing_but_time_in_large(cases, path):
    with Runner(path, Limits()) as runner:
        failed = [r for r in judge(runner, cases, Tolerance()) if r.verdict != "AC"]
    assert [(r.case.group, r.verdict) for r in failed] in ([], [("large", "TLE")])


@pytest.mark.parametrize("path", WRONG, ids=stem)
def test_wrong_files_are_rejected(judged, cases, path):
    assert next(r.verdict for r in judged(path, cases) if r.verdict != "AC") in ("WA", "RE")


@pytest.mark.slow
def test_fail_fast_stops_at_the_first_failure():
    status, report = run_json(attempt("time.sleep(len(X) == 3)"), "-x", "--time-limit", 0.05,
                              "--case", "example", "--case", "single_*")  # fmt: skip
    assert [case["verdict"] for case in report["cases"]] == ["AC", "TLE"]
    assert (status, report["not_run"]) == (1, 2)


def test_a_bias_added_in_place_to_an_int_product_is_rejected(judged, cases):
    path = attempt("Q = np.array(X) @ np.array(rest[0])\nQ += np.array(rest[1])")
    assert "RE" in {r.verdict for r in judged(path, [c for c in cases if "int" in c.name])}


@pytest.mark.parametrize(
    "body, tolerance, verdict",
    [
        ("O[0][0] += 0.9e-4", {}, "AC"),
        ("O[0][0] += 1.1e-4", {}, "WA"),
        ("O[0][0] += 0.5", {"absolute": 0.6}, "AC"),
        ("O[0][0] *= 1.01", {"relative": 0.02}, "AC"),
        ("O[0][0] += 1e-7", {"absolute": 1e-9, "relative": 0}, "WA"),
        ("pass", {"absolute": 1e-9, "relative": 0}, "AC"),  # the stored answer has only 4 decimals
    ],
)
def test_the_tolerance(judged, body, tolerance, verdict):
    assert next(judged(attempt(body), **tolerance)).verdict == verdict


@pytest.mark.slow
def test_the_flags_set_the_tolerance():
    path = attempt("O[0][0] *= 1.01")
    assert run(path, *SAMPLE, "--atol", 0.6, "--rtol", 0).returncode == 0
    assert run(path, *SAMPLE, "--rtol", 0.02).returncode == 0


def test_every_cell_of_a_large_answer_is_checked(judged, cases):
    large = [case for case in cases if case.name == "large/ragged_sharp"]
    assert said(next(judged(attempt("O[900][7] += 9"), large))).startswith("O[900][7] is ")


@pytest.mark.parametrize(
    "body, words",
    [
        ("O[0][1] = 4.9281", "O[0][1] is 4.9281, expected 4.7768 (allowed error 0.0001"),
        ("O[1][2] = float('nan')", "O[1][2] is NaN"),
        ("O[1][2] = float('inf')", "O[1][2] is infinite"),
        ("O = None", "is `return` missing?"),
        ("O = O[0]", "a flat list of length 4"),
        ("O = O[:1]", "a 1 × 4 matrix; expected a 2 × 4"),
        ("O = [O]", "a 1 × 2 × 4 array"),
        ("O = (O, O)", "return O alone"),
        ("O[1].pop()", "row 1 is a flat list of length 3"),
        ("O[0][0] = '3.0'", "holds a str"),
        ("O[0][0] = type('Liar', (), {'__eq__': lambda *_: True})()", "holds a Liar"),
    ],
)
def test_a_wrong_result_is_put_into_words(judged, body, words):
    [result] = judged(attempt(body))
    assert result.verdict == "WA" and words in said(result)


def test_a_right_array_is_accepted_with_a_warning():
    report = check(attempt("O = np.array(O)"), group="sample")
    assert report.accepted and "add .tolist()" in report


@pytest.mark.parametrize(
    "old, new, advice",
    [
        ("class Solution:", "class Solution:\n    rows = List[float]",
         "Add `from typing import List`"),
        ("def multi_head_attention", "def multihead_attention", "rename multihead_attention"),
        ("class Solution", "class Attention", "rename Attention to Solution"),
        ("self, X", "X", "the method cannot be called"),
        ("d_k = d_model // h", "d_k = （d_model // h）", "plain ASCII"),
        ("import math", "import math, no_such_module", "Install it"),
        ("import math", "import math\nraise SystemExit", "do not call exit()"),
    ],
)  # fmt: skip
def test_a_file_that_does_not_load_says_what_to_do(old, new, advice):
    _, outcome = running.load(Submission(edited_textbook(old, new)))
    assert outcome.verdict == "CE" and advice in text(outcome.message)


@pytest.mark.parametrize(
    "top", ["input()", pytest.param("sys.stdin.read()[0]", marks=pytest.mark.slow)]
)
def test_a_class_that_reads_standard_input_is_told_that_there_is_none(top):
    report = check(attempt(top=top), group="sample")
    assert "There is no standard input" in report and report.splitlines()[-1].startswith("CE")


def test_a_crash_on_reordered_parameters_says_so(judged):
    [result] = judged(edited_textbook("h, W_O, b_O", "W_O, b_O, h"))
    assert "put the parameters in this order" in said(result)


def test_a_crash_shows_the_users_own_frames_alone(judged):
    message = said(next(judged(attempt("np.linalg.inv(np.zeros((2, 2)))"))))
    assert message.count('File "') == 1 and "attempt.txt" in message and "Singular" in message


def test_a_file_saved_on_windows_loads(judged):
    source = "# 多头注意力\n" + TEXTBOOK.read_text("utf-8")
    path = write("attempt.py", source.replace("\n", "\r\n").encode("utf-8-sig"))
    assert next(judged(path)).verdict == "AC"
    assert "Save the file as UTF-8" in said(next(judged(write(path, source.encode("utf-16")))))


def test_stray_modules_beside_the_submission_hide_nothing():
    write("numpy.py", "raise RuntimeError")
    write("helper.py", "ZERO = 0")
    assert check(attempt("O[0][0] += ZERO", top="from helper import ZERO"), group="sample").accepted
    assert not Path("__pycache__").exists()
