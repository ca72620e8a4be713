"""Whether a submission does what its names, and the user's flags, lead one to expect."""

from __future__ import annotations

from collections.abc import Iterator

from ..inference.subject import Subject
from ..messages import Message
from ..source import names
from ..source.entry import SIGNATURE
from ..variants import causal, mask, rope
from .check import Counts, check


@check(Counts.AS_WARNING)
def named_rotation_turns(subject: Subject) -> Iterator[Message]:
    is_named = subject.declared.mentions("(?<!p)rope|rotary")
    if is_named and subject.works and rope.RotaryPositions.name not in subject.coverage:
        yield Message("it names a rotation, but its answer does not depend on positions")


@check(Counts.AS_WARNING)
def named_heads_can_be_set(subject: Subject) -> Iterator[Message]:
    is_named = names.MULTI_HEAD.search(subject.target.name)
    if is_named and subject.works and "h" in subject.convention.lacks:
        yield Message("no parameter seems to set the number of heads, so only one was tested")


@check(Counts.AS_WARNING)
def stated_mask_has_a_parameter(subject: Subject) -> Iterator[Message]:
    if subject.task.mask_shape and not mask.mask_parameters(subject):
        yield Message("--mask-shape was given, but no parameter seems to take a mask")


@check(Counts.AS_WARNING)
def hides_the_future_without_a_mask(subject: Subject) -> Iterator[Message]:
    hides_it_itself = subject.probe.features or subject.suppliers(causal.Flag)
    if subject.task.always and mask.Masks.name in subject.coverage and not hides_it_itself:
        yield Message("--causal passes no mask; if the caller hides the future, leave the flag out")


@check(Counts.AS_WARNING)
def statements_arguments_are_in_its_class(subject: Subject) -> Iterator[Message]:
    if subject.convention.is_statements:
        warning = Message("the statement wants a class Solution, with the method {signature}")
        yield warning.filled(signature=SIGNATURE)
