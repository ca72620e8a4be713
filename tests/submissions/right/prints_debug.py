"""Correct: prints debug text on stdout, both at import and during the call."""

import sys

import numpy as np

print("solution loaded")


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        X = np.array(X, dtype=float)
        print("输入形状", X.shape, "h =", h)
        Q, K, V = (np.hsplit(X @ w + b, h) for w, b in ((W_Q, b_Q), (W_K, b_K), (W_V, b_V)))
        heads = []
        for i in range(h):
            s = Q[i] @ K[i].T / np.sqrt(Q[i].shape[1])
            e = np.exp(s - s.max(1, keepdims=True))
            p = e / e.sum(1, keepdims=True)
            print(p[:2].round(3).tolist())
            heads.append(p @ V[i])
        sys.stdout.write("done, no newline")
        return (np.hstack(heads) @ W_O + b_O).tolist()
