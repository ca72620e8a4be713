"""How far each statement lies from the fault, along names and calls."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from ...arrays import TORCH
from ...recording.code import own_nodes, registered_buffer, stored_names, variable
from ...recording.recorder import Step
from ..tracing.blame import blamed
from ..tracing.trace import Trace

FAR = 3  # steps; past this, the way back says no more of where the slip is
LATER = 2  # more, for a statement after the fault, which can only make up for it


class Suspects:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, trace.code
        self.ran = list(dict.fromkeys(map(self.code.statement, trace.recorder.samples)))
        self._linked: dict[ast.stmt, list[ast.stmt]] = defaultdict(list)  # by a call, either way
        steps = (*trace.steps, *trace.recorder.unended)
        for pair in dict.fromkeys((step.node, step.outer.node) for step in steps if step.outer):
            inner, outer = map(self.code.statement, pair)
            self._linked[inner].append(outer)
            self._linked[outer].append(inner)
        self._reads = {line: set(map(variable, own_nodes(line))) for line in self.ran}
        self._stores = {line: stored_names(line) for line in self.ran}
        self._names_of_data = {variable(s.node) for s in trace.last_steps if trace.has_data(s)}
        self._faults = [step for step in (blamed(trace), trace.unknown or trace.failure) if step]
        if trace.has_unmeasured_rotation and trace.failure:  # it makes unknown numbers rightly
            self._faults = [trace.failure]

    def distances(self) -> dict[ast.stmt, float]:
        """The distance of each statement that ran. Its place in time breaks a tie."""
        starts = self._starts()
        steps_back, here = self._steps_back(starts), self.ran.index(starts[0]) if starts else 0
        found, called = {}, self._called_at_the_fault()
        for place, statement in enumerate(self.ran):
            distance = min(steps_back.get(statement, FAR), FAR)
            is_later = place > here and not self.trace.problem.calls()  # a cache leads back round
            if is_later and self._faults and statement not in (*starts, *called):
                distance += LATER
            sets_sizes = self.trace.run.crash and self.code.is_in_constructor(statement)
            if statement in steps_back and (sets_sizes or self._holds_no_data(statement)):
                distance = min(distance, 1)  # its fault shows only where it is used
            if self._is_built_rightly(statement):
                distance += LATER
            found[statement] = distance + abs(place - here) / len(self.ran) / 2
        return found

    def _called_at_the_fault(self) -> set[ast.stmt]:
        parts = (part for fault in self._faults for part in self.trace.recorder.parts(fault))
        return {self.code.statement(part.node) for part in parts}

    def _is_built_rightly(self, statement: ast.stmt) -> bool:
        """Whether it is a constructor's, where one whole call is right and only steps are wrong."""
        trace = self.trace
        fails_in_steps = trace.problem.calls() and trace.usual and not trace.run.crash
        return bool(fails_in_steps) and self.code.is_in_constructor(statement)

    def called_by(self, node: ast.AST) -> list[ast.stmt]:
        """The statements of the helpers that this node's own statement calls."""
        statement, callers = self.code.statement(node), self.callers(node)
        return [other for other in self._linked[statement] if other not in callers]

    def callers(self, node: ast.AST) -> list[ast.stmt]:
        """The statements that call the function around this node."""
        trace, function = self.trace, self.code.function(node)
        within = (step for step in trace.last_steps if trace.function(step) is function)
        return [self.code.statement(call.node) for step in within for call in trace.calls(step)[:1]]

    def tables_behind(self, node: ast.AST) -> list[ast.stmt]:
        """The statements that made the masks, positions and tables which the node's own reads."""
        found = [self.code.statement(node)]
        for user in found:  # it grows on the way
            sources = (source for source in self._sources(user) if source not in found)
            found += [s for s in sources if self._holds_no_data(s) and not self._is_a_size(s)]
        return found[1:]

    def givers_of_the_fault(self) -> list[ast.stmt]:
        """The statements that made the sizes and tables behind the place where the fault shows."""
        trace, found = self.trace, []
        for fault in self._faults:
            named = (part for part in trace.evaluated(fault, fault) if variable(part.node))
            origins = (trace.origin(part) for part in named if not trace.has_data(part))
            found += [self.code.statement(step.node) for step in origins]
            found += self.tables_behind(fault.node)
            found += filter(self._is_a_size, self._steps_back([self.code.statement(fault.node)]))
        return found

    def _starts(self) -> list[ast.stmt]:
        """The statements at which something is seen to be wrong, the blamed one first."""
        trace, statement_of = self.trace, self.code.statement
        starts = [statement_of(step.node) for step in self._faults or trace.steps[-1:]]
        starts += [line for line in self.ran if line.lineno == trace.run.crash_line]
        starts += [statement_of(step.node) for step in (trace.discarded, trace.idle) if step]
        loops = (line for line in self.ran if isinstance(line, ast.For))
        starts += [loop for loop in loops if loop.body[0] not in self.ran]
        return starts + self._starts_of_features()

    def _starts_of_features(self) -> list[ast.stmt]:
        trace, statement_of, starts = self.trace, self.code.statement, []
        # Where no rotation is known, the first to give unknown numbers may well be right.
        if (trace.table.knows_only_tokens and not trace.usual) or trace.may_have_another_rotation:
            for step in filter(self._has_a_table, trace.made):  # with the helpers that it calls
                starts += [statement_of(part.node) for part in (step, *trace.recorder.parts(step))]
        if trace.is_masked and trace.usual:  # a wrong mask holds no numbers that would show it
            starts += [statement_of(step.node) for step in trace.last_steps if step.is_bool]
        if trace.problem.calls() and trace.usual:  # the lines that take a cache, and hand it on
            starts += [s for s in self.ran if s.lineno not in trace.usual or self._hands_on(s)]
        return starts

    def _has_a_table(self, step: Step) -> bool:
        arrays = (part for part in self.trace.recorder.operands(step) if part.kind.is_array)
        return not all(self.trace.has_data(part) or TORCH.is_weight(part.value) for part in arrays)

    def _hands_on(self, statement: ast.stmt) -> bool:
        """Whether it keeps something on the layer, or is the call's last `return`."""
        if any("." in name for name in self._stores[statement]):
            return not self.code.is_in_constructor(statement)
        steps = filter(None, map(self.trace.recorder.samples.get, own_nodes(statement)))
        return isinstance(statement, ast.Return) and not any(map(self.trace.calls, steps))

    def _steps_back(self, starts: list[ast.stmt]) -> dict[ast.stmt, int]:
        steps, queue = dict.fromkeys(starts, 0), list(starts)
        for statement in queue:  # it grows on the way
            for source in self._sources(statement):
                if source not in steps:
                    steps[source] = steps[statement] + 1
                    queue.append(source)
        return steps

    def _sources(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        function, outer = self.code.function(statement), self.code.parents[statement]
        for other in self.ran:
            for name in self._stores[other] & self._reads.get(statement, set()):
                if "." in name or self.code.function(other) in (function, None):
                    yield other
        if isinstance(outer, (ast.For, ast.While, ast.If)):
            yield outer
        yield from self._linked[statement]

    def _is_a_size(self, statement: ast.stmt) -> bool:
        step = self.trace.recorder.samples.get(statement)
        value = step.value if step else None
        values = value if isinstance(value, tuple) and value else [value]
        return all(isinstance(each, (int, float, slice, range)) for each in values)

    def _holds_no_data(self, statement: ast.stmt) -> bool:
        """Whether it gives a size, a mask, positions or a table."""
        trace = self.trace
        if not (step := self._value_of(statement)) or trace.has_data(step):
            return False
        if self._is_a_size(statement):
            return True
        uses_tables = trace.is_masked or any(f.has_tables for f in trace.problem.features)
        uses_tables |= trace.has_unmeasured_rotation or trace.table.knows_only_tokens
        is_a_weight = not self._stores[statement].isdisjoint(self._names_of_data)
        is_numbers = step.numbers is not None or step.kind.is_array
        return uses_tables and is_numbers and not is_a_weight

    def _value_of(self, statement: ast.stmt) -> Step | None:
        """The first evaluation of what it assigns or returns."""
        node: ast.AST | None = statement.value if isinstance(statement, ast.Return) else statement
        if buffer := registered_buffer(statement):
            _, node = buffer
        return self.trace.recorder.samples.get(node or statement)
