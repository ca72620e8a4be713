"""The report of a judging run, as text and as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ..diagnosis.subject import Finding
from ..judging import memory
from ..judging.outcome import Outcome, Verdict
from ..judging.verdicts import Result, overall, smallest_failure
from .terminal import GREEN, RED, YELLOW, duration, say, say_quoted, say_wrapped, table

MEANINGS = {
    Verdict.AC: "accepted",
    Verdict.WA: "wrong answer",
    Verdict.RE: "runtime error",
    Verdict.TLE: "time limit exceeded",
    Verdict.MLE: "memory limit exceeded",
    Verdict.CE: "the file could not be loaded",
}
PRINTED_LINES, WARNING_LINES = 8, 5


def as_json(results: Sequence[Result], findings: Sequence[Finding]) -> dict[str, Any]:
    return {
        "verdict": overall(results).value,
        "cases": [_case_json(result) for result in results],
        "diagnosis": [asdict(finding) for finding in findings],
        "warnings": _warnings(results),
    }


def _case_json(result: Result) -> dict[str, Any]:
    outcome = result.outcome
    return {
        "name": result.case.name,
        "group": result.case.group,
        "verdict": outcome.verdict.value,
        "time_ms": round(outcome.seconds * 1e3, 4),
        "memory_mib": outcome.memory_mib and round(outcome.memory_mib, 1),
        "message": "; ".join(filter(None, [outcome.message, outcome.warning, *result.notes])),
        "printed": "" if outcome.verdict is Verdict.AC else outcome.printed,
        "ill_conditioned": result.key.ill_conditioned,
    }


def _warnings(results: Sequence[Result]) -> list[str]:
    warnings = sorted({result.outcome.warning for result in results} - {""})
    warnings += [f"{result.case.name} is {note}" for result in results for note in result.notes]
    if not memory.MEASURED:
        warnings.append("memory is neither measured nor limited on this system")
    return warnings


def show(
    results: Sequence[Result], findings: Sequence[Finding], rerun: str, total: int, every_case: bool
) -> None:
    verdict = overall(results)
    if verdict is not Verdict.CE:
        _show_table(results, every_case)
        say()
    if failure := smallest_failure(results):
        if verdict is not Verdict.CE:
            say(f"Smallest failing case: {failure.case.name} ({failure.inputs.dimensions})")
            if failure.case.description:
                say_wrapped(f"About it: {failure.case.description[:300]}", indent="  ")
        show_outcome(failure.outcome)
        if verdict is not Verdict.CE:
            say(f"  Rerun: {rerun}")
        say()
    show_findings(findings)
    warnings = _warnings(results)
    for warning in warnings[:WARNING_LINES]:
        say_wrapped(f"Warning: {warning}.", YELLOW)
    if warnings[WARNING_LINES:]:
        say(f"{len(warnings) - WARNING_LINES} more warnings are in --json.", YELLOW)
    passed = sum(result.verdict is Verdict.AC for result in results)
    skipped = f", {total - len(results)} not run" if total > len(results) else ""
    tally = "" if verdict is Verdict.CE else f" ({passed} of {total} cases passed{skipped})"
    show_verdict(verdict, tally)


def show_verdict(verdict: Verdict, tally: str = "") -> None:
    say(f"{verdict.value}: {MEANINGS[verdict]}{tally}", GREEN if verdict is Verdict.AC else RED)


def show_outcome(outcome: Outcome) -> None:
    say_quoted(outcome.message)
    if lines := outcome.printed.splitlines():
        say("  It printed:")
        shown = [line[:90] + ("…" if line[90:] else "") for line in lines[:PRINTED_LINES]]
        say_quoted("\n".join(shown + (["…"] if lines[PRINTED_LINES:] else [])), "  | ")


def show_findings(findings: Sequence[Finding]) -> None:
    if findings:
        say("Diagnosis")
        for finding in findings:
            say_wrapped(f"{finding.stage}: {finding.message}", YELLOW, indent="  ")
        say()


def _show_table(results: Sequence[Result], every_case: bool) -> None:
    parts: dict[str, list[Result]] = {}
    for result in results:
        parts.setdefault(result.case.name if every_case else result.case.group, []).append(result)
    header = ["case" if every_case else "group", "verdicts", "time", "memory", "vs reference"]
    lines = table([header, *([name, *_figures(part)] for name, part in parts.items())], left=2)
    say(lines[0])
    for line, part in zip(lines[1:], parts.values()):
        say(line, "" if overall(part) is Verdict.AC else RED)


def _figures(results: Sequence[Result]) -> list[str]:
    counts = Counter(result.verdict for result in results)
    peak = max(result.outcome.memory_mib or 0 for result in results)
    raced = [r for r in results if r.verdict is Verdict.AC and r.key.reference_seconds]
    own = sum(result.outcome.seconds for result in raced)
    reference = sum(result.key.reference_seconds or 0 for result in raced)
    return [
        ", ".join(f"{counts[verdict]} {verdict.value}" for verdict in Verdict if counts[verdict]),
        duration(sum(result.outcome.seconds for result in results)),
        f"{peak:.0f} MiB" if peak else "-",
        f"{reference / own:.{1 if reference > own else 2}f}× speed" if own else "-",
    ]
