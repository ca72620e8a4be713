"""Choosing the runner. A file's code proposes that it is a program, and its behaviour confirms."""

from __future__ import annotations

import ast
from dataclasses import replace

from ..messages import Message
from ..source import entry
from ..source.script import Script
from ..source.text import NotLoaded
from .building import PYTHON, language_of
from .live import LiveRunner
from .outcome import BaseRunner, Limits, Outcome, Submission, Verdict
from .process import WorkerProcess
from .program import ProgramRunner
from .supervisor import Runner

OPENERS = ("open", "io.open", "os.read", "os.fdopen", "np.loadtxt")


def open_runner(
    submission: Submission, limits: Limits, worker: WorkerProcess | None = None
) -> BaseRunner:
    if submission.is_live:
        return LiveRunner(submission)
    if submission.is_declared_program or language_of(submission.target) is not PYTHON:
        return ProgramRunner(submission, limits)
    script = _script_that_reads(submission)
    if not script:
        return Runner(submission, limits, worker=worker)
    program = ProgramRunner(submission, limits)
    if entry.follows_statement(script):  # the class comes first, if it can be had
        with Runner(submission, limits) as solution:
            if solution.load().verdict is Verdict.AC:
                return solution
        is_fed = program.load().verdict is Verdict.AC and not program.misreads
        return program if is_fed else solution
    if not entry.candidates(script) or program.load().verdict is not Verdict.AC:
        return program
    if not program.misreads or program.reads_to_the_end():
        return program
    with _Definition(submission, limits) as definition:
        form = definition.load().form
    if form and not (form.is_projected or {"h", "W_Q"} & {*form.lacks}):
        return _Definition(submission, limits)
    if form:  # it may be a mere helper, and to accept it would pass the code around it unseen
        reason = Message(
            "it defines {definition}; to judge that alone, give --entry NAME.\n"
            "The file also reads standard input, but not in the exported format. "
            "To judge it as a program, describe its input with --input-format."
        )
        program.refuse(reason.filled(definition=form.called))
    return program


class _Definition(Runner):
    """The class or function of a file whose reading code the judge cannot feed."""

    def load(self) -> Outcome:
        loading = super().load()
        doubt = Message(
            "the file also reads standard input, but not in the exported format. "
            "To judge it as a program, describe its input with --input-format"
        )
        form = loading.form and replace(loading.form, notes=[doubt, *loading.form.notes])
        return replace(loading, form=form)


def _script_that_reads(submission: Submission) -> Script | None:
    """None for a notebook, a named entry, and a file that the worker will find broken."""
    try:
        source = submission.read()
        if submission.entry or source.places or not _reads_stdin(ast.parse(source.text)):
            return None
        return Script(source)
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError, NotLoaded):
        return None


def _reads_stdin(tree: ast.Module) -> bool:
    mentioned, bound = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            called = ast.unparse(node.func)
            first = ast.unparse(node.args[0]) if node.args else ""
            if called == "input" or (called in OPENERS and first in ("0", "'/dev/stdin'")):
                return True
        if isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, ast.Name):
            (mentioned if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr.strip("_") == "stdin":
            return True
    # PyTorch code often calls a tensor `input`.
    return bool({"input", "stdin", "fileinput"} & (mentioned - bound))
