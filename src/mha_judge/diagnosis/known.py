"""Naming mistakes from the catalogue, when they reproduce all that the submission did."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from ..attention.mistakes import CATALOGUE, Mistake, output_with
from ..judging.verdicts import Trial
from .subject import Finding, Subject

SEVERAL = 3  # failures that a mistake must reproduce before it is named


def match(subject: Subject, trials: Sequence[Trial], count: int) -> list[Finding]:
    """The first `count` mistakes that together reproduce every trial, passed or failed."""
    failures = sum(trial.verdict.is_wrong for trial in trials)
    if failures < SEVERAL:
        return []
    for mistakes in combinations(CATALOGUE, count):
        subject.seconds_left()
        if all(_reproduces(mistakes, trial) for trial in trials):
            evidence = f"on all {failures} failing inputs tried"
            if count > 1:
                evidence = f"one of {count} mistakes that together fit {evidence}"
            return [
                Finding(m.stage, f"your output matches {m.what} ({evidence}); {m.fix}.")
                for m in mistakes
            ]
    return []


def _reproduces(mistakes: Sequence[Mistake], trial: Trial) -> bool:
    outcome = trial.outcome
    try:
        predicted = output_with(trial.inputs, *mistakes)
    except (ValueError, IndexError) as error:
        return outcome.exception == type(error).__name__
    if predicted.shape != trial.inputs.X.shape:
        return outcome.shape == predicted.shape
    if not np.isfinite(predicted).all():
        return outcome.broke_down
    if outcome.output is None:
        # A sum of finite powers can overflow: NumPy then gives weights of 0, and math.fsum raises.
        return outcome.broke_down and bool(trial.key.wrong_cells(predicted).any())
    slack = trial.key.allowed() + 1e-6 * np.abs(predicted).max()
    with np.errstate(all="ignore"):
        return bool((np.abs(outcome.output - predicted) <= slack).all())
