"""Edits that move one line into a loop, or out of one. Every other line keeps its number."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..messages import Message
from .code import Change, Code, Edit

COST = 1.2
RUNS_ONCE = Message("this line is outside a loop, but must run in each iteration.")
RUNS_OFTEN = Message("this line runs in each iteration of its loop, but belongs outside it.")


def moves(code: Code, statement: ast.stmt) -> Iterator[Edit]:
    outer, own = code.parents[statement], code.of(statement)
    body = getattr(outer, "body", [])
    if statement not in body or code.margin(statement).strip() or "\n" in own:
        return
    above, below = (next(iter(some), None) for some in _around(statement, body))
    line = statement.lineno

    def with_lines(first: int, said: Message, *new: str) -> Edit:
        start = len("".join(f"{one}\n" for one in code.lines[: first - 1]).encode())
        end = start + len("\n".join(code.lines[first - 1 : first - 1 + len(new)]).encode())
        return Edit(COST, statement, (Change(start, end, "\n".join(new)),), moves=said)

    def beside(other: ast.stmt) -> str:
        return code.margin(other) + code.lines[line - 1].lstrip()

    if isinstance(above, ast.For) and not code.margin(above.body[0]).strip():
        yield with_lines(line, RUNS_ONCE, beside(above.body[0]))
    if isinstance(below, ast.For) and (below.lineno, below.body[0].lineno) == (line + 1, line + 2):
        yield with_lines(line, RUNS_ONCE, code.lines[line], beside(below.body[0]))
    if isinstance(outer, ast.For) and above and not below:
        yield with_lines(line, RUNS_OFTEN, beside(outer))
    if isinstance(outer, ast.For) and below and outer.lineno == line - 1:
        yield with_lines(line - 1, RUNS_OFTEN, beside(outer), code.lines[line - 2])


def _around(statement: ast.stmt, body: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The statements above it and those below it, nearest first."""
    place = body.index(statement)
    return body[:place][::-1], body[place + 1 :]
