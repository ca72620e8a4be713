"""Batches, other keys, and lengths that the cases do not have."""

from __future__ import annotations

from collections.abc import Iterator

from ..attention.recipes import random_problem
from ..calling.layouts import SEQUENCE_FIRST
from ..inference.infer import batched_conventions
from ..inference.subject import Subject
from ..messages import Message
from ..variants import batch, cache, cross, tiles
from .check import Counts, check

LONGEST_OUTGROWN = 1024  # tokens; a call past a longer table would cost too much memory


@check(Counts.AS_WARNING)
def right_on_a_batch_that_it_runs_on(subject: Subject) -> Iterator[Message]:
    batched = batched_conventions(subject.convention)
    in_batch = subject.probe.adding(batch.LAST)
    if subject.works and batched and subject.prober.attempt(batched[0], in_batch).wrong:
        yield Message(
            "it also runs on a batch, where it is wrong; it was judged on single sequences only"
        )


@check(Counts.AS_WARNING)
def batch_comes_first(subject: Subject) -> Iterator[Message]:
    is_declared = any(parameter.is_named("batchfirst") for parameter in subject.signature)
    if subject.works and subject.layout == SEQUENCE_FIRST and not is_declared:
        yield Message(
            "it attends along axis 0, so it is right for (T, B, d_model) and not (B, T, d_model)"
        )


@check(Counts.AS_WARNING)
def takes_other_keys(subject: Subject) -> Iterator[Message]:
    if cross.has_separate_keys(subject) and cross.CrossAttention.name not in subject.coverage:
        yield Message("it refuses keys from another sequence, so none were tested")


@check(Counts.AS_WARNING)
def takes_more_keys_than_queries(subject: Subject) -> Iterator[Message]:
    covered = subject.coverage.get(cross.CrossAttention.name)
    if (
        not covered
        or cross.MORE_KEYS in covered.features
        or not cross.may_take_other_lengths(subject)
    ):
        return
    if not subject.suppliers(tiles.Block):
        yield Message("it crashes on more keys than queries, which self-attention never has")
    elif subject.attempt(subject.probe.adding(tiles.RAGGED)).right:
        yield Message("its blocks are right only for as many keys as queries")


@check(Counts.AS_WARNING)
def takes_a_last_block_that_is_not_full(subject: Subject) -> Iterator[Message]:
    covered = subject.coverage.get(tiles.Tiles.name)
    if covered and tiles.RAGGED not in covered.features:
        yield Message("it refuses a sequence that its blocks do not divide")


@check(Counts.AS_WARNING)
def takes_several_tokens_after_a_cache(subject: Subject) -> Iterator[Message]:
    if cache.Cache.name not in subject.coverage:
        return
    probe = cache.usual_probe(subject)
    by_ones, by_twos = (subject.attempt(probe.adding(n)) for n in (cache.CACHED, cache.IN_TWOS))
    if by_ones.right and not by_twos.right:
        yield Message("with a cache, it is right for one new token at a time, not two")


@check(Counts.AS_WARNING)
def right_past_the_end_of_its_table(subject: Subject) -> Iterator[Message]:
    longest = subject.convention.form.longest
    if not (subject.works and longest) or longest > LONGEST_OUTGROWN or subject.has_positions:
        return
    if subject.attempt(random_problem(longest + 1, 6, 2).adding(*subject.probe.features)).wrong:
        warning = Message("it also runs on more than {longest} tokens, and is then wrong")
        yield warning.filled(longest=longest)
