"""Correct: softmax written as exp(s - logsumexp(s))."""

import numpy as np


def logsumexp(s):
    m = s.max(axis=-1, keepdims=True)
    return m + np.log(np.exp(s - m).sum(axis=-1, keepdims=True))


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        X = np.array(X, dtype=float)
        Q, K, V = (
            np.stack(np.hsplit(X @ w + b, h)) for w, b in ((W_Q, b_Q), (W_K, b_K), (W_V, b_V))
        )
        S = Q @ K.swapaxes(1, 2) / np.sqrt(Q.shape[2])
        return (np.hstack(np.exp(S - logsumexp(S)) @ V) @ W_O + b_O).tolist()
