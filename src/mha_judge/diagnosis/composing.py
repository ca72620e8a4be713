"""One story for each mistake, from what the trace, the repair and the catalogue each showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..attention.forward import STEP_STAGES
from ..messages import Joined, Message, Text
from ..source.text import Source
from .finding import Evidence, Excerpt, Finding, Fix
from .fixes import fixes_for
from .mending import Mending, Round
from .reasons import reason

MATCHES = Message("your output matches {what}; {fix}.")
MATCHES_ALONE = Message("with the other mistakes mended, your output matches {what}; {fix}.")


def composed(mending: Mending, outside: Sequence[Finding]) -> list[Finding]:
    """`outside` is what the submission's answers alone have shown."""
    source, findings, left = mending.source, list[Finding](), list(outside)
    told = _believable(mending.rounds, is_whole=bool(mending.proof))
    if not mending.proof and len(outside) == 1 and outside[0].mistake:  # which explains it all
        told = [(one, one.traced) for one in mending.rounds[:1]]
    edits = [(one.before, evidence.text) for one, evidence in told if evidence.text]
    fixes = fixes_for(edits, mending.text if mending.proof else None, source)
    proof = _proof([fix for fix in fixes if fix], mending.proof, told)
    for (one, evidence), fix in zip(told, [*fixes, None]):
        other = next(
            (f for f in left if _agrees(f, evidence, len(told) == len(outside) == 1)), None
        )
        if evidence.is_unfinished and other and not other.mistake:
            other = None
        is_sure = evidence.text or evidence.is_certain or evidence.crash
        if left and not (is_sure or other or findings):  # the two disagree, so say less
            evidence, other = replace(evidence, line=None, sentences=[]), left[0]
        left = [found for found in left if found is not other]
        shows_run = not findings and one.is_ordinary and (evidence.crash or evidence.is_unfinished)
        finding = _finding(one, evidence, other or _named(one, evidence, len(told)), source)
        printed = evidence.printed if shows_run else None
        findings.append(
            replace(finding, fix=fix, proof=proof, is_whole=bool(mending.proof), printed=printed)
        )
    if not (mending.proof or any(one.is_unfinished or one.crash for _, one in told)):
        findings += [found for found in left if found.mistake or not findings]
    return _without_repeats([finding for finding in findings if finding.sentences])


def _believable(rounds: Sequence[Round], is_whole: bool) -> list[tuple[Round, Evidence]]:
    """Without a whole repair, edits count up to the last that clearly made more numbers right."""
    if is_whole:
        return [(one, one.edited or one.traced) for one in rounds]
    clear = [i for i, r in enumerate(rounds, 1) if r.edited and r.edited.is_clear and r.is_ordinary]
    count = max(clear, default=0)
    told = [(one, one.edited or one.traced) for one in rounds[:count]]
    return [*told, *((one, one.traced) for one in rounds[count : count + 1])]


def _proof(
    fixes: Sequence[Fix], cases: Message | None, told: Sequence[tuple[Round, Evidence]]
) -> Text:
    if not fixes:
        return ""
    if not cases:
        last, evidence = told[-1]
        if evidence.text or not last.is_ordinary or last.traced.passes_simpler:
            return Message("A change mends only part of it: it is then right on ordinary inputs")
        if names := Joined(names for names, _ in evidence.right_so_far):
            return Message("A change mends only part of it: {names} are then right", names=names)
        return Message("A change mends only part of it")
    first, end = fixes[0].line, fixes[0].end_line
    if len(fixes) > 1:
        return Message("A change to {count} places passes {cases}", count=len(fixes), cases=cases)
    if first == end:
        return Message("A change to this line alone passes {cases}", cases=cases)
    return Message(
        "A change to lines {first} to {last} passes {cases}", first=first, last=end, cases=cases
    )


def _agrees(other: Finding, evidence: Evidence, is_only: bool) -> bool:
    stages = {other.stage, *evidence.stages}
    if other.stage in evidence.stages or not is_only:
        return other.stage in evidence.stages
    # A mended line may apply the scale within the softmax, and some stages belong to no one step.
    is_scale = evidence.mends_problem and stages == {"scores", "softmax"}
    return is_scale or not stages <= set(STEP_STAGES)


def _named(one: Round, evidence: Evidence, count: int) -> Finding | None:
    """A crash may look like any mistake that crashes, so its stage must agree too."""
    mistake = one.mistake
    if not mistake or (evidence.crash and mistake.stage not in evidence.stages):
        return None
    said = MATCHES if count == 1 else MATCHES_ALONE
    return Finding(mistake.stage, [said.filled(what=mistake.what, fix=mistake.fix)], mistake.name)


def _finding(one: Round, evidence: Evidence, other: Finding | None, source: Source) -> Finding:
    sentences, stage = list(evidence.sentences), evidence.stages[0]
    if other and other.stage == "projection" and stage in ("scores", "weighting"):
        other = None  # K or V is right but unused, which only looks like a wrong layer
    if evidence.crash:
        sentences.append(_crash(evidence, source))
    # A probe only guesses at the cause, which a repair has shown.
    if other and (other.mistake or not (evidence.mends_problem and evidence.sentences)):
        sentences += other.sentences
        stage = stage if other.stage == "unknown" else other.stage
    if sentences and not evidence.is_certain:
        sentences.append(reason(stage, one.problem, one.traced))
    made = Message("{quantities} ({lines})")
    right = [made.filled(quantities=q, lines=_lines(at, source)) for q, at in evidence.right_so_far]
    mistake = "unfinished" if evidence.is_unfinished and evidence.line is None else ""
    finding = Finding(
        stage,
        [sentence for sentence in sentences if sentence],
        other.mistake if other else mistake,
        right_so_far=Joined(right, Message("; ")),
        traced=one.problem,
    )
    if evidence.line is None:
        return finding
    code = source.lines[evidence.line - 1]
    excerpt = Excerpt(source.place(evidence.line), code, _columns(one, evidence, code))
    return replace(finding, excerpt=excerpt)


def _columns(one: Round, evidence: Evidence, code: str) -> Sequence[int]:
    """In the user's own line, which an earlier edit may have changed before it was traced."""
    traced = one.before.split("\n")[(evidence.line or 1) - 1] if one.before else code
    if traced == code:
        return evidence.columns
    part = traced[slice(*evidence.columns)]
    return (code.find(part), code.find(part) + len(part)) if part in code else (0, 0)


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """One mistake may take two edits of the same words. The first finding holds the fix of both."""
    kept: list[Finding] = []
    for finding in findings:
        if finding.fix or not any(_repeats(finding, earlier) for earlier in kept):
            kept.append(finding)
    return kept


def _repeats(later: Finding, earlier: Finding) -> bool:
    """Whether it is about the same words, or about those that the earlier edit wrote."""
    if not (later.excerpt and earlier.excerpt and later.excerpt.place == earlier.excerpt.place):
        return False
    is_same_part = tuple(later.excerpt.columns) in ((0, 0), tuple(earlier.excerpt.columns))
    return later.stage == earlier.stage and is_same_part and later.mistake in ("", earlier.mistake)


def _crash(evidence: Evidence, source: Source) -> Message:
    if evidence.crash_line is None or evidence.crash_line == evidence.line:
        return Message("it crashes with {error}", error=evidence.crash)
    said = (
        Message("{line} then crashes with {error}")
        if evidence.line
        else Message("{line} crashes with {error}")
    )
    return said.filled(line=_lines([evidence.crash_line], source), error=evidence.crash)


def _lines(numbers: Sequence[int], source: Source) -> Message:
    first, last = source.place(numbers[0]), source.place(numbers[-1])
    span = Message("lines {first} to {last}", first=first.line, last=last.line)
    if first == last or first.cell != last.cell:
        span = Message("line {first}", first=first.line)
    return (
        span if first.cell is None else Message("cell {cell}, {lines}", cell=first.cell, lines=span)
    )
