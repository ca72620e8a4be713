"""A sliding window: each token sees itself and those near it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from re import search

import numpy as np

from ..attention.mistakes import Mistake, Section
from ..attention.problem import Array, Feature, Problem, setting
from ..attention.recipes import random_problem, transparent
from ..messages import Message
from .causal import ALWAYS, Causal, Flag
from .parameters import (
    OMITTED,
    Declared,
    Parameter,
    Site,
    Supplier,
)
from .variant import Callee, Coverage, Variant

NAME = "(?:sliding|local|att(?:n|ention))?(?:window|win)(?:size|len|length|width)?"
SWITCH_NAME = "(?:use|is|with|enable)?(?:sliding|local|window)+(?:att(?:n|ention))?"
OTHER_PATTERNS = "(?i)sink|global|dilat|stride|chunk|longformer"
SIZES = 3, 4  # some code wants it odd, some even
UNBOUNDED = 10**6  # tokens
LONGEST_MEASURED = 300  # tokens, in the search for a window that is built in


@dataclass(frozen=True)
class Window(Feature):
    back: int = setting(2)
    ahead: int = setting(0)

    def visible(self, problem: Problem) -> Array:
        distance = np.arange(problem.T)[:, None] - np.arange(problem.key_count)
        return (-self.ahead <= distance) & (distance <= self.back)

    @property
    def words(self) -> Message:
        if self.ahead == UNBOUNDED:
            return Message("the token, {count} before it and all after it", count=self.back)
        if self.ahead:
            return Message("{count} tokens each way", count=self.back)
        return Message("the token and {count} before it", count=self.back)


WINDOW = Window("window", Message("with a window shorter than the sequence"))
MISTAKES: list[Mistake] = []


@dataclass(frozen=True)
class Size(Supplier):
    size: int
    is_optional: bool

    def value(self, problem: Problem) -> object:
        if problem.has(Window):
            return self.size
        # Too wide to hide anything, and odd or even as before.
        return OMITTED if self.is_optional else self.size + 2 * max(problem.T, problem.key_count)


@dataclass(frozen=True)
class Reach(Size):
    """How far back and ahead, as FlashAttention takes it. A decoder looks back only."""

    def value(self, problem: Problem) -> object:
        return super().value(problem), 0


class Switch(Supplier):
    def value(self, problem: Problem) -> bool:
        return problem.has(Window)


class SlidingWindow(Variant):
    name = "window"
    features = (WINDOW,)
    mistakes = MISTAKES
    trait = WINDOW.phrase
    reason = Message("Why: a window saves work by hiding the keys that are far from the token.")
    suggested_by = "window|sliding|^local"
    comes_first = True

    def suppliers(self, parameter: Parameter, declared: Declared) -> list[Supplier]:
        has_size = any(other.is_named(NAME) and not other.is_flag for other in declared.parameters)
        if parameter.is_flag and parameter.is_named(SWITCH_NAME) and has_size:
            return [Switch()]
        sizes = SIZES if parameter.is_named(NAME) else ()
        numbers = [Size(size, parameter.default is None) for size in sizes]
        pairs = [Reach(size, False) for size in sizes[:1] if parameter.required]
        return [*numbers[:1], *pairs, *numbers[1:]]

    def gives_positions(self, callee: Callee) -> bool:
        can_be_tested = callee.works or not callee.traits.has_unset_weights
        return callee.declared.mentions(self.suggested_by) and can_be_tested

    def examine(self, callee: Callee) -> Coverage | None:
        if not self.gives_positions(callee):
            return None
        if callee.suppliers(Size):
            return _given(callee)
        return None if callee.traits.has_unset_weights else _built_in(callee)


def _given(callee: Callee) -> Coverage | None:
    """The window that its parameter sets: the one that fits, or else the usual one."""
    sizes, uniform = callee.suppliers(Size), _uniform(callee, 8)
    parameter = next(iter(sizes))
    attempt = callee.attempt(uniform.adding(WINDOW))
    if attempt.refused:
        callee.adopt({p: replace(given, size=given.size + 1) for p, given in sizes.items()})
        attempt = callee.attempt(uniform.adding(WINDOW))
    w = callee.suppliers(Size)[parameter].size
    is_causal = callee.probe.has(Causal) or ALWAYS in callee.task.always
    windows = meanings(w, is_causal or callee.declared.is_titled("causal"))
    # A decoder may leave the future to its flag, or to its caller's mask.
    if callee.suppliers(Flag) or callee.declared.mentions("cache|past"):
        windows += [replace(WINDOW, back=back, ahead=UNBOUNDED) for back in (w - 1, w)]
    window = next((each for each in windows if callee.gives(attempt, uniform.adding(each))), None)
    if not window:
        if parameter.site is Site.SETTING and callee.gives(attempt, uniform):
            return None  # a configuration serves a whole model
        if _names_another_pattern(callee.declared):
            callee.cannot_test(parameter.name, Message("it is no plain sliding window"))
            return None
        window = windows[0]
    detail = Message("{name} = {w} shows {seen}", name=parameter.name, w=w, seen=window.words)
    varied = [p.name for p in (*sizes, *callee.suppliers(Switch))]
    is_two_sided = window.ahead not in (0, UNBOUNDED) and not callee.probe.has(Causal)
    facts = [Message("a window each way")] * is_two_sided
    # Code that gathers each token's keys has no room for a window as wide as a long sequence.
    is_always_on = not (sizes[parameter].is_optional or callee.suppliers(Switch))
    # People differ on what a size means, and one key too many is also a common slip.
    is_usual = (window.back, window.ahead) == (w - 1, 0)
    brief = "" if is_usual else Message("(size {w} shows {seen})", w=w, seen=window.words)
    return Coverage([window], detail, varied, facts, brief, when_large=[window] * is_always_on)


def meanings(w: int, is_causal: bool) -> list[Window]:
    """What people mean by a window of size w, likeliest first."""
    one_sided = [replace(WINDOW, back=back) for back in (w - 1, w)]
    two_sided = [replace(WINDOW, back=n, ahead=n) for n in (w, w - 1, w // 2)]
    return [*one_sided, *two_sided] if is_causal else [*two_sided, *one_sided]


def _names_another_pattern(declared: Declared) -> bool:
    switched_on = [parameter.name for parameter in declared.parameters if parameter.default]
    return any(search(OTHER_PATTERNS, name) for name in (declared.title, *switched_on))


def _uniform(callee: Callee, T: int) -> Problem:
    """A problem with equal scores: column 0 of a row is the mean position of the keys it sees."""
    if callee.traits.has_unset_weights:  # they would not be equal, and any tokens will do
        return random_problem(T, 6, 2).adding(*callee.probe.features)
    X = np.zeros((T, 2))
    X[:, 0] = np.arange(T)
    return transparent(X, h=1).adding(*callee.probe.features)


def _built_in(callee: Callee) -> Coverage | None:
    if callee.attempt(callee.probe).output is None:  # a wrong shape may be huge on many tokens
        return None
    T = callee.limit(LONGEST_MEASURED)  # a wider window would go unseen, and then seem wrong
    output = callee.attempt(_uniform(callee, T)).output
    if output is None or not np.isfinite(output).all():
        return None
    back, ahead = round(2 * (T - 1 - output[-1, 0])), round(2 * output[0, 0])
    if not (0 < back < T - 1 and ahead in (0, back)):
        return None
    window = replace(WINDOW, back=back, ahead=ahead)
    callee.assume(Window, window)
    return Coverage(
        [window], window.words, facts=[Message("a window of {seen}", seen=window.words)]
    )


def _has_window(p: Problem) -> bool:
    return p.has(Window)


NEAR = Message("hide key j from token i when i - j reaches the window")


@Section(MISTAKES, "scores").instead_of(
    "visible", "a window that hides nothing", NEAR, when=_has_window
)
def window_never_applies(p: Problem) -> Array | None:
    return p.without(Window).visible()
