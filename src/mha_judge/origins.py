"""Whose code a file or a frame holds: a library's, Python's, the judge's, or the user's."""

from __future__ import annotations

import os
import site
import sys
from functools import cache
from types import FrameType
from typing import NamedTuple

# On Windows, `site` also names Python's whole folder, which holds the standard library.
_SITES = (*site.getsitepackages(), site.getusersitepackages())
LIBRARIES = tuple(folder for folder in _SITES if folder.endswith("-packages"))
NOT_THE_USERS = (*LIBRARIES, os.path.dirname(os.__file__), "<frozen", os.path.dirname(__file__))
CALLERS = os.path.join(os.path.dirname(__file__), "calling")  # beyond it lies a caller of check()


@cache
def is_users_file(file: str) -> bool:
    return not file.startswith(NOT_THE_USERS)


def is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file == "<string>":  # a dataclass's methods are compiled so, and belong to its module
        file = frame.f_globals.get("__file__") or file
    return is_users_file(file)


def is_librarys(frame: FrameType) -> bool:
    # By its globals, since each look at its code would call the audit hook.
    return str(frame.f_globals.get("__file__")).startswith(LIBRARIES)


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> Line:
        return cls(frame.f_code.co_filename, frame.f_lineno)


def users_line() -> Line | None:
    """The user's innermost line that led here, within the judge's latest call of their code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not frame.f_code.co_filename.startswith(CALLERS):
        if is_users(frame):
            return Line.of(frame)
        frame = frame.f_back
    return None
