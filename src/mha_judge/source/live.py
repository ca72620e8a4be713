"""The source of a class or function that lives in the caller's process, as a file of its own."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from .names import backward_of
from .text import Place, Source, shown_name

LAMBDA = "<lambda>"
MADE_UP = Place("", 0, is_rewritten=True)


def source_of(entry: Any) -> tuple[Source, str, dict[str, Any]]:
    """Its text with that of all that it uses, its name, and its globals.

    The text is for reading and for the diagnosis, which checks that it behaves like the object.
    """
    entry = entry.func if isinstance(entry, partial) else entry
    function = _function_of(entry)
    scope = getattr(function, "__globals__", {})
    lines: list[tuple[str, Place]] = []
    seen: set[str] = set()

    def add(name: str, value: Any) -> None:
        if name in seen:
            return
        seen.add(name)
        own = _function_of(value)
        is_own = getattr(own, "__globals__", None) is scope
        if is_own and (found := _definition(own.__code__, value.__name__, name)):
            node, text = found
            outer = {**scope, **closure_of(value)}
            for used in ast.walk(node):
                if isinstance(used, ast.Name) and used.id in outer:
                    add(used.id, outer[used.id])
            lines.extend(text)
            if value.__name__ not in (name, LAMBDA):
                lines.append((f"{name} = {value.__name__}", MADE_UP))
        elif line := _recreation(name, value):
            lines.append((line, MADE_UP))

    name = getattr(entry, "__name__", type(entry).__name__).replace(LAMBDA, "anonymous")
    add(name, entry)
    if inspect.isfunction(entry) and (companion := backward_of(name, scope)):
        add(companion, scope[companion])
    text = "\n".join(line for line, _ in lines)
    path = Path(function.__code__.co_filename if function else name)
    return Source(path, text, [place for _, place in lines]), name, scope


def _function_of(value: Any) -> Any:
    """The function itself or, for a class, one of its methods."""
    members = list(vars(value).values()) if inspect.isclass(value) else [value]
    # A library's decorator may have put in methods of its own.
    module = getattr(value, "__module__", None)
    members.sort(key=lambda member: getattr(member, "__module__", None) != module)
    for member in members:
        if isinstance(member, (staticmethod, classmethod)):
            member = member.__func__
        function = inspect.unwrap(member) if inspect.isfunction(member) else None
        if inspect.isfunction(function):
            file = function.__code__.co_filename
            if not file.startswith("<") or linecache.getlines(file):
                return function
    return None


def closure_of(value: Any) -> dict[str, Any]:
    """What a definition inside a test takes from that test."""
    members = vars(value).values() if inspect.isclass(value) else [value]
    found = {}
    for function in filter(inspect.isfunction, members):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # the variable has no value yet
                found[name] = cell.cell_contents
    return found


def _definition(
    code: CodeType, name: str, alias: str
) -> tuple[ast.AST, list[tuple[str, Place]]] | None:
    """The node and lines that define `name` around `code`. A lambda becomes `def alias`."""
    # inspect.getsource cannot find a class that was defined in a notebook.
    lines = [line.rstrip("\n") for line in linecache.getlines(code.co_filename)]
    try:
        tree = ast.parse("\n".join(lines))
    except SyntaxError:
        return None
    file = shown_name(code.co_filename)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and (LAMBDA, node.lineno) == (name, code.co_firstlineno):
            line = f"def {alias}({ast.unparse(node.args)}): return {ast.unparse(node.body)}"
            return node, [(line, Place(file, node.lineno, is_rewritten=True))]
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name == name:
            first = min(part.lineno for part in [node, *node.decorator_list])
            span = range(first, (node.end_lineno or first) + 1)
            if code.co_firstlineno in span:
                return node, [
                    _dedented(lines[n - 1], node.col_offset, Place(file, n)) for n in span
                ]
    return None


def _dedented(line: str, width: int, place: Place) -> tuple[str, Place]:
    cut = min(width, len(line) - len(line.lstrip()))
    return line[cut:], place._replace(margin=line[:cut])


def _recreation(name: str, value: Any) -> str:
    """A line that binds a module, a library's function or a constant."""
    if inspect.ismodule(value):
        return f"import {value.__name__} as {name}"
    module, own = getattr(value, "__module__", None) or "numpy", getattr(value, "__name__", "")
    if isinstance(own, str) and getattr(sys.modules.get(module), own, None) is value:
        return f"from {module} import {own} as {name}"
    if type(value) in (int, float, bool, str):
        return f"{name} = {type(value).__name__}({str(value) if type(value) is float else value!r})"
    return ""
