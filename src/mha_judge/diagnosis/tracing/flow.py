"""The numbers of one run, sorted: which are data, which step first made each, and what they are."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from ...arrays import numbers_of
from ...attention.forward import STAGES, Stage
from ...recording.code import method_called, variable
from ...recording.recorder import Recorder, Step, is_large
from .fingerprints import Contents, Fingerprints, H, K, Q, Quantity
from .rerun import Run

NOT_DATA = frozenset([0.0, 1.0, np.inf, -np.inf])
TRAITS = ("shape", "size", "dtype", "device")
LEAST_PART = 1 / 4  # of what a step makes; one product may make Q, K and V


class Flow:
    def __init__(self, recorder: Recorder, run: Run, table: Fingerprints) -> None:
        self.recorder, self.code, self.run, self.table = recorder, recorder.code, run, table
        self.steps, self.problem = recorder.steps, table.problem
        self.held = {step: self.data_in(step.numbers) for step in self.steps}
        fresh = self._fresh_numbers()
        self.known = self._rows_of(fresh.values())  # each known number's row in the table
        self.made: dict[Step, set[float]] = {}  # the numbers that a step was first to compute
        self.data: set[float] = set()  # as opposed to constants and a module's first weights
        for step, numbers in fresh.items():
            if self.data.isdisjoint(self.inputs(step)):
                self.data |= numbers & self.known.keys()
            else:
                self.made[step] = numbers
                self.data |= numbers

    def _fresh_numbers(self) -> dict[Step, set[float]]:
        """The numbers that each step was the first to hold."""
        seen, fresh = set[float](), dict[Step, set[float]]()
        for step in self.steps:
            if not self.held[step] <= seen:
                fresh[step] = self.held[step] - seen
                seen |= fresh[step]
        return fresh

    def _rows_of(self, groups: Iterable[set[float]]) -> dict[float, int]:
        singles: list[float] = []
        rows: dict[float, int] = {}
        for group in map(list, groups):
            if len(group) == 1:
                singles += group
            else:
                rows.update(zip(group, self.table.find(np.array(group)).tolist()))
        rows.update(zip(singles, self.table.find(np.array(singles), together=False).tolist()))
        return {number: row for number, row in rows.items() if row >= 0}

    # ---- What a step holds

    def data_in(self, numbers: np.ndarray | None) -> set[float]:
        listed = [] if numbers is None else numbers.ravel().tolist()
        return {x for x in listed if x > self.table.floor} - NOT_DATA

    def data_of(self, step: Step) -> set[float]:
        if is_large(step.value):  # a table
            return set()
        return self.held.get(step) or self.data_in(numbers_of(step.value))

    def has_data(self, step: Step) -> bool:
        return not self.data.isdisjoint(self.data_of(step))

    def inputs(self, step: Step) -> set[float]:
        """The numbers in its parts. An array that only lends its size or type does not count."""
        numbers, i = set[float](), (step.index if step.has_ended else len(self.steps)) - 1
        while i >= step.first:
            part = self.steps[i]
            lends = part.node in self._lenders
            numbers |= set() if lends else self.held[part]
            is_trait = lends or isinstance(part.value, int)
            i = (part.first if is_trait else i) - 1
        return numbers

    def only_lends(self, step: Step) -> bool:
        """Whether its size or type is all that is taken from it, as in `k.shape`."""
        return not self._lenders.isdisjoint([step.node, self.code.parents.get(step.node)])

    @cached_property
    def _lenders(self) -> set[ast.AST]:
        """Such as `x.shape`, and the `x` of `table.to(x)`, `x.new_ones(T)` and `ones_like(x)`."""
        found = set[ast.AST]()
        for node in self.code.nodes:
            called = method_called(node)
            if getattr(node, "attr", "") in TRAITS:
                found.add(node)
            elif isinstance(node, ast.Call) and called.startswith("new_"):
                found.add(vars(node.func)["value"])
            elif isinstance(node, ast.Call) and (
                called == "to" or called.endswith(("_as", "_like"))
            ):
                found.update(node.args[:1])
        return found

    def contents(self, step: Step) -> Contents | None:
        if is_large(step.value):
            return None
        return self.table.read(numbers_of(step.value) if step.numbers is None else step.numbers)

    def is_scrambled(self, step: Step) -> bool:
        contents = self.contents(step) if step.kind.shape else None
        return bool(contents and contents.is_scrambled)

    def quantities(self, numbers: Iterable[float]) -> Counter[Quantity]:
        """How many of the numbers belong to each quantity."""
        rows = {self.known[x] for x in numbers if x in self.known}
        return Counter(map(self.table.quantity_of, rows))

    @cached_property
    def last_steps(self) -> list[Step]:
        """The last evaluation of each node."""
        return list({step.node: step for step in self.steps}.values())

    @cached_property
    def reached(self) -> dict[Quantity, Step]:
        """The quantities that it computed whole, each with the step that began it."""
        counts, first = self.quantities(self.known), dict[Quantity, Step]()
        for step, made in self.made.items():
            for quantity, count in self.quantities(made).items():
                if count > LEAST_PART * len(made):
                    first.setdefault(quantity, step)
        return {q: step for q, step in first.items() if counts[q] >= self.table.count(q)}

    @cached_property
    def squares(self) -> list[Step]:
        """The steps that make a number for each pair of tokens."""
        return [step for step in self.made if step.kind.shape[-2:] == (self.problem.T,) * 2]

    # ---- Where a step's value came from

    def function(self, step: Step) -> ast.AST | None:
        return self.code.function(step.node)

    def calls(self, step: Step) -> list[Step]:
        """The calls to the user's own functions that led here, innermost first."""
        found = []
        while outer := step.outer:
            if self.function(outer) is not self.function(step):
                found.append(outer)
            step = outer
        return found

    def call_site(self, step: Step) -> Step:
        """The step itself or, if its function serves several callers, the call."""
        for call in self.calls(step):
            if len(self._callers[self.function(step)]) > 1:
                step = call
        return step

    @cached_property
    def _callers(self) -> dict[ast.AST | None, set[tuple[ast.AST, ...]]]:
        paths = defaultdict(set)
        for step in self.made:
            paths[self.function(step)].add(tuple(call.node for call in self.calls(step)))
        return paths

    def origin(self, step: Step) -> Step:
        """The step that made the value which this one only holds."""
        while source := self._source(step):
            step = source
        return step

    def _source(self, step: Step) -> Step | None:
        """The step that handed this one its value: an assignment, an argument or a `return`."""
        operands = self.recorder.operands(step)
        if isinstance(step.node, ast.Assign):
            return next((part for part in operands if part.node is step.node.value), None)
        if not variable(step.node):
            returned = (s for s in operands if isinstance(self.code.parents[s.node], ast.Return))
            return next(returned, None)
        return self.assignment_of(step) or self._argument_of(step)

    def assignment_of(self, read: Step) -> Step | None:
        name, function = variable(read.node), self.function(read)
        for step in reversed(self.steps[: read.index]):
            is_assigned = name in map(variable, getattr(step.node, "targets", []))
            if not is_assigned or step.value is not read.value:
                continue
            if "." in name or self.function(step) in (function, None):
                return step
        return None

    def _argument_of(self, read: Step) -> Step | None:
        calls = self.calls(read)
        given = self.recorder.operands(calls[0]) if calls else []
        return next((s for s in given if s.value is read.value and s.index < read.first), None)

    # ---- The stage of attention that a step belongs to

    def stage_of(self, step: Step) -> Stage:
        """The stage of what the step makes or moves, if that is known. Else of what it is given."""
        contents = self.contents(step) if step.has_ended else None
        if contents and contents.is_scrambled:
            return contents.quantities[0].moved_in or "unknown"
        made = self._made_within(step)
        if made and self.made.get(step, set()) <= self.known.keys() and step.has_ended:
            return max((quantity.made_in for quantity in made), key=_rank)
        if contents and not made:
            return contents.quantities[0].moved_in or contents.quantities[0].used_in
        operands = (x for part in self.recorder.operands(step) for x in self.held[part])
        given = self.quantities(operands) or self.quantities(self.inputs(step))
        latest = max(given, key=lambda q: (_rank(q.made_in), -_rank(q.used_in)), default=None)
        return (self._skipped_move(step) or latest.used_in) if latest else "unknown"

    def stages_at(self, line: int) -> list[Stage]:
        """The stages of the statement on a line, with what it calls. The last comes first."""
        stages = list[Stage]()
        for step in self.last_steps:
            if self.code.line_of(step.node) == line and not variable(step.node):
                stages += sorted((q.made_in for q in self._made_within(step)), key=_rank)
                is_array = step.numbers is not None and step.numbers.ndim
                if is_array and self.has_data(step) and self.contents(step):
                    stages.append(self.stage_of(step))
        return [stage for stage in dict.fromkeys(reversed(stages)) if stage != "unknown"]

    def _made_within(self, step: Step) -> Counter[Quantity]:
        inside = [*self.recorder.parts(step), step]
        return self.quantities(x for part in inside for x in self.made.get(part, ()))

    def _skipped_move(self, step: Step) -> Stage | None:
        """The stage left out, if Q and K are used with their heads joined, or H with its apart."""
        if self.problem.h == 1:
            return None
        operands = filter(None, map(self.contents, self.recorder.operands(step)))
        joined = [(contents.quantities, "hk" in contents.axes) for contents in operands]
        if joined == [([Q], True), ([K], True)]:
            return "split"
        return "merge" if joined == [([H], False)] else None


def _rank(stage: Stage) -> int:
    return -1 if stage == "unknown" else STAGES.index(stage)
