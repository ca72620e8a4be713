"""Correct: scales Q before the product instead of scaling the scores."""

import numpy as np


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        x = np.asarray(X, dtype=np.float64)
        n, d = x.shape
        q = ((x @ W_Q + b_Q) * (h / d) ** 0.5).reshape(n, h, -1).transpose(1, 0, 2)
        k = (x @ W_K + b_K).reshape(n, h, -1).transpose(1, 2, 0)
        v = (x @ W_V + b_V).reshape(n, h, -1).transpose(1, 0, 2)
        a = q @ k
        a -= a.max(-1, keepdims=True)
        np.exp(a, out=a)
        y = (a @ v) / a.sum(-1, keepdims=True)
        return (y.transpose(1, 0, 2).reshape(n, d) @ W_O + b_O).tolist()
