"""Multi-head attention as the formula states it: plain loops, and only `math`.

Slow on purpose. It is the judge's source of truth, and a valid submission where NumPy is missing.
Annotations are in quotes so that the file runs on Python 3.8 without importing `typing`.
"""

import math


def matmul(A: "list[list[float]]", B: "list[list[float]]") -> "list[list[float]]":
    """(n, m) times (m, p) gives (n, p)."""
    product = []
    for row in A:
        product_row = []
        for j in range(len(B[0])):
            total = 0.0
            for k in range(len(B)):
                total += row[k] * B[k][j]
            product_row.append(total)
        product.append(product_row)
    return product


def linear(X: "list[list[float]]", W: "list[list[float]]", b: "list[float]") -> "list[list[float]]":
    """X W + b, with b added to every row."""
    result = matmul(X, W)
    for row in result:
        for j in range(len(b)):
            row[j] += b[j]
    return result


def softmax(scores: "list[float]") -> "list[float]":
    # Shifting a row leaves its softmax unchanged. With the largest score moved to 0,
    # exp cannot overflow and the sum is at least 1.
    largest = max(scores)
    powers = [math.exp(score - largest) for score in scores]
    total = sum(powers)
    return [power / total for power in powers]


def attention(
    Q: "list[list[float]]", K: "list[list[float]]", V: "list[list[float]]"
) -> "list[list[float]]":
    """One head: softmax(Q K^T / sqrt(d_k)) V."""
    d_k = len(K[0])
    K_transposed = [[key[j] for key in K] for j in range(d_k)]
    weights = []
    for row in matmul(Q, K_transposed):
        weights.append(softmax([score / math.sqrt(d_k) for score in row]))
    return matmul(weights, V)


def all_heads(
    Q: "list[list[float]]", K: "list[list[float]]", V: "list[list[float]]", h: int
) -> "list[list[float]]":
    """Give each head its own columns, and put the heads' outputs side by side."""
    d_k = len(K[0]) // h
    H: "list[list[float]]" = [[] for _ in Q]
    for i in range(h):
        columns = slice(i * d_k, (i + 1) * d_k)
        Q_i = [row[columns] for row in Q]
        K_i = [row[columns] for row in K]
        V_i = [row[columns] for row in V]
        for t, row in enumerate(attention(Q_i, K_i, V_i)):
            H[t].extend(row)
    return H


class Solution:
    def multi_head_attention(
        self,
        X: "list[list[float]]",
        W_Q: "list[list[float]]",
        b_Q: "list[float]",
        W_K: "list[list[float]]",
        b_K: "list[float]",
        W_V: "list[list[float]]",
        b_V: "list[float]",
        h: int,
        W_O: "list[list[float]]",
        b_O: "list[float]",
    ) -> "list[list[float]]":
        Q = linear(X, W_Q, b_Q)
        K = linear(X, W_K, b_K)
        V = linear(X, W_V, b_V)
        H = all_heads(Q, K, V, h)
        return linear(H, W_O, b_O)
