"""A call that runs out of time is tried again, since the machine may have been busy."""

import pytest

from forms import few_cases
from mha_judge.attention.answer import Tolerance, model_key
from mha_judge.run.outcome import BaseRunner, Outcome, Verdict
from mha_judge.run.verdicts import SECOND_TRY, judge


class SlowAtFirst(BaseRunner):
    def __init__(self, time_outs):
        self.time_outs = time_outs

    def load(self):
        return Outcome()

    def call(self, problem, *, reload=False):
        self.time_outs -= 1
        return (
            Outcome(Verdict.TLE) if self.time_outs >= 0 else Outcome(output=model_key(problem).want)
        )

    def close(self):
        pass


@pytest.mark.parametrize(
    ("time_outs", "verdict", "notes"), [(0, "AC", []), (1, "AC", [SECOND_TRY]), (2, "TLE", [])]
)
def test_one_time_out_is_forgiven_with_a_note_and_two_are_not(time_outs, verdict, notes):
    [result] = judge(SlowAtFirst(time_outs), few_cases()[:1], Tolerance())
    assert (result.verdict, result.notes) == (verdict, notes)


def test_a_wrong_answer_settles_the_verdict_so_nothing_is_tried_twice():
    class WrongAtFirst(SlowAtFirst):
        def call(self, problem, *, reload=False):
            self.call = super().call
            return Outcome(Verdict.WA)

    results = judge(WrongAtFirst(1), few_cases()[:2], Tolerance())
    assert [result.verdict for result in results] == ["WA", "TLE"]
