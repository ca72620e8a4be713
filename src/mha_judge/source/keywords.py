"""The parameters that a function reads out of its `**kwargs`."""

from __future__ import annotations

import ast
import inspect
from contextlib import suppress
from typing import Any


def keys_read(function: ast.FunctionDef, keywords: str) -> dict[str, Any]:
    """Each key with its default, which is `Parameter.empty` for `kwargs["key"]` if it is read."""
    found: dict[str, Any] = {}
    for node in ast.walk(function):
        with suppress(ValueError):  # the key or its default is no literal
            if isinstance(node, ast.Subscript) and ast.unparse(node.value) == keywords:
                key, is_read = ast.literal_eval(node.slice), isinstance(node.ctx, ast.Load)
                found.setdefault(key, inspect.Parameter.empty if is_read else None)
            elif isinstance(node, ast.Call) and _is_a_lookup(node, keywords):
                key, *default = map(ast.literal_eval, node.args)
                found[key] = default[0] if default else None
    return found


def _is_a_lookup(call: ast.Call, keywords: str) -> bool:
    return ast.unparse(call.func) in (f"{keywords}.get", f"{keywords}.pop")
