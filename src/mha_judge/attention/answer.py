"""The answer key of a problem: the right numbers, and how far off each may be.

When huge scores nearly tie, correct float64 programs disagree. docs/cases.md gives the bound.
"""

from __future__ import annotations

import runpy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from .. import kit
from ..messages import Message, UsageError
from . import backward, forward
from .problem import Array, Problem

MARGIN = 16  # a problem can be judged when this many error bounds fit in the tolerance
TILE = 2**17  # scores held at once, which then fit in the processor's cache
FEWEST_ROWS = 64  # of a tile; a product of fewer is slow
COARSENESS = 300  # tables in float32 may widen the tolerance this much before a problem is dropped
LOWEST_POWER = -600.0  # exp is slow where it underflows
REFERENCE_WORK = 300_000  # multiplications; reference_naive.py needs some 40 ms for this many


@dataclass(frozen=True)
class Tolerance:
    absolute: float = 1e-4
    relative: float = 1e-6
    decimals: int | None = None  # the answer is rounded to this many

    @property
    def rounding(self) -> float:
        return 0.0 if self.decimals is None else 0.5 * 10.0**-self.decimals


DEFAULT_TOLERANCE = Tolerance()


@dataclass(frozen=True)
class Key:
    want: Array
    bound: Array
    tolerance: Tolerance
    reference_seconds: float | None = None
    is_coarse: bool = False  # it rests on tables in float32, so wider errors are no surprise
    parts: Sequence[tuple[str, tuple[int, ...]]] = ()  # the gradients in its one row, if it has any

    def _tolerated(self) -> Array:
        return np.maximum(self.tolerance.absolute, self.tolerance.relative * np.abs(self.want))

    @property
    def ill_conditioned(self) -> bool:
        most = self._tolerated() * (COARSENESS if self.is_coarse else 1)
        return bool((MARGIN * self.bound > most).any())

    def allowed(self) -> Array:
        """The tolerance, widened in any cell where rounding alone could pass it."""
        return np.maximum(self._tolerated(), MARGIN * self.bound) + self.tolerance.rounding

    def wrong_cells(self, got: Array) -> Array:
        with np.errstate(all="ignore"):
            return ~(np.isfinite(got) & (np.abs(got - self.want) <= self.allowed()))

    def fault(self, got: Array) -> Message | None:
        """What is wrong with a matrix of the right shape. None if it passes."""
        wrong = self.wrong_cells(got)
        if not wrong.any():
            return None
        broken = ~np.isfinite(got)
        i, j = np.argwhere(broken if broken.any() else wrong)[0]
        value, allowed = got[i, j], float(self.allowed()[i, j])
        decimals = max(4, -int(np.floor(np.log10(allowed or 1e-17))))
        odd = Message("NaN (not a number)") if np.isnan(value) else Message("infinite")
        return Message(
            "{cell} is {got}, expected {want} "
            "(allowed error {allowed:.2g}; cells wrong: {wrong} of {cells})",
            cell=self._name_of(i, j),
            got=_format(value, decimals) if np.isfinite(value) else odd,
            want=_format(self.want[i, j], decimals),
            allowed=allowed,
            wrong=int(wrong.sum()),
            cells=wrong.size,
        )

    def _name_of(self, i: int, j: int) -> str:
        for name, shape in self.parts:
            if j < prod(shape):
                return f"d{name}" + "".join(f"[{n}]" for n in np.unravel_index(j, shape))
            j -= prod(shape)
        return f"O[{i}][{j}]"


def _format(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if abs(value) < 1e12 else f"{value:.9g}"


def model_key(problem: Problem, tolerance: Tolerance = DEFAULT_TOLERANCE) -> Key:
    """The key from the judge's own forward pass."""
    if feature := backward.backward_of(problem):
        want, shapes = backward.answer_to(problem), backward.shapes(problem)
        bound = np.full(want.shape, backward.rounding_error(problem, want))
        parts = [(name, shapes[name]) for name in feature.gives]
    else:
        (_, want, bound), parts = solve(problem), []
    if not (np.isfinite(want).all() and np.isfinite(bound).all()):
        raise UsageError("the input's numbers are so large that float64 overflows")
    return Key(want, bound, tolerance, is_coarse=problem.precision > 0, parts=parts)


def best_key(problem: Problem, tolerance: Tolerance = DEFAULT_TOLERANCE) -> Key:
    """The key from reference_naive.py, run live, where that can do it soon. Else the model's."""
    key = model_key(problem, tolerance)
    if problem.features or not suits_reference(problem.T, problem.d_model):
        return key
    want, seconds = reference_answer(problem)
    return Key(want, key.bound, tolerance, seconds)


# ---- The forward pass at any size, with its error


class Solved(NamedTuple):
    H: Array
    O: Array
    bound: Array  # on the rounding error of each cell of O, to first order


def solve(problem: Problem) -> Solved:
    u = 2.0**-24 if problem.float32 else 2.0**-53  # the relative error of one operation
    p, visible = forward.read(problem), problem.visible()
    steps = forward.steps_for(p)._replace(stabilise=_stabilise_above_underflow)
    layers = zip(p.tokens(), (p.W_Q, p.W_K, p.W_V), (p.b_Q, p.b_K, p.b_V))
    with np.errstate(all="ignore"):  # far outside the limits, callers look for a non-finite result
        Q, K, V = forward.heads_of(p, steps)
        Qa, Ka, Va = (forward.split(abs(X) @ abs(W) + abs(b), p.h) for X, W, b in layers)
        Qa, Ka = np.maximum(Qa, abs(Q)), np.maximum(Ka, abs(K))  # a feature may move columns
        Qa = max(u, p.precision) * forward.scale(Qa, p)
        heads, errors = np.empty(Q.shape), np.empty(Q.shape)
        for tile in _tiles(p):
            seen = None if visible is None else visible[tile.rows]
            attended = forward.attend((Q[tile], K[tile.heads], V[tile.heads]), seen, p, steps, tile)
            E = forward.compare(Qa[tile], Ka[tile.heads])
            heads[tile] = attended.heads
            errors[tile] = _error_of(attended, E, V[tile.heads], Va[tile.heads], u)
        H = steps.merge(heads)
        bound = forward.merge(errors) @ np.abs(p.W_O) + u * np.abs(p.b_O)
        return Solved(H, steps.output(H, p), bound)


def _tiles(p: Problem) -> Iterator[forward.Tile]:
    rows = min(p.T, max(TILE // p.T, FEWEST_ROWS))
    heads = max(TILE // (rows * p.T), 1)
    for i, t in product(range(0, p.h, heads), range(0, p.T, rows)):
        yield forward.Tile(slice(i, i + heads), slice(t, t + rows))


def _stabilise_above_underflow(S: Array) -> Array:
    shifted = forward.stabilise(S)
    return np.maximum(shifted, LOWEST_POWER, out=shifted)


def _error_of(tile: forward.Attended, E: Array, V: Array, Va: Array, u: float) -> Array:
    """The error of the tile's heads, from the errors E of its scores. It overwrites E."""
    S, P = tile.masked, tile.weights
    winner = S.argmax(axis=2)[..., None]
    m, Z = np.take_along_axis(S, winner, axis=2), 1 / np.take_along_axis(P, winner, axis=2)
    E += np.take_along_axis(E, winner, axis=2)
    np.put_along_axis(E, winner, 0.0, axis=2)
    # First order fails once a score's error nears 1: a loser here may win in another program.
    E *= P if E.max() < 0.1 else np.exp((S - m + MARGIN * E).clip(LOWEST_POWER, 0.0)) / Z
    spread = E.sum(axis=2, keepdims=True) + np.minimum(u * np.abs(m), Z - 1)
    return E @ np.abs(V) + u * (P @ Va) + spread * np.abs(tile.heads)


# ---- reference_naive.py, which knows the statement alone


@cache
def _reference() -> dict[str, Any]:
    return runpy.run_path(str(kit.REFERENCE))


def suits_reference(T: int, d_model: int) -> bool:
    return 4 * T * d_model**2 + 2 * T**2 * d_model <= REFERENCE_WORK


def reference_answer(problem: Problem) -> tuple[Array, float]:
    """The whole answer, and the seconds that the call took."""
    arguments, solution = problem.as_lists(), _reference()["Solution"]()
    start = perf_counter()
    rows = solution.multi_head_attention(**arguments)
    seconds = perf_counter() - start
    return np.array(rows), seconds


def reference_rows(problem: Problem, rows: Sequence[int]) -> Array:
    """Some rows of the answer. Each needs every key and value, but only its own query."""
    given, linear = problem.as_lists(), _reference()["linear"]
    Q = linear([given["X"][t] for t in rows], given["W_Q"], given["b_Q"])
    K = linear(given["X"], given["W_K"], given["b_K"])
    V = linear(given["X"], given["W_V"], given["b_V"])
    H = _reference()["all_heads"](Q, K, V, problem.h)
    return np.array(linear(H, given["W_O"], given["b_O"]))
