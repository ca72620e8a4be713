"""Properties that no case tests. `check.py` has their interface, and each other file a topic."""

from __future__ import annotations

from ..inference.subject import Subject
from ..messages import Joined, Message, lines
from ..source.text import Declined, NotLoaded, Unlawful
from . import calls, declarations, laws, masks, sequences, training
from .check import CHECKS, Counts, NotApplicable

__all__ = ["calls", "declarations", "laws", "masks", "sequences", "training"]
SHOWN_OF_X = 400  # characters


def warnings_for(subject: Subject) -> list[Message]:
    """What the checks find in a submission that is to be judged on its numbers."""
    found: list[Message] = []
    for check in CHECKS:
        if check.counts is Counts.AS_WARNING:
            for warning in check.test(subject):
                if warning not in found:
                    found.append(warning)
    return found


def held_to_laws(subject: Subject, refusal: Declined) -> NotLoaded:
    """For one whose numbers cannot be judged: a broken law, or the refusal with those that held."""
    if not laws.prepare(subject):
        return refusal
    held = []
    for check in CHECKS:
        if check.counts is Counts.AS_WRONG and check.law:
            try:
                breach = next(check.test(subject), None)
            except NotApplicable:
                continue
            if breach:
                return _unlawful(subject, check.law, breach)
            held.append(check.law)
    summary = Message("Its numbers were not judged. These laws held: {laws}.")
    return Declined(lines(refusal.text, summary.filled(laws=Joined(held, Message("; ")))))


def _unlawful(subject: Subject, law: Message, breach: Message) -> Unlawful:
    verdict = Message(
        "{name} breaks a law of attention: {law}.\nWith {sizes}, {breach}.\nX = {X}",
        name=subject.target.name,
        X=str(subject.probe.X.round(3).tolist())[:SHOWN_OF_X],
    )
    return Unlawful(verdict.filled(law=law, sizes=subject.probe.dimensions, breach=breach))
