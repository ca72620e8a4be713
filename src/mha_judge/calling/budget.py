"""A budget for calls that the author never meant, which may never end."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time
from types import FrameType
from typing import Any, NamedTuple

from ..origins import is_users
from ..overlay import divert_paths, tracing

WARM_UP_LINES = 1000  # the clock starts after these, since compilers come early
LINES_PER_LOOK = 64  # at the clock, which is slower to read than a line is to run


class Budget(NamedTuple):
    lines: int
    seconds: float  # of the processor's time, for a loop whose turns grow ever longer


class RanAway(BaseException):
    """A call passed its budget. It is no Exception, so the user's `except` lets it through."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """A block with no garbage collection. In a large process, one takes longer than any budget."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def budget(most: Budget, observe: Callable[[FrameType, object], None]) -> Iterator[None]:
    """`observe` sees the user's frames at each line and result, and the calls that they make."""
    lines, start, is_importing = 0, 0.0, False

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal is_importing
        if is_importing:  # a library that is stopped halfway stays broken
            divert_paths(frame, event, argument)
            return None
        caller = frame.f_back
        if frame.f_code.co_name == "_find_and_load":
            is_importing = True
            return on_import
        if is_users(frame):
            return on_line
        if caller and is_users(caller):
            observe(frame, None)
            divert_paths(frame, event, argument)  # last: another look at the locals would undo it
        return None

    def on_import(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal is_importing, start
        if event == "return":
            is_importing, start = False, start and thread_time()
        return on_import

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal lines, start
        observe(frame, argument if event == "return" else None)
        lines += 1
        if lines == WARM_UP_LINES:
            start = thread_time()
        elif lines > most.lines or (start and not lines % LINES_PER_LOOK and is_overdue()):
            raise RanAway
        return on_line

    def is_overdue() -> bool:
        return thread_time() - start > most.seconds

    with collector_paused(), tracing(on_call):
        yield
