"""A check is a plain function that yields a sentence for each thing that it finds amiss."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from ..inference.subject import Subject
from ..messages import Message

Test = Callable[[Subject], Iterator[Message]]


class Counts(Enum):
    """What it means for the verdict if a check finds something."""

    AS_WARNING = auto()  # nothing: the report shows the sentence
    AS_WRONG = auto()  # WA, even where the judge cannot tell what the numbers should be


class NotApplicable(Exception):
    """A law raises this if it could not be tested, so that it is not said to have held."""


class Check(NamedTuple):
    test: Test
    counts: Counts
    law: Message | None  # what it holds the submission to, in words


CHECKS: list[Check] = []


def check(counts: Counts, law: Message | None = None) -> Callable[[Test], Test]:
    """A decorator that adds the function to the checks."""

    def add(test: Test) -> Test:
        CHECKS.append(Check(test, counts, law))
        return test

    return add
