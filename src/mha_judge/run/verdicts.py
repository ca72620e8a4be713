"""From outcomes and answer keys to verdicts, and to an account of what was tested."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..attention.answer import DEFAULT_TOLERANCE, Key, Tolerance, model_key
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY
from ..calling.properties import Found, Property
from ..cases.case import Case, cautions
from ..cases.drawn import Random, draw_inputs, draw_shape
from ..messages import Message, Text
from .outcome import BaseRunner, Outcome, Verdict

TIME_OUTS = 2  # this many end a run, and this many calls in a run get a second try
SECOND_TRY = Message("judged by a second try, since the first ran out of time")


@dataclass(frozen=True)
class Trial:
    """One call, graded against its key."""

    problem: Problem
    key: Key
    outcome: Outcome

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict


@dataclass(frozen=True, repr=False)
class Result(Trial):
    """A trial on a case."""

    case: Case
    notes: list[Text]


def grade(problem: Problem, key: Key, outcome: Outcome) -> Trial:
    returned = outcome.output if outcome.verdict is Verdict.AC else None
    if returned is not None and (fault := key.fault(returned)):
        outcome = replace(outcome, verdict=Verdict.WA, message=fault)
    return Trial(problem, key, outcome)


def judge(runner: BaseRunner, cases: Sequence[Case], tolerance: Tolerance) -> Iterator[Result]:
    """Each case that the submission's form takes, fitted to that form, run and graded.

    Time-outs are slow to wait for, so cases are left out after them.
    """
    # A faulty case stops the run at once. The large ones' keys are made while the others run.
    for case in cases:
        if case.group != "large":
            case.key(tolerance)
    form, timed_out, second_tries = runner.form, list[str](), TIME_OUTS
    with ExitStack() as stack:
        stack.callback((pool := ThreadPoolExecutor(1)).shutdown, cancel_futures=True)
        for case, own_key in [(case, pool.submit(case.key, tolerance)) for case in cases]:
            if not form.takes(case.problem) or (case.group == "large" and "large" in timed_out):
                continue
            problem, notes = form.fit(case.problem), list[Text]()
            outcome = runner.call(problem)
            if outcome.verdict is Verdict.TLE and not timed_out and second_tries:
                outcome, second_tries = runner.call(problem), second_tries - 1  # it may be busy
                if outcome.verdict is not Verdict.TLE:
                    notes.append(SECOND_TRY)
            notes = [*cautions(case.problem, own_key.result()), *notes]
            key = case.fitted_key(problem, form.fitting, tolerance)
            outcome = grade(problem, key, outcome).outcome
            yield Result(problem, key, outcome, case, notes)
            if outcome.verdict.is_wrong:  # no time-out can change the verdict now
                second_tries = 0
            if outcome.verdict is Verdict.TLE:
                timed_out.append(case.group)
            if len(timed_out) == TIME_OUTS:
                return


class Checked(NamedTuple):
    """What one check came to. It has a result if it counts as a case."""

    check: Property
    found: Found | None
    result: Result | None


def run_checks(
    runner: BaseRunner, checks: Sequence[Property], forbidden_limits: Sequence[str] = ()
) -> Iterator[Checked]:
    problem = runner.form.fit(ORDINARY)
    for check in checks:
        outcome = runner.check(check.name)
        found = outcome.found
        if found and found.counts == "limit" and check.name in forbidden_limits:
            found = found.as_fault()
        if found and found.counts == "fault":
            verdict = Verdict.RE if found.crashes else Verdict.WA
            outcome = replace(outcome, verdict=verdict, message=found.sentence, found=found)
        result = None
        if outcome.verdict is not Verdict.AC or (found and found.counts == "held"):
            about = Message("It checks that {about}.", about=check.about)
            case = Case(check.case, Path(check.name), problem, about, is_check=True)
            result = Result(problem, model_key(problem), outcome, case, [])
        yield Checked(check, found, result)


def overall(results: Iterable[Trial]) -> Verdict:
    return min((result.verdict for result in results), key=list(Verdict).index, default=Verdict.AC)


def smallest_failure(results: Sequence[Result]) -> Result | None:
    """The smallest case among those that decided the run's verdict."""
    verdict = overall(results)
    deciding = [
        result for result in results if result.verdict is verdict and verdict is not Verdict.AC
    ]
    return min(
        deciding, key=lambda result: (result.case.is_check, result.problem.X.size), default=None
    )


def random_trials(
    runner: BaseRunner, seed: int, tolerance: Tolerance = DEFAULT_TOLERANCE
) -> Iterator[Trial | None]:
    """An endless series. None stands for a problem that cannot be judged."""
    random, combinations = Random(seed), runner.form.combinations
    while True:
        shape = draw_shape(random)
        problem = draw_inputs(random, shape)
        if combinations and random.random_sample() < 0.5:
            problem = problem.adding(*combinations[random.randint(len(combinations))])
        yield one_trial(runner, problem, tolerance)
        if random.random_sample() < 0.05:  # the same X again exposes a cache that X alone keys
            yield one_trial(runner, draw_inputs(random, shape).but(X=problem.X), tolerance)


def one_trial(
    runner: BaseRunner, problem: Problem, tolerance: Tolerance, reload: bool = False
) -> Trial | None:
    """None if the form does not take the problem, or it is too ill-conditioned to judge."""
    problem = runner.form.fit(problem)
    key = model_key(problem, tolerance)
    if key.ill_conditioned or not runner.form.takes(problem):
        return None
    return grade(problem, key, runner.call(problem, reload=reload))
