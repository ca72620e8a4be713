"""What is told when no edit repairs the whole submission."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from mha_judge.attention.recipes import ORDINARY
from mha_judge.diagnosis.composing import composed
from mha_judge.diagnosis.finding import Evidence, Finding
from mha_judge.diagnosis.mending import Round
from mha_judge.diagnosis.reasons import REASONS
from mha_judge.source.text import Source

SOURCE = Source(Path("attempt.py"), "S = Q @ K.T\nP = softmax(S)\n")
TRACED = Evidence(["scores"], ["traced"], 1, (), [], "", None, "")


def told(one, *outside):
    [finding] = composed(SimpleNamespace(source=SOURCE, proof=None, rounds=[one]), outside)
    assert finding.sentences[-1] == REASONS[finding.stage]
    return finding.stage, finding.excerpt and finding.excerpt.place.line, finding.sentences[:-1]


def test_no_line_is_blamed_where_the_trace_and_a_probe_disagree():
    one = Round(ORDINARY, True, TRACED)
    assert told(one, Finding("scores", ["probed"])) == ("scores", 1, ["traced", "probed"])
    assert told(one, Finding("softmax", ["probed"])) == ("softmax", None, ["probed"])


@pytest.mark.parametrize(
    ("is_clear", "is_ordinary", "want"),
    [
        (True, True, ("softmax", 2, ["edited"])),
        (False, True, ("scores", 1, ["traced"])),
        (True, False, ("scores", 1, ["traced"])),
    ],
)
def test_an_edit_is_believed_only_if_it_clearly_helps_on_ordinary_numbers(
    is_clear, is_ordinary, want
):
    edited = replace(TRACED, stages=["softmax"], sentences=["edited"], line=2, is_clear=is_clear)
    edited = replace(edited, text=SOURCE.text.replace("(S)", "(S, -1)"))
    assert told(Round(ORDINARY, is_ordinary, TRACED, edited, SOURCE.text)) == want
