import numpy as np


def softmax(x):
    shifted = x - np.max(x, axis=-1, keepdims=True)
    powers = np.exp(shifted)
    return powers / np.sum(powers, axis=-1, keepdims=True)


def split_heads(x, num_heads):
    batch, length, width = x.shape
    x = x.reshape(batch, length, num_heads, width // num_heads)
    return x.transpose(0, 2, 1, 3)


def multi_head_attention(x, W_q, W_k, W_v, W_o, num_heads, mask=None):
    Q = split_heads(x @ W_q, num_heads)
    K = split_heads(x @ W_k, num_heads)
    V = split_heads(x @ W_v, num_heads)
    scores = Q @ K.transpose(0, 1, 3, 2) / np.sqrt(Q.shape[-1])
    if mask is not None:
        scores = np.where(mask, scores, -1e9)
    weights = softmax(scores)
    heads = weights @ K[..., : V.shape[-1]]  # FAULT
    joined = heads.transpose(0, 2, 1, 3).reshape(x.shape)
    return joined @ W_o
