"""Probes with unusual numbers: ints, long fractions, zeros, repeats and extremes."""

from __future__ import annotations

import numpy as np

from ..attention import model
from ..attention.inputs import Inputs
from ..attention.recipes import designed, transparent
from ..judging.outcome import Verdict
from .subject import Finding, Subject
from .value_probes import weight_sums

ONES, VALUES = [1, 1, 1], [1, -2, 3]
# The numbers are exact in float32, so that only the softmax is on trial.
EXTREME_SCORES = {
    "all scores are near 40": designed(ONES, [40, 41, 39.5], VALUES),
    "all scores are near 900": designed(ONES, [900, 901, 899.5], VALUES),
    "all scores are near -40": designed(ONES, [-40, -41, -39.5], VALUES),
    "all scores are near -900": designed(ONES, [-900, -901, -899.5], VALUES),
    "one row's scores are near 900 and another's near -900": designed(
        [1, 0, -1], [900, 901, 899.5], VALUES
    ),
    "a row's scores run from -1000 to 1000": designed([1, -1, 1], [-1000, 999, 1000], VALUES),
    "a key with a large value trails by 15": designed(ONES, [0, -15, -15], [0, 1e3, 1e3]),
    "all scores are near 1e6": designed([1024] * 3, [976, 976 + 2**-10, 975], VALUES),
    "all scores are near -1e12": designed([-1000] * 3, [1000, 500, 250], [1e-9, 0, 2e-9], 1024),
}
CLOSE_SCORES = designed([999.9, 999.3, 998.7], [999.0011, 999.0023, 999.0002], VALUES)


def integers(subject: Subject, failing: Inputs) -> Finding | None:
    """The failing input again, with the same numbers as floats."""
    has_ints = any(array.dtype != float for array in failing.arrays().values())
    if has_ints and subject.passes(model.read(failing)):
        fact = "an input that fails as ints passes as floats"
        return Finding("precision", f"{fact}; convert every argument with dtype=float.")
    return None


def rounding(subject: Subject, a: Inputs) -> Finding | None:
    """One token goes straight through, first as whole numbers and then as fractions."""
    for size in (3.0, 899.0):
        whole = transparent(np.full((1, a.d_model), size), a.h).but(b_O=np.ones(a.d_model))
        got = subject.wrong_output(whole.but(X=whole.X + 1 / 7, b_O=whole.b_O + 1 / 3))
        if got is not None and subject.passes(whole):
            return Finding(
                "precision",
                f"whole numbers pass through intact, but {size + 1 + 1 / 7 + 1 / 3:.6f} comes out "
                f"as {got[0, 0]:.6f}; compute in float64 and do not round.",
            )
    return None


def zero_scores(subject: Subject, _: Inputs) -> Finding | None:
    nearly, exactly = (designed(ONES, [1, score, 2], VALUES) for score in (0.01, 0))
    if subject.passes(nearly) and not subject.passes(exactly):
        return Finding("scores", "a score of exactly 0 is treated as masked; there is no mask.")
    return None


def odd_tokens(subject: Subject, a: Inputs) -> Finding | None:
    if not subject.passes(transparent(a.X[:3], a.h)):
        return None
    if subject.wrong_output(transparent(a.X[[0, 1, 0]], a.h)) is not None:
        fact = "with equal scores, a token that appears twice does not get twice the weight"
        return Finding("softmax", f"{fact}; keep tokens by position, not by value.")
    if subject.wrong_output(transparent(a.X[:3] * [[1], [0], [1]], a.h)) is not None:
        return Finding("scores", "a token of all zeros is masked as padding; there is no mask.")
    return None


def large_values(subject: Subject, a: Inputs) -> Finding | None:
    """Equal tokens again, large first in X alone, then in V, then in O."""
    plain = transparent(np.full((3, a.d_model), 1000.0), a.h)
    identity = plain.W_V
    for stage, place, probe in [
        ("projection", "X", plain.but(W_V=identity / 1000)),
        ("projection", "V", plain.but(W_V=10 * identity, W_O=identity / 10_000)),
        ("output", "O", plain.but(W_V=10 * identity, W_O=10 * identity)),
    ]:
        if subject.wrong_output(probe) is not None:
            return Finding(
                stage, f"large entries of {place} do not come through; do not clip them."
            )
    return None


def extreme_scores(subject: Subject, _: Inputs) -> Finding | None:
    if not subject.passes(designed(ONES, [1, 2, 0.5], VALUES)):
        return None
    for situation, probe in EXTREME_SCORES.items():
        trial = subject.run(probe)
        if trial.outcome.broke_down or trial.verdict is Verdict.WA:
            symptom = "overflows or divides by 0" if trial.outcome.broke_down else "is wrong"
            return Finding(
                "softmax",
                f"it is right on small scores, but {symptom} when {situation}; "
                "subtract each row's own maximum before exp, and clip or drop nothing.",
            )
    if subject.wrong_output(CLOSE_SCORES) is not None:
        fact = "scores near 1e6 that differ by about 1 get the wrong weights, as in float32"
        return Finding("precision", f"{fact}; compute in float64.")
    return None


def single_precision(subject: Subject, a: Inputs) -> Finding | None:
    got = subject.output(a)
    if got is not None and got.any() and (got == got.astype(np.float32)).all():
        return Finding("precision", "every number you return is a float32; compute in float64.")
    return None


PROBES = (zero_scores, odd_tokens, weight_sums, large_values, extreme_scores, single_precision)
