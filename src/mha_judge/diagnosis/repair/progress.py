"""How far a run gets on the way to the answer, measured cheaply enough to ask of every edit.

A recorder sees the value of each expression that may hold numbers. The fingerprints then tell which
share of each quantity was computed, and whether the heads were laid out soundly.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import CodeType
from typing import NamedTuple

import numpy as np

from ...attention.problem import Array
from ...recording.code import part
from ...recording.instrument import hook, hooks, wrap_expressions
from ...recording.recorder import MOST_NUMBERS, Recorder, TooLong
from ..tracing import fingerprints as known
from ..tracing.fingerprints import UNBIASED, H, K, O, Q, Quantity, V, hides
from ..tracing.rerun import Rerunner, Run
from ..tracing.trace import Trace
from .edit import Edit

LAYOUT_WORTH = 0.1  # a quantity is worth 1, so no number of sound layouts makes up for one
SOFTMAX_STEPS = 4  # right code holds about this many quantities within its softmax
Position = tuple[int, int]  # a line, and a column in bytes


class Seen(NamedTuple):
    """What one array holds."""

    rows: Array  # of the table
    layouts: frozenset[tuple[Quantity, str]]
    hides_some: bool  # it holds scores, and hides some, as the problem does
    is_masked: bool  # it hides just the right ones


class ProgressMeter:
    """It runs edits of one traced text, on the traced problem."""

    def __init__(self, rerunner: Rerunner, trace: Trace) -> None:
        self.rerunner, self.code, self.table = rerunner, trace.code, trace.table
        # In plain loops most values are indices and lists, and to see them would double the time.
        self._not_numbers = {
            _span(node)
            for node, step in trace.recorder.samples.items()
            if step.has_ended and step.kind.type != "float" and not step.kind.is_array
        }
        self._seen: dict[object, Seen] = {}
        nothing = Edit(0, self.code.trees[0], ())
        parts = [part(self.code.lines, span) for span in rerunner.spans]
        self._unedited = {text: self._compiled(text, nothing, []) for text in parts}
        _, seen, self.start = self._measured(nothing)
        self._has_mask = any(array.hides_some for array in seen)

    def run(self, edit: Edit) -> tuple[Run, float]:
        """The run, and its progress."""
        run, seen, progress = self._measured(edit)
        # To drop the mask would seem a gain in the rows that need none.
        drops_mask = self._has_mask and not any(array.hides_some for array in seen)
        return run, 0.0 if drops_mask else progress

    def _measured(self, edit: Edit) -> tuple[Run, list[Seen], float]:
        recorder, text = Recorder(), edit.applied(self.code)
        regions = _regions(edit, text)

        def compiled(statement: str) -> CodeType:
            return self._unedited.get(statement) or self._compiled(statement, edit, regions)

        with hooks(__see__=recorder.see):
            run = self.rerunner.run_parts(text, self.table.problem, compiled)
        if isinstance(run.crash, TooLong):
            return run, [], 0.0
        recorder.see_within([run.outcome.output])
        arrays = recorder.arrays.items()
        seen = [self._in_array(key, array) for key, array in arrays if array.size <= MOST_NUMBERS]
        singles = self.table.find(np.array(list(recorder.floats)), together=False)
        shares = self.table.shares(np.concatenate([singles, *(array.rows for array in seen)]))
        layouts = set[object]().union(*(array.layouts for array in seen))
        is_masked = any(array.is_masked for array in seen)
        return run, seen, _worth(shares, is_masked) + LAYOUT_WORTH * len(layouts)

    def _compiled(
        self, text: str, edit: Edit, regions: list[tuple[Position, Position]]
    ) -> CodeType:
        """The code, with a call around each expression. Of what the edit wrote, only its value."""
        edited_lines = {line for start, end in regions for line in range(start[0], end[0] + 1)}

        def wrap(node: ast.expr, wrap_parts: Callable[[], object]) -> ast.expr:
            start, end = span = _span(node)
            if any(first <= start and end <= last for first, last in regions):
                return hook("__see__", node, node) if isinstance(edit.node, ast.expr) else node
            wrap_parts()
            is_no_number = span in self._not_numbers and node.lineno not in edited_lines
            return node if is_no_number else hook("__see__", node, node)

        return self.rerunner.compiled(text, lambda tree: wrap_expressions(tree, wrap))

    def _in_array(self, key: object, array: Array) -> Seen:
        if key not in self._seen:
            rows = self.table.find(array[np.isfinite(array) & (array != 0)])
            is_known = rows >= 0
            layouts = self._layouts(array) if is_known.all() and self.table.problem.h > 1 else []
            hides_some = bool((array < self.table.floor).any()) and self._holds_scores(rows)
            is_masked = hides_some and hides(array, self.table.problem)
            if not (hides_some or is_known.all()):  # among wrong numbers, right ones count less
                rows = rows[is_known][: is_known.sum() ** 2 // len(rows)]
            self._seen[key] = Seen(rows, frozenset(layouts), hides_some, is_masked)
        return self._seen[key]

    def _holds_scores(self, rows: Array) -> bool:
        return any(quantity.made_in == "scores" for quantity in self.table.shares(rows))

    def _layouts(self, array: Array) -> list[tuple[Quantity, str]]:
        contents = self.table.read(array)
        if not contents or contents.is_scrambled:
            return []
        axes, quantities = contents.axes, contents.quantities
        if quantities == [known.PRODUCTS] and axes[-2:] == ["t", "k"]:
            return [(known.PRODUCTS, "a row for each query")]
        if not quantities[0].moved_in:
            return []
        if quantities == [H]:
            return [(H, "joined")] if "hk" in axes else []
        found = ["cut"] if "k" in axes else []
        if axes[-2:] == ["t", "k"]:
            found.append("ready for a product")
        if axes[-2:] == ["k", "t"] and quantities == [K]:
            found.append("transposed")
        return [(quantity, how) for quantity in quantities for how in found]


def _span(node: ast.AST) -> tuple[Position, Position]:
    at = vars(node)
    return (at["lineno"], at["col_offset"]), (at["end_lineno"], at["end_col_offset"])


def _regions(edit: Edit, edited_text: str) -> list[tuple[Position, Position]]:
    """Where the text of each change lies, once the edit is applied."""
    data, shift, regions = edited_text.encode(), 0, []

    def position(offset: int) -> Position:
        return data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset) - 1

    for change in sorted(edit.changes):
        regions.append(
            (position(change.start + shift), position(change.end + shift + change.growth))
        )
        shift += change.growth
    return regions


def _worth(shares: dict[Quantity, float], is_masked: bool) -> float:
    """The progress. A quantity stands for all before it, since a right program may skip some."""

    def share(*alike: Quantity) -> float:
        return max(shares.get(quantity, 0.0) for quantity in alike)

    within = [held for q, held in shares.items() if q.made_in == q.used_in == "softmax"]
    chain = [
        share(known.PRODUCTS, known.BARE_PRODUCTS),
        share(known.SCORES, known.BARE_SCORES),
        float(is_masked),
        min(sum(within) / SOFTMAX_STEPS, 1.0),
        share(known.WEIGHTS),
        share(H),
        share(UNBIASED["O"]),
        share(O),
    ]
    worth = sum(max(chain[i:]) for i in range(len(chain)))
    for quantity in (Q, K, V):
        unbiased = share(UNBIASED[str(quantity.name)])
        worth += max(share(quantity), unbiased if quantity is K else unbiased / 2)  # b_K cancels
    of_backward = [held for quantity, held in shares.items() if quantity.made_in == "backward"]
    return float(worth + sum(of_backward))
