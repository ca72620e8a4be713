"""A cache of keys and values. It is a way of calling: a prompt, and then one token at a time.

Each call's rows must be the last rows of one whole call on the tokens so far. The cache may be
returned and passed back, be an object that the code fills, or be kept inside, with or without a
starting position.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

import numpy as np

from ..attention.mistakes import Mistake, Section
from ..attention.problem import Array, Feature, Problem
from ..messages import Message
from . import mask
from .variant import (
    DEFAULT,
    OMITTED,
    Attempt,
    Built,
    Callee,
    Coverage,
    Declared,
    Law,
    Parameter,
    Site,
    Use,
    Uses,
    Variant,
    differ,
)

SWITCH_NAME = "(?:use|return|enable|update|with)(?:kv)?(?:cache|past|kv|present)|incremental|decode"
START_NAME = "start(?:pos|position|idx|index)?|(?:pos|position|seq)?offset|past(?:len|length)"
START_NAME += "|(?:cache|cur|current)(?:pos|len|idx|index)"
POSITIONS_NAME = "(?:token|input|cache)?pos(?:itions?)?(?:ids)?"
PAST_NAME = "(?:layer)?past.*|.*cached?(?:kv|k|v|keys?|values?)?|prev(?:kv|k|v|keys?|values?)"
MOST_CALLS, MOST_WAYS = 4, 96


@dataclass(frozen=True)
class Stepped(Feature):
    step: int = 1  # tokens in each call after the first
    has_prompt: bool = True
    is_second: bool = False  # another sequence went first

    def _spans(self, T: int) -> list[slice]:
        prompt = max((T + 1) // 2, T - MOST_CALLS) if self.has_prompt else 1
        starts = [0, *range(prompt, T, self.step)]
        return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], T])]

    def calls(self, problem: Problem) -> list[Problem]:
        sequences = [problem.but(X=-problem.X[::-1]), problem] if self.is_second else [problem]
        return [one.but(span=span) for one in sequences for span in self._spans(problem.T)]

    def visible(self, problem: Problem) -> Array:
        """A token sees no key that a later call brings."""
        visible = np.zeros((problem.T, problem.T), dtype=np.bool_)
        for span in self._spans(problem.T):
            visible[span, : span.stop] = True
        return visible


@dataclass(frozen=True)
class Repeated(Feature):
    """A whole call, after one with other tokens and these features."""

    before: tuple[Feature, ...] = ()

    def calls(self, problem: Problem) -> list[Problem]:
        whole = problem.but(span=slice(0, problem.T))
        return [whole.but(X=-problem.X[::-1]).adding(*self.before), whole]


CACHED = Stepped("cache", Message("with a cache: a prompt, and then one token at a time"))
FROM_EMPTY = Stepped("cache_from_empty", Message("one token at a time"), has_prompt=False)
SECOND = Stepped("cache_again", Message("with a cache, after another sequence"), is_second=True)
IN_TWOS = Stepped("cache_in_twos", "", step=2)
MISTAKES: list[Mistake] = []


@dataclass(frozen=True)
class Part(Use):
    """Outside the calls in steps, it has the author's default, if there is one."""

    required: bool

    def value(self, problem: Problem) -> Any:
        return self.given(problem) if self.required or problem.has(Stepped) else OMITTED

    def given(self, problem: Problem) -> Any:
        return OMITTED


class Switch(Part):
    def given(self, problem: Problem) -> bool:
        return problem.has(Stepped)


class Start(Part):
    def given(self, problem: Problem) -> int:
        return problem.span.start


@dataclass(frozen=True)
class Positions(Part):
    has_batch_axis: bool = False

    def given(self, problem: Problem) -> Array:
        rows = len(problem.batch())
        return np.tile(problem.positions, (rows, 1)) if self.has_batch_axis else problem.positions


class Unused(Part):
    def given(self, problem: Problem) -> Any:
        return None if self.required else OMITTED


@dataclass(frozen=True)
class Returned(Unused):
    """It comes back in the result, at this place, or at this place within the last item."""

    place: int = -1
    is_nested: bool = False

    def carried(self, result: Any, given: Any, fresh: Any) -> Any:
        items = list(result.values()) if isinstance(result, dict) else result
        if self.is_nested and isinstance(items, (tuple, list)) and items:
            items = items[-1]
        has_it = isinstance(items, (tuple, list)) and len(items) >= max(-self.place, 2)
        return items[self.place] if has_it else fresh


@dataclass(frozen=True)
class Filled(Part):
    """An object that it fills: a dict, a list, or one of a class."""

    kind: type = dict

    def given(self, problem: Problem) -> Any:
        return self.kind() if self.kind in (dict, list, Store) else Built(self.kind)

    def carried(self, result: Any, given: Any, fresh: Any) -> Any:
        return given


class Store:
    """Stands in for a library's cache, which takes new keys and values and returns them all."""

    def __init__(self) -> None:
        self.held: list[Any] = []

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> list[Any]:
        join = np.concatenate if isinstance(keys, np.ndarray) else sys.modules["torch"].cat
        new = [keys, values]
        self.held = [join(pair, -2) for pair in zip(self.held, new)] or new
        return self.held

    def get_seq_length(self, *_: Any) -> int:
        return self.held[0].shape[-2] if self.held else 0


class Cache(Variant):
    name = "cache"
    features = (CACHED, FROM_EMPTY, SECOND)
    mistakes = MISTAKES
    trait = Message("with a cache")
    reason = Message(
        "Why: a cache only saves work. A new token must get what one whole call would give it: "
        "every key so far, and its own position in the sequence."
    )
    suggested_by = "(?<!cos_)(?<!sin_)(?<!rope_)(?<!mask_)cache|past_|_past|start_pos"

    def uses(self, parameter: Parameter, declared: Declared) -> list[Use]:
        required, is_flag = parameter.required, isinstance(parameter.default, bool)
        if parameter.is_named(SWITCH_NAME) or (is_flag and parameter.is_named(PAST_NAME)):
            return [Switch(required)]
        if parameter.site is not Site.CALL:
            return []
        if parameter.is_named(START_NAME):
            return [Start(required)]
        if parameter.is_named(POSITIONS_NAME):
            whole: list[Use] = [Start(required)] if parameter.is_named(".*pos") else []
            return [Positions(required), Positions(required, True), *whole]
        if not parameter.is_named(PAST_NAME):
            return []
        is_keys = parameter.is_named(".*(?:k|keys?)|(?:k|keys?)cache")
        own = [kind for name, kind in declared.classes.items() if "cache" in name.lower()]
        return [
            Returned(required, -1 - is_keys),
            Returned(required, -1 - is_keys, is_nested=True),
            Returned(required, -2 - is_keys),
            *(Filled(required, kind) for kind in (*own, dict, list, Store)),
        ]

    def examine(self, callee: Callee) -> Coverage | None:
        if not callee.works:  # a cache is tested once the rest is right
            return None
        probe = _usual(callee)
        has_cache = callee.claimed(self) or callee.declared.mentions(self.suggested_by)
        tried = []
        for uses in _ways(callee) if has_cache else []:
            tried.append((uses, callee.attempt(probe.adding(CACHED), uses)))
            if tried[-1][1].right:
                return _coverage(callee, uses, probe)
        if tried and (intended := _intended(callee, tried)):
            return _coverage(callee, intended[0], probe)
        if named := [*_pasts(callee), *callee.uses(Switch)]:
            note = Message("its {name} was not tested: it took no cache that the judge knows")
            callee.warn(note.filled(name=named[0].name))
        _warn_of_state(callee)
        return None

    def allows(self, callee: Callee, problem: Problem) -> bool:
        count = sum(isinstance(feature, Stepped) for feature in problem.features)
        return count == 0 or (count == 1 and problem.is_self_attention)

    def law(self, callee: Callee) -> Law | None:
        probe, law = _usual(callee), Law(Message("a cache agrees with one whole call"))
        if not _pasts(callee):
            return None
        whole = callee.attempt(probe)
        tried = [callee.attempt(probe.adding(CACHED), uses) for uses in _ways(callee)]
        running = [one for one in tried if one.output is not None]
        if any(not differ(one, whole, -1) for one in running):
            return law
        intended = _intended(callee, list(zip(_ways(callee), tried)))
        runs = intended and callee.attempt(probe.adding(CACHED), intended[0]).output is not None
        breach = Message("its last row differs when the last tokens come one at a time")
        return law._replace(breach=breach) if runs else None


def _usual(callee: Callee) -> Problem:
    asked = callee.probe.adding(*callee.task.always)
    return asked if callee.is_blind or callee.attempt(asked).right else callee.probe


def _pasts(callee: Callee) -> list[Parameter]:
    return [p for p, use in callee.uses(Part).items() if isinstance(use, (Returned, Filled))]


def _ways(callee: Callee) -> Iterator[Uses]:
    """Each way to call it in steps. The parameters for K and V, or cos and sin, go together."""
    pasts, cache, options = _pasts(callee), Cache(), []
    together = zip(*(cache.uses(parameter, callee.declared) for parameter in pasts))
    styles = [dict(zip(pasts, ways)) for ways in together] or [{}]
    by_kind: dict[type, dict[Parameter, list[Use]]] = {}
    for p, use in callee.uses().items():
        ways = list(use.in_steps())
        if p.is_named(POSITIONS_NAME) and p in callee.claimed(cache):
            ways = [use] if p.required else [*cache.uses(p, callee.declared), Part(False)]
        by_kind.setdefault(type(use), {})[p] = ways
    for alike in by_kind.values():
        options.append([dict(zip(alike, ways)) for ways in zip(*alike.values())])
    for *others, style in islice(product(*options, styles), MOST_WAYS):
        yield {p: use for some in (*others, style) for p, use in some.items()}


def _intended(callee: Callee, tried: list[tuple[Uses, Attempt]]) -> list[Uses]:
    """The ways in which it keeps something between calls, though wrongly. Likeliest first."""
    probe, pasts = _usual(callee), _pasts(callee)
    bare = callee.attempt(probe.adding(CACHED), {p: Unused(p.required) for p in pasts})
    first_call = callee.attempt(probe.but(X=probe.X[:1]).adding(CACHED))
    if bare.refused or first_call.output is None:  # it may need to be set up in some other way
        return []
    unknown = [p for p, use in callee.uses().items() if use is DEFAULT and p.site is Site.CALL]
    if any(type(p.default) is int and p.default == 0 for p in unknown):  # it may be a position
        return []
    if not pasts:
        alone = callee.attempt(bare.problem.without(Stepped).but(X=bare.problem.X[-1:]))
        if bare.output is None or alone.output is None:
            return [tried[0][0]] if callee.claimed(Cache()) else []
        return [] if np.allclose(bare.output[-1], alone.output, atol=1e-4) else [tried[0][0]]
    found = []
    for uses, attempt in tried:
        ways = [uses[parameter] for parameter in pasts]
        if isinstance(ways[0], Filled):
            is_meant = ways[0].kind is not Store and differ(attempt, bare)
        else:
            is_meant = bare.output is not None and _is_cache(ways, bare.result[0])
        if is_meant and not attempt.refused:
            found.append((attempt.output is None, uses))
    return [uses for _, uses in sorted(found, key=lambda pair: pair[0])]


def _is_cache(ways: list[Use], result: Any) -> bool:
    """Whether these take two things from a result, besides its output."""
    taken = [way.carried(result, None, None) for way in ways]
    if len(taken) == 1:
        return isinstance(taken[0], (tuple, list, dict)) and len(taken[0]) == 2
    return all(hasattr(one, "shape") and one is not result[0] for one in taken)


def _coverage(callee: Callee, uses: Uses, probe: Problem) -> Coverage:
    callee.adopt(uses)
    pasts, features = _pasts(callee), [CACHED, FROM_EMPTY]
    if pasts or callee.can_reset or callee.attempt(probe.adding(SECOND)).right:
        features.append(SECOND)  # or else each sequence needs a layer of its own
    by_ones, by_twos = (callee.attempt(probe.adding(one)) for one in (CACHED, IN_TWOS))
    if by_ones.right and not by_twos.right:
        callee.warn(Message("with a cache, it is right for one new token at a time, not two"))
    if not pasts:
        from_start = Message("kept inside, from a starting position")
        detail = from_start if callee.uses(Start) else Message("kept inside")
    elif isinstance(uses[pasts[0]], Filled):
        detail = Message("an object that it fills")
    else:
        detail = Message("returned, and passed back")
    varied = [p.name for p, use in callee.uses(Part).items() if type(use) is not Part]
    return Coverage(
        features, detail, varied, [Message("a cache ({how})", how=detail)], desirable=[IN_TWOS]
    )


def _warn_of_state(callee: Callee) -> None:
    """Without a cache, a layer should keep nothing from one call to the next, such as a mask."""
    if not callee.owns_weights or callee.declared.mentions(Cache.suggested_by):
        return
    masks = tuple(use.feature for use in callee.uses(mask.Mask).values())
    if not callee.attempt(callee.probe.adding(Repeated("repeated", "", 1, masks))).right:
        callee.warn(Message("a second call on the same layer depends on the first"))


def _is_stepped(p: Problem) -> bool:
    return p.has(Stepped)


def _with_later_rows(p: Problem, sees: Any) -> Array | None:
    """What a query sees, if after the first call that is the keys `sees(span)`."""
    visible = p.visible()
    for call in p.calls():
        if call.span.start and visible is not None:
            kept = np.zeros(p.T, dtype=np.bool_)
            kept[sees(call.span)] = True
            visible[call.span] &= kept
    return visible


scores = Section(MISTAKES, "scores")
OFFSET = Message("let a new token see all the keys so far: shift the triangle by their number")
JOIN = Message("put the earlier keys and values before the new ones")


@scores.instead_of("visible", "a triangle that starts at the first key", OFFSET, when=_is_stepped)
def triangle_top_left(p: Problem) -> Array | None:
    return _with_later_rows(p, lambda _: 0)


@scores.instead_of("visible", "a cache that is not used", JOIN, when=_is_stepped)
def cache_not_used(p: Problem) -> Array | None:
    return _with_later_rows(p, lambda span: span)


@scores.instead_of("visible", "a cache that lacks the new token", JOIN, when=_is_stepped)
def new_token_not_seen(p: Problem) -> Array | None:
    return _with_later_rows(p, lambda span: slice(span.start))
