"""Judge a multi-head attention submission: is it right, how fast is it, and if wrong, why?

examples:
  judge.py                                 judge the kit's solution.py
  judge.py attempt.py                      judge your own file
  judge.py attempt.py --group edge -v      one group, case by case
  judge.py attempt.py --case 'length_*'    cases by name
  judge.py attempt.py --cases bug.json     your own case file or folder

other commands, each with its own --help:
  judge.py new FILE                        write a starter file
  judge.py stress FILE                     search for a small failing input
  judge.py explain CASE                    work a case step by step
  judge.py bench [FILE...]                 time submissions side by side
  judge.py cases add|verify|generate       make and check case files
  judge.py export DIR                      write a package for another judge

Exit status: 0 accepted, 1 not accepted, 2 the call or a case file is at fault.
This is not a sandbox: a submission can do anything that you can.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from .. import kit
from ..attention.answer import Tolerance
from ..casefiles.case import GROUPS
from ..casefiles.reading import load_cases
from ..diagnosis.diagnose import KEPT_STATE, diagnose
from ..diagnosis.subject import Finding
from ..judging.outcome import Limits, Verdict
from ..judging.runner import Runner
from ..judging.verdicts import Result, judge, overall, smallest_failure
from ..report import terminal, verdicts
from . import options


def add_arguments(parser: ArgumentParser) -> None:
    add, amount = parser.add_argument, options.bounded(float, 0)
    add("file", nargs="?", type=options.submission, default=kit.SOLUTION, metavar="FILE",
        help="the submission (default: the kit's solution.py)")  # fmt: skip
    add("--cases", type=Path, default=kit.CASES, metavar="PATH", help="a case file or folder")
    add("--case", action="append", default=[], metavar="NAME",
        help="only this case; may repeat, and may hold *")  # fmt: skip
    add("--group", action="append", default=[], choices=GROUPS, help="only this group; may repeat")
    add("--atol", type=amount, default=Tolerance.absolute, help="absolute tolerance (%(default)g)")
    add("--rtol", type=amount, default=Tolerance.relative, help="relative tolerance (%(default)g)")
    options.add_limits(parser, Limits())
    add("-x", "--fail-fast", action="store_true", help="stop at the first failure")
    add("-v", "--verbose", action="store_true", help="show every case")
    options.add_json(parser)


def run(args: Namespace) -> int:
    limits, results = options.limits(args), []
    with Runner(args.file, limits) as runner:
        cases = load_cases(args.cases, args.case, args.group)
        for result in judge(runner, cases, Tolerance(args.atol, args.rtol)):
            results.append(result)
            terminal.status(
                f"{len(results)}/{len(cases)} {result.verdict.value} {result.case.name}"
            )
            if args.fail_fast and result.verdict is not Verdict.AC:
                break
            if [r.verdict for r in results] == [Verdict.TLE] * 3 and cases[3:]:
                terminal.status()
                terminal.aside("Every case so far ran out of time; -x would stop at the first.")
    findings = diagnose(args.file, limits, results)
    terminal.status()
    if args.json:
        terminal.say_json(verdicts.as_json(results, findings))
    else:
        verdicts.show(results, findings, _rerun(args, results, findings), len(cases), args.verbose)
    return 0 if overall(results) is Verdict.AC else 1


def _rerun(args: Namespace, results: Sequence[Result], findings: Sequence[Finding]) -> str:
    flags = options.changed_flags(
        args, cases=kit.CASES, atol=Tolerance.absolute, rtol=Tolerance.relative
    )
    failure = smallest_failure(results)
    if KEPT_STATE in findings:  # alone, the case would pass
        flags += [f"--case={name}" for name in args.case]
        flags += [f"--group={group}" for group in args.group]
    elif failure and args.cases.is_dir():
        name = failure.case.name
        flags += [f"--case={name}"] if name.startswith("-") else ["--case", name]
    return terminal.command(args.file, *flags)
