"""A check, and what it found, as they cross from the worker to the judge."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ..attention.forward import Stage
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

    def as_fault(self) -> Found:
        return self._replace(counts="fault")
