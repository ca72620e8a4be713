"""Explanations that reproduce all that the submission did: a known mistake, or a missing flag."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations

import numpy as np

from .. import kit
from ..attention import forward
from ..attention.answer import model_key
from ..attention.mistakes import Mistake, steps_with
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY, mild
from ..binding.form import Form
from ..cases.reading import load_cases
from ..messages import Joined, Message, Plural, Text, UsageError
from ..run.outcome import Verdict
from ..run.verdicts import Trial
from ..variants import CATALOGUE, VARIANTS
from .finding import Finding
from .subject import Subject, finite_output

SEVERAL = 3  # failures that a mistake must reproduce before it is named


def evidence(subject: Subject, failing: Problem) -> list[Trial]:
    """Trials to hold mistakes against, whatever cases the run itself had."""
    problems = filter(subject.form.takes, _problems(subject.form, failing))
    return [trial for trial in map(subject.run, problems) if not trial.key.ill_conditioned]


def _problems(form: Form, failing: Problem) -> Iterator[Problem]:
    yield mild(3, 4, 2)  # most wrong guesses end here, so it is first and cheap
    yield from (case.problem for case in form.cases())
    if _is_quick(failing):
        for X in (failing.X, -failing.X, np.roll(failing.X, 1, axis=1), failing.X * 2):
            with suppress(UsageError):  # near the end of float64, a relative may overflow
                model_key(relative := failing.but(X=X))
                yield relative
    yield from quick_problems()


@cache
def quick_problems() -> list[Problem]:
    cases = load_cases(kit.CASES, groups=("edge", "numeric", "random"))
    return [case.problem for case in cases if _is_quick(case.problem)]


def _is_quick(problem: Problem) -> bool:
    return problem.T <= 70 and problem.d_model <= 64


def possible(form: Form, trials: Sequence[Trial]) -> list[Mistake]:
    """The mistakes that make sense for this form, and that the trials could show."""
    return [
        mistake
        for mistake in CATALOGUE
        if set(mistake.needs) <= set(form.arguments)
        and any(mistake.when(trial.problem) for trial in trials)
    ]


def fitting(subject: Subject, trials: Sequence[Trial], count: int) -> Sequence[Mistake]:
    """The first `count` mistakes that together reproduce every trial, passed or failed."""
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    ordered = [*failures[:1], *trials]  # most guesses end at the first failure
    nan_counts = not all(trial.outcome.broke_down for trial in trials)  # or any cause would fit

    def fit(chosen: Sequence[Mistake]) -> bool:
        subject.seconds_left()
        return all(_reproduces(chosen, trial, nan_counts) for trial in ordered)

    catalogue = possible(subject.form, trials) if len(failures) >= SEVERAL else []
    for chosen in combinations(catalogue, count):
        if fit(chosen) and not any(map(fit, combinations(chosen, count - 1))):  # each is needed
            return chosen
    return []


def mistakes(subject: Subject, trials: Sequence[Trial], count: int) -> list[Finding]:
    said = Message("your output matches {what} (on all {failures} failing inputs tried); {fix}.")
    if count > 1:
        said = Message(
            "your output matches {what} (one of {count} mistakes that together fit on all "
            "{failures} failing inputs tried); {fix}."
        )
    said = said.filled(count=count, failures=sum(trial.verdict.is_wrong for trial in trials))
    chosen = fitting(subject, trials, count)
    return [Finding(m.stage, [said.filled(what=m.what, fix=m.fix)], m.name) for m in chosen]


def _reproduces(mistakes: Sequence[Mistake], trial: Trial, nan_counts: bool) -> bool:
    problem, outcome = trial.problem, trial.outcome
    try:
        predicted = forward.trace(problem, steps_with(problem, *mistakes))
    except (ValueError, IndexError) as error:
        return outcome.exception in (type(error).__name__, "RuntimeError")  # the last is PyTorch's
    if predicted.O.shape != problem.X.shape:
        return outcome.shape == predicted.O.shape
    rows = np.ones(problem.T, np.bool_)
    if any(mistake.step in ("visible", "hide") for mistake in mistakes):
        # A row that is hidden whole gives NaN with -inf and numbers with -1e9: it tells nothing.
        rows &= (predicted.masked > -np.inf).any(axis=(0, 2))
    want = predicted.O[rows]
    if not np.isfinite(want).all():
        return outcome.broke_down and nan_counts
    if outcome.output is None:
        # A sum of finite powers can overflow: NumPy then gives weights of 0, and math.fsum raises.
        return outcome.broke_down and bool(trial.key.wrong_cells(predicted.O)[rows].any())
    slack = trial.key.allowed()[rows] + 1e-6 * np.abs(want).max(initial=0)
    with np.errstate(all="ignore"):
        return bool((np.abs(outcome.output[rows] - want) <= slack).all())


# ---- Answers that a flag would make right


def near_miss(subject: Subject, trials: Sequence[Trial], is_program: bool) -> Finding | None:
    """A finding if rounding, a built-in feature or the two together explain every failure."""
    ordinary = subject.run(ORDINARY)  # a small case may hold round numbers by chance
    if ordinary.verdict is Verdict.RE:
        return None
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    if rounding := _rounding([ordinary, *failures], is_program):
        return Finding("precision", [rounding], mistake="rounded")
    small = [t.problem for t in trials if t.problem.X.size < 2000 and t.problem.is_self_attention]
    for variant in VARIANTS if ordinary.verdict is not Verdict.AC else []:
        if not variant.built_in or variant.built_in in subject.form.always:
            continue
        again = []
        for problem in (ORDINARY, ORDINARY.but(X=30 * ORDINARY.X), *small):
            again.append(subject.run(problem.adding(variant.built_in)))
            if again[-1].verdict is not Verdict.AC and not _rounding(again, is_program):
                break
        else:
            is_exact = all(trial.verdict is Verdict.AC for trial in again)
            also = "" if is_exact else Message("Also, {more}", more=_rounding(again, is_program))
            mistake = variant.mistakes[0]
            return Finding(
                mistake.stage, [Joined([variant.built_in_advice, also], " ")], mistake.name
            )
    return None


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
