"""A Python program, run inside the worker: it can be traced there, and starts in no time."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from tempfile import TemporaryFile
from types import CodeType
from typing import Any

from ..attention.problem import Problem
from ..source.script import Script
from ..source.text import Source
from ..variants.variant import Task
from . import streams
from .call import Answer, Binding
from .form import Form
from .loading import Loaded

NAME = "<program>"


class Program(Binding):
    def __init__(self, input_format: streams.InputFormat, task: Task) -> None:
        self.format = input_format
        self.form = Form.plain(task, lacks=input_format.lacks(), is_program=True)

    def arguments(self, problem: Problem) -> str:
        return self.format.text(problem)

    def build(self, entry: CodeType, problem: Problem, arguments: str) -> CodeType:
        return entry

    def bind(self, built: CodeType, problem: Problem, arguments: str) -> Callable[[], Any]:
        return lambda: _run(built, arguments)

    def answer(self, result: Any, problem: Problem) -> Answer:
        return streams.read_output(result, problem)


def _run(code: CodeType, given: str) -> str:
    """What it prints. The input is on descriptor 0 itself, since some programs use open(0)."""
    out, stdin, kept = io.TextIOWrapper(io.BytesIO(), "utf-8"), sys.stdin, os.dup(0)
    scope = {"__name__": "__main__", "__file__": code.co_filename}
    with TemporaryFile() as file:
        file.write(given.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    try:
        with open(0, encoding="utf-8", closefd=False) as sys.stdin, redirect_stdout(out):
            with suppress(SystemExit):
                exec(code, scope)
            out.seek(0)
            return out.read()
    finally:
        for value in scope.values():  # or it would close descriptor 0 later, when it is collected
            if isinstance(value, io.IOBase) and value not in (out, sys.stderr, sys.__stdout__):
                value.close()
        sys.stdin = stdin
        os.dup2(kept, 0)
        os.close(kept)


class LoadedProgram(Loaded):
    def spans(self) -> list[range]:
        return [range(1, len(self.script.source.lines) + 1)]

    def redefined(self, codes: Sequence[CodeType]) -> Loaded:
        return replace(self, entry=codes[0])


def load_program(source: Source, input_format: streams.InputFormat, task: Task) -> Loaded:
    code = compile(source.text, str(source.path), "exec", dont_inherit=True)
    return LoadedProgram(Script(source), NAME, code, {NAME: code}, Program(input_format, task))
