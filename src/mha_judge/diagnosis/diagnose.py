"""From failed trials to findings: first from the answers alone, then, for Python, by tracing."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from ..attention.answer import Tolerance
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY, mild
from ..messages import Message, Text
from ..run.building import PYTHON
from ..run.opening import open_runner
from ..run.outcome import BaseRunner, Limits, Submission, Verdict
from ..run.supervisor import Runner
from ..run.verdicts import Trial
from ..source.live import source_of
from . import known, patterns, probes, sight
from .composing import composed
from .finding import Finding
from .investigate import stale_read
from .mending import Mending, Round
from .subject import OutOfTime, Subject, are_alike, is_small

BUDGET_SECONDS = 120.0  # only a cap: the work is fixed by counts
KEPT_STATE = Message(
    "an input that failed in the run passes when it is run alone, so something is kept between "
    "calls; keep no weights or results in globals, on the class or in default arguments."
)
UNREPEATABLE = Message(
    "two calls on one input gave different answers; look for dropout, random numbers, "
    "or an np.empty array that is not filled."
)
NO_EVIDENCE = Message(
    "no known mistake fits, and the judge could not find the cause. `stress` finds a "
    "small failing input, and `explain` works it through, to hold against your own "
    "values."
)
NO_ANSWER = Message("it crashes before it gives an answer to examine; mend that first.")
MISREAD = Message("check how it reads its input, and then its matrix product.")
NO_TIME = Message("the diagnosis was cut short: it reached a limit on time or memory.")


def diagnose(
    submission: Submission,
    limits: Limits,
    trials: Sequence[Trial],
    *,
    seconds: float = BUDGET_SECONDS,
    fix: bool = False,
    runner: BaseRunner | None = None,
) -> list[Finding]:
    """Findings, most likely first. There are none, at no cost, unless a trial got WA or RE.

    `runner` is the one that made the trials, if it is still open: its libraries are loaded.
    """
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    if not failures:
        return []
    failure, cut_short = min(failures, key=lambda trial: trial.problem.X.size), []
    with ExitStack() as stack:
        runner = runner or stack.enter_context(open_runner(submission, limits))
        worker = stack.enter_context(_in_worker(runner, submission, limits, failure))
        tolerance = Tolerance(decimals=failure.key.tolerance.decimals)
        subject = Subject(worker or runner, seconds, tolerance)
        mending = Mending(subject, worker, trials, fix) if worker else None
        diagnosis = _Diagnosis(subject, mending, trials)
        try:
            diagnosis.examine(failure, runner)
        except OutOfTime:
            cut_short.append(Finding("unknown", [NO_TIME]))
    only_crashes = all(trial.verdict is Verdict.RE for trial in failures)
    nothing = Finding("unknown", [NO_ANSWER if only_crashes else NO_EVIDENCE])
    findings = [*diagnosis.findings(), *cut_short] or [nothing]
    return findings if fix else [replace(finding, fix=None) for finding in findings]


class _Diagnosis:
    """Each step leaves what it has found, in case time runs out in the next."""

    def __init__(self, subject: Subject, mending: Mending | None, trials: Sequence[Trial]) -> None:
        self.subject, self.mending, self.trials = subject, mending, trials
        self.outside: list[Finding] = []  # from the answers alone
        self.near_miss: Finding | None = None
        self.trait: Text = ""
        self.remarks: list[Text] = []

    def examine(self, failure: Trial, runner: BaseRunner) -> None:
        subject, mending = self.subject, self.mending
        alone = subject.run(failure.problem, failure.key)
        crashes = subject.run(ORDINARY).verdict is Verdict.RE
        if not (crashes or all(map(self._repeats, [ORDINARY, mild(40, 8, 2), alone.problem]))):
            self.outside = [Finding("unknown", [UNREPEATABLE], mistake="unrepeatable")]
        elif alone.verdict is Verdict.AC:
            self.outside = [Finding("state", [KEPT_STATE])]
            return self._find_stale_read()
        else:
            subject.remember(self.trials)
            self.near_miss = known.near_miss(subject, self.trials, runner.is_program)
            self.outside = [self.near_miss] if self.near_miss else []
        if mending:
            mending.run()
        elif runner.misreads and alone.outcome.output is not None:
            # Our numbers may never reach their places.
            self.outside = self.outside or [Finding("unknown", [MISREAD])]
        if not (self.outside or crashes):
            self._examine_answers(alone)
            self.remarks = sight.remarks(subject, self._plainest_failure())

    def _plainest_failure(self) -> Trial:
        """The one with fewest features, among those with enough tokens to show something."""
        failures = [trial for trial in self.trials if trial.verdict.is_wrong]
        return min(failures, key=lambda one: (len(one.problem.features), abs(one.problem.T - 6)))

    def _repeats(self, problem: Problem) -> bool:
        first, second = (self.subject.run(problem, again=True).outcome for _ in range(2))
        lacks_numbers = any(one.output is None or one.broke_down for one in (first, second))
        return lacks_numbers or are_alike(first, second, atol=1e-4)

    def _examine_answers(self, failure: Trial) -> None:
        subject, mending = self.subject, self.mending
        ordinary, tried = subject.run(ORDINARY), known.evidence(subject, failure.problem)
        is_mended = mending and mending.proof
        self.outside = [] if is_mended else known.mistakes(subject, tried, 1)
        if not (self.outside or is_mended) and is_small(ordinary.problem):
            # The judge's own problems come first, so that no hint depends on the chosen cases.
            own = next((t for t in (ordinary, *tried) if t.verdict.is_wrong), failure)
            self.outside = known.mistakes(subject, tried, 2) or probes.locate(subject, own)
        if ordinary.verdict is Verdict.AC:
            self.trait = patterns.common_trait(subject, [*self.trials, *tried])

    def _find_stale_read(self) -> None:
        if self.mending:
            first, second = map(self.subject.form.fit, (ORDINARY, mild(5, 6, 2, seed=1)))
            seconds = self.subject.seconds_left()
            if found := self.mending.runner.examine(seconds, stale_read, first, second):
                self.mending.rounds.append(Round(second, False, found))

    def findings(self) -> list[Finding]:
        found = composed(self.mending, self.outside) if self.mending else self.outside
        if miss := self.near_miss:  # the flag is all that there is to say
            found = [
                replace(found[0], stage=miss.stage, sentences=miss.sentences, mistake=miss.mistake),
                *found[1:],
            ]
        only = [Message("It fails only {when}.", when=self.trait)] if self.trait else []
        if more := [*only, *self.remarks]:
            first, *rest = found or [Finding("unknown", [NO_EVIDENCE])]
            found = [replace(first, sentences=[*first.sentences, *more]), *rest]
        return found


@contextmanager
def _in_worker(
    runner: BaseRunner, submission: Submission, limits: Limits, failure: Trial
) -> Iterator[Runner | None]:
    """A worker with the Python code in it. A copy counts only if it fails as the original does."""
    target, copy = submission.target, None
    if inspect.isclass(target) or inspect.isfunction(target) or isinstance(target, partial):
        source, name, _ = source_of(target)
        if source.text:
            copy = replace(submission, target=source.path, entry=name, source=source)
    elif getattr(runner, "language", None) is PYTHON:
        copy = replace(submission, in_worker_program=True)
    if not copy:
        yield runner if isinstance(runner, Runner) else None
        return
    with Runner(copy, limits) as worker:
        is_alike = are_alike(worker.call(failure.problem), failure.outcome, atol=1e-4)
        yield worker if is_alike and worker.form.fitting == runner.form.fitting else None
