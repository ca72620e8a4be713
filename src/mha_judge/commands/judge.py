"""Judge a multi-head attention submission: is it right, how fast is it, and if wrong, why?

examples:
  judge.py                                 judge the kit's solution.py
  judge.py attempt.py                      judge your class, function, module or notebook
  judge.py main.cpp                        or a program in C++, C, Java or Python
  judge.py --run "node main.js"            or in any other language
  judge.py attempt.py --fix                and show the repair
  judge.py attempt.py --watch              or judge it again at every save
  judge.py attempt.py --pdb                or debug the failing input
  judge.py attempt.py --group edge -v      one group, case by case
  judge.py attempt.py --case "length_*"    cases by name
  judge.py attempt.py --cases bug.json     your own case file or folder

other commands, each with its own --help:
  judge.py new FILE                        write a starter file
  judge.py stress FILE                     search for a small failing input
  judge.py explain CASE                    work a case step by step
  judge.py bench [FILE...]                 time submissions side by side
  judge.py grade DIR --csv FILE            judge a whole class
  judge.py cases add|verify|generate       make and check case files
  judge.py export DIR                      write a package for another judge

Exit status: 0 accepted, 1 not accepted, 2 the call, a case file or the machine is at fault.
This is not a sandbox: a submission can do anything that you can.
"""

import os
import sys
import traceback
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import NamedTuple

from .. import __version__, kit, overlay
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY
from ..checking import Options, report_on
from ..files import scratch_folder
from ..judgement import Judgement
from ..messages import Message, UsageError
from ..report import terminal
from ..report.verdicts import Report, opening_lines
from ..run import running
from ..run.building import PYTHON, language_of
from ..run.outcome import Submission
from ..run.verdicts import smallest_failure
from ..source.neighbours import import_from
from . import options
from .options import help_text


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    about = help_text("the submission (default: the kit's solution.py)")
    add("file", nargs="?", type=options.submission, metavar="FILE", help=about)
    add("--fix", action="store_true", help=help_text("also show the repair, where one is found"))
    add("--watch", action="store_true", help=help_text("judge again at every save, until Ctrl-C"))
    about = help_text("then run the failing input under the debugger")
    add("--pdb", action="store_true", help=about)
    options.add_form(parser)
    options.add_cases(parser)
    options.add_limits(parser)
    add("-x", "--fail-fast", action="store_true", help=help_text("stop at the first failure"))
    add("-v", "--verbose", action="store_true", help=help_text("show every case"))
    options.add_json(parser)
    about = help_text("show the version and exit")
    add("--version", action="version", version=f"mha-judge {__version__}", help=about)


def run(args: Namespace) -> int:
    is_program = args.run is not None or args.input_format is not None
    file = args.file or (None if is_program else kit.SOLUTION)
    if args.pdb:
        if args.json or args.run or not file or language_of(file) is not PYTHON:
            raise UsageError("--pdb needs a Python file and a terminal: no --run, and no --json")
        os.environ["PYTHONBREAKPOINT"] = "0"  # the worker has no terminal to stop at
    if args.watch and (args.pdb or not file):
        raise UsageError("--watch needs a file to watch, and does not go with --pdb")
    flags = Options.of({**vars(args), "progress": True})
    submission, printer = (
        flags.submission(file),
        Printer(args.json, args.verbose, terminal.Ticker()),
    )
    if args.worker and (args.pdb or args.watch):  # they change a worker's environment
        args.worker.close()
        args.worker = None
    if args.watch:
        from .watch import watch  # seldom needed

        watch(submission, flags, printer.opening, printer.rest)
    report = report_on(submission, flags, on_verdict=printer.opening, worker=args.worker)
    printer.rest(report)
    if args.pdb and (form := report.judgement.form):
        submission = replace(
            submission, target=submission.target.resolve(), in_worker_program=form.is_program
        )
        with scratch_folder() as scratch, overlay.shielded(str(scratch)), overlay.untraced():
            _debug(submission, _to_debug(report.judgement, is_chosen=bool(args.case)))
    return 0 if report.accepted else 1


class Printer(NamedTuple):
    """It shows the verdicts as soon as they are known, since the diagnosis takes longer."""

    as_json: bool
    every_case: bool
    ticker: terminal.Ticker

    def opening(self, judgement: Judgement) -> None:
        if not self.as_json:
            terminal.say_lines(opening_lines(judgement, self.every_case))
        if judgement.verdict.is_wrong:
            self.ticker.start(
                Message("{verdict}. Looking for the cause…", verdict=judgement.verdict)
            )

    def rest(self, report: Report) -> None:
        self.ticker.stop()
        if self.as_json:
            terminal.say_json(report.as_json())
        else:
            terminal.say_lines(
                report.lines[len(opening_lines(report.judgement, self.every_case)) :]
            )


def _to_debug(judgement: Judgement, is_chosen: bool) -> Problem:
    """The case that was asked for, or else the problem that the diagnosis speaks of."""
    failure = smallest_failure(judgement.results)
    traced = next((found.traced.problem for found in judgement.findings if found.traced), None)
    if is_chosen or (failure and not traced):
        return (failure or judgement.results[0]).problem
    return traced or ORDINARY


def _debug(submission: Submission, problem: Problem) -> None:
    """Call it in this process, where `breakpoint()` stops and a crash opens the debugger."""
    import pdb  # slow to import, and seldom needed

    import_from(submission.import_folders())
    sys.dont_write_bytecode = True
    sys.breakpointhook = lambda *_: None  # not in the calls that work out its form
    loaded, loading = running.load(submission)
    if not loaded:
        raise UsageError("--pdb: the file does not load:\n{reason}", reason=loading.message)
    debugger = pdb.Pdb()
    if submission.in_worker_program:  # it takes standard input and output for its data
        debugger = pdb.Pdb(stdin=open(os.dup(0)), stdout=sys.stdout)  # noqa: SIM115
    sys.breakpointhook = lambda *_: debugger.set_trace(sys._getframe(1))
    problem = loaded.binding.form.fit(problem)
    terminal.say(Message("Calling it with {sizes}.", sizes=problem.dimensions))
    crash = loaded.call(problem).crash
    sys.settrace(None)
    if crash is None:
        terminal.say(
            Message("It returned. To stop on the way, put breakpoint() on a line of its own.")
        )
    elif isinstance(crash, Exception) and type(crash).__name__ != "BdbQuit":
        terminal.say("".join(traceback.format_exception_only(type(crash), crash)).rstrip())
        own, entry = [], crash.__traceback__
        while entry:
            if entry.tb_frame.f_code.co_filename == loaded.script.file:
                own.append(entry)
            entry = entry.tb_next
        if own:
            own[-1].tb_next = None  # start at the user's own line, not within a library
        debugger.reset()
        debugger.interaction(None, own[0] if own else crash.__traceback__)
