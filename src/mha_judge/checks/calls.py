"""Calls that should change nothing: a second one, a flag turned over, a default left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import NUMPY
from ..calling.layouts import BATCH_FIRST, SEQUENCE_FIRST
from ..inference.prober import Tried
from ..inference.subject import Subject
from ..messages import Message
from ..source import names
from ..source.names import Role
from ..variants import batch, cache, cross, mask
from ..variants.parameters import DEFAULT, Fixed, Parameter
from .check import Counts, check


@check(Counts.AS_WARNING)
def second_call_is_like_the_first(subject: Subject) -> Iterator[Message]:
    """Without a cache, a layer should keep nothing from one call to the next, such as a mask."""
    has_cache = cache.Cache.name in subject.coverage
    if has_cache or subject.declared.mentions(cache.Cache.suggested_by):
        return
    if subject.works and subject.traits.owns_weights:
        masks = tuple(given.feature for given in subject.suppliers(mask.Mask).values())
        again = cache.Repeated("repeated", "", batch_index=1, before=masks)
        if not subject.attempt(subject.probe.adding(again)).right:
            yield Message("a second call on the same layer depends on the first")


@check(Counts.AS_WARNING)
def leaves_its_arguments_alone(subject: Subject) -> Iterator[Message]:
    if not subject.works:
        return
    always = (*subject.task.always, *subject.always)
    for features in subject.combinations:
        if changed := _overwritten(
            subject, subject.attempt(subject.probe.adding(*always, *features))
        ):
            warning = Message("it changes its argument {name}, so a later call with that is wrong")
            yield warning.filled(name=changed[0])


def _overwritten(subject: Subject, tried: Tried) -> list[str]:
    """The masks and tables that it changed in place."""
    fresh = tried.convention.arguments(tried.problem) if tried.arguments else {}
    changed = []
    for parameter in subject.suppliers():
        before, after = fresh.get(parameter), tried.arguments.get(parameter)
        if before is None or after is None or not hasattr(before, "shape"):
            continue
        # Away from a call, a fresh tensor may have less precision.
        if before.shape != after.shape or not np.allclose(before, after, atol=1e-5):
            changed.append(parameter.name)
    return changed


@check(Counts.AS_WARNING)
def harmless_flag_changes_no_number(subject: Subject) -> Iterator[Message]:
    for flag, supplier in subject.suppliers().items():
        is_harmless = supplier is DEFAULT and flag.is_flag and flag.is_named(names.HARMLESS)
        if is_harmless and subject.works and _is_spoilt_by(subject, flag):
            warning = Message("its output is wrong with {name}={value}")
            yield warning.filled(name=flag.name, value=not flag.default)


def _is_spoilt_by(subject: Subject, flag: Parameter) -> bool:
    turned, probe = subject.convention.supplying({flag: Fixed(not flag.default)}), subject.probe
    if flag.is_named("batchfirst") and subject.layout in (BATCH_FIRST, SEQUENCE_FIRST):
        layout = SEQUENCE_FIRST if subject.layout == BATCH_FIRST else BATCH_FIRST
        return subject.prober.attempt(
            replace(turned, layout=layout), probe.adding(batch.LAST)
        ).wrong
    # The flag's branch may forget any feature.
    featured = [probe.adding(*covered.features[:1]) for covered in subject.coverage.values()]
    return any(
        subject.prober.attempt(turned, problem).wrong and subject.attempt(problem).right
        for problem in (probe, *featured)
    )


@check(Counts.AS_WARNING)
def values_default_to_the_keys(subject: Subject) -> Iterator[Message]:
    if not subject.works or subject.traits.is_projected or subject.has_positions:
        return
    problem = subject.probe.adding(cross.OTHER_KEYS)
    for values in subject.convention.parameters_for(Role.VALUES):
        if not values.required and subject.attempt(problem, {values: DEFAULT}).wrong:
            warning = Message("given keys but no {name}, it does not take the values from the keys")
            yield warning.filled(name=values.name)


@check(Counts.AS_WARNING)
def takes_an_array_of_ints(subject: Subject) -> Iterator[Message]:
    if not subject.works or subject.convention.library is not NUMPY:
        return
    problem = subject.fitted(subject.probe)
    problem = problem.but(X=np.rint(2 * problem.X))
    for tokens in subject.convention.parameters_for(Role.TOKENS):
        ints = subject.convention.arguments(problem)[tokens].astype(np.int64)
        if subject.attempt(problem, {tokens: Fixed(ints)}).wrong:
            yield Message("its output is wrong where {name} is an array of ints", name=tokens.name)
