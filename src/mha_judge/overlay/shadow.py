"""Where the copy of each path lies, and which of the two a read or a write should use."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

DEVICES = ("/dev/", "/proc/", "\\\\.\\")
# Copying more would use up the time for loading. Python still reads a larger file where it lies.
MAX_COPY_BYTES = 256 * 2**20
CHUNK_BYTES = 2**20
FULL_PATH_IN_A_COMMAND = re.compile(
    r"""(?<![^\s'"=<>(])(?:/|~/|\$HOME/|[A-Za-z]:[\\/])[^\s'";|&<>)]+"""
)

_thread = threading.local()


class Shadow:
    """/home/li/log.txt has its copy at SCRATCH/files/-/home/li/log.txt. Call it while `lifted`."""

    active: Shadow | None = None

    def __init__(self, scratch: str) -> None:
        self.scratch = os.path.realpath(scratch) + os.sep
        self.root = self.scratch + "files" + os.sep

    def real(self, path: Any) -> str:
        """The user's own full path, for either that or its copy's."""
        full = os.path.abspath(os.fsdecode(path))
        if not full.startswith(self.root):
            return full
        drive, _, rest = full[len(self.root) :].partition(os.sep)
        return drive[1:].replace("+", ":").replace("=", os.sep) + os.sep + rest

    def copy_of(self, path: Any) -> str:
        drive, rest = os.path.splitdrive(self.real(path))
        drive = drive.replace(":", "+").replace(os.sep, "=")
        return f"{self.root}-{drive}{rest}"

    def covers(self, path: object) -> bool:
        """Whether it is the path of a user's file or of a copy: no device, and no scratch file."""
        if not (isinstance(path, (str, bytes, os.PathLike)) and path):
            return False
        return not (self.real(path) + os.sep).startswith((self.scratch, *DEVICES))

    def is_exposed(self, path: Any) -> bool:
        """Whether a write to this very path would reach a file of the user's."""
        return self.covers(path) and not os.path.abspath(os.fsdecode(path)).startswith(self.root)

    def to_read(self, path: Any) -> Any:
        """The copy if there is one, or else the real thing. A missing file keeps its name."""
        real, copy = self.real(path), self.copy_of(path)
        if os.path.lexists(real) and not os.path.isfile(copy):
            return real
        return copy if os.path.lexists(copy) else path

    def to_create(self, path: Any) -> str:
        """The copy's path, in a folder that exists: the statement that makes it may not be run."""
        copy = self.copy_of(path)
        with suppress(OSError, ValueError):  # the write itself will say what is wrong
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        return copy

    def to_change(self, path: Any) -> str:
        """The copy's path, once it holds what the real file does. A folder's copy starts empty."""
        real, copy = self.real(path), self.to_create(path)
        if os.path.lexists(copy):
            return copy
        if os.path.isdir(real):
            os.mkdir(copy)
        elif os.path.isfile(real) and os.path.getsize(real) <= MAX_COPY_BYTES:
            permissions = os.stat(real).st_mode
            with open(real, "rb") as original, open(copy, "wb") as duplicate:
                while chunk := original.read(CHUNK_BYTES):
                    duplicate.write(chunk)
            os.chmod(copy, permissions)
        return copy

    def to_delete(self, path: Any) -> str:
        """The copy's path, with something there to delete. The real file stays in sight."""
        if os.path.isfile(self.real(path)):
            copy = self.to_create(path)
            open(copy, "ab").close()
            return copy
        return self.to_change(path)

    def to_hand_over(self, value: Any) -> Any:
        """What to give to code that may or may not take this text for a path, and may write."""
        if not self.covers(value):
            return value
        text = os.fsdecode(value)
        if text.startswith(("~/", "~\\")):
            text = os.path.expanduser(text)
        if not self.is_exposed(text):  # it leads into the copy as it is
            if os.path.dirname(text) or os.path.lexists(self.real(text)):
                with suppress(OSError):
                    self.to_change(text)
            return value
        if not _starts_in_a_folder(text):  # such as the "/c" of `cmd /c`
            return value
        copy = self.to_change(text)
        return copy if isinstance(value, (str, bytes)) else type(value)(copy)

    def in_command(self, command: Any) -> Any:
        """The command, as a line or a list, with the copy's path for each full path in it."""
        if isinstance(command, (list, tuple)):
            return [self.in_command(word) for word in command]
        line = os.fsdecode(command)
        for word in {line, *line.split()}:
            if not os.path.isabs(word):
                self.to_hand_over(word)
        return FULL_PATH_IN_A_COMMAND.sub(lambda found: self._in_place_of(found[0]), line)

    def _in_place_of(self, word: str) -> str:
        is_program = os.path.isfile(word) and os.access(word, os.X_OK)
        if os.name == "nt":  # where every file counts as executable
            is_program = word.lower().endswith(".exe")
        if is_program or not self.is_exposed(os.path.expanduser(word)):
            return word
        return self.to_hand_over(word.replace("$HOME", "~"))


def _starts_in_a_folder(path: str) -> bool:
    drive, rest = os.path.splitdrive(os.path.abspath(path))
    first = rest.split(os.sep)[1]
    return bool(first) and (bool(drive) or os.path.exists(os.sep + first))


def in_force() -> Shadow | None:
    """The shadow that this thread's files go through, if any."""
    return None if getattr(_thread, "is_lifted", False) else Shadow.active


@contextmanager
def lifted() -> Iterator[None]:
    """Within it, this thread reaches the real files."""
    before, _thread.is_lifted = getattr(_thread, "is_lifted", False), True
    try:
        yield
    finally:
        _thread.is_lifted = before
