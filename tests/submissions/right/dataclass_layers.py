"""Correct: uses @dataclass together with postponed annotations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Affine:
    weight: list[list[float]]
    bias: list[float]

    def apply(self, rows: np.ndarray) -> np.ndarray:
        return rows @ np.array(self.weight, dtype=float) + self.bias


@dataclass
class Head:
    q: np.ndarray
    k: np.ndarray
    v: np.ndarray

    def output(self) -> np.ndarray:
        s = self.q @ self.k.T / np.sqrt(self.q.shape[1])
        e = np.exp(s - s.max(axis=1, keepdims=True))
        return (e / e.sum(axis=1, keepdims=True)) @ self.v


class Solution:
    def multi_head_attention(
        self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h: int, W_O, b_O
    ) -> list[list[float]]:
        rows = np.array(X, dtype=float)
        layers = [Affine(W_Q, b_Q), Affine(W_K, b_K), Affine(W_V, b_V)]
        heads = [Head(*p) for p in zip(*(np.hsplit(layer.apply(rows), h) for layer in layers))]
        return Affine(W_O, b_O).apply(np.hstack([head.output() for head in heads])).tolist()
