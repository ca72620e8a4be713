"""How far a program is right, and what an unfinished one should do next."""

from __future__ import annotations

from collections import defaultdict

from ...attention.backward import Backward
from ...attention.forward import STAGES, Stage
from ...messages import Joined, Message
from ...source.text import Source
from ..finding import Made
from .fingerprints import (
    BACKWARD_MILESTONES,
    MILESTONES,
    PRODUCTS,
    SCORES,
    UNBIASED,
    WEIGHTS,
    H,
    K,
    O,
    Q,
    Quantity,
    V,
)
from .narration import line_numbers
from .trace import Trace

NEXT = {
    **dict.fromkeys((Q, K, V), Message("compute Q = {Q}, and likewise K and V")),
    SCORES: Message("compute each head's scores, Q Kᵀ / √d_k"),
    WEIGHTS: Message("turn each row of scores into weights, with a softmax"),
    H: Message("multiply each head's weights by its V"),
    O: Message("compute {O}, and return it"),
}


def right_so_far(
    trace: Trace, source: Source, before: Stage | None, line: int | None
) -> list[Made]:
    """The quantities that are right before a stage (None: at all), but for those on `line`."""
    if before in ("precision", "state", "unknown") or not trace.table.is_unambiguous:
        return []
    earlier = STAGES[: STAGES.index(before)] if before else STAGES
    by_stage: dict[Stage, dict[Quantity, int]] = defaultdict(dict)
    for quantity in (*MILESTONES, *BACKWARD_MILESTONES):
        is_earlier = quantity.made_in in earlier or quantity.made_in == before == "backward"
        if (step := trace.reached.get(quantity)) and is_earlier:
            made_at = trace.code.line_of(trace.call_site(step).node)
            if made_at != line:
                by_stage[quantity.made_in][quantity] = made_at
    return [
        Made(
            Joined(quantity.name for quantity in made), line_numbers(sorted(made.values()), source)
        )
        for made in by_stage.values()
    ]


def next_step(trace: Trace, is_projected: bool) -> tuple[Stage, Message]:
    """What to do next, after the last quantity that it has."""
    if trace.problem.has(Backward) and trace.usual:
        missing = [q for q in BACKWARD_MILESTONES[1:] if q not in trace.reached]
        todo = Message("compute {name}", name=missing[0].name) if missing else None
        return "backward", todo or Message("return the gradients")
    first, has_heads = _first_missing(trace, is_projected), trace.problem.h > 1
    if first is SCORES and PRODUCTS in trace.reached:
        return "scores", Message("divide Q Kᵀ by √d_k")
    if first is O and UNBIASED["O"] in trace.reached:
        return "output", Message("add {b_O}")
    if first is SCORES and has_heads and not _has_axis(trace, Q, "k"):
        return "split", Message("give each head its own d_k = d_model // h columns of Q, K and V")
    is_after_heads = first in (O, None) and O not in trace.reached
    if is_after_heads and has_heads and not _has_axis(trace, H, "hk"):
        return "merge", Message("put the heads side by side, as H of shape (T, d_model)")
    return (first.made_in, NEXT[first]) if first else ("shape", Message("return the answer"))


def _first_missing(trace: Trace, is_projected: bool) -> Quantity | None:
    start = MILESTONES.index(SCORES) if is_projected else 0
    for quantity in (SCORES, WEIGHTS, H, O):  # each of these stands for all before it
        if quantity in trace.reached:
            start = MILESTONES.index(quantity) + 1
    missing = (quantity for quantity in MILESTONES[start:] if quantity not in trace.reached)
    return next(filter(trace.table.count, missing), None)


def _has_axis(trace: Trace, quantity: Quantity, letters: str) -> bool:
    return any(
        quantity in contents.quantities and letters in contents.axes and not contents.is_scrambled
        for contents in filter(None, map(trace.contents, trace.last_steps))
    )
