"""Only the submission's own work counts against a budget."""

import gc
import sys

from mha_judge.arrays.operations import Value
from mha_judge.calling.budget import Budget, budget
from mha_judge.origins import is_users


def test_no_collection_runs_on_the_submissions_time():
    def note(phase, _):
        phases.append(phase)

    phases = []
    gc.callbacks.append(note)
    try:
        with budget(Budget(10**6, 60.0), lambda *_: None):
            before = len(phases)
            kept = [[] for _ in range(20 * gc.get_threshold()[0])]
            during = len(phases) - before
    finally:
        gc.callbacks.remove(note)
    assert kept and during == 0 and gc.isenabled()


def test_the_methods_of_the_judges_dataclasses_are_not_the_users():
    owners = []
    sys.setprofile(lambda frame, event, _: event == "call" and owners.append(is_users(frame)))
    Value((1,))
    sys.setprofile(None)
    assert owners == [False]
