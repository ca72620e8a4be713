"""The submission under examination, and what an examination can find."""

from __future__ import annotations

from dataclasses import dataclass, replace
from time import monotonic

from ..attention.answer import Key, model_key
from ..attention.inputs import Array, Inputs
from ..judging.outcome import Verdict
from ..judging.runner import Runner
from ..judging.verdicts import Trial, grade


@dataclass(frozen=True)
class Finding:
    stage: str
    message: str


class OutOfTime(Exception):
    """The diagnosis has used its budget."""


class Subject:
    """Each call runs the file anew, so that no experiment can disturb the next. If the file's
    top level is slow, that stops once it has taken a third of the time, or never starts."""

    def __init__(self, runner: Runner, seconds: float) -> None:
        self._runner = runner
        start = monotonic()
        runner.load()
        loads_quickly = monotonic() - start < seconds / 2
        self._deadline = monotonic() + seconds
        self._seconds_for_reloads = seconds / 3 if loads_quickly else 0.0
        self._is_fresh = True
        self.wrong_on: list[Inputs] = []

    def seconds_left(self) -> float:
        if (left := self._deadline - monotonic()) <= 0:
            raise OutOfTime
        return left

    def run(self, inputs: Inputs, key: Key | None = None) -> Trial:
        self._runner.limits = replace(self._runner.limits, seconds=self.seconds_left())
        start, reload = monotonic(), not self._is_fresh and self._seconds_for_reloads > 0
        outcome = self._runner.call(inputs, reload=reload)
        self._seconds_for_reloads -= monotonic() - start - outcome.seconds
        self._is_fresh = False
        if outcome.verdict in (Verdict.TLE, Verdict.MLE):
            raise OutOfTime
        trial = grade(inputs, key or model_key(inputs), outcome)
        if trial.verdict is Verdict.WA:
            self.wrong_on.append(inputs)
        return trial

    def passes(self, inputs: Inputs) -> bool:
        return self.run(inputs).verdict is Verdict.AC

    def output(self, inputs: Inputs) -> Array | None:
        """Its answer, if that is a matrix of finite numbers."""
        return finite_output(self.run(inputs))

    def wrong_output(self, inputs: Inputs) -> Array | None:
        """Its answer, if finite and wrong. A crash on a contrived input says nothing of a stage."""
        trial = self.run(inputs)
        return finite_output(trial) if trial.verdict is Verdict.WA else None


def finite_output(trial: Trial) -> Array | None:
    return None if trial.outcome.broke_down else trial.outcome.output
