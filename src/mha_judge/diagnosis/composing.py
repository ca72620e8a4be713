"""One account of each mistake, from what the trace, the repair and the answers each showed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..attention.forward import STEP_STAGES
from ..messages import Joined, Message, Text
from ..variants import CATALOGUE
from .finding import Basis, Finding, Fix
from .reasons import reason
from .repair.fixes import fixes_for
from .repair.mending import Mending

MATCHES = Message("your output matches {what}; {fix}.")
MATCHES_ALONE = Message("with the other mistakes mended, your output matches {what}; {fix}.")


def composed(mending: Mending, from_answers: Sequence[Finding]) -> list[Finding]:
    """The findings to show: those in the code, each with what the answers add, then any others."""
    in_code, is_whole = _believable(mending, from_answers), bool(mending.proof)
    mends = [finding.mend for finding in in_code if finding.mend]
    fixes = fixes_for(mends, mending.text if is_whole else None, mending.source)
    proof = _proof([fix for fix in fixes if fix], mending.proof, in_code)
    findings, left = _paired(in_code, from_answers)
    findings = [
        replace(finding, fix=fix, proof=proof, is_whole=is_whole)
        for finding, fix in zip(findings, [*fixes, None])
    ]
    if not (is_whole or any(finding.is_unfinished or finding.crashes for finding in in_code)):
        findings += [found for found in left if found.mistake or not findings]
    return _without_repeats([finding for finding in findings if finding.sentences])


def _believable(mending: Mending, from_answers: Sequence[Finding]) -> list[Finding]:
    """The findings in the code. Without a whole repair, edits count up to the last clear one."""
    found = mending.findings
    if mending.proof or mending.faults_left:
        return found
    count = max((n for n, finding in enumerate(found, 1) if _is_clear(finding)), default=0)
    if len(from_answers) == 1 and from_answers[0].mistake:  # which explains it all
        count = 0
    return [*found[:count], *(then.without_mend or then for then in found[count : count + 1])]


def _is_clear(finding: Finding) -> bool:
    is_ordinary = finding.traced and finding.traced.is_ordinary
    return bool(is_ordinary and finding.mend and finding.mend.is_clear)


def _paired(
    in_code: list[Finding], from_answers: Sequence[Finding]
) -> tuple[list[Finding], list[Finding]]:
    """Each finding in the code with the one from the answers that agrees; and those left over."""
    findings: list[Finding] = []
    left, is_only = list(from_answers), len(in_code) == len(from_answers) == 1
    for finding in in_code:
        other = next((found for found in left if _agrees(found, finding, is_only)), None)
        if finding.is_unfinished and other and not other.mistake:
            other = None
        if left and not (other or findings) and finding.basis < left[0].basis:  # so say less
            finding, other = replace(finding, excerpt=None, sentences=[]), left[0]
        left = [found for found in left if found is not other]
        finding = _joined(finding, other or _named(finding, len(in_code)))
        findings.append(finding if findings else replace(finding, shows_run=_shows_run(finding)))
    return findings, left


def _shows_run(finding: Finding) -> bool:
    is_ordinary = finding.traced and finding.traced.is_ordinary
    return bool(is_ordinary and (finding.crashes or finding.is_unfinished))


def _agrees(from_answers: Finding, in_code: Finding, is_only: bool) -> bool:
    if from_answers.stage in in_code.stages:
        return True
    # A mended line may apply the scale within the softmax, and some stages belong to no one step.
    stages = {from_answers.stage, *in_code.stages}
    is_scale = in_code.mends_problem and stages == {"scores", "softmax"}
    return is_only and (is_scale or not stages <= set(STEP_STAGES))


def _named(finding: Finding, count: int) -> Finding | None:
    """The known mistake that is left once all the others are mended."""
    mistake = next((known for known in CATALOGUE if known.name == finding.mistake), None)
    # A crash may look like any mistake that crashes, so its stage must agree too.
    if not mistake or (finding.crashes and mistake.stage not in finding.stages):
        return None
    sentence = (MATCHES if count == 1 else MATCHES_ALONE).filled(what=mistake.what, fix=mistake.fix)
    return Finding([mistake.stage], [sentence], mistake.name)


def _joined(finding: Finding, other: Finding | None) -> Finding:
    """The finding in the code, with what the answers add, and the reason for its stage."""
    sentences, stage = list(finding.sentences), finding.stage
    if other and other.stage == "projection" and stage in ("scores", "weighting"):
        other = None  # K or V is right but unused, which only looks like a wrong layer
    # A probe only guesses at the cause. A repair has shown it, and the trace has shown its stage.
    is_vaguer = other and other.stage == "unknown" != stage and finding.excerpt
    if other and (other.mistake or not (finding.mends_problem or is_vaguer)):
        sentences += other.sentences
        stage = stage if other.stage == "unknown" else other.stage
    is_unplaced_crash = finding.basis is Basis.CRASH and not (finding.excerpt or other)
    has_a_reason = finding.basis is not Basis.PLAIN_FACT and not is_unplaced_crash
    if sentences and finding.traced and has_a_reason:
        sentences.append(reason(stage, finding.traced, other.mistake if other else ""))
    own_name = "unfinished" if finding.is_unfinished and not finding.excerpt else ""
    mistake = other.mistake if other else own_name
    return replace(
        finding, stages=[stage], sentences=list(filter(None, sentences)), mistake=mistake
    )


def _proof(fixes: Sequence[Fix], cases: Message | None, in_code: Sequence[Finding]) -> Text:
    if not fixes:
        return ""
    if not cases:
        return _how_far(in_code[-1])
    first, end = fixes[0].line, fixes[0].end_line
    if len(fixes) > 1:
        return Message("A change to {count} places passes {cases}", count=len(fixes), cases=cases)
    if first == end:
        return Message("A change to this line alone passes {cases}", cases=cases)
    return Message(
        "A change to lines {first} to {last} passes {cases}", first=first, last=end, cases=cases
    )


def _how_far(last: Finding) -> Message:
    traced = last.traced
    if last.mend or (traced and (traced.passes_simpler or not traced.is_ordinary)):
        return Message("A change mends only part of it: it is then right on ordinary inputs")
    if names := Joined(made.names for made in last.right_so_far):
        return Message("A change mends only part of it: {names} are then right", names=names)
    return Message("A change mends only part of it")


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """The findings, but for a second edit of the same words. The first holds the fix of both."""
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
