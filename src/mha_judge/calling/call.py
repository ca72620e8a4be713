"""The one way to call a submission. Finding the binding, judging, tracing and repairing use it."""

from __future__ import annotations

import struct
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..arrays import TORCH
from ..arrays.adapting import Adapter, adapting
from ..attention.problem import Array, Problem
from ..messages import Joined, Message, Text
from ..origins import is_users
from ..overlay import traced, untraced
from ..source.entry import METHOD
from .form import Form

Context = AbstractContextManager[object]
NOTHING = nullcontext()


class Answer(NamedTuple):
    """A result as plain numbers, or else what is wrong with it."""

    output: Array | None = None
    fault: Text = ""
    shape: tuple[int, ...] | None = None  # of a result that is not T × d_model
    warning: Text = ""


class Called(NamedTuple):
    answer: Answer = Answer()
    result: Any = None  # as the submission returned it
    crash: BaseException | None = None
    arguments: Any = None  # as the call left them
    adapter: Adapter = Adapter()  # what it asked of PyTorch


class Ready(NamedTuple):
    """A call that is about to be made."""

    problem: Problem
    built: Any
    arguments: Any
    run: Callable[[], Any]


Driver = Callable[[Ready], Any]


class Binding:
    """The statement's way: `class Solution`, with nested lists. Other forms override the steps."""

    form = Form()
    has_unset_weights = False  # it runs on weights of its own, which the judge could not set
    misfit = ""  # the attribute of a layer that is named as Q, K, V or O, and has another size

    @property
    def is_statements(self) -> bool:
        """Whether it takes the statement's ten arguments, and so gets no allowance."""
        return True

    def unwired(self) -> Binding:
        """The same, but it leaves an object's own layers as they were built."""
        return self

    def setting(self, scope: dict[str, Any], problem: Problem) -> Context:
        """Global state that the call needs, put back afterwards."""
        return NOTHING

    def arguments(self, problem: Problem) -> Any:
        """The judge's own work, before any of the submission's code runs."""
        return problem.as_lists()

    def build(self, entry: Any, problem: Any, arguments: Any) -> Any:
        """The object to call. It may run the submission's constructor."""
        return entry() if callable(entry) else deepcopy(entry)

    def bind(self, built: Any, problem: Problem, arguments: Any) -> Callable[[], Any]:
        """The call that is timed. This is the judge's work again."""
        return partial(getattr(built, METHOD), *arguments.values())

    def answer(self, result: Any, problem: Problem) -> Answer:
        return read_matrix(result, *problem.X.shape)


def call(
    binding: Binding,
    entry: Any,
    scope: dict[str, Any],
    problem: Problem,
    around_all: Context = NOTHING,
    around_call: Context = NOTHING,
    driver: Driver | None = None,
) -> Called:
    """What one call came to. An error of the submission's is returned, and the judge's is raised.

    `around_all` holds while any of the submission's code runs, and `around_call` for the call. A
    `driver` makes the call itself, so that it can do more with the same layer.
    """
    with binding.setting(scope, problem):
        with untraced():
            arguments = binding.arguments(problem)
        with adapting(widens=not binding.is_statements) as adapter, traced(), around_all:
            try:
                built = binding.build(entry, problem, arguments)
            except BaseException as crash:  # exit() and KeyboardInterrupt are the submission's too
                return Called(crash=crash, adapter=adapter)
            with untraced(), TORCH.unadapted():
                function = binding.bind(built, problem, arguments)
            if driver:
                function = partial(driver, Ready(problem, built, arguments, function))
            try:
                with around_call:
                    result = function()
            except BaseException as crash:
                return Called(crash=crash, adapter=adapter)
    try:
        return Called(binding.answer(result, problem), result, None, arguments, adapter)
    except Exception as crash:
        if not any(is_users(frame) for frame, _ in traceback.walk_tb(crash.__traceback__)):
            raise
        return Called(crash=crash)  # in a method of the object that it returned


def read_matrix(result: Any, T: int, d_model: int) -> Answer:
    """The result's numbers. No method of the result takes part in the comparison."""
    rows = _listed(result)
    if isinstance(rows, list):
        rows = [_listed(row) for row in rows]
    shape, wanted = _shape(rows), f"{T} × {d_model}"
    if shape != (T, d_model):
        fault = Message("wrong shape: returned {got}; expected a {wanted} matrix (T × d_model)")
        return Answer(None, fault.filled(got=_in_words(result, shape), wanted=wanted), shape)
    for i, row in enumerate(rows):
        if _shape(row) != (d_model,):
            fault = Message(
                "wrong shape: row {i} is {got}; expected a {wanted} matrix (T × d_model)"
            )
            return Answer(
                None, fault.filled(i=i, got=_in_words(row, _shape(row)), wanted=wanted), shape
            )
    kinds = set(map(type, chain.from_iterable(rows)))
    for kind in kinds:
        if kind is bool or not issubclass(kind, Real):
            fault = Message("the result holds a {kind} in place of a float", kind=kind.__name__)
            return Answer(fault=fault)
    try:
        packed = b"".join(struct.pack(f"{d_model}d", *row) for row in rows)
    except (struct.error, OverflowError):
        return Answer(fault=Message("the result holds a number that does not fit in a float"))
    containers = {type(result), *map(type, result)}
    odd = sorted(kind.__name__ for kind in (containers - {list}) | (kinds - {float, int}))
    warning = Message("the result uses {kinds}, not lists of floats; add .tolist()")
    warning = warning.filled(kinds=Joined(odd, Message(" and ")))
    return Answer(np.frombuffer(packed).reshape(shape), warning=warning if odd else "")


def _listed(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _shape(value: Any) -> tuple[int, ...]:
    """The lengths met on the way down through first items."""
    shape: list[int] = []
    while isinstance(value := _listed(value), list) and len(shape) < 6:
        shape.append(len(value))
        value = value[0] if value else None
    return tuple(shape)


def _in_words(value: Any, shape: tuple[int, ...]) -> Message:
    sizes = " × ".join(map(str, shape))
    if value is None:
        return Message("None (is `return` missing?)")
    if not shape:
        return Message("a single {kind}", kind=type(value).__name__)
    if isinstance(value, tuple) and len(shape) > 2:
        return Message("a tuple of {count} results (return O alone)", count=len(value))
    if len(shape) == 1:
        return Message("a flat list of length {sizes}", sizes=sizes)
    if len(shape) == 2:
        return Message("a {sizes} matrix", sizes=sizes)
    return Message("a {sizes} array", sizes=sizes)
