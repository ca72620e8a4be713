"""Edits for slips that the trace itself points at, and that are no change to one node."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from ...arrays import TORCH
from ...messages import Message
from ...recording.code import registered_buffer, stored_names, variable
from ...recording.recorder import Step
from ..tracing.fingerprints import D_P, WEIGHTS, Quantity
from ..tracing.trace import Trace
from .edit import THEN, Change, Edit, after, grouped
from .editor import library_for

# Two letters of four may be swapped. A verdict needs more likeness, but an edit is tested.
SPELT_ALIKE = 0.7
NARROW = re.compile(rb"(?<=float)(?:32|16)\b")


def special_edits(trace: Trace) -> Iterator[Edit]:
    yield from _wider_floats(trace)
    yield from _floats_for_ints(trace)
    yield from _bools_for_numbers(trace)
    yield from _skipped_branches(trace)
    yield from _returns(trace)
    yield from _softmax_gradient(trace)
    yield from _misspelt_where_it_is_set(trace)


def set_up(trace: Trace) -> Edit | None:
    """`super().__init__()`, where a module has crashed for want of it."""
    failure, crash = trace.failure, trace.run.crash
    function = trace.function(failure) if failure and crash and TORCH.lacks_set_up(crash) else None
    if not isinstance(function, ast.FunctionDef):
        return None
    sentence = Message("the module is never set up, so PyTorch cannot keep track of its layers.")
    first = function.body[1 if ast.get_docstring(function) else 0]
    start, end = trace.code.span(first)
    if trace.code.of(first).startswith("super"):  # a misspelt one
        return Edit(0, first, (Change(start, end, "super().__init__()"),), sentence=sentence)
    inserted = Change(start, start, f"super().__init__(){THEN}")
    return Edit(0, function, (inserted,), sentence=sentence)


def keeping_a_discarded_mask(trace: Trace, edits: list[Edit]) -> Edit | None:
    """Such an edit cannot be tested yet: a mask with no effect has shown no convention."""
    if not (trace.is_masked and trace.usual and trace.discarded):
        return None
    statement = trace.code.statement(trace.discarded.node)
    return next((e for e in edits if e.node is statement and e.changes[0].growth > 0), None)


def _wider_floats(trace: Trace) -> Iterator[Edit]:
    """float64 for every narrower float at once."""
    code = trace.code
    words = [n for n in code.nodes if isinstance(n, (ast.Attribute, ast.Constant))]
    found = {
        Change(match.start(), match.end(), "64"): node
        for node in sorted(words, key=code.span)
        for match in NARROW.finditer(code.data, *code.span(node))
        if " " not in code.of(node)
    }
    if found:
        yield Edit(1, next(iter(found.values())), tuple(found))


def _floats_for_ints(trace: Trace) -> Iterator[Edit]:
    """`dtype=float` for an array of ints. It comes first where only a problem of ints fails."""
    if trace.problem.X.dtype == float:
        return
    for node, step in trace.recorder.samples.items():
        if isinstance(node, ast.Call) and "int" in str(getattr(step.value, "dtype", "")):
            text = f"{trace.code.of(node).removesuffix(')')}, dtype=float)"
            yield Edit(-1, node, (Change(*trace.code.span(node), text),))


def _bools_for_numbers(trace: Trace) -> Iterator[Edit]:
    """`.bool()` for a mask of 0.0 and 1.0, which is added or refused where one of bools hides."""
    sentence = Message("this mask holds the numbers 0 and 1, where True and False are needed.")
    for node, step in trace.recorder.samples.items():
        if isinstance(node, ast.expr) and step.is_a_mask and not step.is_bool:
            ending = ".bool()" if step.kind.type == TORCH.kind else ".astype(bool)"
            change = Change(*trace.code.span(node), grouped(trace.code.of(node)) + ending)
            yield Edit(2 if variable(node) else 1.8, node, (change,), sentence=sentence)


def _skipped_branches(trace: Trace) -> Iterator[Edit]:
    """`if` for an `elif` that was never reached, as between two masks."""
    code = trace.code
    ran = set(map(code.statement, trace.recorder.samples))
    for node in code.nodes:
        is_skipped = node not in ran and code.parents.get(node) in ran
        if isinstance(node, ast.If) and is_skipped and code.of(node).startswith("elif"):
            start, _ = code.span(node)
            yield Edit(0.5, node, (Change(start, start + len("elif"), "if"),))


def _softmax_gradient(trace: Trace) -> Iterator[Edit]:
    """The whole formula for dS, in place of a wrong value that is made from dP and the weights."""
    if not (fault := trace.unknown):
        return
    statement = trace.code.statement(fault.node)
    read: dict[Quantity, Step] = {}
    for step in trace.last_steps:
        contents = trace.contents(step) if variable(step.node) and step.kind.is_array else None
        if contents and trace.function(step) is trace.function(fault):
            read.setdefault(contents.quantities[0], step)
    if D_P in read and WEIGHTS in read and (value := getattr(statement, "value", None)):
        dP, P, words = (
            variable(read[D_P].node),
            variable(read[WEIGHTS].node),
            library_for(read[D_P].kind),
        )
        total = f"({dP} * {P}).sum({words.axis_keyword}=-1, {words.keep_keyword}=True)"
        formula = f"{P} * ({dP} - {total})"
        for node in ast.walk(value):  # what is around it may be a right scale
            if node is value or (isinstance(node, ast.BinOp) and node in trace.recorder.samples):
                yield Edit(2, node, (Change(*trace.code.span(node), grouped(formula)),))


def _misspelt_where_it_is_set(trace: Trace) -> Iterator[Edit]:
    """Of two spellings, the one that the text has more often is meant."""
    code, crash = trace.code, trace.crash
    if not crash:
        return
    missing = crash.missing_name or crash.missing_attribute
    for statement in (node for node in code.nodes if isinstance(node, ast.stmt)):
        names = [name.removeprefix("self.") for name in stored_names(statement)]
        for name in get_close_matches(missing, names, 1, SPELT_ALIKE):
            uses = list(re.finditer(rf"\b{name}\b".encode(), code.data))
            if len(uses) == 1 < code.text.count(missing):
                sentence = Message("this sets `{name}`, but the code reads `{missing}`.")
                sentence = sentence.filled(name=name, missing=missing)
                buffer = registered_buffer(statement)
                node = buffer[1] if buffer else statement
                yield Edit(-3, node, (Change(*uses[0].span(), missing),), sentence=sentence)


def _returns(trace: Trace) -> Iterator[Edit]:
    """`return` for what a function computed last, where its caller was given None."""
    code, step = trace.code, trace.forgotten_return
    function = trace.function(step) if step else None
    if not (step and isinstance(function, ast.FunctionDef)):
        return
    for name in sorted({name for statement in function.body for name in stored_names(statement)}):
        if change := after(code, function.body[-1], f"return {name}"):
            yield Edit(0, step.node, (change,))
