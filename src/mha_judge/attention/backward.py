"""The backward pass, in named steps: the gradients of sum(dO * O), for a given dO.

A submission may give any of the gradients. The answer to a problem with this feature is one row,
which holds those that it gives, one after another.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from . import forward
from .problem import BIASES, WEIGHTS, Array, Feature, Problem, setting

# The tokens' gradient, whole and along the way through each of Q, K and V; then theirs.
OF_TOKENS = ("X", "X_Q", "X_K", "X_V", "X_KV", "Q", "K", "V")
# Gradients that together stand for that of the tokens. One of them alone does not.
WHOLES = [{"X"}, {"X_Q", "X_K", "X_V"}, {"X_Q", "X_KV"}, {"Q", "K", "V"}]
Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Backward(Feature):
    gives: tuple[str, ...] = setting(("X",))  # the names of the gradients that are judged
    pairs: tuple[tuple[str, str], ...] = setting(())  # where it leaves each, and whose that is
    averages: str = setting("")  # B, T or both, where the weights' gradients are means over those
    is_costly = has_tables = True

    def precision(self, problem: Problem) -> float:
        return 2.0**-53  # any at all keeps the scores within bounds


def backward_of(problem: Problem) -> Backward | None:
    return next((feature for feature in problem.features if isinstance(feature, Backward)), None)


def upstream(p: Problem) -> Array:
    """dO. Under a mask only one sequence has any, since the mask may not serve the others."""
    dO = np.random.RandomState(7 + p.neighbour).uniform(-1, 1, p.X.shape)
    return 0 * dO if p.neighbour and p.visible() is not None else dO


class Differentiated(NamedTuple):
    """Every value on the way back. All but dO have the heads on their first axis."""

    dO: Array
    dH: Array
    dP: Array
    dS: Array  # of the scores, as the softmax gets them
    dQ: Array
    dK: Array
    dV: Array


def differentiate(p: Problem) -> Differentiated:
    t, dO = forward.evaluate(p), upstream(p)
    P = t.weights
    dH = forward.split(dO @ p.W_O.T, p.h)  # (h, T, d_k)
    dV = P.swapaxes(1, 2) @ dH
    dP = dH @ t.V.swapaxes(1, 2)  # (h, T, T)
    dS = P * (dP - (dP * P).sum(axis=2, keepdims=True))
    dQ = forward.scale(dS @ t.K, p)
    dK = forward.scale(dS.swapaxes(1, 2) @ t.Q, p)
    return Differentiated(dO, dH, dP, dS, *forward.steps_for(p).turn_back((dQ, dK, dV), p))


def gradients_of_one(p: Problem) -> dict[str, Array]:
    """One sequence's gradients by name, in the shapes of `shapes`."""
    d = differentiate(p)
    found = {"W_O": forward.evaluate(p).H.T @ d.dO, "b_O": d.dO.sum(axis=0)}
    for part, X, by_head in zip("QKV", p.tokens(), (d.dQ, d.dK, d.dV)):
        found[f"X_{part}"] = forward.merge(by_head) @ getattr(p, f"W_{part}").T
        if part != "Q":  # a shared head collects from all its users
            by_head = np.stack([by_head[p.sharing == i].sum(axis=0) for i in range(p.key_heads)])
        found[part] = dM = forward.merge(by_head)
        found[f"W_{part}"], found[f"b_{part}"] = X.T @ dM, dM.sum(axis=0)
    found["X_KV"] = found["X_K"] + found["X_V"]
    found["X"] = found["X_Q"] + (found["X_KV"] if p.key_count == p.T else 0)
    return found


def gradients(problem: Problem) -> dict[str, Array]:
    """The gradients of this sequence's tokens, and of the weights over its whole batch."""
    p, feature = forward.read(problem), backward_of(problem)
    with np.errstate(all="ignore"):
        each = [gradients_of_one(sequence) for sequence in p.batch()]
    sizes = {"B": len(each), "T": p.T}
    count = prod(sizes[letter] for letter in feature.averages) if feature else 1
    totals = {name: sum(found[name] for found in each) / count for name in WEIGHTS + BIASES}
    return {**each[p.batch_index or 0], **totals}  # type: ignore[dict-item]


def shapes(p: Problem) -> Shapes:
    """The shape of each gradient. A head that is shared comes only once."""
    d, narrow = p.d_model, p.key_heads * p.d_k
    found: Shapes = {"X": (p.T, d), "X_Q": (p.T, d), "Q": (p.T, d)}
    found.update(dict.fromkeys(("X_K", "X_V", "X_KV"), (p.key_count, d)))
    found.update(dict.fromkeys("KV", (p.key_count, narrow)))
    for part in "QKVO":
        width = narrow if part in "KV" else d
        found.update({f"W_{part}": (d, width), f"b_{part}": (width,)})
    return found


def in_one_row(named: dict[str, Array], names: tuple[str, ...]) -> Array:
    return np.concatenate([named[name].ravel() for name in names])[None]


def in_parts(problem: Problem, row: Array) -> dict[str, Array]:
    """The gradients in an answer's one row, by name."""
    feature, every = backward_of(problem), shapes(problem)
    names = feature.gives if feature else ()
    ends = np.cumsum([prod(every[name]) for name in names], dtype=int)
    return {name: part.reshape(every[name]) for name, part in zip(names, np.split(row[0], ends))}


def gradient_of_x(p: Problem, row: Array) -> Array | None:
    """The whole gradient of the tokens, if an answer has all that goes into it."""
    parts = in_parts(p, row)
    for part in {*"QKV"} & {*parts}:
        parts[f"X_{part}"] = parts[part] @ p.narrowed(part, getattr(p, f"W_{part}")).T
    whole = next((names for names in WHOLES if names <= {*parts}), None)
    return np.sum([parts[name] for name in whole], axis=0) if whole else None


def answer_to(problem: Problem) -> Array:
    """What a submission should give for a small problem: the output, or its gradients."""
    feature = backward_of(problem)
    return in_one_row(gradients(problem), feature.gives) if feature else forward.evaluate(problem).O


def rounding_error(problem: Problem, answer: Array) -> float:
    """A rough bound for every gradient. dS is a difference, so its error follows dP's size."""
    p, u = forward.read(problem), 2.0**-24 if problem.float32 else 2.0**-53
    t, d = forward.evaluate(p), differentiate(p)

    def largest(*arrays: Array) -> float:
        return max(1.0, *(float(np.abs(array).max()) for array in arrays))

    through_scores = largest(d.dP) * largest(t.Q, t.K) * largest(p.X, p.W_Q, p.W_K)
    return max(u, p.precision) * largest(t.scores) * (through_scores + largest(answer))
