"""A path that the user's code hands to a library is swapped for its copy's, by a trace function.

Tracing slows plain Python down, and all of NumPy's files go through `open`. So the trace begins
only once another library has been imported.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType
from typing import Any

from ..origins import is_librarys, is_users
from .shadow import Shadow, in_force, lifted

TAKE_NO_PATH = ("<module>", "__getattr__")

_is_needed = False


def divert_paths(frame: FrameType, event: str, argument: object) -> None:
    """The trace function, which runs as each Python function begins."""
    caller = frame.f_back
    if not caller or caller.f_globals is frame.f_globals:  # most calls stay within one module
        return
    if is_librarys(caller) or not is_librarys(frame):
        return
    shadow = in_force()
    if shadow and is_users(caller) and frame.f_code.co_name not in TAKE_NO_PATH:
        arguments = frame.f_locals
        for name, value in list(arguments.items()):
            if name == "kwargs" and type(value) is dict:  # as a decorator passes them on
                value.update({key: _swapped(shadow, item) for key, item in value.items()})
            elif name == "self":  # a library's own kind of path may be only half built
                continue
            elif (swapped := _swapped(shadow, value)) is not value:
                arguments[name] = swapped


def _swapped(shadow: Shadow, value: Any) -> Any:
    if type(value) is tuple:
        items = tuple(_swapped(shadow, item) for item in value)
        return value if all(new is old for new, old in zip(items, value)) else items
    # Not isinstance, which would run the __getattribute__ of a half-built object.
    if issubclass(type(value), (str, os.PathLike)):
        with lifted():
            return shadow.to_hand_over(value)
    return value


def begin_tracing() -> None:
    global _is_needed
    if not _is_needed:
        _is_needed = True
        threading.settrace(divert_paths)
        sys.settrace(sys.gettrace() or divert_paths)


def end_tracing() -> None:
    global _is_needed
    _is_needed = False
    threading.settrace(None)  # type: ignore[arg-type, unused-ignore]


def traced() -> AbstractContextManager[None]:
    """For the user's code. A trace function that is set already must call `divert_paths` itself."""
    return tracing(sys.gettrace() or (divert_paths if _is_needed else None))


def untraced() -> AbstractContextManager[None]:
    """For the judge's own work, which tracing would slow."""
    return tracing(None)


@contextmanager
def tracing(function: Callable[..., Any] | None) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)
