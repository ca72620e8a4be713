"""A text with its syntax trees, and an edit of it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ..messages import Text

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
OPEN, CLOSE = "\x01", "\x02"  # brackets that are dropped where they make no difference
LONGER_THAN_A_NAME = 15
NEW_LINE = ";\f"  # stands for a line break until the fix is shown
INNERMOST = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")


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
        """In characters."""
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

    def function(self, node: ast.AST) -> ast.AST | None:
        return next((outer for outer in self.outwards(node) if isinstance(outer, FUNCTIONS)), None)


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


def stored_names(statement: ast.stmt) -> set[str]:
    """The names that it binds, or changes as `H[i] = …` and `heads.append(…)` do."""
    nodes = own_nodes(statement)
    targets = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
    targets += [statement] if isinstance(statement, ast.Expr) else []
    return {next(filter(None, map(variable, own_nodes(one))), "") for one in targets} - {""}


def grouped(text: str) -> str:
    return f"{OPEN}{text}{CLOSE}"


class Change(NamedTuple):
    start: int
    end: int
    text: str


class Edit(NamedTuple):
    """It keeps every line's number, so that all findings can cite the original."""

    cost: float
    node: ast.AST  # where the first change is
    changes: tuple[Change, ...]
    adds: bool = False  # an addition can make up for a slip elsewhere, so it proves less
    said: Text = ""  # what is wrong, where no value shows it, as with a line's place
    leaves_unused: str = ""  # a name that nothing reads afterwards

    @property
    def removes(self) -> bool:
        """Whether it takes a whole operation away, which gets past any crash in that."""
        start, end, text = self.changes[0]
        return end - start - len(text) > LONGER_THAN_A_NAME

    def adds_within(self, code: Code) -> bool:
        """Whether it adds to a mere part of an expression."""
        return self.adds and not isinstance(code.parents[self.node], ast.stmt)

    def applied(self, code: Code) -> str:
        data = code.data
        for start, end, text in sorted(self.changes, reverse=True):
            new = text.replace(OPEN, "(").replace(CLOSE, ")").encode()
            padding = b"\n" * (data.count(b"\n", start, end) - new.count(b"\n"))
            rest, newline, below = data[end:].partition(b"\n")
            data = data[:start] + new + rest + padding + newline + below
        return data.decode()

    def moved(self, start: int, end: int) -> tuple[int, int]:
        """Where a span lies afterwards. It grows to take in the changes that it touches."""
        growth = {c: len(c.text.encode()) - (c.end - c.start) for c in self.changes}
        touched = [c for c in self.changes if c.start < end and c.end > start]
        start = min([start, *(c.start for c in touched)])
        end = max([end, *(c.end for c in touched)])
        shift = sum(growth[c] for c in self.changes if c.end <= start)
        return start + shift, end + shift + sum(growth[c] for c in touched)

    def tidied(self, code: Code) -> Edit:
        """Without the brackets that make no difference."""
        meaning, changes = self._meaning(code), list(self.changes)
        for i, (start, end, text) in enumerate(self.changes):
            if re.search(rb"[^\w)\]]\($", code.data[:start]) and code.data[end:].startswith(b")"):
                start, end, text = start - 1, end + 1, grouped(text)  # the user's own, too
            while found := INNERMOST.search(text):
                before, after = text[: found.start()], text[found.end() :]
                changes[i] = Change(start, end, before + found[1] + after)
                if self._replace(changes=tuple(changes))._meaning(code) != meaning:
                    changes[i] = Change(start, end, f"{before}({found[1]}){after}")
                text = changes[i].text
        return self._replace(changes=tuple(changes))

    def _meaning(self, code: Code) -> list[str]:
        try:
            return [ast.dump(tree) for tree in Code(self.applied(code), code.spans).trees]
        except SyntaxError:
            return []
