"""What a diagnosis can find. Every experiment gives the same record."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import NamedTuple

from ..attention.forward import Stage
from ..attention.problem import Feature, Problem
from ..calling.properties import Found
from ..messages import Message, Text
from ..run.outcome import Sendable
from ..source.text import Excerpt


class Basis(int, Sendable):
    """What a finding rests on. Where two disagree, the greater is believed."""

    TRACE = 1  # the first wrong number, which may lie after the mistake
    ANSWERS = 2  # a known mistake reproduces them, or a probe isolates a stage
    CRASH = 3  # the traced run raised an error
    PLAIN_FACT = 4  # such as unfinished code, which needs no reason after it
    REPAIR = 5  # an edit there makes the code pass, or get further


class Made(NamedTuple):
    """Quantities that the code gets right."""

    names: Text
    lines: Text


class Traced(NamedTuple):
    """What else the traced run showed."""

    problem: Problem
    is_ordinary: bool  # its numbers are, whatever its features
    printed: str
    crashes: bool  # and the finding tells of that
    passes_simpler: bool  # an ordinary problem passes, or one with a feature less
    has_scores: bool  # they are right, so a fault in their stage lies in a mask
    is_unturned: bool = False  # Q or K was never turned rightly, so it lies in the rotation
    always: Sequence[Feature] = ()  # the submission has these in the simpler problems too


class Mend(NamedTuple):
    """An edit that helps, as the whole source before and after."""

    before: str
    after: str
    mends_problem: bool  # the traced problem then passes
    is_clear: bool  # or at least a quantity that was missing is made, and then used
    changes_form: bool  # the way to call it must be worked out again
    is_a_guess: bool = False  # it counts only if the whole text then passes

    @property
    def line(self) -> int:
        """The first that it changes."""
        return commonprefix([self.before, self.after]).count("\n") + 1


class Fix(NamedTuple):
    """`text` replaces the lines from `line` to `end_line`, which now hold `old`."""

    line: int
    end_line: int
    text: str
    old: str


@dataclass(frozen=True)
class Finding:
    stages: Sequence[Stage]  # all that would fit, the likeliest first; "unknown" admits any
    sentences: Sequence[Text]
    mistake: str = ""  # its name in the catalogue
    basis: Basis = Basis.ANSWERS
    # From a trace:
    excerpt: Excerpt | None = None
    right_so_far: Sequence[Made] = ()
    is_unfinished: bool = False
    traced: Traced | None = None
    # From a repair:
    mend: Mend | None = None
    without_mend: Finding | None = None  # what the trace alone showed, in case the edit is dropped
    # Once all the findings are put together:
    fix: Fix | None = None  # it goes together with those of the other findings
    proof: Text = ""  # what they have passed, or how far they get
    is_whole: bool = False  # they mend everything
    shows_run: bool = False  # the traced run says more than a failing case would

    def with_rival(self, line: Text) -> Finding:
        also = Message("a change to {line} would mend it as well.", line=line)
        return replace(self, sentences=[*self.sentences, also])

    @property
    def stage(self) -> Stage:
        return self.stages[0]

    @property
    def crashes(self) -> bool:
        return bool(self.traced and self.traced.crashes)

    @property
    def mends_problem(self) -> bool:
        return bool(self.mend and self.mend.mends_problem)


def finding_of(found: Found) -> Finding:
    """A check's own account of a fault."""
    sentence = found.cause or Message("{seen}.", seen=found.sentence)
    return Finding([found.stage], [sentence], basis=Basis.PLAIN_FACT, excerpt=found.excerpt)
