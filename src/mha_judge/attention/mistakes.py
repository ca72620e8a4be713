"""The catalogue of mistakes: each is one change to the steps of the forward pass.

`instead_of` replaces a step. `after` changes a step's result, and is also given the problem as it
came. Within a step, the commoner mistake comes first. A variant's mistakes are in its own file.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..messages import Message
from .forward import QKV, Change, Stage, Steps, project, softmax, steps_for
from .problem import WEIGHTS, Array, Problem

StepFunction = Callable[..., Any]


@dataclass(frozen=True)
class Mistake:
    name: str
    stage: Stage
    step: str  # where the pass is changed, which may be before the place of the mistake
    change: StepFunction
    replaces: bool
    what: Message  # completes "your output matches ..."
    fix: Message
    needs: tuple[str, ...] = ()  # the statement's arguments, without which it makes no sense
    when: Callable[[Problem], bool] = lambda _: True  # some problem tried must be like this
    skips: str = ""  # a second step, which is left out

    def applied(self, steps: Steps, problem: Problem) -> Steps:
        right = getattr(steps, self.step)

        def followed(*arguments: Any) -> Any:
            return self.change(right(*arguments), problem)

        changes: dict[str, Any] = {self.step: self.change if self.replaces else followed}
        if self.skips:
            changes[self.skips] = lambda unchanged, _: unchanged
        return steps._replace(**changes)


@dataclass(frozen=True)
class Section:
    """Decorators that add the mistakes of one stage to a list."""

    mistakes: list[Mistake]
    stage: Stage

    def instead_of(
        self, step: str, what: str, fix: Message, *needs: str, **more: Any
    ) -> StepFunction:
        return partial(self._add, step, True, Message(what), fix, needs, more)

    def after(self, step: str, what: str, fix: Message, *needs: str, **more: Any) -> StepFunction:
        return partial(self._add, step, False, Message(what), fix, needs, more)

    def _add(
        self,
        step: str,
        replaces: bool,
        what: Message,
        fix: Message,
        needs: Any,
        more: Any,
        f: StepFunction,
    ) -> StepFunction:
        mistake = Mistake(f.__name__, self.stage, step, f, replaces, what, fix, needs, **more)
        self.mistakes.append(mistake)
        return f


def steps_with(problem: Problem, *mistakes: Mistake) -> Steps:
    steps = steps_for(problem)
    for mistake in sorted(mistakes, key=lambda mistake: not mistake.replaces):
        steps = mistake.applied(steps, problem)
    return steps


MISTAKES: list[Mistake] = []

projection = Section(MISTAKES, "projection")
LAYER = Message("compute Q = {Q}, K = {K} and V = {V}")
IN_OUT = Message("use X @ W: the weights are (in, out)")


@projection.after("read", "leaving out {b_Q}", Message("add {b_Q} to every row of Q"), "b_Q")
def bias_q_dropped(p: Problem, _: Problem) -> Problem:
    return p.but(b_Q=0 * p.b_Q)


@projection.after("read", "leaving out {b_V}", Message("add {b_V} to every row of V"), "b_V")
def bias_v_dropped(p: Problem, _: Problem) -> Problem:
    return p.but(b_V=0 * p.b_V)


@projection.after("read", "leaving out {b_Q}, {b_K} and {b_V}", LAYER, "b_Q", "b_V")
def biases_dropped(p: Problem, _: Problem) -> Problem:
    return p.but(b_Q=0 * p.b_Q, b_K=0 * p.b_K, b_V=0 * p.b_V)


@projection.after("read", "X Wᵀ in all four layers", IN_OUT, "W_Q", "W_O")
def weights_transposed(p: Problem, _: Problem) -> Problem:
    return p.map(np.transpose).but(X=p.X)


@projection.after("read", "X Wᵀ for Q, K and V", IN_OUT, "W_Q")
def qkv_weights_transposed(p: Problem, _: Problem) -> Problem:
    return p.but(W_Q=p.W_Q.T, W_K=p.W_K.T, W_V=p.W_V.T)


@projection.after("read", "(X + b) W", LAYER, "b_V")
def bias_before_product(p: Problem, _: Problem) -> Problem:
    return p.but(b_Q=p.b_Q @ p.W_Q, b_K=p.b_K @ p.W_K, b_V=p.b_V @ p.W_V)


@projection.after("read", "making K with {W_Q}", LAYER, "W_Q")
def keys_from_w_q(p: Problem, _: Problem) -> Problem:
    return p.but(W_K=p.W_Q)


@projection.after("project", "using K as the values", Message("multiply the weights by V"))
def keys_as_values(qkv: QKV, _: Problem) -> QKV:
    return qkv[0], qkv[1], qkv[1]


@projection.after("project", "K and V changing places", Message("score with K, and weigh V"))
def keys_and_values_swapped(qkv: QKV, _: Problem) -> QKV:
    return qkv[0], qkv[2], qkv[1]


@projection.after("project", "using X itself as the values", LAYER, "W_V")
def values_not_projected(qkv: QKV, p: Problem) -> QKV:
    return qkv[0], qkv[1], p.tokens()[2].astype(float)


@projection.after("read", "X W summed over T terms", Message("sum over d_model terms"), "W_Q")
def product_assumes_square(p: Problem, _: Problem) -> Problem:
    summed = np.zeros((p.d_model, 1))
    summed[np.arange(p.T)] = 1  # an IndexError when T > d_model, as in the loop itself
    return p.but(**{name: getattr(p, name) * summed for name in WEIGHTS})


split = Section(MISTAKES, "split")
SPLIT = Message("reshape to (T, h, d_k), then swap the first two axes")
HEAD_COUNT = Message("make h heads of width d_k = d_model // h")
HEAD_START = Message("start head i at i * d_k")


@split.instead_of("split", "reshaping straight to (h, T, d_k)", SPLIT, "h")
def split_no_transpose(M: Array, h: int) -> Array:
    return M.reshape(h, len(M), -1)


@split.instead_of("split", "dealing columns out to the heads in turn", SPLIT, "h")
def split_interleaved(M: Array, h: int) -> Array:
    return M.reshape(len(M), -1, h).transpose(2, 0, 1)


@split.after("read", "one head over all columns", Message("give each head its own columns"), "h")
def heads_ignored(p: Problem, _: Problem) -> Problem:
    return p.but(h=1)


@split.after("read", "d_k heads of width h", HEAD_COUNT, "h")
def heads_and_width_swapped(p: Problem, _: Problem) -> Problem:
    return p.but(h=p.d_k)


@split.after("split", "every head reading the first d_k columns", HEAD_START, "h")
def slice_never_moves(M: Array, _: Problem) -> Array:
    return np.broadcast_to(M[0], M.shape)


@split.instead_of(
    "project", "cutting [Q | K | V] into heads", Message("separate them first"), "h", "W_Q"
)
def fused_split_order(p: Problem) -> QKV:
    parts = np.hstack(project(p)).reshape(p.T, p.h, 3, p.d_k)
    Q, K, V = parts.transpose(2, 0, 1, 3).reshape(3, p.T, -1)
    return Q, K, V


scores = Section(MISTAKES, "scores")
SCALE = Message("divide by √d_k, where d_k = {d_k}")
ORDER = Message("the scores are Q Kᵀ, so check the order of that product and of your parameters")


@scores.instead_of("scale", "dividing by √d_model", SCALE, "h")
def scale_sqrt_d_model(S: Array, p: Problem) -> Array:
    return S / math.sqrt(p.d_model)


@scores.instead_of("scale", "scores that are never scaled", SCALE)
def scale_missing(S: Array, _: Problem) -> Array:
    return S


@scores.instead_of("scale", "dividing by d_k, with no square root", SCALE)
def scale_no_sqrt(S: Array, p: Problem) -> Array:
    return S / p.d_k


@scores.instead_of("scale", "dividing by d_model", SCALE, "h")
def scale_d_model(S: Array, p: Problem) -> Array:
    return S / p.d_model


@scores.instead_of("scale", "dividing by √h", SCALE, "h")
def scale_sqrt_h(S: Array, p: Problem) -> Array:
    return S / math.sqrt(p.h)


@scores.instead_of("scale", "dividing by √T", SCALE)
def scale_sqrt_t(S: Array, p: Problem) -> Array:
    return S / math.sqrt(p.T)


@scores.instead_of("scale", "multiplying by √d_k", SCALE)
def scale_multiplied(S: Array, p: Problem) -> Array:
    return S * math.sqrt(p.d_k)


@scores.instead_of("scale", "dividing by √d_k rounded down", Message("keep the root as a float"))
def scale_integer_root(S: Array, p: Problem) -> Array:
    return S / math.isqrt(p.d_k)


@scores.instead_of("compare", "Q and K changing places", ORDER)
def query_key_swapped(Q: Array, K: Array) -> Array:
    return K @ Q.swapaxes(1, 2)


@scores.instead_of("compare", "reshaping K to (d_k, T)", Message("transpose K; a reshape does not"))
def keys_reshaped(Q: Array, K: Array) -> Array:
    return Q @ K.reshape(len(K), K.shape[2], -1)


@scores.after("hide", "hiding each token from itself", Message("let each token see itself"))
def diagonal_mask(S: Array, _: Problem) -> Array:
    return np.where(np.eye(*S.shape[1:], dtype=np.bool_), -np.inf, S)


weights = Section(MISTAKES, "softmax")
ROW_MAX = Message("subtract each row's own maximum before exp: S - S.max(axis=-1, keepdims=True)")
ROW_SUM = Message("divide exp by its sum over the keys, which is usually axis=-1, keepdims=True")
EACH_ROW = Message("apply a softmax to each row")
EVERY_KEY = Message("weigh every key by the softmax")
BY_POSITION = Message("keep tokens in a list, by position")
LAST_BLOCK = Message("cut the last block short, or give the padding a score of -inf")


@weights.instead_of("stabilise", "exp of the raw scores, which overflows", ROW_MAX)
def softmax_no_max(S: Array) -> Array:
    return S


@weights.instead_of("stabilise", "subtracting one maximum from all the scores", ROW_MAX)
def global_max(S: Array) -> Array:
    return S - S.max()


@weights.instead_of("stabilise", "subtracting one maximum for a whole head", ROW_MAX, "h")
def head_max(S: Array) -> Array:
    return S - S.max(axis=(1, 2), keepdims=True)


@weights.instead_of("stabilise", "a row maximum that starts at 0", Message("start it at -inf"))
def max_starts_at_zero(S: Array) -> Array:
    return S - S.max(axis=2, keepdims=True, initial=0.0)


@weights.instead_of("stabilise", "row maxima without keepdims", ROW_MAX)
def max_no_keepdims(S: Array) -> Array:
    return S - S.max(axis=2)[:, None, :]


@weights.instead_of("stabilise", "subtracting each column's maximum", ROW_MAX)
def max_over_queries(S: Array) -> Array:
    return S - S.max(axis=1, keepdims=True)


@weights.instead_of("stabilise", "subtracting each row's mean, which overflows", ROW_MAX)
def mean_subtracted(S: Array) -> Array:
    return S - S.mean(axis=2, keepdims=True)


@weights.instead_of("softmax", "a softmax down each column", ROW_SUM)
def softmax_over_queries(S: Array, stabilise: Change) -> Array:
    return softmax(S.swapaxes(1, 2), stabilise).swapaxes(1, 2)


@weights.instead_of("softmax", "a softmax across the heads", ROW_SUM, "h")
def softmax_over_heads(S: Array, stabilise: Change) -> Array:
    return softmax(S.swapaxes(0, 2), stabilise).swapaxes(0, 2)


@weights.instead_of("softmax", "one softmax over a whole matrix of scores", ROW_SUM)
def softmax_over_matrix(S: Array, stabilise: Change) -> Array:
    return softmax(S.reshape(len(S), 1, -1), stabilise).reshape(S.shape)


@weights.instead_of("softmax", "row sums without keepdims", ROW_SUM)
def softmax_no_keepdims(S: Array, stabilise: Change) -> Array:
    E = np.exp(stabilise(S))
    return E / E.sum(axis=2)[:, None, :]


@weights.instead_of("softmax", "exp with no division by the sum", ROW_SUM)
def softmax_not_normalised(S: Array, stabilise: Change) -> Array:
    return np.exp(stabilise(S))


@weights.instead_of("softmax", "using the scores as weights", EACH_ROW)
def softmax_missing(S: Array, _: Change) -> Array:
    return S


@weights.instead_of("softmax", "a softmax applied twice", Message("apply it once"))
def softmax_twice(S: Array, stabilise: Change) -> Array:
    return softmax(softmax(S, stabilise), stabilise)


@weights.instead_of("softmax", "powers of 2 in the softmax", Message("use exp, whose base is e"))
def softmax_base_two(S: Array, stabilise: Change) -> Array:
    return softmax(S * math.log(2), stabilise)


@weights.instead_of("softmax", "taking only the best key", EVERY_KEY)
def hard_max(S: Array, _: Change) -> Array:
    return np.eye(S.shape[2])[S.argmax(axis=2)]


@weights.after("project", "counting a repeated token once", BY_POSITION)
def duplicates_collapsed(qkv: QKV, p: Problem) -> QKV:
    kept = list({tuple(token): t for t, token in enumerate(p.X.tolist())}.values())
    return qkv[0], qkv[1][kept], qkv[2][kept]


@weights.after("project", "padding the last block of 16 keys with zeros", LAST_BLOCK)
def padding_16_unmasked(qkv: QKV, p: Problem, block: int = 16) -> QKV:
    zeros = np.zeros((-p.T % block if block < p.T else 0, p.d_model))
    return qkv[0], np.vstack([qkv[1], zeros]), np.vstack([qkv[2], zeros])


@weights.after("project", "padding the last block of 32 keys with zeros", LAST_BLOCK)
def padding_32_unmasked(qkv: QKV, p: Problem) -> QKV:
    return padding_16_unmasked(qkv, p, block=32)


weighting = Section(MISTAKES, "weighting")
WEIGH = Message("compute weights @ V, and nothing more")
SCALE_ONCE = Message("scale the scores, and only them")


@weighting.instead_of("weigh", "multiplying V by the transposed weights", WEIGH)
def attention_transposed(P: Array, V: Array) -> Array:
    return P.swapaxes(1, 2) @ V


@weighting.instead_of("weigh", "a mean of the weighted values, not their sum", WEIGH)
def weighted_mean(P: Array, V: Array) -> Array:
    return P @ V / V.shape[1]


@weighting.instead_of("weigh", "summing V[i] where V[j] is meant", WEIGH)
def own_value_only(P: Array, V: Array) -> Array:
    return P.sum(axis=2, keepdims=True) * V


@weighting.after("softmax", "dividing the weights by √d_k", SCALE_ONCE)
def weights_scaled(P: Array, p: Problem) -> Array:
    return P / math.sqrt(p.d_k)


merge = Section(MISTAKES, "merge")
MERGE = Message("move the axes back to (T, h, d_k), then reshape to (T, d_model)")


@merge.instead_of("merge", "reshaping (h, T, d_k) straight to (T, d_model)", MERGE, "h")
def merge_no_transpose(H: Array) -> Array:
    return H.reshape(H.shape[1], -1)


@merge.instead_of("merge", "interleaving the heads' columns", MERGE, "h")
def merge_interleaved(H: Array) -> Array:
    return H.transpose(1, 2, 0).reshape(H.shape[1], -1)


@merge.instead_of("merge", "the heads in reverse order", Message("put head 0 first"), "h")
def merge_reversed(H: Array) -> Array:
    return np.hstack(list(H[::-1]))


@merge.after("weigh", "keeping only the last head", Message("store each head inside the loop"), "h")
def last_head_only(H: Array, _: Problem) -> Array:
    return np.concatenate([0 * H[:-1], H[-1:]])


output = Section(MISTAKES, "output")
OUTPUT = Message("return {O}")
NO_RESIDUAL = Message("do not add it")


@output.instead_of("output", "returning H with no output layer", OUTPUT, "W_O")
def no_output_projection(H: Array, _: Problem) -> Array:
    return H


@output.after("read", "leaving out {b_O}", OUTPUT, "b_O")
def bias_o_dropped(p: Problem, _: Problem) -> Problem:
    return p.but(b_O=0 * p.b_O)


@output.after("read", "adding {b_O} once for each head", OUTPUT, "h", "b_O")
def bias_o_per_head(p: Problem, _: Problem) -> Problem:
    return p.but(b_O=p.h * p.b_O)


@output.after("read", "H W_Oᵀ", OUTPUT, "W_O")
def output_weights_transposed(p: Problem, _: Problem) -> Problem:
    return p.but(W_O=p.W_O.T)


@output.after("output", "adding X to the result, as a residual block does", NO_RESIDUAL, "X")
def residual_added(O: Array, p: Problem) -> Array:
    return O + p.X.astype(float)


precision = Section(MISTAKES, "precision")
FLOATS = Message("convert every input with dtype=float, which is float64")
DOUBLES = Message(
    "use float64 (double) throughout: for the inputs, the scores, the weights and the sums"
)


@precision.instead_of("read", "computing in float32", DOUBLES, when=lambda p: not p.float32)
def float32(p: Problem) -> Problem:
    return p.map(lambda array: array.astype(np.float32))


@precision.after(
    "softmax", "float32, at least in the weights", DOUBLES, when=lambda p: not p.float32
)
def float32_weights(P: Array, _: Problem) -> Array:
    return P.astype(np.float32)


@precision.after("weigh", "storing H in an int array, such as zeros_like(V)", FLOATS)
def int_buffer(H: Array, p: Problem) -> Array:
    return np.trunc(H) if all(M.dtype.kind == "i" for M in (p.X, p.W_V, p.b_V)) else H


@precision.after("weigh", "storing H in an int array, such as zeros_like(X)", FLOATS, "X")
def int_buffer_like_x(H: Array, p: Problem) -> Array:
    return np.trunc(H) if p.X.dtype.kind == "i" else H


@precision.after("output", "rounding to 2 decimals", Message("do not round"))
def rounded(O: Array, _: Problem) -> Array:
    return O.round(2)


shape = Section(MISTAKES, "shape")
SHAPE = Message("return T rows of d_model numbers, even when T or d_model is 1")


@shape.after("output", "a bare squeeze(), which drops every axis of length 1", SHAPE)
def squeezed(O: Array, _: Problem) -> Array:
    return O.squeeze()


@shape.after("output", "keeping a batch axis", SHAPE)
def batch_axis_kept(O: Array, _: Problem) -> Array:
    return O[None]


@shape.after("output", "returning Oᵀ", SHAPE)
def output_transposed(O: Array, _: Problem) -> Array:
    return O.T
