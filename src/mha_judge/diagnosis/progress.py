"""How far a run gets on the way to the answer, measured cheaply enough to ask of every edit.

Each expression that may hold numbers is wrapped in a call that notes its value. The fingerprints
then tell which share of each quantity was computed, and whether the heads were laid out soundly.
"""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

import numpy as np

from ..attention.problem import Array
from ..binding.call import numbers_of
from ..overlay import untraced
from . import fingerprints as known
from .code import Change, Edit
from .fingerprints import UNBIASED, Fingerprints, H, K, O, Q, Quantity, V, hides
from .recording import MAX_NUMBERS, Recording, Rerunner, Run, TooLong, kind_of, watched

LAYOUT_WORTH = 0.1  # a quantity is worth 1
MAX_ARRAYS = 5000  # in one run; more come only from a loop that an edit has made endless


class Seen(NamedTuple):
    """What one array holds."""

    rows: Array  # of the table
    layouts: frozenset[tuple[Quantity, str]]
    hides_some: bool  # it holds scores, and hides some, as the problem does
    is_masked: bool  # it hides just the right ones


class Gauge:
    """It runs edits of one recorded text, on the table's problem."""

    def __init__(self, rerunner: Rerunner, recording: Recording, table: Fingerprints) -> None:
        self.rerunner, self.code, self.table = rerunner, recording.code, table
        ended = {node: step for node, step in recording.samples.items() if step.index >= 0}
        self._spans = [
            self.code.span(node)
            for tree in self.code.trees
            for node in watched(tree)
            if node not in ended or kind_of(ended[node].value).type in ("float", "array", "tensor")
        ]
        self._seen: dict[object, Seen] = {}
        self._has_mask = False
        _, self.start = self.run(Edit(0, self.code.trees[0], ()))  # the progress with no edit

    def run(self, edit: Edit) -> tuple[Run, float]:
        """The run, and its progress."""
        floats, arrays = set[float](), list[Array]()

        def see(value: Any) -> Any:
            if isinstance(value, float):
                floats.add(value)
            elif hasattr(value, "shape"):
                with untraced():
                    numbers = numbers_of(value)
                arrays.extend([] if numbers is None else [numbers])
                if len(arrays) > MAX_ARRAYS:
                    raise TooLong
            return value

        run = self.rerunner.run(self._watching(edit), self.table.problem, __see__=see)
        if isinstance(run.crash, TooLong):
            return run, 0.0
        if run.outcome.output is not None:
            arrays.append(run.outcome.output)
        seen = [self._in_array(array) for array in arrays if array.size <= MAX_NUMBERS]
        singles = self.table.find(np.array(list(floats)), together=False)
        shares = self.table.shares(np.concatenate([singles, *(one.rows for one in seen)]))
        layouts = set[object]().union(*(one.layouts for one in seen))
        is_masked = any(one.is_masked for one in seen)
        hides_some = any(one.hides_some for one in seen)
        self._has_mask = self._has_mask if edit.changes else hides_some
        if self._has_mask and not hides_some:  # it would seem a gain in the rows that need no mask
            return run, 0.0
        return run, _worth(shares, is_masked) + LAYOUT_WORTH * len(layouts)

    def _watching(self, edit: Edit) -> str:
        """The edited text, with a call around each expression that the edit leaves standing."""
        changes, is_expression = list(edit.changes), isinstance(edit.node, ast.expr)
        inserted = {one.start for one in edit.changes if one.start == one.end}  # a new statement
        for start, end in [span for span in self._spans if span[0] not in inserted]:
            touched = [one for one in edit.changes if one.start < end and one.end > start]
            if all(is_expression and start <= one.start and one.end <= end for one in touched):
                changes += [Change(start, start, "(__see__)("), Change(end, end, ")")]
        return edit._replace(changes=tuple(changes)).applied(self.code)

    def _in_array(self, array: Array) -> Seen:
        if (which := (array.shape, array.tobytes())) not in self._seen:
            rows = self.table.find(array[np.isfinite(array) & (array != 0)])
            layouts = self._layouts(array) if (rows >= 0).all() and self.table.problem.h > 1 else []
            hides_some = bool((array < self.table.floor).any()) and self._holds_scores(rows)
            is_masked = hides_some and hides(array, self.table.problem)
            if not hides_some and (rows < 0).any():  # among wrong numbers, right ones count less
                rows = rows[rows >= 0][: (rows >= 0).sum() ** 2 // len(rows)]
            self._seen[which] = Seen(rows, frozenset(layouts), hides_some, is_masked)
        return self._seen[which]

    def _holds_scores(self, rows: Array) -> bool:
        return any(quantity.made_in == "scores" for quantity in self.table.shares(rows))

    def _layouts(self, array: Array) -> list[tuple[Quantity, str]]:
        reading = self.table.read(array)
        if not reading or reading.is_scrambled:
            return []
        axes = reading.axes
        if reading.quantities == [known.PRODUCTS] and axes[-2:] == ["t", "k"]:
            return [(known.PRODUCTS, "a row for each query")]
        if not reading.quantities[0].moved_in:
            return []
        if reading.quantities == [H]:
            return [(H, "joined")] if "hk" in axes else []
        found = ["cut"] if "k" in axes else []
        if axes[-2:] == ["t", "k"]:
            found.append("ready for a product")
        if axes[-2:] == ["k", "t"] and reading.quantities == [K]:
            found.append("transposed")
        return [(quantity, how) for quantity in reading.quantities for how in found]


def _worth(shares: dict[Quantity, float], is_masked: bool) -> float:
    """A quantity stands for all before it, since a right program may skip some."""

    def share(*alike: Quantity) -> float:
        return max(shares.get(quantity, 0.0) for quantity in alike)

    within = [one for q, one in shares.items() if q.made_in == q.used_in == "softmax"]
    chain = [
        share(known.PRODUCTS, known.BARE_PRODUCTS),
        share(known.SCORES, known.BARE_SCORES),
        float(is_masked),
        min(sum(within) / 4, 1.0),
        share(known.WEIGHTS),
        share(H),
        share(UNBIASED["O"]),
        share(O),
    ]
    worth = sum(max(chain[i:]) for i in range(len(chain)))
    for quantity in (Q, K, V):
        unbiased = share(UNBIASED[str(quantity.name)])
        worth += max(share(quantity), unbiased if quantity is K else unbiased / 2)
    return float(worth)
