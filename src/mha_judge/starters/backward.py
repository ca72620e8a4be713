import numpy as np


def attention_forward(Q, K, V):
    """Return (output, cache). Q, K and V are (T, d_k), and the cache is for the backward pass."""
    S = Q @ K.T / np.sqrt(Q.shape[-1])
    E = np.exp(S - S.max(axis=-1, keepdims=True))
    P = E / E.sum(axis=-1, keepdims=True)
    return P @ V, (Q, K, V, P)


def attention_backward(dO, cache):
    """Return (dQ, dK, dV), given the gradient dO of the output."""
    Q, K, V, P = cache
    # 1. Undo the product P V, for dV and dP.
    # 2. Undo the softmax of each row, for dS.
    # 3. Undo the scale and the product Q K^T, for dQ and dK.
    raise NotImplementedError(f"write the gradients for {len(Q)} queries and {len(K)} keys")
