"""The results of a class: as text, as JSON, and as a CSV file that Excel opens as it was meant."""

from __future__ import annotations

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ...cases.case import FORM_GROUP, GROUPS, OTHER_GROUP
from ...files import blaming
from ...messages import Joined, Message, Plural, Text, UsageError
from ...report.language import text
from ...report.terminal import GREEN, RED, YELLOW, Line, inert, wrapped
from ...run.outcome import Verdict
from .folder import LITTER
from .row import NO_VERDICT, Row

NAMES_SHOWN = 5
FOLDERS = Message("folders")
DETAILS = ("not_run", "stage", "mistake", "cell", "line", "hint", "judged_as")
LISTS = ("tested", "untested", "limits", "uses")
# Where a formula could begin. In much of Europe, Excel also starts a cell after a semicolon.
FORMULA = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-=+@－＝＋＠])')


def grades_json(rows: list[Row], passed_over: list[str], helpers: list[str]) -> dict[str, Any]:
    files = [{name: v for name, v in vars(row).items() if name != "report"} for row in rows]
    return {"files": files, "tally": _tally(rows), "passed_over": passed_over, "helpers": helpers}


def _without_a_verdict(rows: list[Row]) -> Iterator[Line]:
    if rows:
        yield from _heading(Message("No verdict"))
    for reason in dict.fromkeys(row.hint for row in rows):
        files = _some([row.file for row in rows if row.hint == reason])
        words = Message("{files}: {reason}", files=files, reason=reason)
        yield from wrapped(words, YELLOW, indent="  ")


def grades_lines(rows: list[Row], passed_over: list[str], helpers: list[str]) -> Iterator[Line]:
    for row in rows:
        remarks = f"  ({words})" if (words := text(_remarks(row))) else ""
        yield Line(f"{row.verdict:5}  {row.file}{remarks}", GREEN if row.verdict == "AC" else RED)
    if tally := _tally(rows):
        yield from _heading(Message("Mistakes, by number of files"))
        labels = {name: words for row in rows for name, words in row.labels.items()}
        yield from (Line(f"{count:5}  {labels[name]}") for name, count in tally.items())
    if helpers:
        yield from _heading(Message("Helpers, judged through the files that use them"))
        yield from wrapped(Joined(helpers), indent="  ")
    if passed_over:
        yield from _heading(Message("Passed over"))
        yield from _passed_over(passed_over)
    yield from _without_a_verdict([row for row in rows if row.verdict == NO_VERDICT])
    counts = Counter(row.verdict for row in rows)
    order = [*(verdict.value for verdict in reversed(Verdict)), NO_VERDICT]
    each = Joined(f"{counts[verdict]} {verdict}" for verdict in order if counts[verdict])
    total = Plural("{count} file: {each}", "{count} files: {each}", count=len(rows), each=each)
    yield from _heading(total)


def _remarks(row: Row) -> Text:
    uses = Message("uses {names}", names=Joined(row.uses)) if row.uses else ""
    limits = Message("limits: {names}", names=Joined(row.limits)) if row.limits else ""
    return Joined([*row.labels.values(), uses, limits], Message("; "))


def _heading(message: Message) -> list[Line]:
    return [Line(), Line(text(message))]


def _tally(rows: list[Row]) -> dict[str, int]:
    return dict(Counter(mistake for row in rows for mistake in row.mistakes).most_common())


def _passed_over(names: list[str]) -> Iterator[Line]:
    """The names by kind, so that sixty PDFs do not hide one archive."""
    kinds: dict[str, list[str]] = {}
    for name in names:
        kinds.setdefault(text(_kind(name)), []).append(name)
    for kind, alike in sorted(kinds.items()):
        shown = Joined(alike) if kind == text(FOLDERS) else _some(alike)  # each may be a student's
        yield from wrapped(Message("{kind}: {names}", kind=kind, names=shown), indent="  ")


def _kind(name: str) -> Message:
    path = PurePosixPath(name)
    if path.name.startswith(LITTER):
        return Message("system files")
    if name.endswith("/"):
        return FOLDERS
    if path.suffix:
        return Message("{suffix} files", suffix=path.suffix.lower())
    return Message("other files")


def _some(names: list[str]) -> Text:
    shown, more = Joined(names[:NAMES_SHOWN]), len(names) - NAMES_SHOWN
    return Message("{names} and {more} more", names=shown, more=more) if more > 0 else shown


class Sheet:
    """The CSV file. It is held open from the start, so that no lock can come during the work."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_new, self._data = path, not os.path.lexists(path), b""
        self._cannot_write = Message("cannot write {path}", path=path)
        with blaming(self._cannot_write):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._stream = path.open("r+b" if path.is_file() else "wb")  # r+ keeps its rows
            except PermissionError as error:
                if self._is_new:
                    raise
                locked = Message(
                    "{reason}; if it is open in Excel, close it", reason=error.strerror
                )
                raise UsageError(locked) from None
            self._is_file = path.is_file()  # and not a pipe, which can be written only once

    def save(self, rows: list[Row]) -> None:
        """Write all rows again, since a new one may come anywhere, and may add a column."""
        self._data = csv_bytes(rows)
        if self._is_file:
            with blaming(self._cannot_write):
                self._stream.seek(0)
                self._stream.write(self._data)
                self._stream.truncate()  # this also flushes

    def close(self) -> None:
        with blaming(self._cannot_write):
            with self._stream:
                if not self._is_file:
                    self._stream.write(self._data)
            if self._is_new and not self._data:
                self.path.unlink()


def csv_bytes(rows: list[Row]) -> bytes:
    groups = [g for g in (*GROUPS, OTHER_GROUP, FORM_GROUP) if any(g in row.passed for row in rows)]
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["file", "verdict", *groups, *DETAILS, *LISTS])
    for row in rows:
        passed = [_score(*row.passed[group]) if group in row.passed else "" for group in groups]
        found = [row.stage, ", ".join(row.mistakes), row.cell, row.line, row.hint, row.judged_as]
        found += [", ".join(getattr(row, name)) for name in LISTS]
        writer.writerow(map(_as_text, [row.file, row.verdict, *passed, row.not_run, *found]))
    return table.getvalue().encode("utf-8-sig", "backslashreplace")  # Excel needs the mark


def _score(passed: int, total: int) -> str:
    """In any language, since scripts read it. Excel would take 3/11 for a date."""
    return f"{passed} of {total}"


def _as_text(value: object) -> str:
    return FORMULA.sub("'", inert(str(value or "")))
