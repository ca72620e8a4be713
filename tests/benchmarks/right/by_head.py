import numpy as np


class Solution:
    def multi_head_attention(self, X, W_Q, b_Q, W_K, b_K, W_V, b_V, h, W_O, b_O):
        X = np.array(X, dtype=float)
        Q = X @ np.array(W_Q) + np.array(b_Q)
        K = X @ np.array(W_K) + np.array(b_K)
        V = X @ np.array(W_V) + np.array(b_V)
        d_k = X.shape[1] // h
        H = np.zeros(X.shape)
        for i in range(h):
            columns = slice(i * d_k, (i + 1) * d_k)
            S = Q[:, columns] @ K[:, columns].T / np.sqrt(d_k)
            S = S - S.max(axis=1, keepdims=True)
            P = np.exp(S)
            P = P / P.sum(axis=1, keepdims=True)
            H[:, columns] = P @ V[:, columns]
        return (H @ np.array(W_O) + np.array(b_O)).tolist()
