"""Putting calls to a recorder into a syntax tree. The calls are builtins while the code runs."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .code import Code

WATCHED = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp),
    *(ast.Compare, ast.IfExp, ast.List, ast.ListComp),
)
GROWS_A_LIST = ("append", "extend")
# It gives the node to put in the place of an expression. Its second argument instruments the parts.
Wrap = Callable[[ast.expr, Callable[[], object]], ast.expr]


@contextmanager
def hooks(**functions: Callable[..., Any]) -> Iterator[None]:
    """As builtins, they are found from any scope, and add no name to the user's."""
    vars(builtins).update(functions)
    try:
        yield
    finally:
        for name in functions:
            vars(builtins).pop(name, None)


def hook(name: str, at: ast.AST, *arguments: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(name, ast.Load()), at)
    return ast.copy_location(ast.Call(function, list(arguments), []), at)


def wrap_expressions(node: ast.AST, wrap: Wrap) -> None:
    """Change the tree: wrap each expression whose value can be noted by a call around it."""
    if isinstance(node, ast.JoinedStr) or type(node).__name__ == "MatchValue":
        return
    for field in node._fields:
        child = getattr(node, field, None)
        if isinstance(child, list):
            child[:] = [
                _wrapped(item, wrap) if isinstance(item, ast.AST) else item for item in child
            ]
        elif field == "func" and child:  # a method is noted by what its call gives
            wrap_expressions(child, wrap)
        elif isinstance(child, ast.AST) and child._fields:
            setattr(node, field, _wrapped(child, wrap))


def _wrapped(node: ast.AST, wrap: Wrap) -> ast.AST:
    if isinstance(node, WATCHED) and not isinstance(getattr(node, "ctx", 0), (ast.Store, ast.Del)):
        return wrap(node, lambda: wrap_expressions(node, wrap))
    wrap_expressions(node, wrap)
    return node


def count_turns(tree: ast.Module) -> None:
    """Call `__turn__` where an edit could make a run endless: a `while`, or a list that grows."""

    def counted(value: ast.expr) -> ast.expr:
        return ast.copy_location(ast.BoolOp(ast.And(), [hook("__turn__", value), value]), value)

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.While):
            node.test = counted(node.test)
        elif isinstance(node, ast.Call) and node.args:
            grows_a_list = getattr(node.func, "attr", "") in GROWS_A_LIST
            if grows_a_list and not isinstance(node.args[0], ast.Starred):
                node.args[0] = counted(node.args[0])


def with_steps(code: Code) -> list[ast.Module]:
    """Copies of its trees, with each expression as `__end__(__begin__(site), expression)`."""
    trees = Code(code.text, code.spans).trees
    sites = {node: site for site, node in enumerate(n for tree in trees for n in ast.walk(tree))}

    def wrap(node: ast.expr, wrap_parts: Callable[[], object]) -> ast.expr:
        wrap_parts()
        return _step(node, sites[node], node)

    assignments = _Assignments(sites)
    for tree in trees:
        wrap_expressions(tree, wrap)
    return [ast.fix_missing_locations(assignments.visit(tree)) for tree in trees]


def _step(at: ast.AST, site: int, value: ast.expr) -> ast.expr:
    return hook("__end__", at, hook("__begin__", at, ast.Constant(site)), value)


class _Assignments(ast.NodeTransformer):
    """It makes a step of each assignment, whose value is the target, read again."""

    def __init__(self, sites: dict[ast.AST, int]) -> None:
        self._sites = sites
        assignments = (n for n in sites if isinstance(n, (ast.Assign, ast.AugAssign)))
        self._targets = {node: _code_to_read(_target(node)) for node in assignments}

    def visit_Assign(self, node: ast.Assign | ast.AugAssign) -> list[ast.stmt]:
        site, target = ast.Constant(self._sites[node]), _target(node)
        before = [hook("__begin__", node, site)]
        if isinstance(node, ast.AugAssign):  # `S /= x` also reads the target first
            before.append(_step(target, self._sites[target], self._read(node)))
        after = hook("__end__", node, site, self._read(node))
        return [*map(ast.Expr, before), node, ast.Expr(after)]

    visit_AugAssign = visit_Assign

    def _read(self, node: ast.Assign | ast.AugAssign) -> ast.expr:
        tree = ast.parse(self._targets[node], mode="eval").body
        for inner in ast.walk(tree):
            ast.copy_location(inner, _target(node))
        return tree


def _target(node: ast.Assign | ast.AugAssign) -> ast.expr:
    return node.targets[0] if isinstance(node, ast.Assign) else node.target


def _code_to_read(target: ast.expr) -> str:
    """The target's own code, or "None" if to read it again might do something."""
    has_a_call = any(isinstance(inner, ast.Call) for inner in ast.walk(target))
    return "None" if has_a_call or isinstance(target, ast.Tuple) else ast.unparse(target)
