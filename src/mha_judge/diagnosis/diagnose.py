"""From failed trials to findings. `_Diagnosis.examine` has the order of the experiments."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby

from ..attention.answer import Tolerance
from ..attention.backward import Backward
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY
from ..calling.properties import Found, Property
from ..messages import Message, Text
from ..run.building import PYTHON
from ..run.opening import open_runner
from ..run.outcome import BaseRunner, Limits, Submission, Verdict
from ..run.supervisor import Runner
from ..run.verdicts import Result, Trial
from ..source.live import source_of
from .composing import composed
from .experiments import Experiments, OutOfTime, are_alike
from .finding import Finding, finding_of
from .outputs import known, patterns, probes, visibility
from .outputs.near_miss import near_miss
from .problems import LIKE_ORDINARY, LONG, is_small
from .repair.by_check import located
from .repair.check_search import shows_its_cause
from .repair.mending import Mending
from .tracing.state import stale_read

BUDGET_SECONDS = 120.0  # only a cap: the work is fixed by counts
REPEATS_WITHIN = 1e-4  # two calls may sum in another order
TOKENS_TO_SHOW = 6  # enough for a pattern, and few enough to read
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
    """The findings, likeliest first. There are none, at no cost, unless a trial got WA or RE.

    `runner` is the one that made the trials, if it is still open: its libraries are loaded.
    """
    failures = [trial for trial in trials if trial.verdict.is_wrong]
    if not failures:
        return []
    if failures[0].outcome.found:  # checks run only once all else is right
        findings = _of_checks(failures, runner, seconds, fix)
        return findings if fix else [replace(finding, fix=None) for finding in findings]
    failure, cut_short = min(failures, key=lambda trial: trial.problem.X.size), []
    with ExitStack() as stack:
        runner = runner or stack.enter_context(open_runner(submission, limits))
        worker = stack.enter_context(_in_worker(runner, submission, limits, failure))
        tolerance = Tolerance(decimals=failure.key.tolerance.decimals)
        experiments = Experiments(worker or runner, seconds, tolerance)
        mending = Mending(experiments, worker, trials, fix) if worker else None
        diagnosis = _Diagnosis(experiments, mending, trials)
        try:
            diagnosis.examine(failure, runner)
        except OutOfTime:
            cut_short.append(Finding(["unknown"], [NO_TIME]))
    only_crashes = all(trial.verdict is Verdict.RE for trial in failures)
    nothing = Finding(["unknown"], [NO_ANSWER if only_crashes else NO_EVIDENCE])
    findings = [*diagnosis.findings(), *cut_short] or [nothing]
    findings += map(finding_of, mending.faults_left if mending else [])
    return findings if fix else [replace(finding, fix=None) for finding in findings]


def _of_checks(
    failures: list[Trial], runner: BaseRunner | None, seconds: float, fix: bool
) -> list[Finding]:
    """Each check's own account. On own weights, an edit may give the first a line and a fix."""
    if not (runner and runner.form.is_on_own_weights):
        each = (trial.outcome.found for trial in failures if trial.outcome.found)
        return [finding_of(found) for found, _ in groupby(each)]  # a broken law fails every case
    checks, faults = {check.case: check for check in runner.form.checks}, dict[Property, Found]()
    for trial in failures:
        if isinstance(trial, Result) and trial.outcome.found:
            check = checks[trial.case.name]
            if not any(_follows_from(other, check) for other in faults):
                faults[check] = trial.outcome.found
    check, first = next(iter(faults.items()))
    finding = None
    if isinstance(runner, Runner) and (fix or not shows_its_cause(check, first)):
        finding = located(runner, check, first, seconds)
    return [finding] if finding else list(map(finding_of, faults.values()))


def _follows_from(earlier: Property, check: Property) -> bool:
    """Whether it calls with a kind of feature that is known to be wrong."""
    return bool(earlier.features) and {*map(type, earlier.features)} <= {*map(type, check.features)}


class _Diagnosis:
    """Each step leaves what it has found, in case time runs out in the next."""

    def __init__(
        self, experiments: Experiments, mending: Mending | None, trials: Sequence[Trial]
    ) -> None:
        self.experiments, self.mending, self.trials = experiments, mending, trials
        self.from_answers: list[Finding] = []
        self.near_miss: Finding | None = None
        self.remarks: list[Text] = []  # they go after the first finding

    def examine(self, failure: Trial, runner: BaseRunner) -> None:
        """Ask whether the failure repeats, whether a flag would mend it, and then where it lies."""
        experiments = self.experiments
        alone = experiments.run(failure.problem, failure.key)
        crashes = experiments.run(ORDINARY).verdict is Verdict.RE
        if not (crashes or all(map(self._repeats, [ORDINARY, LONG, alone.problem]))):
            self.from_answers = [Finding(["unknown"], [UNREPEATABLE], mistake="unrepeatable")]
        elif alone.verdict is Verdict.AC:
            self.from_answers = [Finding(["state"], [KEPT_STATE])]
            self._find_stale_read()
            return
        else:
            experiments.remember(self.trials)
            self.near_miss = near_miss(experiments, self.trials, runner.is_program)
            self.from_answers = [self.near_miss] if self.near_miss else []
        if not self.mending and runner.misreads and alone.outcome.output is not None:
            # Our numbers may never reach their places.
            self.from_answers = self.from_answers or [Finding(["unknown"], [MISREAD])]
        has_answers = not (self.from_answers or crashes or alone.problem.has(Backward))
        # These come before any edit, after which the submission would have to be loaded again.
        tried = self._survey(alone) if has_answers else []
        if self.mending:
            self.mending.run()
        if has_answers and not (self.mending and self.mending.has_found_the_cause):
            self._find_cause_in_answers(alone, tried)

    def _repeats(self, problem: Problem) -> bool:
        first, second = (self.experiments.run(problem, again=True).outcome for _ in range(2))
        lacks_numbers = any(call.output is None or call.broke_down for call in (first, second))
        return lacks_numbers or are_alike(first, second, atol=REPEATS_WITHIN)

    def _find_stale_read(self) -> None:
        if self.mending:
            first, second = map(self.experiments.form.fit, (ORDINARY, LIKE_ORDINARY))
            seconds = self.experiments.seconds_left()
            if found := self.mending.runner.examine(seconds, stale_read, first, second):
                self.mending.findings.append(found)

    def _survey(self, failure: Trial) -> list[Trial]:
        """Trials to hold mistakes against. It also remarks on what the failures have in common."""
        experiments = self.experiments
        tried = known.trials_for(experiments, failure.problem)
        plainest = self._plainest_failure()
        if grid := visibility.drawn(experiments, plainest):  # it says all that the others would
            self.remarks.append(grid)
            return tried
        if experiments.passes(ORDINARY):
            trait = patterns.common_trait(experiments, [*self.trials, *tried])
            self.remarks += [Message("It fails only {when}.", when=trait)] if trait else []
        if call := visibility.first_wrong_call(plainest):
            self.remarks.append(call)
        return tried

    def _find_cause_in_answers(self, failure: Trial, tried: list[Trial]) -> None:
        experiments, ordinary = self.experiments, self.experiments.run(ORDINARY)
        self.from_answers = known.mistakes(experiments, tried, 1)
        if not self.from_answers and is_small(ordinary.problem):
            # The judge's own problems come first, so that no hint depends on the chosen cases.
            own = next((trial for trial in (ordinary, *tried) if trial.verdict.is_wrong), failure)
            pair = known.mistakes(experiments, tried, 2)
            self.from_answers = pair or probes.locate(experiments, own)

    def _plainest_failure(self) -> Trial:
        """The failure with fewest features, and about enough tokens to show something."""
        failures = [trial for trial in self.trials if trial.verdict.is_wrong]
        return min(
            failures, key=lambda t: (len(t.problem.features), abs(t.problem.T - TOKENS_TO_SHOW))
        )

    def findings(self) -> list[Finding]:
        found = composed(self.mending, self.from_answers) if self.mending else self.from_answers
        if not (self.near_miss or self.remarks):
            return found
        first, *rest = found or [Finding(["unknown"], [NO_EVIDENCE])]
        if miss := self.near_miss:  # the flag is all that there is to say
            first = replace(
                first, stages=miss.stages, sentences=miss.sentences, mistake=miss.mistake
            )
        return [replace(first, sentences=[*first.sentences, *self.remarks]), *rest]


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
        is_alike = are_alike(worker.call(failure.problem), failure.outcome, atol=REPEATS_WITHIN)
        yield worker if is_alike and worker.form.fitting == runner.form.fitting else None
