"""The first finding names a stage that is really at fault. The labels are model-labelled."""

from functools import cache

import pytest

from mha_judge import kit
from mha_judge.attention.answer import DEFAULT_TOLERANCE
from mha_judge.casefiles.reading import load_cases
from mha_judge.diagnosis.diagnose import diagnose
from mha_judge.judging.outcome import Limits
from mha_judge.judging.runner import Runner
from mha_judge.judging.verdicts import judge
from support import (
    RIGHT,
    SMALL_GROUPS,
    TEXTBOOK,
    WRONG,
    attempt,
    edited_textbook,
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
        return list(judge(runner, load_cases(kit.CASES, groups=SMALL_GROUPS), DEFAULT_TOLERANCE))


@cache
def findings(path, catalogue=True):
    return diagnose(path, LIMITS, results(path), catalogue, seconds=120)


@pytest.mark.parametrize("path", WRONG, ids=stem)
def test_each_mistake_is_named_and_no_other(path):
    assert {finding.stage for finding in findings(path)} == stages_at_fault(path)


@pytest.mark.parametrize("path", RIGHT, ids=stem)
def test_a_right_file_gets_no_diagnosis(path):
    assert findings(path) == []


@pytest.mark.slow
@pytest.mark.parametrize("path", WRONG, ids=stem)
def test_probes_alone_place_each_mistake(path):
    assert findings(path, catalogue=False)[0].stage in stages_at_fault(path)


@pytest.mark.parametrize(
    "name, words",
    [
        ("scale_sqrt_d_model", "matches dividing by √d_model"),
        ("tiled_tail_unmasked", "only when T > 16"),
        ("softmax_no_max", "only with large scores"),
        ("int_buffer", "only on all-int input"),
    ],
)
def test_the_evidence_and_what_failures_share(name, words):
    assert words in findings(wrong(name))[0].message


SUM = "powers.sum(axis=-1, keepdims=True)"
SCALE, WEIGHTS = "(1 / math.sqrt(d_k))", "(weights @ V)"
POWERS, ANSWER = "np.exp(scores - scores.max(axis=-1, keepdims=True))", "(H @ W_O + b_O)"


@pytest.mark.parametrize(
    "old, new, stage, words",
    [
        ("X @ W_V + b_V", "X @ W_V - b_V", "projection", "b_V"),
        ("X @ W_Q + b_Q", "X @ W_Q + b_K", "projection", "b_K"),
        ("X @ W_V + b_V", "X[[-1] * T] @ W_V + b_V", "projection", "one row T times"),
        ("b_K).reshape(T, h, d_k)", "b_K).reshape(T, h, d_k)[:, ::-1]", "split", "unless h = 1"),
        (SCALE, "(1 / 7)", "scores", "divided by 7;"),
        (f"* {SCALE}", "// math.sqrt(d_k)", "scores", "not //"),
        (SCALE, f"{SCALE} / np.arange(1, h + 1)[:, None, None]", "scores", "head 2's weights"),
        (SUM, f"({SUM} + 1e-6)", "softmax", "no epsilon"),
        (SUM, f"({SUM} + 1e-4)", "softmax", "no epsilon"),
        (SUM, f"({SUM} + 1e-2)", "softmax", "sums to"),
        (WEIGHTS, "(weights.round(4) @ V)", "precision", "sums to 0.9999"),
        (WEIGHTS, "np.tile((weights @ V).mean(axis=0), (h, 1, 1))", "merge", "side by side"),
        (SCALE, f"{SCALE} - 1e30 * np.tri(T, k=-3)", "scores", "no weight"),
        (POWERS, "np.exp(scores.clip(-50, 50))", "softmax", "right on small scores"),
        (POWERS, f"{POWERS} * (np.arange(T) < (T // 128 * 128 or T))", "softmax", "T > 128"),
        (POWERS, f"np.round({POWERS}, 1) if scores.max() > 5e5 else {POWERS}", "softmax", "1e6"),
        (WEIGHTS, "(weights @ V / 3)", "weighting", "0.3333 times"),
        (WEIGHTS, "np.roll(weights @ V, 1, axis=0)", "merge", "side by side"),
        (ANSWER, "(H @ W_O + 3 * b_O)", "output", "must equal b_O"),
        (ANSWER, f"{ANSWER}.round(3)", "precision", "do not round"),
        (WEIGHTS, "(weights @ V)[:, [-1] * T]", "unknown", "all rows of your result are equal"),
        (
            WEIGHTS,
            "(weights * (np.random.rand(h, T, T) > 0.5) @ V)",
            "unknown",
            "different answers",
        ),
    ],
)
def test_mistakes_in_no_catalogue(old, new, stage, words):
    first = findings(edited_textbook(old, new).resolve())[0]
    assert first.stage == stage and words in first.message
    assert "your output matches" not in first.message


def test_a_trait_that_a_probe_contradicts_is_not_claimed():
    [finding] = findings(edited_textbook(SUM, f"({SUM} + 1e-6)").resolve())
    assert "no epsilon" in finding.message and "large scores" not in finding.message


def test_a_shape_that_broadcasting_made_is_not_blamed():
    source = TEXTBOOK.read_text().replace("X @ W_", "X * W_").replace("reshape(T,", "reshape(-1,")
    [finding] = findings(write("attempt.py", source).resolve())
    assert finding.stage == "unknown" and "* where @ is meant" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("nap, seconds", [(1, 20), (11, 10)])
def test_a_slow_top_level_does_not_use_up_the_time(nap, seconds):
    path = write("slow.py", f"{wrong('scale_missing').read_text()}\nimport time; time.sleep({nap})")
    trials = results(wrong("scale_missing"))
    assert diagnose(path, LIMITS, trials, seconds=seconds)[0].stage == "scores"


def test_no_evidence_means_unknown():
    path = attempt("if X[0] == [1, 2, 0, 1]: O[0][0] += 1").resolve()
    assert [finding.stage for finding in findings(path)] == ["unknown"]


def test_a_spent_budget_means_unknown():
    path = wrong("scale_missing")
    assert [finding.stage for finding in diagnose(path, LIMITS, results(path), seconds=0)] == [
        "unknown"
    ]
