"""Putting the overlay in place, in this process and in the Python processes that it starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

from ..origins import LIBRARIES, is_users_file
from . import handover
from .audit import install_hook
from .patches import Patcher
from .shadow import Shadow, in_force, lifted

SCRATCH = "MHA_JUDGE_SCRATCH"  # it tells `startup/sitecustomize.py` where the copies go
STARTUP = os.path.join(os.path.dirname(__file__), "startup")
NEED_NO_TRACE = ("numpy", "mha_judge")


@contextmanager
def shielded(scratch: str) -> Iterator[None]:
    """Within it, no file outside the scratch folder changes."""
    shadow = Shadow(scratch)
    install_hook()
    with ExitStack() as undo:
        if shadow.covers(os.getcwd()):
            undo.callback(os.chdir, os.getcwd())
            os.chdir(shadow.to_change(os.getcwd()))
        patcher = Patcher(undo)
        patcher.patch_imported()
        machinery: Any = sys.modules["importlib._bootstrap"]
        patcher.replace(machinery, "_find_and_load", _importer(machinery._find_and_load, patcher))
        patcher.replace(Shadow, "active", shadow)
        undo.callback(handover.end_tracing)
        yield


def environment(scratch: str, *import_folders: str) -> dict[str, str]:
    """The variables with which a Python process starts shielded."""
    folders = [STARTUP, *import_folders, os.environ.get("PYTHONPATH")]
    return {SCRATCH: scratch, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def real_path(path: str | os.PathLike[str]) -> str:
    """The user's own full path, for one that may be relative or a copy's."""
    return Shadow.active.real(path) if Shadow.active else os.path.abspath(path)


def _importer(find_and_load: Callable[..., Any], patcher: Patcher) -> Callable[..., Any]:
    """Python's import, with the overlay lifted for libraries, which keep caches as they load."""

    def load(module: str, *rest: Any) -> Any:
        if not in_force():
            return find_and_load(module, *rest)
        package = module.partition(".")[0]
        file = _file_of(package)
        if not file or is_users_file(file):
            return find_and_load(module, *rest)
        trace = sys.gettrace()
        try:
            with lifted(), handover.tracing(None if trace is handover.divert_paths else trace):
                return find_and_load(module, *rest)
        finally:
            patcher.patch_imported()
            if file.startswith(LIBRARIES) and package not in NEED_NO_TRACE:
                handover.begin_tracing()

    return load


def _file_of(package: str) -> str:
    """The file or folder that a top-level module comes from, or ""."""
    with lifted(), suppress(ImportError, ValueError):
        if spec := find_spec(package):
            folders = list(spec.submodule_search_locations or [""])
            return str(spec.origin) if spec.has_location else folders[0]
    return ""
