"""Calls to the submission on the diagnosis's own problems, within a cap on time."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from time import monotonic

import numpy as np

from ..attention.answer import DEFAULT_TOLERANCE, Key, Tolerance, model_key
from ..attention.problem import Array, Problem
from ..run.outcome import BaseRunner, Outcome, Verdict
from ..run.verdicts import Trial, grade
from .problems import is_small


class OutOfTime(Exception):
    """The diagnosis has reached its cap on time. Its work is otherwise fixed by counts."""


class Experiments:
    """Each call defines the submission anew, so that no experiment can disturb the next."""

    def __init__(
        self, runner: BaseRunner, seconds: float, tolerance: Tolerance = DEFAULT_TOLERANCE
    ) -> None:
        self.runner, self.form, self.tolerance = runner, runner.form, tolerance
        self._deadline = monotonic() + seconds
        self._keys: dict[object, Key] = {}
        self.outcomes: dict[object, Outcome] = {}  # so that no problem is run twice

    def on(self, runner: BaseRunner) -> Experiments:
        """Experiments on another runner of the same form, with the same keys and deadline."""
        other = copy(self)
        other.runner, other.outcomes = runner, {}
        return other

    def remember(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            is_comparable = not trial.verdict.is_costly and trial.key.tolerance == self.tolerance
            if is_comparable and is_small(trial.problem):
                identity = _identity(trial.problem)
                self._keys[identity], self.outcomes[identity] = trial.key, trial.outcome

    def seconds_left(self) -> float:
        if (left := self._deadline - monotonic()) <= 0:
            raise OutOfTime
        return left

    def run(self, given: Problem, key: Key | None = None, again: bool = False) -> Trial:
        """The trial on the problem, once that is fitted to the form."""
        self.seconds_left()
        problem = self.form.fit(given)
        key, identity = key if problem is given else None, _identity(problem)
        if again or identity not in self.outcomes:
            outcome = self.runner.call(problem, reload=True)
            if outcome.verdict.is_costly:
                raise OutOfTime
            self.outcomes[identity] = outcome
        if not key and identity not in self._keys:
            self._keys[identity] = model_key(problem, self.tolerance)
        return grade(problem, key or self._keys[identity], self.outcomes[identity])

    def passes(self, problem: Problem) -> bool:
        return self.run(problem).verdict is Verdict.AC


def _identity(problem: Problem) -> object:
    arrays = problem.arrays().values()
    contents = [repr(M.tolist()) if M.dtype == object else hash(M.tobytes()) for M in arrays]
    settings = problem.h, problem.float32, repr(problem.features)
    return *settings, *contents, *((M.shape, M.dtype) for M in arrays)


def finite_output(trial: Trial) -> Array | None:
    return None if trial.outcome.broke_down else trial.outcome.output


def are_alike(first: Outcome, second: Outcome, atol: float = 1e-8) -> bool:
    """Whether two calls gave the same numbers, or failed in the same way."""
    if first.output is None or second.output is None:
        return first.output is second.output and first.exception == second.exception
    if first.output.shape != second.output.shape:  # on its own weights, its width is its own
        return False
    return bool(np.allclose(first.output, second.output, atol=atol, equal_nan=True))
