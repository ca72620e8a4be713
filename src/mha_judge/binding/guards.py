"""A budget for calls that the author never meant, which may never end."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import thread_time
from types import FrameType
from typing import Any, NamedTuple

from ..origins import is_users, is_users_file
from ..overlay import divert_paths, tracing

WARM_UP_LINES = 1000  # the clock starts after these, since compilers come early


class Budget(NamedTuple):
    lines: int
    seconds: float  # of the processor's time, for a loop whose turns grow ever longer


class RanAway(BaseException):
    """A call passed its budget. It is no Exception, so the user's `except` lets it through."""


@contextmanager
def budget(most: Budget, observe: Callable[[FrameType, object], None]) -> Iterator[None]:
    """`observe` sees the user's frames at each line and result, and the calls that they make."""
    lines, start, is_importing = 0, 0.0, False

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal is_importing
        divert_paths(frame, event, argument)
        if is_importing:  # a library that is stopped halfway stays broken
            return None
        if frame.f_code.co_name == "_find_and_load":
            is_importing = True
            return on_import
        if is_users(frame):
            return on_line
        if frame.f_back and is_users(frame.f_back):
            observe(frame, None)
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
        elif lines > most.lines or (start and not lines % 64 and is_overdue()):
            raise RanAway
        return on_line

    def is_overdue() -> bool:
        return thread_time() - start > most.seconds

    with tracing(on_call):
        yield


def neighbour_scopes(scope: dict[str, Any]) -> list[dict[str, Any]]:
    """The globals of the user's other modules, which this scope draws on."""
    found = [scope]
    for one in found:
        for value in list(one.values()):
            is_defined = inspect.isclass(value) or inspect.isfunction(value)
            module = sys.modules.get(value.__module__) if is_defined else value
            file = vars(module).get("__file__") if inspect.ismodule(module) else None
            if file and is_users_file(file) and all(vars(module) is not s for s in found):
                found.append(vars(module))
    return found[1:]
