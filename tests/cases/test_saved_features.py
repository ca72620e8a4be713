"""A saved case names its features, and their arrays follow from that name. They must never change.

The first release wrote released/offers/, and released/golden/offers.json holds what it made of each
of those files. Never write them again with later code.
"""

import json

import numpy as np
import pytest

from mha_judge.attention.recipes import random_problem
from mha_judge.cases.reading import load_cases
from mha_judge.cases.writing import case_text
from mha_judge.variants import FEATURES
from support import EXAMPLE, ROOT, write, write_case

RELEASED = ROOT / "tests" / "released"
GOLDEN = json.loads((RELEASED / "golden" / "offers.json").read_text("utf-8"))


def listed(visible):
    return None if visible is None else visible.astype(int).tolist()


def names(case):
    return [feature.name for feature in case.problem.features]


def test_each_released_offer_has_a_file():
    assert len(GOLDEN) == 10
    assert {path.stem for path in RELEASED.glob("offers/*.json")} == GOLDEN.keys()


@pytest.mark.parametrize("offer", GOLDEN)
def test_a_released_offer_gives_the_same_arrays_and_answer(offer):
    [case], golden = load_cases(RELEASED / "offers" / f"{offer}.json"), GOLDEN[offer]
    _, keys, values = case.problem.tokens()
    batch = case.problem.batch()
    assert names(case) == [offer]
    assert (keys.tolist(), values.tolist()) == (golden["keys"], golden["values"])
    assert [one.X.tolist() for one in batch] == golden["batch"]
    assert listed(case.problem.visible()) == golden["visible"]
    assert [listed(one.visible()) for one in batch] == golden["visible_in_batch"]
    np.testing.assert_allclose(case.key().want, golden["answer"], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("offer", GOLDEN)
def test_one_feature_is_saved_as_the_first_release_saved_it(offer):
    path = RELEASED / "offers" / f"{offer}.json"
    [case] = load_cases(path)
    assert case_text(case.description, case.problem, case.key().want) == path.read_text("utf-8")


def test_several_features_are_saved_as_version_2_and_open_again():
    offers = ["more_keys", "mask", "padding"]
    problem = random_problem(3, 4, 2).adding(*(FEATURES[name] for name in offers))
    text = case_text("", problem, np.zeros((3, 4)))
    saved, [case] = json.loads(text), load_cases(write("case.json", text))
    assert (saved["version"], saved["offer"]) == (2, "more_keys+mask+padding")
    assert "expected" not in saved
    assert names(case) == offers and case.problem.as_lists() == problem.as_lists()
    assert listed(case.problem.visible()) == listed(problem.visible())


@pytest.mark.parametrize("offer", ["mask+causal_flag", "half price", ["mask"]])
def test_in_version_1_any_other_offer_is_the_users_own_field(offer):
    [case] = load_cases(write_case(version=1, offer=offer))
    assert names(case) == [] and case.key().want.round(4).tolist() == EXAMPLE["expected"]


def test_version_2_needs_no_offer():
    [case] = load_cases(write_case(version=2))
    assert names(case) == [] and case.problem.as_lists() == EXAMPLE["input"]
