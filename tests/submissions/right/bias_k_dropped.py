"""Correct: leaves out b_K, which only shifts each score row by a constant."""

import numpy as np


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        X = np.array(X, dtype=float)
        got = []
        for q, k, v in zip(
            np.hsplit(X @ W_Q + b_Q, h), np.hsplit(X @ W_K, h), np.hsplit(X @ W_V + b_V, h)
        ):
            s = np.inner(q, k) / np.sqrt(k.shape[1])
            e = np.exp(s - s.max(1)[:, None])
            got.append(e / e.sum(1)[:, None] @ v)
        return (np.hstack(got) @ W_O + b_O).tolist()
