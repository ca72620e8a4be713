"""Which numbers of attention a submission's variables held during one call."""

from __future__ import annotations

import ast
from contextlib import suppress
from types import FrameType

import numpy as np

from ..arrays import NUMPY
from ..attention import forward
from ..attention.problem import Array, Problem
from ..attention.recipes import ORDINARY
from ..calling.convention import Convention
from ..origins import Line
from ..recording.code import variable
from ..recording.recorder import Recorder
from .prober import Prober

FEWEST = 4  # numbers of an array; fewer may be met by chance
LEAST_SHARE = 1 / 20  # of a large array: a loop is watched for its first turns only
NEAR = 1e-6  # as float32 may be


class Held:
    def __init__(self, prober: Prober, convention: Convention, problem: Problem = ORDINARY) -> None:
        recorder = Recorder()
        tried = prober.attempt(convention, problem, recorder.see_frame)
        recorder.see_within([tried.result])
        if tried.crash and (place := tried.crash.place) and convention.library is NUMPY:
            recorder.see_within(_products_at(place, prober, convention, problem))
        self.convention, self.problem = convention, tried.problem
        self.arrays, self.weights = recorder.arrays, recorder.weights
        flat = [array.ravel() for array in self.arrays.values()]
        self._numbers = np.unique(np.concatenate([[0.0], list(recorder.floats), *flat]))

    @property
    def has_scores(self) -> bool:
        """Whether it met a query with another token's key, which shows that its axes are right."""
        p = self.problem
        right, apart = forward.evaluate(p), ~np.eye(p.T, dtype=np.bool_)
        products = forward.compare(right.Q, right.K)[:, apart]
        # A wrong scale is the commonest mistake, and may be made in the same expression.
        scaled = (products / n**power for n in (p.T, p.d_model, p.d_k) for power in (0.5, 1))
        later = right.scores[:, apart], right.weights, right.heads
        return any(map(self._has_some_of, (products, *scaled, *later)))

    @property
    def has_projections(self) -> bool:
        p = self.problem
        if self.convention.is_projected or "W_Q" in self.convention.lacks:
            return False
        unbiased = (p.X @ W for W in (p.W_Q, p.W_K, p.W_V))
        return any(map(self._has_some_of, (*forward.project(p), *unbiased)))

    def _has_some_of(self, array: Array) -> bool:
        wanted = fractions(array)
        above = np.searchsorted(self._numbers, wanted - NEAR * np.abs(wanted))
        nearest = self._numbers[above.clip(max=len(self._numbers) - 1)]
        count = np.isclose(nearest, wanted, rtol=2 * NEAR, atol=0).sum()
        return bool(count >= max(FEWEST, LEAST_SHARE * wanted.size))


def _products_at(
    place: Line, prober: Prober, convention: Convention, problem: Problem
) -> list[object]:
    """Each `x @ W` of a line. If the line crashes, no variable ever holds them."""
    on_it = (n for n in prober.target.nodes if getattr(n, "lineno", 0) == place.number)
    products = (n for n in on_it if isinstance(n, ast.BinOp) and isinstance(n.op, ast.MatMult))
    texts = [ast.unparse(n) for n in products if variable(n.left) and variable(n.right)]
    found: list[object] = []

    def evaluate(frame: FrameType, _: object) -> None:
        if Line.of(frame) == place:
            with suppress(Exception):
                found.extend(eval(text, frame.f_globals, frame.f_locals) for text in texts)

    if texts:
        prober.attempt(convention, problem, evaluate)
    return found


def fractions(array: Array) -> Array:
    """Its distinct numbers, but for whole ones, which tell nothing of their origin."""
    return np.unique(array[np.isfinite(array) & (array != np.round(array))])
