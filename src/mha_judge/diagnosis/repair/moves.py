"""Edits that move one line: across a block, up or down. Every other line keeps its number."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ...messages import Joined, Message
from ...recording.code import Code, is_target, stored_names, variable
from .edit import THEN, Change, Edit, after

COST = 1.2  # as likely a slip as two arguments in the wrong order
COST_UPWARDS, FURTHER = 1.3, 0.01  # of two moves that come to the same, the one down wins
FOR_AN_IDLE_STEP = -1.0  # nothing else reads its result, so this line was surely meant to
FURTHEST = 6  # statements
RUNS_ONCE = Message("this line is outside a loop, but must run in each iteration.")
RUNS_OFTEN = Message("this line runs in each iteration of its loop, but belongs outside it.")
RUNS_SOMETIMES = Message("this line runs in one branch only, but is needed in both.")
TOO_EARLY = Message(
    "this line comes too early: it reads {names}, which a later step still changes."
)
TOO_LATE = Message("this line comes too late: it reads {names}, which an earlier step has changed.")
OVERWRITTEN = Message("this line needs the old `{name}`, which the line above has overwritten.")


def moves(code: Code, statement: ast.stmt) -> Iterator[Edit]:
    outer, own = code.parents[statement], code.of(statement)
    body = getattr(outer, "body", [])
    if code.margin(statement).strip() or "\n" in own:
        return
    if isinstance(outer, ast.If):
        yield from _out_of_a_branch(code, statement, outer)
    if statement not in body:
        return
    place = body.index(statement)
    above = body[place - 1] if place else None
    below = body[place + 1] if place + 1 < len(body) else None
    line = statement.lineno
    if isinstance(statement, ast.Assign):
        yield from _past(code, statement, body[place + 1 :], is_down=True)
        yield from _past(code, statement, body[:place][::-1], is_down=False)
        if above:
            yield from _at_once(code, above, statement)

    def with_lines(first: int, sentence: Message, *new: str) -> Edit:
        return Edit(COST, statement, (_lines_from(code, first, *new),), sentence=sentence)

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


def _lines_from(code: Code, first: int, *new: str) -> Change:
    start = len("".join(f"{text}\n" for text in code.lines[: first - 1]).encode())
    end = start + len("\n".join(code.lines[first - 1 : first - 1 + len(new)]).encode())
    return Change(start, end, "\n".join(new))


def _out_of_a_branch(code: Code, statement: ast.stmt, outer: ast.If) -> Iterator[Edit]:
    """For the last line of an `if`, which then runs whatever the test gives."""
    branch, line = outer.orelse or outer.body, statement.lineno
    if statement is not branch[-1]:
        return
    moved = code.margin(outer) + code.lines[line - 1].lstrip()
    if len(branch) > 1:
        yield Edit(COST, statement, (_lines_from(code, line, moved),), sentence=RUNS_SOMETIMES)
    elif code.lines[line - 2].split("#")[0].strip() == "else:":
        change = _lines_from(code, line - 1, "", moved)
        yield Edit(COST, statement, (change,), sentence=RUNS_SOMETIMES)


def _past(
    code: Code, statement: ast.Assign, others: list[ast.stmt], is_down: bool
) -> Iterator[Edit]:
    """The moves past each of these statements, nearest first, that updates what this one reads."""
    read, cost = _read(statement), COST if is_down else COST_UPWARDS
    body = vars(code.parents[statement])["body"]
    below = body[body.index(statement) + 1 :]
    for other, beyond in zip(others[:FURTHEST], [*others[1:], None]):
        if not (names := read & _updated(other)):
            if not is_down and read & _stored(other):  # it would come before its own input
                return
            continue
        is_read_later = any(names & _read(line) for line in below if line.lineno > other.lineno)
        if not (is_down or is_read_later):  # that step would be idle
            return
        cost = cost if is_read_later else FOR_AN_IDLE_STEP
        earlier, later = (other, beyond) if is_down else (beyond, other)
        if there := _between(code, earlier, later, code.of(statement)):
            sentence = TOO_EARLY if is_down else TOO_LATE
            sentence = sentence.filled(names=Joined(f"`{name}`" for name in sorted(names)))
            here = Change(*code.span(statement), " ")
            yield Edit(cost, statement, (here, there), sentence=sentence)
        cost += FURTHER


def _between(
    code: Code, earlier: ast.stmt | None, later: ast.stmt | None, text: str
) -> Change | None:
    """The insertion of a statement. It shares a line with a neighbour, if it can."""
    if later and not hasattr(later, "body"):
        start, _ = code.span(later)
        return Change(start, start, text + THEN)
    return after(code, earlier, text) if earlier else None


def _at_once(code: Code, earlier: ast.stmt, statement: ast.Assign) -> Iterator[Edit]:
    """`a, b = f(a, b), g(a, b)`, where g was meant to get the old a."""
    if not (isinstance(earlier, ast.Assign) and _updated(statement) & _read(earlier)):
        return
    if names := _updated(earlier) & _read(statement):
        pair = earlier, statement
        targets = ", ".join(code.of(line.targets[0]) for line in pair)
        values = ", ".join(code.of(line.value) for line in pair)
        both = Change(*code.span(statement), f"{targets} = {values}")
        sentence = OVERWRITTEN.filled(name=min(names))
        if "\n" not in both.text:
            yield Edit(COST, statement, (both, Change(*code.span(earlier), " ")), sentence=sentence)


def _within(statement: ast.stmt) -> Iterator[ast.stmt]:
    return (node for node in ast.walk(statement) if isinstance(node, ast.stmt))


def _read(statement: ast.stmt) -> set[str]:
    nodes = (node for node in ast.walk(statement) if not is_target(node))
    augmented = (line.target for line in _within(statement) if isinstance(line, ast.AugAssign))
    return set(map(variable, (*nodes, *augmented))) - {""}


def _stored(statement: ast.stmt) -> set[str]:
    return {name for line in _within(statement) for name in stored_names(line)}


def _updated(statement: ast.stmt) -> set[str]:
    """The variables that it gives a new value, made from their old one."""
    return _stored(statement) & _read(statement)
