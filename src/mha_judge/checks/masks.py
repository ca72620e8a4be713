"""A mask that is right in the cases, given in other ways than they give it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..attention.problem import BATCH, Problem
from ..attention.recipes import designed, random_problem
from ..inference.subject import Subject
from ..messages import Message
from ..variants import mask as variant
from ..variants.mask import HOLES, LENGTHS, PADDING, Mask
from ..variants.parameters import Parameter
from ..variants.variant import Attempt
from .check import Counts, check

FAR_APART = 900  # scores of plus and minus this: exp of their difference is 0


@check(Counts.AS_WARNING)
def padding_may_have_holes(subject: Subject) -> Iterator[Message]:
    for parameter, mask in _right_masks(subject):
        if mask.feature is PADDING and mask.meaning is not LENGTHS:
            holed = _attempt(subject, parameter, replace(mask, feature=HOLES))
            if not (holed.right or holed.refused):
                warning = Message(
                    "its {name} is right only where the hidden keys are the last ones"
                )
                yield warning.filled(name=parameter.name)


@check(Counts.AS_WARNING)
def hidden_score_may_be_high(subject: Subject) -> Iterator[Message]:
    """Code that hides after exp is right, until a hidden score makes the others underflow."""
    keys = [-FAR_APART] * 4 + [FAR_APART]
    problem = designed([1] * 5, keys, [1] * 5).adding(*subject.probe.features)
    for parameter, mask in _right_masks(subject):
        output = _attempt(subject, parameter, mask, problem).output
        if output is not None and np.isnan(output).any() and subject.attempt(problem).right:
            warning = Message("it gives NaN where its {name} hides a score far above the others")
            yield warning.filled(name=parameter.name)


@check(Counts.AS_WARNING)
def mask_is_not_on_the_heads_axis(subject: Subject) -> Iterator[Message]:
    for parameter, own in _unstated_masks(subject):
        masks = [own]
        for alike in _other_ranks(subject, parameter, own).values():
            masks += [mask for mask in alike if _attempt(subject, parameter, mask).right][:1]
        for mask in masks:
            problem = _as_many_heads_as_sequences(subject)
            if _attempt(subject, parameter, mask, problem).wrong and subject.attempt(problem).right:
                warning = Message(
                    "its {name} of shape {shape} is wrong for as many sequences as heads"
                )
                yield warning.filled(name=parameter.name, shape=mask.shape)


@check(Counts.AS_WARNING)
def right_in_each_shape_that_it_invites(subject: Subject) -> Iterator[Message]:
    """It invites a shape by a branch for it, or by taking a batch but no mask for each sequence."""
    for parameter, own in _unstated_masks(subject):
        usual_lines = _attempt(subject, parameter, own).lines
        lacks_batch = own.is_batched and "B" not in "".join(own.axes)
        for rank, masks in _other_ranks(subject, parameter, own).items():
            attempts = [_attempt(subject, parameter, mask) for mask in masks]
            if any(attempt.right or attempt.refused for attempt in attempts):
                continue
            first = _attempt(subject, parameter, masks[0], _as_many_heads_as_sequences(subject))
            is_invited = not first.lines <= usual_lines or (lacks_batch and rank == 3)
            if is_invited and first.output is not None:
                yield _wrong_in_a_shape(parameter, own, masks[0])


def _wrong_in_a_shape(parameter: Parameter, right: Mask, wrong: Mask) -> Message:
    warning = Message(
        "its {name} is right in the shape {right}, and wrong in the shape {wrong}; "
        "if your task has that shape, add --mask-shape {axes}"
    )
    axes = ",".join(wrong.axes)
    return warning.filled(name=parameter.name, right=right.shape, wrong=wrong.shape, axes=axes)


def _attempt(
    subject: Subject, parameter: Parameter, mask: Mask, problem: Problem | None = None
) -> Attempt:
    return subject.attempt((problem or subject.probe).adding(mask.feature), {parameter: mask})


def _as_many_heads_as_sequences(subject: Subject) -> Problem:
    """A problem on which a mask on the wrong axis raises no error."""
    return random_problem(5, 3 * BATCH, BATCH).adding(*subject.probe.features)


def _right_masks(subject: Subject) -> list[tuple[Parameter, Mask]]:
    if variant.Masks.name not in subject.coverage:
        return []
    masks = subject.suppliers(Mask).items()
    return [(p, mask) for p, mask in masks if _attempt(subject, p, mask).right]


def _unstated_masks(subject: Subject) -> list[tuple[Parameter, Mask]]:
    """The right masks whose shape the user has not stated."""
    return [(p, mask) for p, mask in _right_masks(subject) if not variant.stated_shape(subject, p)]


def _other_ranks(subject: Subject, parameter: Parameter, own: Mask) -> dict[int, list[Mask]]:
    """The conventions with its own meaning, by each other number of axes."""
    taken = [mask.feature for p, mask in subject.suppliers(Mask).items() if p != parameter]
    by_rank: dict[int, list[Mask]] = {}
    for mask in variant.candidates(subject, parameter, taken):
        if mask.meaning is own.meaning and mask.axes[-1] == "T" and len(mask.axes) != len(own.axes):
            by_rank.setdefault(len(mask.axes), []).append(mask)
    return dict(sorted(by_rank.items()))
