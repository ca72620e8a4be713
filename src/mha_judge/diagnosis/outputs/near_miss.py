"""Answers that a flag would make right: they are rounded, or have a feature built in."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...attention.problem import Feature, Problem
from ...attention.recipes import ORDINARY
from ...messages import Joined, Message, Plural, Text
from ...run.outcome import Verdict
from ...run.verdicts import Trial
from ...variants import VARIANTS
from ..experiments import Experiments, finite_output
from ..finding import Finding

MOST_NUMBERS = 2000  # in the X of a case that is run again; the larger ones add only time
SHARP = ORDINARY.but(X=30 * ORDINARY.X)  # a timid mask fails on it


def near_miss(
    experiments: Experiments, trials: Sequence[Trial], is_program: bool
) -> Finding | None:
    """A finding if rounding, a built-in feature or the two together explain every failure."""
    ordinary = experiments.run(ORDINARY)  # a small case may hold round numbers by chance
    if ordinary.verdict is Verdict.RE:
        return None
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    if rounding := _rounding([ordinary, *failures], is_program):
        return Finding(["precision"], [rounding], mistake="rounded")
    if ordinary.verdict is Verdict.AC:
        return None
    given = (trial.problem for trial in trials if trial.problem.X.size < MOST_NUMBERS)
    problems = [ORDINARY, SHARP, *(problem for problem in given if problem.is_self_attention)]
    for variant in VARIANTS:
        if not variant.built_in or variant.name in experiments.form.coverage:
            continue
        also = _what_is_left(experiments, problems, variant.built_in, is_program)
        if also is not None:
            mistake, advice = variant.mistakes[0], Joined([variant.built_in_advice, also], " ")
            return Finding([mistake.stage], [advice], mistake.name)
    return None


def _what_is_left(
    experiments: Experiments, problems: list[Problem], feature: Feature, is_program: bool
) -> Text | None:
    """With the feature: "" if all is right, a sentence if it is only rounded, and else None."""
    trials = []
    for problem in problems:
        trials.append(trial := experiments.run(problem.adding(feature)))
        if trial.verdict is not Verdict.AC and not _rounding(trials, is_program):
            return None
    if all(trial.verdict is Verdict.AC for trial in trials):
        return ""
    return Message("Also, {more}", more=_rounding(trials, is_program))


def _rounding(trials: Sequence[Trial], is_program: bool) -> Text:
    for count in range(9):
        if all(_is_rounded(trial, count) for trial in trials):
            return Plural(
                "the numbers are right, but they are rounded to {count} decimal; do not round, "
                "or add --decimals {count} if your exam asks for that.",
                "the numbers are right, but they are rounded to {count} decimals; do not round, "
                "or add --decimals {count} if your exam asks for that.",
                count,
            )
    if is_program and all(_is_rounded(trial, 6, significant=True) for trial in trials):
        return Message(
            "the numbers are right, but they are printed with only 6 significant digits, as `cout` "
            'and %g do by default; use `cout << fixed << setprecision(9)` or printf("%.9f").'
        )
    return ""


def _is_rounded(trial: Trial, digits: int, significant: bool = False) -> bool:
    got, key = finite_output(trial), trial.key
    if got is None:
        return False
    with np.errstate(all="ignore"):
        before_point = np.floor(np.log10(np.abs(got) + 1e-300)) + 1 if significant else 0
        unit = 10.0 ** (before_point - digits)
        is_round = np.allclose(np.rint(got / unit) * unit, got, rtol=1e-14, atol=0)
        return is_round and bool((np.abs(got - key.want) <= key.allowed() + unit / 2).all())
