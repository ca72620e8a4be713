"""Running the loaded submission again: with its text changed, or with its values recorded.

To record, each expression is wrapped as `__end__(__begin__(site), expression)`.
"""

from __future__ import annotations

import ast
import builtins
import io
import os
import re
import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from ..attention.answer import Key
from ..attention.problem import Array, Problem
from ..binding.call import numbers_of, reseed
from ..binding.loading import Loaded
from ..run.outcome import PRINT_CAP, Outcome, Verdict
from .code import Code, part

WATCHED = (
    *(ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp),
    *(ast.Compare, ast.IfExp, ast.List, ast.ListComp),
)
TEXT = (str, bytes, os.PathLike, io.IOBase)
MAX_STEPS, MAX_NUMBERS = 400_000, 50_000  # in a run, and in one value
# An edit can make a `while` loop endless, or a list grow as it is walked, so turns are counted.
TURN = re.compile(r"^\s*while\b(?! *\w+ *:=)|\.(?:append|extend)\((?![*)])", re.M)
SPARE_TURNS = 1000


class TooLong(BaseException):
    """Not an Exception, so that the user's own `except` lets it through."""


class Kind(NamedTuple):
    """What an edit needs to know of a value."""

    type: str  # int, float, array, tensor, list, text, or else the name of its class
    shape: tuple[int, ...] = ()

    @property
    def is_numbers(self) -> bool:
        return self.type in ("float", "array", "tensor", "list")


@dataclass(eq=False)
class Step:
    """One evaluation of an expression or an assignment."""

    node: ast.AST
    outer: Step | None  # the evaluation that this one is part of, even across a call
    first: int  # steps[first:index] are its parts
    index: int = -1  # it stays so where the step never ended
    value: Any = None
    numbers: Array | None = None  # a copy, since the value may change later

    @property
    def identity(self) -> object:
        """Equal for steps with the same numbers in the same places."""
        return None if self.numbers is None else (self.numbers.shape, self.numbers.tobytes())

    @property
    def is_bool(self) -> bool:
        return self.numbers is not None and "bool" in str(getattr(self.value, "dtype", ""))

    @property
    def is_broken(self) -> bool:
        """It holds NaN or +infinity. A mask may well make -infinity."""
        return self.numbers is not None and not (self.numbers < np.inf).all()


class Recording:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.steps: list[Step] = []  # in the order in which they ended
        self.unended: list[Step] = []  # after a crash, the last is where it happened
        self.samples: dict[ast.AST, Step] = {}  # each node's first step, in order of time
        self.scopes: dict[ast.stmt, dict[str, Kind]] = defaultdict(dict)

    def instrumented(self, spans: Sequence[range]) -> Iterator[ast.Module]:
        copies = [ast.parse(part(self.code.lines, span)) for span in spans]
        nodes = (node for tree in copies for node in ast.walk(tree))
        expressions = {node for tree in copies for node in watched(tree)}
        wrapper = _Wrapper({node: site for site, node in enumerate(nodes)}, expressions)
        return (ast.fix_missing_locations(wrapper.visit(tree)) for tree in copies)

    def begin(self, site: int) -> int:
        if len(self.steps) > MAX_STEPS:
            raise TooLong
        node = self.code.nodes[site]
        self.unended.append(Step(node, self.unended[-1] if self.unended else None, len(self.steps)))
        if node not in self.samples:
            self.samples[node] = self.unended[-1]
            scope = self.scopes[self.code.statement(node)]
            variables = _variables(sys._getframe(1))
            scope.update({name: kind_of(v) for name, v in variables.items() if name not in scope})
        return site

    def end(self, site: int, value: Any) -> Any:
        node = self.code.nodes[site]
        while (step := self.unended.pop()).node is not node:  # the user caught an error in these
            pass
        step.index, step.value = len(self.steps), value
        # To copy all of A for each A[i][j] would take most of the time.
        if not (type(value) is list and type(self.code.parents[node]) is ast.Subscript):
            numbers = numbers_of(value)
            step.numbers = numbers if numbers is not None and numbers.size <= MAX_NUMBERS else None
        self.steps.append(step)
        return value

    def parts(self, step: Step) -> list[Step]:
        return self.steps[step.first : step.index if step.index >= 0 else None]

    def operands(self, step: Step) -> list[Step]:
        return [inner for inner in self.parts(step) if inner.outer is step]


def kind_of(value: Any) -> Kind:
    if isinstance(value, (int, np.integer)) and not isinstance(value, bool):
        return Kind("int")
    if isinstance(value, (float, np.floating)):
        return Kind("float")
    if isinstance(value, np.ndarray) or type(value).__name__ in ("Tensor", "Parameter"):
        return Kind("array" if isinstance(value, np.ndarray) else "tensor", tuple(value.shape))
    if _is_text(value):
        return Kind("text")
    if isinstance(value, list):
        return Kind("list", (len(value), *(kind_of(value[0]).shape if value else ())))
    return Kind(type(value).__name__)


def _is_text(value: Any) -> bool:
    """Whether it is a string, a path or a file, or a collection that starts with one."""
    if isinstance(value, dict):
        return any(isinstance(item, TEXT) for item in value.values())
    if isinstance(value, (list, tuple)):
        return any(isinstance(item, TEXT) for item in value[:8])
    return isinstance(value, TEXT)


def _variables(frame: Any) -> Mapping[str, Any]:
    found = {**frame.f_globals, **frame.f_locals}
    own = getattr(found.get("self"), "__dict__", {})
    methods = vars(type(found["self"])) if "self" in found else {}
    held_by_torch = [own.get(kind, {}) for kind in ("_modules", "_parameters", "_buffers")]
    for members in (methods, own, *held_by_torch):
        found.update({f"self.{name}": value for name, value in members.items()})
    return {name: value for name, value in found.items() if name[0] != "." and "__" not in name}


def watched(node: ast.AST, is_called: bool = False) -> Iterator[ast.AST]:
    """The expressions within it whose values can be noted, by a call around each."""
    if isinstance(node, ast.JoinedStr) or type(node).__name__ == "MatchValue":
        return
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    if isinstance(node, WATCHED) and is_read and not is_called:
        yield node
    for child in ast.iter_child_nodes(node):
        yield from watched(child, child is getattr(node, "func", None))


class _Wrapper(ast.NodeTransformer):
    def __init__(self, sites: Mapping[ast.AST, int], expressions: set[ast.AST]) -> None:
        self.sites, self.expressions = sites, expressions

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (ast.Assign, ast.AugAssign)):
            return self._assignment(node)
        self.generic_visit(node)
        if isinstance(node, ast.expr) and node in self.expressions:
            return self._hook("__end__", node, self._hook("__begin__", node), node)
        return node

    def _assignment(self, node: ast.Assign | ast.AugAssign) -> list[ast.stmt]:
        """Its value is the target, read again. `S /= x` also reads the target first."""
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        is_plain = not any(isinstance(inner, ast.Call) for inner in ast.walk(target))
        text = ast.unparse(target) if is_plain and not isinstance(target, ast.Tuple) else "None"

        def read() -> ast.expr:
            tree = ast.parse(text, mode="eval").body
            for inner in ast.walk(tree):
                ast.copy_location(inner, target)
            return tree

        before = [self._hook("__begin__", node)]
        if isinstance(node, ast.AugAssign):
            before.append(self._hook("__end__", target, self._hook("__begin__", target), read()))
        after = self._hook("__end__", node, ast.Constant(self.sites[node]), read())
        self.generic_visit(node)
        return [*map(ast.Expr, before), node, ast.Expr(after)]

    def _hook(self, name: str, node: ast.AST, *arguments: ast.expr) -> ast.expr:
        given = list(arguments) or [ast.Constant(self.sites[node])]
        return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), given, []), node)


class Run(NamedTuple):
    outcome: Outcome
    result: Any = None
    crash: BaseException | None = None
    crash_line: int | None = None  # the last of the user's own lines on the way to it
    printed: str = ""

    def passes(self, key: Key) -> bool:
        return self.outcome.output is not None and not key.wrong_cells(self.outcome.output).any()


class Rerunner:
    """A changed text must keep the numbering of the lines."""

    def __init__(self, loaded: Loaded) -> None:
        self.loaded, self.source, self.spans = loaded, loaded.script.source, loaded.spans()
        self._compiled = lru_cache(2 * len(self.spans))(self._compile)

    def run(self, text: str, p: Problem, seed: int = 0, **hooks: Callable[..., Any]) -> Run:
        """`hooks` are functions that the text may call."""
        lines, turns = text.split("\n"), count()
        most = SPARE_TURNS + 40 * p.X.size * (p.T + p.d_model)

        def turn() -> bool:
            if next(turns) > most:
                raise TooLong
            return True

        try:
            codes = [self._compiled(part(lines, span)) for span in self.spans]
        except (SyntaxError, ValueError) as error:
            return Run(Outcome(Verdict.CE), crash=error)
        with _hooks(__turn__=turn, **hooks):
            return self._call(codes, p, seed=seed)

    def record(self, text: str, *problems: Problem) -> tuple[Recording, Run]:
        """Several problems are run in turn, on one set of definitions."""
        recording = Recording(Code(text, self.spans))
        codes = [self.loaded.script.compile(tree) for tree in recording.instrumented(self.spans)]
        with _hooks(__begin__=recording.begin, __end__=recording.end):
            return recording, self._call(codes, *problems)

    def _compile(self, text: str) -> CodeType:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self.loaded.script.compile(TURN.sub(r"\g<0> __turn__() and ", text))

    def _call(self, codes: list[CodeType], *problems: Problem, seed: int = 0) -> Run:
        printed = _Printed()
        with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            reseed(seed)
            try:
                with np.errstate(all="ignore"):
                    loaded = self.loaded.redefined(codes)
                    *_, (answer, result, crash, _) = map(loaded.call, problems)
            except (Exception, TooLong) as error:  # after an edit, it may no longer fit its binding
                crash = error
        if crash is None:
            return Run(Outcome.of(answer), result, printed=printed.getvalue())
        frames, file = traceback.walk_tb(crash.__traceback__), self.loaded.script.file
        lines = [None, *(line for frame, line in frames if frame.f_code.co_filename == file)]
        outcome = Outcome(Verdict.RE, exception=type(crash).__name__)
        return Run(outcome, None, crash, lines[-1], printed.getvalue())


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: max(PRINT_CAP - self.tell(), 0)])
        return len(text)


@contextmanager
def _hooks(**hooks: Callable[..., Any]) -> Iterator[None]:
    """As builtins, they are found from any scope, and add no name to the user's."""
    vars(builtins).update(hooks)
    try:
        yield
    finally:
        for name in hooks:
            vars(builtins).pop(name, None)
