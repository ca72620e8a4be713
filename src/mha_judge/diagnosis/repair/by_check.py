"""The line at fault in a layer on its own weights: that of an edit after which it is accepted.

The worker proposes edits that mend one check (check_search.py), and each is then judged anew.
"""

from __future__ import annotations

from dataclasses import replace

from ... import kit
from ...arrays.adapting import making_at_most
from ...attention.answer import DEFAULT_TOLERANCE
from ...attention.recipes import ORDINARY
from ...calling.loading import Loaded
from ...calling.properties import Found, Property
from ...cases.reading import load_cases
from ...messages import Message
from ...overlay import sealed
from ...run.outcome import Verdict
from ...run.supervisor import Runner
from ...run.verdicts import judge, overall, run_checks
from ...variants.rope import RotaryPositions
from ..finding import Basis, Finding, Mend, finding_of
from ..tracing.fingerprints import Fingerprints
from ..tracing.locate import Locator, excerpt_of
from ..tracing.narration import line_numbers
from ..tracing.next_door import neighbours_of
from ..tracing.rerun import Rerunner
from ..tracing.rotation import mistake_in_rotation
from ..tracing.trace import Trace
from ..tracing.whole_call import turned_otherwise
from .check_search import OF_A_CORE, CheckSearch, shows_its_cause
from .edit import Edit
from .fixes import fixes_for

MOST_SEARCHES = 2
MOST_NUMBERS = 2**22  # in a tensor; an edit may multiply a layer's sizes


def located(runner: Runner, check: Property, found: Found, seconds: float) -> Finding | None:
    """A finding with a line, and with a fix if an edit makes all the checks pass."""
    if not (check.features or check.name in OF_A_CORE):  # no traced call would show the fault
        return None
    spared: list[int] = []  # an edit of each has mended this check, and failed another
    for _ in range(MOST_SEARCHES):
        proposed: list[Finding] = runner.examine(seconds, search, check, found, spared) or []
        for place, finding in enumerate(proposed, 1):
            if not finding.mend:
                return finding
            if proved := _proved(runner, finding, finding.mend):
                return _with_a_rival(runner, proved, finding.mend.line, proposed[place:])
            spared.append(finding.mend.line)
        if not proposed:
            break
    return runner.examine(seconds, crash_alone, check) if found.crashes else None


def _with_a_rival(runner: Runner, finding: Finding, line: int, others: list[Finding]) -> Finding:
    """The finding, with the next line that could also mend it, if that is proved too."""
    rival = next((other for other in others if other.mend and other.mend.line != line), None)
    if not (rival and rival.mend and _proved(runner, rival, rival.mend)):
        return finding
    return finding.with_rival(line_numbers([rival.mend.line], runner.submission.read()))


def _proved(runner: Runner, finding: Finding, mend: Mend) -> Finding | None:
    """The finding with its fix, if the edited text is accepted and is tested on no less."""
    original, source = runner.submission, runner.submission.read()
    tested = {check.feature for check in runner.form.checks} & runner.form.coverage.keys()
    runner.switch(replace(original, source=replace(source, text=mend.after), is_edited=True))
    is_mended = _is_accepted(runner) and tested <= runner.form.coverage.keys()
    runner.switch(original)
    if not is_mended:
        return None
    [fix] = fixes_for([mend], None, source)
    proof = Message("With one small change, it passes every check") if fix else ""
    return replace(finding, fix=fix, proof=proof, is_whole=True)


def crash_alone(loaded: Loaded, check: Property) -> Finding | None:
    """The worker's side: where it crashes and with which shapes, though not whose fault that is."""
    rerunner, form = Rerunner(loaded), loaded.binding.form
    problem = form.fit(ORDINARY.adding(*check.features))
    table = Fingerprints(problem, knows_only_tokens=True)
    trace = Trace(*rerunner.record(rerunner.source.text, problem), table)
    return Locator(trace, rerunner.source, form).at(["shape"], None) if trace.run.crash else None


def _is_accepted(runner: Runner) -> bool:
    """Once mended, it may have a reference after all, and so have cases."""
    if runner.load().verdict is not Verdict.AC:
        return False
    cases = [*load_cases(kit.CASES, groups=("sample", "edge")), *runner.form.cases()]
    checks = [check for check in runner.form.checks if not check.is_limit]
    results = [*judge(runner, cases, DEFAULT_TOLERANCE)]
    results += [checked.result for checked in run_checks(runner, checks) if checked.result]
    return overall(results) is Verdict.AC


def search(loaded: Loaded, check: Property, found: Found, spared: list[int]) -> list[Finding]:
    """The worker's side: a finding for each edit that mends this check, likeliest first."""
    with sealed():
        finder, cause = CheckSearch(loaded, check, found), found.excerpt
        cause = cause if shows_its_cause(check, found) else None
        code, source = finder.trace.code, finder.rerunner.source
        locator = Locator(finder.trace, source, loaded.binding.form)
        plain = locator.plain_fault()
        from_the_text = [replace(plain, stages=[found.stage])] if plain else []
        if plain and not finder.trace.idle:  # no edit brings a parameter into use
            return from_the_text
        if seen := turned_otherwise(finder.trace):  # an edit may yet show a cause further back
            at = excerpt_of(seen.step.node, code, source)
            from_the_text = [Finding([found.stage], [seen.sentence], excerpt=at)]
        if check.feature == RotaryPositions.name and (seen := mistake_in_rotation(finder.trace)):
            cause = excerpt_of(seen.step.node, code, source)
            from_the_text = [Finding([found.stage], [seen.sentence], excerpt=cause)]
        if triangle := locator.misplaced_triangle():
            cause, from_the_text = triangle.excerpt, [triangle]
        with making_at_most(MOST_NUMBERS):
            edits = finder.best_few(cause, spared)
            if not (edits or cause or from_the_text or found.crashes):
                return _next_door(loaded, check, found)
    findings = []
    for edit in edits:
        mend = Mend(code.text, edit.tidied(code).applied(code), True, True, False)
        findings.append(replace(_finding(finder, edit, found), mend=mend))
    return findings + from_the_text


def _next_door(loaded: Loaded, check: Property, found: Found) -> list[Finding]:
    """The place of an edit in another file that mends the check. No repair is offered there.

    It is not judged anew, and too many edits end a crash, so a crash is not followed there.
    """
    for neighbour in neighbours_of(loaded):
        finder = CheckSearch(neighbour, check, found)
        is_called = any(map(finder.trace.function, finder.trace.steps))
        if is_called and (edits := finder.best_few(None, [])):
            return [_finding(finder, edits[0], found)]
    return []


def _finding(finder: CheckSearch, edit: Edit, found: Found) -> Finding:
    code, sentence = finder.trace.code, edit.sentence or finding_of(found).sentences[0]
    at = excerpt_of(code.statement(edit.node), code, finder.rerunner.source)
    return Finding([found.stage], [sentence], basis=Basis.REPAIR, excerpt=at)
