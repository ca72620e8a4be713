"""The rates at which a rotation turns its pairs: 1, and then ever slower, by any base."""

from __future__ import annotations

import numpy as np

from ..attention.problem import Array
from ..calling.properties import Found, fault
from ..messages import Joined, Message

SLOWEST = 0.02  # that five tokens in float32 can measure
ALIKE = 0.02  # of a rate
LEAST_SHARE = 0.05  # of the largest number, for a column that is worth measuring
FALL = Message("pair i turns by position × base^(-2i / width), so each is slower than the last.")


def wrong_rates(queries: Array) -> Found | None:
    """`queries` are (heads, tokens, width), of equal tokens. Any scaling of the rates may pass."""
    by_head = [_rates(head) for head in queries]
    rates = np.sort(np.concatenate(by_head))[::-1]
    distinct = rates[np.diff(rates, prepend=np.inf) < -ALIKE * rates]
    if len(distinct) == 1 and max(map(len, by_head)) > 4:
        seen = Message("all its pairs turn at one rate, {rate:.3g} for each token")
        return fault(seen.filled(rate=distinct[0]), "scores", FALL)
    ratios = distinct[1:] / distinct[:-1]
    if len(ratios) > 1 and distinct[1] > 1 + ALIKE and np.ptp(ratios) > ALIKE:
        seen = Message("its pairs turn by {rates} for each token, where none should pass 1")
        return fault(seen.filled(rates=Joined(f"{r:.3g}" for r in distinct[:3])), "scores", FALL)
    return None


def _rates(head: Array) -> Array:
    """Of each column that turns. For those, x[t - 1] + x[t + 1] = 2 cos(rate) x[t]."""
    head = head[:, np.abs(head[1:-1]).max(axis=0) > LEAST_SHARE * np.abs(head).max()]
    middle, around = head[1:-1], head[:-2] + head[2:]
    cosines = (middle * around).sum(axis=0) / (2 * (middle**2).sum(axis=0))
    fits = np.abs(around - 2 * cosines * middle).max(axis=0) < 1e-4 * np.abs(middle).max(axis=0)
    rates = np.arccos(np.clip(cosines[fits], -1, 1))
    return np.asarray(rates[rates > SLOWEST])
