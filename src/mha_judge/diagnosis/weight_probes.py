"""Reading the submission's own attention weights, and holding them against the right ones.

With identity W_V and W_O, and tokens that are one-hot within each head, O shows the weights.
"""

from __future__ import annotations

import numpy as np

from ..attention import model
from ..attention.inputs import Array, Inputs
from ..attention.recipes import mild, transparent
from .subject import Finding, Subject

MAX_T = 130  # a head must be wider than T, so these probes grow with T²
NOISE = 2e-4  # a right submission may round its output to 4 decimals
RESCALE = "in blocks, rescale both running sums when the maximum changes"
LAST_BLOCK = "check that the last, short block of keys counts like the others"


def weights(subject: Subject, like: Inputs) -> Finding | None:
    if like.T > MAX_T:
        return _uneven(subject, like)
    general = _revealing(like)
    P = _reveal(subject, general)
    if P is None or _same(P, model.trace(general).weights):
        return None
    identity = transparent(general.X, general.h).but(W_Q=general.W_V, W_K=general.W_V)
    return (
        _sums(P, general)
        or _masks(subject, P, general)
        or _scale(P, general)
        or _projections(subject, identity, general)
        or _scale(_reveal(subject, identity), identity)
        or _ranking(subject, P, general)
    )


def _uneven(subject: Subject, a: Inputs) -> Finding | None:
    """What can still be learnt when T is too long to read the weights."""
    uniform = transparent(a.X, a.h)
    got = subject.wrong_output(uniform)
    if got is None:
        fact = f"with T = {a.T} it is right on equal scores, and wrong on others"
        return Finding("softmax", f"{fact}; {RESCALE}.") if _fails_by_length(subject, a) else None
    fact = f"with T = {a.T} and equal scores, the tokens do not all get the same weight"
    if _same(got, got[0]):  # a mask would differ from query to query
        return Finding("softmax", f"{fact}; {LAST_BLOCK}.")
    return Finding("scores", f"{fact}; there is no mask or window.")


def _fails_by_length(subject: Subject, a: Inputs) -> bool:
    """A short prefix of the same input is right, so the formula is, and its blocks are not."""
    return a.T > 8 and subject.passes(a.but(X=a.X[:4]))


def _revealing(like: Inputs) -> Inputs:
    T, d_k = like.T, max(like.d_k, like.T + 3)
    h = like.h if d_k == like.d_k else min(like.h, 2)
    a = mild(T, h * d_k, h)
    model.split(a.X, h)[:, :, :T] = np.eye(T)  # the other columns vary the scores
    gain = np.sqrt(d_k / (d_k - T + 1))  # keeps the scores near 1
    return transparent(a.X, h).but(W_Q=gain * a.W_Q, b_Q=a.b_Q, W_K=gain * a.W_K, b_K=a.b_K)


def _reveal(subject: Subject, a: Inputs) -> Array | None:
    output = subject.output(a)
    return None if output is None else model.split(output, a.h)[:, :, : a.T]


def _same(P: Array, Q: Array) -> bool:
    return bool(np.abs(P - Q).max() <= NOISE)


def _sums(P: Array, a: Inputs) -> Finding | None:
    right, sums = model.trace(a).weights, P.sum(axis=2)
    if _same(P, right.round(2)) or _same(P, right.round(3)):
        return Finding("precision", "your attention weights are rounded; keep them in float64.")
    if np.abs(sums - 1).max() <= NOISE * a.T:
        return None
    if _same(P, right.swapaxes(1, 2)):
        return Finding("weighting", "your weights reach V transposed; compute weights @ V.")
    if _same(P, right * sums.mean()):
        fact = f"your weights reach V multiplied by {sums.mean():.4g}"
        return Finding("weighting", f"{fact}; H is weights @ V, with no further factor.")
    if P.any() and _same(P, right * (P != 0)):
        _, i, j = np.argwhere(P == 0)[0]
        fact = f"with T = {a.T} your weights are right, but weight [{i}][{j}] never reaches V"
        return Finding("weighting", f"{fact}; sum over every key, and mask none.")
    fact = f"a row of your weights sums to {sums.flat[np.abs(sums - 1).argmax()]:.4g}, not 1"
    if np.abs(P.sum(axis=1) - 1).max() <= NOISE * a.T:
        fact += ", and each column sums to 1"
    return Finding("softmax", f"with T = {a.T}, {fact}; normalise each row over the T keys.")


def _masks(subject: Subject, P: Array, a: Inputs) -> Finding | None:
    if _same(P, np.eye(a.T)):
        fact = "each token gets its own value alone"
        return Finding("weighting", f"{fact}; row i of H is the sum of weights[i][j] · V[j].")
    uniform = _reveal(subject, transparent(a.X, a.h))
    if uniform is not None and (uniform < 1e-9).any():
        _, i, j = np.argwhere(uniform < 1e-9)[0]
        fact = f"with T = {a.T} and equal scores, token {i} gives token {j} no weight"
        if _same(uniform, uniform[:, :1]) and _fails_by_length(subject, a):
            return Finding("softmax", f"{fact}; {LAST_BLOCK}.")
        return Finding("scores", f"{fact}; there is no mask: every token sees every token.")
    if ((P == 0) & (model.trace(a).weights > 0.01)).any() and _ranks_agree(P, a):
        return Finding("softmax", "keys with low scores get a weight of 0; keep every weight.")
    return None


def _centred_logs(P: Array) -> Array:
    """The scores behind the weights, but for a shift of each row."""
    return _centred(np.log(P.clip(1e-300)), P)


def _centred(S: Array, P: Array) -> Array:
    return S - (P * S).sum(axis=2, keepdims=True)


def _scale(P: Array | None, a: Inputs) -> Finding | None:
    """Fit P = softmax(factor · Q Kᵀ) in each head, trusting large weights more than small ones."""
    if P is None:
        return None
    right = model.trace(a).scores
    if _same(P, model.softmax(right.swapaxes(1, 2), model.stabilise)):
        return Finding("scores", "your weights are the softmax of K Qᵀ; compute Q Kᵀ.")
    for cut in (np.floor, np.trunc, np.round):
        if _same(P, model.softmax(cut(right), model.stabilise)):
            return Finding("scores", "your scores are cut to whole numbers; divide with /, not //.")
    S = _centred(right, P)
    slope, norm = ((P * S * M).sum(axis=(1, 2), keepdims=True) for M in (_centred_logs(P), S))
    ratios = slope / norm.clip(1e-300)
    if abs(ratios).min() < 1e-3 or not _same(P, model.softmax(ratios * right, model.stabilise)):
        return None
    head = abs(ratios - 1).argmax()
    whose = (
        "your weights" if np.allclose(ratios, ratios[0], rtol=0.01) else f"head {head}'s weights"
    )
    return Finding(
        "scores",
        f"with {a.dimensions}, {whose} fit Q Kᵀ divided by {a.d_k**0.5 / ratios.flat[head]:.4g}; "
        f"divide by √d_k = {a.d_k**0.5:.4g}.",
    )


def _projections(subject: Subject, identity: Inputs, general: Inputs) -> Finding | None:
    if not subject.passes(identity):
        return None
    for name in ("W_Q", "W_K", "b_Q", "b_K"):
        identity = identity.but(**{name: getattr(general, name)})
        if not subject.passes(identity):
            fact = f"your weights are right with a trivial {name} and wrong with a general one"
            return Finding("projection", f"{fact}; use Q = X W_Q + b_Q and K = X W_K + b_K.")
    return None


def _ranks_agree(P: Array, a: Inputs) -> bool:
    by_score = np.take_along_axis(P, model.trace(a).scores.argsort(axis=2), axis=2)
    return bool(np.diff(by_score, axis=2).min() >= -NOISE)


def _ranking(subject: Subject, P: Array, a: Inputs) -> Finding:
    """A softmax keeps the order of a row's scores, so a changed order arose before it."""
    if np.ptp(P) <= NOISE:
        return Finding("unknown", "your weights are uniform, whatever Q and K are.")
    if _ranks_agree(P, a):
        fact = "your weights rank the keys rightly, but are not in the ratios of exp(score)"
        return Finding("softmax", f"{fact}; use exp(S - max) / sum, once, on unclipped scores.")
    excess = _centred_logs(P) - model.trace(a).scores
    by_key = excess.mean(axis=1, keepdims=True)
    if _same(P, model.softmax(model.trace(a).scores + by_key, model.stabilise)):
        fact = "each key's scores are shifted by an amount of their own"
        return Finding("softmax", f"{fact}; subtract one maximum per row, with keepdims=True.")
    fact = f"with T = {a.T} your weights sum to 1, but do not rank the keys as Q Kᵀ does"
    if _fails_by_length(subject, a):
        return Finding("softmax", f"{fact}; {RESCALE}.")
    if a.h > 1 and subject.passes(a.but(h=1)):
        return Finding("split", f"{fact}, unless h = 1; take the same columns of Q and of K.")
    return Finding("scores", f"{fact}; a score is the plain dot product of a query and a key.")
