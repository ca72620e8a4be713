"""The blocked, online softmax. Its answer is plain attention's, if the blocks are made small."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

import numpy as np

from ..attention.forward import evaluate
from ..attention.mistakes import Mistake, Section
from ..attention.problem import Array, Feature, Problem
from ..attention.recipes import head_counts, random_problem
from ..messages import Joined, Message
from .parameters import (
    Declared,
    Parameter,
    Site,
    Supplier,
)
from .variant import ROUNDING, Callee, Coverage, Variant

AXIS = "(?:q|k|kv|query|key|m|n|r|c|rows?|cols?)?"
NAME = f"{AXIS}(?:block|tile|chunk|bucket){AXIS}(?:size|len)?{AXIS}|br|bc"
EXACT = "flash|tile|tiling|online|stream|efficient"  # such a title promises plain attention
TITLE = f"{EXACT}|block_?(?:wise|ed|att|sparse)|chunk"
MAY_BE_CONTEXT = "blocksize"  # in a constructor, it is often the greatest length
SHORT, MOST_BLOCKS = 16, 10  # Python's loops are slow, so a longer sequence gets few blocks


class Tiled(Feature):
    needs_sharp = True
    is_traceable = False  # running sums depend on the order of the blocks

    def block(self, problem: Problem) -> int:
        """A length that divides the sequence."""
        T = gcd(problem.T, problem.key_count)
        if T < SHORT:  # three blocks at least, so that one lies in the middle
            return max(n for n in head_counts(T) if n == 1 or 2 * n < T)
        return min(n for n in head_counts(T) if MOST_BLOCKS * n >= T)


class Ragged(Tiled):
    def block(self, problem: Problem) -> int:
        return problem.T // 2 + 1


TILES = Tiled("tiles", Message("with blocks shorter than the sequence"))
RAGGED = Ragged("ragged_tiles", Message("with a last block that is not full"))
MISTAKES: list[Mistake] = []


@dataclass(frozen=True)
class Block(Supplier):
    is_second: bool = False  # blocks of queries and of keys need not be alike

    def value(self, problem: Problem) -> int:
        for feature in problem.features:
            if isinstance(feature, Tiled):
                return max(feature.block(problem) - (self.is_second and feature == RAGGED), 1)
        return max(problem.T, problem.key_count)


class Tiles(Variant):
    name = "tiles"
    features = (TILES, RAGGED)
    mistakes = MISTAKES
    one_at_a_time = True
    trait = TILES.phrase
    reason = Message(
        "Why: blocks must give what one softmax would. So when a block raises the maximum, all "
        "earlier sums shrink by exp(old - new)."
    )
    suggested_by = "flash_?att|tiled|tiling|online"

    def suppliers(self, parameter: Parameter, declared: Declared) -> list[Supplier]:
        is_titled = declared.is_titled(TITLE)
        is_context = parameter.is_named(MAY_BE_CONTEXT) and parameter.site is not Site.CALL
        if not parameter.is_named(NAME) or (is_context and not is_titled):
            return []
        first = next((p for p in declared.parameters if p.is_named(NAME)), parameter)
        return [Block(is_second=parameter != first)]

    def examine(self, callee: Callee) -> Coverage | None:
        names = [parameter.name for parameter in callee.suppliers(Block)]
        if not names:
            return None
        even = divisible(callee)
        whole, tiled = callee.attempt(even), callee.attempt(even.adding(TILES))
        has_loop = tiled.line_count > whole.line_count
        if not has_loop and (tiled.right or tiled.refused):
            return None
        if callee.declared.mentions("sparse|local") and not tiled.right:
            return None  # its blocks may be meant to hide keys
        if _must_divide(callee, tiled.right) and "ragged" not in callee.task.forbidden_limits:
            return Coverage([TILES], Message("{names}, small", names=Joined(names)), names)
        detail = Message("{names}, small, also with a last block that is not full")
        return Coverage(self.features, detail.filled(names=Joined(names)), names)


def may_be_block_diagonal(callee: Callee) -> bool:
    """Whether each query keeps to the keys of its own block, and nothing says that it must not."""
    is_held_to_tiles = Tiles.name in callee.task.required or callee.declared.is_titled(EXACT)
    if is_held_to_tiles or not (callee.works and callee.suppliers(Block)):
        return False
    tiled = callee.fitted(divisible(callee).adding(TILES))
    blocks = np.split(tiled.X, tiled.T // TILES.block(tiled))
    apart = np.concatenate([evaluate(tiled.but(X=block)).O for block in blocks])
    output = callee.attempt(tiled).output
    return output is not None and np.allclose(output, apart, atol=ROUNDING)


def _must_divide(callee: Callee, is_right_if_even: bool) -> bool:
    """Whether it stops, on purpose or not, where its blocks do not divide the sequence."""
    ragged = callee.attempt(divisible(callee).adding(RAGGED))
    return ragged.refused or (is_right_if_even and bool(ragged.crash))


def divisible(callee: Callee) -> Problem:
    """A probe whose length has divisors."""
    return random_problem(6, 6, 2).adding(*callee.probe.features)


def _is_tiled(p: Problem) -> bool:
    return p.has(Tiled)


def _blocks(p: Problem) -> list[Array]:
    size = next((f.block(p) for f in p.features if isinstance(f, Tiled)), p.key_count)
    return np.split(evaluate(p).masked, range(size, p.key_count, size), axis=2)


softmax = Section(MISTAKES, "softmax")
RESCALE = Message("when the maximum grows, multiply the sum and the output by exp(old - new)")


@softmax.after("softmax", "an output that is not rescaled between blocks", RESCALE, when=_is_tiled)
def output_not_rescaled(_: Array, p: Problem) -> Array:
    blocks = _blocks(p)
    so_far = np.maximum.accumulate([S.max(axis=2, keepdims=True) for S in blocks])
    total = sum(np.exp(S - so_far[-1]).sum(axis=2, keepdims=True) for S in blocks)
    return np.concatenate([np.exp(S - top) for S, top in zip(blocks, so_far)], axis=2) / total


@softmax.after("softmax", "a softmax within each block", RESCALE, when=_is_tiled)
def softmax_by_block(_: Array, p: Problem) -> Array:
    powers = [np.exp(S - S.max(axis=2, keepdims=True)) for S in _blocks(p)]
    return np.concatenate([E / E.sum(axis=2, keepdims=True) for E in powers], axis=2)
