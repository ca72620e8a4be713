"""A backward pass that is written by hand. Each gradient that it gives must be right.

Names say whose gradient an array is. Where it has none, its numbers say, and for wrong numbers its
place in the order of the inputs and the weights.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..attention import forward
from ..attention.backward import WHOLES, Backward, backward_of, gradients
from ..attention.problem import Array, Problem
from ..messages import Joined, Message
from . import batch
from .variant import ROUNDING, Callee, Coverage, Variant

BACKWARD = Backward("backward", Message("forwards and then backwards"))
Pairs = dict[str, str]  # for the place of an array, the key of its owner


class Owner(NamedTuple):
    """Tokens or a weight, which may have a gradient."""

    own_name: str  # empty for tokens that are no input of the submission's
    entries: Array  # in its layout: the number of each entry among all gradients', or 0
    is_tokens: bool = False

    def fits(self, array: Array) -> bool:
        return array.squeeze().shape == self.entries.squeeze().shape


@dataclass(frozen=True)
class Passed:
    """What one backward pass gave."""

    returned: dict[str, Array]
    on_the_object: dict[str, Array]
    unchanged: set[str]  # the places on the object that it left as they were
    owners: dict[str, Owner]
    named: Pairs
    entries: dict[str, Array]  # the numbers of each gradient's entries

    @property
    def arrays(self) -> dict[str, Array]:
        return {**self.on_the_object, **self.returned}

    @property
    def inputs(self) -> list[str]:
        return [key for key, owner in self.owners.items() if owner.is_tokens and owner.own_name]

    def paired(self, settled: Pairs) -> Pairs:
        """The owner of each array: as settled, as named, or the next left. A later one counts."""
        pairs = {**self.named, **settled}
        pairs = {p: key for p, key in pairs.items() if p in self.arrays and key in self.owners}
        pairs = dict(sorted(pairs.items(), key=lambda pair: pair[0] not in self.unchanged))
        for place, array in self.returned.items():
            if place not in pairs and (key := self._next_owner(place, array, set(pairs.values()))):
                pairs[place] = key
        return pairs

    def _next_owner(self, place: str, array: Array, taken: set[str]) -> str:
        if not place.replace(".", "").isdigit():  # its name is that of something else
            return ""
        has_tokens = any(whole <= taken for whole in WHOLES)
        left = [
            key
            for key, owner in self.owners.items()
            if owner.own_name and key not in taken and not (owner.is_tokens and has_tokens)
        ]
        fitting = [key for key in left if self.owners[key].fits(array)]
        return next(iter(fitting or [key for key in left if key in self.inputs]), "")

    def whole_gradients(self, pairs: Pairs) -> tuple[str, ...]:
        """The names of those of which these pairs give every entry."""
        given = [
            self.owners[key].entries.ravel() for p, key in pairs.items() if p not in self.unchanged
        ]
        every = np.concatenate([[0], *given])
        return tuple(name for name, own in self.entries.items() if np.isin(own, every).all())


class HandWrittenBackward(Variant):
    name = "backward"
    features = (BACKWARD,)
    trait = Message("in the backward pass")
    reason = Message(
        "Why: each step is undone in turn. dV = Pᵀ dH and dP = dH Vᵀ; the softmax gives "
        "dS = P * (dP - rowsum(dP * P)); then dQ = dS K / √d_k and dK = dSᵀ Q / √d_k."
    )

    def examine(self, callee: Callee) -> Coverage | None:
        is_alone = any(isinstance(feature, Backward) for feature in callee.always)
        if not (callee.traits.has_backward and (callee.works or is_alone)):
            return None
        if callee.traits.has_unset_weights:
            return None
        feature = settled(callee)
        if isinstance(feature, Message):
            if self.name not in callee.task.required:
                callee.cannot_test(self.name, feature)
                return None
            feature = replace(BACKWARD, gives=callee.input_gradients)
        if is_alone:
            callee.assume(Backward, feature)
        names = Joined(f"d{name}" for name in feature.gives)
        means = [Message("the weights' gradients as means")] if feature.averages else []
        return Coverage([feature], names, facts=means)

    def allows(self, callee: Callee, problem: Problem) -> bool:
        feature = backward_of(problem)
        if not feature:
            return True
        if problem.calls() or ("X" in feature.gives and not problem.is_self_attention):
            return False
        steps = forward.steps_for(problem)._replace(turn=forward.turn, turn_back=forward.turn)
        return steps == forward.Steps()  # no other step has a derivative here


def probe(callee: Callee, feature: Backward = BACKWARD) -> Problem:
    in_batch = [batch.LAST] if "B" in callee.layout else []
    return callee.probe.adding(*callee.task.always, *in_batch, feature)


def settled(callee: Callee) -> Backward | Message:
    """The feature with the gradients that it gives, or why there are none to judge."""
    attempt = callee.attempt(probe(callee))
    if attempt.refused or attempt.ran_away:
        return Message("it did not run ({error})", error=attempt.error_text[:120])
    if attempt.crash and (unknown := callee.traits.unknown_to_backward):
        return Message("the judge cannot tell what to pass as {names}", names=Joined(unknown))
    if not isinstance(given := attempt.result, Passed):
        return replace(BACKWARD, gives=callee.input_gradients)
    means = ["", "B", "BT"] if "B" in callee.layout else ["", "T"]
    matches = {mean: _by_numbers(given, attempt.problem, mean) for mean in means}
    averages = max(means, key=lambda mean: len(matches[mean]))
    pairs = given.paired({**_lone_total(given), **matches[averages]})
    if not (gives := given.whole_gradients(pairs)):
        return Message("it gave no gradient that the judge could find")
    unnamed = tuple(pair for pair in pairs.items() if pair not in given.named.items())
    return replace(BACKWARD, gives=gives, pairs=unnamed, averages=averages)


def _by_numbers(given: Passed, problem: Problem, averages: str) -> Pairs:
    """The arrays that hold an owner's right gradient. One that is named must hold its own."""
    right = gradients(problem.without(Backward).adding(replace(BACKWARD, averages=averages)))
    numbers = np.concatenate([[np.nan], *(right[name].ravel() for name in given.entries)])

    def holds(array: Array, owner: Owner) -> bool:
        wanted = numbers[owner.entries.ravel()]
        is_own = ~np.isnan(wanted)
        close = 10 * ROUNDING * (1 + np.abs(wanted[is_own]).max())
        return owner.fits(array) and np.allclose(array.ravel()[is_own], wanted[is_own], atol=close)

    pairs: Pairs = {}
    places = [place for place in (*given.named, *given.returned) if place not in given.unchanged]
    for place in dict.fromkeys(places):
        keys = [given.named[place]] if place in given.named else list(given.owners)
        free = (key for key in keys if key not in pairs.values())
        if key := next((key for key in free if holds(given.arrays[place], given.owners[key])), ""):
            pairs[place] = key
    found = set(pairs.values())
    sound = {*given.inputs, *(key for whole in WHOLES if whole <= found for key in whole)}
    return {p: key for p, key in pairs.items() if key in sound or not given.owners[key].is_tokens}


def _lone_total(given: Passed) -> Pairs:
    """One gradient for several inputs, which are the same tokens, can only be their total."""
    total = given.owners.get("X")
    places = [place for place, array in given.returned.items() if total and total.fits(array)]
    return {places[0]: "X"} if len(places) == 1 and places[0] not in given.named else {}


def unusual_order(callee: Callee) -> list[str]:
    """The gradients of its inputs as it returns them unnamed, unless that is their own order."""
    covered = callee.coverage.get(HandWrittenBackward.name)
    feature = covered.features[0] if covered else None
    if not isinstance(feature, Backward):
        return []
    own = callee.input_gradients
    order = [key for _, key in sorted(feature.pairs) if key in own]
    return [f"d{key}" for key in order] if order != [key for key in own if key in order] else []
