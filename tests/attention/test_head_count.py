"""The number of heads, as a case gives it."""

import pytest

from mha_judge import UsageError
from mha_judge.attention.recipes import random_problem
from mha_judge.attention.validation import to_problem


def test_it_may_be_a_float_but_is_never_rounded():
    arguments = random_problem(2, 4, 2).as_lists()
    assert to_problem({**arguments, "h": 2.0}).h == 2
    with pytest.raises(UsageError, match="h must be a whole number"):
        to_problem({**arguments, "h": 2.5})
