"""The tally's names for mistakes, which scripts read, and their words, which people read."""

from __future__ import annotations

from collections.abc import Iterator

from ...calling.form import Form
from ...messages import Message, Text
from ...report.language import text
from ...report.verdicts import MEANINGS, NOT_JUDGED, Report
from ...run.outcome import Verdict
from ...run.verdicts import smallest_failure
from ...variants import CATALOGUE

UNEXPLAINED = {**MEANINGS, Verdict.CE: Message("does not compile or load")}
WORDS: dict[str, Text] = {
    "projection": Message("a mistake in computing Q, K or V"),
    "split": Message("a mistake in splitting into heads"),
    "scores": Message("a mistake in the scores or the mask"),
    "softmax": Message("a mistake in the softmax"),
    "weighting": Message("a mistake in multiplying the weights by V"),
    "merge": Message("a mistake in joining the heads"),
    "output": Message("a mistake in the output layer"),
    "backward": Message("a mistake in the backward pass"),
    "training": Message("a mistake that shows only in training"),
    "shape": Message("an answer of the wrong shape"),
    "precision": Message("too little precision"),
    "state": Message("something kept from an earlier call"),
    "unfinished": Message("unfinished code"),
    **{mistake.name: mistake.what for mistake in CATALOGUE},
}


def mistakes_in(report: Report) -> Iterator[tuple[str, str]]:
    """The name and the words of each. A name is the same in every language."""
    located = [hint for hint in report.diagnosis if hint.stage != "unknown"]
    for hint in located:
        name = hint.mistake or hint.stage
        yield name, text(WORDS.get(name) or WORDS[hint.stage], Form().terms)
    if not located and (failure := smallest_failure(report.judgement.results)):
        words = UNEXPLAINED[failure.verdict]
        yield words.template, text(NOT_JUDGED if failure.outcome.declined else words)
    for name in report.judgement.missing:
        yield f"lacks {name}", text(Message("lacks {name}", name=name))
