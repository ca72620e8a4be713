"""Trying one convention on a small problem, under a budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any
from warnings import catch_warnings, simplefilter

import numpy as np

from ..arrays import reseed
from ..arrays.adapting import adapting
from ..attention.backward import answer_to
from ..attention.problem import Array, Feature, Problem
from ..attention.recipes import ORDINARY
from ..calling.budget import Budget, RanAway, budget
from ..calling.call import Called, Driver, call
from ..calling.convention import Convention
from ..crash import Crash
from ..messages import Message
from ..origins import is_users
from ..source.text import Declined
from ..variants import VARIANTS
from ..variants.variant import ROUNDING, Attempt
from .target import Target

SHORT, LONG = Budget(100_000, 0.5), Budget(5_000_000, 4.0)  # plain loops need 20,000 lines
PATIENCE = 8
CLOSE = 0.02  # enough to confirm a convention even where the output is rounded
# Plain attention, and attention with each feature that code may have built in.
PROBES = [ORDINARY, *(ORDINARY.adding(v.built_in) for v in VARIANTS if v.built_in)]
Observer = Callable[[FrameType, object], None]


@dataclass(frozen=True)
class Tried(Attempt):
    """An attempt, with the convention that it was made in."""

    convention: Convention = field(default=None, repr=False)  # type: ignore[assignment]
    has_projected: bool = False
    notes: tuple[Message, ...] = ()  # on how it was run


class _Lines:
    """It counts the user's lines, and shows the frames of the call itself to an observer."""

    def __init__(self, observer: Observer | None, seed: int) -> None:
        self.counts = Counter[tuple[CodeType, int]]()
        self._observer, self._seed, self._is_in_call = observer, seed, False

    def note(self, frame: FrameType, result: object) -> None:
        if is_users(frame):
            self.counts[frame.f_code, frame.f_lineno] += 1
        if self._observer and self._is_in_call:
            self._observer(frame, result)

    @contextmanager
    def in_call(self) -> Iterator[None]:
        self._is_in_call = True
        if self._seed:
            reseed(self._seed)
        yield


@dataclass(frozen=True)
class Prober:
    target: Target
    most: Budget = SHORT
    last_try: Convention | None = None  # if this one runs away again, the search ends
    reference: Callable[[Problem], Array | None] | None = None  # in place of the judge's own
    driver: Driver | None = None  # of each call that is given none
    _fits: dict[object, tuple[Problem, Problem]] = field(default_factory=dict)

    def fitted(self, convention: Convention, problem: Problem) -> Problem:
        """The problem as that convention takes it. The search fits the same few again and again."""
        form = replace(convention.form, lacks=convention.lacks)
        key = (*map(id, problem[:10]), *map(repr, problem[10:]), repr(form.fitting))
        if key not in self._fits:
            self._fits[key] = problem, form.fit(problem)  # the first keeps its ids from reuse
        _, fitted = self._fits[key]
        return fitted

    def attempt(
        self,
        convention: Convention,
        problem: Problem = ORDINARY,
        observer: Observer | None = None,
        seed: int = 0,
        driver: Driver | None = None,
    ) -> Tried:
        problem, lines = self.fitted(convention, problem), _Lines(observer, seed)
        self.target.trying()
        reseed()  # so that every layer is built alike
        called = self._call(convention, problem, lines, driver or self.driver)
        crash = Crash(called.crash, self.target.scope) if called.crash else None
        if crash:
            crash.release_locals()  # the search keeps every attempt
        elif (place := convention.place_of_output(called.result, problem)) is not None:
            convention = replace(convention, output_at=place)
        tried = Tried(
            problem,
            called.answer.output,
            called.result,
            crash=crash,
            ran_away=isinstance(called.crash, RanAway),
            lines=frozenset(lines.counts),
            line_count=sum(lines.counts.values()),
            convention=convention,
            arguments=called.arguments or {},
            ready_made=called.adapter.ready_made,
            has_projected=called.adapter.has_projected,
            notes=tuple(called.adapter.notes),
        )
        return replace(tried, right=self.gives(tried, problem))

    def _call(
        self, convention: Convention, problem: Problem, lines: _Lines, driver: Driver | None
    ) -> Called:
        entry, scope, limit = self.target.entry, self.target.scope, budget(self.most, lines.note)
        try:
            with np.errstate(all="ignore"), catch_warnings():
                simplefilter("ignore")  # most would be about a wrong guess of the judge's
                called = call(convention, entry, scope, problem, limit, lines.in_call(), driver)
        except Declined:  # its layers do not fit these sizes
            return Called()
        if isinstance(called.crash, KeyboardInterrupt) and self.target.is_live:
            raise called.crash
        return called

    def gives(self, tried: Tried, problem: Problem, rows: Any = ...) -> bool:
        """Whether the attempt's output is the answer to this problem, in these rows."""
        if tried.output is None:
            return False
        wanted = self.answer_to(self.fitted(tried.convention, problem))
        if wanted is None or wanted.shape != tried.output.shape:
            return False
        close = ROUNDING * np.abs(wanted).max() if self.reference else CLOSE
        return bool((np.abs(tried.output - wanted)[rows] <= close).all())

    def answer_to(self, problem: Problem) -> Array | None:
        return (self.reference or answer_to)(problem)

    def unjudged(self) -> Prober:
        """One that spends no time on whether an attempt is right."""
        return replace(self, reference=lambda _: None)

    def patient(self) -> Prober:
        """One for the checks, which may make several calls, and larger ones, in one attempt."""
        return replace(self, most=Budget(PATIENCE * self.most.lines, PATIENCE * self.most.seconds))

    def built_in(self, tried: Tried, problem: Problem = ORDINARY) -> tuple[Feature, ...] | None:
        """The features with which the attempt is attention. None if it is not, with any."""
        kinds = (probe.features for probe in PROBES)
        return next((some for some in kinds if self.gives(tried, problem.adding(*some))), None)

    def built(
        self, convention: Convention, problem: Problem = ORDINARY, within: Any = nullcontext
    ) -> Any:
        """An instance, to look at. None if it cannot be built. `within` makes a block for that."""
        problem = self.fitted(convention, problem)
        with convention.setting(self.target.scope, problem):
            arguments = convention.arguments(problem)
            try:
                with adapting(), within(), budget(self.most, lambda *_: None):
                    return convention.build(self.target.entry, problem, arguments)
            except (Exception, SystemExit, RanAway):
                return None
