"""A check, and what it found, as they cross from the worker to the judge."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from ..attention.forward import Stage
from ..attention.problem import Feature
from ..cases.case import FORM_GROUP
from ..messages import Text
from ..source.text import Excerpt

# A fault fails, a limit is named, and an unknown is listed as untested.
Counts = Literal["held", "fault", "limit", "unknown"]


class Property(NamedTuple):
    name: str  # of its case, or of its limit
    about: Text = ""  # completes "It checks that ..."
    feature: str = ""  # the report counts it towards this one
    is_limit: bool = False  # it finds no fault, unless --require names it
    features: tuple[Feature, ...] = ()  # of the call that it holds against a plain one

    @property
    def case(self) -> str:
        return f"{FORM_GROUP}/{self.name}"


class Found(NamedTuple):
    counts: Counts
    sentence: Text = ""  # what was seen
    stage: Stage = "unknown"
    cause: Text = ""  # of a fault, or what to do about it
    excerpt: Excerpt | None = None
    crashes: bool = False
    varied: Sequence[str] = ()  # parameters that it has tested

    def as_fault(self) -> Found:
        return self._replace(counts="fault")


def held(detail: Text = "", varied: Sequence[str] = ()) -> Found:
    return Found("held", detail, varied=varied)


def fault(
    seen: Text, stage: Stage, cause: Text = "", at: Excerpt | None = None, crashes: bool = False
) -> Found:
    return Found("fault", seen, stage, cause, at, crashes)


def limit(seen: Text) -> Found:
    return Found("limit", seen)


def unknown(reason: Text) -> Found:
    return Found("unknown", reason)


def worst(found: Iterable[Found | None]) -> Found | None:
    """The first fault, or else the first of any kind."""
    return max(filter(None, found), key=lambda each: each.counts == "fault", default=None)
