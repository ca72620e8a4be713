"""Choosing the top-level statements that a definition needs, so that no demo or training runs.

A statement is needed if it binds or changes a variable that a needed one reads.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from .effects import Effects
from .graph import reachable, reversed_edges
from .statement import Statement


class Needs:
    """The statements of one module, indexed so that each question takes linear time."""

    def __init__(self, statements: Sequence[Statement], effects: Effects) -> None:
        self._statements = statements
        self._defined = {name for line in statements if line.defines for name in line.binds}
        self._makers: dict[str, list[Statement]] = defaultdict(list)
        self._changers: dict[str, list[Statement]] = defaultdict(list)
        self._callers: dict[str, list[Statement]] = defaultdict(list)
        for statement in statements:
            for name in self._made_by(statement):
                self._makers[name].append(statement)
            for name in effects.of(statement) - self._defined:
                self._changers[name].append(statement)
            for name in statement.reads & self._defined:
                self._callers[name].append(statement)
        # For each name, the names that the statements which make it read.
        self.uses = {
            name: {read for statement in makers for read in statement.reads}
            for name, makers in self._makers.items()
        }
        self._used_by = reversed_edges(self.uses)

    def _made_by(self, statement: Statement) -> set[str]:
        # `attention = attention(x)` in a demo does not replace the function.
        bound = statement.binds - self._defined if statement.is_plain else statement.binds
        if isinstance(statement.node, (ast.For, ast.While)):
            # One that sets `config.step` may be the training, so it is weighed like a call.
            return (statement.assigns_into & self._defined) | bound
        return statement.assigns_into | bound

    def of(self, names: Collection[str], always: Iterable[Statement] = ()) -> list[Statement]:
        """The statements that these names depend on, in the order of the file."""
        demo_names = self._demo_names(names)
        chosen: set[Statement] = set()
        wanted: set[str] = set()
        changing: set[Statement] = set()  # those that may change a wanted variable

        def choose(statement: Statement) -> None:
            if statement not in chosen:
                chosen.add(statement)
                waiting.extend(statement.reads)

        waiting = list(names)
        for statement in always:
            choose(statement)
        while waiting:
            name = waiting.pop()
            if name in wanted:
                continue
            wanted.add(name)
            for statement in self._makers.get(name, []):
                choose(statement)
            for statement, runs in self._changing(name, changing):
                if not runs & demo_names:
                    choose(statement)
        return [statement for statement in self._statements if statement in chosen]

    def _demo_names(self, entries: Collection[str]) -> set[str]:
        """The definitions asked for, and all that is built on them, such as a model to train."""
        definitions = self._defined.intersection(entries)
        inputs = reachable(entries, self.uses) - self._defined  # a registry may hold the entry
        built_on = {name: users - inputs for name, users in self._used_by.items()}
        return reachable(definitions, built_on)

    def _changing(self, name: str, seen: set[Statement]) -> list[tuple[Statement, set[str]]]:
        """Each new statement that may change the variable as it runs, with the names that it runs.

        It may do so through any number of the file's own functions.
        """
        found = []
        waiting = list(self._changers.get(name, []))
        while waiting:
            statement = waiting.pop()
            if statement in seen:
                continue
            seen.add(statement)
            if not statement.defines:
                found.append((statement, set(statement.reads)))
                continue
            for function in statement.binds:
                for caller in self._callers.get(function, []):
                    waiting.append(caller)
                    if function in (decorators := _decorators(caller)):
                        found.append((caller, decorators))
        return found


def _decorators(statement: Statement) -> set[str]:
    """The names in its decorators, which are all that runs of a definition."""
    decorators = getattr(statement.node, "decorator_list", [])
    nodes = (node for decorator in decorators for node in ast.walk(decorator))
    return {node.id for node in nodes if isinstance(node, ast.Name)}
