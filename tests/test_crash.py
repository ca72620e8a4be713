"""A crash is told by the instruction that failed, which differs from one Python to the next."""

import os

import numpy as np
import pytest

from mha_judge.crash import Crash


def crash_of(line):
    scope = {"np": np, "os": os}
    exec(compile(f"def attend(mask, other=0):\n    {line}", "attempt.py", "exec"), scope)
    with pytest.raises(Exception) as caught:  # noqa: B017
        scope["attend"](np.ones(3))
    return Crash(caught.value)


@pytest.mark.parametrize(
    "line, is_unavoidable",
    [
        ("return sqrt(2)", True),
        ("return np.sqr(2)", True),
        ("return os.path.nothing", True),
        ("raise NotImplementedError", True),
        ("return mask.unsqueeze(0)", False),
        ("return mask.reshape(2, 2)", False),
        ("raise ValueError(\"name 'x' is not defined\")", False),
    ],
)
def test_whether_another_call_could_avoid_it(line, is_unavoidable):
    assert crash_of(line).is_unavoidable == is_unavoidable


def test_what_was_missing():
    assert crash_of("return sqrt(2)").missing_name == "sqrt"
    crash = crash_of("return other, mask.hidden")
    assert (crash.owner, crash.missing_attribute, crash.missing_name) == (["mask"], "hidden", "")


@pytest.mark.parametrize("line", ["if mask: pass", "if not mask: pass", "return mask or 0"])
def test_an_array_in_a_test(line):
    assert crash_of(line).tests_truth and not crash_of("mask.reshape(2, 2)").tests_truth
