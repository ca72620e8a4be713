"""What a diagnosis can find."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..attention.forward import Stage
from ..attention.problem import Problem
from ..messages import Text
from ..source.text import Place


class Fix(NamedTuple):
    """`text` replaces the lines from `line` to `end_line`, which now hold `old`."""

    line: int
    end_line: int
    text: str
    old: str


class Excerpt(NamedTuple):
    place: Place
    code: str
    columns: Sequence[int]  # where the part at fault starts and ends


@dataclass(frozen=True)
class Finding:
    stage: Stage
    sentences: Sequence[Text]
    mistake: str = ""  # its name in the catalogue
    excerpt: Excerpt | None = None
    fix: Fix | None = None  # it goes together with those of the other findings
    proof: Text = ""  # what they have passed, or how far they get
    is_whole: bool = False  # they mend everything
    right_so_far: Text = ""
    traced: Problem | None = None
    printed: str | None = None  # where the traced run says more than a case


@dataclass(frozen=True)
class Evidence:
    """What one trace showed."""

    stages: Sequence[Stage]  # all that would fit, the likeliest first; "unknown" admits any
    sentences: Sequence[Text]
    line: int | None  # of the source's whole text
    columns: Sequence[int]
    right_so_far: Sequence[tuple[Text, Sequence[int]]]  # quantities, and the lines that made them
    crash: Text
    crash_line: int | None
    printed: str
    passes_simpler: bool = False  # an ordinary problem, or one with a feature less
    has_scores: bool = False  # they are right, so a fault in their stage lies in a mask
    is_unfinished: bool = False
    is_certain: bool = False  # its sentences need no support, and no reason after them
    text: str = ""  # the whole source, with an edit
    mends_problem: bool = False  # with that edit, the traced problem passes
    is_clear: bool = False  # or at least a quantity that was missing is made, and then used
    changes_form: bool = False  # the way to call it must be worked out again
