"""Following the numbers of one run, back to the first that is no part of attention.

The code runs once on a small random problem, and every evaluation of an expression is a `Step`
(recording.py). A table holds every number that some right program might compute
(fingerprints.py), so each number in a step is either known, with what it is and where it belongs,
or unknown.

`Values` sorts those numbers: which are data and not constants, which step first made each, and
which quantities were computed whole. `Trace` then looks for the fault, in this order:

1. a step that put right numbers in wrong places, if the first bad step used them;
2. the first step whose unknown numbers reach the end, and never turn into known ones;
3. the step that crashed, or first gave NaN or infinity;
4. ahead of any of these, a step that a problem which passes never reaches.

Last, the blame moves to where the cause lies: a shape, a mask, a missing bias, or a helper's call.
"""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np

from ..attention.forward import STAGES, Stage
from ..binding.call import numbers_of
from .code import variable
from .fingerprints import (
    BIASES,
    CHANCE,
    GIVEN,
    SCORES,
    UNBIASED,
    WEIGHTS,
    Fingerprints,
    H,
    K,
    O,
    Q,
    Quantity,
    Reading,
    V,
    hides,
)
from .recording import Recording, Run, Step, kind_of

NOT_DATA = frozenset([0.0, 1.0, np.inf, -np.inf])


class Values:
    def __init__(self, recording: Recording, run: Run, table: Fingerprints) -> None:
        self.recording, self.code, self.run, self.table = recording, recording.code, run, table
        self.steps, self.crash_line = recording.steps, run.crash_line
        self.held = {step: self._data_in(step.numbers) for step in self.steps}
        self.made: dict[Step, set[float]] = {}  # the numbers that a step was first to compute
        self.known: dict[float, int] = {}  # their rows in the table
        self.data: set[float] = set()  # as opposed to constants and a module's first weights
        seen, fresh = set[float](), dict[Step, set[float]]()
        for step in self.steps:
            if not self.held[step] <= seen:
                fresh[step] = self.held[step] - seen
                seen |= fresh[step]
        singles = [x for numbers in fresh.values() if len(numbers) == 1 for x in numbers]
        for listed in (singles, *(list(numbers) for numbers in fresh.values() if len(numbers) > 1)):
            rows = table.find(np.array(listed), together=listed is not singles).tolist()
            self.known.update((x, row) for x, row in zip(listed, rows) if row >= 0)
        for step, numbers in fresh.items():
            if not self.data.isdisjoint(self._inputs(step)):
                self.made[step] = numbers
            self.data |= numbers if step in self.made else {x for x in numbers if x in self.known}

    def _data_in(self, numbers: np.ndarray | None) -> set[float]:
        listed = [] if numbers is None else numbers.ravel().tolist()
        return {x for x in listed if x > self.table.floor} - NOT_DATA

    def _inputs(self, step: Step) -> set[float]:
        """The numbers in its parts. Those of which only a size was taken do not count."""
        numbers, i = set[float](), (step.index if step.index >= 0 else len(self.steps)) - 1
        while i >= step.first:
            part = self.steps[i]
            numbers |= self.held[part]
            is_size = isinstance(part.value, int) or getattr(part.node, "attr", "") == "shape"
            i = (part.first if is_size else i) - 1
        return numbers

    def has_data(self, step: Step) -> bool:
        return not self.data.isdisjoint(self._data_of(step))

    def _data_of(self, step: Step) -> set[float]:
        return self.held.get(step) or self._data_in(numbers_of(step.value))

    @cached_property
    def last_steps(self) -> list[Step]:
        """The last evaluation of each node."""
        return list({step.node: step for step in self.steps}.values())

    def reading(self, step: Step) -> Reading | None:
        return self.table.read(numbers_of(step.value) if step.numbers is None else step.numbers)

    def quantities(self, numbers: Iterable[float]) -> Counter[Quantity]:
        rows = {self.known[x] for x in numbers if x in self.known}
        return Counter(map(self.table.quantity_of, rows))

    def calls(self, step: Step) -> list[Step]:
        """The calls to the user's own functions that led here, innermost first."""
        found = []
        while outer := step.outer:
            if self.code.function(outer.node) is not self.code.function(step.node):
                found.append(outer)
            step = outer
        return found

    def source(self, step: Step) -> Step | None:
        """The step that handed this one its value: an assignment, an argument or a `return`."""
        operands = self.recording.operands(step)
        if isinstance(step.node, ast.Assign):
            return next((one for one in operands if one.node is step.node.value), None)
        if not (name := variable(step.node)):
            returned = (s for s in operands if isinstance(self.code.parents[s.node], ast.Return))
            return next(returned, None)
        function, calls = self.code.function(step.node), self.calls(step)
        for one in reversed(self.steps[: step.index]):
            is_visible = "." in name or self.code.function(one.node) in (function, None)
            is_assigned = name in map(variable, getattr(one.node, "targets", []))
            if is_assigned and is_visible and one.value is step.value:
                return one
        given = self.recording.operands(calls[0]) if calls else []
        return next((s for s in given if s.value is step.value and s.index < step.first), None)

    def origin(self, step: Step) -> Step:
        """The step that made the value which this one only holds."""
        while source := self.source(step):
            step = source
        return step

    def is_given(self, name: str) -> bool:
        """Whether it is a parameter or an attribute, and no mere local."""
        return "." in name or any(getattr(node, "arg", "") == name for node in self.code.nodes)

    def _made_within(self, step: Step) -> Counter[Quantity]:
        inside = [*self.recording.parts(step), step]
        return self.quantities(x for one in inside for x in self.made.get(one, ()))

    def stage_of(self, step: Step) -> Stage:
        """By what the step makes or moves, if that is known. Otherwise by what it is given."""
        reading = None if step.index < 0 else self.reading(step)
        if reading and reading.is_scrambled:
            return reading.quantities[0].moved_in or "unknown"
        made = self._made_within(step)
        operands = (x for one in self.recording.operands(step) for x in self.held[one])
        given = self.quantities(operands) or self.quantities(self._inputs(step))
        if made and self.made.get(step, set()) <= self.known.keys() and step.index >= 0:
            return max((quantity.made_in for quantity in made), key=_rank)
        if reading and not made:
            return reading.quantities[0].moved_in or reading.quantities[0].used_in
        latest = max(given, key=lambda q: (_rank(q.made_in), -_rank(q.used_in)), default=None)
        return (self._skipped_move(step) or latest.used_in) if latest else "unknown"

    def _skipped_move(self, step: Step) -> Stage | None:
        """Where Q and K are used with all their heads at once, or H with its heads still apart."""
        readings = list(filter(None, map(self.reading, self.recording.operands(step))))
        held = [(one.quantities, "hk" in one.axes) for one in readings]
        if self.table.problem.h > 1 and held == [([Q], True), ([K], True)]:
            return "split"
        return "merge" if self.table.problem.h > 1 and held == [([H], False)] else None

    def stages_at(self, line: int) -> list[Stage]:
        """Those of the statement on a line, with what it calls. The last comes first."""
        stages = list[Stage]()
        for step in self.last_steps:
            if self.code.statement(step.node).lineno == line and not variable(step.node):
                stages += sorted((one.made_in for one in self._made_within(step)), key=_rank)
                is_array = step.numbers is not None and step.numbers.ndim
                if is_array and self.has_data(step) and self.reading(step):
                    stages.append(self.stage_of(step))
        return [stage for stage in dict.fromkeys(reversed(stages)) if stage != "unknown"]

    # ---- how far it is right

    @cached_property
    def reached(self) -> dict[Quantity, Step]:
        """The quantities that it computed whole, each with the step that began it."""
        counts, first = self.quantities(self.known), dict[Quantity, Step]()
        for step, made in self.made.items():
            for quantity, count in self.quantities(made).items():
                if 4 * count > len(made):  # one product may make Q, K and V
                    first.setdefault(quantity, step)
        return {q: step for q, step in first.items() if counts[q] >= self.table.count(q)}

    def telling_step(self, step: Step) -> Step:
        """The step itself or, if its function serves several callers, the call."""
        for call in self.calls(step):
            if len(self._callers[self.code.function(step.node)]) > 1:
                step = call
        return step

    @cached_property
    def _callers(self) -> dict[ast.AST | None, set[tuple[ast.AST, ...]]]:
        paths = defaultdict(set)
        for step in self.made:
            paths[self.code.function(step.node)].add(tuple(c.node for c in self.calls(step)))
        return paths


def _rank(stage: Stage) -> int:
    return -1 if stage == "unknown" else STAGES.index(stage)


class Trace(Values):
    """`usual` holds the lines that run on an ordinary problem too, if that one passes."""

    def __init__(
        self, recording: Recording, run: Run, table: Fingerprints, usual: Collection[int] = ()
    ) -> None:
        super().__init__(recording, run, table)
        self.usual, self.is_masked = usual, table.problem.visible() is not None

    @cached_property
    def failure(self) -> Step | None:
        """The step that crashed, or else the first that turned finite data into NaN or infinity."""
        if self.crash_line and self.recording.unended:
            statement = self.code.statement((last := self.recording.unended[-1]).node)
            if statement.lineno <= self.crash_line <= (statement.end_lineno or 0):
                return last
        for step in self.steps if self.run.outcome.broke_down else []:
            parts = self.recording.parts(step) if step.is_broken else []
            if any(part.numbers is not None for part in parts):
                return step
        return None

    @cached_property
    def unknown(self) -> Step | None:
        """The first step whose unknown numbers reach the end, and never turn into known ones."""
        if self.failure:
            reaching = self._inputs(self.failure)
        else:
            output, result = self.run.outcome.output, numbers_of(self.run.result)
            last_made = next(reversed(self.made.values()), ())
            reaching = self._data_in(output) or self._data_in(result) or set(last_made)
        cleared, first, earliest = set[float](), None, None
        for step, made in reversed(self.made.items()):
            if not (doubtful := {x for x in made if x not in self.known and x not in cleared}):
                cleared |= self._inputs(step)
            elif not reaching.isdisjoint(doubtful):
                reaching |= self._inputs(step)
                first = step
            earliest = step if doubtful else earliest
        has_weights = any(q.made_in == "softmax" for q in self.quantities(self.known))
        is_late = first and not has_weights and self.stage_of(first) == "weighting"
        return earliest if is_late else first

    @cached_property
    def has_scores(self) -> bool:
        """Scores that are all alike give constant weights, and so leave no trail to follow back."""
        return any(q.made_in in ("scores", "softmax") for q in self.quantities(self.known))

    @cached_property
    def scramble(self) -> Step | None:
        """The step that put right numbers in wrong places, if the first bad step used them."""
        noticed = self.unknown or self.failure or (self.steps[-1] if self.steps else None)
        if not (noticed and self.table.is_telling):
            return None
        whole = [noticed, *self.calls(noticed)]
        used = {part.node: part for step in whole for part in self._given_to(step, noticed)}
        for one in filter(self.is_scrambled, used.values()):
            numbers = self._data_of(one)
            alike = (step for step in self.steps if self.held[step] >= numbers)
            return next(filter(self.is_scrambled, alike), one)
        return None

    def _given_to(self, step: Step, noticed: Step) -> list[Step]:
        """What its statement had evaluated when the fault was noticed."""
        statement = self.code.statement(step.node)
        while step.outer and self.code.statement(step.outer.node) is statement:
            step = step.outer
        steps = self.steps[step.first : noticed.index + 1 if noticed.index >= 0 else None]
        return [one for one in steps if self.code.statement(one.node) is statement]

    def is_scrambled(self, step: Step) -> bool:
        reading = kind_of(step.value).shape and self.reading(step)
        return bool(reading and reading.is_scrambled)

    @cached_property
    def unusual(self) -> Step | None:
        """The first work on data that a problem which passes does not get, as under `if mask`."""
        for step in self.steps if self.usual else []:
            statement = self.code.statement(step.node)
            is_new = not isinstance(statement, ast.If) and statement.lineno not in self.usual
            only_stores = step not in self.made and self.table.problem.calls()  # as a cache should
            if is_new and not (variable(step.node) or only_stores) and self.has_data(step):
                return step
        return None

    @cached_property
    def empty_call(self) -> Step | None:
        """The call whose None the crash, the first NaN or the answer was given."""
        given = self._given_to_call(self.failure) if self.failure else self.steps[-1:]
        origins = (self.origin(one) for one in given if one.value is None)
        calls = (one for one in origins if isinstance(one.node, ast.Call))
        return next((c for c in calls if not isinstance(self.code.parents[c.node], ast.Expr)), None)

    @cached_property
    def forgotten_return(self) -> Step | None:
        """The last step of a function of the user's that computed numbers, and returned None."""
        if not (call := self.empty_call):
            is_silent = self.run.result is None and not self.run.crash
            return self.steps[-1] if is_silent and O in self.reached else None
        caller = self.code.function(call.node)
        own = [s for s in self.recording.operands(call) if self.code.function(s.node) is not caller]
        return own[-1] if own else None

    @cached_property
    def discarded(self) -> Step | None:
        """A statement that computes numbers, and drops them."""
        for step in self.last_steps:
            is_dropped = isinstance(self.code.parents[step.node], ast.Expr) and self.has_data(step)
            if is_dropped and all(one.value is not step.value for one in self._given_to_call(step)):
                return step
        return None

    def _given_to_call(self, step: Step) -> list[Step]:
        function = self.code.function(step.node)
        return [s for s in self.recording.parts(step) if self.code.function(s.node) is function]

    @property
    def noticed(self) -> Step | None:
        seen = self.scramble or self.unknown or self.failure
        if not (seen and self.unusual):
            return seen or self.unusual
        is_unusual_too = self.code.statement(seen.node).lineno not in self.usual
        return seen if is_unusual_too or seen.index < self.unusual.index else self.unusual

    @cached_property
    def fault(self) -> Step | None:
        if self.empty_call and not self.unknown:
            return self.forgotten_return or self.empty_call
        if not (step := self.noticed):
            return None
        if cause := self.reused or self._instead_of_h(step):
            return cause
        if step is self.scramble and (layout := self._layout_of(step)):
            return layout
        if step is self.failure and (part := self._one_head_of_h(step)):
            return self.origin(part)
        if self.spoiler:
            return self.spoiler
        if step is self.unknown and (some := self._only_some_scores(step)):
            return self.origin(some)
        if lacking := self._lacking_bias(step):
            return self.telling_step(lacking) if {Q, V} & self.reached.keys() else lacking
        # A helper that is right for other callers passes the blame to its call.
        calls, function = self.calls(step), self.code.function(step.node)
        others = (one for one in self.made if calls and self.code.function(one.node) is function)
        for theirs in filter(None, dict.fromkeys(tuple(self.calls(one)) for one in others)):
            differing = [call for call in calls if call.node not in [t.node for t in theirs]]
            was_right = theirs[0].index >= 0 and self.reading(theirs[0])
            if was_right and (differing or (self.usual and theirs[0] is not calls[0])):
                return (differing or calls)[0]
        return step

    @cached_property
    def spoiler(self) -> Step | None:
        """The step that put constants among the scores, other than as the problem's mask does."""
        noticed, p = self.noticed, self.table.problem
        given = self._given_to(noticed, noticed) if noticed and not self.run.crash else []
        for one in given if not p.calls() else []:
            if one.numbers is None or one.numbers.shape[-2:] != (p.T, p.key_count):
                continue
            has_constants = not self.data.issuperset(one.numbers.ravel().tolist())
            has_scores = self.quantities(self.held[one])[SCORES] > CHANCE
            if has_scores and has_constants and not hides(one.numbers, p):
                return self._writer(one)
        return None

    @cached_property
    def reused(self) -> Step | None:
        """Where an array was made that changes, while a list holds it several times."""
        for one in self._given_to(self.noticed, self.noticed) if self.noticed else []:
            first, second, *_ = *(one.value if isinstance(one.value, list) else []), 0, 1
            if first is second:
                alike = [step for step in self.steps if step.value is first]
                if len({step.identity for step in alike if self.held[step] & self.data}) > 1:
                    return alike[0]
        return None

    def _instead_of_h(self, step: Step) -> Step | None:
        """The first wrong use of the weights, if the output layer is given something else for H."""
        if H in self.reached or GIVEN["W_O"] not in self.quantities(self._inputs(step)):
            return None
        doubtful = (one for one, made in self.made.items() if made.isdisjoint(self.known))
        return next((s for s in doubtful if WEIGHTS in self.quantities(self._inputs(s))), None)

    def applies_mask(self, step: Step) -> bool:
        """Whether it combines the scores with constants that are laid out as a mask is."""
        p, operands = self.table.problem, self.recording.operands(step)
        squares = [s for s in operands if kind_of(s.value).shape[-2:] == (p.T, p.key_count)]
        has_scores = any(self.quantities(self.held[one])[SCORES] > CHANCE for one in squares)
        return self.is_masked and has_scores and not all(map(self.has_data, squares))

    def _writer(self, read: Step) -> Step | None:
        """The step that gave an array its numbers: by making it, or by changing it in place."""
        first = next(step for step in self.steps if step.identity == read.identity)
        if not variable(first.node):
            return first
        earlier = (s for s in reversed(self.steps[: first.index]) if s.value is read.value)
        return next((s.outer for s in earlier if s.outer), None)

    def _one_head_of_h(self, step: Step) -> Step | None:
        """The operand that holds only some heads, where the other is all of W_O."""
        held = {one: self.quantities(self._data_of(one)) for one in self.recording.operands(step)}
        p = self.table.problem
        if not any(counts[GIVEN["W_O"]] == p.W_O.size for counts in held.values()):
            return None
        return next((one for one, counts in held.items() if 0 < counts[H] < p.X.size), None)

    def _only_some_scores(self, step: Step) -> Step | None:
        """The variable with scores in it, where the run ends without ever making most of them."""
        made = self.quantities(self.known)[SCORES]
        if self.run.crash or self.is_masked:
            return None
        held = (one for one in self.recording.parts(step) if variable(one.node))
        whole = (one for one in held if self.quantities(self.held[one])[SCORES] == made > CHANCE)
        return next(whole, None) if 2 * made < self.table.count(SCORES) else None

    def _lacking_bias(self, step: Step) -> Step | None:
        """Where X W was made, if this step takes it for Q or V with no bias at hand."""
        given, seen = self.quantities(self._inputs(step)), self.quantities(self.known)
        if any(bias in given for bias in BIASES):
            return None
        pairs = (UNBIASED["Q"], Q), (UNBIASED["V"], V)
        lacking = [one for one, whole in pairs if one in given and whole not in seen]
        return self.reached.get(lacking[0]) if lacking else None

    def _layout_of(self, step: Step) -> Step | None:
        """The assignment of a shape or of columns, where that is all that a step goes by."""
        others = [one for one in self.recording.operands(step) if not self.has_data(one)]
        others = [one for one in others if kind_of(one.value).type != "module"]
        if len(others) != 1 or kind_of(others[0].value).type in ("int", "slice"):
            return None
        earlier = (s for s in reversed(self.steps[: step.index]) if isinstance(s.node, ast.Assign))
        return next((one for one in earlier if one.value is others[0].value), None)
