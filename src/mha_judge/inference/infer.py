"""Working out how to call a submission. Its names propose a way, and its behaviour confirms it.

1. Its declared names suggest a few supplies for each parameter (signature.py). With each library,
   each layout and each wiring of its own layers, these make a convention (candidates.py).
2. Each convention is tried on one small problem (search.py). The first that gives attention is
   confirmed, whether plain or causal. The variants that code may have built in, such as a rotation,
   then measure it.
3. If it is still not attention, the likeliest is kept (likeliest.py), but only if there is no
   doubt that the call was understood (doubts/).
4. Each other variant then examines the submission: it settles its own parameters, such as a mask's
   convention, and says what to test. Every pair of those features gets a case (combinations.py).
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..arrays import LISTS
from ..attention.backward import Backward, answer_to
from ..attention.recipes import random_problem
from ..calling.budget import RanAway
from ..calling.convention import Convention
from ..calling.layouts import BATCH_FIRST, BY_HEAD, BY_TOKEN, SEQUENCE_FIRST, SINGLE
from ..messages import Message
from ..source import names
from ..source.names import INPUTS, Role
from ..source.text import Declined
from ..variants import VARIANTS, backward, batch, causal, cross, rope, tiles
from ..variants.backward import BACKWARD
from ..variants.window import SlidingWindow
from .candidates import layouts
from .causality import is_always_causal
from .combinations import fair_combinations
from .declining import ANOTHER_KIND, Step, declined
from .doubts import refusal
from .doubts.failure import Failure
from .likeliest import Progress
from .precision import allow_for_its_tables, settle_precision
from .prober import LONG, Prober
from .search import search
from .signature import choices_for, guessed
from .subject import Subject
from .target import Target

NARROW = random_problem(17, 4, 2)  # more tokens than columns, even once a rotation has widened it


def infer(target: Target) -> tuple[Subject, Declined | None]:
    """The submission with its likeliest convention, and the reason if that is in doubt."""
    subject = _searched(target)
    allow_for_its_tables(subject)
    subject = _best_rotation(subject) if target.is_rotation else _with_built_in(subject)
    if not subject.works:
        best = subject.prober.attempt(subject.convention)
        return subject, refusal(Failure(subject.prober, best, subject.signature))
    subject.convention = _with_lengths(subject)
    subject.convention = _with_batch(subject)
    subject.convention = _suiting_other_keys(subject)
    if target.backward and not target.is_backward:
        subject.convention = _suiting_backward(subject)
    settle_precision(subject)
    return subject, None


def examine(subject: Subject) -> None:
    """Settle whether it is causal, what its other features are, and which go together."""
    if subject.task.may_be_causal and is_always_causal(subject):
        subject.task = subject.task._replace(always=(causal.ALWAYS,))
    for variant in VARIANTS:
        is_windowed = isinstance(variant, SlidingWindow) and subject.convention.wiring.draws
        if is_windowed or not variant.comes_first:
            subject.examine(variant)
        if isinstance(variant, SlidingWindow):
            _decline_a_sparse_pattern(subject)
    subject.coverage = {
        v.name: subject.coverage[v.name] for v in VARIANTS if v.name in subject.coverage
    }
    subject.combinations = fair_combinations(subject)


def _decline_a_sparse_pattern(subject: Subject) -> None:
    """It may be meant to hide keys, and a sliding window is the one such pattern that is known."""
    if SlidingWindow.name in subject.coverage:
        return
    target = subject.target
    if kind := names.other_kind(target.declared.title, names.SPARSE):
        raise declined(target, ANOTHER_KIND.filled(kind=kind), Step.NONE)
    if tiles.may_be_block_diagonal(subject):
        reason = Message(
            "each query sees only the keys of its own block. If the blocks are tiles of plain "
            "attention, that is wrong: give --require tiles"
        )
        raise declined(target, reason, Step.NONE)


def _searched(target: Target) -> Subject:
    if kind := names.other_kind(target.declared.title):
        raise declined(target, ANOTHER_KIND.filled(kind=kind), Step.NONE)
    signature = choices_for(target)
    if not any(supply in INPUTS for choices in signature.values() for supply in choices.supplies):
        raise declined(target, Message("none of its parameters seems to take the tokens"))
    prober = Prober(target)
    found = search(prober, signature)
    if found.tried.ran_away:  # it got furthest, so it may only be slow
        prober = Prober(target, LONG, last_try=found.tried.convention)
        found = search(prober, signature)
        if found.tried.ran_away:
            raise RanAway
    return Subject(prober, signature, found)


def _with_built_in(subject: Subject) -> Subject:
    for variant in VARIANTS:
        if variant.comes_first or (subject.target.is_backward and BACKWARD in variant.features):
            subject.examine(variant)
    return subject


def _best_rotation(found: Subject) -> Subject:
    """A rotation alone, in the layout in which it turns along the tokens.

    The search cannot tell that, since on its problem a rotation changes next to nothing.
    """
    other = found.in_layout(BY_TOKEN if found.layout == BY_HEAD else BY_HEAD)
    first = _with_built_in(found)
    if all(_turning(first)):
        return first
    with suppress(Declined):
        return max(first, _with_built_in(other), key=_turning)
    return first


def _turning(subject: Subject) -> tuple[bool, bool]:
    """Whether it is right with its rotation on; and whether that has any effect."""
    covered = subject.coverage.get(rope.RotaryPositions.name)
    tried = subject.attempt(subject.probe.adding(*(covered.features if covered else ())))
    unturned = replace(tried, output=answer_to(tried.problem.without(rope.Rope)))
    has_an_effect = tried.differs_from(unturned)
    return tried.right and has_an_effect, has_an_effect


def _with_lengths(subject: Subject) -> Convention:
    """The convention, where a guessed size that is really the greatest length is given that.

    The probe has fewer tokens than columns, so the width passes for one.
    """
    convention, narrow = subject.convention, NARROW.adding(*subject.probe.features)
    for parameter in guessed(subject.signature):
        if convention.supplies[parameter] is Role.WIDTH and not subject.attempt(narrow).right:
            other = replace(
                convention, supplies={**convention.supplies, parameter: Role.MAX_LENGTH}
            )
            if subject.prober.attempt(other, narrow).right:
                return other
    return convention


def batched_conventions(convention: Convention) -> list[Convention]:
    """The convention with each batch axis that it might also take, if it is for one sequence."""
    if convention.layout != SINGLE or convention.library is LISTS:
        return []
    batched = [name for name in layouts(convention) if name in (BATCH_FIRST, SEQUENCE_FIRST)]
    return [replace(convention, layout=name) for name in batched]


def _with_batch(subject: Subject) -> Convention:
    """The convention with a batch axis, if the code is also right with one or is meant to be."""
    convention, in_batch = subject.convention, subject.probe.adding(batch.LAST)
    tried = [subject.prober.attempt(other, in_batch) for other in batched_conventions(convention)]
    for attempt in tried:
        if attempt.right:
            return attempt.convention
    is_meant = convention.takes(Role.BATCH_SIZE) or batch.Batches.name in subject.task.required
    return tried[0].convention if is_meant and tried and tried[0].wrong else convention


def _suiting_other_keys(subject: Subject) -> Convention:
    """The convention, with a fused layer read in two ways if its code does so.

    In a model, one layer serves either its own sequence or another, so the two need not agree.
    """
    own, problem = subject.convention, subject.probe.adding(cross.OTHER_KEYS)
    if not (subject.traits.optional_keys and subject.attempt(problem).wrong):
        return own
    cut = replace(own, wiring=replace(own.wiring, is_cut=True))
    return cut if subject.prober.attempt(cut, problem).right else own


def _suiting_backward(subject: Subject) -> Convention:
    """The convention, or the same in another layout that its backward pass takes better.

    A forward pass often takes any leading axes, though its author had one layout in mind.
    """
    own, scored = subject.convention, []
    for layout in dict.fromkeys([own.layout, *layouts(own)]):
        subject.convention = replace(own, layout=layout, merges=own.merges and "h" in layout)
        if not subject.attempt(backward.probe(subject).without(Backward)).right:
            continue
        feature = backward.settled(subject)
        feature = feature if isinstance(feature, Backward) else BACKWARD
        attempt = subject.attempt(backward.probe(subject, feature))
        if attempt.right:
            return subject.convention
        scored.append((Progress.of(attempt), subject.convention))
    # With wrong numbers in several layouts, the plainest is the likeliest.
    return max(reversed(scored), key=lambda pair: pair[0])[1] if scored else own
