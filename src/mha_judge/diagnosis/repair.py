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
from .code import Edit, stored_names, variable
from .keeping import switches_off
from .progress import Gauge
from .recording import Rerunner, Run
from .trace import Trace

# Budgets are counts, so that a busy machine finds what a quiet one does.
EDITS = 1500  # in one search
STEPS_PER_CALL = 4000  # a run of plain loops counts as a call for each this many of its steps
LOOK_ON = 80  # more calls, once an edit has helped
NOISE, CLEARLY = 0.05, 0.45  # of a quantity
PAST_A_CRASH = 0.1  # of its gain counts, where an edit only removes what crashed
WITHIN = 0.45  # of its gain counts, where the rest of an expression may spoil the new numbers again


class Merit(NamedTuple):
    passed: int  # of the problems; 0 unless the traced one is among them
    gain: float  # in progress
    runs: bool  # it no longer crashes


class Repair(NamedTuple):
    edit: Edit
    mends_problem: bool  # otherwise it only gets further, and another mistake waits
    changes_form: bool  # the way to call it must be worked out again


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
        self._candidates = Candidates(trace)
        self._gauge = Gauge(rerunner, trace.recording, trace.table)
        self._key = cache(lambda i: model_key(problems[i], tolerance))
        self._before = cache(lambda i: self._run(self.code.text, i))

    def best(self) -> Repair | None:
        if needed := self._candidates.initialisation():
            return Repair(needed, False, True)
        edits = self._candidates.ranked()
        dropped = self.trace.is_masked and self.trace.usual and self.trace.discarded
        if dropped and edits and edits[0].node is self.code.statement(dropped.node):
            return Repair(edits[0], False, True)  # a mask with no effect has shown no convention
        found: Edit | None = None
        enough = 0.0  # the search ends when no more calls than this are left
        most = Merit(0, 0.0, not self.trace.run.crash)
        for edit in edits[:EDITS]:
            if self.calls <= 0 or most.passed == len(self.problems):
                break
            is_rival = found and self._line(edit) == self._line(found)
            # The place may be right, and the edit not.
            is_doubtful = found and not most.passed and (most.gain < 1 or edit.node is found.node)
            is_late = self.calls <= enough - (LOOK_ON / 2 if is_rival else 0)
            if is_late and not (is_rival and is_doubtful):
                continue
            if (merit := self._merit(edit)) > most and self._is_fair(edit, merit):
                found, most = edit, merit
                enough = max(enough, self.calls - self._patience(merit))
        if not found:
            return None
        while plainer := self._plainer(found, most, edits[edits.index(found) + 1 :]):
            found, most = plainer
        is_blind = self.rerunner.loaded.binding.is_blind
        return Repair(found.tidied(self.code), most.passed > 0, is_blind)

    def _patience(self, merit: Merit) -> float:
        """The calls to spend on finding a better edit than this: fewer, the more it has helped."""
        if merit.passed:
            return LOOK_ON
        return LOOK_ON / max(merit.gain, 1) if merit.gain >= CLEARLY else 5 * LOOK_ON

    def _line(self, edit: Edit) -> int:
        return self.code.statement(edit.node).lineno

    def _merit(self, edit: Edit) -> Merit:
        self.calls -= self._price
        run, progress = self._gauge.run(edit)
        if run.passes(self._key(0)):
            passed = self._passed(edit.applied(self.code))
            return Merit(passed, 0.0, bool(passed))
        failure = self.trace.failure
        feeds_crash = failure and self.code.parents.get(edit.node) is failure.node
        share = WITHIN if edit.adds_within(self.code) and not feeds_crash else 1.0
        share = PAST_A_CRASH if edit.removes and self.trace.run.crash else share
        gain = round(share * (progress - self._gauge.start), 2)
        return Merit(0, 0.0 if 0 < gain < NOISE else gain, not run.crash)

    def _run(self, text: str, i: int) -> Run:
        self.calls -= self._price
        return self.rerunner.run(text, self.problems[i])

    def _passed_before(self, i: int) -> bool:
        return self._before(i).passes(self._key(i))

    def _passed(self, text: str) -> int:
        """0 if it breaks what was right, or passes the first problem by a coincidence of sizes."""
        passed = 1
        for i in range(1, len(self.problems)):
            run = self._run(text, i)
            crashes = run.crash and not run.outcome.broke_down  # an overflow is another mistake
            if run.passes(self._key(i)):
                passed += 1
            elif i == 1 or self._passed_before(i) or (crashes and not self._before(i).crash):
                return 0
        return passed

    def _is_fair(self, edit: Edit, merit: Merit) -> bool:
        if not merit.passed and merit.gain <= 0:
            # Any edit may stop a crash. But an object's layers make no sense until it is built.
            in_constructor = getattr(self.code.function(edit.node), "name", "") == "__init__"
            return self.rerunner.loaded.binding.is_blind and in_constructor
        if self._passed_before(2) and not self._run(edit.applied(self.code), 2).passes(
            self._key(2)
        ):
            return False  # as smaller scores would put an overflow off
        # It adds to a line that ordinary problems take, while this one takes another.
        is_patch = edit.adds and self.trace.unusual and self._line(edit) in self.trace.usual
        return not (is_patch or switches_off(self.rerunner, self.trace, edit, self.problems))

    def _plainer(self, found: Edit, merit: Merit, rest: list[Edit]) -> tuple[Edit, Merit] | None:
        """An edit as good that adds nothing, or that mends a value where `found` only avoids it."""
        stored, step = cache(stored_names), self.trace.recording.samples.get(found.node)
        is_size = step and variable(step.node) and step.index >= 0 and not self.trace.has_data(step)
        is_copied = isinstance(self.code.parents[found.node], ast.Assign)  # as in `d_k = d_model`
        # A size that others read may be right for them, unless everything passes.
        is_shared = self._candidates.reads[variable(found.node)] > 1 and not merit.passed
        made_in = None
        if step and is_size and not (is_copied or is_shared):
            made_in = self.code.statement(self.trace.origin(step).node)

        def is_plainer(edit: Edit) -> bool:
            statement = self.code.statement(edit.node)
            if statement is made_in or found.leaves_unused in stored(statement):
                return True
            return found.adds and not edit.adds and edit.cost < max(found.cost + 1, 4)

        rivals = [edit for edit in rest if self._line(edit) != self._line(found)]
        most = (3 if made_in or found.leaves_unused else 1) * LOOK_ON / self._price
        for edit in list(filter(is_plainer, rivals))[: int(most)]:
            if (its := self._merit(edit)) >= merit and self._is_fair(edit, its):
                return edit, its
        return None
