"""Trying the candidates until one gives attention."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from time import thread_time
from typing import NamedTuple

import numpy as np

from ..attention.problem import Feature
from ..attention.recipes import ONE_TOKEN, ORDINARY
from ..calling.convention import Convention
from ..calling.form import Sizes
from ..calling.layouts import SINGLE, WeightLayout
from ..calling.wiring import HEAD_BY_HEAD
from ..messages import Message
from ..source.names import Role
from ..variants import VARIANTS, batch, cache, cross, mask
from ..variants.parameters import Fixed
from ..variants.variant import Variant
from .candidates import conventions, own_sizes
from .crashes import no_call_avoids
from .declining import Step, declined
from .likeliest import Progress, likeliest
from .prober import Prober, Tried
from .signature import Signature

MOST_ATTEMPTS = 1500  # about what fits in the time below, so that a quick machine finds no more
MOST_SECONDS = 6.0  # of the processor's time, so that the search is never the cause of a TLE
SAME_ERRORS = 3  # from other suppliers of a parameter, which then is not to blame
ENOUGH_RUNNING = 6  # suppliers, of a variant that will try them all itself


class Found(NamedTuple):
    tried: Tried
    built_in: tuple[Feature, ...] | None  # None if it does not give attention, with any features


def search(prober: Prober, signature: Signature) -> Found:
    """The first attempt that gives attention, or else the likeliest."""
    failed: list[Tried] = []
    deadline = inf if prober.target.is_live else thread_time() + MOST_SECONDS
    for tried in _attempts(prober, signature):
        if _ignores_its_heads(prober, tried):
            continue
        built_in = prober.built_in(tried)
        is_right = built_in is not None and not _has_traded_q_and_k(prober, tried)
        if is_right and not _passed_by_luck(prober, tried.convention, failed):
            return Found(tried, built_in)
        if tried.ran_away and tried.convention == prober.last_try:
            return Found(tried, None)
        failed.append(tried)
        if len(failed) >= MOST_ATTEMPTS or thread_time() > deadline:
            if all(attempt.output is None and not attempt.ran_away for attempt in failed):
                _decline_unless_at_fault(prober, signature, max(failed, key=Progress.of))
            break
    return Found(likeliest(prober, failed), None)


def _decline_unless_at_fault(prober: Prober, signature: Signature, furthest: Tried) -> None:
    crash = furthest.crash
    if not (crash and no_call_avoids(crash, prober.target, signature)):
        reason = Message("it has too many ways to be called, and none that was tried ran")
        raise declined(prober.target, reason, Step.BUILD) from crash.error if crash else None


def has_unknown_weights(prober: Prober, signature: Signature) -> bool:
    """Whether it owns weights that fit no wiring at any sizes, and not by a slip in one layer."""
    every = own_sizes(prober.target) if prober.target.origin.is_built else [None]
    found = (conventions(prober, signature, sizes) for sizes in every)
    return all(way.has_unset_weights and not way.misfit for some in found for way, *_ in some)


def _attempts(prober: Prober, signature: Signature) -> Iterator[Tried]:
    if not prober.target.origin.is_built:
        yield from _attempts_at(prober, signature, None)
        return
    for sizes in own_sizes(prober.target):
        yield from _attempts_at(prober, signature, sizes)


def _attempts_at(prober: Prober, signature: Signature, sizes: Sizes | None) -> Iterator[Tried]:
    """Each convention with the layers as they are named, and then with other wirings.

    Those whose weights the judge cannot set come last, since they can confirm nothing.
    """
    outputs: set[object] = set()
    rewired: list[Convention] = []
    unset: list[Convention] = []
    for first, *others in conventions(prober, signature, sizes):
        if first.has_unset_weights:
            unset.append(first)
            continue
        for tried in with_other_suppliers(prober, first, signature):
            yield tried
            # Other wirings mend no crash or wrong shape, and need not be tried twice on one output.
            if tried.output is None or (tried.problem.h, tried.output.tobytes()) in outputs:
                continue
            outputs.add((tried.problem.h, tried.output.tobytes()))
            for other in _possible(prober, tried.convention, others):
                other = replace(other, supplies=tried.convention.supplies)
                if other.wiring == replace(first.wiring, order=HEAD_BY_HEAD):  # it is common
                    yield prober.attempt(other)
                else:
                    rewired.append(other)
    yield from map(prober.attempt, rewired)
    for convention in unset:
        yield from with_other_suppliers(prober, convention, signature)


def _possible(prober: Prober, first: Convention, others: list[Convention]) -> list[Convention]:
    """The other wirings that may be right. On one token, only the layers for V and O count."""

    def for_one_token(way: Convention) -> object:
        flipped = {*way.wiring.flipped} & {"V", "O"}
        return flipped, [re.sub("[QK]", "_", parts) for parts in way.wiring.parts]

    if not (others and prober.attempt(first, ONE_TOKEN).right):
        return others
    return [other for other in others if for_one_token(other) == for_one_token(first)]


def with_other_suppliers(
    prober: Prober, convention: Convention, signature: Signature
) -> Iterator[Tried]:
    """The attempt and, if it gives no output, others with the variants' other suppliers."""
    first = prober.attempt(convention)
    yield first
    if first.output is None and not first.ran_away:
        # Those that shape its layers have been combined already.
        variants = [variant for variant in VARIANTS if not variant.shapes_layers]
        yield from _varying_each(prober, first, variants, signature)


def _varying_each(
    prober: Prober, first: Tried, variants: list[Variant], signature: Signature
) -> Iterator[Tried]:
    """One variant at a time. Where that leads to a later refusal, the others may lift it."""
    for variant in variants:
        furthest = first
        for tried in _varying(prober, first, variant, signature):
            yield tried
            furthest = max(furthest, tried, key=Progress.of)
        if furthest is not first and _may_need_more(furthest):
            others = [other for other in variants if other is not variant]
            yield from _varying_each(prober, furthest, others, signature)


def _varying(
    prober: Prober, first: Tried, variant: Variant, signature: Signature
) -> Iterator[Tried]:
    others = {
        parameter: choices.supplies[1:]
        for parameter, choices in signature.items()
        if choices.variant is variant and len(choices.supplies) > 1
        if _may_need_more(first) or not isinstance(choices.first, mask.Unmasked)
    }
    is_same_error, running = True, 0
    for count, supplies in enumerate(zip(*others.values()), 1):
        changed = {**first.convention.supplies, **dict(zip(others, supplies))}
        tried = prober.attempt(replace(first.convention, supplies=changed))
        is_same_error = is_same_error and _error_of(tried) == _error_of(first)
        if is_same_error and count == SAME_ERRORS:
            return
        yield tried
        running += tried.output is not None
        if variant.comes_first and running == ENOUGH_RUNNING:
            return


def _may_need_more(tried: Tried) -> bool:
    """Whether it refuses, or has needed positions whose default is None. So may its mask be."""
    given = tried.convention.supplies.items()
    needed = (isinstance(s, cache.Positions) and s.required and not p.required for p, s in given)
    return tried.refused or (tried.output is None and any(needed))


def _error_of(tried: Tried) -> object:
    return tried.error_text, tried.crash and tried.crash.place


def _ignores_its_heads(prober: Prober, tried: Tried) -> bool:
    """Whether it is told their number, but only seems to split since it was given them apart."""
    convention = tried.convention
    counts = convention.parameters_for(Role.HEADS)
    if not counts or tried.output is None:
        return False
    if convention.weights.is_by_head:  # `reshape(h, T, d_k)` then does nothing
        return prober.attempt(replace(convention, weights=WeightLayout())).output is not None
    if "h" not in convention.layout:
        return False
    with_one = convention.supplying(dict.fromkeys(counts, Fixed(1)))
    output = prober.attempt(with_one).output
    return output is not None and np.array_equal(output, tried.output)


def _has_traded_q_and_k(prober: Prober, tried: Tried) -> bool:
    """Whether its layer for Q plays K, as with K Qᵀ. Keys from another sequence show that up."""
    convention = tried.convention
    roles = zip(convention.wiring.layers, convention.wiring.parts)
    if ("Q", "K") not in ((layer.named_parts, parts) for layer, parts in roles):
        return False
    other = prober.attempt(convention, tried.problem.adding(cross.OTHER_KEYS))
    return other.differs_from(tried) and prober.built_in(other, other.problem) is None


def _passed_by_luck(prober: Prober, convention: Convention, failed: list[Tried]) -> bool:
    """Whether it takes a batch of one by chance, and is meant for other weights or no batch."""

    def takes_a_batch(way: Convention) -> bool:
        return prober.attempt(way, ORDINARY.adding(batch.LAST)).output is not None

    if "B" not in convention.layout or takes_a_batch(convention):
        return False
    alike = (tried.convention for tried in failed if tried.convention.layout == convention.layout)
    if any(way.weights != convention.weights and takes_a_batch(way) for way in alike):
        return True
    if batch.Batches.name in prober.target.task.required:
        return False
    return prober.built_in(prober.attempt(replace(convention, layout=SINGLE))) is not None
