"""Every number that some right program might hold, with what it is and where it belongs.

On random problems no two of them are alike, so a number tells its own origin.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...attention import backward, forward
from ...attention.forward import Stage
from ...attention.problem import NAMES, Array, Problem
from ...messages import Message, Text, term
from ...variants.rope import Rope

# A root taken in float32 moves numbers by 1e-7, and an epsilon in the softmax's sum by 1e-8.
CLOSE, NEAR, NEAR_IN_FLOAT32 = 3e-8, 2e-6, 2e-5
TINY = 1e-4  # a smaller number, such as a weight, is compared by its relative error
HIDDEN = -5e3  # a score below this, under a mask, was hidden on purpose
CHANCE = 2  # this many numbers of a quantity may be met by accident
MAIN = 0.7  # of the commonest quantity's count; Q, K and V side by side all reach this
AXES = "qbhtk"  # an index: the quantity, the sequence, the head, the row, the column in the head


@dataclass(frozen=True, eq=False)
class Quantity:
    name: Text
    made_in: Stage  # "unknown" for what is given
    used_in: Stage
    moved_in: Stage | None = None  # for those that programs rearrange


def _within(stage: Stage, name: Text) -> Quantity:
    return Quantity(name, stage, stage)


def _layer_stage(part: str) -> Stage:
    return "output" if part == "O" else "projection"


X = Quantity("X", "unknown", "projection")
Q, K = (Quantity(name, "projection", "scores", "split") for name in "QK")
V = Quantity("V", "projection", "weighting", "split")
TURNED = [_within("scores", Message("{name}, rotated", name=name)) for name in "QK"]
TURNING = _within("scores", Message("terms of the rotation"))
PRODUCTS = _within("scores", Message("Q Kᵀ, not yet scaled"))
SCORES = Quantity(Message("the scores"), "scores", "softmax")
WEIGHTS = Quantity(Message("the weights"), "softmax", "weighting")
UNMASKED = Quantity(Message("the weights, with no mask"), "softmax", "weighting")
H = Quantity(Message("the heads' outputs"), "weighting", "output", "merge")
O = Quantity(Message("the answer O"), "output", "output", "shape")
MILESTONES = (Q, K, V, SCORES, WEIGHTS, H, O)
GIVEN = {n: Quantity(term(n), "unknown", _layer_stage(n[-1])) for n in NAMES if n not in ("X", "h")}
BIASES = [GIVEN[f"b_{part}"] for part in "QKVO"]
UNBIASED = {
    part: _within(
        _layer_stage(part),
        Message("{X} {W}, without {b}", X=given, W=term(f"W_{part}"), b=term(f"b_{part}")),
    )
    for part, given in zip("QKVO", "XXXH")
}
# b_K cancels in the softmax, so a right program may leave it out.
BARE_PRODUCTS = _within("scores", Message("Q Kᵀ, not yet scaled, without {b_K}"))
BARE_SCORES = Quantity(Message("the scores, without {b_K}"), "scores", "softmax")
D_H, D_V, D_Q, D_K = (Quantity(f"d{name}", "backward", "backward", "backward") for name in "HVQK")
D_P = _within("backward", Message("dP, the weights' gradient"))
D_S = _within("backward", Message("dS, the scores' gradient"))
D_PRODUCTS = _within("backward", Message("dS / √d_k"))
UNSCALED = [_within("backward", Message("{name}, not yet scaled", name=n)) for n in ("dQ", "dK")]
BACKWARD_MILESTONES = (D_H, D_V, D_P, D_S, D_Q, D_K)


def _quantities(p: Problem) -> Iterator[tuple[Quantity, Array]]:
    """Each quantity as (h, rows, columns). Of two with the same numbers, the first holds."""

    def heads(M: Array) -> Array:
        return forward.split(np.atleast_2d(M), p.h)

    t, steps = forward.evaluate(p), forward.steps_for(p)
    unturned = [heads(M) for M in forward.project(p)]
    yield from zip(MILESTONES, (*unturned, t.scores, t.weights, t.heads, heads(t.O)))
    yield from zip(TURNED, (t.Q, t.K))
    for rope in (feature for feature in p.features if isinstance(feature, Rope)):
        for part, M in zip("QK", unturned):
            yield _within("scores", f"-{part}"), -M
            yield from ((TURNING, product) for product in rope.terms(M))
    yield X, heads(p.X)
    yield from ((quantity, heads(getattr(p, name))) for name, quantity in GIVEN.items())
    for name, M in zip((Message("the keys' X"), Message("the values' X")), p.tokens()[1:]):
        yield Quantity(name, "unknown", "projection"), heads(M)
    for part, M in zip("QKVO", (*p.tokens(), t.H)):
        W, name = getattr(p, f"W_{part}"), Message("terms of the product with {W}")
        yield UNBIASED[part], heads(M @ W)
        yield _within(_layer_stage(part), name.filled(W=term(f"W_{part}"))), M[:, :, None] * W
    for part, M in (("Q", t.Q), ("K", t.K)):
        scaled = _within("scores", Message("{name}, scaled", name=part))
        yield from ((scaled, M / p.d_k**power) for power in (0.5, 0.25))
    for keys, products, scores in [
        (t.K, PRODUCTS, SCORES),
        (t.K - heads(p.b_K), BARE_PRODUCTS, BARE_SCORES),
    ]:
        middle = forward.attend((t.Q, keys, t.V), p.visible(), p, steps)
        yield scores, middle.scores
        yield products, forward.compare(t.Q, keys)
        yield (
            _within("scores", Message("the products in Q Kᵀ, not yet summed")),
            t.Q[:, :, None] * keys[:, None],
        )
        shifted = forward.stabilise(middle.masked)
        for powers, of in (
            (shifted, Message("the scores less each row's maximum")),
            (middle.masked, SCORES.name),
        ):
            E = np.exp(powers)
            total = E.sum(axis=2, keepdims=True)
            yield _within("softmax", of), powers
            yield _within("softmax", Message("exp of {name}", name=of)), E
            yield _within("softmax", Message("each row's sum of exp")), total
            yield _within("softmax", Message("the log of each row's sum of exp")), np.log(total)
            unnormalised = Message("weighted values, not yet normalised")
            yield Quantity(unnormalised, "weighting", "softmax"), E @ t.V
    if p.visible() is not None:
        unmasked = forward.attend((t.Q, t.K, t.V), None, p, steps).weights
        yield UNMASKED, unmasked
    yield _within("softmax", Message("the weights' logarithms")), np.log(t.weights)
    yield _within("weighting", Message("weighted values")), t.weights[..., None] * t.V[:, None]
    by_head = p.W_O.reshape(p.h, p.d_k, -1)
    yield _within("output", Message("one head's share of H {W_O}")), t.heads @ by_head


def _gradients(p: Problem) -> Iterator[tuple[Quantity, Array]]:
    """The same for the backward pass of one sequence."""
    t, d = forward.evaluate(p), backward.differentiate(p)
    yield from zip(BACKWARD_MILESTONES, (d.dH, d.dV, d.dP, d.dS, d.dQ, d.dK))
    yield Quantity("dO", "unknown", "backward"), forward.split(d.dO, p.h)
    yield D_PRODUCTS, forward.scale(d.dS, p)
    yield from zip(UNSCALED, (d.dS @ t.K, d.dS.swapaxes(1, 2) @ t.Q))
    terms = d.dP * t.weights
    total = terms.sum(axis=2, keepdims=True)
    on_the_way = _within("backward", Message("a term of the softmax's gradient"))
    for M in (terms, total, d.dP - total, t.weights * total, d.dH * t.heads):
        yield on_the_way, M
    yield from _named_gradients(backward.gradients_of_one(p))


def _named_gradients(named: dict[str, Array]) -> Iterator[tuple[Quantity, Array]]:
    for name, M in named.items():
        yield _within("backward", f"d{name}"), np.atleast_2d(M)[None]
    if named["X_Q"].shape == named["X_K"].shape:
        yield _within("backward", Message("part of dX")), (named["X_Q"] + named["X_K"])[None]


def _all_quantities(p: Problem, sequence: Problem) -> Iterator[tuple[Quantity, Array]]:
    yield from _quantities(sequence)
    if p.has(backward.Backward):
        yield from _gradients(sequence)
        if not sequence.neighbour:
            yield from _named_gradients(backward.gradients(p))


def _tokens(p: Problem, sequence: Problem) -> Iterator[tuple[Quantity, Array]]:
    return ((X, M[None]) for M in sequence.tokens())


def hides(scores: Array | None, problem: Problem) -> bool:
    """Whether they are hidden just where the problem hides keys, and it hides some."""
    visible = problem.visible()
    if visible is None or scores is None or scores.shape[-2:] != visible.shape or visible.all():
        return False
    return bool(((scores > HIDDEN) == visible).all(axis=(-2, -1)).any())


class Fingerprints:
    def __init__(self, p: Problem, knows_only_tokens: bool = False) -> None:
        self.knows_only_tokens = knows_only_tokens  # as for a layer on its own weights
        self.problem, self.near = p, NEAR_IN_FLOAT32 if p.float32 else NEAR
        self.floor = -np.inf if p.visible() is None else HIDDEN
        self.quantities: list[Quantity] = []
        numbers, indices, ids = [], [], dict[str, int]()
        with np.errstate(all="ignore"):
            for b, sequence in enumerate(forward.read(p).batch()):
                for quantity, M in (_tokens if knows_only_tokens else _all_quantities)(p, sequence):
                    M = M.reshape(*M.shape[:2], -1)
                    if (which := repr(quantity)) not in ids:  # it comes again in each sequence
                        ids[which] = len(ids)
                        self.quantities.append(quantity)
                    own = np.broadcast_to([[ids[which]], [b]], (2, M.size))
                    numbers.append(M.ravel())
                    indices.append(np.vstack([own, np.indices(M.shape).reshape(3, -1)]).T)
        # Round numbers and repeated ones meet by chance, so they say little about their origin.
        self.is_unambiguous = len(np.unique(numbers[0].round(6) % 1)) == numbers[0].size
        self.is_unambiguous &= not knows_only_tokens
        flat = np.concatenate(numbers)
        usable = np.isfinite(flat) & (flat != 0) & (flat != 1)
        mantissa, exponent = np.frexp(flat[usable])
        _, first = np.unique(np.ldexp(mantissa.round(10), exponent), return_index=True)
        self._numbers, self._indices = flat[usable][first], np.vstack(indices)[usable][first]
        self._counts = np.bincount(self._indices[:, 0], minlength=len(self.quantities))

    def find(self, numbers: Array, together: bool = True) -> Array:
        """The row of each number in the table, or -1."""
        above = np.searchsorted(self._numbers, numbers).clip(1, len(self._numbers) - 1)
        with np.errstate(all="ignore"):
            below, over = (np.abs(self._numbers[i] - numbers) for i in (above - 1, above))
            size = np.abs(numbers)
            error = np.minimum(below, over) / np.where(size > TINY, np.maximum(size, 1), size)
        # A single number may lie near another by chance. Most of an array cannot.
        is_near = error < self.near
        is_mostly_near = together and numbers.size > CHANCE + 1 and is_near.mean() > 0.5
        found = is_near if is_mostly_near else error < CLOSE
        return np.where(found, above - (below < over), -1)

    def quantity_of(self, row: int) -> Quantity:
        return self.quantities[self._indices[row, 0]]

    def count(self, quantity: Quantity) -> int:
        """How many numbers are its own: 0 for O where there is no output layer, so that it is H."""
        return int(self._counts[self.quantities.index(quantity)])

    def shares(self, rows: Array) -> dict[Quantity, float]:
        """How much of each quantity these rows hold, where that is more than chance would give."""
        counts = np.bincount(self._indices[np.unique(rows[rows >= 0]), 0])
        return {
            self.quantities[i]: counts[i] / self._counts[i] for i in np.flatnonzero(counts > CHANCE)
        }

    def read(self, numbers: Array | None) -> Contents | None:
        """What an array holds, if nearly all of it is known."""
        if numbers is None or not (is_data := np.isfinite(numbers) & (numbers != 0)).any():
            return None
        is_data &= (numbers != 1) & (numbers > self.floor)
        rows = self.find(numbers[is_data])
        if not rows.size or (rows < 0).any():
            return None
        index = np.full((*numbers.shape, len(AXES)), -1)
        index[is_data] = self._indices[rows]
        counts = np.bincount(index[is_data][:, 0])
        main = np.flatnonzero(counts > MAIN * counts.max())
        # Under a causal mask the first row of H is that of V. No other mixture is sound.
        found = [self.quantities[i] for i in np.flatnonzero(counts)]
        is_mixed = {q.made_in for q in found} >= {"unknown", "projection"}
        index[~np.isin(index[..., 0], main)] = -1
        return Contents([self.quantities[i] for i in main], index, self.problem, is_mixed)


class Contents(NamedTuple):
    quantities: list[Quantity]  # several for [Q | K | V]
    origins: Array  # the index of each number, by AXES; -1 where it is of no account
    problem: Problem
    is_mixed: bool  # of given numbers and computed ones, as from `row + b` on lists

    @property
    def axes(self) -> list[str]:
        return [self._along(axis) for axis in range(self.origins.ndim - 1)]

    def _along(self, axis: int) -> str:
        """The indices that change along an axis of the array."""
        lines = np.moveaxis(self.origins, axis, 0)
        counts = (lines[1:, ..., 0] >= 0) & (lines[:-1, ..., 0] >= 0)
        changes = (lines[1:] != lines[:-1])[counts].any(axis=0)
        return "".join(letter for letter, changed in zip(AXES, changes) if changed)

    @property
    def is_scrambled(self) -> bool:
        """Whether right numbers are in wrong places. In a sound layout an index has one axis."""
        axes, p = self.axes, self.problem
        if self.quantities == [X]:  # each head needs the whole of it
            return p.h > 1 and "k" in axes
        if self.is_mixed or not all(quantity.moved_in for quantity in self.quantities):
            return self.is_mixed
        if p.key_heads < p.h and {K, V, D_K, D_V} & {
            *self.quantities
        }:  # a shared head has many places
            return False
        if len("".join(axes)) > len(set("".join(axes))):
            return True
        for axis, letters in enumerate(axes):
            if self._mixes(axis, letters):
                return True
            if self._lacks_tokens(axis, letters):
                return self.quantities != [H]  # H may be built row by row
            if self._is_whole and (
                self._repeats_a_row(axis, axes) or self._is_misjoined(axis, letters)
            ):
                return True
        return False

    @property
    def _is_whole(self) -> bool:
        return bool((self.origins >= 0).all())

    def _mixes(self, axis: int, letters: str) -> bool:
        """Whether tokens and columns share the axis, or a head of Q is followed by one of K."""
        if letters == "qh":
            return self.origins.shape[axis] != len(self.quantities) * self.problem.h
        return "t" in letters and ("h" in letters or "k" in letters)

    def _lacks_tokens(self, axis: int, letters: str) -> bool:
        p = self.problem
        is_short = letters == "t" and self.origins.shape[axis] < p.T == p.key_count
        return is_short and self._is_whole and not p.calls()

    def _repeats_a_row(self, axis: int, axes: list[str]) -> bool:
        return self.origins.shape[axis] > 1 and not axes[axis] and "t" not in axes

    def _is_misjoined(self, axis: int, letters: str) -> bool:
        """Whether heads lie side by side along the axis, but not all of them or not in order."""
        p, size = self.problem, self.origins.shape[axis]
        if not (letters == "hk" or (letters == "k" and size > p.d_k)):
            return False
        return size != p.d_model or bool((np.diff(self.columns, axis=axis) != 1).any())

    @property
    def columns(self) -> Array:
        """The column of each number, among all d_model."""
        head, within = (self.origins[..., AXES.index(letter)] for letter in "hk")
        return head * self.problem.d_k + within
