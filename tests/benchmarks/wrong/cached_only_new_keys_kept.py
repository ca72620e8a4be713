# FLAGS: --causal
import numpy as np


def attention(x, W_q, W_k, W_v, W_o, n_heads, past=None):
    T, d_model = x.shape
    d_k = d_model // n_heads
    q = (x @ W_q).reshape(T, n_heads, d_k).swapaxes(0, 1)
    k = (x @ W_k).reshape(T, n_heads, d_k).swapaxes(0, 1)
    v = (x @ W_v).reshape(T, n_heads, d_k).swapaxes(0, 1)
    if past is not None:
        k = np.concatenate([past[0], k], axis=1)
        v = np.concatenate([past[1], v], axis=1)
    total = k.shape[1]
    scores = q @ k.swapaxes(1, 2) / np.sqrt(d_k)
    allowed = np.tril(np.ones((T, total), dtype=bool), k=total - T)
    scores = np.where(allowed, scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    weights = weights / weights.sum(axis=-1, keepdims=True)
    out = (weights @ v).swapaxes(0, 1).reshape(T, d_model)
    return out @ W_o, (k[:, -T:], v[:, -T:])  # FAULT
