"""Write the problem as a Kattis package, or one submission as a standalone program.

examples:
  judge.py export attention
  judge.py export --program attempt.py > main.py
"""

import ast
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from ... import kit
from ...attention.answer import DEFAULT_TOLERANCE
from ...attention.recipes import random_problem
from ...cases.reading import load_cases
from ...cases.writing import answer_text, input_text
from ...files import blaming, draft_of
from ...messages import Message, UsageError
from ...report import terminal
from ...run.opening import open_runner
from ...run.outcome import Limits, Submission, Verdict
from ...run.supervisor import Runner
from ...source.entry import SIGNATURE
from ...source.script import Script
from ...source.text import Source, read_source
from .. import options

HERE = Path(__file__).parent
# `large` is left out: as text it passes 100 MB, and it would shut out hosts with no NumPy.
GROUPS = ("sample", "edge", "numeric", "random")
SAMPLE_DECIMALS, SECRET_DECIMALS = 6, 9  # a longer sample runs off the statement's page
PROBLEM_YAML = f"""\
name: Multi-Head Attention
validation: default
validator_flags: >-
  float_absolute_tolerance {DEFAULT_TOLERANCE.absolute}
  float_relative_tolerance {DEFAULT_TOLERANCE.relative}
limits:
  memory: 1024
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    about = options.help_text("a new or empty folder")
    add("folder", nargs="?", type=Path, metavar="DIR", help=about)
    about = options.help_text("print FILE as a program")
    add("--program", type=options.submission, metavar="FILE", help=about)


def run(args: Namespace) -> int:
    if args.program:
        _program(args.program)
    else:
        _package(args.folder)
    return 0


def _program(path: Path) -> None:
    with open_runner(Submission(path), Limits()) as runner, blaming(path):
        if runner.is_program:
            raise UsageError("it is a program already; hand it in as it is")
        if (loading := runner.load()).verdict is not Verdict.AC:
            raise UsageError("it does not load:\n{reason}", reason=loading.message)
        if not runner.form.is_statements:
            raise UsageError(
                "it is a {form}, but only the statement's form can be exported: "
                "a class Solution, with the method\n  {signature}",
                form=runner.form.called,
                signature=SIGNATURE,
            )
        try:
            source = _solution_text(read_source(path))
        except SyntaxError as error:
            raise UsageError("save it as UTF-8 ({error})", error=str(error)) from None
    with blaming(path):
        if _crashes(Submission(path, import_from=[])) and not _crashes(Submission(path)):
            raise UsageError("it imports a file beside it; put all of the code in one file")
    terminal.say_source(as_program(source))


def as_program(source: str) -> str:
    """A `Solution` file as a program for judges that use standard input and output."""
    quoted = source.replace("\\", "\\\\").replace("'''", r"\'\'\'")
    template = (HERE / "program_template.py").read_text("utf-8")
    return template.replace('"<source>"', f"'''\\\n{quoted}\n'''")


def _solution_text(source: Source) -> str:
    """The file's text. A notebook is cut to what its class needs, or other cells would run."""
    if not source.places:
        return source.text
    script = Script(source)
    needed = [statement.node for statement in script.needed("Solution")]
    return "\n".join(["from __future__ import annotations", *map(ast.unparse, needed)])


def _crashes(submission: Submission) -> bool:
    """Whether one call fails. Loading is not enough: an import may stand inside the method."""
    with Runner(submission, Limits()) as runner:
        return runner.call(random_problem(3, 4, 2)).verdict in (Verdict.CE, Verdict.RE)


def _package(folder: Path) -> None:
    with blaming(folder):
        if folder.exists() and (any(folder.iterdir()) or folder.samefile(".")):
            raise UsageError("it is in use; export to a new or empty folder")
    files = dict(_package_files())
    with draft_of(folder) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(text.encode())
        if folder.exists():
            folder.resolve().rmdir()  # Windows will not rename onto an empty folder
    tests = sum(name.endswith(".in") for name in files)
    programs = sum(name.startswith("submissions/") for name in files)
    wrote = Message(
        "Wrote a Kattis package to {folder}: {tests} tests, {programs} submissions.\n"
        "Submissions named *_numpy.py need NumPy on the host; all else is plain Python 3."
    )
    terminal.say(wrote.filled(folder=folder, tests=tests, programs=programs))
    if not re.fullmatch("[a-z0-9]+", folder.resolve().name):
        warning = Message("Warning: Kattis wants a folder name of only a-z and 0-9; rename it.")
        terminal.say(warning, terminal.YELLOW)


def _package_files() -> Iterator[tuple[str, str]]:
    """The path and text of each file of a Kattis package, in the legacy format."""
    yield "problem.yaml", PROBLEM_YAML
    yield "problem_statement/problem.en.tex", (HERE / "problem.en.tex").read_text("utf-8")
    yield "input_validators/validate.py", (HERE / "input_validator.py").read_text("utf-8")
    for number, case in enumerate(load_cases(kit.CASES, groups=GROUPS)):
        sample = case.group == "sample"
        stem = f"data/{'sample' if sample else 'secret'}/{number:02}_{case.name.replace('/', '_')}"
        decimals = SAMPLE_DECIMALS if sample else SECRET_DECIMALS
        yield f"{stem}.in", input_text(case.problem)
        yield f"{stem}.ans", answer_text(case.key().want, decimals)
        yield f"{stem}.desc", f"{case.description}\n"
    for name, path in {"solution_numpy": kit.SOLUTION, "reference_naive": kit.REFERENCE}.items():
        yield f"submissions/accepted/{name}.py", as_program(path.read_text("utf-8"))
    for path in sorted((HERE / "wrong_answer").glob("*.py")):
        yield f"submissions/wrong_answer/{path.stem}_numpy.py", as_program(path.read_text("utf-8"))
