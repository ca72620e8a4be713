"""An edit of a text. It keeps every line's number, so that all findings can cite the original."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...messages import Text
from ...recording.code import Code

THEN = "; "  # a new statement shares its line until the fix is shown
LONGER_THAN_A_NAME = 15
TERM = re.compile(r"[\w.]+")
UNSIGNED = re.compile(r"\w+|[^-+()\s]")


def grouped(text: str) -> str:
    """The text in brackets. `Edit.tidied` drops those that make no difference."""
    return f"({text})"


def ungrouped(text: str) -> str:
    while (0, len(text) - 1) in _bracket_pairs(text):
        text = text[1:-1]
    return text


def _bracket_pairs(text: str) -> Iterator[tuple[int, int]]:
    """The places of each pair of round brackets, inner ones first."""
    opened = []
    for place, letter in enumerate(text):
        if letter == "(":
            opened.append(place)
        elif letter == ")" and opened:
            yield opened.pop(), place


class Change(NamedTuple):
    start: int
    end: int
    text: str

    @property
    def growth(self) -> int:
        return len(self.text.encode()) - (self.end - self.start)


def after(code: Code, statement: ast.stmt, text: str) -> Change | None:
    """The insertion of a statement. Lines keep their numbers, so a block needs a blank one next."""
    _, end = code.span(statement)
    if not hasattr(statement, "body"):
        return Change(end, end, THEN + text)
    if blank := re.match(rb"[^\n]*\n([ \t]*)(?:\n|\Z)", code.data[end:]):
        return Change(end + blank.start(1), end + blank.end(1), code.margin(statement) + text)
    return None


class Edit(NamedTuple):
    cost: float
    node: ast.AST  # where the first change is
    changes: tuple[Change, ...]
    adds: bool = False  # an addition can make up for a slip elsewhere, so it proves less
    sentence: Text = ""  # what is wrong, where no value shows it, as with a line's place
    leaves_unused: str = ""  # a name that nothing reads afterwards
    of_distance: float = 0.0  # the part of its cost that comes from lying far from the fault

    def costing(self, extra: float) -> Edit:
        return self._replace(cost=self.cost + extra)

    @property
    def removes(self) -> bool:
        """Whether it takes a whole operation away, which gets past any crash in that."""
        return -self.changes[0].growth > LONGER_THAN_A_NAME

    def drops_an_operation(self, code: Code, named: str = "") -> bool:
        """Whether it leaves fewer calls and operators; or fewer calls whose names hold a word."""

        def count(some: Code) -> int:
            calls = [ast.unparse(n.func).lower() for n in some.nodes if isinstance(n, ast.Call)]
            operators = sum(isinstance(node, ast.BinOp) for node in some.nodes)
            return sum(named in call for call in calls) if named else len(calls) + operators

        return count(Code(self.applied(code), code.spans)) < count(code)

    def only_turns_signs(self, code: Code) -> bool:
        """Whether it keeps every name, number and operator, but for `+` and `-`."""
        old, new = self._old_and_new(code)
        return sorted(UNSIGNED.findall(old)) == sorted(UNSIGNED.findall(new))

    def keeps_its_length(self, code: Code) -> bool:
        """Whether it has as many names and numbers as before, as the mend of a slip mostly has."""
        old, new = self._old_and_new(code)
        return len(TERM.findall(old)) == len(TERM.findall(new))

    def _old_and_new(self, code: Code) -> tuple[str, str]:
        old = " ".join(code.data[change.start : change.end].decode() for change in self.changes)
        return old, " ".join(change.text for change in self.changes)

    def adds_within(self, code: Code) -> bool:
        """Whether it adds to a mere part of an expression."""
        return self.adds and not isinstance(code.parents[self.node], ast.stmt)

    def applied(self, code: Code) -> str:
        data = code.data
        for start, end, text in sorted(self.changes, reverse=True):
            new = text.encode()
            padding = b"\n" * (data.count(b"\n", start, end) - new.count(b"\n"))
            rest, newline, below = data[end:].partition(b"\n")
            data = data[:start] + new + rest + padding + newline + below
        return data.decode()

    def moved(self, start: int, end: int) -> tuple[int, int]:
        """Where a span lies afterwards. It grows to take in the changes that it touches."""
        touched = [change for change in self.changes if change.start < end and change.end > start]
        start = min([start, *(change.start for change in touched)])
        end = max([end, *(change.end for change in touched)])
        shift = sum(change.growth for change in self.changes if change.end <= start)
        return start + shift, end + shift + sum(change.growth for change in touched)

    def tidied(self, code: Code) -> Edit:
        """The edit without the brackets that make no difference, unless the user wrote them."""
        edit, meaning = self, self._meaning(code)
        for place, change in enumerate(self.changes):
            own = code.data[change.start : change.end].decode()
            edit = edit._with(place, _with_brackets_around(code, change))
            while True:
                plainer = (
                    edit._with(place, bare) for bare in _with_a_pair_less(edit.changes[place], own)
                )
                if not (same := next((e for e in plainer if e._meaning(code) == meaning), None)):
                    break
                edit = same
        return edit

    def _with(self, place: int, change: Change) -> Edit:
        return self._replace(changes=(*self.changes[:place], change, *self.changes[place + 1 :]))

    def _meaning(self, code: Code) -> list[str]:
        try:
            return [ast.dump(tree) for tree in Code(self.applied(code), code.spans).trees]
        except SyntaxError:
            return []


def _with_brackets_around(code: Code, change: Change) -> Change:
    """The change, grown to take in the user's brackets around it, which it may make needless."""
    start, end, text = change
    if re.search(rb"[^\w)\]]\($", code.data[:start]) and code.data[end:].startswith(b")"):
        return Change(start - 1, end + 1, grouped(text))
    return change


def _with_a_pair_less(change: Change, own: str) -> Iterator[Change]:
    text = change.text
    for opening, closing in _bracket_pairs(text):
        pair = re.escape(text[opening : closing + 1])
        is_a_call = re.search(r"[\w)\]]$", text[:opening])
        if not (is_a_call or re.search(rf"(?<![\w)\]]){pair}", own)):
            yield change._replace(
                text=text[:opening] + text[opening + 1 : closing] + text[closing + 1 :]
            )
