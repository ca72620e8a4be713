"""Judge every submission in a folder, and tally the class's mistakes.

examples:
  judge.py grade subs --csv grades.csv
  judge.py grade subs --csv grades.csv --feedback reports --cases private

Exit status: 0 every file got a verdict, 1 some got none, 2 the call or a case file is at fault.
This is not a sandbox: a submission can do anything that you can.
"""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryFile
from zlib import crc32

from ...checking import Options
from ...files import blaming, check_writable, write_text
from ...messages import Message, UsageError
from ...report import terminal
from ...run.system import cores
from .. import options
from ..options import help_text
from . import pool
from .folder import SUFFIXES, HandIn, survey
from .row import NO_VERDICT, Row, without_helpers
from .summary import Sheet, grades_json, grades_lines

NAME_BYTES = 255  # the longest name of a file on the usual file systems


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = help_text("holds a file or a folder for each student")
    add("folder", type=Path, metavar="DIR", help=about)
    add("--csv", type=Path, metavar="FILE", help=help_text("write a row for each file here"))
    add("--feedback", type=Path, metavar="DIR", help=help_text("write each file's report here"))
    about = help_text("put the repair in the reports, where one is found")
    add("--fix", action="store_true", help=about)
    options.add_force(parser)
    about = help_text("files to judge at once (default: one for each core)")
    add("--jobs", type=options.bounded(int, 1), default=cores(), metavar="N", help=about)
    options.add_form(parser)
    options.add_cases(parser)
    options.add_limits(parser)
    options.add_json(parser)


def run(args: Namespace) -> int:
    hand_ins, passed_over = survey(args.folder)
    # A faulty flag is the call's fault, and not that of every file.
    flags = Options.of(vars(args))
    flags.submission(args.folder).input_format.lacks()
    cases = flags.stored_cases()
    for case in cases:
        case.key(flags.tolerance)
    _check_outputs(args, hand_ins)
    with ExitStack() as stack:
        sheet = stack.enter_context(closing(Sheet(args.csv))) if args.csv else None
        done = stack.enter_context(closing(pool.rows(hand_ins, flags, cases, args.jobs)))
        shown = terminal.progress(done, len(hand_ins), Message("files"))
        rows = _saved(args, without_helpers(shown, hand_ins), sheet)
    helpers = sorted({hand_in.name for hand_in in hand_ins} - {row.file for row in rows})
    if args.json:
        terminal.say_json(grades_json(rows, passed_over, helpers))
    else:
        terminal.say_lines(grades_lines(rows, passed_over, helpers))
        if args.csv and args.feedback:
            terminal.say(Message("Wrote {csv} and {folder}.", csv=args.csv, folder=args.feedback))
        elif written := args.csv or args.feedback:
            terminal.say(Message("Wrote {path}.", path=written))
    return int(any(row.verdict == NO_VERDICT for row in rows))


def _saved(args: Namespace, coming: Iterable[Row], sheet: Sheet | None) -> list[Row]:
    """The rows, sorted. Each is saved as it comes."""
    rows: list[Row] = []
    try:
        for row in coming:
            rows.append(row)
            rows.sort(key=lambda row: row.file)
            if sheet:
                sheet.save(rows)
            if args.feedback:
                _write_report(args, row)
    except KeyboardInterrupt:
        if sheet and rows:
            sheet.save(rows)  # it may have come in the middle of a save
            kept = Message("{path} keeps the rows that are done: {count}.")
            terminal.aside("")
            terminal.aside(kept.filled(path=sheet.path, count=len(rows)))
        raise
    return rows


def _write_report(args: Namespace, row: Row) -> None:
    try:
        with blaming("--feedback"):
            write_text(_feedback(args, row.file), f"{row.report}\n", args.force)
    except UsageError as error:
        warning = Message("warning: {file} gets no report ({reason}).")
        terminal.aside(warning.filled(file=row.file, reason=error.text))


def _feedback(args: Namespace, name: str) -> Path:
    """The path of a file's report. A name that is too long is cut, and a checksum sets it apart."""
    path = args.feedback / f"{name}.txt"
    whole = os.fsencode(path.name)
    if len(whole) <= NAME_BYTES:
        return path
    ending = f"-{crc32(whole):08x}.txt"
    return path.with_name(whole[: NAME_BYTES - len(ending)].decode(errors="ignore") + ending)


def _check_outputs(args: Namespace, hand_ins: list[HandIn]) -> None:
    if args.csv:
        if args.csv.suffix.lower() in (*SUFFIXES, ".xlsx", ".xls"):
            raise UsageError("{path} is no name for a CSV file; end it in .csv", path=args.csv)
        with blaming("--csv"):
            check_writable(args.csv, args.force)
    if args.feedback:
        with blaming("--feedback"):
            for hand_in in hand_ins:
                # Any other trouble with one report costs that report alone.
                if os.path.isfile(report := _feedback(args, hand_in.name)):
                    check_writable(report, args.force)
        with blaming(Message("cannot write {path}", path=args.feedback)):
            args.feedback.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=args.feedback).close()  # noqa: SIM115
