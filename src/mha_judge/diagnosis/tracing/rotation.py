"""Mistakes in a rotation that the trace shows plainly, though no one edit mends them."""

from __future__ import annotations

import ast
from typing import NamedTuple

import numpy as np

from ...arrays import numbers_of
from ...messages import Message, Text
from ...recording.recorder import Step
from .fingerprints import TURNED
from .trace import Trace


class Mistaken(NamedTuple):
    step: Step
    sentence: Text


def mistake_in_rotation(trace: Trace) -> Mistaken | None:
    return _positions_of_heads(trace) or _turned_twice(trace) or _not_told_the_position(trace)


def _positions_of_heads(trace: Trace) -> Mistaken | None:
    """Where the heads are counted, if a table then has a row for each head and none for a token."""
    p = trace.problem
    if p.h == p.T or p.calls():
        return None
    rows = {step: _rows_of_tables(trace, step) for step in trace.made}
    if not (step := next((step for step in rows if rows[step] == {p.h}), None)):
        return None
    # A helper that turns another array rightly has only been given this one in the wrong order.
    if any(rows[other] == {p.T} and other.node is step.node for other in rows):
        sentence = Message(
            "this gives the rotation the heads where it expects the tokens, so each head turns by "
            "one angle."
        )
        return Mistaken(trace.call_site(step), sentence)
    counts = (s for s in reversed(trace.steps[: step.index]) if _reads_a_size(s, p.h))
    count = next((s for s in counts if trace.function(s) is trace.function(step)), None)
    sentence = Message(
        "this is the number of heads, so each head turns by one angle. Count the tokens."
    )
    if count and trace.calls(count):
        sentence = Message(
            "this is the number of heads, so each head turns by one angle. Count the tokens, or "
            "have the caller move them to this axis."
        )
    return Mistaken(count, sentence) if count else None


def _rows_of_tables(trace: Trace, step: Step) -> set[int]:
    """The lengths of the axes along which they change, but for the last."""
    tables = [table.numbers for table in tables_in(trace, step) if table.numbers is not None]
    return {M.shape[axis] for M in tables for axis in range(M.ndim - 1) if np.ptp(M, axis).any()}


def _reads_a_size(step: Step, size: int) -> bool:
    """Whether it is such as `x.shape[1]` or `x.size(1)`, and gives this size."""
    node = step.node
    read = node.value if isinstance(node, ast.Subscript) else getattr(node, "func", None)
    is_a_size = getattr(read, "attr", "") in ("shape", "size") and step.kind.type == "int"
    return is_a_size and step.value == size


def _turned_twice(trace: Trace) -> Mistaken | None:
    """The step that turns keys from the cache, which were turned before they went into it."""
    step = trace.unknown
    if not (step and trace.problem.calls() and trace.usual and tables_in(trace, step)):
        return None
    given = trace.quantities(trace.inputs(step))
    if given[TURNED[1]] <= sum(given.values()) / 3:
        return None
    sentence = Message("this turns the keys from the cache again. Turn only the new ones.")
    return Mistaken(trace.call_site(step), sentence)


def _not_told_the_position(trace: Trace) -> Mistaken | None:
    """A call that turns the prompt rightly, and is never told a later token's place."""
    if not (trace.problem.calls() and trace.usual):
        return None
    calls = (s for s in trace.steps if isinstance(s.node, ast.Call) and not trace.calls(s))
    if not (first := next((call for call in calls if _gives_turned_queries(trace, call)), None)):
        return None
    last = next(step for step in reversed(trace.steps) if step.node is first.node)
    if _gives_turned_queries(trace, last):
        return None
    given = (part for part in trace.recorder.operands(last) if not trace.has_data(part))
    if any(part.kind.is_array or (part.kind.type == "int" and part.value != 1) for part in given):
        return None
    sentence = Message("this call is not told the cache's length, so it counts from 0 again.")
    return Mistaken(last, sentence)


def _gives_turned_queries(trace: Trace, call: Step) -> bool:
    arrays = call.value if isinstance(call.value, tuple) else [call.value]
    contents = (trace.table.read(numbers_of(array)) for array in arrays)
    return any(held and TURNED[0] in held.quantities for held in contents)


def tables_in(trace: Trace, step: Step) -> list[Step]:
    """The fixed tables that it multiplies data by."""
    if not (isinstance(step.node, ast.BinOp) and isinstance(step.node.op, ast.Mult)):
        return []
    arrays = (part for part in trace.recorder.operands(step) if part.kind.is_array)
    return [part for part in arrays if not trace.has_data(part)]
