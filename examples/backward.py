"""Multi-head attention with its backward pass. Each step of the forward pass is undone in turn."""

import numpy as np


def split(M, n_heads):  # (T, d_model) -> (n_heads, T, d_k)
    return M.reshape(len(M), n_heads, -1).transpose(1, 0, 2)


def merge(M):  # and back
    return M.transpose(1, 0, 2).reshape(M.shape[1], -1)


def mha_forward(X, W_Q, W_K, W_V, W_O, n_heads):
    Q, K, V = split(X @ W_Q, n_heads), split(X @ W_K, n_heads), split(X @ W_V, n_heads)
    S = Q @ K.transpose(0, 2, 1) / np.sqrt(Q.shape[-1])
    E = np.exp(S - S.max(axis=-1, keepdims=True))
    P = E / E.sum(axis=-1, keepdims=True)
    H = merge(P @ V)
    return H @ W_O, (X, W_Q, W_K, W_V, W_O, Q, K, V, P, H)


def mha_backward(dO, cache):
    X, W_Q, W_K, W_V, W_O, Q, K, V, P, H = cache
    n_heads, _, d_k = Q.shape

    # For any product C = A B, dA = dC B^T and dB = A^T dC.
    dH = split(dO @ W_O.T, n_heads)
    dV = merge(P.transpose(0, 2, 1) @ dH)
    dP = dH @ V.transpose(0, 2, 1)

    # A score raises its own weight and lowers the rest of its row, hence the row's sum.
    dS = P * (dP - (dP * P).sum(axis=-1, keepdims=True))
    dQ = merge(dS @ K) / np.sqrt(d_k)
    dK = merge(dS.transpose(0, 2, 1) @ Q) / np.sqrt(d_k)

    # X was used three times, so its gradient has three terms.
    dX = dQ @ W_Q.T + dK @ W_K.T + dV @ W_V.T
    return {"X": dX, "W_Q": X.T @ dQ, "W_K": X.T @ dK, "W_V": X.T @ dV, "W_O": H.T @ dO}
