"""Guards for calls that the author never meant: a guessed way of calling, and edited code.

They prevent accidents. They are no sandbox.

`budget` counts the lines that the user's code runs, and stops a call that would never end.

`confined` keeps writes within a scratch folder, in three ways:
- `open` for writing is given a file in that folder, so that code with a debugging log still runs.
- So is a library's function that is handed a path. It may open the file in C, as `torch.save`
  does, where Python sees nothing.
- An audit hook refuses whatever else Python does see: to rename, delete or start a process.
"""

from __future__ import annotations

import builtins
import inspect
import io
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from time import thread_time
from types import FrameType
from typing import Any, NamedTuple

from .. import kit

LIBRARIES = (*site.getsitepackages(), site.getusersitepackages())
OTHERS = (*LIBRARIES, sysconfig.get_path("stdlib"), "<frozen", str(kit.PACKAGE))
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, each with the number of its first arguments that are paths.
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
    "shutil.copyfile": 2,
    "shutil.move": 2,
    "shutil.rmtree": 1,
    "sqlite3.connect": 1,
}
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
WARM_UP_LINES = 1000  # the clock starts after these, since compilers come early

_scratch: str | None = None  # the folder, while code is confined to it
_open = io.open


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
        _divert_paths(frame, event, argument)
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

    with _tracing(on_call):
        yield


@contextmanager
def confined(folder: str | None) -> Iterator[None]:
    """With None for the folder, it does nothing."""
    global _scratch
    if folder is None or _scratch:
        yield
        return
    _install_audit_hook()
    with ExitStack() as undo:
        undo.callback(os.chdir, os.getcwd())
        os.chdir(folder)
        for module, name, value in [
            (builtins, "open", _diverted_open),
            (io, "open", _diverted_open),
            (tempfile, "tempdir", folder),
        ]:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        undo.enter_context(_tracing(_divert_paths))
        _scratch = os.path.realpath(folder)
        try:
            yield
        finally:
            _scratch = None


def untraced() -> AbstractContextManager[None]:
    """For the judge's own work within a budget or a confinement, which tracing would slow."""
    return _tracing(None)


def traced_again() -> AbstractContextManager[None]:
    """For the user's code within that work."""
    return _tracing(_divert_paths if _scratch else sys.gettrace())


@contextmanager
def _tracing(function: Callable[..., Any] | None) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


def is_users(frame: FrameType) -> bool:
    """Whether the frame runs neither a library's code nor the judge's."""
    return not frame.f_code.co_filename.startswith(OTHERS)


def neighbour_scopes(scope: dict[str, Any]) -> list[dict[str, Any]]:
    """The globals of the user's other modules, which this scope draws on."""
    found = [scope]
    for one in found:
        for value in list(one.values()):
            is_defined = inspect.isclass(value) or inspect.isfunction(value)
            module = sys.modules.get(value.__module__) if is_defined else value
            file = vars(module).get("__file__") if inspect.ismodule(module) else None
            if file and not file.startswith(OTHERS) and all(vars(module) is not s for s in found):
                found.append(vars(module))
    return found[1:]


def _is_outside(path: object) -> bool:
    if not _scratch or not isinstance(path, (str, bytes, os.PathLike)) or path == os.devnull:
        return False
    place = os.path.realpath(os.path.expanduser(os.fsdecode(path)))
    return not (place + os.sep).startswith(_scratch + os.sep)


def _diverted(path: Any) -> str:
    return os.path.join(str(_scratch), os.path.basename(os.fsdecode(path)))


def _diverted_open(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    if set(mode) & set("wax+") and _is_outside(file):
        file = _diverted(file)
    return _open(file, mode, *rest, **options)


def _divert_paths(frame: FrameType, event: str, argument: object) -> None:
    """Runs as each Python function begins."""
    caller = frame.f_back
    if not (_scratch and caller and _is_librarys(frame)) or _is_librarys(caller):
        return
    if is_users(caller) and frame.f_code.co_name != "<module>":
        arguments = frame.f_locals
        for name, value in list(arguments.items()):
            if _is_outside(value):
                arguments[name] = _diverted(value)


def _is_librarys(frame: FrameType) -> bool:
    """By its globals, since each look at its code would call the audit hook."""
    return str(frame.f_globals.get("__file__")).startswith(LIBRARIES)


@cache
def _install_audit_hook() -> None:
    """Once, since a hook cannot be removed."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _scratch:
        return
    if event == "open":
        paths = arguments[:1] if arguments[2] & WRITING else ()
    else:
        paths = arguments[: CHANGES_FILES.get(event, 0)]
    if event in REACHES_OUT or any(map(_is_outside, paths)):
        raise PermissionError(f"{event} is not allowed while the judge tries a repair")
