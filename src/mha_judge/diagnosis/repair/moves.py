"""Edits that move one line: across a loop, or down. Every other line keeps its number."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...messages import Joined, Message
from ...recording.code import Code, stored_names, variable
from .edit import THEN, Change, Edit

COST = 1.2  # as likely a slip as two arguments in the wrong order
RUNS_ONCE = Message("this line is outside a loop, but must run in each iteration.")
RUNS_OFTEN = Message("this line runs in each iteration of its loop, but belongs outside it.")
TOO_EARLY = Message(
    "this line comes too early: it reads {names}, which the next step still changes."
)


def moves(code: Code, statement: ast.stmt) -> Iterator[Edit]:
    outer, own = code.parents[statement], code.of(statement)
    body = getattr(outer, "body", [])
    if statement not in body or code.margin(statement).strip() or "\n" in own:
        return
    place = body.index(statement)
    yield from _down(code, statement, body[place + 1 :])
    above = body[place - 1] if place else None
    below = body[place + 1] if place + 1 < len(body) else None
    line = statement.lineno

    def with_lines(first: int, sentence: Message, *new: str) -> Edit:
        start = len("".join(f"{text}\n" for text in code.lines[: first - 1]).encode())
        end = start + len("\n".join(code.lines[first - 1 : first - 1 + len(new)]).encode())
        return Edit(COST, statement, (Change(start, end, "\n".join(new)),), sentence=sentence)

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


def _down(code: Code, statement: ast.stmt, later: list[ast.stmt]) -> Iterator[Edit]:
    """The move past the next statement, if that changes what this one reads."""
    if len(later) < 2 or hasattr(later[1], "body") or not isinstance(statement, ast.Assign):
        return
    inner = (node for node in ast.walk(later[0]) if isinstance(node, ast.stmt))
    changed = {name for part in inner for name in stored_names(part)}
    if names := sorted(changed.intersection(map(variable, ast.walk(statement.value)))):
        start = code.span(later[1])[0]
        here, there = Change(*code.span(statement), " "), code.of(statement) + THEN
        sentence = TOO_EARLY.filled(names=Joined(f"`{name}`" for name in names))
        yield Edit(COST, statement, (here, Change(start, start, there)), sentence=sentence)
