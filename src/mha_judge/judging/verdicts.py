"""From outcomes and answer keys to verdicts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..attention.answer import Key, Tolerance
from ..attention.inputs import Inputs
from ..casefiles.case import Case, cautions
from .outcome import Outcome, Verdict
from .runner import Runner


@dataclass(frozen=True)
class Trial:
    """One call, graded against its key."""

    inputs: Inputs
    key: Key
    outcome: Outcome

    @property
    def verdict(self) -> Verdict:
        return self.outcome.verdict


@dataclass(frozen=True)
class Result(Trial):
    """A trial on a case."""

    case: Case
    notes: list[str]


def grade(inputs: Inputs, key: Key, outcome: Outcome) -> Trial:
    returned = outcome.output if outcome.verdict is Verdict.AC else None
    if returned is not None and (fault := key.fault(returned)):
        outcome = replace(outcome, verdict=Verdict.WA, message=fault)
    return Trial(inputs, key, outcome)


def judge(runner: Runner, cases: Sequence[Case], tolerance: Tolerance) -> Iterator[Result]:
    # All keys first: a faulty case stops the run before anything is said of the submission.
    keys = [case.key(tolerance) for case in cases]
    for case, key in zip(cases, keys):
        trial = grade(case.inputs, key, runner.call(case.inputs))
        yield Result(case.inputs, key, trial.outcome, case, cautions(case.inputs, key))


def overall(results: Iterable[Result]) -> Verdict:
    return min((result.verdict for result in results), key=list(Verdict).index)


def smallest_failure(results: Sequence[Result]) -> Result | None:
    """The smallest case among those that decided the run's verdict."""
    verdict = overall(results)
    if verdict is Verdict.AC:
        return None
    deciding = (result for result in results if result.verdict is verdict)
    return min(deciding, key=lambda result: result.inputs.X.size)
