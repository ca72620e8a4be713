"""A rotation alone is judged inside the judge's own attention, whose Q and K it turns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays import numbers_of, shape_of
from ..attention import forward
from ..attention.problem import Array, Problem
from ..messages import Message
from .arguments import Arguments
from .call import Answer


class Turned(NamedTuple):
    """What it made of the queries and of the keys."""

    Q: Any
    K: Any


def turned(results: Sequence[Any]) -> Turned:
    """From one result that holds both, or from a result for each."""
    parts = results[0] if len(results) == 1 and isinstance(results[0], (tuple, list)) else results
    return Turned(*[*parts, None, None][:2])


def attended(calls: Sequence[tuple[Turned, Arguments]], problem: Problem) -> Answer:
    """The answer of attention on those queries and keys. Each call has turned some of the rows."""
    rows: dict[str, list[Array]] = {"Q": [], "K": []}
    for result, arguments in calls:
        for part, value in zip("QK", result):
            numbers, wanted = numbers_of(value), arguments.input_shape(part)
            if numbers is None or numbers.shape != wanted:
                fault = Message("wrong shape: returned {shape}; expected {layout} = {wanted}")
                shapes = {"shape": shape_of(value), "wanted": wanted}
                return Answer(fault=fault.filled(layout=arguments.layout, **shapes))
            rows[part].append(arguments.own_sequence(numbers, arguments.layout))
    p, steps = forward.read(problem), forward.Steps()
    Q, K = (np.vstack(rows[part]).swapaxes(0, 1) for part in "QK")
    V = forward.split(forward.project(p)[2], p.h)
    with np.errstate(all="ignore"):
        heads = forward.attend((Q, K[p.sharing], V), p.visible(), p, steps).heads
        return Answer(forward.output(forward.merge(heads), p))
