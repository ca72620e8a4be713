"""A text with its syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import accumulate

FUNCTIONS = (ast.FunctionDef, ast.Lambda)


def part(lines: Sequence[str], span: range) -> str:
    """These lines alone, under their own numbers."""
    return "\n" * (span.start - 1) + "\n".join(lines[span.start - 1 : span.stop - 1])


class Code:
    """Offsets count bytes of UTF-8, as the syntax tree's do."""

    def __init__(self, text: str, spans: Sequence[range]) -> None:
        self.text, self.data, self.lines = text, text.encode(), text.split("\n")
        self.spans = spans
        self.trees = [ast.parse(part(self.lines, span)) for span in spans]
        self.nodes = [node for tree in self.trees for node in ast.walk(tree)]
        self.parents = {child: n for n in self.nodes for child in ast.iter_child_nodes(n)}
        self._starts = [0, *accumulate(len(line) + 1 for line in self.data.split(b"\n"))]

    def span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        return (
            self._starts[at["lineno"] - 1] + at["col_offset"],
            self._starts[at["end_lineno"] - 1] + at["end_col_offset"],
        )

    def of(self, node: ast.AST) -> str:
        return self.data[slice(*self.span(node))].decode()

    def line_at(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def column_at(self, offset: int) -> int:
        """The column of an offset, in characters."""
        return len(self.data[self._starts[self.line_at(offset) - 1] : offset].decode())

    def margin(self, statement: ast.stmt) -> str:
        """What stands before it on its line."""
        return self.lines[statement.lineno - 1][: statement.col_offset]

    def outwards(self, node: ast.AST | None) -> Iterator[ast.AST]:
        """The node, and then all that hold it."""
        while node:
            yield node
            node = self.parents.get(node)

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def line_of(self, node: ast.AST) -> int:
        """The first line of the statement that holds it."""
        return self.statement(node).lineno

    def function(self, node: ast.AST) -> ast.AST | None:
        return next((outer for outer in self.outwards(node) if isinstance(outer, FUNCTIONS)), None)

    def is_in_constructor(self, node: ast.AST) -> bool:
        return getattr(self.function(node), "name", "") == "__init__"


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A statement and its parts, without the statements in its body."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.stmt, ast.JoinedStr, ast.ExceptHandler)):
            yield from own_nodes(child)


def variable(node: ast.AST) -> str:
    """`x` or `self.x` for a node that is one of these, and otherwise nothing."""
    if isinstance(node, ast.Attribute) and variable(node.value) == "self":
        return f"self.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def method_called(node: ast.AST) -> str:
    """`cos` for `angles.cos()` and `torch.cos(angles)`, and nothing for any other kind of node."""
    return getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""


def is_target(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def is_an_update(statement: ast.Assign) -> bool:
    """Whether it reads the variable that it assigns, as `q = turn(q)` does."""
    name = variable(statement.targets[0])
    return bool(name) and name in map(variable, ast.walk(statement.value))


def stored_names(statement: ast.stmt) -> set[str]:
    """The names that it binds, or changes as `H[i] = …` and `heads.append(…)` do."""
    if buffer := registered_buffer(statement):
        return {buffer[0]}
    targets = list(filter(is_target, own_nodes(statement)))
    if isinstance(statement, ast.Expr):
        targets.append(statement)
    return {next(filter(None, map(variable, own_nodes(target))), "") for target in targets} - {""}


def registered_buffer(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    """The name and the value in `self.register_buffer("name", value)`, which assigns one."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    if not (isinstance(call, ast.Call) and variable(call.func) == "self.register_buffer"):
        return None
    if len(call.args) < 2 or not isinstance(call.args[0], ast.Constant):
        return None
    return f"self.{call.args[0].value!s}", call.args[1]
