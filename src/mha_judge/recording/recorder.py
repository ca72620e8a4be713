"""The values that one run of the user's code held.

A recorder is fed in one of three ways, from the cheapest to the most exact:

- `see_frame`, by a trace function, gets the variables. It needs no source.
- `see`, by a call around each expression, gets the arrays. It is quick enough for every edit.
- `begin` and `end`, around each expression, get a `Step` for it, with its place and its parts.

`instrument.py` puts those calls into the code.
"""

from __future__ import annotations

import ast
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from types import FrameType
from typing import Any

import numpy as np

from ..arrays import NUMPY, TORCH, numbers_of
from ..arrays.slots import slots
from ..attention.problem import Array
from ..overlay import untraced
from .code import Code
from .kinds import Kind, kind_of

# More than these come only from a loop that never ends. Plain loops take 40,000 steps.
MOST_STEPS, MOST_ARRAYS = 400_000, 5000
MOST_NUMBERS = 50_000  # in one value; a larger one is a table, and no part of a small problem
LOOKS_PER_LINE = 3  # a loop's later turns show nothing new, and each look is slow
MOST_TURNS = 9  # of one statement; a helper may run for Q and for K, in each of four calls
NO_CODE = Code("", [])


class TooLong(BaseException):
    """Not an Exception, so that the user's own `except` lets it through."""


@dataclass(eq=False)
class Step:
    """One evaluation of an expression or an assignment."""

    node: ast.AST
    outer: Step | None  # the evaluation that this one is part of, even across a call
    first: int  # steps[first:index] are its parts
    index: int = -1  # among the steps, once it has ended
    value: Any = None
    numbers: Array | None = None  # a copy, since the value may change later

    @property
    def has_ended(self) -> bool:
        return self.index >= 0

    @property
    def kind(self) -> Kind:
        return kind_of(self.value)

    @property
    def identity(self) -> object:
        """A value that is equal for steps with the same numbers in the same places."""
        return None if self.numbers is None else _identity(self.numbers)

    @property
    def is_a_mask(self) -> bool:
        """Whether it holds zeros and ones alone, of any type, and some of each."""
        return self.numbers is not None and {*self.numbers.ravel().tolist()} == {0, 1}

    @property
    def is_bool(self) -> bool:
        return self.numbers is not None and "bool" in str(getattr(self.value, "dtype", ""))

    @property
    def is_broken(self) -> bool:
        """Whether it holds NaN or +infinity. A mask may well make -infinity."""
        return self.numbers is not None and not (self.numbers < np.inf).all()


class Recorder:
    def __init__(self, code: Code = NO_CODE) -> None:
        self.floats: set[float] = set()
        self.arrays: dict[object, Array] = {}  # each once, by its numbers
        self.weights: set[object] = set()  # the keys of the arrays that are trained
        self._arrays_seen, self._looks = 0, Counter[object]()
        self.code = code
        self.steps: list[Step] = []  # in the order in which they ended
        self.unended: list[Step] = []  # after a crash, the last is where it happened
        self.samples: dict[ast.AST, Step] = {}  # each node's first step, in order of time
        self.scopes: dict[ast.stmt, dict[str, Kind]] = defaultdict(dict)
        # As each statement began, for the first few times that it ran.
        self.variables: dict[ast.stmt, list[dict[str, Any]]] = defaultdict(list)
        self._openers: dict[ast.AST, ast.stmt] = {}  # the node that each evaluates first

    def see(self, value: Any) -> Any:
        """The value, once it is noted."""
        if isinstance(value, float):
            self.floats.add(value)
        elif hasattr(value, "shape"):
            with untraced(), TORCH.unadapted():
                self._arrays_seen += self._keep(value)
            if self._arrays_seen > MOST_ARRAYS:
                raise TooLong
        return value

    def see_frame(self, frame: FrameType, result: object) -> None:
        caller = frame.f_back and frame.f_back.f_lasti
        place = frame.f_code, frame.f_lineno, caller, result is None
        self._looks[place] += 1
        if self._looks[place] <= LOOKS_PER_LINE:
            self.see_within([result, *frame.f_locals.values()])

    def see_within(self, values: list[object]) -> None:
        """Note these values, and all the arrays that they hold."""
        self.floats.update(value for value in values if isinstance(value, float))
        for slot in slots(values):
            self._keep(slot.value)

    def _keep(self, value: Any) -> bool:
        start = value.reshape(-1)[: MOST_NUMBERS + 1] if is_large(value) else value
        if (numbers := numbers_of(start)) is None:
            return False
        key = _identity(numbers)
        self.arrays[key] = numbers
        if TORCH.is_weight(value):
            self.weights.add(key)
        return True

    def begin(self, site: int) -> int:
        """`site` is the node's place among the code's nodes."""
        if len(self.steps) > MOST_STEPS:
            raise TooLong
        node = self.code.nodes[site]
        self.unended.append(Step(node, self.unended[-1] if self.unended else None, len(self.steps)))
        if node not in self.samples:
            self.samples[node] = self.unended[-1]
            frame, statement = sys._getframe(1), self.code.statement(node)
            if statement not in self.variables:
                self._openers[node] = statement
            scope, variables = self.scopes[statement], _variables(frame)
            scope.update({name: kind_of(v) for name, v in variables.items() if name not in scope})
        if node in self._openers and len(kept := self.variables[self._openers[node]]) < MOST_TURNS:
            frame = sys._getframe(1)
            kept.append({**frame.f_globals, **frame.f_locals})
        return site

    def end(self, site: int, value: Any) -> Any:
        node = self.code.nodes[site]
        while (step := self.unended.pop()).node is not node:  # the user caught an error in these
            pass
        step.index, step.value = len(self.steps), value
        # To copy all of A for each A[i][j] would take most of the time.
        is_indexed = type(value) is list and type(self.code.parents[node]) is ast.Subscript
        if not (is_indexed or is_large(value)):
            numbers = numbers_of(value)
            step.numbers = numbers if numbers is not None and numbers.size <= MOST_NUMBERS else None
        self.steps.append(step)
        return value

    def parts(self, step: Step) -> list[Step]:
        return self.steps[step.first : step.index if step.has_ended else None]

    def operands(self, step: Step) -> list[Step]:
        return [inner for inner in self.parts(step) if inner.outer is step]


def is_large(value: Any) -> bool:
    is_array = NUMPY.owns(value) or TORCH.owns(value)
    return is_array and prod(value.shape) > MOST_NUMBERS


def _identity(numbers: Array) -> object:
    return numbers.shape, numbers.tobytes()


def _variables(frame: FrameType) -> Mapping[str, Any]:
    """All that the frame's code could name, with `self.x` for each member."""
    found = {**frame.f_globals, **frame.f_locals}
    if "self" in found:
        for members in _members(found["self"]):
            found.update({f"self.{name}": value for name, value in members.items()})
    return {name: value for name, value in found.items() if name[0] != "." and "__" not in name}


def _members(thing: Any) -> Iterable[Mapping[str, Any]]:
    registered = TORCH.members(thing) if TORCH.is_set_up(thing) else ()
    return vars(type(thing)), getattr(thing, "__dict__", {}), *registered
