"""The bundled cases: legal, judgeable, reproducible, and strong."""

import json
import re

import numpy as np
import pytest

from mha_judge import kit
from mha_judge.attention import model, reference
from mha_judge.attention.answer import model_key
from mha_judge.attention.mistakes import CATALOGUE, output_with
from mha_judge.attention.recipes import Recipe
from mha_judge.casefiles.case import GROUPS, cautions
from mha_judge.casefiles.reading import load_cases
from support import ROOT, run, write_case


@pytest.fixture(scope="module")
def cases():
    return {case.name: case for case in load_cases(kit.CASES)}


def test_there_are_enough_and_they_are_small(cases):
    assert len(cases) >= 40
    assert {case.group for case in cases.values()} == set(GROUPS)
    assert sum(case.path.stat().st_size for case in cases.values()) < 2_000_000


def test_each_is_described_answered_legal_and_judgeable(cases):
    for case in cases.values():
        assert case.description and case.stored, case.name
        assert cautions(case.inputs, case.key()) == [], case.name


def test_the_model_agrees_with_the_reference(cases):
    for case in cases.values():
        if case.group != "large":
            want, key = reference.timed_answer(case.inputs)[0], model_key(case.inputs)
            for got in (key.want, model.trace(case.inputs).O):
                assert (np.abs(got - want) <= 1e-9 + 16 * key.bound).all(), case.name


def test_a_recipe_gives_the_same_numbers_everywhere():
    # MT19937's first double for seed 0 is 0.5488135039273248.
    assert Recipe(0, 1, 1, 1).draw().X[0, 0] == (2 * 0.5488135039273248 - 1) * 1000


def catches(case, mistake):
    try:
        got = output_with(case.inputs, mistake)
    except (IndexError, ValueError):
        return True
    return got.shape != case.inputs.X.shape or bool(case.key().fault(got))


def test_every_mistake_is_in_the_docs_with_a_case_that_catches_it(cases):
    page = (ROOT / "docs" / "mistakes.md").read_text("utf-8")
    rows = re.findall(r"^\| (\w+) \| (.+) \| `(\w+/\w+)` \|$", page, re.M)
    assert [row[:2] for row in rows] == [(mistake.stage, mistake.what) for mistake in CATALOGUE]
    for mistake, (_, _, name) in zip(CATALOGUE, rows):
        assert catches(cases[name], mistake), mistake.name


def test_verify_reports_a_wrong_answer():
    path = write_case(expected=[[3, 4.9281, 2.964, 4.964], [3, 3, 2, 4]])
    done = run("cases", "verify", "--cases", path)
    assert done.returncode == 2
    assert "case.json" in done.stderr and "O[0][1] is 4.9281, expected 4.7768" in done.stderr


@pytest.mark.slow
def test_verify_accepts_the_bundled_answers(cases):
    done = run("cases", "verify")
    assert done.returncode == 0
    assert done.stdout.startswith(f"{len(cases)} stored answers agree")


@pytest.mark.slow
def test_the_generator_writes_the_bundled_cases(cases, tmp_path):
    assert run("cases", "generate", tmp_path).returncode == 0
    fresh = {case.name: case for case in load_cases(tmp_path)}
    assert fresh.keys() == cases.keys()
    for name, case in cases.items():
        old, new = (json.loads(c.path.read_text("utf-8")) for c in (case, fresh[name]))
        for field in ("description", "input", "recipe"):
            assert old.get(field) == new.get(field), name
        np.testing.assert_allclose(*(list(c.stored.values()) for c in (case, fresh[name])), 1e-9)
