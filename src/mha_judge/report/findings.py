"""The diagnosis, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import ndiff
from typing import Any, NamedTuple

from ..calling.form import Form, phrase
from ..diagnosis.finding import Finding, Fix
from ..messages import Joined, Message, Plural
from ..source.text import IN_A_CELL, Excerpt
from .language import capitalised, text
from .layout import width
from .terminal import GREEN, RED, YELLOW, Line, inert, quoted, wrapped

PRINTED_LINES = 8
CODE_WIDTH = 200


class Hint(NamedTuple):
    """A finding in words."""

    stage: str
    message: str
    line: int | None  # in a notebook, within its cell
    cell: int | None
    fix: Fix | None
    mistake: str
    partial_fix: Fix | None = None  # one of some that mend only part of the file
    file: str | None = None  # the name of the one that the line is in

    def as_json(self) -> dict[str, Any]:
        return {
            "stage": self.stage,
            "message": self.message.replace("\n", " "),
            "file": self.file,
            "line": self.line,
            "cell": self.cell,
            "fix": _fix_json(self.fix),
            "partial_fix": _fix_json(self.partial_fix),
        }


def _fix_json(fix: Fix | None) -> dict[str, Any] | None:
    return fix and {"line": fix.line, "end_line": fix.end_line, "text": fix.text}


def hint_of(finding: Finding, form: Form) -> Hint:
    first, *rest = [text(sentence, form.terms) for sentence in finding.sentences]
    message = "\n".join([first, *map(capitalised, rest)])
    place = finding.excerpt and finding.excerpt.place
    line, cell = (place.line, place.cell) if place else (None, None)
    whole, partial = (finding.fix, None) if finding.is_whole else (None, finding.fix)
    file = place.file if place and place.file != IN_A_CELL else None
    return Hint(finding.stage, message, line, cell, whole, finding.mistake, partial, file)


def finding_lines(findings: Sequence[Finding], form: Form, flag: str = "--fix") -> Iterator[Line]:
    """`flag` is what would show a repair that the findings do not hold."""
    if not findings:
        return
    first, fixes = findings[0], [finding.fix for finding in findings if finding.fix]
    # One thing at a time, unless the repair is asked for.
    is_one_at_a_time = first.proof and not fixes
    later = [finding for finding in findings[1:] if finding.traced and is_one_at_a_time]
    yield Line(text(_heading(first, form)))
    yield from _lines_of(first, form)
    for finding in findings[1:]:
        if finding.traced and is_one_at_a_time:
            continue
        if finding.traced:
            yield from (Line(), *wrapped(Message("With that mended:"), indent="  "))
        yield from _lines_of(finding, form)
    if later:
        yield from wrapped(_how_many_more(later, first.is_whole), indent="  ")
    if first.proof:
        sentence = Message("{proof}:") if fixes else Message("{proof}. {flag} shows it.")
        yield from wrapped(sentence.filled(proof=first.proof, flag=flag), indent="  ")
        for fix in fixes:
            yield from _diff(fix)
    yield Line()


def _lines_of(finding: Finding, form: Form) -> Iterator[Line]:
    if finding.right_so_far:
        each = Message("{quantities} ({lines})")
        made = (each.filled(quantities=m.names, lines=m.lines) for m in finding.right_so_far)
        right = Message("Right so far: {quantities}", quantities=Joined(made, Message("; ")))
        yield from wrapped(right, GREEN, indent="  ")
    if finding.excerpt:
        yield from _excerpt(finding.excerpt)
    for sentence in f"{finding.stage}: {hint_of(finding, form).message}".split("\n"):
        yield from wrapped(sentence, YELLOW, indent="  ")
    if finding.shows_run and finding.traced:
        yield from printed_lines(finding.traced.printed)


def _how_many_more(later: Sequence[Finding], is_all: bool) -> Message:
    stages, count = Joined(dict.fromkeys(finding.stage for finding in later)), len(later)
    if is_all:
        return Plural(
            "The judge sees {count} more mistake ({stages}).",
            "The judge sees {count} more mistakes ({stages}).",
            count,
            stages=stages,
        )
    # It may be one mistake that takes several edits.
    return Message("That is not all that is wrong.")


def _heading(first: Finding, form: Form) -> Message:
    if not (first.traced and (first.excerpt or first.shows_run)):
        return Message("Diagnosis")
    problem = first.traced.problem
    sizes = f"{problem.dimensions}, d_k = {problem.d_k}"
    # Any submission that takes a batch is traced at the head of one.
    if unusual := [f for f in problem.features if f not in form.always and f.batch_index != 0]:
        return Message(
            "Diagnosis, on an input with {sizes}, {how}", sizes=sizes, how=phrase(unusual)
        )
    return Message("Diagnosis, on an input with {sizes}", sizes=sizes)


def _excerpt(excerpt: Excerpt) -> Iterator[Line]:
    (start, end), code = excerpt.columns, excerpt.code.replace("\t", " ")
    lead, shown = f"  {text(excerpt.place.text)}  ", code.strip()
    yield Line(f"{lead}{shown[:CODE_WIDTH]}")
    if code[start:end].strip() and end <= CODE_WIDTH:
        margin = width(inert(lead + code[:start].lstrip()))
        yield Line(" " * margin + "^" * width(inert(code[start:end].rstrip())), RED)


def _diff(fix: Fix) -> Iterator[Line]:
    span = (
        Message("line {first}") if fix.line == fix.end_line else Message("lines {first} to {last}")
    )
    yield Line(f"  @@ {text(span.filled(first=fix.line, last=fix.end_line))} @@")
    for line in ndiff(fix.old.split("\n"), fix.text.split("\n") if fix.text else []):
        if line[0] != "?":
            yield Line(f"  {line}", {"-": RED, "+": GREEN}.get(line[0], ""))


def printed_lines(printed: str) -> list[Line]:
    lines = printed.splitlines()
    shown = [line[:90] + ("…" if line[90:] else "") for line in lines[:PRINTED_LINES]]
    if lines[PRINTED_LINES:]:
        shown.append("…")
    return [*quoted(Message("It printed:")), *quoted("\n".join(shown), "  | ")] if lines else []
