"""The last line of defence: what Python reports that it is about to do."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ..origins import is_users_file
from .shadow import Shadow, in_force, lifted

READ_LOG = "MHA_JUDGE_READ_LOG"  # it names a file in which to note the user's files that are read
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Each with the number of its first arguments that are paths.
CHANGES_FILES = {
    "os.chmod": 1,
    "os.chown": 1,
    "os.link": 2,
    "os.mkdir": 1,
    "os.remove": 1,
    "os.rename": 2,
    "os.rmdir": 1,
    "os.symlink": 2,
    "os.truncate": 1,
    "os.utime": 1,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}
READS_A_FILE = {"open", "ctypes.dlopen"}
REACHES_OUT = {
    "os.exec",
    "os.kill",
    "os.posix_spawn",
    "os.spawn",
    "os.startfile",
    "os.system",
    "socket.connect",
    "subprocess.Popen",
}

_is_sealed = False


@contextmanager
def sealed(is_edited: bool = True) -> Iterator[None]:
    """Code that the judge has edited may not start or end a process, nor use the network."""
    global _is_sealed
    before, _is_sealed = _is_sealed, _is_sealed or is_edited
    try:
        yield
    finally:
        _is_sealed = before


@cache
def install_hook() -> None:
    """Once, since a hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in REACHES_OUT and _is_sealed:
        raise PermissionError(f"{event} is not allowed while the judge tries a repair")
    if (event in READS_A_FILE or event in CHANGES_FILES) and (shadow := in_force()):
        with lifted():
            _check(shadow, event, arguments)


def _check(shadow: Shadow, event: str, arguments: tuple[Any, ...]) -> None:
    """For a call that went past the patches, as `io.FileIO` and the import system do."""
    paths = [path for path in arguments[: CHANGES_FILES.get(event, 1)] if shadow.covers(path)]
    writes = event in CHANGES_FILES or (event == "open" and arguments[2] & WRITING)
    for path in paths:
        if writes and shadow.is_exposed(path):
            raise PermissionError(f"the judge lets no submission change {os.fsdecode(path)}")
        if not writes:
            if not shadow.is_exposed(path):
                shadow.to_hand_over(path)  # so that there is a copy to read
            _note_read(shadow.real(path))


def _note_read(path: str) -> None:
    """Log the file with its time of change, so that --watch can tell when it is saved again."""
    if READ_LOG in os.environ and is_users_file(path) and os.path.isfile(path):
        with suppress(OSError), open(os.environ[READ_LOG], "ab") as log:
            log.write(b"%d %s\n" % (os.stat(path).st_mtime_ns, os.fsencode(path)))
