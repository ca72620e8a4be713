"""Which file of the user's an import means, without importing anything."""

from __future__ import annotations

import ast
import sys
from pathlib import Path

from .. import overlay
from ..origins import is_users_file


def file_of_import(node: ast.Import | ast.ImportFrom, importer: Path) -> tuple[Path | None, str]:
    """The user's file that it imports from, and the name that it takes: "" for the whole module."""
    name = node.names[0].name
    if isinstance(node, ast.Import):
        return _file_of_module(name, 0, importer), ""
    if file := _file_of_module(f"{node.module or ''}.{name}", node.level, importer):
        return file, ""
    return _file_of_module(node.module or "", node.level, importer), name


def _file_of_module(module: str, level: int, importer: Path) -> Path | None:
    if level:
        folders = list(importer.parents)[level - 1 : level]
    elif not importer.is_absolute() or _is_library(module.partition(".")[0]):
        folders = []
    else:  # the script may yet put a folder around it on the path
        folders = [*list(importer.parents)[:3], Path(overlay.real_path("."))]
    parts = [part for part in module.split(".") if part]
    for folder in folders:
        base = folder.joinpath(*parts)
        for file in (Path(f"{base}.py"), base / "__init__.py"):
            if file.is_file():
                return file
    return None


def _is_library(package: str) -> bool:
    """Whether it is imported already from elsewhere, so that a stray random.py means nothing."""
    if package not in sys.modules:
        return False
    file = getattr(sys.modules[package], "__file__", None)
    return not (file and is_users_file(file))
