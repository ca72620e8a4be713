"""An answer is called rounded only if its numbers are round."""

import pytest

from forms import few_cases
from support import attempt, judged


def mistakes(body):
    return [hint.mistake for hint in judged(attempt(body), few_cases()).diagnosis]


@pytest.mark.slow
def test_a_small_error_is_not_taken_for_rounding():
    assert mistakes("O = np.round(O, 2).tolist()") == ["rounded"]
    assert "rounded" not in mistakes("O = (np.array(O) + 0.003).tolist()")
