"""A layer with a core, which is then its own reference.

Its answer under a mask, or in steps with a cache, must be that of a plain call in which the judge
hides the same keys from its weights. So the variants can examine it as they do any other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..attention.problem import Array, Problem
from ..attention.recipes import random_problem
from ..calling.properties import Found
from ..inference import search
from ..inference.prober import Tried
from ..inference.signature import Signature
from ..inference.subject import Subject
from ..variants import causal, cross, rope
from . import positions, scale, soundness
from .runs import Runs
from .structure import Core, NoCore

LONGEST = 8  # tokens for which the judge hides keys itself: it needs two runs for each


class OnOwnWeights(Subject):
    """A subject with a core. `broken` is a fault that keeps the rest from being tested."""

    def __init__(self, signature: Signature, examined: Examined) -> None:
        runs = examined.core.runs
        self.examined, self.core, self.broken = examined, examined.core, examined.broken
        prober = runs.prober.unjudged()  # a broken core has no weights to hide keys from
        if not self.broken:
            prober = replace(prober, reference=Reference(examined.core).answer)
        tried = Tried(runs.problem, convention=runs.convention)
        super().__init__(prober, signature, search.Found(tried, None if self.broken else ()))
        self.probe = runs.problem
        if self.works and not np.triu(self.core.visible, 1).any():
            self.probe = self.probe.adding(causal.ALWAYS)

    def redefined(self, entry: Any, scope: dict[str, Any]) -> Subject:
        other = super().redefined(entry, scope)
        assert isinstance(other, OnOwnWeights)
        runs = Runs(other.prober.unjudged(), self.core.runs.convention, self.core.runs.problem)
        other.core = Core(runs) if self.broken else self.core.within(runs)
        other.examined = Examined(other.core)
        return other

    @property
    def has_positions(self) -> bool:
        has_bias = self.works and positions.has_bias(self.core)
        return has_bias or super().has_positions


@dataclass
class Examined:
    """A core, with what decides among the ways to call its layer."""

    core: Core

    @cached_property
    def broken(self) -> Found | None:
        return soundness.broken_structure(self.core) or soundness.tokens_are_mixed(self.core)

    @cached_property
    def left_out(self) -> Found | None:
        return soundness.layer_is_left_out(self.core)

    @cached_property
    def scale(self) -> Found | None:
        return scale.wrong_scale(self.core)

    @cached_property
    def rotation(self) -> Found | None:
        is_named = self.core.runs.prober.target.declared.mentions(rope.RotaryPositions.suggested_by)
        return positions.broken_rotation(self.core) if is_named else None

    @property
    def rank(self) -> tuple[bool, ...]:
        """Greater is better, and all True leaves nothing to look for."""
        if self.broken:
            return (False,)
        has_tables = any(
            isinstance(s, rope.Table) for s in self.core.runs.convention.supplies.values()
        )
        turns = bool(self.rotation and self.rotation.counts == "held")
        is_scaled = not (self.scale and self.scale.counts == "fault")
        return True, turns or not has_tables, is_scaled


class Reference:
    """The layer's own answer to a problem: from a plain call, with the judge hiding the keys."""

    def __init__(self, core: Core) -> None:
        self._runs = core.runs
        self._cores: dict[int, Core | None] = {core.T: core}
        self._first = core
        self._answers: dict[object, Array | None] = {}

    def answer(self, problem: Problem) -> Array | None:
        always = self._runs.convention.form.always
        kept = [f for f in problem.features if f in always or isinstance(f, cross.Cross)]
        plain, visible = problem.but(features=tuple(kept), is_training=False), problem.visible()
        key = problem.X.tobytes(), tuple(kept), visible is None or visible.tobytes()
        if key not in self._answers:
            self._answers[key] = self._computed(plain, visible)
        return self._answers[key]

    def _computed(self, plain: Problem, visible: Array | None) -> Array | None:
        is_causal = not np.triu(self._first.visible, 1).any()
        own = np.tri(plain.T, plain.key_count) if is_causal else np.ones((plain.T, plain.key_count))
        if visible is None or (visible >= own).all():
            return self._runs.prober.attempt(self._runs.convention, plain).output
        can_hide = plain.is_self_attention and not self._first.weighs_more
        core = self._core_for(plain.T) if can_hide else None
        return self._runs.record(plain, core.hiding(visible)).output if core else None

    def _core_for(self, T: int) -> Core | None:
        if T not in self._cores and T <= LONGEST:
            try:
                core = Core(Runs(self._runs.prober, self._runs.convention, random_problem(T, 6, 2)))
                self._cores[T] = None if soundness.broken_structure(core) else core
            except NoCore:
                self._cores[T] = None
        return self._cores.get(T)
