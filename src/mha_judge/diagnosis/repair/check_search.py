"""Trying edits of a layer on its own weights, until the check that failed holds.

No reference knows such a layer's numbers. So the trace tells only data from tables, and the search
begins where the two meet, and at the lines that only the failing call runs.
"""

from __future__ import annotations

import ast

import numpy as np

from ...attention.recipes import ORDINARY, random_problem
from ...calling.loading import Loaded
from ...calling.properties import Found, Property
from ...recording.code import method_called, variable
from ...source.text import Excerpt
from ...variants import batch
from ...variants.mask import Mask
from ...variants.rope import RotaryPositions, Table
from ...variants.variant import ROUNDING
from ..experiments import are_alike
from ..tracing.fingerprints import Fingerprints
from ..tracing.flow import Flow
from ..tracing.rerun import Rerunner, Run
from ..tracing.trace import Trace
from .candidates import Candidates
from .edit import Edit
from .preview import Outlook, Preview
from .safeguards import only_avoids_the_crash, switches_off, throws_data_away
from .special import keeping_a_discarded_mask

# In runs of the layer. Most edits crash or change nothing, which the preview shows far sooner.
MOST_RUNS, PREVIEW_PRICE = 700, 0.05
CHECK_PRICE, CORE_PRICE = 4, 25  # a broken core must be found anew
LOOK_ON = 70  # for a rival, or in case the proof fails
MOST_PROPOSED = 3  # each takes a second or two to prove
UNLIKELY = 1.5  # more cost for an addition or another default, since many hide a fault by chance
OF_A_CORE = ("core", "heads", "shared_heads", "seen_keys", "position_bias", "rotation", "norm")
LEAST_KEPT = 0.8  # of the numbers in its tables


def shows_its_cause(check: Property, found: Found) -> bool:
    """Whether its line is the faulty one. A crash, or the use of a table, may lie after that."""
    return bool(found.excerpt) and not found.crashes and check.name != "position_bias"


class CheckSearch:
    def __init__(self, loaded: Loaded, check: Property, found: Found) -> None:
        self.loaded, self.check, self.rerunner = loaded, check, Rerunner(loaded)
        form, text = loaded.binding.form, self.rerunner.source.text
        problem = form.fit(ORDINARY.adding(*check.features))
        # The checks do not see the layers around the core, so a call that is right must stay as it
        # is: a plain one, or else one on a single token, where no position or score counts.
        self._kept = form.fit(ORDINARY if check.features else ORDINARY.but(X=ORDINARY.X[:1]))
        self._in_a_batch = form.fit(random_problem(7, 6, 2).adding(batch.FIRST))
        self._shows_all = len(form.checks) > 1  # a broken core has had no other check
        self._is_in_a_layer = found.stage == "projection"
        self._lacks_weights = found.stage == "softmax" and shows_its_cause(check, found)
        plain, self._kept_run = self.rerunner.record(text, self._kept)
        passing = [plain] if check.features else []
        table = Fingerprints(problem, knows_only_tokens=True)
        self.trace = Trace(*self.rerunner.record(text, problem), table, passing)
        gives_nan = self.trace.run.outcome.broke_down and not self.trace.usual
        self._spoils_every_call = gives_nan or found.stage == "split"
        is_in_the_scores = check.name == "core" and found.stage in ("scores", "softmax")
        suspects = self.trace.squares if is_in_the_scores else []
        self._suspects = {self.trace.code.line_of(step.node) for step in suspects}
        self._has_sinks = any("sink" in variable(node).lower() for node in self.trace.code.nodes)
        self._always_crashes = found.crashes and check.name == "core"
        self._crashes_in_a_rotation = self._always_crashes and _crashes_at_sines(self.trace)
        nodes = (*self.trace.recorder.samples, *(step.node for step in self.trace.recorder.unended))
        simple = (node for node in nodes if not hasattr(self.trace.code.statement(node), "body"))
        self._lines_run = {line for node in simple for line in self._lines_of(node)}
        self._lines_run |= {*map(self.trace.code.line_of, nodes), self.trace.run.crash_line or 0}
        self._preview, self._runs_left = Preview(loaded, self.trace, passing), float(MOST_RUNS)

    def best_few(self, cause: Excerpt | None, spared: list[int]) -> list[Edit]:
        """The first edit that mends the check, and those soon after. They lie at a known cause."""
        found: list[Edit] = []
        line_of = self.trace.code.line_of
        waiting = [edit for edit in self._ranked(cause) if line_of(edit.node) not in spared]
        if kept := keeping_a_discarded_mask(self.trace, waiting):
            return [kept]
        while waiting and self._runs_left > 0 and len(found) < MOST_PROPOSED:
            if self._mends(edit := waiting.pop(0)):
                found.append(edit)
                if not self._shows_all:  # the place may be right, and the edit not
                    line = self._lines_of(edit.node)
                    waiting.sort(key=lambda other: other.adds or self._lines_of(other.node) != line)
                self._runs_left = min(self._runs_left, LOOK_ON * (4 if edit.adds else 2))
        return sorted(found, key=lambda edit: edit.adds)  # which may only make up for a slip

    def _ranked(self, cause: Excerpt | None) -> list[Edit]:
        edits = Candidates(self.trace).ranked()
        if cause and not self.trace.idle:
            place = self.rerunner.source.place
            edits = [edit for edit in edits if cause.place in map(place, self._lines_of(edit.node))]
        return sorted(edits, key=self._cost)

    def _cost(self, edit: Edit) -> float:
        code = self.trace.code
        is_in_signature = isinstance(code.statement(edit.node), ast.FunctionDef)
        # Many edits give some bias that falls with distance, but few keep the author's slopes.
        is_new_bias = self.check.name == "position_bias" and not edit.only_turns_signs(code)
        is_suspected = code.line_of(edit.node) in self._suspects
        return edit.cost + UNLIKELY * ((edit.adds or is_in_signature) + is_new_bias - is_suspected)

    def _lines_of(self, node: ast.AST) -> range:
        statement = self.trace.code.statement(node)
        return range(statement.lineno, (statement.end_lineno or 0) + 1)

    def _mends(self, edit: Edit) -> bool:
        trace, rerunner = self.trace, self.rerunner
        self._runs_left -= PREVIEW_PRICE
        if self._preview.outlook(edit) is not Outlook.OPEN:
            return False
        self._runs_left -= 1
        text = edit.applied(trace.code)
        run = rerunner.run(text, trace.problem)
        if self._always_crashes:
            return self._ends_the_crash(edit, text, run)
        outcome = run.outcome
        if outcome.output is None or outcome.broke_down or are_alike(outcome, trace.run.outcome):
            return False
        if not self._keeps_what_is_right(edit, text):
            return False
        is_found_anew = self.check.name == "core" and not self._is_in_a_layer
        if is_found_anew and self._scrambles(text):
            return False
        self._runs_left -= CORE_PRICE if is_found_anew else CHECK_PRICE
        if not self._holds(text) or switches_off(rerunner, trace, edit, [self._kept]):
            return False
        return self._keeps_its_tables(text)

    def _ends_the_crash(self, edit: Edit, text: str, run: Run) -> bool:
        """No call is right, so there is none to keep."""
        if run.outcome.output is None and not self._may_be_the_judges(run):
            return False
        trace = self.trace
        if (
            edit.leaves_unused
            or only_avoids_the_crash(trace, edit)
            or throws_data_away(trace, edit)
        ):
            return False
        self._runs_left -= 1
        if not run.crash and self.rerunner.run(text, self._in_a_batch).crash:
            return False  # it suits only these sizes
        if not run.crash and self._scrambles(text):
            return False
        self._runs_left -= 2 * CORE_PRICE
        return self._holds(text)

    def _may_be_the_judges(self, run: Run) -> bool:
        """Whether it crashes further on, where a table or a mask of the judge's may misfit."""
        supplies = getattr(self.loaded.binding, "supplies", {}).values()
        is_further = run.crash_line is not None and run.crash_line not in self._lines_run
        return is_further and any(isinstance(supply, (Table, Mask)) for supply in supplies)

    def _scrambles(self, text: str) -> bool:
        """Copies of one token have one value, so any weights give what that token gets alone."""
        if self._has_sinks:  # whose share depends on the number of keys
            return False
        self._runs_left -= 2
        problem, token = self.trace.problem, self.trace.problem.X[:1]
        calls = problem.but(X=token), problem.but(X=token.repeat(problem.T, axis=0))
        alone, copies = (self.rerunner.run(text, call).outcome.output for call in calls)
        if alone is None or copies is None:
            return False
        return not np.allclose(copies, alone, atol=ROUNDING * np.abs(alone).max())

    def _keeps_what_is_right(self, edit: Edit, text: str) -> bool:
        if self._is_in_a_layer:
            code = self.trace.code
            picks = variable(edit.node) or isinstance(code.parents[edit.node], ast.Subscript)
            return bool(picks or code.is_in_constructor(edit.node))
        if self._lacks_weights and variable(edit.node):  # then not even one token is right
            return True
        if self._spoils_every_call:
            return not edit.removes
        self._runs_left -= 1
        after = self.rerunner.run(text, self._kept).outcome
        return after.output is not None and are_alike(after, self._kept_run.outcome)

    def _keeps_its_tables(self, text: str) -> bool:
        """A mask that hides nothing would pass, as would a rotation whose pairs all turn alike."""
        after = Flow(*self.rerunner.record(text, self.trace.problem), self.trace.table)
        if self.check.feature == RotaryPositions.name:
            return _numbers_in_tables(after) >= LEAST_KEPT * _numbers_in_tables(self.trace)
        return _has_a_mask(after) or not _has_a_mask(self.trace)

    def _holds(self, text: str) -> bool:
        """Whether the check does, and no other check of its core finds a fault."""
        listed = {check.name for check in self.loaded.binding.form.checks} - {self.check.name}
        try:
            with np.errstate(all="ignore"):
                edited = self.rerunner.redefined(text)
                found = self.loaded.check(self.check.name, edited)
                if not (found and found.counts == "held"):
                    return False
                if self._crashes_in_a_rotation and not self._turns_rightly(edited):
                    return False
                if "scale" in listed and self._hides_its_scale(edited):
                    return False
                others = (self.loaded.check(name, edited) for name in OF_A_CORE if name in listed)
                return not any(other and other.counts == "fault" for other in others)
        except Exception:  # the edit has changed the shape of its core
            return False

    def _turns_rightly(self, edited: Loaded) -> bool:
        """A table with one row, or with one for each head, would also end the crash."""
        found = self.loaded.check("rotation", edited)
        return bool(found and found.counts == "held")

    def _hides_its_scale(self, edited: Loaded) -> bool:
        """Whether the edit makes it an unknown, as to divide Q by its sum does."""
        return bool(self.loaded.check("scale", edited)) and not self.loaded.check("scale", None)


def _crashes_at_sines(trace: Trace) -> bool:
    sines = (step for step in trace.steps if method_called(step.node) in ("sin", "cos", "polar"))
    tables = set[float]().union(*(trace.held[step] for step in sines))
    operands = trace.recorder.operands(trace.failure) if trace.failure else []
    return any(not tables.isdisjoint(trace.held.get(part, ())) for part in operands)


def _has_a_mask(flow: Flow) -> bool:
    return any(step.is_bool and step.is_a_mask for step in flow.steps)


def _numbers_in_tables(flow: Flow) -> int:
    """How many different ones it combines with the data."""
    operands = (part for step in flow.made for part in flow.recorder.operands(step))
    return len({x for part in operands if not flow.has_data(part) for x in flow.held[part]})
