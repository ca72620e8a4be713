"""From the step at which a fault is noticed to the one that caused it.

Each rule looks for one kind of cause, and gives None if that is not the cause here.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import lru_cache

from ...recording.code import variable
from ...recording.recorder import Step
from .fingerprints import BIASES, CHANCE, GIVEN, SCORES, UNBIASED, WEIGHTS, H, Q, V
from .trace import Trace


@lru_cache(4)
def blamed(trace: Trace) -> Step | None:
    """The step to point at. None if the trace shows no fault."""
    if trace.empty_call and not trace.unknown:
        return trace.forgotten_return or trace.empty_call
    if not (noticed := trace.noticed):
        return None
    return next(filter(None, (rule(trace, noticed) for rule in RULES)), noticed)


def _reused_array(trace: Trace, noticed: Step) -> Step | None:
    return trace.reused


def _something_else_for_h(trace: Trace, noticed: Step) -> Step | None:
    """The first wrong use of the weights, if the output layer is given something else for H."""
    if H in trace.reached or GIVEN["W_O"] not in trace.quantities(trace.inputs(noticed)):
        return None
    wrong = (step for step, made in trace.made.items() if made.isdisjoint(trace.known))
    return next((step for step in wrong if WEIGHTS in trace.quantities(trace.inputs(step))), None)


def _wrong_shape(trace: Trace, noticed: Step) -> Step | None:
    """The assignment of a shape or of columns, where that is all that a scramble goes by."""
    if noticed is not trace.scramble:
        return None
    operands = trace.recorder.operands(noticed)
    named = (part for part in trace.recorder.parts(noticed) if variable(part.node))
    if columns := next((part for part in named if part.kind.type == "slice"), None):
        return trace.origin(columns)
    others = [part for part in operands if not trace.has_data(part) and part.kind.type != "module"]
    if len(others) != 1 or others[0].kind.type in ("int", "slice"):
        return None
    earlier = (s for s in reversed(trace.steps[: noticed.index]) if isinstance(s.node, ast.Assign))
    return next((step for step in earlier if step.value is others[0].value), None)


def _only_some_heads(trace: Trace, noticed: Step) -> Step | None:
    """Where the operand was made that holds only some heads, if the other is all of W_O."""
    if noticed is not trace.failure:
        return None
    held = {
        part: trace.quantities(trace.data_of(part)) for part in trace.recorder.operands(noticed)
    }
    if not any(counts[GIVEN["W_O"]] == trace.problem.W_O.size for counts in held.values()):
        return None
    partial = (part for part, counts in held.items() if 0 < counts[H] < trace.problem.X.size)
    return next(map(trace.origin, partial), None)


def _overwritten_scores(trace: Trace, noticed: Step) -> Step | None:
    return trace.overwriter


def _only_some_scores(trace: Trace, noticed: Step) -> Step | None:
    """Where the variable with the scores was made, if the run never makes most of them."""
    if noticed is not trace.unknown or trace.run.crash or trace.is_masked:
        return None
    made = trace.quantities(trace.known)[SCORES]
    if not CHANCE < made < trace.table.count(SCORES) / 2:
        return None
    variables = (part for part in trace.recorder.parts(noticed) if variable(part.node))
    holding = (part for part in variables if trace.quantities(trace.held[part])[SCORES] == made)
    return next(map(trace.origin, holding), None)


def _missing_bias(trace: Trace, noticed: Step) -> Step | None:
    """Where X W was made, if this step takes it for Q or V with no bias at hand."""
    given, seen = trace.quantities(trace.inputs(noticed)), trace.quantities(trace.known)
    if any(bias in given for bias in BIASES):
        return None
    for unbiased, whole in (UNBIASED["Q"], Q), (UNBIASED["V"], V):
        if unbiased in given and whole not in seen:
            step = trace.reached.get(unbiased)
            adds_another_bias = Q in trace.reached or V in trace.reached  # so a helper is right
            return trace.call_site(step) if step and adds_another_bias else step
    return None


def _call_of_a_right_helper(trace: Trace, noticed: Step) -> Step | None:
    """The call, if the function that it enters is right for another caller."""
    if not (calls := trace.calls(noticed)):
        return None
    within = (step for step in trace.made if trace.function(step) is trace.function(noticed))
    for theirs in dict.fromkeys(tuple(trace.calls(step)) for step in within):
        if not (theirs and theirs[0].has_ended and trace.contents(theirs[0])):
            continue
        their_nodes = [call.node for call in theirs]
        if differing := [call for call in calls if call.node not in their_nodes]:
            return differing[0]
        if trace.usual and theirs[0] is not calls[0]:  # an earlier turn of the same call was right
            return calls[0]
    return None


RULES: list[Callable[[Trace, Step], Step | None]] = [
    _reused_array,
    _something_else_for_h,
    _wrong_shape,
    _only_some_heads,
    _overwritten_scores,
    _only_some_scores,
    _missing_bias,
    _call_of_a_right_helper,
]
