"""What can still be tested where the numbers cannot, as in latent attention.

A law compares two calls of the submission with each other, on the weights that it has. One that is
broken makes it wrong, whatever else it does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..attention.problem import Problem
from ..calling.convention import Origin
from ..calling.layouts import BATCH_FIRST, SEQUENCE_FIRST, SINGLE
from ..inference.signature import guessed
from ..inference.subject import Subject
from ..messages import Message
from ..variants import batch, cache, causal, mask
from .check import Counts, NotApplicable, check


def prepare(subject: Subject) -> bool:
    """Settle a layout for the laws. False if the judge is not sure enough of the call."""
    is_a_step = subject.target.origin is Origin.FUNCTION or subject.traits.is_projected
    if is_a_step or guessed(subject.signature) or not _settle_layout(subject):
        return False
    subject.probe = subject.fitted(subject.probe)
    return True


def _settle_layout(subject: Subject) -> bool:
    """Adopt the layout in which its sequences do not mix or, if they mix in both, the usual one."""
    running = []
    for layout in (BATCH_FIRST, SEQUENCE_FIRST):
        subject.convention = replace(subject.convention, layout=layout, merges=False)
        alone, last = (
            subject.attempt(subject.probe),
            subject.attempt(subject.probe.adding(batch.LAST)),
        )
        if alone.output is not None and last.output is not None:
            if not alone.differs_from(last):
                return True
            running.append(subject.convention)
    single = subject.prober.attempt(replace(subject.convention, layout=SINGLE), subject.probe)
    if len(running) < 2 or single.output is not None:  # it may be meant for one sequence
        return False
    subject.convention = running[0]
    return True


@check(Counts.AS_WRONG, Message("the sequences of a batch do not mix"))
def sequences_stay_apart(subject: Subject) -> Iterator[Message]:
    if subject.attempt(subject.probe).differs_from(
        subject.attempt(subject.probe.adding(batch.LAST))
    ):
        yield Message("its output alone differs from that in a batch")


@check(Counts.AS_WRONG, Message("a hidden token changes nothing"))
def hidden_token_changes_nothing(subject: Subject) -> Iterator[Message]:
    parameters = [p for p in subject.claimed(mask.Masks()) if p.is_named(mask.PLAIN_NAME)]
    if not parameters:
        raise NotApplicable
    problem, has_run = subject.probe.adding(mask.HOLES), False
    changed, other_rows = _with_token_negated(problem, 1), np.arange(problem.T) != 1
    for convention in mask.conventions(
        parameters[0], "B" in subject.layout, subject.task.mask_shape
    ):
        hiding = {parameters[0]: replace(convention, feature=mask.HOLES)}
        attempt = subject.attempt(problem, hiding)
        if attempt.output is not None:
            if not attempt.differs_from(subject.attempt(changed, hiding), other_rows):
                return
            has_run = True
    if not has_run:
        raise NotApplicable
    yield Message("with token 1 hidden by any kind of mask, other rows change if it is negated")


@check(Counts.AS_WRONG, Message("a later token changes nothing"))
def later_token_changes_nothing(subject: Subject) -> Iterator[Message]:
    if causal.ALWAYS not in subject.task.always:
        raise NotApplicable
    problem = subject.probe.adding(causal.ALWAYS)
    changed = subject.attempt(_with_token_negated(problem, problem.T - 1))
    if subject.attempt(problem).differs_from(changed, slice(-1)):
        yield Message("earlier rows change when its last token is negated")


@check(Counts.AS_WRONG, Message("a cache agrees with one whole call"))
def cache_agrees_with_a_whole_call(subject: Subject) -> Iterator[Message]:
    if not cache.cache_parameters(subject):
        raise NotApplicable
    probe = cache.usual_probe(subject)
    whole, in_steps = subject.attempt(probe), probe.adding(cache.CACHED)
    tried: cache.Tried = [
        (protocol, subject.attempt(in_steps, protocol)) for protocol in cache.protocols(subject)
    ]
    if any(steps.output is not None and not steps.differs_from(whole, -1) for _, steps in tried):
        return
    intended = cache.intended(subject, tried)
    if intended is None or subject.attempt(in_steps, intended).output is None:
        raise NotApplicable
    yield Message("its last row differs when the last tokens come one at a time")


def _with_token_negated(problem: Problem, token: int) -> Problem:
    return problem.but(X=problem.X * np.where(np.arange(problem.T) == token, -1, 1)[:, None])
