"""Judging one file of a class, and what is kept of its report."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...cases.case import Case
from ...checking import Options, report_on
from ...files import scratch_folder
from ...messages import Message, Text, UsageError, lines
from ...report.language import text
from ...report.terminal import inert
from ...report.verdicts import Report
from ...run.outcome import Verdict
from ...run.verdicts import smallest_failure
from .folder import HandIn
from .labels import mistakes_in

NO_VERDICT = "ERROR"
NOT_JUDGED = (Verdict.CE.value, NO_VERDICT)
HINT_LENGTH = 1000


@dataclass
class Row:
    file: str
    verdict: str
    passed: dict[str, tuple[int, int]] = field(default_factory=dict)  # by group, and out of
    not_run: int = 0
    stage: str = ""
    mistakes: list[str] = field(default_factory=list)  # as the tally counts them
    cell: int | None = None
    line: int | None = None
    hint: str = ""
    judged_as: str = ""  # an accepted file may have taken on less than the statement asks
    tested: list[str] = field(default_factory=list)  # the features that it has right
    untested: list[str] = field(default_factory=list)  # its parameters that were never varied
    limits: list[str] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)  # ready-made attentions
    labels: dict[str, str] = field(default_factory=dict)  # the words for each of its mistakes
    report: str = ""


def judged(hand_in: HandIn, options: Options, cases: Sequence[Case] = ()) -> Row:
    try:
        if hand_in.renamed:
            return _judged_as_uploaded(hand_in, options, cases)
        submission = options.submission(hand_in.path, hand_in.import_from)
        return _row(hand_in, report_on(submission, options, cases))
    except UsageError as error:  # such as a missing compiler, or a fault of the judge's own
        return unjudged(hand_in, error.text)
    except Exception as error:  # even a fault of the machine costs one row only
        return unjudged(hand_in, Message("the judge failed on it: {error}", error=repr(error)))


def _judged_as_uploaded(hand_in: HandIn, options: Options, cases: Sequence[Case]) -> Row:
    """The row of a copy, which lies among its student's files under the names that they had."""
    with scratch_folder() as folder:
        for name, path in hand_in.renamed.items():
            shutil.copyfile(path, folder / name)
        copy = folder / hand_in.own_name
        row = judged(hand_in._replace(path=copy, import_from=[folder], renamed={}), options, cases)
    row.hint = row.hint.replace(f"{folder}{os.sep}", "")
    row.report = row.report.replace(f"{folder}{os.sep}", "")
    return row


def without_helpers(rows: Iterable[Row], hand_ins: Sequence[HandIn]) -> Iterator[Row]:
    """The rows but those of helpers. One that may be a helper's waits until all the rest are in."""
    used_by = {hand_in.name: hand_in.used_by for hand_in in hand_ins}
    certain: dict[str, Row] = {}
    doubtful = []
    for row in rows:
        if row.verdict in NOT_JUDGED and used_by[row.file]:
            doubtful.append(row)
        else:
            certain[row.file] = row
            yield row
    for row in doubtful:
        users = [certain[name] for name in used_by[row.file] if name in certain]
        if not any(_is_helper(row, user) for user in users):
            yield row


def _is_helper(row: Row, user: Row) -> bool:
    """Whether the user's row says all. If it is a mere test, the fault shows in this row alone."""
    if user.verdict not in NOT_JUDGED:
        return True
    return user.line is not None and row.line is None


def unjudged(hand_in: HandIn, reason: Text) -> Row:
    return Row(hand_in.name, NO_VERDICT, hint=_one_line(text(reason)), report=inert(text(reason)))


def _row(hand_in: HandIn, report: Report) -> Row:
    row = Row(hand_in.name, report.verdict.value, judged_as=report.form or "", report=str(report))
    row.tested = [feature.name for feature in report.features if feature.verdict is Verdict.AC]
    row.untested, row.uses = report.untested, report.uses
    row.limits = [limit.name for limit in report.limits]
    if report.form:  # or else no case was run
        row.not_run = report.not_run
        for case in report.cases:
            passed, total = row.passed.get(case.group, (0, 0))
            row.passed[case.group] = passed + (case.verdict is Verdict.AC), total + 1
    hints: list[Text] = [hint.message.replace("\n", " ") for hint in report.diagnosis]
    hints += [report.judgement.shortfall, *report.warnings]
    if failure := smallest_failure(report.judgement.results):
        outcome = failure.outcome
        located = [hint for hint in report.diagnosis if hint.stage != "unknown"]
        row.stage = ", ".join(dict.fromkeys(hint.stage for hint in located))
        if place := next((hint for hint in report.diagnosis if hint.line), outcome.place):
            row.cell, row.line = place.cell, place.line
        if (
            outcome.missing_module
            and hand_in.path.with_name(f"{outcome.missing_module}.py").exists()
        ):
            classmate = Message("it imports {name}.py, which is taken for a classmate's file")
            hints = [classmate.filled(name=outcome.missing_module)]
        elif failure.verdict is not Verdict.WA or not located:
            hints.insert(0, outcome.brief or outcome.message)
    row.labels = dict(mistakes_in(report))
    row.mistakes = list(row.labels)
    row.hint = _one_line(text(lines(*hints)))
    return row


def _one_line(words: str) -> str:
    words = " ".join(re.sub(r"(?<=[\w'\")])\n(?=\w)", text(Message(". ")), words).split())
    return words[:HINT_LENGTH] + ("…" if words[HINT_LENGTH:] else "")
