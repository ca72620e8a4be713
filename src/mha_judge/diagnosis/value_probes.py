"""Probes of the path from X through V and H to O, with attention held uniform.

Each probe adds one ingredient to those before it, so the first to fail points at a stage.
"""

from __future__ import annotations

import numpy as np

from ..attention import model
from ..attention.inputs import Array, Inputs
from ..attention.recipes import transparent
from . import weight_probes
from .subject import Finding, Subject


def _close(a: Array | float, b: Array | float) -> bool:
    return bool(np.allclose(a, b, rtol=0, atol=2e-4))


def shared_rows(subject: Subject, a: Inputs) -> Finding | None:
    """Rows that are all alike, and not because attention is uniform or the values are lost."""
    got = subject.output(a)
    if got is None or a.T == 1 or not _close(got, got[0]):
        return None
    if np.ptp(model.trace(a).O, axis=0).max() < 0.01:  # the right rows are much alike, too
        return None
    if _close(got, model.trace(a.but(W_Q=0 * a.W_Q, b_Q=0 * a.b_Q)).O):
        return None
    advice = "[[0.0] * n] * T is one row T times, so build each row on its own"
    if _close(got, model.trace(a.but(X=a.X[-1:])).O):
        return Finding("projection", f"every row of V is the last token's; {advice}.")
    if subject.passes(a.but(X=a.X[:1])):  # any of the later matrices could be the shared one
        return Finding("unknown", f"all rows of your result are equal; {advice}.")
    return None


def output_bias(subject: Subject, a: Inputs) -> Finding | None:
    b_O = np.resize([-2.0, 1.0, 3.0], a.d_model)
    got = subject.wrong_output(a.but(W_O=0 * a.W_O, b_O=b_O))
    if got is None:
        return None
    t, j = np.unravel_index(np.abs(got - b_O).argmax(), got.shape)
    return Finding(
        "output",
        f"with W_O = 0 every row must equal b_O, but O[{t}][{j}] is {got[t, j]:.4g} where "
        f"b_O[{j}] is {b_O[j]:g}; return H @ W_O + b_O and nothing more.",
    )


def leaks(subject: Subject, a: Inputs) -> Finding | None:
    """Anything that reaches the output although the values are all 0."""
    got = subject.wrong_output(transparent(a.X, a.h).but(W_V=0 * a.W_V))
    if got is not None and _close(got, a.X):
        return Finding("output", "with W_V = 0 your result is X; remove the residual connection.")
    if got is not None:
        return Finding(
            "projection", "with W_V and b_V at 0 your values are not 0; use X W_V + b_V."
        )
    if subject.wrong_output(transparent(0 * a.X, a.h)) is not None:
        return Finding("projection", "X = 0 with no biases does not give 0; add nothing to X.")
    return None


def weight_sums(subject: Subject, a: Inputs) -> Finding | None:
    """Equal large tokens, which b_O cancels, magnify a slight error in a row's sum. A weight of
    1/4 survives rounding, and one of 1/3 does not."""
    size = 1e5
    for T, stage, advice in [
        (4, "softmax", "add no epsilon to the sum, which is at least 1"),
        (3, "precision", "keep the weights in float64, and do not round them"),
    ]:
        plain = transparent(np.full((T, a.d_model), size), a.h)
        got = subject.wrong_output(plain.but(b_O=-plain.X[0]))
        if got is not None and np.abs(got).max() < 1e-3 * size and not np.ptp(got):
            fact = f"with {T} equal tokens a row of weights sums to {1 + got[0, 0] / size:.10f}"
            return Finding(stage, f"{fact}, which shows on large values; {advice}.")
    return None


def constant_tokens(subject: Subject, a: Inputs) -> Finding | None:
    """When all of X is one number, any weights that sum to 1 give that number back."""
    ones = transparent(np.ones(a.X.shape), a.h)
    got, negated = subject.output(ones), subject.output(ones.but(X=-2 * ones.X))
    if got is None or negated is None or (_close(got, 1) and _close(negated, -2)):
        return None
    if not _close(negated, -2 * got):
        return _not_linear(subject, a)
    if subject.passes(ones.but(W_Q=ones.W_V, W_K=ones.W_V)):
        return Finding("projection", "your values depend on W_Q or W_K; use V = X W_V + b_V.")
    lost_rows, lost_columns = ~got.any(axis=1), ~got.any(axis=0)
    if got.any() and lost_columns.any():
        fact = f"column {lost_columns.argmax()} of H stays 0"
        if subject.passes(ones.but(h=1)):
            return Finding("merge", f"{fact} unless h = 1; put every head's output into H.")
        return Finding("projection", f"{fact}, even with h = 1; sum X W over all d_model terms.")
    if got.any() and lost_rows.any():
        fact = f"row {lost_rows.argmax()} of H stays 0 when T = {a.T}"
        return Finding("weighting", f"{fact}; check that your loops reach every token.")
    total = got.flat[np.abs(got - 1).argmax()]
    alone = subject.output(ones.but(X=ones.X[:1]))
    if total and alone is not None and _close(alone, got):
        return _constant_factor(subject, ones, total)
    fact = f"with {a.T} equal tokens a row of weights sums to {total:.4g}, not 1"
    return weight_probes.weights(subject, a) or Finding("softmax", f"{fact}; divide by its sum.")


def _not_linear(subject: Subject, a: Inputs) -> Finding:
    # These tokens average to 0, which hides a function applied after the averaging.
    balanced = transparent(np.outer([2.0, -1.0, -1.0], a.X[0]), a.h)
    stage, place = ("output", "H") if subject.passes(balanced) else ("projection", "X or V")
    fact = "X times -2 does not give O times -2 under uniform attention"
    return Finding(stage, f"{fact}; apply no activation or normalisation to {place}.")


def _constant_factor(subject: Subject, ones: Inputs, factor: float) -> Finding:
    fact = f"H is {factor:.4g} times what it should be, whatever T is"
    if subject.passes(ones.but(X=0 * ones.X, b_V=ones.X[0])):
        return Finding("projection", f"{fact}, and b_V is not affected; do not scale X or W_V.")
    is_h = _close(factor, ones.h) or _close(factor, 1 / ones.h)
    if is_h and subject.passes(ones.but(h=1)):
        return Finding("merge", f"{fact}, with h = {ones.h}; join the heads, with no sum or mean.")
    return Finding("weighting", f"{fact}; H is weights @ V, with no further factor.")


def routing(subject: Subject, a: Inputs) -> Finding | None:
    """Equal tokens with numbered columns show where each column of V ends up."""
    numbered = np.tile(np.arange(1.0, a.d_model + 1), (a.T, 1))
    got = subject.wrong_output(transparent(numbered, a.h))
    if got is None:
        return _ownership(subject, a, np.arange(a.d_model))
    by_token = np.tile(a.X[:, :1], (1, a.d_model))
    if subject.wrong_output(transparent(by_token, a.h)) is not None:
        fact = "a head averages over only some tokens, and over other heads' columns"
        return Finding("split", f"{fact}; reshape to (T, h, d_k), then swap the first two axes.")
    t, j = np.argwhere(np.abs(got - numbered) > 1e-4)[0]
    fact = f"with V[t][j] = j + 1, H[{t}][{j}] is {got[t, j]:.4g}"
    finding = Finding("merge", f"{fact}; put the heads side by side, in order.")
    is_averaged = _close(model.split(got, a.h), model.split(numbered, a.h).mean(axis=0))
    if _close(got, got[0].round()) and not is_averaged:
        return _ownership(subject, a, got[0].round().astype(int) - 1) or finding
    return finding


def _ownership(subject: Subject, a: Inputs, carried: Array) -> Finding | None:
    """Which columns of V answer to one column of Q and K. O's column j carries V's carried[j]."""
    uniform = transparent(a.X, a.h)

    def moved_by(column: int) -> list[int]:
        W = np.diag(2.0 * (np.arange(a.d_model) == column))
        before, after = subject.output(uniform), subject.output(uniform.but(W_Q=W, W_K=W))
        if before is None or after is None:
            return []
        return sorted(set(carried[np.abs(after - before).max(axis=0) > 1e-3].tolist()))

    last, own = a.d_model - 1, list(range(a.d_model - a.d_k, a.d_model))
    moved = moved_by(last)
    if moved == own or not (moved or moved_by(0)):
        return None
    listed = ", ".join(map(str, moved[:8])) + (", …" if moved[8:] else "")
    return Finding(
        "split",
        f"with {a.dimensions}, column {last} of Q and K steers "
        f"{f'columns {listed}' if moved else 'no column'} of V, not {own[0]} to {last}; "
        "head i owns columns i·d_k up to (i + 1)·d_k of all three.",
    )


def layers(subject: Subject, a: Inputs) -> Finding | None:
    """The real value and output layers, one argument at a time."""
    plain = transparent(np.tile(a.X[0], (a.T, 1)), a.h)
    for name, stage, formula in [
        ("W_V", "projection", "V = X W_V + b_V"),
        ("b_V", "projection", "V = X W_V + b_V"),
        ("W_O", "output", "O = H W_O + b_O"),
        ("b_O", "output", "O = H W_O + b_O"),
    ]:
        plain = plain.but(**{name: getattr(a, name)})
        if subject.wrong_output(plain) is not None:
            fact = f"your answer is right with a trivial {name} and wrong with a general one"
            return Finding(stage, f"{fact}; compute {formula}.")
    return None


PROBES = (shared_rows, output_bias, leaks, weight_sums, constant_tokens, routing, layers)
