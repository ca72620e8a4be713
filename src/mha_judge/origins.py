"""Whose code a file or a frame holds: a library's, Python's, the judge's, or the user's."""

from __future__ import annotations

import os
import site
from types import FrameType

LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
NOT_THE_USERS = (*LIBRARIES, os.path.dirname(os.__file__), "<frozen", os.path.dirname(__file__))


def is_users_file(file: str) -> bool:
    return not file.startswith(NOT_THE_USERS)


def is_users(frame: FrameType) -> bool:
    return is_users_file(frame.f_code.co_filename)


def is_librarys(frame: FrameType) -> bool:
    # By its globals, since each look at its code would call the audit hook.
    return str(frame.f_globals.get("__file__")).startswith(LIBRARIES)
