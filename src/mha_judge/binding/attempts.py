"""Trying one convention on a small problem, under a budget."""

from __future__ import annotations

import dis
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np

from ..attention import forward
from ..attention.problem import Problem
from ..attention.recipes import ORDINARY
from ..origins import is_users
from ..source.text import Declined
from ..variants.variant import Attempt, Parameter, Use
from .call import Called, call, reseed
from .convention import Convention
from .guards import Budget, RanAway, budget
from .signature import Target

SHORT, LONG = Budget(100_000, 0.5), Budget(5_000_000, 4.0)  # plain loops need 20,000 lines
CLOSE = 0.02  # enough to confirm a convention even where the output is rounded
Observer = Callable[[FrameType, object], None]


@dataclass(frozen=True)
class Tried(Attempt):
    convention: Convention = field(default=None, repr=False)  # type: ignore[assignment]
    arguments: dict[Parameter, Any] = field(default_factory=dict, repr=False)  # after the call

    @property
    def overwritten(self) -> list[str]:
        """The masks and tables that it changed in place."""
        c = self.convention
        fresh = c.arguments(self.problem) if self.arguments else {}
        arrays = [p for p in fresh if isinstance(c.reading[p], Use) and hasattr(fresh[p], "shape")]
        return [p.name for p in arrays if not _is_unchanged(fresh[p], self.arguments[p])]

    @property
    def crash_frames(self) -> list[tuple[FrameType, int]]:
        """The submission's own frames on the way to the crash, each with its line."""
        frames = traceback.walk_tb(self.crash.__traceback__ if self.crash else None)
        return [(frame, line) for frame, line in frames if is_users(frame)]


@dataclass(frozen=True)
class Prober:
    target: Target
    most: Budget = SHORT
    last_try: Convention | None = None  # if this one runs away again, the search ends
    _fits: dict[object, tuple[Problem, Problem]] = field(default_factory=dict)

    def fitted(self, convention: Convention, problem: Problem) -> Problem:
        """The search fits the same few problems again and again, so they are kept."""
        form = replace(convention.form, lacks=convention.lacks)
        if (which := (id(problem), repr(form.fitting))) not in self._fits:
            self._fits[which] = problem, form.fit(problem)  # the first keeps its id from reuse
        return self._fits[which][1]

    def attempt(
        self,
        convention: Convention,
        problem: Problem = ORDINARY,
        observe: Observer | None = None,
        seed: int = 0,
    ) -> Tried:
        """`observe` sees the frames of the call, but not those of the constructor."""
        problem, lines = self.fitted(convention, problem), Counter[object]()
        observers: list[Observer] = []

        def note(frame: FrameType, result: object) -> None:
            if is_users(frame):
                lines[frame.f_code, frame.f_lineno] += 1
            for observer in observers:
                observer(frame, result)

        @contextmanager
        def observing() -> Any:
            observers.extend([observe] if observe else [])
            yield

        reseed(seed)
        entry, scope = self.target.entry, self.target.scope
        try:
            with np.errstate(all="ignore"):
                called = call(
                    convention, entry, scope, problem, budget(self.most, note), observing()
                )
        except Declined:  # its layers do not fit these sizes
            called = Called()
        if isinstance(called.crash, KeyboardInterrupt) and self.target.is_live:
            raise called.crash
        if called.crash:  # the search keeps every attempt, and its frames may hold a large layer
            _release_locals(called.crash)
        pick = None if called.crash else convention.place_of_output(called.result, problem)
        tried = Tried(
            problem,
            called.answer.output,
            crash=called.crash,
            refused=_is_refusal(called.crash, scope),
            ran_away=isinstance(called.crash, RanAway),
            lines=frozenset(lines),
            steps=sum(lines.values()),
            convention=convention if pick is None else replace(convention, pick=pick),
            result=called.result,
            arguments=called.arguments or {},
        )
        return replace(tried, right=self.gives(tried, problem))

    def gives(self, tried: Any, problem: Problem, rows: Any = ...) -> bool:
        """Whether the attempt's output is the answer to this problem, in these rows."""
        if tried.output is None:
            return False
        wanted = forward.trace(self.fitted(tried.convention, problem)).O
        return bool((np.abs(tried.output - wanted)[rows] < CLOSE).all())

    def built(self, convention: Convention) -> Any:
        """An instance, to look at. None if it cannot be built."""
        problem = self.fitted(convention, ORDINARY)
        with convention.setting(self.target.scope, problem):
            arguments = convention.arguments(problem)
            try:
                with budget(self.most, lambda *_: None):
                    return convention.build(self.target.entry, problem, arguments)
            except (Exception, SystemExit, RanAway):
                return None


def _release_locals(crash: BaseException) -> None:
    traceback.clear_frames(crash.__traceback__)
    for frame, _ in traceback.walk_tb(crash.__traceback__):
        _ = frame.f_locals  # before Python 3.13 this is a copy, which only a read brings up to date


def _is_unchanged(fresh: Any, used: Any) -> bool:
    """Away from a call, a fresh tensor may have less precision."""
    return bool(fresh.shape == used.shape and np.allclose(fresh, used, atol=1e-5))


def _is_refusal(crash: BaseException | None, scope: dict[str, Any]) -> bool:
    """Whether it stopped on purpose: by an `assert`, or by a `raise` of its own."""
    if crash is None or isinstance(crash, (AssertionError, NotImplementedError)):
        return crash is not None
    last = crash.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not (last and (is_users(last.tb_frame) or last.tb_frame.f_globals is scope)):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
