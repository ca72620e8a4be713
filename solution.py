"""Multi-head attention, from nested lists to nested lists, in float64.

T   tokens: the rows of X            Q, K, V   queries, keys and values
d   d_model: the columns of X        S         scores, Q K^T / sqrt(d_k)
h   heads, each d_k = d / h wide     H         the heads' outputs, softmax(S) V

Start reading at class Solution. Scores are kept in base 2, since exp2 is faster than exp.
"""

import itertools
import math
import struct
from typing import Any, Dict, List, Optional, Sequence

import numpy as np

_TILE = 32768  # scores held at once: 256 KiB stays in the processor's cache
_SAFE = 256.0  # 2**256 and 2**-256 are far from overflow, and from underflow, which is slow


def _items(name: str, value: Any) -> Sequence[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, (list, tuple)):
        raise TypeError(f"{name} must be a list, tuple or array, not {type(value).__name__}")
    if len(value) == 0:
        raise ValueError(f"{name} is empty")
    return value


def _pack(rows: Sequence[Any], d: int) -> Optional[np.ndarray]:
    """The rows as one array, or None unless each row is d finite numbers."""
    if not set(map(type, rows)) <= {list, tuple}:
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
        if not all(isinstance(row, (list, tuple)) for row in rows):
            return None
    pack = struct.Struct(f"{d}d").pack  # 3 times as fast as np.asarray; refuses text, ragged rows
    try:
        packed = np.fromiter(itertools.starmap(pack, rows), f"S{8 * d}", len(rows))
    except (struct.error, TypeError, OverflowError):
        return None
    array = np.ndarray((len(rows), d), float, packed)
    return None if b"\0" in np.isfinite(array).tobytes() else array  # .all() is slow to start


def _stack(d: int, matrices: Dict[str, Any], biases: Dict[str, Any]) -> np.ndarray:
    """Every row of every argument in one array, or an error that names the argument at fault."""
    rows: List[Any] = []
    for name, matrix in matrices.items():
        rows.extend(_items(name, matrix))
        if name != "X" and len(matrix) != d:
            raise ValueError(f"{name} has {len(matrix)} rows, but X[0] has length {d}")
    array = _pack([*rows, *biases.values()], d)
    if array is None:
        faults = [f"each row of {n}" for n, M in matrices.items() if _pack(_items(n, M), d) is None]
        faults += [name for name, bias in biases.items() if _pack([bias], d) is None]
        raise ValueError(f"{faults[0]} must be a list of d_model = {d} finite numbers")
    return array


def _average(E: np.ndarray, V: np.ndarray) -> np.ndarray:
    """The rows of V, averaged with each row of E as weights."""
    H = E @ V
    H /= E @ np.ones((E.shape[-1], 1))  # row sums; dividing H, not E, saves a pass over E
    return H


def _powers(S: np.ndarray, best: np.ndarray) -> np.ndarray:
    """2**(S - best), in place. Moving a row's best score to 0 leaves its softmax as it was."""
    S -= best
    return np.exp2(np.maximum(S, -_SAFE, out=S), out=S)


def _attend_tile(S: np.ndarray, V: np.ndarray, reach: float, margin: float) -> np.ndarray:
    """softmax(S) V, for S (heads, rows, T) and V (heads, T, d_k). Overwrites S."""
    if reach < _SAFE:
        return _average(np.exp2(S, out=S), V)
    # Large scores. exp2 is the slow step, so spend it only on keys near each row's best.
    heads, _, T = S.shape
    winner = S.argmax(axis=2)
    best = np.take_along_axis(S, winner[..., None], axis=2)
    matters = np.greater_equal(S, best - margin)
    count = np.count_nonzero(matters)
    if count == winner.size:  # each row has one key that matters: copy its value
        return V[np.arange(heads)[:, None], winner]
    if 4 * count > S.size:
        return _average(_powers(S, best), V)
    at, E = np.flatnonzero(matters), S.ravel()
    few = np.exp2(E.take(at) - best.take(at // T))
    E.fill(0.0)
    E[at] = few
    return _average(E.reshape(S.shape), V)


def _attend_numbers(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    """A head of width 1. Queries within 3 of an anchor a share its powers: 2**(q k) is 2**(a k)
    times 2**((q - a) k), and 24 terms of the exponential series give that factor to 1e-15."""
    size = np.ptp(k) / 2
    q, k = q * size, (k - k.min()) / (size or 1.0) - 1  # the same weights, with k from -1 to 1
    anchors, nearest = np.unique(6 * np.rint(q / 6), return_inverse=True)
    E = _powers(np.outer(k, anchors), np.abs(anchors))
    bases, terms = np.array([(q - anchors[nearest]) * math.log(2), k]), np.ones((24, 2, len(q)))
    for n in range(1, 24):  # terms[n] is bases**n
        np.multiply(terms[n - 1], bases, out=terms[n])
    sums = np.array([terms[:, 1] * v, terms[:, 1]]) @ E / np.cumprod([1.0, *range(1, 24)])[:, None]
    top, bottom = np.einsum("nt,snt->st", terms[:, 0], sums.take(nearest, axis=2))
    return top / bottom


def _attend(Q: np.ndarray, K: np.ndarray, V: np.ndarray) -> np.ndarray:
    """From three of (h, d_k, T) to H of that shape, a tile of scores at a time. Overwrites Q."""
    h, d_k, T = Q.shape
    if h * T * T <= 16384:  # so few scores that choosing a path would cost more than it saves
        S = K.swapaxes(1, 2) @ Q
        E = _powers(S, np.maximum.reduce(S, 1, keepdims=True))
        return V @ E / np.add.reduce(E, 1, keepdims=True)
    longest_q, longest_k = (np.einsum("hkt,hkt->ht", M, M).max(axis=1) ** 0.5 for M in (Q, K))
    reach = (longest_q * longest_k).max()  # no score is larger, since |q . k| <= |q| |k|
    if d_k == 1 and T >= 256 and reach < 1200:  # otherwise too few queries share an anchor
        return np.array(list(map(_attend_numbers, Q[:, 0], K[:, 0], V[:, 0])))
    H = Q  # each output replaces its query, since fresh memory is slow to touch
    if d_k == 1:  # NumPy does a product of width 1 without BLAS, so widen it with zeros
        Q, K = np.hstack([Q, 0 * Q]), np.hstack([K, K])
    margin = 56 + math.log2(1 + np.ptp(V))  # a key further behind moves H by less than 2**-56
    Q, V = Q.swapaxes(1, 2), V.swapaxes(1, 2)
    rows = np.clip(_TILE // T, np.clip(4 * d_k, 16, 256), T)  # BLAS wants wide heads' tiles tall
    heads = _TILE // (rows * T) or 1
    for i, t in itertools.product(range(0, h, heads), range(0, T, rows)):
        some = slice(i, i + heads)
        tile = _attend_tile(Q[some, t : t + rows] @ K[some], V[some], reach, margin)
        H[some, :, t : t + rows] = tile.swapaxes(1, 2)
    return H


class Solution:
    def multi_head_attention(
        self, X: Any, W_Q: Any, b_Q: Any, W_K: Any, b_K: Any, W_V: Any, b_V: Any,
        h: int, W_O: Any, b_O: Any,
    ) -> List[List[float]]:  # fmt: skip
        """Matrices and biases may be lists, tuples or arrays. None of them is changed."""
        X = _items("X", X)
        T, d = len(X), len(_items("each row of X", X[0]))
        matrices = {"X": X, "W_Q": W_Q, "W_K": W_K, "W_V": W_V, "W_O": W_O}
        rows = _stack(d, matrices, {"b_Q": b_Q, "b_K": b_K, "b_V": b_V, "b_O": b_O})
        x, W, b = rows[:T], rows[T:-4].reshape(4, d, d), rows[-4:]
        if isinstance(h, bool) or not isinstance(h, (int, np.integer)):
            raise TypeError(f"h must be an integer, not {type(h).__name__}")
        h = int(h)  # a narrow NumPy integer could overflow
        if h < 1 or d % h:
            raise ValueError(f"h must be a positive divisor of d_model = {d}, not {h}")

        # Q, K and V, transposed so that each head's numbers lie together: (3, d, T).
        QKV = W[:3].swapaxes(1, 2) @ x.T
        QKV += b[:3, :, None]
        QKV = QKV.reshape(3, h, -1, T)
        Q = QKV[0]
        Q *= math.log2(math.e) / math.sqrt(d // h)  # scaling Q is cheaper than scaling S
        H = _attend(Q, QKV[1], QKV[2]).reshape(d, T).T
        O = np.matmul(H, W[3], out=x)  # x is our own copy, and no longer needed
        O += b[3]
        return O.tolist()
