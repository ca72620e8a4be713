"""Python's functions on files and processes, made to work on the copies."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import update_wrapper
from typing import Any

from .audit import WRITING
from .shadow import Shadow, in_force, lifted

# It gives the path to use, from the shadow, the path that was given, and the call's arguments.
Rule = Callable[[Shadow, Any, "dict[str, Any]"], Any]


def _read(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    return shadow.to_read(path)


def _change(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    return shadow.to_change(path)


def _create(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    return shadow.to_create(path)


def _delete(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    return shadow.to_delete(path)


def _by_mode(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    mode = set(given.get("mode", "r"))
    if "w" in mode:
        return shadow.to_create(path)
    if mode & set("ax+"):
        return shadow.to_change(path)
    return shadow.to_read(path)


def _by_flags(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    # Whatever is in a folder can be deleted through the folder's descriptor.
    if given.get("flags", 0) & WRITING or os.path.isdir(shadow.real(path)):
        return shadow.to_change(path)
    return shadow.to_read(path)


def _hand_over(shadow: Shadow, path: Any, given: dict[str, Any]) -> Any:
    return shadow.to_hand_over(path)


def _command(shadow: Shadow, command: Any, given: dict[str, Any]) -> Any:
    if shadow.covers(given.get("cwd")):
        given["cwd"] = shadow.to_change(given["cwd"])
    return shadow.in_command(command)


# The first parameters of each function, in order, with the rule for each one that is a path.
Parameters = dict[str, "Rule | None"]
PATCHES: dict[str, Parameters] = {
    "builtins.open": {"file": _by_mode, "mode": None},
    "io.open": {"file": _by_mode, "mode": None},
    "os.open": {"path": _by_flags, "flags": None},
    **{f"os.{name}": {"path": _read} for name in ("stat", "lstat", "access", "readlink")},
    **{f"os.{name}": {"path": _read} for name in ("listdir", "scandir", "listxattr", "getxattr")},
    # On Windows these do without os.stat.
    **{f"os.path.{name}": {"path": _read} for name in ("exists", "lexists", "isfile", "isdir")},
    **{
        f"os.{name}": {"path": _change}
        for name in ("chdir", "chmod", "chown", "truncate", "utime", "setxattr")
    },
    "os.mkdir": {"path": _create},
    **{f"os.{name}": {"path": _delete} for name in ("remove", "unlink", "rmdir")},
    **{
        f"os.{name}": {"src": _change, "dst": _create}
        for name in ("rename", "replace", "link", "symlink")
    },
    "shutil.rmtree": {"path": _delete},
    "shutil.copy2": {"src": _read, "dst": _change},  # on Windows it does without open
    "dbm.open": {"file": _hand_over},
    "sqlite3.connect": {"database": _hand_over},
    "os.system": {"command": _command},
}
# Before Python 3.11, pathlib keeps its own references to these functions.
PATHLIB_ACCESSOR = "_normal_accessor"


class Patched:
    """A stand-in for a function. Unlike a def, it does not become a method within a class."""

    def __init__(self, function: Callable[..., Any], parameters: Parameters) -> None:
        update_wrapper(self, function)
        self.function, self.parameters = function, parameters

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        shadow = in_force()
        if not shadow or any(keywords[name] for name in keywords if name.endswith("dir_fd")):
            return self.function(*args, **keywords)
        given = {**dict(zip(self.parameters, args)), **keywords}
        if self.function.__name__ in ("listdir", "scandir"):
            given["path"] = given.get("path") or os.curdir
        with lifted():
            for name, rule in self.parameters.items():
                if rule and (rule is _command or shadow.covers(given.get(name))):
                    given[name] = rule(shadow, given[name], given)
        leading = [given.pop(name) for name in self.parameters if name in given]
        # On its way down the copy, rmtree must not be shown the real folders.
        with lifted() if self.function.__name__ == "rmtree" else nullcontext():
            return self.function(*leading, *args[len(self.parameters) :], **given)


def _patched_popen(construct: Callable[..., None]) -> Callable[..., None]:
    def __init__(self: object, args: Any, *rest: Any, **keywords: Any) -> None:
        if shadow := in_force():
            with lifted():
                args = _command(shadow, args, keywords)
        construct(self, args, *rest, **keywords)

    return __init__


class Patcher:
    """It patches each module once that is imported, so that it need import none itself."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self._waiting = {*PATCHES, "subprocess.Popen", f"pathlib.{PATHLIB_ACCESSOR}"}

    def patch_imported(self) -> None:
        for full_name in sorted(self._waiting):
            module_name, _, name = full_name.rpartition(".")
            module = sys.modules.get(module_name)
            if not module or getattr(module.__spec__, "_initializing", False):
                continue
            self._waiting.discard(full_name)
            if (original := getattr(module, name, None)) is None:  # not on this system
                continue
            if name == "Popen":
                self.replace(original, "__init__", _patched_popen(original.__init__))
            elif name == PATHLIB_ACCESSOR:
                self._patch_accessor(original)
            else:
                self.replace(module, name, Patched(original, PATCHES[full_name]))

    def _patch_accessor(self, accessor: object) -> None:
        for name, function in vars(type(accessor)).items():
            is_ios = name == "open" and sys.version_info >= (3, 10)
            parameters = PATCHES.get("io.open" if is_ios else f"os.{name}")
            if parameters and not isinstance(function, Patched):
                self.replace(accessor, name, Patched(getattr(accessor, name), parameters))

    def replace(self, owner: object, name: str, value: object) -> None:
        self._undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
