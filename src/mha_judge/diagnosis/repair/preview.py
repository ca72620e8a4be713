"""Ruling an edit out from its own statement alone, which costs a fiftieth of a run.

The statement is evaluated again with the variables that it had in a recorded run.
"""

from __future__ import annotations

import ast
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from enum import Enum, auto
from itertools import chain, count
from numbers import Real
from typing import Any

import numpy as np

from ...arrays import NUMPY, TORCH, numbers_of
from ...arrays.adapting import adapting
from ...attention.problem import Array
from ...calling.loading import Loaded
from ...overlay import traced
from ...recording.code import stored_names
from ...recording.instrument import hooks
from ...recording.recorder import MOST_NUMBERS, MOST_STEPS, MOST_TURNS, Recorder, TooLong
from ...variants.causal import Causal
from ...variants.window import Window
from ..tracing.trace import Trace
from .edit import THEN, Edit

CRASHES = object()
UNKNOWN = CRASHES, None
Variables = dict[str, Any]
Recorded = dict[object, list[Variables]]


class Outlook(Enum):
    HOPELESS = auto()
    POOR = auto()  # the statement stays wrong, though it may be a step nearer
    OPEN = auto()


class Preview:
    """`passing` are runs of the same text that are right, and lack a feature of the failing one."""

    def __init__(self, loaded: Loaded, trace: Trace, passing: Sequence[Recorder]) -> None:
        self._loaded, self._trace, self._code = loaded, trace, trace.code
        self._passing = [_by_place(recorder) for recorder in passing]
        self._failing = _by_place(trace.recorder)
        self._unedited: dict[int, Any] = {}
        self._knows_all = trace.table.is_unambiguous and not trace.run.crash
        self._knows_all &= not (trace.has_unmeasured_rotation or trace.may_have_another_rotation)
        self._knows_all &= all(feature.is_traceable for feature in trace.problem.features)
        self._needs_other_shapes = bool(trace.run.crash) and not (trace.unknown or trace.scramble)
        self._outlooks: dict[Edit, Outlook] = {}

    def outlook(self, edit: Edit) -> Outlook:
        if edit not in self._outlooks:
            statement = self._code.statement(edit.node)
            text = self._edited_value(statement, edit)
            self._outlooks[edit] = self._outlook(statement, text, edit) if text else Outlook.OPEN
        return self._outlooks[edit]

    def _outlook(self, statement: ast.stmt, text: str, edit: Edit) -> Outlook:
        is_free = self._may_only_change_a_cache(statement, edit) or self._may_hide_the_future(edit)
        passing = [] if is_free else self._passing
        for recorded in passing:
            old, new = next(self._pairs(recorded, statement, text), UNKNOWN)
            if len(edit.changes) > 1 and self._trace.problem.calls() and _is_reordered(old, new):
                continue  # keys may come in any order, if their values do
            if _is_comparable(old) and (new is CRASHES or _differ(old, new)):
                return Outlook.HOPELESS  # it would break what is right
        pairs = self._pairs(self._failing, statement, text)
        old, new = next(pairs, UNKNOWN)
        if old is CRASHES:
            is_the_crash = statement.lineno <= (self._trace.run.crash_line or 0) <= _end(statement)
            return Outlook.POOR if is_the_crash and new is CRASHES else Outlook.OPEN
        if new is CRASHES or (self._knows_all and self._spoils(old, new)):
            return Outlook.HOPELESS
        if self._needs_other_shapes and _have_one_layout(old, new):
            later = pairs if self._trace.problem.calls() else []  # the prompt may run as it is
            return Outlook.POOR if all(_have_one_layout(*pair) for pair in later) else Outlook.OPEN
        if self._sees_all_of(statement) and all(_are_equal(*p) for p in chain([(old, new)], pairs)):
            return Outlook.HOPELESS
        return Outlook.POOR if self._knows_all and self._stays_wrong(old, new) else Outlook.OPEN

    def _may_only_change_a_cache(self, statement: ast.stmt, edit: Edit) -> bool:
        """Whether it edits what a call hands on or keeps, which a single call never reads."""
        nodes = edit.node, self._code.parents[edit.node], getattr(statement, "value", None)
        is_in_a_tuple = any(isinstance(node, ast.Tuple) for node in nodes)
        is_in_call = not self._code.is_in_constructor(statement)
        is_kept = is_in_call and any("." in name for name in stored_names(statement))
        return bool(self._trace.problem.calls()) and (is_in_a_tuple or is_kept)

    def _may_hide_the_future(self, edit: Edit) -> bool:
        """Whether it edits a window's mask, whose fault may have kept it from looking causal."""
        trace = self._trace
        if not trace.problem.has(Window) or trace.problem.has(Causal):
            return False
        step = trace.recorder.samples.get(self._code.statement(edit.node))
        is_a_table = bool(step and step.kind.is_array and not trace.has_data(step))
        own = trace.recorder.samples.get(edit.node)
        return is_a_table or bool(own and own.is_bool)

    def _sees_all_of(self, statement: ast.stmt) -> bool:
        """Whether each time that it ran was recorded. A later twin has edits of its own."""
        turns = len(self._failing[self._code.span(statement)])
        return turns < MOST_TURNS and not self._trace.run.crash

    def _stays_wrong(self, old: Any, new: Any) -> bool:
        """Whether data that attention never holds is only turned into more of the kind."""
        trace, before, after = self._trace, _array(old), _array(new)
        if before is None or trace.data.isdisjoint(trace.data_in(before)):
            return False
        return not (trace.table.read(before) or trace.table.read(after))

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
            if change.start > end and isinstance(edit.node, ast.expr):
                continue  # the same edit in a later statement
            if THEN in change.text or not start <= change.start <= change.end <= end:
                return ""
            data = data[: change.start - start] + change.text.encode() + data[change.end - start :]
        return data.decode()

    def _pairs(
        self, recorded: Recorded, statement: ast.stmt, text: str
    ) -> Iterator[tuple[Any, Any]]:
        """The value before and after the edit, for each time that the statement ran.

        The first is CRASHES where nothing can be told.
        """
        own = self._code.of(vars(statement)["value"])
        for variables in recorded.get(self._code.span(statement), []):
            if id(variables) not in self._unedited:
                self._unedited[id(variables)] = self._value(own, variables)
            old = self._unedited[id(variables)]
            yield old, self._value(text, variables)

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


def _by_place(recorder: Recorder) -> Recorded:
    """Each run has a tree of its own, so statements go by their place in the text."""
    return {recorder.code.span(line): held for line, held in recorder.variables.items()}


def _end(statement: ast.stmt) -> int:
    return statement.end_lineno or statement.lineno


def _array(value: Any) -> Array | None:
    is_array = hasattr(value, "shape") and np.prod(tuple(value.shape)) <= MOST_NUMBERS
    return numbers_of(value) if is_array else None


def _is_comparable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_comparable, value))
    return isinstance(value, (int, float)) or _array(value) is not None


def _have_one_layout(old: Any, new: Any) -> bool:
    """Whether they are floats that differ only in their numbers, which no crash comes from."""
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_have_one_layout, old, new))
    if _array(old) is None or type(old) is not type(new) or "float" not in str(old.dtype):
        return False
    is_alike = TORCH.owns(old) and old.is_contiguous() == new.is_contiguous()
    return (old.shape, old.dtype) == (new.shape, new.dtype) and (is_alike or NUMPY.owns(old))


def _are_equal(old: Any, new: Any) -> bool:
    """Whether an edit surely changes nothing."""
    if isinstance(old, tuple) and isinstance(new, tuple):
        return len(old) == len(new) and all(map(_are_equal, old, new))
    if isinstance(old, (int, float)):
        return type(old) is type(new) and old == new
    before, after = _array(old), _array(new)
    if before is None or after is None or old.dtype != new.dtype:
        return False
    return bool(np.array_equal(before, after))


def _is_reordered(old: Any, new: Any) -> bool:
    before, after = _array(old), _array(new)
    if before is None or after is None or before.shape != after.shape:
        return False
    return bool(np.array_equal(np.sort(before, axis=None), np.sort(after, axis=None)))


def _differ(old: Any, new: Any) -> bool:
    """Whether their numbers do. An axis of length 1 may lie anywhere, or be broadcast."""
    if isinstance(old, tuple):
        return not isinstance(new, tuple) or len(old) != len(new) or any(map(_differ, old, new))
    if not _is_comparable(new) or isinstance(new, tuple):
        return True
    if isinstance(old, int) or isinstance(new, int):  # which may be too large for NumPy
        return not isinstance(old, Real) or not isinstance(new, Real) or old != new
    before, after = (np.atleast_1d(numbers_of(value)) for value in (old, new))  # type: ignore[arg-type]
    if before.size != after.size:
        try:
            before, after = np.broadcast_arrays(before, after)
        except ValueError:
            return True
    after = after.reshape(before.shape)
    return not (np.allclose(before, after, equal_nan=True) or _shift_apart(before, after))


def _shift_apart(before: Array, after: Array) -> bool:
    """Whether each row has a term or a factor of its own, which a softmax cancels."""
    if before.ndim >= 2 and before.shape[-1] == 1:  # such as a row's maximum, but no positions
        return bool((before != before.round()).any())
    if before.ndim < 2 or before.shape[-1] < 3:
        return False
    with np.errstate(all="ignore"):
        terms, factors = after - before, np.log(after / before)
        is_no_scale = np.ptp(factors) > 1e-6  # one factor for all rows would be that
        by_row = [np.allclose(gap, gap[..., :1]) for gap in (terms, factors)]
        return bool(by_row[0] or (by_row[1] and is_no_scale))
