"""Other answers that may be right, where a fault has kept the judge from learning a convention.

Code that is wrong in every call may not have shown whether it is causal, nor how it turns. A wrong
mask, window or rotation may have been misread. An edit that gives one of these answers is only a
guess, until the edited text has been judged anew.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...attention import forward
from ...attention.problem import Array, Feature, Problem
from ...variants import causal, mask, rope, window
from ...variants.variant import ROUNDING
from ..tracing.trace import Trace

LEAST_BASE = 1000  # a smaller constant is likelier to be a size


@dataclass(frozen=True)
class Inverted(Feature):
    given: Feature = mask.PAIRS

    def visible(self, problem: Problem) -> Array:
        return ~np.asarray(self.given.visible(problem))


class Readings:
    def __init__(self, trace: Trace, problem: Problem) -> None:
        with np.errstate(all="ignore"):
            self._answers = [forward.evaluate(other).O for other in _other_problems(trace, problem)]

    def include(self, output: Array | None) -> bool:
        if output is None:
            return False
        for answer in self._answers:
            rows = np.isfinite(answer).all(axis=1)  # an inverted mask may hide a whole row
            is_comparable = rows.any() and answer.shape == output.shape
            if is_comparable and np.abs(output - answer)[rows].max() < ROUNDING:
                return True
        return False


def _other_problems(trace: Trace, problem: Problem) -> Iterator[Problem]:
    if not trace.usual:
        yield problem.adding(causal.ALWAYS)
    if trace.has_unmeasured_rotation or trace.may_have_another_rotation:
        for base, in_halves, sign in product(_bases(trace), (False, True), (1, -1)):
            turning = replace(rope.TURNED, base=base, in_halves=in_halves, sign=sign)
            turned = problem.without(rope.Rope).adding(turning)
            yield from (turned, turned.adding(causal.ALWAYS))
    if problem.has(window.Window):
        for size in window.SIZES:
            windows = window.meanings(size, is_causal=False)
            narrow = (each for each in windows if not each.visible(problem)[-1].all())
            yield from map(problem.without(window.Window).adding, narrow)
    for given in {mask.PAIRS, mask.PADDING}.intersection(problem.features):
        others = tuple(feature for feature in problem.features if feature != given)
        yield problem.but(features=(*others, Inverted("inverted", "", given.batch_index, given)))


def _bases(trace: Trace) -> set[float]:
    constants = (node.value for node in trace.code.nodes if isinstance(node, ast.Constant))
    large = {float(n) for n in constants if isinstance(n, (int, float)) and n >= LEAST_BASE}
    return {rope.USUAL_BASE, rope.GIVEN_BASE, *large}
