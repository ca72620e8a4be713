"""Trying edits until one passes, or gets further. That proves where the fault is.

Each statement that ran gets a distance from the traced fault, and each small change that a person
might make to it gets a cost (candidates.py, edits.py). The edits are tried, cheapest first, on the
failing problem, and one that passes is then held against the other telling problems.

With several mistakes no edit passes, but the one that mends the first makes more of the right
numbers (progress.py). The search looks a little further for a better one, and mending.py then
starts it again from there.

An edit may only make up for a slip elsewhere, so plainer ones on other lines get their turn too.
One that switches a feature off is never taken (keeping.py).
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ..attention.answer import Tolerance, model_key
from ..attention.problem import Problem
from .candidates import Candidates
from .code import Edit, stored_names
from .keeping import switches_off
from .progress import Gauge
from .recording import Rerunner
from .trace import Trace

# Budgets are counts, so that a busy machine finds what a quiet one does.
EDITS = 1500  # in one search
STEPS_PER_CALL = 2000  # a run of plain loops counts as a call for each this many of its steps
LOOK_ON = 80  # more calls, once an edit has helped
CLEARLY = 0.4  # of a quantity


class Merit(NamedTuple):
    passed: int  # of the problems; 0 unless the traced one is among them
    progress: float
    runs: bool  # it no longer crashes


class Repair(NamedTuple):
    edit: Edit
    mends_problem: bool  # otherwise it only gets further, and another mistake waits
    is_clear: bool  # it passes, or computes a quantity that was missing


class Search:
    """The first problem was traced, and the third is ordinary. `calls` are left to spend."""

    def __init__(
        self,
        rerunner: Rerunner,
        trace: Trace,
        problems: Sequence[Problem],
        tolerance: Tolerance,
        calls: float,
    ) -> None:
        self.rerunner, self.trace, self.code, self.problems = rerunner, trace, trace.code, problems
        self.calls, self._price = calls, max(len(trace.steps) / STEPS_PER_CALL, 1)
        self._gauge = Gauge(rerunner, trace.recording, trace.table)
        self._key = cache(lambda i: model_key(problems[i], tolerance))
        self._passed_before = cache(lambda i: self._passes(self.code.text, i))

    def best(self) -> Repair | None:
        edits = Candidates(self.trace).ranked()[:EDITS]
        found, enough = None, 0.0  # the search ends when no more calls than this are left
        start = most = self._merit(Edit(0, self.code.trees[0], ()))
        for edit in edits:
            if self.calls <= 0 or most.passed == len(self.problems):
                break
            is_rival = found and self._line(edit) == self._line(found)
            if self.calls <= enough - (LOOK_ON / 2 if is_rival else 0):
                continue
            if (merit := self._merit(edit)) > most and self._is_fair(edit, merit, start):
                found, most = edit, merit
                enough = max(enough, self.calls - self._patience(edit, merit, start))
        if not found:
            return None
        plainest = self._plainest(found, most, edits[edits.index(found) + 1 :])
        return Repair(plainest.tidied(self.code), most.passed > 0, _is_clear(most, start))

    def _patience(self, edit: Edit, merit: Merit, start: Merit) -> float:
        """The calls to spend on finding a better edit than this: fewer, the more it has helped."""
        if merit.passed:
            return LOOK_ON
        gain = merit.progress - start.progress
        if edit.adds and not isinstance(self.code.parents[edit.node], ast.stmt):
            gain -= 1  # the rest of the expression may spoil the new numbers again
        return LOOK_ON / max(gain, 1) if gain >= CLEARLY else 5 * LOOK_ON

    def _line(self, edit: Edit) -> int:
        return self.code.statement(edit.node).lineno

    def _merit(self, edit: Edit) -> Merit:
        self.calls -= self._price
        run, progress = self._gauge.run(edit)
        if run.passes(self._key(0)):
            passed = self._passed(edit.applied(self.code))
            return Merit(passed, 0.0, bool(passed))
        return Merit(0, round(progress, 2), not run.crash)

    def _passes(self, text: str, i: int) -> bool:
        self.calls -= self._price
        return self.rerunner.run(text, self.problems[i]).passes(self._key(i))

    def _passed(self, text: str) -> int:
        """0 if it breaks what was right, or passes the first problem by a coincidence of sizes."""
        passed = 1
        for i in range(1, len(self.problems)):
            if self._passes(text, i):
                passed += 1
            elif i == 1 or self._passed_before(i):
                return 0
        return passed

    def _is_fair(self, edit: Edit, merit: Merit, start: Merit) -> bool:
        if not merit.passed and merit.progress <= start.progress:
            # Any edit may stop a crash. But an object's layers make no sense until it is built.
            in_constructor = getattr(self.code.function(edit.node), "name", "") == "__init__"
            return self.rerunner.loaded.binding.is_blind and in_constructor
        if self._passed_before(2) and not self._passes(edit.applied(self.code), 2):
            return False  # as smaller scores would put an overflow off
        # It adds to a line that ordinary problems take, while this one takes another.
        is_patch = edit.adds and self.trace.unusual and self._line(edit) in self.trace.usual
        return not (is_patch or switches_off(self.rerunner, self.trace, edit, self.problems))

    def _plainest(self, found: Edit, merit: Merit, rest: list[Edit]) -> Edit:
        """An edit as good that adds nothing, or that mends a value which `found` leaves unused."""

        stored = cache(stored_names)

        def is_plainer(edit: Edit) -> bool:
            if found.leaves_unused in stored(self.code.statement(edit.node)):
                return True
            return found.adds and not edit.adds and edit.cost < max(found.cost + 1, 4)

        rivals = [edit for edit in rest if self._line(edit) != self._line(found)]
        for edit in list(filter(is_plainer, rivals))[: int(LOOK_ON / self._price)]:
            is_as_good = self._merit(edit) >= merit
            if is_as_good and not switches_off(self.rerunner, self.trace, edit, self.problems):
                return edit
        return found


def _is_clear(merit: Merit, start: Merit) -> bool:
    return merit.passed > 0 or merit.progress >= start.progress + CLEARLY
