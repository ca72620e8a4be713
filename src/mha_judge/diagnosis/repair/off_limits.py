"""What no edit may touch: text, what makes or holds it, and what an effect is given."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ...recording.code import own_nodes, variable
from ...recording.kinds import UNKNOWN, Kind
from ...recording.recorder import Recorder

# Strings that stand for numbers or axes: "-inf", a type, and the patterns of einsum and einops.
NUMERIC_STRING = re.compile(r"[-+]?inf|float\d*|[\w,.() ]+->[\w,.() ]*")


def off_limits(recorder: Recorder) -> set[ast.AST]:
    code, found = recorder.code, set[ast.AST]()
    for node in _texts(recorder):
        found.update(ast.walk(node))
        for outer in code.outwards(node):
            found.add(outer)
            if isinstance(outer, ast.stmt):
                break
    for statement, call in _effects(recorder):
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        found.update([statement, call, *own_nodes(call.func)])
        found.update(node for node in given if isinstance(node, (ast.Name, ast.Constant)))
    return found


def _texts(recorder: Recorder) -> Iterator[ast.AST]:
    """The nodes that give a string, a path or a file."""
    code = recorder.code
    variables = {
        (code.function(statement), name)
        for statement, scope in recorder.scopes.items()
        for name, kind in scope.items()
        if kind.type == "text"
    }
    for node in code.nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)):
            is_key = isinstance(code.parents[node], ast.Subscript)
            is_text = not (is_key or NUMERIC_STRING.fullmatch(str(node.value)))
        elif variable(node) and (code.function(node), variable(node)) in variables:
            is_text = True
        else:
            is_text = isinstance(node, ast.JoinedStr) or _kind(recorder, node).type == "text"
        if is_text:
            yield node


def _effects(recorder: Recorder) -> Iterator[tuple[ast.Expr, ast.Call]]:
    """The calls that are made for their effect, each with its statement."""
    for node in recorder.code.nodes:
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            # `heads.append(H)` and `np.exp(S, out=S)` are arithmetic, though nothing is assigned.
            receiver = getattr(call.func, "value", call)
            if not (_kind(recorder, call).is_numbers or _kind(recorder, receiver).is_numbers):
                yield node, call


def _kind(recorder: Recorder, node: ast.AST) -> Kind:
    return recorder.samples[node].kind if node in recorder.samples else UNKNOWN
