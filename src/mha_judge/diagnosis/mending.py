"""Mending Python code one edit at a time, until it passes everything or no edit helps.

Once it passes, each edit is undone alone. That leaves a program with just one mistake, which the
catalogue may know. If it leaves a right program, the edit was needless and is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from ..attention.mistakes import Mistake
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY, mild
from ..binding.form import Form
from ..messages import Message
from ..run.outcome import BaseRunner, Outcome, Verdict
from ..run.supervisor import Runner
from ..run.verdicts import Trial, random_trials
from . import known
from .finding import Evidence
from .investigate import Task, investigate, outcome_with
from .subject import OutOfTime, Subject, is_small

ROUNDS, CALLS = 9, 3000  # five mistakes may need more than five edits; the calls are for them all
FRESH_PROBLEMS, FRESH_SEED = 40, 20_481
EVERY_CASE, SMALL_CASES = Message("every case"), Message("all the small cases")
WITHIN_LIMITS = Message("every case but the large ones, on which it breaks a limit")


class Round(NamedTuple):
    problem: Problem
    is_ordinary: bool  # its numbers are, whatever its features
    traced: Evidence  # from the trace alone
    edited: Evidence | None = None  # from an edit that helps
    before: str = ""  # the text that was traced
    mistake: Mistake | None = None


def telling_problems(form: Form) -> list[Problem]:
    """Small problems of random numbers: two ordinary ones, then each unusual in one way."""
    p, in_batch = ORDINARY, tuple(one for one in form.features if one.batch_index == 0)
    featured = [p.adding(*some) for some in form.combinations if some != in_batch]
    problems = [
        p.adding(*in_batch),
        mild(7, 12, 3).adding(*in_batch),
        *featured,
        *(mild(*shape) for shape in [(7, 4, 2), (6, 6, 2), (5, 3, 1), (5, 3, 3), (1, 6, 2)]),
        *(
            one.but(X=12 * p.X)
            for one in featured
            if len(one.features) == 1 and one.visible() is not None
        ),
        p.but(X=40 * p.X),
        p.but(b_Q=p.b_Q + 30, b_K=p.b_K - 30),  # every score is far below 0
        p.map(lambda array: np.rint(3 * array).astype(np.int64)),
        mild(1, 1, 1),
    ]
    return [form.fit(one) for one in problems if form.takes(one)]


class Mending:
    """`rounds` holds what was found, and `proof` what `text` has passed, if that is everything."""

    def __init__(
        self, subject: Subject, runner: Runner, trials: Sequence[Trial], on_large: bool = True
    ) -> None:
        self.subject, self.runner, self.trials, self.on_large = subject, runner, trials, on_large
        self.source = runner.submission.read()
        self.text, self.rounds = self.source.text, list[Round]()
        self.proof: Message | None = None
        self._original, self._counterexamples = runner.submission, list[Problem]()
        self._calls = float(CALLS)

    def run(self) -> None:
        """It leaves the submission as it found it."""
        form, outcomes = self.subject.form, self.subject.outcomes
        try:
            if self._mend() and self.rounds and self._name_mistakes():
                self.proof = self._proof_on_large_cases()
        except OutOfTime:  # an edit that breaks a limit is no repair
            self.subject.seconds_left()
        self.runner.switch(self._original)
        self.subject.form, self.subject.outcomes = form, outcomes

    def _mend(self) -> bool:
        """Whether the text passes all the small problems in the end."""
        failing = self._first_failure()
        while failing is not None and len(self.rounds) < ROUNDS:
            if not (found := self._investigated(failing)):
                break
            self.rounds.append(found)
            if not (edited := found.edited):
                break
            self.text = edited.text
            if not (edited.mends_problem or edited.changes_form):
                continue
            if not self._load(self.text, keeps_form=edited.mends_problem):
                self.text, self.rounds[-1] = found.before, found._replace(edited=None)
                break
            failing = self._first_failure()
            if failing is not None and edited.mends_problem and self._is_new(failing):
                # The edit may have been a lucky one. Look again, with that problem as a test too.
                self._counterexamples.append(failing)
                self.text, failing = found.before, self.rounds.pop().problem
        return failing is None

    def _load(self, text: str, keeps_form: bool = True) -> bool:
        """False if the text does not load, or would be judged on less, which is no repair."""
        edited = replace(self.source, text=text)
        self.runner.switch(replace(self._original, source=edited, is_edited=True))
        before, form = self.subject.form, self.runner.form
        self.subject.form, self.subject.outcomes = form, {}
        is_less = {*form.lacks} - {*before.lacks} or {*before.features} - {*form.features}
        is_lost = before.coverage.keys() - form.coverage.keys() or (keeps_form and is_less)
        return self.runner.load().verdict is Verdict.AC and not is_lost

    def _is_new(self, failing: Problem) -> bool:
        for p in (*telling_problems(self.subject.form), *self._counterexamples):
            if np.array_equal(p.X, failing.X) and p.features == failing.features:
                return False
        return is_small(failing) and len(self._counterexamples) < 2

    def _investigated(self, failing: Problem) -> Round | None:
        form = self.subject.form
        ordinary, second, *others = telling_problems(form)
        desirable = [form.fit(ORDINARY.adding(one)) for one in form.desirable]
        problems = [failing, second, ordinary, *others, *desirable, *self._counterexamples]
        for calls in (self._calls, 0) if is_small(failing) else ():  # an edit may kill the worker
            task = Task(self.text, problems, self.subject.tolerance, calls)
            if found := self.runner.examine(self.subject.seconds_left(), investigate, task):
                traced, edited, self._calls = found
                is_ordinary = np.array_equal(failing.X, ordinary.X)
                return Round(failing, is_ordinary, traced, edited, self.text)
        return None

    def _first_failure(self) -> Problem | None:
        return next((trial.problem for trial in self._checks() if trial.verdict.is_wrong), None)

    def _checks(self) -> Iterator[Trial]:
        """The judge's own problems come first, so that no hint depends on the chosen cases."""
        subject = self.subject
        yield from map(subject.run, telling_problems(subject.form))
        own = [*(case.problem for case in subject.form.cases()), *known.quick_problems()]
        yield from map(subject.run, sorted(filter(subject.form.takes, own), key=lambda p: p.X.size))
        for old in sorted(self.trials, key=lambda trial: trial.problem.X.size):
            if is_small(old.problem) and subject.form.takes(old.problem):
                yield subject.run(old.problem, old.key)
        fresh = random_trials(self.runner, FRESH_SEED, subject.tolerance)
        yield from filter(None, islice(fresh, FRESH_PROBLEMS))

    def _proof_on_large_cases(self) -> Message | None:
        """They take as long as a whole run, so they wait until the repair is to be shown."""
        large = [old for old in self.trials if not is_small(old.problem)]
        if large and not self.on_large:
            return SMALL_CASES
        for old in sorted(large, key=lambda trial: trial.problem.X.size):
            try:
                if old.verdict.is_costly:
                    raise OutOfTime
                if self.subject.run(old.problem, old.key).verdict.is_wrong:
                    return None
            except OutOfTime:
                return None if old.verdict is Verdict.AC else WITHIN_LIMITS
        return EVERY_CASE

    def _name_mistakes(self) -> bool:
        """False if the text no longer passes, once the edits that seemed needless are dropped."""
        proved = self.text
        for one in self.rounds[::-1]:
            place = next(i for i, other in enumerate(self.rounds) if other is one)
            if not (one.edited and (alone := _undone(one.before, one.edited.text, self.text))):
                continue
            subject = self.subject.on(_Edited(self.runner, alone, self.subject))
            trials = known.evidence(subject, one.problem)
            if self.rounds[1:] and not any(trial.verdict.is_wrong for trial in trials):
                self.text = alone
                del self.rounds[place]
            elif mistakes := known.fitting(subject, trials, 1):
                self.rounds[place] = one._replace(mistake=mistakes[0])
        return self.text == proved or (self._load(self.text) and self._first_failure() is None)


class _Edited(BaseRunner):
    """Another text, called just as the one that the worker has loaded."""

    def __init__(self, runner: Runner, text: str, subject: Subject) -> None:
        self._runner, self._text, self._subject = runner, text, subject

    def load(self) -> Outcome:
        return self._runner.load()

    def call(self, problem: Problem, *, reload: bool = False) -> Outcome:
        seconds = self._subject.seconds_left()
        found = self._runner.examine(seconds, outcome_with, self._text, problem)
        return found or Outcome(Verdict.TLE)

    def close(self) -> None:
        """The worker is not its own."""


def _undone(before: str, after: str, final: str) -> str | None:
    """The final text without one edit. None if a later edit has changed the same words."""
    lines = []
    for old, new, last in zip(*(text.split("\n") for text in (before, after, final))):
        head = len(commonprefix([old, new]))
        tail = len(commonprefix([old[head:][::-1], new[head:][::-1]]))
        if old == new:
            lines.append(last)
        elif last.startswith(new[: len(new) - tail + 1]):
            lines.append(old[: len(old) - tail] + last[len(new) - tail :])
        elif last.endswith(new[max(head - 1, 0) :]):
            lines.append(last[: len(last) - len(new[head:])] + old[head:])
        else:
            return None
    return "\n".join(lines)
