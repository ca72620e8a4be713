"""The judge's own forward pass, and the numbers that it is given."""

import numpy as np

from mha_judge.attention import forward
from mha_judge.attention.answer import model_key, reference_answer
from mha_judge.attention.recipes import Recipe
from support import small_cases


def test_the_model_agrees_with_the_reference():
    for case in small_cases():
        want, key = reference_answer(case.problem)[0], model_key(case.problem)
        for got in (key.want, forward.evaluate(case.problem).O):
            assert (np.abs(got - want) <= 1e-9 + 16 * key.bound).all(), case.name


def test_a_recipe_gives_the_same_numbers_everywhere():
    # MT19937's first double for seed 0 is 0.5488135039273248.
    assert Recipe(0, 1, 1, 1).draw().X[0, 0] == (2 * 0.5488135039273248 - 1) * 1000
