"""Trying random inputs until one fails, then shrinking and confirming it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..attention import reference
from ..attention.answer import model_key
from ..attention.inputs import Inputs
from ..judging.outcome import Verdict
from ..judging.runner import Runner
from ..judging.verdicts import Trial, grade
from .draw import Random, draw_inputs, draw_shape
from .shrink import shrink

SHRINK_SECONDS = 10.0


def trials(runner: Runner, seed: int) -> Iterator[Trial | None]:
    """An endless series. None stands for an input that is too ill-conditioned to judge."""
    random = Random(seed)
    while True:
        shape = draw_shape(random)
        inputs = draw_inputs(random, shape)
        yield _try(runner, inputs, reload=False)
        if random.random_sample() < 0.05:  # the same X again exposes a cache that X alone keys
            yield _try(runner, draw_inputs(random, shape).but(X=inputs.X), reload=False)


def _try(runner: Runner, inputs: Inputs, reload: bool) -> Trial | None:
    key = model_key(inputs)
    if key.ill_conditioned:
        return None
    return grade(inputs, key, runner.call(inputs, reload=reload))


def is_only_costly(trial: Trial) -> bool:
    """Slow code is not wrong code. On a small input, though, a broken limit means a runaway."""
    return trial.verdict in (Verdict.TLE, Verdict.MLE) and trial.inputs.X.size > 64


def minimise(runner: Runner, failure: Trial) -> tuple[Trial, bool]:
    """The simplest failure, graded by the reference, and whether it fails in a call of its own."""
    runner.close()  # a new worker has nothing left from earlier calls
    smallest = failure

    def fails(inputs: Inputs) -> bool:
        nonlocal smallest
        trial = _try(runner, inputs, reload=True)
        if trial is None or trial.verdict is not failure.verdict:
            return False
        smallest = trial
        return True

    alone = fails(failure.inputs)
    if alone:
        shrink(failure.inputs, fails, SHRINK_SECONDS)
    key = replace(smallest.key, want=reference.timed_answer(smallest.inputs)[0])
    outcome = smallest.outcome
    if outcome.verdict is Verdict.WA and outcome.output is not None:
        outcome = replace(outcome, verdict=Verdict.AC, message="")  # for the reference to decide
    return grade(smallest.inputs, key, outcome), alone
