"""The catalogue of mistakes: each is one change to the model's steps.

`instead_of` replaces a step. `after` changes a step's result, and is also given the inputs as
they came. Within a step, the commoner mistake comes first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from .inputs import Array, Inputs
from .model import QKV, RIGHT, Change, Steps, project, softmax, trace

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Mistake:
    name: str
    stage: str
    what: str  # completes "your output matches ..."
    fix: str
    step: str
    change: Callable[..., Any]
    replaces: bool

    def applied(self, steps: Steps, inputs: Inputs) -> Steps:
        right = getattr(steps, self.step)

        def followed(*arguments: Any) -> Any:
            return self.change(right(*arguments), inputs)

        changes: dict[str, Any] = {self.step: self.change if self.replaces else followed}
        return steps._replace(**changes)


CATALOGUE: list[Mistake] = []


def output_with(inputs: Inputs, *mistakes: Mistake) -> Array:
    steps = RIGHT
    for mistake in sorted(mistakes, key=lambda mistake: not mistake.replaces):
        steps = mistake.applied(steps, inputs)
    return trace(inputs, steps).O


def _register(replaces: bool, step: str, stage: str, what: str, fix: str) -> Callable[[F], F]:
    def add(change: F) -> F:
        CATALOGUE.append(Mistake(change.__name__, stage, what, fix, step, change, replaces))
        return change

    return add


instead_of, after = partial(_register, True), partial(_register, False)

# ---- projection

LAYER = "compute X @ W + b for each of Q, K and V, with its own W and b"


@after("read", "projection", "leaving out b_Q", "add b_Q; only b_K cancels in the softmax")
def bias_q_dropped(a: Inputs, _: Inputs) -> Inputs:
    return a.but(b_Q=0 * a.b_Q)


@after("read", "projection", "leaving out b_V", "add b_V to every row of V")
def bias_v_dropped(a: Inputs, _: Inputs) -> Inputs:
    return a.but(b_V=0 * a.b_V)


@instead_of("project", "projection", "leaving out b_Q, b_K and b_V", LAYER)
def biases_dropped(a: Inputs) -> QKV:
    return a.X @ a.W_Q, a.X @ a.W_K, a.X @ a.W_V


@after("read", "projection", "X Wᵀ in all four layers", "use X @ W: the weights are (in, out)")
def weights_transposed(a: Inputs, _: Inputs) -> Inputs:
    return a.map(np.transpose).but(X=a.X)


@after("read", "projection", "X Wᵀ for Q, K and V", "use X @ W: the weights are (in, out)")
def qkv_weights_transposed(a: Inputs, _: Inputs) -> Inputs:
    return a.but(W_Q=a.W_Q.T, W_K=a.W_K.T, W_V=a.W_V.T)


@instead_of("project", "projection", "(X + b) W", LAYER)
def bias_before_product(a: Inputs) -> QKV:
    return (a.X + a.b_Q) @ a.W_Q, (a.X + a.b_K) @ a.W_K, (a.X + a.b_V) @ a.W_V


@after("read", "projection", "making K with W_Q", LAYER)
def keys_from_w_q(a: Inputs, _: Inputs) -> Inputs:
    return a.but(W_K=a.W_Q)


@after("project", "projection", "using K as the values", LAYER)
def keys_as_values(qkv: QKV, _: Inputs) -> QKV:
    return qkv[0], qkv[1], qkv[1]


@after("project", "projection", "K and V changing places", LAYER)
def keys_and_values_swapped(qkv: QKV, _: Inputs) -> QKV:
    return qkv[0], qkv[2], qkv[1]


@after("project", "projection", "using X itself as the values", LAYER)
def values_not_projected(qkv: QKV, a: Inputs) -> QKV:
    return qkv[0], qkv[1], a.X.astype(float)


@after("read", "projection", "X W summed over T terms", "sum over d_model terms, len(W)")
def product_assumes_square(a: Inputs, _: Inputs) -> Inputs:
    summed = np.zeros((a.d_model, 1))
    summed[np.arange(a.T)] = 1  # an IndexError when T > d_model, as in the loop itself
    return a.but(**{name: W * summed for name, W in a.arrays().items() if name[0] == "W"})


# ---- split

SPLIT = "reshape to (T, h, d_k), then swap the first two axes"


@instead_of("split", "split", "reshaping straight to (h, T, d_k)", SPLIT)
def split_no_transpose(M: Array, h: int) -> Array:
    return M.reshape(h, len(M), -1)


@instead_of("split", "split", "dealing columns out to the heads in turn", SPLIT)
def split_interleaved(M: Array, h: int) -> Array:
    return M.reshape(len(M), -1, h).transpose(2, 0, 1)


@after("read", "split", "one head over all columns", "run attention on each head's own columns")
def heads_ignored(a: Inputs, _: Inputs) -> Inputs:
    return a.but(h=1)


@after("read", "split", "d_k heads of width h", "make h heads of width d_k = d_model // h")
def heads_and_width_swapped(a: Inputs, _: Inputs) -> Inputs:
    return a.but(h=a.d_k)


@after("split", "split", "every head reading the first d_k columns", "start head i at i * d_k")
def slice_never_moves(M: Array, _: Inputs) -> Array:
    return np.broadcast_to(M[0], M.shape)


@instead_of("project", "split", "cutting [Q | K | V] into heads first", "separate Q, K and V first")
def fused_split_order(a: Inputs) -> QKV:
    parts = np.hstack(project(a)).reshape(a.T, a.h, 3, a.d_k)
    Q, K, V = parts.transpose(2, 0, 1, 3).reshape(3, a.T, -1)
    return Q, K, V


# ---- scores

SCALE = "divide by √d_k, where d_k = d_model / h"
NO_MASK = "remove the mask: every token sees every token"


@instead_of("scale", "scores", "dividing by √d_model", SCALE)
def scale_sqrt_d_model(S: Array, a: Inputs) -> Array:
    return S / math.sqrt(a.d_model)


@instead_of("scale", "scores", "scores that are never scaled", SCALE)
def scale_missing(S: Array, _: Inputs) -> Array:
    return S


@instead_of("scale", "scores", "dividing by d_k, with no square root", SCALE)
def scale_no_sqrt(S: Array, a: Inputs) -> Array:
    return S / a.d_k


@instead_of("scale", "scores", "dividing by d_model", SCALE)
def scale_d_model(S: Array, a: Inputs) -> Array:
    return S / a.d_model


@instead_of("scale", "scores", "dividing by √h", SCALE)
def scale_sqrt_h(S: Array, a: Inputs) -> Array:
    return S / math.sqrt(a.h)


@instead_of("scale", "scores", "dividing by √T", SCALE)
def scale_sqrt_t(S: Array, a: Inputs) -> Array:
    return S / math.sqrt(a.T)


@instead_of("scale", "scores", "multiplying by √d_k", SCALE)
def scale_multiplied(S: Array, a: Inputs) -> Array:
    return S * math.sqrt(a.d_k)


@instead_of("scale", "scores", "dividing by √d_k rounded down", "keep the root as a float")
def scale_integer_root(S: Array, a: Inputs) -> Array:
    return S / math.isqrt(a.d_k)


@instead_of("compare", "scores", "K Qᵀ", "compute Q Kᵀ: a row belongs to one query")
def query_key_swapped(Q: Array, K: Array) -> Array:
    return K @ Q.swapaxes(1, 2)


@instead_of("compare", "scores", "reshaping K to (d_k, T)", "transpose K; a reshape does not")
def keys_reshaped(Q: Array, K: Array) -> Array:
    return Q @ K.reshape(len(K), K.shape[2], -1)


@after("scale", "scores", "a causal mask", NO_MASK)
def causal_mask(S: Array, _: Inputs) -> Array:
    return np.where(np.tri(*S.shape[1:], dtype=np.bool_), S, -np.inf)


@after("scale", "scores", "hiding each token from itself", NO_MASK)
def diagonal_mask(S: Array, _: Inputs) -> Array:
    return np.where(np.eye(*S.shape[1:], dtype=np.bool_), -np.inf, S)


# ---- softmax

ROW_MAX = "subtract each row's own maximum before exp: S - S.max(axis=-1, keepdims=True)"
ROW_SUM = "divide each row of exp by its own sum: axis=-1, keepdims=True"


@instead_of("stabilise", "softmax", "exp of the raw scores, which overflows", ROW_MAX)
def softmax_no_max(S: Array) -> Array:
    return S


@instead_of("stabilise", "softmax", "subtracting one maximum for all heads and rows", ROW_MAX)
def global_max(S: Array) -> Array:
    return S - S.max()


@instead_of("stabilise", "softmax", "subtracting one maximum for a whole head", ROW_MAX)
def head_max(S: Array) -> Array:
    return S - S.max(axis=(1, 2), keepdims=True)


@instead_of("stabilise", "softmax", "a row maximum that starts at 0", "start it at -inf")
def max_starts_at_zero(S: Array) -> Array:
    return S - S.max(axis=2, keepdims=True, initial=0.0)


@instead_of("stabilise", "softmax", "row maxima without keepdims", ROW_MAX)
def max_no_keepdims(S: Array) -> Array:
    return S - S.max(axis=2)[:, None, :]


@instead_of("stabilise", "softmax", "subtracting each column's maximum", ROW_MAX)
def max_over_queries(S: Array) -> Array:
    return S - S.max(axis=1, keepdims=True)


@instead_of("stabilise", "softmax", "subtracting each row's mean, which overflows", ROW_MAX)
def mean_subtracted(S: Array) -> Array:
    return S - S.mean(axis=2, keepdims=True)


@instead_of("softmax", "softmax", "a softmax down each column", ROW_SUM)
def softmax_over_queries(S: Array, stabilise: Change) -> Array:
    return softmax(S.swapaxes(1, 2), stabilise).swapaxes(1, 2)


@instead_of("softmax", "softmax", "a softmax across the heads", ROW_SUM)
def softmax_over_heads(S: Array, stabilise: Change) -> Array:
    return softmax(S.swapaxes(0, 2), stabilise).swapaxes(0, 2)


@instead_of("softmax", "softmax", "one softmax over a head's whole matrix", ROW_SUM)
def softmax_over_matrix(S: Array, stabilise: Change) -> Array:
    return softmax(S.reshape(len(S), 1, -1), stabilise).reshape(S.shape)


@instead_of("softmax", "softmax", "row sums without keepdims", ROW_SUM)
def softmax_no_keepdims(S: Array, stabilise: Change) -> Array:
    E = np.exp(stabilise(S))
    return E / E.sum(axis=2)[:, None, :]


@instead_of("softmax", "softmax", "exp with no division by the sum", ROW_SUM)
def softmax_not_normalised(S: Array, stabilise: Change) -> Array:
    return np.exp(stabilise(S))


@instead_of("softmax", "softmax", "using the scores as weights", "apply a softmax to each row")
def softmax_missing(S: Array, _: Change) -> Array:
    return S


@instead_of("softmax", "softmax", "a softmax applied twice", "apply it once")
def softmax_twice(S: Array, stabilise: Change) -> Array:
    return softmax(softmax(S, stabilise), stabilise)


@instead_of("softmax", "softmax", "taking only the best key", "weigh every key by the softmax")
def hard_max(S: Array, _: Change) -> Array:
    return np.eye(S.shape[2])[S.argmax(axis=2)]


@after("project", "softmax", "counting a repeated token once", "keep tokens in a list, by position")
def duplicates_collapsed(qkv: QKV, a: Inputs) -> QKV:
    kept = list({tuple(token): t for t, token in enumerate(a.X.tolist())}.values())
    return qkv[0], qkv[1][kept], qkv[2][kept]


def _padded(block: int, qkv: QKV, a: Inputs) -> QKV:
    zeros = np.zeros((-a.T % block if block < a.T else 0, a.d_model))
    return qkv[0], np.vstack([qkv[1], zeros]), np.vstack([qkv[2], zeros])


CATALOGUE += [
    Mistake(
        f"padding_{block}_unmasked",
        "softmax",
        f"padding the last block of {block} keys with zeros",
        "cut the last block short, or give the padding a score of -inf",
        step="project",
        change=partial(_padded, block),
        replaces=False,
    )
    for block in (16, 32)
]

# ---- weighting

WEIGH = "compute weights @ V, and nothing more"


@instead_of("weigh", "weighting", "multiplying V by the transposed weights", WEIGH)
def attention_transposed(P: Array, V: Array) -> Array:
    return P.swapaxes(1, 2) @ V


@instead_of("weigh", "weighting", "a mean of the weighted values, not their sum", WEIGH)
def weighted_mean(P: Array, V: Array) -> Array:
    return P @ V / V.shape[1]


@instead_of("weigh", "weighting", "summing V[i] where V[j] is meant", WEIGH)
def own_value_only(P: Array, V: Array) -> Array:
    return P.sum(axis=2, keepdims=True) * V


@after("softmax", "weighting", "dividing the weights by √d_k", "scale the scores, and only them")
def weights_scaled(P: Array, a: Inputs) -> Array:
    return P / math.sqrt(a.d_k)


# ---- merge

MERGE = "move the axes back to (T, h, d_k), then reshape to (T, d_model)"


@instead_of("merge", "merge", "reshaping (h, T, d_k) straight to (T, d_model)", MERGE)
def merge_no_transpose(H: Array) -> Array:
    return H.reshape(H.shape[1], -1)


@instead_of("merge", "merge", "interleaving the heads' columns", MERGE)
def merge_interleaved(H: Array) -> Array:
    return H.transpose(1, 2, 0).reshape(H.shape[1], -1)


@instead_of("merge", "merge", "the heads in reverse order", "put head 0 first")
def merge_reversed(H: Array) -> Array:
    return np.hstack(list(H[::-1]))


@after("weigh", "merge", "keeping only the last head", "store each head inside the loop")
def last_head_only(H: Array, _: Inputs) -> Array:
    return np.concatenate([0 * H[:-1], H[-1:]])


# ---- output

OUTPUT = "return H @ W_O + b_O"


@instead_of("output", "output", "returning H with no output layer", OUTPUT)
def no_output_projection(H: Array, _: Inputs) -> Array:
    return H


@after("read", "output", "leaving out b_O", OUTPUT)
def bias_o_dropped(a: Inputs, _: Inputs) -> Inputs:
    return a.but(b_O=0 * a.b_O)


@after("read", "output", "adding b_O once for each head", OUTPUT)
def bias_o_per_head(a: Inputs, _: Inputs) -> Inputs:
    return a.but(b_O=a.h * a.b_O)


@after("read", "output", "H W_Oᵀ", OUTPUT)
def output_weights_transposed(a: Inputs, _: Inputs) -> Inputs:
    return a.but(W_O=a.W_O.T)


@after("output", "output", "adding X to the result, as a residual block does", OUTPUT)
def residual_added(O: Array, a: Inputs) -> Array:
    return O + a.X.astype(float)


# ---- precision

FLOATS = "convert every input with dtype=float, which is float64"


@instead_of("read", "precision", "computing in float32", FLOATS)
def float32(a: Inputs) -> Inputs:
    return a.map(lambda array: array.astype(np.float32))


@after("softmax", "precision", "keeping the weights in float32", "keep them in float64")
def float32_weights(P: Array, _: Inputs) -> Array:
    return P.astype(np.float32)


@after("weigh", "precision", "storing H in an int array, such as zeros_like(V)", FLOATS)
def int_buffer(H: Array, a: Inputs) -> Array:
    return np.trunc(H) if all(M.dtype.kind == "i" for M in (a.X, a.W_V, a.b_V)) else H


@after("weigh", "precision", "storing H in an int array, such as zeros_like(X)", FLOATS)
def int_buffer_like_x(H: Array, a: Inputs) -> Array:
    return np.trunc(H) if a.X.dtype.kind == "i" else H


@after("output", "precision", "rounding to 2 decimals", "do not round")
def rounded(O: Array, _: Inputs) -> Array:
    return O.round(2)


# ---- shape

SHAPE = "return T rows of d_model numbers, even when T or d_model is 1"


@after("output", "shape", "a bare squeeze(), which drops every axis of length 1", SHAPE)
def squeezed(O: Array, _: Inputs) -> Array:
    return O.squeeze()


@after("output", "shape", "keeping a batch axis", SHAPE)
def batch_axis_kept(O: Array, _: Inputs) -> Array:
    return O[None]


@after("output", "shape", "returning Oᵀ", SHAPE)
def output_transposed(O: Array, _: Inputs) -> Array:
    return O.T
