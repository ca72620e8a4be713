"""A validated case, and the check of its stored answer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ..attention.answer import (
    DEFAULT_TOLERANCE,
    Key,
    Tolerance,
    best_key,
    model_key,
    reference_rows,
)
from ..attention.problem import Array, Problem
from ..attention.validation import outside_limits
from ..files import blaming
from ..messages import Joined, Message, Text, UsageError

GROUPS = ("sample", "edge", "numeric", "random", "large")
FORM_GROUP, OTHER_GROUP = "form", "custom"  # a form's features; users' own cases


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    problem: Problem
    description: Text = ""
    stored: dict[int, Array] = field(default_factory=dict)  # rows of the answer, by row number
    is_check: bool = False  # it stands for a check, and its problem only shows the sizes
    _keys: dict[object, Key] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def group(self) -> str:
        if self.name.startswith(f"{FORM_GROUP}/") and (self.problem.features or self.is_check):
            return FORM_GROUP
        folder = self.path.resolve().parent.name
        return folder if folder in GROUPS else OTHER_GROUP

    def key(self, tolerance: Tolerance = DEFAULT_TOLERANCE) -> Key:
        """The answer key. A stored answer that contradicts it is the case's fault."""
        if tolerance not in self._keys:
            with blaming(self.path):
                key = best_key(self.problem, tolerance)
                self._check_stored(key)
            self._keys[tolerance] = key
        return self._keys[tolerance]

    def fitted_key(self, fitted: Problem, how: object, tolerance: Tolerance) -> Key:
        """The key of this input as fitted to a form. It is computed once for each `how`."""
        if fitted is self.problem:
            return self.key(tolerance)
        how = how, repr(fitted.features)  # with their settings
        if (how, tolerance) not in self._keys:
            with blaming(self.path):
                self._keys[how, tolerance] = best_key(fitted, tolerance)
        return self._keys[how, tolerance]

    def verify(self) -> None:
        """Recompute every stored row with the reference, however long that takes."""
        with blaming(self.path):
            key, rows = model_key(self.problem), list(self.stored)
            if rows:
                key.want[rows] = reference_rows(self.problem, rows)
                self._check_stored(key)

    def _check_stored(self, key: Key) -> None:
        stored = key.want.copy()
        for t, row in self.stored.items():
            stored[t] = row
        # Stored answers may be rounded, so a tolerance below the default does not apply to them.
        fault = key.fault(stored) and replace(key, tolerance=DEFAULT_TOLERANCE).fault(stored)
        if fault:
            raise UsageError('"expected" disagrees with the reference: {fault}', fault=fault)


def cautions(problem: Problem, key: Key) -> list[Message]:
    """What a user should know about an input before trusting a verdict on it."""
    notes = []
    if outside := outside_limits(problem):
        notes.append(Message("outside the statement's limits: {names}", names=Joined(outside)))
    if key.ill_conditioned:
        note = Message(
            "too ill-conditioned to judge at this tolerance: correct float64 programs disagree "
            "on it, so errors up to {error:.2g} are let through"
        )
        notes.append(note.filled(error=key.allowed().max()))
    return notes
