"""What the failures have in common. "It fails only when ..." is tested before it is said."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from math import ceil
from typing import NamedTuple

import numpy as np

from ...attention import forward
from ...attention.problem import BIASES, Problem
from ...attention.recipes import random_problem
from ...messages import Message, Text, term
from ...run.outcome import Verdict
from ...run.verdicts import Trial
from ...variants import VARIANTS
from .. import problems
from ..experiments import Experiments

CLAIMS = 3  # tested at most, since each costs some 16 calls
RELATIVES, FRESH, WITH_TRAIT = 8, 4, 4  # calls for each claim; the first two lack its trait
SEEDS, LARGEST_SEED = 3, 20_000  # failures whose relatives are made, and the numbers in their X
LARGE_SCORE, LARGE_ANSWER = 20, 100  # exp(-20) is lost beside 1 in float32, as is 1e-5 beside 100
TOO_LONG = 0  # the place of the trait "T > longest"


class Trait(NamedTuple):
    phrase: Text
    holds: object


def common_trait(experiments: Experiments, trials: Sequence[Trial]) -> Text:
    """A phrase such as "when T > 64", true of every failure and of few passes. Or nothing."""
    failing = sorted((t.problem for t in trials if t.verdict.is_wrong), key=lambda p: p.X.size)
    # The relatives of huge numbers would overflow.
    seeds = [p for p in failing[:SEEDS] if p.X.size <= LARGEST_SEED and np.abs(p.X).max() < 1e50]
    if not seeds:
        return ""
    claims = _Claims(experiments, failing)
    return claims.first_that_holds([t.problem for t in trials if t.verdict is Verdict.AC], seeds)


class _Claims:
    """A trait is known by its place in the list of `_traits`."""

    def __init__(self, experiments: Experiments, failing: list[Problem]) -> None:
        self.experiments, self.form, self.failing = experiments, experiments.form, failing
        self.longest = _longest_right(experiments, min(failing, key=lambda p: p.T))
        self.shared = set.intersection(*map(self._traits_of, failing))

    def first_that_holds(self, passing: list[Problem], seeds: list[Problem]) -> Text:
        if not (claims := self._likeliest(passing)):
            return ""
        families = zip(*(problems.relatives(seed, self.longest) for seed in seeds))
        relatives, fresh = self._pool(chain.from_iterable(families)), self._pool(problems.fresh())
        for trait in islice((claim for claim in claims if claim in self.shared), CLAIMS):
            if self._holds(trait, relatives, fresh):
                return _traits(seeds[0], self.longest, self.form.is_projected)[trait].phrase
        return ""

    def _traits_of(self, problem: Problem) -> set[int]:
        traits = _traits(problem, self.longest, self.form.is_projected)
        return {place for place, trait in enumerate(traits) if trait.holds}

    def _likeliest(self, passing: list[Problem]) -> list[int]:
        """The shared traits that few passing problems have, rarest first."""
        if self.longest:
            return [TOO_LONG]
        passes_with = Counter(trait for problem in passing for trait in self._traits_of(problem))
        rare = [
            trait for trait in sorted(self.shared) if passes_with[trait] <= 2 * len(self.failing)
        ]
        return sorted(rare, key=passes_with.__getitem__)

    def _pool(self, given: Iterable[Problem]) -> list[_Sample]:
        fitted = (self.form.fit(problem) for problem in given if self.form.takes(problem))
        return [_Sample(problem, self._traits_of(problem)) for problem in fitted]

    def _holds(self, trait: int, relatives: list[_Sample], fresh: list[_Sample]) -> bool:
        """Whether relatives and fresh problems pass without the trait, and one with it fails."""
        lost = _some([sample for sample in relatives if trait not in sample.traits], RELATIVES)
        without = _some([sample for sample in fresh if trait not in sample.traits], FRESH)
        having = _some(
            [sample for sample in (*relatives, *fresh) if trait in sample.traits], WITH_TRAIT
        )
        if not (lost and all(map(self._passes, [*lost, *without]))):
            return False
        return not all(map(self._passes, having))

    def _passes(self, sample: _Sample) -> bool:
        if not (passed := self.experiments.passes(sample.problem)):
            self.shared &= sample.traits  # this refutes other claims at no cost
        return passed


class _Sample(NamedTuple):
    problem: Problem
    traits: set[int]


def _some(items: list[_Sample], count: int) -> list[_Sample]:
    """At most `count` of them, evenly spread."""
    return items[:: ceil(len(items) / count) or 1]


def _traits(p: Problem, longest: int | None, is_projected: bool) -> list[Trait]:
    """Each trait and whether it holds, plainest first."""
    sample = forward.evaluate(p.but(X=p.X[: problems.SAMPLE_TOKENS]))
    is_given = not is_projected  # or it never sees X and the biases
    relations = {
        f"T > {longest}": longest and longest < p.T,
        "T = 1": p.T == 1,
        "h = 1": p.h == 1,
        "h > 1": p.h > 1,
        "h > 10": p.h > 10,
        "T = d_k": p.d_k == p.T,
        "d_k = 1": p.d_k == 1,
        "T = d_model": p.d_model == p.T,
        "T > d_model": p.d_model < p.T,
        "T ≠ d_model": p.d_model != p.T,
    }
    when, has_bias = Message("when {relation}"), Message("when {bias} is not 0")
    are_ints = [array.dtype.kind == "i" for array in p.arrays().values()]
    traits = [
        *((when.filled(relation=relation), holds) for relation, holds in relations.items()),
        *((v.trait, set(v.features) & set(p.features)) for v in VARIANTS if v.trait),
        (Message("when d_k is odd"), p.d_k % 2),
        (Message("on all-int input"), is_given and all(are_ints)),
        *(
            (has_bias.filled(bias=term(b)), is_given and getattr(p, b).any())
            for b in sorted(BIASES)
        ),
        (Message("with large scores"), np.abs(sample.scores).max() > LARGE_SCORE),
        (Message("when a token repeats"), len(np.unique(p.X.astype(float), axis=0)) < p.T),
        (Message("when X holds only ints"), is_given and are_ints[0]),
        (Message("when T = 1 or d_model = 1"), 1 in p.X.shape),
        (Message("when the answer has large entries"), np.abs(sample.O).max() > LARGE_ANSWER),
        (
            Message("when a whole row of scores is very negative"),
            sample.scores.max(axis=2).min() < -LARGE_SCORE,
        ),
    ]
    return [Trait(*trait) for trait in traits]


def _longest_right(experiments: Experiments, like: Problem) -> int | None:
    """The length after which ordinary inputs fail, by bisection. None if length is no cause."""
    h = min(like.h, 2)
    d_model = h * min(like.d_k, 2)

    def passes(T: int) -> bool:
        p = random_problem(T, d_model, h)
        # A large last token, of one sign or the other, has the best score: its block matters.
        with_large_last = (np.vstack([p.X[:-1], np.full(d_model, size)]) for size in (6.0, -6.0))
        return all(experiments.passes(p.but(X=X)) for X in with_large_last)

    right, wrong = 4, like.T
    if wrong <= right or passes(wrong) or not passes(right):
        return None
    while wrong - right > 1:
        # Odd lengths first: a bug in the last block hides at every multiple of the block size.
        middle = min((right + wrong) // 2 | 1, wrong - 1)
        if passes(middle):
            right = middle
        else:
            wrong = middle
    return right
