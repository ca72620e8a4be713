"""The report of a judging run, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..calling.form import Form
from ..cases.case import Case
from ..diagnosis.finding import Finding
from ..judgement import Judgement, Tested
from ..messages import Joined, Message, Text
from ..run.outcome import Outcome, Verdict
from ..run.verdicts import Result, overall, smallest_failure
from .findings import Hint, finding_lines, hint_of, printed_lines
from .language import text, translated
from .terminal import GREEN, RED, YELLOW, Line, duration, inert, quoted, table, wrapped

MEANINGS = {
    Verdict.AC: Message("accepted"),
    Verdict.WA: Message("wrong answer"),
    Verdict.RE: Message("runtime error"),
    Verdict.TLE: Message("time limit exceeded"),
    Verdict.MLE: Message("memory limit exceeded"),
    Verdict.CE: Message("it does not compile or load"),
}
NOT_JUDGED = Message("not judged")
WARNING_LINES = 5
RACE_SECONDS = 0.02  # of the reference's time; below this, a comparison shows only overheads


class CaseReport(NamedTuple):
    name: str
    group: str
    verdict: Verdict
    message: str


class FeatureReport(NamedTuple):
    name: str
    verdict: Verdict
    detail: str


class LimitReport(NamedTuple):
    name: str
    detail: str


class Report(str):
    """What `check` found. It is also the text of the report, so that pytest shows it whole."""

    verdict: Verdict  # equal to "AC", "WA" and so on
    judged: bool  # False where the judge declines
    form: str | None  # what was judged, and how it was called
    features: list[FeatureReport]  # what was tested
    limits: list[LimitReport]  # calls that it gets wrong, but that the usual task never makes
    untested: list[str]  # parameters that were never varied, and calls that could not be made
    uses: list[str]  # the ready-made attentions that it calls
    cases: list[CaseReport]
    diagnosis: list[Hint]
    warnings: list[str]
    not_run: int
    lines: list[Line]  # the text, with its colours
    judgement: Judgement

    @classmethod
    def of(cls, judgement: Judgement, rerun: str = "", every_case: bool = False) -> Report:
        form, results = judgement.form, judgement.results
        lines = list(_page(judgement, rerun, every_case))
        report = cls("\n".join(inert(line.text) for line in lines))
        report.lines, report.judgement = lines, judgement
        report.verdict, report.judged = judgement.verdict, judgement.is_judged
        report.form = text(form.summary) if form else None
        report.features = [
            FeatureReport(feature.name, feature.verdict, text(feature.detail))
            for feature in judgement.tested
        ]
        lacking = text(Message("it is required, and missing"))
        report.features += [FeatureReport(name, Verdict.WA, lacking) for name in judgement.missing]
        report.limits = [LimitReport(name, text(seen)) for name, seen in judgement.limits.items()]
        report.untested, report.uses = list(judgement.untested), judgement.uses
        report.cases = [_case_report(result) for result in results]
        report.diagnosis = [hint_of(finding, form or Form()) for finding in judgement.findings]
        report.warnings = list(map(text, judgement.warnings))
        report.not_run = judgement.total - len(results)
        return report

    @property
    def accepted(self) -> bool:
        return self.verdict is Verdict.AC

    def as_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict.value,
            "judged": self.judged,
            "form": self.form,
            "features": [
                {**feature._asdict(), "verdict": feature.verdict.value} for feature in self.features
            ],
            "limits": [limit._asdict() for limit in self.limits],
            "untested": self.untested,
            "uses": self.uses,
            "cases": list(map(_case_json, self.cases, self.judgement.results)),
            "not_run": self.not_run,
            "diagnosis": [hint.as_json() for hint in self.diagnosis],
            "warnings": self.warnings,
        }

    def __bool__(self) -> bool:
        return self.accepted

    def __repr__(self) -> str:
        return f"<{self.lines[-1].text}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def _case_report(result: Result) -> CaseReport:
    words = Joined([result.outcome.message, result.outcome.warning, *result.notes], Message("; "))
    return CaseReport(result.case.name, result.case.group, result.verdict, text(words))


def _case_json(case: CaseReport, result: Result) -> dict[str, Any]:
    outcome = result.outcome
    return {
        "name": case.name,
        "group": case.group,
        "verdict": case.verdict.value,
        "time_ms": round(outcome.seconds * 1e3, 4),
        "memory_mib": outcome.memory_mib and round(outcome.memory_mib, 1),
        "message": case.message,
        "printed": "" if outcome.verdict is Verdict.AC else outcome.printed,
        "ill_conditioned": result.key.ill_conditioned,
    }


def opening_lines(judgement: Judgement, every_case: bool) -> list[Line]:
    """The start of the report, which needs no diagnosis. There is none if nothing was called."""
    form, verdict = judgement.form, overall(judgement.results)
    if verdict is Verdict.CE or (verdict.is_wrong and not form):
        return []
    lines = [Line(text(Message("Judged: {form}", form=form.summary)))] if form else []
    if every_case or not verdict.is_wrong:
        lines += [Line()] * bool(form) + [*_table(judgement.results, every_case), Line()]
    if (failure := smallest_failure(judgement.results)) and verdict.is_wrong:
        lines += _failure(failure, every_case, is_brief=True)
    return lines


def _page(judgement: Judgement, rerun: str, every_case: bool) -> Iterator[Line]:
    form, results, findings = judgement.form, judgement.results, judgement.findings
    failure, warnings = smallest_failure(results), judgement.warnings
    yield from (opening := opening_lines(judgement, every_case))
    if failure and not opening:
        last = verdict_line(failure.verdict, "", judgement.is_judged)
        yield from (*outcome_lines(failure.outcome), Line())
        placed = [finding for finding in findings if finding.excerpt]  # for a broken law
        yield from (*finding_lines(placed, Form(), ""), last)
        return
    if not failure:
        yield from (*_race(results), *_covered(judgement, every_case))
    elif not failure.verdict.is_wrong:
        yield from (*_failure(failure, every_case), *_only_too_slow(results))
    yield from finding_lines(findings, form or Form(), "--fix" if rerun else "fix=True")
    if failure and failure.verdict.is_wrong:
        yield from _rest_of(failure.outcome, findings)
        yield from _right_and_wrong(judgement.tested)
    if rerun:
        yield Line(text(Message("Rerun: {command}", command=rerun)))
    yield from warning_lines(warnings[:WARNING_LINES])
    if more := len(warnings[WARNING_LINES:]):
        yield Line(text(Message("{count} more warnings are in --json.", count=more)), YELLOW)
    yield from wrapped(judgement.shortfall, RED)
    passed, left_out = (
        sum(result.verdict is Verdict.AC for result in results),
        judgement.total - len(results),
    )
    tally = Message("({passed} of {total} cases passed)")
    if left_out:
        tally = Message("({passed} of {total} cases passed, {left_out} not run)")
    tally = tally.filled(passed=passed, total=judgement.total, left_out=left_out)
    tail = Joined([tally, _reservations(judgement)], Message("; "))
    yield verdict_line(judgement.verdict, tail, judgement.is_judged)


def _reservations(judgement: Judgement) -> Text:
    """What keeps an AC from being the whole story, by name."""
    if judgement.verdict is not Verdict.AC:
        return ""
    limits, untested = Joined(judgement.limits), Joined(judgement.untested)
    parts = [
        Message("limits: {names}", names=limits) if limits else "",
        Message("not tested: {names}", names=untested) if untested else "",
    ]
    return Joined(parts, Message("; "))


def _covered(judgement: Judgement, in_detail: bool) -> Iterator[Line]:
    names: list[Text] = [Joined([feature.name, feature.brief], " ") for feature in judgement.tested]
    if in_detail:
        names = [
            Message("{name} ({detail})", name=feature.name, detail=feature.detail)
            for feature in judgement.tested
        ]
    yield from wrapped(
        Message("Tested: {names}.", names=Joined(names) or Message("one head, on Q, K and V"))
    )
    if judgement.uses:
        yield from wrapped(Message("Uses: {names}.", names=Joined(judgement.uses)))
    for name, seen in judgement.limits.items():
        yield from wrapped(Message("Limit ({name}): {seen}.", name=name, seen=seen), YELLOW)
    for name, reason in judgement.untested.items():
        if reason:
            words = Message("Not tested ({name}): {reason}.", name=name, reason=reason)
            yield from wrapped(words, YELLOW)


def _right_and_wrong(tested: Sequence[Tested]) -> Iterator[Line]:
    right = Joined(feature.name for feature in tested if feature.verdict is Verdict.AC)
    wrong = Joined(feature.name for feature in tested if feature.verdict.is_wrong)
    if right and wrong:
        words = Message("Right: {right}. Wrong: {wrong}.", right=right, wrong=wrong)
        yield from wrapped(words)


def warning_lines(warnings: Sequence[Text]) -> Iterator[Line]:
    for warning in warnings:
        yield from wrapped(Message("Warning: {warning}.", warning=warning), YELLOW)


def _failure(failure: Result, in_detail: bool, is_brief: bool = False) -> Iterator[Line]:
    case, sizes = failure.case, failure.problem.dimensions
    heading = Message("Smallest failing case: {name} ({sizes})", name=case.name, sizes=sizes)
    yield Line(text(Message("Failing case: {name}", name=case.name) if case.is_check else heading))
    if case.description and (in_detail or case.is_check):
        about = Message("About it: {description}", description=description_of(case)[:300])
        yield from wrapped(about, indent="  ")
    outcome = failure.outcome
    yield from quoted(outcome.brief or outcome.message) if is_brief else outcome_lines(outcome)
    yield Line()


def _rest_of(outcome: Outcome, findings: Sequence[Finding]) -> Iterator[Line]:
    """The traceback, unless the diagnosis has a place for it, and what the failing call printed."""
    has_a_place = any(finding.excerpt or finding.is_unfinished for finding in findings)
    if outcome.brief and outcome.brief != outcome.message and not has_a_place:
        yield from quoted(outcome.message)
    if not (findings and findings[0].shows_run):  # or that has shown what it printed
        yield from printed_lines(outcome.printed)


def description_of(case: Case) -> str:
    """A file holds it in English, which the catalogue knows if the case is the kit's."""
    return translated(text(case.description))


def _only_too_slow(results: Sequence[Result]) -> Iterator[Line]:
    failed = {
        (result.case.group, result.verdict)
        for result in results
        if result.verdict is not Verdict.AC
    }
    smaller = sum(result.case.group != "large" for result in results)
    if smaller and failed == {("large", Verdict.TLE)}:
        advice = Message(
            "Its answers are right on the smaller cases ({count} of {count}). The large cases "
            "need NumPy, with matrix products in place of Python's loops over numbers."
        )
        yield from (*wrapped(advice.filled(count=smaller), YELLOW), Line())


def verdict_line(verdict: Verdict, tally: Text = "", is_judged: bool = True) -> Line:
    words = Joined([f"{verdict}:", MEANINGS[verdict] if is_judged else NOT_JUDGED, tally], " ")
    return Line(text(words), GREEN if verdict is Verdict.AC else RED)


def outcome_lines(outcome: Outcome) -> list[Line]:
    return [*quoted(outcome.message), *printed_lines(outcome.printed)]


def _table(results: Sequence[Result], every_case: bool) -> Iterator[Line]:
    parts: dict[str, list[Result]] = {}
    for result in results:
        parts.setdefault(result.case.name if every_case else result.case.group, []).append(result)
    first = Message("case") if every_case else Message("group")
    rows: list[list[Text]] = [[first, Message("verdicts"), Message("time"), Message("memory")]]
    rows += [[name, *_figures(part)] for name, part in parts.items()]
    if overall(results).is_wrong:  # the speed of a wrong answer means nothing
        rows = [row[:2] for row in rows]
    elif not results[0].outcome.memory_mib:
        rows = [row[:3] for row in rows]
    header, *lines = table(rows, left=2)
    yield Line(header)
    for line, part in zip(lines, parts.values()):
        yield Line(line, "" if overall(part) is Verdict.AC else RED)


def _figures(results: Sequence[Result]) -> list[str]:
    counts = Counter(result.verdict for result in results)
    peak = max(result.outcome.memory_mib or 0 for result in results)
    return [
        ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict]),
        duration(sum(result.outcome.seconds for result in results)),
        f"{peak:.0f} MiB" if peak else "-",
    ]


def _race(results: Sequence[Result]) -> Iterator[Line]:
    """Its speed against the reference's, where that did the same work, and enough of it."""
    raced = [result for result in results if result.key.reference_seconds]
    own = sum(result.outcome.seconds for result in raced)
    reference = sum(result.key.reference_seconds or 0 for result in raced)
    is_same_work = all(result.problem is result.case.problem for result in results)
    if is_same_work and reference > max(RACE_SECONDS, 2 * own):
        words = Message("On the small cases it is {times:.0f}× as fast as reference_naive.py.")
        yield Line(text(words.filled(times=reference / own)))
