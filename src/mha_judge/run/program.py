"""Calls to a program: a new process for each, with the input on standard input."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import kit, overlay
from ..attention.problem import Problem
from ..attention.recipes import transparent
from ..calling import streams
from ..calling.form import Form
from ..files import temporary_files_in
from ..messages import Joined, Message, Text, UsageError
from .building import COMMAND, PYTHON, Build, build, language_of, read_errors
from .execution import STREAM_CAP, Ran, execute
from .outcome import BaseRunner, Limits, Outcome, Submission, Verdict
from .process import PRINT_CAP
from .supervisor import LOAD_SECONDS

TOKEN = [17.0, -23.0, 59.0]
# Each row of the answer is TOKEN: in one it comes from X, and in the other from b_O. Hardly any
# mistake in the attention spoils both, so a program that misses both has likely misread them.
TRIVIAL = transparent(np.array([TOKEN, TOKEN]), h=1)
BIAS_ALONE = TRIVIAL.but(X=np.zeros((2, 3)), b_O=np.array(TOKEN))
MISREADS_EXPORTED = Message(
    "it fails even on a trivial input. It is given a line `T d_model h`, "
    "then the rows of X, W_Q, b_Q, W_K, b_K, W_V, b_V, W_O and b_O; "
    "if it reads another format, describe that with --input-format"
)
MISREADS_TEMPLATE = Message(
    "it fails even on a trivial input. It is given text like {sample!r}…; "
    "if it reads another format, describe that with --input-format and --arrays"
)
# Without its rows of ^^^, more of a traceback fits.
PYTHON_SETTINGS = {"PYTHONIOENCODING": "utf-8", "PYTHONNODEBUGRANGES": "1"}
BYTES_PER_NUMBER = 64
ERROR_LINES = 12
EXCEPTION = re.compile(r"^(?:Exception in thread \S+ )?(?:\w+\.)*(\w*(?:Error|Exception))\b", re.M)
LIBRARY_FRAME = re.compile(r'^  File ".*[/\\](?:python3[.\d]*|Lib)[/\\].*\n(?:    .*\n)*', re.M)
OUT_OF_MEMORY = re.compile(r"MemoryError\b|std::bad_alloc")
HEAVY_IMPORT = re.compile(r"^\s*(?:import|from) .*?\b(torch|tensorflow|jax|scipy)\b", re.M)


class ProgramRunner(BaseRunner):
    is_program = True

    def __init__(self, submission: Submission, limits: Limits) -> None:
        self.submission, self.limits, self.format = submission, limits, submission.input_format
        target, lacks = submission.target, self.format.lacks()
        self._path = target if isinstance(target, Path) else None
        is_built = self._path and submission.run is None
        self.language = language_of(self._path) if self._path and is_built else COMMAND
        self._form = self._described(lacks)
        self._environment = {**os.environ, **kit.blas_threads(1), **PYTHON_SETTINGS}
        self._startup_seconds = self.language.startup_seconds
        self._build: Build | None = None
        self._loading: Outcome | None = None

    def _described(self, lacks: list[str]) -> Form:
        called = Message("{language} program", language=self.language.name)
        if self.language is COMMAND:
            called = Message("program `{command}`", command=self.submission.run)
        facts = [Message("reads the exported format")]
        if self.format.template is not None:
            facts = [Message("reads {template!r}", template=self.format.template)]
        if lacks:
            facts.append(Message("without {names}", names=Joined(lacks)))
        caveat = Message("the large cases are left out")
        task = self.submission.task
        return Form.plain(task, called, facts, caveat=caveat, lacks=lacks, is_program=True)

    def load(self) -> Outcome:
        if not self._loading:
            self._loading = self._prepare() or Outcome(form=self._tried_form())
        return self._loading

    def refuse(self, reason: Text) -> None:
        self._loading = Outcome(Verdict.CE, reason, declined=True)

    def _prepare(self) -> Outcome | None:
        """CE if it cannot be built, or None once its command is set."""
        if self.submission.run is not None:
            self._command = _given_command(self.submission.run, self._path)
            return None
        built = build(self.submission, self.language)
        if isinstance(built, Outcome):
            return built
        self._build = built
        if built.failure:
            return built.failure
        self._command = built.command(self.limits)
        self._environment.update(temporary_files_in(built.folder))
        if self.language is PYTHON:  # the copy that runs must find the file's neighbours
            self._environment.update(overlay.environment(str(built.folder), *map(str, built.own)))
            if HEAVY_IMPORT.search(self.submission.read().text):
                self._startup_seconds = LOAD_SECONDS
        return None

    def _tried_form(self) -> Form:
        """The form, with a note if it fails on trivial input. The calls also warm the cache."""
        for problem in (TRIVIAL, BIAS_ALONE):
            ran = self._execute(self.format.text(problem))
            self.misreads = not {*TOKEN} <= {*streams.numbers_in(ran.out)}
            if not self.misreads or ran.verdict not in (Verdict.AC, Verdict.RE):  # or it ran away
                return self._form
        note = MISREADS_EXPORTED
        if self.format.template is not None:
            sample = self.format.text(TRIVIAL)[:60].strip()
            note = MISREADS_TEMPLATE.filled(sample=sample)
        return replace(self._form, notes=[note])

    def reads_to_the_end(self) -> bool:
        """Whether it ends otherwise when the input's last two lines are missing."""
        lines = self.format.text(TRIVIAL).splitlines(keepends=True)
        whole, cut = (self._execute("".join(part)) for part in (lines, lines[:-2]))
        return (whole.out, _stack(whole.err)) != (cut.out, _stack(cut.err))

    def call(self, problem: Problem, *, reload: bool = False) -> Outcome:
        if (loading := self.load()).verdict is not Verdict.AC:
            return loading
        ran = self._execute(self.format.text(problem), problem.X.size)
        printed = ran.out + ran.err
        if ran.verdict is Verdict.AC:
            outcome = Outcome.of(streams.read_output(ran.out, problem))
        elif ran.verdict is Verdict.RE:
            outcome, printed = self._crash(ran), ran.out
        else:
            outcome = Outcome(ran.verdict, ran.message)
        if len(printed) > PRINT_CAP:
            printed = printed[:PRINT_CAP] + "…"
        return replace(outcome, printed=printed, seconds=ran.seconds, memory_mib=ran.memory_mib)

    def _execute(self, given: str, cells: int = 0) -> Ran:
        return execute(
            self._command,
            given,
            self.limits,
            folder=self._build.folder if self._build else None,
            environment=self._environment,
            startup_seconds=self._startup_seconds,
            runtime_mib=self.language.runtime_mib,
            output_cap=STREAM_CAP + BYTES_PER_NUMBER * cells,
        )

    def _crash(self, ran: Ran) -> Outcome:
        err = self._build.in_own_terms(ran.err) if self._build else ran.err
        lines, names = LIBRARY_FRAME.sub("", err).splitlines(), EXCEPTION.findall(err)
        if len(lines) > ERROR_LINES:  # Java puts the cause first, and Python last
            lines[ERROR_LINES // 3 : -2 * ERROR_LINES // 3] = ["…"]
        verdict = Verdict.MLE if OUT_OF_MEMORY.search(err) else Verdict.RE
        outcome = read_errors(verdict, ran.message, lines, self._path)
        return replace(outcome, exception=names[-1] if names else "")

    def close(self) -> None:
        """No process outlives its call. The build goes when the last of its runners does."""


def _given_command(command: str, path: Path | None) -> list[str]:
    """The words of --run, and then the file unless they name it."""
    first, *rest = words = split_command(command)
    found = shutil.which(first) or shutil.which(f"{first}.exe")
    if not found:
        raise UsageError("--run: {name} was not found, or is not executable", name=first)
    if path and not any(Path(word).name == path.name for word in words):
        rest.append(str(path))
    return [found, *rest]


def split_command(command: str, windows: bool = os.name == "nt") -> list[str]:
    """Words as a shell would see them. On Windows, a backslash belongs to a path."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", "" if windows else "\\"
    try:
        words = list(lexer)
    except ValueError as error:
        raise UsageError("--run: {reason}", reason=str(error).lower()) from None
    if not words:
        raise UsageError("--run: the command is empty")
    if operators := [word for word in words if word in ("&&", "||", "|", "<", ">")]:
        raise UsageError(
            "--run: {operator} needs a shell; build first, and give one command",
            operator=operators[0],
        )
    return words


def _stack(err: str) -> list[str]:
    """Where Python crashed, without the message, which may quote the input."""
    return re.findall(r'^ +File ".*', err, re.M)
