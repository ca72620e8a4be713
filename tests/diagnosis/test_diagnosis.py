"""Whole mistakes get their stage, their line and a true repair. The labels are model-labelled."""

from functools import cache
from unittest.mock import patch

import pytest

from mha_judge.attention.answer import DEFAULT_TOLERANCE
from mha_judge.attention.recipes import ORDINARY
from mha_judge.calling.form import Form
from mha_judge.diagnosis.diagnose import diagnose
from mha_judge.diagnosis.experiments import Experiments
from mha_judge.diagnosis.outputs import known, patterns, probes
from mha_judge.diagnosis.outputs.near_miss import near_miss
from mha_judge.diagnosis.repair.mending import Mending
from mha_judge.report.findings import hint_of
from mha_judge.run.outcome import Limits, Submission
from mha_judge.run.supervisor import Runner
from mha_judge.run.verdicts import judge
from support import (
    RIGHT,
    WRONG,
    attempt,
    edited_textbook,
    judged,
    marked_lines,
    mended,
    small_cases,
    stem,
    write,
    wrong,
)

LIMITS = Limits(seconds=60)
AT_FAULT = {
    "projection": "bias_q_dropped matmul_assumes_square weights_transposed",
    "split": "split_no_transpose two_split_and_merge",
    "scores": "causal_mask query_key_swapped scale_missing scale_no_sqrt scale_sqrt_d_model "
    "two_d_model_scale_and_no_max",
    "softmax": "duplicates_collapsed global_max max_starts_at_zero softmax_no_keepdims "
    "softmax_no_max softmax_over_queries tiled_tail_unmasked two_d_model_scale_and_no_max",
    "merge": "merge_no_transpose two_split_and_merge",
    "output": "no_output_projection",
    "precision": "float32 int_buffer",
    "state": "stale_weight_cache",
    "shape": "squeeze_when_t_is_1",
}


def stages_at_fault(path):
    return {stage for stage, names in AT_FAULT.items() if path.stem in names.split()}


@cache
def results(path):
    with Runner(path, LIMITS) as runner:
        return list(judge(runner, small_cases(), DEFAULT_TOLERANCE))


def findings(path, trials=None, **options):
    """In words. Every file here has the statement's form."""
    found = diagnose(Submission(path), LIMITS, trials or results(path), fix=True, **options)
    return [hint_of(finding, Form()) for finding in found]


# For each finding in turn, the words that its hint must hold.
WORDS = {
    "bias_q_dropped": [("holds X W_Q, without b_Q", "add b_Q to every row of Q")],
    "causal_mask": [("right causal attention", "judge it with --causal")],
    "duplicates_collapsed": [("counting a repeated token once", "only when a token repeats")],
    "float32": [("matches computing in float32", "float64 (double) throughout")],
    "global_max": [("is a single number", "one maximum from all the scores", "large scores")],
    "int_buffer": [("storing H in an int array", "only when X holds only ints")],
    "matmul_assumes_square": [("X W summed over T terms", "sum over d_model terms")],
    "max_starts_at_zero": [("`best` is 0.0; it should be -inf", "scores is very negative")],
    "merge_no_transpose": [("should be (T, h, d_k) = (5, 2, 3)", "straight to (T, d_model)")],
    "no_output_projection": [("no output layer", "return H @ W_O + b_O")],
    "query_key_swapped": [("Q and K changing places", "the scores are Q Kᵀ")],
    "scale_missing": [("holds Q Kᵀ, not yet scaled", "√d_k, where d_k = d_model // h")],
    "scale_no_sqrt": [("should hold the scores", "dividing by d_k, with no square root")],
    "scale_sqrt_d_model": [("should hold the scores", "matches dividing by √d_model")],
    "softmax_no_keepdims": [("should be (T, 1) = (5, 1)", "row sums without keepdims")],
    "softmax_no_max": [("exp of the raw scores", "only with large scores")],
    "softmax_over_queries": [("a softmax down each column", "by its sum over the keys")],
    "split_no_transpose": [("reshaping straight to (h, T, d_k)", "swap the first two axes")],
    "squeeze_when_t_is_1": [("a bare squeeze()", "only when T = 1 or d_model = 1")],
    "stale_weight_cache": [("reuse numbers that are left from the first", "kept between calls")],
    "tiled_tail_unmasked": [("padding the last block of 16 keys", "only when T > 16")],
    "two_d_model_scale_and_no_max": [
        ("dividing by √d_model", "one of 2 mistakes"),
        ("exp of the raw scores", "OverflowError"),
    ],
    "two_split_and_merge": [
        ("holds Q, but in the wrong places", "reshaping straight to (h, T, d_k)"),
        ("straight to (T, d_model)", "With the other mistakes mended"),
    ],
    "weights_transposed": [("X Wᵀ in all four layers", "the weights are (in, out)")],
}
NO_LINE = {"duplicates_collapsed"}
NO_REPAIR = NO_LINE | {
    "causal_mask",
    "split_no_transpose",
    "stale_weight_cache",
    "two_d_model_scale_and_no_max",
}
QUICK = {"stale_weight_cache"}


@pytest.mark.parametrize(
    "path",
    [pytest.param(p, marks=[] if p.stem in QUICK else pytest.mark.slow) for p in WRONG],
    ids=stem,
)
def test_each_mistake_gets_its_stage_line_and_repair(path):
    found = findings(path)
    assert {finding.stage for finding in found} == stages_at_fault(path)
    lines = {finding.line for finding in found} - {None}
    assert lines <= marked_lines(path) and bool(lines) == (path.stem not in NO_LINE)
    assert any(finding.fix for finding in found) == (path.stem not in NO_REPAIR)
    if path.stem not in NO_REPAIR:
        assert judged(mended(path, found)).accepted
    assert len(found) == len(WORDS[path.stem])
    for finding, phrases in zip(found, WORDS[path.stem]):
        assert all(phrase in finding.message for phrase in phrases), finding.message


@pytest.mark.slow
@pytest.mark.parametrize("path", RIGHT, ids=stem)
def test_no_means_of_diagnosis_finds_fault_with_a_right_file(path):
    with Runner(path, LIMITS) as runner:
        subject = Experiments(runner, 600)
        trials = known.trials_for(subject, ORDINARY)
        assert {trial.verdict for trial in trials} == {"AC"}
        assert near_miss(subject, trials, is_program=False) is None
        assert probes.locate(subject, subject.run(ORDINARY)) == []
        assert patterns.common_trait(subject, trials) == ""
        mending = Mending(subject, runner, trials)
        mending.run()
        assert (mending.findings, mending.proof) == ([], None)


def test_without_a_failure_nothing_is_run():
    path = wrong("softmax_no_max")  # a diagnosis would find its fault
    passes = [result for result in results(path) if result.verdict == "AC"]
    with patch("mha_judge.diagnosis.diagnose.open_runner") as opening:
        assert passes and findings(path, passes) == []
    opening.assert_not_called()


@pytest.mark.slow
def test_random_answers_are_called_so():
    path = edited_textbook("(weights @ V)", "(weights * (np.random.rand(h, T, T) > 0.5) @ V)")
    assert "different answers" in findings(path.resolve())[0].message


@pytest.mark.slow
def test_a_slow_top_level_does_not_use_up_the_time():
    path = write("slow.py", f"{wrong('scale_missing').read_text()}\nimport time; time.sleep(1)")
    trials = results(wrong("scale_missing"))
    [finding] = findings(path, trials)  # a second would say that it was cut short
    assert (finding.stage, finding.mistake) == ("scores", "scale_missing") and finding.fix


@pytest.mark.slow
def test_no_evidence_means_unknown():
    path = attempt("if X[0] == [1, 2, 0, 1]: O[0][0] += 1").resolve()
    trials = results(path)
    with patch("mha_judge.diagnosis.repair.mending.Mending.run"):  # as for a program in C++
        [finding] = findings(path, trials)
    assert finding.stage == "unknown" and "no known mistake fits" in finding.message


def test_a_spent_budget_is_said():
    path = wrong("scale_sqrt_d_model")
    [finding] = findings(path, seconds=0)
    assert finding.stage == "unknown" and "cut short" in finding.message
