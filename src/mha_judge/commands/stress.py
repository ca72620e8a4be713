"""Search random inputs for a failure, and shrink it until it fits on paper.

examples:
  judge.py stress attempt.py --save bug.json
  judge.py stress attempt.py --seed 7 --inputs 10000
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import islice
from pathlib import Path
from time import monotonic

from ..attention.answer import reference_answer
from ..attention.problem import Problem
from ..calling.form import NO_REFERENCE, Form
from ..cases.writing import case_text
from ..checking import Options
from ..diagnosis.diagnose import diagnose
from ..files import check_writable, write_text
from ..messages import Message, UsageError
from ..report import terminal, worked
from ..report.findings import finding_lines
from ..report.language import text
from ..report.verdicts import outcome_lines, verdict_line, warning_lines
from ..run.opening import open_runner
from ..run.outcome import BaseRunner, Verdict
from ..run.verdicts import Trial, grade, one_trial, random_trials
from . import options
from .options import bounded, help_text
from .shrink import shrink

SHRINK_SECONDS = 10.0
RUNAWAY_SIZE = 64  # numbers in X; up to here, a broken limit is no mere slowness


def add_arguments(parser: ArgumentParser) -> None:
    add, budget = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("file", nargs="?", type=options.submission, metavar="FILE")
    about = help_text("the same seed gives the same inputs (default: 0)")
    add("--seed", type=bounded(int, 0, 2**32 - 1), default=0, metavar="N", help=about)
    budget("--seconds", type=bounded(float, 0.001), default=5, help=help_text("time to search (5)"))
    budget("--inputs", type=bounded(int, 1), metavar="N", help=help_text("try N inputs instead"))
    about = help_text("write the failing input as a case")
    add("--save", type=Path, metavar="CASE.json", help=about)
    options.add_force(parser)
    options.add_form(parser, with_require=False)
    options.add_limits(parser)


def run(args: Namespace) -> int:
    if args.save:
        check_writable(args.save, args.force)
    flags = Options.of(vars(args))
    with open_runner(flags.submission(args.file), flags.limits) as runner:
        if (loading := runner.load()).verdict is not Verdict.AC:
            terminal.say_lines(outcome_lines(loading))
            terminal.say(*verdict_line(loading.verdict, is_judged=not loading.declined))
            return 1
        if runner.form.is_on_own_weights:
            raise UsageError(NO_REFERENCE)
        tried, skipped, deadline, form = 0, 0, monotonic() + args.seconds, runner.form
        costly: list[Trial] = []
        failure = None
        series = islice(random_trials(runner, args.seed, flags.tolerance), args.inputs)
        for trial in terminal.progress(series, args.inputs, Message("inputs")):
            tried += 1
            if trial is None:
                skipped += 1
            elif trial.verdict.is_costly and trial.problem.X.size > RUNAWAY_SIZE:
                costly.append(trial)
            elif trial.verdict is not Verdict.AC:
                failure = trial
            if failure or (not args.inputs and monotonic() > deadline):
                break
        smallest, is_alone = _minimised(runner, failure) if failure else (None, False)
    if smallest and smallest.verdict is not Verdict.AC:
        terminal.say_wrapped(Message("Judged: {form}", form=form.summary))
        terminal.say(Message("Input {number} of seed {seed} failed.", number=tried, seed=args.seed))
        _report(args, flags, form, smallest, is_alone)
        return 1
    summary = Message("No failure in {count} inputs (seed {seed}).")
    if skipped:
        summary = Message(
            "No failure in {count} inputs (seed {seed}; skipped {skipped} as too ill-conditioned)."
        )
    summary = summary.filled(count=tried - skipped - len(costly), seed=args.seed, skipped=skipped)
    terminal.say(summary, "" if costly else terminal.GREEN)
    if costly:
        least = min(costly, key=lambda trial: trial.problem.X.size)
        warning = Message(
            "{count} more broke a limit, so they were not checked. The smallest has {sizes}: "
            "{fault}. The code is slow, or it hangs",
            count=len(costly),
            sizes=least.problem.dimensions,
            fault=least.outcome.message,
        )
        terminal.say_lines(warning_lines([warning]))
    return 0


def _minimised(runner: BaseRunner, failure: Trial) -> tuple[Trial, bool]:
    """The simplest failure, graded by the reference, and whether it fails in a call of its own."""
    runner.close()  # a new worker has nothing left from earlier calls
    smallest = failure

    def fails(problem: Problem) -> bool:
        nonlocal smallest
        fitted = runner.form.fit(problem)
        if (fitted.as_lists(), fitted.features) != (problem.as_lists(), problem.features):
            return False  # the form would undo this change, so it is no simpler
        trial = one_trial(runner, problem, failure.key.tolerance, reload=True)
        if trial is None or trial.verdict is not failure.verdict:
            return False
        smallest = trial
        return True

    if is_alone := fails(failure.problem):
        shrink(smallest.problem, fails, SHRINK_SECONDS)
    key, outcome = smallest.key, smallest.outcome
    if not smallest.problem.features:  # the reference knows the statement alone
        key = replace(key, want=reference_answer(smallest.problem)[0])
    if outcome.verdict is Verdict.WA and outcome.output is not None:
        outcome = replace(outcome, verdict=Verdict.AC, message="")  # for the reference to decide
    return grade(smallest.problem, key, outcome), is_alone


def _report(args: Namespace, flags: Options, form: Form, failure: Trial, is_alone: bool) -> None:
    heading = Message("Shrunk to {sizes}:\n") if is_alone else Message("It has {sizes}:\n")
    terminal.say(heading.filled(sizes=failure.problem.dimensions))
    worked.show_counterexample(failure, form)
    terminal.say_lines([*outcome_lines(failure.outcome), terminal.Line()])
    findings = diagnose(flags.submission(args.file), flags.limits, [failure])
    terminal.say_lines(finding_lines(findings, form))
    if findings[1:]:
        terminal.say(Message("The input above may fail for any of these mistakes."))
    if args.save and is_alone:
        about = text(Message("Found by stress with seed {seed}, then shrunk.", seed=args.seed))
        write_text(args.save, case_text(about, failure.problem, failure.key.want), args.force)
        rerun = replace(flags, cases=[args.save]).command(args.file)
        terminal.say(Message("Saved {path}. Rerun: {command}", path=args.save, command=rerun))
    elif args.save:
        terminal.say(
            Message("Nothing was saved: this input does not fail again when it is run alone.")
        )
    terminal.say_lines([*warning_lines(form.notes), verdict_line(failure.verdict)])
