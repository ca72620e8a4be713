"""Made-up inputs: random ones that are the same everywhere, and ones built to show a step."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from . import forward
from .problem import Array, Problem
from .validation import LIMITS


class Recipe(NamedTuple):
    """Entries are uniform within ±x_max in X, ±w_max in weights and ±b_max in biases."""

    seed: int
    T: int
    d_model: int
    h: int
    x_max: float = LIMITS["X"]
    w_max: float = LIMITS["W"]
    b_max: float = LIMITS["b"]

    def with_scores_near(self, size: float) -> "Recipe":
        """The same shape, scaled so that the scores' standard deviation is about `size`."""
        w_max = round(math.sqrt(3 * size / self.d_model), 3)
        return self._replace(x_max=1.7, w_max=w_max, b_max=0.5)

    def draw(self) -> Problem:
        # RandomState promises its stream for good; Generator does not.
        random = np.random.RandomState(self.seed)

        def uniform(limit: float, *shape: int) -> Array:
            return (2 * random.random_sample(shape) - 1) * limit

        d = self.d_model
        X = uniform(self.x_max, self.T, d)
        W_Q, W_K, W_V, W_O = uniform(self.w_max, 4, d, d)
        b_Q, b_K, b_V, b_O = uniform(self.b_max, 4, d)
        return Problem(X, W_Q, b_Q, W_K, b_K, W_V, b_V, self.h, W_O, b_O)


def random_problem(T: int, d_model: int, h: int, seed: int = 0) -> Problem:
    """An input with scores near 1, on which every key has a visible weight."""
    return Recipe(seed, T, d_model, h).with_scores_near(1).draw()


# T, d_model, h and d_k all differ, and so does the size of a batch.
ORDINARY = random_problem(5, 6, 2)
ONE_TOKEN = random_problem(1, 6, 2)


def transparent(X: Array, h: int) -> Problem:
    """Uniform attention, with identity value and output layers: O holds the column means of X."""
    d = X.shape[1]
    nothing, identity, no_bias = np.zeros((d, d)), np.eye(d), np.zeros(d)
    return Problem(X, nothing, no_bias, nothing, no_bias, identity, no_bias, h, identity, no_bias)


def designed(q: Sequence[float], k: Sequence[float], v: Sequence[float], gain: int = 1) -> Problem:
    """One head whose score (i, j) is gain² · q[i] · k[j], and whose values are gain² · v[j]."""
    p = transparent(np.column_stack([q, k, v, np.zeros(len(q))]).astype(float), h=1)
    W_Q, W_K, W_V = np.zeros((3, 4, 4))
    W_Q[0, :2] = W_K[1, :2] = W_V[2] = gain  # two equal columns cancel the division by √4
    return p.but(W_Q=W_Q, W_K=W_K, W_V=W_V, W_O=gain * p.W_O)


def swept(shares: Array, d_model: int, h: int = 1, top: float = math.inf) -> Problem:
    """Row i's scores lie near shares[i] · top, with the other sign in every second head.

    `top` is cut to what the limits allow. Of three rows in turn, one has tied best keys with others
    close behind, one has a single best key, and one has the tied keys alone.
    It needs d_model ≥ 5 and d_k ≥ 2.
    """
    T, d_k = len(shares), d_model // h
    # Columns 0 to 2 of X make the gaps and the values. Q and K split the rest, unless rows agree.
    for_q = for_k = np.arange(3, d_model)
    if (shares != 1).any():
        for_q, for_k = np.array_split(for_q, 2)
    gain = len(for_q) * len(for_k) * LIMITS["W"] ** 2 * (d_k - 1) / math.sqrt(d_k)
    x = min(LIMITS["X"], math.sqrt(top / gain))
    X = np.full((T, d_model), float(x))
    X[:, for_q] *= shares[:, None]
    X[:, 0] = np.resize([1, -1, 80], T) * round(math.sqrt(d_k), 1)
    X[:, 1] = (np.resize([0, -1, 0, -2], T) * np.linspace(1, 1.5, T)).round(3)
    # Rounding moves the weights by 1e-16 of the scores, so higher scores need smaller values.
    X[:, 2] = np.resize([1, -1, 0, -0.5], T) * round(min(4, 1e10 / (gain * x * x)), 5)
    W_Q, W_K, W_V = np.zeros((3, d_model, d_model), np.int64)
    levels = LIMITS["W"] * (np.arange(d_model) % d_k > 0)
    W_Q[for_q], W_K[for_k] = levels, levels * np.resize([1, -1], h).repeat(d_k)
    W_Q[0, ::d_k] = W_K[1, ::d_k] = W_V[2] = 1
    return transparent(X, h).but(W_Q=W_Q, W_K=W_K, W_V=W_V, W_O=np.eye(d_model, dtype=np.int64))


def cancelling_scores(p: Problem, left: float) -> Problem:
    """The terms of each score cancel in pairs, but for the share `left`. It needs an even d_k."""
    return p.but(
        W_Q=_paired(p.W_Q, 1, 0.7),
        b_Q=_paired(p.b_Q, 1, 0.7),
        W_K=_paired(p.W_K, 0.7, left - 1),
        b_K=_paired(p.b_K, 0.7, left - 1),
    )


def cancelling_outputs(p: Problem, left: float) -> Problem:
    """The terms of H W_O cancel in pairs, but for the share `left`. It needs an even d_k."""
    W_O = _paired(p.W_O.T, 0.7, left - 1).T
    return p.but(W_V=_paired(p.W_V, 1, 0.7), b_V=_paired(p.b_V, 1, 0.7), W_O=W_O)


def _paired(M: Array, first: float, second: float) -> Array:
    """Two multiples of each even column. Unequal ones round differently in float32."""
    return np.kron(M[..., ::2], [first, second])


def head_counts(d_model: int) -> list[int]:
    return [h for h in range(1, d_model + 1) if d_model % h == 0]


def resized(p: Problem, d_model: int, h: int) -> Problem:
    """A problem like `p` with these sizes, for a layer that is already built.

    One that was designed keeps its very scores, if it fits. Any other keeps their size.
    """
    calling = {"features": p.features, "is_training": p.is_training}
    if p.d_model > d_model or p.d_k > d_model // h or p.W_Q.all():
        drawn = _ordinary_weights(d_model, h)
        X = np.random.RandomState(p.X.size + p.h).uniform(-1.7, 1.7, (p.T, d_model))
        wanted = forward.largest_score(p.but(features=()))
        gain = math.sqrt(wanted / forward.largest_score(drawn.but(X=X)))
        return drawn.but(X=X * np.clip(gain, 0.1, 500), **calling)

    def widened(M: Array) -> Array:  # each new head is an old one, padded with zeros
        heads = M.reshape(len(M), p.h, p.d_k)[:, np.arange(h) % p.h]
        return np.pad(heads, [(0, 0), (0, 0), (0, d_model // h - p.d_k)]).reshape(len(M), -1)

    spare = d_model - p.d_model
    stretch = math.sqrt(d_model // h / p.d_k)  # it makes up for the larger divisor
    p = forward.read(p.but(W_Q=p.W_Q * stretch, b_Q=p.b_Q * stretch))
    layers = {}
    for part in "QKV":
        layers[f"W_{part}"] = np.pad(widened(getattr(p, f"W_{part}")), [(0, spare), (0, 0)])
        layers[f"b_{part}"] = widened(getattr(p, f"b_{part}")[None])[0]
    X = np.pad(p.X, [(0, 0), (0, spare)])
    return transparent(X, h).but(**layers, **calling)


@lru_cache(4)
def _ordinary_weights(d_model: int, h: int) -> Problem:
    """One draw, since a wide layer's weights would fill the memory if each case had its own."""
    return random_problem(1, d_model, h)
