"""What a report picks out of its results."""

from forms import ARRAYS, few_cases, text
from mha_judge import check
from support import attempt, judged, write


def test_the_smallest_failing_case_is_shown_and_rerun():
    report = judged(attempt("raise MemoryError"), few_cases())
    assert "Smallest failing case: edge/one_by_one" in report
    assert "--case edge/one_by_one" in report


def test_fail_fast_counts_the_cases_that_it_leaves_out():
    report = judged(attempt("raise MemoryError"), few_cases(), fail_fast=True)
    assert (len(report.cases), report.not_run) == (1, len(few_cases()) - 1)


def test_a_warning_that_every_case_gives_is_said_once():
    report = judged(attempt("O = np.array(O)"), few_cases())
    assert [".tolist()" in warning for warning in report.warnings] == [True]


def test_a_parameter_whose_cases_were_not_chosen_is_listed_as_untested():
    report = check(write("attempt.py", text(ARRAYS)), group="sample")
    assert report.accepted and report.untested == ["mask"] and report.endswith("not tested: mask")


def test_a_crash_outranks_a_missing_feature():
    report = check(attempt("1 / 0"), group="sample", require="mask")
    assert report.verdict == "RE" and "and does not: mask" in report


def test_the_rerun_line_keeps_every_case_where_the_fault_needs_an_earlier_call():
    file = attempt("O = SEEN.setdefault('answer', O)", top="SEEN = {}")
    report = judged(file, few_cases())
    [rerun] = [line for line in report.splitlines() if line.startswith("Rerun:")]
    assert report.diagnosis[0].stage == "state" and "--case" not in rerun
