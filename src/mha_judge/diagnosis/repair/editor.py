"""What the rewrites of one statement have to work with: its text, and what was in scope.

A rewrite is a cost and a new text for one node. The cost says how rare the slip is that it mends:

    below 1   one function for its relative, as `max` for `sum`
    1 to 1.5  one name, number, sign or axis; two things in the wrong order
    1.5 to 3  a step too many or too few, such as a transpose or a root
    3 and up  a whole term that is missing

Within a band, the slip benchmark set the order. A cheap rewrite can win on the wrong line, so run
that benchmark after any change.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from itertools import permutations

from ...arrays import NUMPY, TORCH
from ...arrays.library import Library
from ...recording.code import Code, is_target, variable
from ...recording.kinds import UNKNOWN, Kind
from ...source import names
from ...source.entry import METHOD
from ...source.names import Role
from .edit import grouped

Rewrites = Iterator[tuple[float, str]]
NEVER_MEANT = ("_", "self.forward")
MOST_HELPERS = 8  # each is tried around every value


class Editor:
    def __init__(
        self, code: Code, scope: Mapping[str, Kind], kinds: Mapping[ast.AST, Kind], has_cache: bool
    ) -> None:
        self.code, self.kinds = code, kinds
        # PyTorch keeps private members of its own on every module.
        scope = {n: kind for n, kind in scope.items() if "._" not in n or n in code.text}
        scope = {n: kind for n, kind in scope.items() if n not in NEVER_MEANT}
        self.texts = {name for name, kind in scope.items() if kind.type == "text"}
        self.scope = {name: kind for name, kind in scope.items() if name not in self.texts}
        self.ints = self.named("int")
        self.has_cache = has_cache
        self.offsets = list(filter(self._may_count_tokens, self.ints)) if has_cache else []
        self.numbers = [name for name, kind in scope.items() if kind.is_numbers]
        # A constructor has no array in scope, so there the rest of the code decides.
        seen = self.scope.values() if self.named(TORCH.kind, NUMPY.kind) else kinds.values()
        self.library: Library = TORCH if any(kind.type == TORCH.kind for kind in seen) else NUMPY
        self.helpers = self._helpers()

    def _may_count_tokens(self, name: str) -> bool:
        """Whether it may grow with a cache: it is no other size, nor set once and for all."""
        is_a_length = len(name) == 1 or "len" in name  # in a constructor, `k_len` may be a width
        if not is_a_length and role_of(name) not in (None, Role.LENGTH, Role.MAX_LENGTH):
            return False
        stores = (node for node in self.code.nodes if is_target(node) and variable(node) == name)
        return not (name.startswith("self.") and all(map(self.code.is_in_constructor, stores)))

    def _helpers(self) -> list[str]:
        """The user's own functions and layers, which a value may have been meant to go through."""
        functions = [node.name for node in self.code.nodes if isinstance(node, ast.FunctionDef)]
        own = [f if f in self.scope else f"self.{f}" for f in functions if "__" not in f]
        own += [name for name in self.named("Linear") if name not in own]
        return [name for name in own if name.split(".")[-1] not in ("forward", METHOD)][
            :MOST_HELPERS
        ]

    def named(self, *types: str) -> list[str]:
        return [name for name, kind in self.scope.items() if kind.type in types]

    def kind(self, node: ast.AST) -> Kind:
        return self.kinds.get(node, UNKNOWN)

    def text(self, node: ast.AST) -> str:
        return self.code.of(node)

    def operand(self, node: ast.AST) -> str:
        """Its text, fit to stand within any expression."""
        return grouped(self.text(node))

    def replaced(self, node: ast.AST, *changes: tuple[ast.AST, str]) -> str:
        """The node's text, with those of some parts replaced."""
        start, end = self.code.span(node)
        data = self.code.data[start:end]
        for inner, text in sorted(changes, key=lambda c: self.code.span(c[0]), reverse=True):
            first, last = self.code.span(inner)
            data = data[: first - start] + text.encode() + data[last - start :]
        return data.decode()

    def swapped(self, node: ast.AST, first: ast.AST, second: ast.AST) -> str:
        return self.replaced(node, (first, self.text(second)), (second, self.text(first)))

    def widths(self) -> list[str]:
        """The ways to say d_k, even where no variable holds it."""
        wide = {name: kind for name, kind in self.scope.items() if kind.shape}
        ends = [f"len({n})" if k.type == "list" else f"{n}.shape[-1]" for n, k in wide.items()]
        return [*self.ints, *(f"{a} // {b}" for a, b in permutations(self.ints, 2)), *ends]

    def root(self, text: str) -> str:
        """The square root of the text, in the words that the file has imported."""
        module = next((name for name in ("math", "np", "numpy") if name in self.scope), "")
        if module or "sqrt" in self.scope:
            return f"{module}.sqrt({text})".lstrip(".")
        return grouped(f"{grouped(text)} ** 0.5")


def role_of(name: str) -> names.Part | None:
    """What a variable's or an attribute's name suggests."""
    return names.role(name.removeprefix("self."))


def library_for(kind: Kind) -> Library:
    return TORCH if kind.type == TORCH.kind else NUMPY


def sign_of(node: ast.BinOp) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), node.op, ast.Name("b"))).split()[1]
