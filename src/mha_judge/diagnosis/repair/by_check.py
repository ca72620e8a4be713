"""The line at fault in a layer on its own weights: that of an edit after which its check holds.

No reference knows such a layer's numbers. So the trace tells only data from tables, and the search
begins where the two meet, and at the lines that only the failing call runs.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ... import kit
from ...attention.answer import DEFAULT_TOLERANCE
from ...attention.recipes import ORDINARY
from ...calling.loading import Loaded
from ...calling.properties import Found, Property
from ...cases.reading import load_cases
from ...messages import Message
from ...overlay import sealed
from ...recording.code import variable
from ...run.outcome import Verdict
from ...run.supervisor import Runner
from ...run.verdicts import judge, overall, run_checks
from ...variants.rope import RotaryPositions
from ..experiments import are_alike
from ..finding import Basis, Finding, Mend, finding_of
from ..tracing.fingerprints import Fingerprints
from ..tracing.flow import Flow
from ..tracing.locate import Locator, excerpt_of
from ..tracing.narration import line_numbers
from ..tracing.rerun import Rerunner, Run
from ..tracing.rotation import mistake_in_rotation
from ..tracing.trace import Trace
from .candidates import Candidates
from .edit import Edit
from .fixes import fixes_for
from .preview import Outlook, Preview
from .safeguards import switches_off

# In runs of the layer. Most edits crash or change nothing, which the preview shows far sooner.
MOST_RUNS, PREVIEW_PRICE = 500, 0.05
CHECK_PRICE, CORE_PRICE = 4, 25  # a broken core must be found anew
LOOK_ON = 60  # for an edit of another line that does as well
LEAST_KEPT = 0.8  # of the numbers in its tables


def located(runner: Runner, check: Property, found: Found, seconds: float) -> Finding | None:
    """A finding with a line, and with a fix if an edit makes all the checks pass."""
    original, source, tested = runner.submission, runner.submission.read(), {*runner.form.coverage}
    finding: Finding | None = runner.examine(seconds, search, check, found)
    if not (finding and finding.mend):
        return finding
    edited = replace(source, text=finding.mend.after)
    runner.switch(replace(original, source=edited, is_edited=True))
    is_mended = _is_accepted(runner) and tested <= runner.form.coverage.keys()
    runner.switch(original)
    if not is_mended:
        return runner.examine(seconds, crash_alone) if _always_crashes(check, found) else None
    [fix] = fixes_for([finding.mend], None, source)
    proof = Message("With one small change, it passes every check") if fix else ""
    return replace(finding, fix=fix, proof=proof, is_whole=True)


def _always_crashes(check: Property, found: Found) -> bool:
    return found.crashes and check.name == "core"


def crash_alone(loaded: Loaded) -> Finding:
    """The worker's side: where it crashes and with which shapes, though not whose fault that is."""
    rerunner, form = Rerunner(loaded), loaded.binding.form
    table = Fingerprints(problem := form.fit(ORDINARY), knows_only_tokens=True)
    trace = Trace(*rerunner.record(rerunner.source.text, problem), table)
    return Locator(trace, rerunner.source, form).at(["shape"], None)


def _is_accepted(runner: Runner) -> bool:
    """Once mended, it may have a reference after all, and so have cases."""
    if runner.load().verdict is not Verdict.AC:
        return False
    cases = [*load_cases(kit.CASES, groups=("sample", "edge")), *runner.form.cases()]
    checks = [check for check in runner.form.checks if not check.is_limit]
    results = [*judge(runner, cases, DEFAULT_TOLERANCE)]
    results += [checked.result for checked in run_checks(runner, checks) if checked.result]
    return overall(results) is Verdict.AC


def search(loaded: Loaded, check: Property, found: Found) -> Finding | None:
    """The worker's side: a finding with the cheapest edit that mends this check."""
    with sealed():
        finder = _Finder(loaded, check, found)
        edits = finder.best_two()
    code, source = finder.trace.code, finder.rerunner.source
    if not edits and _always_crashes(check, found):
        return crash_alone(loaded)
    if not edits:
        mistaken = check.feature == RotaryPositions.name and mistake_in_rotation(finder.trace)
        if not mistaken:
            return None
        excerpt = excerpt_of(mistaken.step.node, code, source)
        return Finding([found.stage], [mistaken.sentence], excerpt=excerpt)
    edit = edits[0]
    sentences = [edit.sentence or finding_of(found).sentences[0]]
    for rival in edits[1:]:
        line = line_numbers([code.line_of(rival.node)], source)
        sentences.append(Message("a change to {line} would mend it as well.", line=line))
    mend = Mend(code.text, edit.tidied(code).applied(code), True, True, False)
    excerpt = excerpt_of(code.statement(edit.node), code, source)
    return Finding([found.stage], sentences, basis=Basis.REPAIR, excerpt=excerpt, mend=mend)


class _Finder:
    def __init__(self, loaded: Loaded, check: Property, found: Found) -> None:
        self.loaded, self.check, self.rerunner = loaded, check, Rerunner(loaded)
        form, text = loaded.binding.form, self.rerunner.source.text
        problem = form.fit(ORDINARY.adding(*check.features))
        # The checks do not see the layers around the core, so a call that is right must stay as it
        # is: a plain one, or else one on a single token, where no position or score counts.
        self._kept = form.fit(ORDINARY if check.features else ORDINARY.but(X=ORDINARY.X[:1]))
        self._is_in_a_layer = found.stage == "projection"
        plain, self._kept_run = self.rerunner.record(text, self._kept)
        passing = [plain] if check.features else []
        table = Fingerprints(problem, knows_only_tokens=True)
        self.trace = Trace(*self.rerunner.record(text, problem), table, passing)
        self._always_crashes = _always_crashes(check, found)
        nodes = (*self.trace.recorder.samples, *(step.node for step in self.trace.recorder.unended))
        self._lines_run = {*map(self.trace.code.line_of, nodes), self.trace.run.crash_line}
        self._preview, self._runs_left = Preview(loaded, self.trace, passing), float(MOST_RUNS)

    def best_two(self) -> list[Edit]:
        """The first edit that mends the check, and any of another line that comes soon after."""
        found, line_of = list[Edit](), self.trace.code.line_of
        for edit in Candidates(self.trace).ranked():
            if self._runs_left <= 0 or len(found) == 2:
                break
            if not any(line_of(e.node) == line_of(edit.node) for e in found) and self._mends(edit):
                found.append(edit)
                self._runs_left = min(self._runs_left, LOOK_ON * (4 if edit.adds else 1))
        return sorted(found, key=lambda edit: edit.adds)  # which may only make up for a slip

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
        self._runs_left -= CORE_PRICE if self.check.name == "core" else CHECK_PRICE
        if not self._holds(text) or switches_off(rerunner, trace, edit, [self._kept]):
            return False
        return self.check.feature != RotaryPositions.name or self._keeps_its_tables(text)

    def _ends_the_crash(self, edit: Edit, text: str, run: Run) -> bool:
        """No call is right, so there is none to keep. A later crash may be the judge's doing."""
        has_stopped = run.crash and (run.crash_line is None or run.crash_line in self._lines_run)
        if has_stopped or edit.leaves_unused or not (run.crash or run.outcome.output is not None):
            return False
        self._runs_left -= 2 * CORE_PRICE
        return self._holds(text)

    def _keeps_what_is_right(self, edit: Edit, text: str) -> bool:
        if self._is_in_a_layer:
            return bool(self.trace.code.is_in_constructor(edit.node) or variable(edit.node))
        self._runs_left -= 1
        after = self.rerunner.run(text, self._kept).outcome
        return after.output is not None and are_alike(after, self._kept_run.outcome)

    def _keeps_its_tables(self, text: str) -> bool:
        """A rotation whose pairs all turn alike would pass in any pairing."""
        after = Flow(*self.rerunner.record(text, self.trace.problem), self.trace.table)
        return _numbers_in_tables(after) >= LEAST_KEPT * _numbers_in_tables(self.trace)

    def _holds(self, text: str) -> bool:
        try:
            with np.errstate(all="ignore"):
                found = self.loaded.check(self.check.name, self.rerunner.redefined(text))
        except Exception:  # the edit has changed the shape of its core
            return False
        return bool(found and found.counts == "held")


def _numbers_in_tables(flow: Flow) -> int:
    """How many different ones it combines with the data."""
    operands = (part for step in flow.made for part in flow.recorder.operands(step))
    return len({x for part in operands if not flow.has_data(part) for x in flow.held[part]})
