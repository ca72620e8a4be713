"""The submission under examination: calls on the diagnosis's own problems, within a budget."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from time import monotonic

import numpy as np

from ..attention.answer import DEFAULT_TOLERANCE, Key, Tolerance, model_key
from ..attention.problem import Array, Problem
from ..run.outcome import BaseRunner, Outcome, Verdict
from ..run.verdicts import Trial, grade


class OutOfTime(Exception):
    """The diagnosis has reached its cap on time. Its work is otherwise fixed by counts."""


class Subject:
    """Each call defines the submission anew, so that no experiment can disturb the next."""

    def __init__(
        self, runner: BaseRunner, seconds: float, tolerance: Tolerance = DEFAULT_TOLERANCE
    ) -> None:
        self.runner, self.form, self.tolerance = runner, runner.form, tolerance
        self._deadline = monotonic() + seconds
        self._keys: dict[object, Key] = {}
        self.outcomes: dict[object, Outcome] = {}  # so that no problem is run twice

    def on(self, runner: BaseRunner) -> Subject:
        """Another of the same form, with the same keys and the same deadline."""
        other = copy(self)
        other.runner, other.outcomes = runner, {}
        return other

    def remember(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            is_comparable = not trial.verdict.is_costly and trial.key.tolerance == self.tolerance
            if is_comparable and is_small(trial.problem):
                which = _identity(trial.problem)
                self._keys[which], self.outcomes[which] = trial.key, trial.outcome

    def seconds_left(self) -> float:
        if (left := self._deadline - monotonic()) <= 0:
            raise OutOfTime
        return left

    def run(self, given: Problem, key: Key | None = None, again: bool = False) -> Trial:
        """The trial on the problem, once that is fitted to the form."""
        self.seconds_left()
        problem = self.form.fit(given)
        key, which = key if problem is given else None, _identity(problem)
        if again or which not in self.outcomes:
            outcome = self.runner.call(problem, reload=True)
            if outcome.verdict.is_costly:
                raise OutOfTime
            self.outcomes[which] = outcome
        if not key and which not in self._keys:
            self._keys[which] = model_key(problem, self.tolerance)
        return grade(problem, key or self._keys[which], self.outcomes[which])

    def passes(self, problem: Problem) -> bool:
        return self.run(problem).verdict is Verdict.AC


def is_small(problem: Problem) -> bool:
    """Whether it is quick enough to trace."""
    return problem.X.size <= 5000 and problem.d_model <= 128


def _identity(problem: Problem) -> object:
    arrays = problem.arrays().values()
    contents = [repr(M.tolist()) if M.dtype == object else hash(M.tobytes()) for M in arrays]
    return problem.h, repr(problem.features), *contents, *((M.shape, M.dtype) for M in arrays)


def finite_output(trial: Trial) -> Array | None:
    return None if trial.outcome.broke_down else trial.outcome.output


def are_alike(one: Outcome, other: Outcome, atol: float = 1e-8) -> bool:
    """Whether two calls gave the same numbers, or failed in the same way."""
    if one.output is None or other.output is None:
        return one.output is other.output and one.exception == other.exception
    return bool(np.allclose(one.output, other.output, atol=atol, equal_nan=True))
