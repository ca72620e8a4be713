"""Following the numbers of one run, back to the first that is no part of attention.

The code runs once on a small random problem, and every evaluation of an expression is a `Step`. A
table holds every number that some right program might compute (fingerprints.py), so each number in
a step is either known, with what it is and where it belongs, or unknown (flow.py).

The fault is `noticed` at the first of these that there is:

1. `scramble`: a step that put right numbers in wrong places, if the first bad step used them;
2. `unknown`: the first step whose unknown numbers reach the end, and never turn into known ones;
3. `failure`: the step that crashed, or first gave NaN or infinity.

Ahead of any of them comes `unusual`: a step that a problem which passes never reaches. The blame
then moves to where the cause lies (blame.py).
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cached_property

from ...arrays import numbers_of
from ...attention.backward import Backward
from ...crash import Crash
from ...recording.code import variable
from ...recording.recorder import Recorder, Step
from ...source.names import NAMES_SCORES
from ...variants.rope import Even, Rope
from .fingerprints import (
    CHANCE,
    PRODUCTS,
    SCORES,
    TURNED,
    UNMASKED,
    WEIGHTS,
    Fingerprints,
    K,
    O,
    Q,
    hides,
)
from .flow import Flow
from .rerun import Run


class Trace(Flow):
    """`passing` are the runs on simpler problems that pass, and `usual` the lines that they run."""

    def __init__(
        self, recorder: Recorder, run: Run, table: Fingerprints, passing: Sequence[Recorder] = ()
    ) -> None:
        super().__init__(recorder, run, table)
        self.passing, self.is_masked = passing, table.problem.visible() is not None
        self.usual = {other.code.line_of(node) for other in passing for node in other.samples}

    @cached_property
    def crash(self) -> Crash | None:
        return Crash(self.run.crash) if self.run.crash else None

    @cached_property
    def has_unmeasured_rotation(self) -> bool:
        """Whether a fault kept its rotation from being measured, so that scores are unknown."""
        is_declared = self.problem.has(Even) and not self.problem.has(Rope)
        if not is_declared or self.usual or SCORES in self.reached:
            return False
        return bool(self.run.crash or self.run.outcome.broke_down) or self.multiplies_by_a_table()

    def multiplies_by_a_table(self) -> bool:
        """Whether the first unknown numbers come from Q or K in a line that has a table."""
        if not (self.unknown and {Q, K} <= self.reached.keys()):
            return False
        lines = (self.evaluated(step, step) for step in (self.unknown, *self.calls(self.unknown)))
        arrays = (part for line in lines for part in line if len(part.kind.shape) > 1)
        return PRODUCTS not in self.reached and not all(map(self.has_data, arrays))

    @cached_property
    def may_have_another_rotation(self) -> bool:
        """Whether neither Q nor K turns as was measured, which a fault in one can bring about."""
        is_turned = any(quantity in self.reached for quantity in (*TURNED, SCORES))
        return self.problem.has(Rope) and not (self.usual or is_turned)

    @property
    def is_turned(self) -> bool:
        """Whether the problem has a rotation, and the run makes it rightly."""
        has_both = {*TURNED} <= self.reached.keys() or SCORES in self.reached
        return self.problem.has(Rope) and has_both

    @property
    def has_a_wrong_turn(self) -> bool:
        """Whether Q and K are right, but not once they are turned."""
        return self.problem.has(Rope) and {Q, K} <= self.reached.keys() and not self.is_turned

    def is_usual(self, step: Step) -> bool:
        return self.code.line_of(step.node) in self.usual

    @property
    def noticed(self) -> Step | None:
        seen = self.scramble or self.unknown or self.failure
        if not (seen and self.unusual):
            return seen or self.unusual
        return seen if not self.is_usual(seen) or seen.index < self.unusual.index else self.unusual

    @cached_property
    def failure(self) -> Step | None:
        """The step that crashed, or else the first that turned finite data into NaN or infinity."""
        if self.run.crash_line and self.recorder.unended:
            statement = self.code.statement((last := self.recorder.unended[-1]).node)
            if statement.lineno <= self.run.crash_line <= (statement.end_lineno or 0):
                return last
        if not self.run.outcome.broke_down:
            return None
        for step in self.steps:
            if step.is_broken and any(
                part.numbers is not None for part in self.recorder.parts(step)
            ):
                return step
        return None

    @cached_property
    def unknown(self) -> Step | None:
        """The first step whose unknown numbers reach the end, and never turn into known ones."""
        if self.table.knows_only_tokens:
            return None
        reaching = self._numbers_at_the_end()
        cleared: set[float] = set()  # known numbers were made from these
        first = earliest = None
        for step, made in reversed(self.made.items()):
            doubtful = {x for x in made if x not in self.known and x not in cleared}
            if not doubtful:
                cleared |= self.inputs(step)
                continue
            earliest = step
            if not reaching.isdisjoint(doubtful):
                reaching |= self.inputs(step)
                first = step
        # Weights of 0 and 1 leave no trail, so the trail may end after the fault.
        has_weights = any(q.made_in == "softmax" for q in self.quantities(self.known))
        is_late = first and not has_weights and self.stage_of(first) == "weighting"
        return earliest if is_late else first

    def _numbers_at_the_end(self) -> set[float]:
        if self.failure:
            return self.inputs(self.failure)
        returned = self.data_in(self.run.outcome.output) or self.data_in(
            numbers_of(self.run.result)
        )
        return returned or set(next(reversed(self.made.values()), ()))

    @cached_property
    def scramble(self) -> Step | None:
        """The step that put right numbers in wrong places, if the first bad step used them."""
        bad = self.unknown or self.failure or (self.steps[-1] if self.steps else None)
        if not (bad and self.table.is_unambiguous):
            return None
        used = {p.node: p for step in (bad, *self.calls(bad)) for p in self.evaluated(step, bad)}
        if not (read := next(filter(self.is_scrambled, used.values()), None)):
            return None
        numbers = self.data_of(read)
        alike = (step for step in self.steps if self.held[step] >= numbers)
        return next(filter(self.is_scrambled, alike), read)

    def evaluated(self, step: Step, until: Step) -> list[Step]:
        """What the step's statement had evaluated, by the end of that other step."""
        statement = self.code.statement(step.node)
        while step.outer and self.code.statement(step.outer.node) is statement:
            step = step.outer
        steps = self.steps[step.first : until.index + 1 if until.has_ended else None]
        return [part for part in steps if self.code.statement(part.node) is statement]

    @cached_property
    def unusual(self) -> Step | None:
        """The first work on data that a problem which passes does not get, as under `if mask`."""
        if not self.usual or self.problem.has(Backward):  # all of a backward pass is new work
            return None
        for step in self.steps:
            is_test = isinstance(self.code.statement(step.node), ast.If)
            only_stores = step not in self.made and self.problem.calls()  # as a cache should
            if is_test or self.is_usual(step) or only_stores or variable(step.node):
                continue
            if self.has_data(step):
                return step
        return None

    @cached_property
    def has_scores(self) -> bool:
        """Whether it made any. Scores that are all alike give constant weights, and no trail."""
        return any(q.made_in in ("scores", "softmax") for q in self.quantities(self.known))

    # ---- Slips of particular kinds

    @cached_property
    def empty_call(self) -> Step | None:
        """The call whose None the crash, the first NaN or the answer was given."""
        given = self._own_parts(self.failure) if self.failure else self.steps[-1:]
        for origin in (self.origin(step) for step in given if step.value is None):
            is_used = not isinstance(self.code.parents[origin.node], ast.Expr)
            if isinstance(origin.node, ast.Call) and is_used:
                return origin
        return None

    @cached_property
    def forgotten_return(self) -> Step | None:
        """The last step of a function of the user's that computed numbers, and returned None."""
        if not (call := self.empty_call):
            is_silent = self.run.result is None and not self.run.crash
            return self.steps[-1] if is_silent and O in self.reached else None
        caller = self.function(call)
        own = [step for step in self.recorder.operands(call) if self.function(step) is not caller]
        return own[-1] if own else None

    @cached_property
    def idle(self) -> Step | None:
        """A statement such as `x = x`, from which a step must be missing."""
        for step in self.last_steps:
            names = list(map(variable, getattr(step.node, "targets", [])))
            is_a_copy = names and names[0] and names == [variable(vars(step.node)["value"])]
            fills_a_branch = isinstance(self.code.parents[step.node], ast.If)
            if is_a_copy and self.has_data(step) and not fills_a_branch:
                return step
        return None

    @cached_property
    def discarded(self) -> Step | None:
        """A statement that computes numbers, and drops them."""
        for step in self.last_steps:
            is_dropped = isinstance(self.code.parents[step.node], ast.Expr) and self.has_data(step)
            if is_dropped and all(part.value is not step.value for part in self._own_parts(step)):
                return step
        return None

    def _own_parts(self, step: Step) -> list[Step]:
        """Its parts, without those within the functions that it calls."""
        function = self.function(step)
        return [part for part in self.recorder.parts(step) if self.function(part) is function]

    @cached_property
    def reused(self) -> Step | None:
        """Where an array was made that changes, while a list holds it several times."""
        for step in self._evaluated_when_noticed():
            items = step.value
            if isinstance(items, list) and len(items) > 1 and items[0] is items[1]:
                alike = [other for other in self.steps if other.value is items[0]]
                if len({other.identity for other in alike if self.held[other] & self.data}) > 1:
                    return alike[0]
        return None

    @cached_property
    def overwriter(self) -> Step | None:
        """The step that put constants among the scores, other than as the problem's mask does."""
        p = self.problem
        if self.run.crash or p.calls():
            return None
        for step in self._evaluated_when_noticed():
            if step.numbers is None or step.numbers.shape[-2:] != (p.T, p.key_count):
                continue
            has_constants = not self.data.issuperset(step.numbers.ravel().tolist())
            is_unscaled = self.quantities(self.held[step])[PRODUCTS] > CHANCE
            if (
                has_constants
                and (is_unscaled or self._holds_scores(step))
                and not hides(step.numbers, p)
            ):
                return self._writer(step)
        return None

    @cached_property
    def late_mask(self) -> Step | None:
        """The step that hides keys among weights which a softmax has already shared out."""
        visible = self.problem.visible()
        if visible is None or WEIGHTS in self.reached:
            return None
        for step in self.steps:
            if step.numbers is None or step.numbers.shape[-2:] != visible.shape:
                continue
            hides_rightly = ((step.numbers != 0) == visible).all(axis=(-2, -1)).any()
            if hides_rightly and self.quantities(self.held[step])[UNMASKED] > CHANCE:
                return self._writer(step)
        return None

    @cached_property
    def top_left_triangle(self) -> Step | None:
        """A library's call with `is_causal` on, where a cache gives it more keys than queries."""
        if not self.problem.calls():
            return None
        for step in self.steps:
            flags = [k.value for k in getattr(step.node, "keywords", []) if k.arg == "is_causal"]
            operands = self.recorder.operands(step) if flags else []
            given = (*flags, *(part for part in operands if part.node in flags))
            is_on = any(getattr(flag, "value", None) is True for flag in given)  # or a literal
            lengths = {part.kind.shape[-2:-1] for part in operands if self.has_data(part)}
            if is_on and len(lengths) > 1 and len({*map(self.function, operands)}) == 1:
                return step
        return None

    def is_a_head_named_as_scores(self, step: Step) -> bool:
        """Whether it is a variable such as `scores`, with the shape of Q and not of Q Kᵀ."""
        p = self.problem
        is_a_head = step.kind.shape[-2:] == (p.T, p.d_k) != (p.T, p.key_count)
        return is_a_head and bool(re.fullmatch(NAMES_SCORES, variable(step.node)))

    def given_table(self, step: Step) -> Step | None:
        """Where a mask or a table was made that the step uses, if that was on another line."""
        for part in self._own_parts(step):
            if (
                variable(part.node)
                and part.kind.is_array
                and part.kind.shape
                and not self.has_data(part)
            ):
                origin = self.origin(part)
                is_computed = not variable(origin.node) or "." in variable(origin.node)
                if is_computed and self.code.line_of(origin.node) != self.code.line_of(step.node):
                    return origin
        return None

    def applies_mask(self, step: Step) -> bool:
        """Whether it combines the scores with constants that are laid out as a mask is."""
        square = self.problem.T, self.problem.key_count
        squares = [part for part in self.recorder.operands(step) if part.kind.shape[-2:] == square]
        has_scores = any(map(self._holds_scores, squares))
        return self.is_masked and has_scores and not all(map(self.has_data, squares))

    def _evaluated_when_noticed(self) -> list[Step]:
        noticed = self.noticed
        return self.evaluated(noticed, noticed) if noticed else []

    def _holds_scores(self, step: Step) -> bool:
        return self.quantities(self.held[step])[SCORES] > CHANCE

    def _writer(self, read: Step) -> Step | None:
        """The step that gave an array its numbers: by making it, or by changing it in place."""
        first = next(step for step in self.steps if step.identity == read.identity)
        if not variable(first.node):
            return first
        earlier = (step for step in reversed(self.steps[: first.index]) if step.value is read.value)
        return next((step.outer for step in earlier if step.outer), None)
