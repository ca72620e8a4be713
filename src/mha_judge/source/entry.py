"""Choosing the class or function to judge, by the names that the file declares."""

from __future__ import annotations

import ast
import re

from ..messages import Joined, Message
from . import names
from .graph import reachable, reached_by_another, reversed_edges
from .names import Role, Weight
from .script import Script
from .statement import DEFINITIONS, Statement
from .text import Declined

METHOD = "multi_head_attention"
ARGUMENTS = "X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O"
ARGUMENT_COUNT = 10
SIGNATURE = f"def {METHOD}(self, {ARGUMENTS})"
VARIANT = re.compile("cross|group|gqa|mqa|multi.?query|latent|mla|rope|rotary|cache", re.I)
WRAPPER = re.compile("block|layer|encoder|decoder|transformer|model|net|gpt|bert", re.I)
ATTENDS = re.compile("softmax|^exp_?$|atten", re.I)


def follows_statement(script: Script) -> bool:
    """Whether the file means to be the statement's class, rightly spelt or not."""
    for statement in script.statements:
        node = statement.node
        methods = {n.name: n.args for n in ast.walk(node) if isinstance(n, ast.FunctionDef)}
        full = {name for name, args in methods.items() if len(args.args) >= ARGUMENT_COUNT}
        if "Solution" in statement.binds:
            inherits = METHOD not in methods and getattr(node, "bases", True)
            if full or inherits or (METHOD in methods and not _names_keys(methods[METHOD])):
                return True
        elif isinstance(node, ast.ClassDef) and METHOD in full:
            return True
    return False


def _names_keys(args: ast.arguments) -> bool:
    """Whether the parameters spell out another form than the statement's."""
    return not args.vararg and _has_keys({arg.arg for arg in args.args})


def _has_keys(parameters: set[str] | frozenset[str]) -> bool:
    return any(names.role(name) in (Role.KEYS, Weight("K")) for name in parameters)


def candidates(script: Script) -> list[str]:
    """The likeliest entries: multi-head before single-head, and outer before inner."""
    every = {s.node.name: s for s in script.statements if isinstance(s.node, DEFINITIONS)}
    main = {name: s for name, s in every.items() if not names.HELPER.search(name)}
    uses = _uses(script)
    used_by = reversed_edges(uses)
    attend = [s for s in script.statements if any(map(ATTENDS.search, s.declared))]
    attending = reachable({name for s in attend for name in s.binds | s.assigns_into}, used_by)

    def has_heads(name: str) -> bool:
        bases = [ast.unparse(base) for base in getattr(every[name].node, "bases", [])]
        return any(_has_heads(every[kind]) for kind in (name, *bases) if kind in every)

    def unwrapped(pool: list[str], inner: list[str]) -> list[str]:
        """A block that wraps attention adds to it: norms, a residual, an MLP."""
        outer = reached_by_another(inner, used_by)
        return [name for name in pool if not (WRAPPER.search(name) and name in outer)]

    named = [name for name in main if names.ATTENTION.search(name) and _takes_input(main[name])]
    multi = [name for name in named if names.MULTI_HEAD.search(name) or has_heads(name)]
    headed = [name for name in main if name in attending and _has_heads(main[name])]
    keyed = [name for name in every if name in attending and _has_keys(every[name].parameters)]
    pool = (
        unwrapped(multi, multi)
        or unwrapped(headed, named + headed)
        or named
        or [name for name in keyed if name in main]
        or [name for name in keyed if names.MULTI_HEAD.search(name)]
        or [name for name in main if name == "Solution"]
    )
    pool = [name for name in pool if not VARIANT.search(name)] or pool
    inner = reached_by_another(pool, uses)
    return [name for name in pool if name not in inner] or pool


def _uses(script: Script) -> dict[str, set[str]]:
    """For each name, those that it is made from, in the file and in all the modules it writes."""
    uses: dict[str, set[str]] = {}
    for module in {"", *script.source.modules}:
        for name, read in script.needs(module).uses.items():
            uses.setdefault(name, set()).update(read)
    return uses


def choose(script: Script) -> str:
    """The only candidate. It declines if there are none or several."""
    found = candidates(script)
    if not found:
        for statement in script.statements:
            if isinstance(statement.code, SyntaxError):
                raise statement.code
        advice = Message(
            "no attention was found. Name your class or function with --entry NAME, "
            "or add a class Solution with the method\n  {signature}",
            signature=SIGNATURE,
        )
        raise Declined(advice)
    if found[1:]:
        several = Message("it has several candidates: {names}. Choose with --entry NAME")
        raise Declined(several.filled(names=Joined(found)))
    return found[0]


def _has_heads(statement: Statement) -> bool:
    """Whether a parameter, an attribute or a global counts heads."""
    return any(names.role(name) is Role.HEADS for name in statement.declared | statement.reads)


def _takes_input(statement: Statement) -> bool:
    if statement.is_broken or isinstance(statement.node, ast.FunctionDef):
        return statement.is_broken or bool(statement.parameters)
    has_method = any(isinstance(n, ast.FunctionDef) for n in ast.walk(statement.node))
    return has_method or bool(statement.reads)
