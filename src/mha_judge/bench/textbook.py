"""The NumPy solution as it is usually taught: the yardstick of the benchmark."""

import math
from typing import Any

import numpy as np


class Solution:
    def multi_head_attention(
        self, X: Any, W_Q: Any, b_Q: Any, W_K: Any, b_K: Any, W_V: Any, b_V: Any,
        h: int, W_O: Any, b_O: Any,
    ) -> Any:  # fmt: skip
        X, W_Q, b_Q, W_K, b_K, W_V, b_V, W_O, b_O = (
            np.asarray(value, dtype=float) for value in (X, W_Q, b_Q, W_K, b_K, W_V, b_V, W_O, b_O)
        )
        T, d_model = X.shape
        d_k = d_model // h
        Q = (X @ W_Q + b_Q).reshape(T, h, d_k).transpose(1, 0, 2)
        K = (X @ W_K + b_K).reshape(T, h, d_k).transpose(1, 0, 2)
        V = (X @ W_V + b_V).reshape(T, h, d_k).transpose(1, 0, 2)
        scores = Q @ K.transpose(0, 2, 1) * (1 / math.sqrt(d_k))
        powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
        weights = powers / powers.sum(axis=-1, keepdims=True)
        H = (weights @ V).transpose(1, 0, 2).reshape(T, d_model)
        return (H @ W_O + b_O).tolist()
