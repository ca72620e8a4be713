"""The judge's own attention, in small named steps, so that a feature or a mistake can swap one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import numpy as np

from .problem import Array, Problem

QKV = tuple[Array, Array, Array]
Change = Callable[[Array], Array]

# The words in which every hint says where it is: first those of the steps, in order.
StepStage = Literal["projection", "split", "scores", "softmax", "weighting", "merge", "output"]
OtherStage = Literal["backward", "training", "precision", "shape", "state", "unknown"]
Stage = Literal[StepStage, OtherStage]
STEP_STAGES: tuple[Stage, ...] = get_args(StepStage)
STAGES: tuple[Stage, ...] = (*STEP_STAGES, *get_args(OtherStage))


class Tile(NamedTuple):
    """The heads and the queries that some scores belong to. They always have every key."""

    heads: slice = slice(None)
    rows: slice = slice(None)


WHOLE = Tile()


def read(p: Problem) -> Problem:
    return p.map(lambda array: array.astype(float, copy=False))


def project(p: Problem) -> QKV:  # three of (T, d_model)
    X_Q, X_K, X_V = p.tokens()
    return X_Q @ p.W_Q + p.b_Q, X_K @ p.W_K + p.b_K, X_V @ p.W_V + p.b_V


def split(M: Array, h: int) -> Array:  # (T, d_model) -> (h, T, d_k)
    return M.reshape(len(M), h, -1).swapaxes(0, 1)


def turn(qkv: QKV, p: Problem) -> QKV:  # the statement has no positions
    return qkv


def compare(Q: Array, K: Array) -> Array:  # -> (h, T, T)
    return Q @ K.swapaxes(1, 2)


def scale(S: Array, p: Problem) -> Array:
    return S / math.sqrt(p.d_k)


def bias(S: Array, p: Problem, tile: Tile) -> Array:  # the statement adds nothing to the scores
    return S


def hide(S: Array, visible: Array | None) -> Array:
    return S if visible is None else np.where(visible, S, -np.inf)


def stabilise(S: Array) -> Array:
    return S - S.max(axis=2, keepdims=True)


def softmax(S: Array, stabilise: Change) -> Array:
    E = np.exp(stabilise(S))
    return E / E.sum(axis=2, keepdims=True)


def weigh(P: Array, V: Array) -> Array:  # -> (h, T, d_k)
    return P @ V


def merge(H: Array) -> Array:  # (h, T, d_k) -> (T, d_model)
    return H.swapaxes(0, 1).reshape(H.shape[1], -1)


def output(H: Array, p: Problem) -> Array:
    return H @ p.W_O + p.b_O


class Steps(NamedTuple):
    read: Callable[[Problem], Problem] = read
    project: Callable[[Problem], QKV] = project
    split: Callable[[Array, int], Array] = split
    turn: Callable[[QKV, Problem], QKV] = turn
    turn_back: Callable[[QKV, Problem], QKV] = turn  # for their gradients
    compare: Callable[[Array, Array], Array] = compare
    scale: Callable[[Array, Problem], Array] = scale
    bias: Callable[[Array, Problem, Tile], Array] = bias
    visible: Callable[[Problem], Array | None] = Problem.visible
    hide: Callable[[Array, Array | None], Array] = hide
    stabilise: Change = stabilise
    softmax: Callable[[Array, Change], Array] = softmax
    weigh: Callable[[Array, Array], Array] = weigh
    merge: Change = merge
    output: Callable[[Array, Problem], Array] = output


def steps_for(problem: Problem) -> Steps:
    """The right steps, as the problem's features have them."""
    steps = Steps()
    for feature in problem.features:
        steps = feature.steps(steps)
    return steps


class Attended(NamedTuple):
    scores: Array
    masked: Array  # the scores, with -inf where a key is hidden
    weights: Array
    heads: Array


def attend(
    qkv: QKV, visible: Array | None, p: Problem, steps: Steps, tile: Tile = WHOLE
) -> Attended:
    """The middle of the pass, for any of the heads and any of the queries."""
    Q, K, V = qkv
    scores = steps.bias(steps.scale(steps.compare(Q, K), p), p, tile)
    masked = steps.hide(scores, visible)
    weights = steps.softmax(masked, steps.stabilise)
    return Attended(scores, masked, weights, steps.weigh(weights, V))


def heads_of(p: Problem, steps: Steps) -> QKV:  # three of (h, T, d_k)
    Q, K, V = (steps.split(M, p.h) for M in steps.project(p))
    return steps.turn((Q, K, V), p)


class Evaluated(NamedTuple):
    """Every value on the way to the answer. All but H and O have the heads on their first axis."""

    Q: Array
    K: Array
    V: Array
    scores: Array
    masked: Array
    weights: Array
    heads: Array
    H: Array
    O: Array


def evaluate(problem: Problem, steps: Steps | None = None) -> Evaluated:
    """Every value of the pass. It holds all the scores at once, so it is for small problems."""
    steps = steps or steps_for(problem)
    with np.errstate(all="ignore"):  # a mistaken step may overflow on purpose
        p = steps.read(problem)
        qkv = heads_of(p, steps)
        middle = attend(qkv, steps.visible(p), p, steps)
        H = steps.merge(middle.heads)
        return Evaluated(*qkv, *middle, H, steps.output(H, p))


def largest_score(problem: Problem) -> float:
    """The largest size of a score, in any head and any sequence of the batch."""
    largest = 0.0
    with np.errstate(all="ignore"):
        for p in read(problem).batch():
            Q, K, _ = heads_of(p, steps_for(p))
            products = [np.abs(compare(q[None], k[None])).max() for q, k in zip(Q, K)]
            largest = max(largest, float(scale(np.max(products), p)))
    return largest
