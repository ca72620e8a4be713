"""Correct: plain Python with no numpy."""

import math


def linear(rows, W, b):
    cols = list(zip(*W))
    return [[math.fsum(x * w for x, w in zip(r, c)) + z for c, z in zip(cols, b)] for r in rows]


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        Q, K, V = linear(X, W_Q, b_Q), linear(X, W_K, b_K), linear(X, W_V, b_V)
        d = len(b_O)
        dk = d // h
        H = [[0.0] * d for _ in X]
        for lo in range(0, d, dk):
            span = range(lo, lo + dk)
            for t, q in enumerate(Q):
                s = [sum(q[c] * k[c] for c in span) / math.sqrt(dk) for k in K]
                m = max(s)
                e = [math.exp(x - m) for x in s]
                z = sum(e)
                for c in span:
                    H[t][c] = sum(p * v[c] for p, v in zip(e, V)) / z
        return linear(H, W_O, b_O)
