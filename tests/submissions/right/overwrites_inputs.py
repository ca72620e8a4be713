"""Correct: rescales W_Q and b_Q in place, writes the answer into X and returns X itself."""

import math


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        d = len(b_O)
        dk = d // h
        for row in W_Q + [b_Q]:
            for j in range(d):
                row[j] /= math.sqrt(dk)

        def through(x, W, b):
            return [b[j] + sum(x[i] * W[i][j] for i in range(d)) for j in range(d)]

        K = [through(x, W_K, b_K) for x in X]
        V = [through(x, W_V, b_V) for x in X]
        for x in X:
            x[:] = through(x, W_Q, b_Q)
            for a in range(0, d, dk):
                s = [sum(x[c] * k[c] for c in range(a, a + dk)) for k in K]
                m = max(s)
                e = [math.exp(t - m) for t in s]
                z = sum(e)
                x[a : a + dk] = [sum(p * v[c] for p, v in zip(e, V)) / z for c in range(a, a + dk)]
            x[:] = through(x, W_O, b_O)
        return X
