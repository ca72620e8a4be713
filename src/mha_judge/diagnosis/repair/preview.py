"""Ruling an edit out from its own statement alone, which costs a fiftieth of a run.

The statement is evaluated again with the variables that it had in a recorded run.
"""

from __future__ import annotations

import ast
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import count
from typing import Any

import numpy as np

from ...arrays import numbers_of
from ...arrays.adapting import adapting
from ...attention.problem import Array
from ...calling.loading import Loaded
from ...overlay import traced
from ...recording.instrument import hooks
from ...recording.recorder import MOST_NUMBERS, MOST_STEPS, Recorder, TooLong
from ..tracing.trace import Trace
from .edit import THEN, Edit

CRASHES = object()
Variables = dict[str, Any]


class Preview:
    """`passing` are runs of the same text that are right, and lack a feature of the failing one."""

    def __init__(self, loaded: Loaded, trace: Trace, passing: Sequence[Recorder]) -> None:
        self._loaded, self._trace, self._code = loaded, trace, trace.code
        self._passing = [_by_place(recorder) for recorder in passing]
        self._failing = _by_place(trace.recorder)
        self._unedited: dict[tuple[int, ast.stmt], Any] = {}
        self._knows_all = trace.table.is_unambiguous and not trace.run.crash
        self._knows_all &= all(feature.is_traceable for feature in trace.problem.features)

    def rules_out(self, edit: Edit) -> bool:
        statement = self._code.statement(edit.node)
        if not (text := self._edited_value(statement, edit)):
            return False
        for variables in self._passing:
            old, new = self._both(variables, statement, text)
            if _is_comparable(old) and (new is CRASHES or _differ(old, new)):
                return True  # it would break what is right
        old, new = self._both(self._failing, statement, text)
        if old is CRASHES:
            return False
        return new is CRASHES or (self._knows_all and self._spoils(old, new))

    def _spoils(self, old: Any, new: Any) -> bool:
        """Whether it turns an array of attention into numbers that attention never holds."""
        before, after = _array(old), _array(new)
        if before is None or after is None or before.size < self._trace.problem.T:
            return False
        table = self._trace.table
        return bool(table.read(before)) and not table.read(after)

    def _edited_value(self, statement: ast.stmt, edit: Edit) -> str:
        """The new text of what it assigns or returns. Empty if the edit is of another kind."""
        if not (isinstance(statement, (ast.Assign, ast.Return)) and statement.value):
            return ""
        start, end = self._code.span(statement.value)
        data = self._code.data[start:end]
        for change in sorted(edit.changes, reverse=True):
            if THEN in change.text or not start <= change.start <= change.end <= end:
                return ""
            data = data[: change.start - start] + change.text.encode() + data[change.end - start :]
        return data.decode()

    def _both(
        self, recorded: dict[object, Variables], statement: ast.stmt, text: str
    ) -> tuple[Any, Any]:
        """The value before and after the edit. The first is CRASHES where nothing can be told."""
        if not (variables := recorded.get(self._code.span(statement))):
            return CRASHES, CRASHES
        key = id(recorded), statement
        if key not in self._unedited:
            self._unedited[key] = self._value(self._code.of(vars(statement)["value"]), variables)
        old = self._unedited[key]
        return old, old if old is CRASHES else self._value(text, variables)

    def _value(self, text: str, variables: Variables) -> Any:
        try:
            code = compile(f"({text}\n)", self._loaded.script.file, "eval")
            with self._as_in_a_call():
                return eval(code, dict(variables))
        except (Exception, SystemExit, TooLong):
            return CRASHES

    @contextmanager
    def _as_in_a_call(self) -> Iterator[None]:
        steps, sink = count(), io.StringIO()

        def begin(site: int) -> int:  # the recorded definitions still call these
            if next(steps) > MOST_STEPS:
                raise TooLong
            return site

        setting = self._loaded.binding.setting(self._loaded.scope, self._trace.problem)
        with setting, adapting(), hooks(__begin__=begin, __end__=lambda _, value: value):
            quiet = warnings.catch_warnings()
            with redirect_stdout(sink), redirect_stderr(sink), quiet, np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                with traced():
                    yield


def _by_place(recorder: Recorder) -> dict[object, Variables]:
    """Each run has a tree of its own, so statements go by their place in the text."""
    return {recorder.code.span(line): held for line, held in recorder.variables.items()}


def _array(value: Any) -> Array | None:
    is_array = hasattr(value, "shape") and np.prod(tuple(value.shape)) <= MOST_NUMBERS
    return numbers_of(value) if is_array else None


def _is_comparable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_comparable, value))
    return isinstance(value, (int, float)) or _array(value) is not None


def _differ(old: Any, new: Any) -> bool:
    """Whether their numbers do. An axis of length 1 may lie anywhere."""
    if isinstance(old, tuple):
        return not isinstance(new, tuple) or len(old) != len(new) or any(map(_differ, old, new))
    if not _is_comparable(new) or isinstance(new, tuple):
        return True
    before, after = (np.ravel(v if isinstance(v, (int, float)) else _array(v)) for v in (old, new))  # type: ignore[arg-type]
    return before.size != after.size or not np.allclose(before, after, equal_nan=True)
