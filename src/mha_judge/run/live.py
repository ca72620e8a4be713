"""Calls to an object in the caller's own process. No limit can be held there."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import replace

import numpy as np

from ..arrays import LIBRARIES
from ..attention.problem import Problem
from ..calling.loading import Loaded
from ..messages import Message
from . import running
from .outcome import BaseRunner, Outcome, Submission
from .process import PRINT_CAP


class LiveRunner(BaseRunner):
    def __init__(self, submission: Submission) -> None:
        self._submission = submission
        self._loading: tuple[Loaded | None, Outcome] | None = None
        self._undo: ExitStack | None = None

    def load(self) -> Outcome:
        self._undo = self._undo or _borrowing_settings()
        if not self._loading:
            with _quiet():
                loaded, outcome = running.load(self._submission)
            if outcome.form:
                caveat = Message("run in your process, without limits")
                outcome = replace(outcome, form=replace(outcome.form, caveat=caveat))
            self._loading = loaded, outcome
        return self._loading[1]

    def call(self, problem: Problem, *, reload: bool = False) -> Outcome:
        loading = self.load()
        if not (self._loading and (loaded := self._loading[0])):
            return loading
        with _quiet() as printed:
            outcome = running.call(loaded, problem)
        if outcome.exception == KeyboardInterrupt.__name__:  # here it is the user's Ctrl-C
            raise KeyboardInterrupt
        return replace(outcome, printed=printed.getvalue()[:PRINT_CAP])

    def check(self, name: str) -> Outcome:
        loading = self.load()
        if not (self._loading and (loaded := self._loading[0])):
            return loading
        with _quiet():
            return running.check(loaded, name)

    def close(self) -> None:
        if self._undo:
            self._undo.close()
        self._undo = None


def _borrowing_settings() -> ExitStack:
    """What puts the caller's settings back. Building a module moves its seeded streams."""
    undo = ExitStack()
    for library in LIBRARIES:
        library.borrow_state(undo)
    return undo


@contextmanager
def _quiet() -> Iterator[io.StringIO]:
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a test suite may have turned them into errors
        with np.errstate(all="ignore"):
            yield printed
