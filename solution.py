"""Multi-head attention, from nested lists to nested lists, in float64.

T   tokens: the rows of X            Q, K, V   queries, keys and values
d   d_model: the columns of X        S         scores, Q K^T / sqrt(d_k)
h   heads, each d_k = d / h wide     H         the heads' outputs, softmax(S) V

Start reading at class Solution. Scores are kept in base 2, since exp2 is faster than exp.
"""

import math
import struct
from itertools import starmap
from typing import Any, Dict, List, Optional

import numpy as np

_TILE = 65536  # scores held at once: 512 KiB stays in the processor's cache
_SAFE = 600.0  # 2**600 and 2**-600 are far from the ends of float64, near 2**1023 and 2**-1022


def _length(name: str, value: Any) -> int:
    if not isinstance(value, (list, tuple)) and not getattr(value, "shape", ()):
        raise TypeError(f"{name} must be a list, tuple or array, not {type(value).__name__}")
    if len(value) == 0:
        raise ValueError(f"{name} is empty")
    return len(value)


def _pack(rows: List[Any], d: int) -> Optional[np.ndarray]:
    """The rows as one array, or None unless each row is d finite numbers."""
    if not set(map(type, rows)) <= {list, tuple}:
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
        if not all(isinstance(row, (list, tuple)) for row in rows):
            return None
    try:  # struct is three times faster than np.asarray, and refuses text and ragged rows
        packed = np.fromiter(starmap(struct.Struct(f"{d}d").pack, rows), f"S{8 * d}", len(rows))
    except (struct.error, TypeError, OverflowError):
        return None
    array = np.ndarray((len(rows), d), float, packed)
    return None if b"\0" in np.isfinite(array).tobytes() else array


def _stack(d: int, matrices: Dict[str, Any], biases: Dict[str, Any]) -> np.ndarray:
    """Every row of every argument in one array, or an error that names the argument at fault."""
    rows: List[Any] = []
    for name, matrix in matrices.items():
        if name != "X" and _length(name, matrix) != d:
            raise ValueError(f"{name} has {len(matrix)} rows, but d_model is {d}")
        rows.extend(matrix)
    array = _pack([*rows, *biases.values()], d)
    if array is None:
        faults = [f"each row of {n}" for n, M in matrices.items() if _pack(list(M), d) is None]
        faults += [name for name, bias in biases.items() if _pack([bias], d) is None]
        raise ValueError(f"{faults[0]} must be a list of d_model = {d} finite numbers")
    return array


def _average(S: np.ndarray, V: np.ndarray) -> np.ndarray:
    """softmax(S) V, for scores that are safe to exponentiate. Overwrites S."""
    np.exp2(S, out=S)
    H = S @ V
    H /= S @ np.ones((S.shape[-1], 1))  # row sums; dividing H, not S, saves a pass over S
    return H


def _shift(S: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Move each row's best score to 0, in place. That leaves the softmax as it was."""
    S -= best[..., None]
    return S.clip(-_SAFE, 0.0, out=S)  # exp2 is ten times slower where it underflows


def _attend_tile(S: np.ndarray, V: np.ndarray) -> np.ndarray:
    """softmax(S) V, for S (heads, rows, T) and V (heads, T, d_k). Overwrites S."""
    heads, rows, T = S.shape
    winner = S.argmax(axis=2)
    at = winner + np.arange(0, S.size, T).reshape(heads, rows)  # places in the flattened S
    best = S.take(at)
    if np.abs(best).max() < _SAFE:
        return _average(S, V)
    # Huge scores. Where no key comes near the winner, the row of H is just the winner's value.
    S.put(at, -np.inf)
    contested = S.max(axis=2) >= best - _SAFE
    S.put(at, best)
    if 2 * np.count_nonzero(contested) > contested.size:
        return _average(_shift(S, best), V)
    H = V[np.arange(heads)[:, None], winner]
    for i in np.flatnonzero(contested.any(axis=1)):
        close = contested[i]
        H[i, close] = _average(_shift(S[i, close], best[i, close]), V[i])
    return H


def _attend(Q: np.ndarray, K: np.ndarray, V: np.ndarray) -> np.ndarray:
    """From three of (h, d_k, T) to H as (T, h, d_k), one tile of scores at a time."""
    h, d_k, T = Q.shape
    if h * T * T <= 4096:  # so few scores that choosing a path would cost more than it saves
        S = K.swapaxes(1, 2) @ Q
        S -= np.maximum.reduce(S, 1, keepdims=True)
        np.exp2(np.maximum(S, -_SAFE), out=S)
        return (V @ S / np.add.reduce(S, 1, keepdims=True)).transpose(2, 0, 1)
    if d_k == 1:  # NumPy does a product of width 1 without BLAS, so widen it with zeros
        Q, K = np.hstack([Q, 0 * Q]), np.hstack([K, K])
    Q, V = Q.swapaxes(1, 2), V.swapaxes(1, 2)
    rows = min(T, max(_TILE // T, min(8 * d_k, 256), 16))  # wide heads need tall tiles for BLAS
    heads = max(_TILE // (rows * T), 1)
    H = np.empty((T, h, d_k))
    for i in range(0, h, heads):
        some = slice(i, i + heads)
        for t in range(0, T, rows):
            tile = _attend_tile(Q[some, t : t + rows] @ K[some], V[some])
            H[t : t + rows, some] = tile.swapaxes(0, 1)
    return H


class Solution:
    def multi_head_attention(
        self, X: Any, W_Q: Any, b_Q: Any, W_K: Any, b_K: Any, W_V: Any, b_V: Any,
        h: int, W_O: Any, b_O: Any,
    ) -> List[List[float]]:  # fmt: skip
        """Matrices and biases may be lists, tuples or arrays. None of them is changed."""
        T, d = _length("X", X), _length("each row of X", X[0])
        if isinstance(h, bool) or not isinstance(h, (int, np.integer)):
            raise TypeError(f"h must be an integer, not {type(h).__name__}")
        if h < 1 or d % h:
            raise ValueError(f"h must be a positive divisor of d_model = {d}, not {h}")
        matrices = {"X": X, "W_Q": W_Q, "W_K": W_K, "W_V": W_V, "W_O": W_O}
        rows = _stack(d, matrices, {"b_Q": b_Q, "b_K": b_K, "b_V": b_V, "b_O": b_O})
        x, W, b = rows[:T], rows[T:-4].reshape(4, d, d), rows[-4:]

        # Q, K and V, transposed so that each head's numbers lie together: (3, d, T).
        QKV = W[:3].swapaxes(1, 2) @ x.T
        QKV += b[:3, :, None]
        QKV = QKV.reshape(3, h, -1, T)
        Q = QKV[0]
        Q *= math.log2(math.e) / math.sqrt(d // h)  # scaling Q is cheaper than scaling S
        O = _attend(Q, QKV[1], QKV[2]).reshape(T, d) @ W[3]
        O += b[3]
        return O.tolist()
