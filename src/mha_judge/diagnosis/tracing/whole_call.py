"""Where calls with a cache part from one whole call. That needs no reference.

The last call's token sees every key, so each number made for it is one that the whole call holds.
"""

from __future__ import annotations

import ast
import re

import numpy as np

from ...messages import Message
from ...recording.code import stored_names, variable
from ...recording.recorder import Step
from ...variants.rope import NAMES_IT
from .rotation import Mistaken, tables_in
from .trace import Trace

NEAR = 1e-5  # in float32, a product's rounding depends on its size
MOST = 0.9  # of a step's numbers; those near 0 may miss by rounding


def turned_otherwise(trace: Trace) -> Mistaken | None:
    """The rotation, if that is the first step of the last call to make other numbers."""
    step = _first_to_differ(trace)
    if not (step and (tables_in(trace, step) or _calls_a_rotation(step))):
        return None
    call = [step, *trace.calls(step)][-1]
    given = filter(trace.has_data, trace.recorder.operands(call))
    if any(trace.problem.T in part.kind.shape[:-1] for part in given):
        sentence = Message("this turns the keys from the cache too, by the wrong angles.")
        return Mistaken(call, sentence)
    start = _start_of_its_tables(trace, call)
    counts = (part.value for part in trace.evaluated(start, start) if type(part.value) is int)
    if not {trace.problem.T - 1, trace.problem.T}.isdisjoint(counts):
        return None  # it is told of the cache, and any line may have miscounted
    return Mistaken(start, Message("a new token's position must go on from the cache's length."))


def _first_to_differ(trace: Trace) -> Step | None:
    if not (trace.problem.calls() and trace.passing and trace.made) or trace.run.crash:
        return None
    held = [step.numbers.ravel() for step in trace.passing[0].steps if step.numbers is not None]
    whole, first = np.unique(np.concatenate(held)), next(iter(trace.made))
    last_call = max(step.index for step in trace.steps if step.node is first.node)
    makers = {step.node for step in trace.made}
    for step in trace.steps[last_call:]:
        if step.node in makers and step not in trace.made:  # position 0 turns nothing
            return _maker(trace, step)
        made = np.array(list(trace.made.get(step, ())))
        above = whole[np.searchsorted(whole, made - NEAR * np.abs(made)).clip(max=len(whole) - 1)]
        if made.size and np.isclose(above, made, rtol=2 * NEAR, atol=0).mean() < MOST:
            return _maker(trace, step)
    return None


def _maker(trace: Trace, step: Step) -> Step:
    """The step or, for a variable, what it was unpacked from, as in `q, k = turn(q, k)`."""
    for earlier in reversed(trace.steps[: step.index] if variable(step.node) else []):
        if isinstance(earlier.node, ast.Assign) and variable(step.node) in stored_names(
            earlier.node
        ):
            return trace.recorder.operands(earlier)[0]
    return step


def _calls_a_rotation(step: Step) -> bool:
    """One in another file, whose steps are not recorded."""
    node = step.node
    return isinstance(node, ast.Call) and bool(re.search(NAMES_IT, ast.unparse(node.func), re.I))


def _start_of_its_tables(trace: Trace, step: Step) -> Step:
    """The step or, if it is given tables, the line of its function that they start from."""
    parts = trace.evaluated(step, step)
    read = {
        variable(part.node) for part in parts if part.kind.is_array and not trace.has_data(part)
    }
    for earlier in reversed(trace.steps[: parts[0].index]):
        is_beside = trace.function(earlier) is trace.function(step)
        if is_beside and isinstance(earlier.node, ast.Assign) and read & stored_names(earlier.node):
            return _start_of_its_tables(trace, earlier)
    return step
