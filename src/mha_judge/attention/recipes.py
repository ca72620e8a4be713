"""Made-up inputs: random ones that are the same everywhere, and ones built to show a step."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .inputs import Array, Inputs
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

    def draw(self) -> Inputs:
        # RandomState promises its stream for good; Generator does not.
        random = np.random.RandomState(self.seed)

        def uniform(limit: float, *shape: int) -> Array:
            return (2 * random.random_sample(shape) - 1) * limit

        d = self.d_model
        X = uniform(self.x_max, self.T, d)
        W_Q, W_K, W_V, W_O = uniform(self.w_max, 4, d, d)
        b_Q, b_K, b_V, b_O = uniform(self.b_max, 4, d)
        return Inputs(X, W_Q, b_Q, W_K, b_K, W_V, b_V, self.h, W_O, b_O)


def mild(T: int, d_model: int, h: int, seed: int = 0) -> Inputs:
    """An input with scores near 1, on which every key has a visible weight."""
    return Recipe(seed, T, d_model, h).with_scores_near(1).draw()


def transparent(X: Array, h: int) -> Inputs:
    """Uniform attention, with identity value and output layers: O holds the column means of X."""
    d = X.shape[1]
    nothing, identity, no_bias = np.zeros((d, d)), np.eye(d), np.zeros(d)
    return Inputs(X, nothing, no_bias, nothing, no_bias, identity, no_bias, h, identity, no_bias)


def designed(q: Sequence[float], k: Sequence[float], v: Sequence[float], gain: int = 1) -> Inputs:
    """One head whose score (i, j) is gain² · q[i] · k[j], and whose values are gain² · v[j]."""
    a = transparent(np.column_stack([q, k, v, np.zeros(len(q))]).astype(float), h=1)
    W_Q, W_K, W_V = np.zeros((3, 4, 4))
    W_Q[0, :2] = W_K[1, :2] = W_V[2] = gain  # two equal columns cancel the division by √4
    return a.but(W_Q=W_Q, W_K=W_K, W_V=W_V, W_O=gain * a.W_O)


def head_counts(d_model: int) -> list[int]:
    return [h for h in range(1, d_model + 1) if d_model % h == 0]
