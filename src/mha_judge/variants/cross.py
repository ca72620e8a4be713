"""Keys and values from other sequences than the queries, which may be longer or shorter."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from ..attention.forward import QKV
from ..attention.mistakes import Mistake, Section
from ..attention.problem import Array, Feature, Problem
from ..messages import Message
from . import cache, tiles
from .variant import Callee, Coverage, Variant

SELF_ATTENTION = re.compile("self.?at+|mhsa", re.I)


@dataclass(frozen=True)
class Cross(Feature):
    extra_keys: int = 0
    has_own_values: bool = False

    def sources(self, problem: Problem) -> tuple[Array, Array]:
        shape = 2, max(problem.T + self.extra_keys, 1), problem.d_model
        random = np.random.RandomState(problem.neighbour)
        keys, values = (4 * random.random_sample(shape) - 2).round(3)
        return keys, values if self.has_own_values else keys


OTHER_KEYS = Cross("other_keys", Message("with keys and values from another sequence"))
OTHER_VALUES = Cross(
    "other_values",
    Message("with queries, keys and values from three sequences"),
    has_own_values=True,
)
MORE_KEYS = Cross("more_keys", Message("with more keys than queries"), extra_keys=2)
FEWER_KEYS = Cross("fewer_keys", Message("with fewer keys than queries"), extra_keys=-1)
MISTAKES: list[Mistake] = []


class CrossAttention(Variant):
    name = "cross"
    features = (OTHER_KEYS, OTHER_VALUES, MORE_KEYS, FEWER_KEYS)
    mistakes = MISTAKES
    one_at_a_time = True
    trait = Message("when the keys come from another sequence")
    reason = Message(
        "Why: queries may come from one sequence, and keys and values from another, of any length."
    )

    def examine(self, callee: Callee) -> Coverage | None:
        if callee.token_inputs == 1 or callee.has_positions:
            return None
        if not callee.is_projected and callee.attempt(callee.probe.adding(OTHER_KEYS)).refused:
            callee.warn(Message("it refuses keys from another sequence, so none were tested"))
            return None
        # Given Q, K and V, it has three different inputs in every problem.
        features = [] if callee.is_projected else list(self.features[: callee.token_inputs - 1])
        if not _takes_other_lengths(callee):
            return Coverage(features, Message("keys from another sequence of the same length"))
        return Coverage(
            [*features, MORE_KEYS, FEWER_KEYS], Message("more and fewer keys than queries")
        )


def _takes_other_lengths(callee: Callee) -> bool:
    if callee.is_told_length or callee.task.always or callee.probe.features:
        return False
    if callee.uses(tiles.Block):  # it is mostly written for one sequence
        problems = [callee.probe.adding(one, tiles.RAGGED) for one in (MORE_KEYS, FEWER_KEYS)]
        takes_them = all(callee.attempt(problem).right for problem in problems)
        if not takes_them and callee.attempt(callee.probe.adding(tiles.RAGGED)).right:
            callee.warn(Message("its blocks are right only for as many keys as queries"))
        return takes_them
    tried = callee.attempt(callee.probe.adding(MORE_KEYS))
    is_titled = any(map(SELF_ATTENTION.search, callee.titles))
    is_for_itself = tried.refused or is_titled or callee.uses(cache.Part)
    if callee.works and tried.crash and is_for_itself:
        callee.warn(Message("it crashes on more keys than queries, which self-attention never has"))
        return False
    return True


def _made_from(p: Problem, keys: int, values: int) -> QKV:
    """0 stands for the query input, 1 for the key input and 2 for the value input."""
    X = p.tokens()
    return X[0] @ p.W_Q + p.b_Q, X[keys] @ p.W_K + p.b_K, X[values] @ p.W_V + p.b_V


def _has_keys(p: Problem) -> bool:
    return OTHER_KEYS in p.features


def _has_values(p: Problem) -> bool:
    return OTHER_VALUES in p.features


projection = Section(MISTAKES, "projection")
OWN = Message("make each of Q, K and V from its own input")


@projection.instead_of("project", "taking V from the key input", OWN, when=_has_values)
def values_from_keys(p: Problem) -> QKV:
    return _made_from(p, keys=1, values=1)


@projection.instead_of("project", "taking K from the query input", OWN, when=_has_keys)
def keys_from_queries(p: Problem) -> QKV:
    return _made_from(p, keys=0, values=2)


@projection.instead_of("project", "taking V from the query input", OWN, when=_has_keys)
def values_from_queries(p: Problem) -> QKV:
    return _made_from(p, keys=1, values=0)


@projection.instead_of("project", "taking K and V from the query input", OWN, when=_has_keys)
def all_from_queries(p: Problem) -> QKV:
    return _made_from(p, keys=0, values=0)
