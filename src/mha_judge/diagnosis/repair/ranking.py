"""What makes one edit likelier than another, besides its kind. Each figure is added to its cost.

They are in the units of editor.py, where one wrong name costs 1.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from functools import lru_cache

from ...recording.code import Code, is_target, own_nodes, stored_names, variable
from ...recording.kinds import UNKNOWN, Kind
from ...recording.recorder import Recorder
from ...source.names import Role
from ..tracing.trace import Trace
from .edit import Edit
from .editor import Editor, role_of

# A variable; or cos or sin, whose lines are twins as those of Q and K are.
NAME = r"self\.\w+|(?<![\w.])[^\W\d]\w*|(?<=\.)(?:cos|sin)\b"
WORD = re.compile(f"({NAME})")
AT_THE_CRASH = -0.5  # the operation that raised, or one of its operands
IN_A_TEST = 1.0  # to switch code off is seldom meant
DOES_NOTHING = -1.5  # an argument of `transpose(1, 1)`
AROUND_A_COPY = -2.0  # `scale = d_k` does nothing, so something is missing from it
AROUND_ALL = -0.1  # just enough to come before the same addition to a part
USED_ONCE = 1.5  # such a number is better mended where it is made
ARRAY_USED_ONCE = 0.8  # and so is an array, unless the trace shows a fault where it is used
NAMED_AHEAD = 1.5  # `scores` that hold Q lack a step where they are made, and not where used
NAMES_A_RESULT = "(?i)[a-z_]*(?:out|outputs?|context|ctx|attended|mixed|result)|heads?|[hoy]"
AFTER_DROPOUT = 1.5  # a step that is missing belongs before that, though no case can tell
# People use what they define, so an edit should leave fewer names unused, not more.
LEAVES_UNUSED, USES_THE_UNUSED = 0.7, -1.0
# Only a count that is 0 in one whole call can mend the later calls, and leave that one right.
USES_AN_OFFSET = -1.5
# The lines for Q, K and V are written alike, so the odd one out is the likely slip.
BREAKS_A_PATTERN, JOINS_A_PATTERN = 1.5, -1.3


class Ranking:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, trace.code
        nodes = self.code.nodes
        self.assignments = [node for node in nodes if isinstance(node, (ast.Assign, ast.AugAssign))]
        self._outlines = Counter(_outline(self.code.of(node)) for node in self.assignments)
        loops = (node for node in nodes if isinstance(node, (ast.For, ast.comprehension)))
        self._loop_names = {variable(loop.target) for loop in loops}
        self.reads = Counter[str]()  # of each name, other than to give that name a new value
        for statement in (node for node in nodes if isinstance(node, ast.stmt)):
            own = {variable(target) for target in getattr(statement, "targets", [])}
            read = (variable(node) for node in own_nodes(statement) if not is_target(node))
            self.reads.update(name for name in read if name and name not in own)
        self._offsets = _offsets(trace)
        self._siblings: dict[ast.stmt, bool] = {}

    def of_place(self, node: ast.AST, statement: ast.stmt) -> float:
        failure = self.trace.failure
        if _swaps_an_axis_with_itself(self.code.parents[node]):
            return DOES_NOTHING
        if failure and not failure.has_ended and failure.node in (node, self.code.parents[node]):
            return AT_THE_CRASH
        return IN_A_TEST if isinstance(statement, ast.If) else 0.0

    def of_addition(self, node: ast.AST, statement: ast.stmt, editor: Editor) -> float:
        name, is_all = variable(node), node is getattr(statement, "value", None)
        items = getattr(getattr(statement, "value", None), "elts", [])
        is_a_width = node in items and role_of(name) is Role.WIDTH  # as in `h, d_k = h, d_model`
        if (is_all or is_a_width) and name and isinstance(statement, ast.Assign):
            return AROUND_A_COPY
        if self._is_dropped_out(node):
            return AFTER_DROPOUT
        if is_all:
            return AROUND_ALL
        if self._is_named_ahead(node):
            return NAMED_AHEAD
        is_used_once = self.reads[name] == 1 and name not in self._loop_names
        if not is_used_once:
            return 0.0
        if not editor.kind(node).shape:  # but one that is named as a size is meant to be that
            return 0.0 if role_of(name) is Role.HEAD_WIDTH else USED_ONCE
        return 0.0 if self.trace.noticed else ARRAY_USED_ONCE

    def _is_named_ahead(self, node: ast.AST) -> bool:
        """Whether it is a variable that is named for what the next product would give."""
        problem, step = self.trace.problem, self.trace.recorder.samples[node]
        if re.fullmatch(NAMES_A_RESULT, variable(node)):
            of_scores, of_a_head = (problem.T, problem.key_count), (problem.T, problem.d_k)
            return step.kind.shape[-2:] == of_scores != of_a_head
        return self.trace.is_a_head_named_as_scores(step)

    def _is_dropped_out(self, node: ast.AST) -> bool:
        """Whether it is a call of a dropout, or the variable that one was last assigned to."""
        earlier = (line for line in self.assignments if line.lineno < vars(node)["lineno"])
        stores = [line for line in earlier if variable(node) in stored_names(line)]
        value = max(stores, key=self.code.span).value if stores else node
        return isinstance(value, ast.Call) and "drop" in self.code.of(value.func).lower()

    def with_unused_names(self, edit: Edit, editor: Editor) -> Edit:
        """The edit, with the cost of the names that it leaves unused or brings into use."""
        old = WORD.findall(" ".join(self.code.data[c.start : c.end].decode() for c in edit.changes))
        new = WORD.findall(" ".join(change.text for change in edit.changes))
        scope = editor.scope
        dropped = (
            n for n in old if n not in new and scope.get(n, UNKNOWN).type not in ("", "module")
        )
        unused = next((name for name in dropped if self.reads[name] == old.count(name)), "")
        brought_in = {name: scope[name] for name in new if name in scope and name not in old}
        extra = (LEAVES_UNUSED if unused else 0.0) + self._of_new_names(edit, brought_in)
        return edit._replace(cost=edit.cost + extra, leaves_unused=unused)

    def _of_new_names(self, edit: Edit, brought_in: dict[str, Kind]) -> float:
        statement = self.code.statement(edit.node)
        lost = _unread(self.code, statement)
        newly_used = [kind for n, kind in brought_in.items() if not self.reads[n] or n in lost]
        extra = USES_THE_UNUSED if newly_used else 0.0
        if not edit.adds and any(kind.is_numbers or kind.type == "Linear" for kind in newly_used):
            extra += USES_THE_UNUSED  # an unused array or layer is twice as sure a sign
        if self._offsets & brought_in.keys():
            has_one = not self._offsets.isdisjoint(map(variable, own_nodes(statement)))
            extra += 0.0 if has_one else USES_AN_OFFSET
        return extra

    def of_pattern(self, statement: ast.stmt, edit: Edit) -> float:
        step = self.trace.recorder.samples.get(statement)
        if not isinstance(statement, (ast.Assign, ast.AugAssign)):
            return 0.0
        # Lines that give a size, or only copy a value, are alike by chance.
        if (step and step.kind.type == "int") or variable(statement.value):
            return 0.0
        old, new = _outline(self.code.of(statement)), _outline(edited(self.code, statement, edit))
        if new in (old, ""):  # a step too many is often a copy of its siblings
            return 0.0
        broken = BREAKS_A_PATTERN if self._has_a_sibling(statement) else 0.0
        return broken + JOINS_A_PATTERN * min(self._outlines[new], 2)

    def _has_a_sibling(self, statement: ast.stmt) -> bool:
        """Whether another line is written alike, and neither works on the other's result."""
        if statement not in self._siblings:
            outline = _outline(self.code.of(statement))
            others = (line for line in self.assignments if line is not statement)
            alike = (line for line in others if _outline(self.code.of(line)) == outline)
            self._siblings[statement] = any(not self._are_chained(statement, n) for n in alike)
        return self._siblings[statement]

    def _are_chained(self, *pair: ast.stmt) -> bool:
        first, last = sorted(pair, key=self.code.span)
        derived = stored_names(first)
        for line in sorted(self.assignments, key=self.code.span):
            reads = {variable(node) for node in own_nodes(line) if not is_target(node)}
            if first.lineno < line.lineno and reads & derived:
                if line is last:
                    return self.code.function(first) is self.code.function(last)
                derived = derived | stored_names(line)
        return False


def _swaps_an_axis_with_itself(call: ast.AST) -> bool:
    return len({*map(ast.unparse, swapped_axes(call))}) == 1


def swapped_axes(node: ast.AST) -> list[ast.expr]:
    """The two arguments of such as `x.transpose(1, 2)`. Anything else has none."""
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("transpose", "swapaxes"):
        return node.args if len(node.args) == 2 else []
    return []


def _offsets(trace: Trace) -> set[str]:
    """The counts of a cache's tokens: they are 0 in a call that passes, but not in later calls."""
    if not (trace.problem.calls() and trace.passing):
        return set()
    return _counts_above_zero(trace.recorder) - _counts_above_zero(trace.passing[-1])


def _counts_above_zero(recorder: Recorder) -> set[str]:
    counts = (step for step in recorder.steps if type(step.value) is int and step.value)
    nodes = (getattr(step.node, "targets", [step.node])[0] for step in counts)
    return set(map(variable, nodes))


@lru_cache(256)
def _unread(code: Code, statement: ast.stmt) -> set[str]:
    """The names whose values here are never read: it overwrites them, or their function ends."""
    block = code.parents[statement]
    body = getattr(block, "body", [])
    if statement not in body:
        return set()

    def read_by(lines: list[ast.stmt]) -> set[str]:
        return {variable(n) for line in lines for n in ast.walk(line) if not is_target(n)}

    place, unread = body.index(statement), set[str]()
    for line in body[:place]:
        unread = (unread - read_by([line])) | stored_names(line)
    overwritten = unread & stored_names(statement) if isinstance(statement, ast.Assign) else set()
    local = {name for name in unread if "." not in name and isinstance(block, ast.FunctionDef)}
    return (overwritten - read_by([statement])) | (local - read_by(body[place:]))


def edited(code: Code, node: ast.AST, edit: Edit) -> str:
    """The node's text, with the edit's first change."""
    (first, last), change = code.span(node), edit.changes[0]
    return (
        code.data[first : change.start].decode()
        + change.text
        + code.data[change.end : last].decode()
    )


@lru_cache(256)
def _outline(text: str) -> str:
    """The text without its names, brackets and spaces. The letters of an einsum are no names."""
    pieces = re.split("['\"]", text)
    pieces[::2] = (WORD.sub("x", piece) for piece in pieces[::2])
    return re.sub("[() ]", "", "".join(pieces))
