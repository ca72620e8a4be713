"""The mistakes in the catalogue that reproduce all that the submission did."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ...attention import forward
from ...attention.backward import Backward
from ...attention.mistakes import Mistake, steps_with
from ...attention.problem import Problem
from ...calling.form import Form
from ...messages import Message
from ...run.verdicts import Trial
from ...variants import CATALOGUE
from ..experiments import Experiments
from ..finding import Finding
from ..problems import to_match

SEVERAL = 3  # failures that a mistake must reproduce before it is named


def trials_for(experiments: Experiments, failing: Problem) -> list[Trial]:
    """Trials to hold mistakes against, whatever cases the run itself had."""
    problems = filter(experiments.form.takes, to_match(experiments.form, failing))
    return [trial for trial in map(experiments.run, problems) if not trial.key.ill_conditioned]


def possible(form: Form, trials: Sequence[Trial]) -> list[Mistake]:
    """The mistakes that make sense for this form, and that the trials could show."""
    return [
        mistake
        for mistake in CATALOGUE
        if set(mistake.needs) <= set(form.arguments)
        and any(mistake.when(trial.problem) for trial in trials)
    ]


def fitting(experiments: Experiments, trials: Sequence[Trial], count: int) -> Sequence[Mistake]:
    """The first `count` mistakes that together reproduce every trial, passed or failed."""
    trials = [trial for trial in trials if not trial.problem.has(Backward)]  # none is in that pass
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    if len(failures) < SEVERAL:
        return []
    ordered = [*failures[:1], *trials]  # most guesses end at the first failure
    nan_counts = not all(trial.outcome.broke_down for trial in trials)  # or any cause would fit

    def fit(chosen: Sequence[Mistake]) -> bool:
        experiments.seconds_left()
        return all(_reproduces(chosen, trial, nan_counts) for trial in ordered)

    for chosen in combinations(possible(experiments.form, trials), count):
        if fit(chosen) and not any(map(fit, combinations(chosen, count - 1))):  # each is needed
            return chosen
    return []


def mistakes(experiments: Experiments, trials: Sequence[Trial], count: int) -> list[Finding]:
    sentence = Message(
        "your output matches {what} (on all {failures} failing inputs tried); {fix}."
    )
    if count > 1:
        sentence = Message(
            "your output matches {what} (one of {count} mistakes that together fit on all "
            "{failures} failing inputs tried); {fix}."
        )
    sentence = sentence.filled(
        count=count, failures=sum(trial.verdict.is_wrong for trial in trials)
    )
    chosen = fitting(experiments, trials, count)
    return [Finding([m.stage], [sentence.filled(what=m.what, fix=m.fix)], m.name) for m in chosen]


def _reproduces(mistakes: Sequence[Mistake], trial: Trial, nan_counts: bool) -> bool:
    problem, outcome = trial.problem, trial.outcome
    try:
        predicted = forward.evaluate(problem, steps_with(problem, *mistakes))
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
