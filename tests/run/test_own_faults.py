"""A fault in the judge's own code is never a verdict, and a worker's reply is never run as code."""

import io
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from mha_judge import UsageError, check, checking, files
from mha_judge.attention.recipes import random_problem
from mha_judge.messages import Message
from mha_judge.report.language import text
from mha_judge.run import process
from mha_judge.run.outcome import Limits, Outcome, Verdict
from mha_judge.run.process import DataUnpickler
from mha_judge.run.supervisor import Runner
from mha_judge.run.worker import Reply
from support import ROOT, TEXTBOOK, attempt, run_here

FUNCTION = ROOT / "tests" / "submissions" / "forms" / "function_qkv.py"
BLAME = "the judge itself failed, which is no fault of the submission's: ZeroDivisionError"


def broken(*_, **__):
    return 1 / 0


def assert_the_judge_takes_the_blame(path):
    done = run_here(path, "--group", "sample", "--json")
    assert done.returncode == 2, done.stdout
    assert done.stderr.startswith(f"error: {BLAME}") and done.stderr.count("\n") == 1
    assert json.loads(done.stdout) == {"error": done.stderr.removeprefix("error: ").strip()}


@pytest.mark.parametrize("name", ["load_cases", "judge", "Judgement"])
def test_a_fault_in_the_main_process(monkeypatch, name):
    monkeypatch.setattr(checking, name, broken)
    assert_the_judge_takes_the_blame(TEXTBOOK)


def test_check_raises_it_as_a_usage_error_that_says_where(monkeypatch):
    monkeypatch.setattr(checking, "judge", broken)
    with pytest.raises(UsageError, match=rf"{BLAME}.* at test_own_faults\.py:\d+"):
        check(TEXTBOOK, group="sample")


@pytest.mark.parametrize(
    "path, module, name",
    [
        pytest.param(TEXTBOOK, "calling.statement", "Form.plain", id="loading"),
        pytest.param(FUNCTION, "inference.infer", "search", id="binding"),
        pytest.param(TEXTBOOK, "calling.call", "Binding.arguments", id="before the call"),
        pytest.param(TEXTBOOK, "calling.call", "Binding.bind", id="after the constructor"),
        pytest.param(TEXTBOOK, "calling.call", "read_matrix", id="reading the result"),
    ],
)
def test_a_fault_in_the_worker(monkeypatch, path, module, name):
    faulty = "eval(compile('lambda *_, **__: 1 / 0', m.__file__, 'eval'))"
    breaking = f"import mha_judge.{module} as m; m.{name} = {faulty}; module.main()"
    monkeypatch.setattr(process, "LAUNCH", process.LAUNCH.replace("module.main()", breaking))
    assert_the_judge_takes_the_blame(path)


@pytest.mark.parametrize("place, verdict", [("top", "CE"), ("body", "RE")])
def test_the_same_fault_in_the_submission_is_its_own(place, verdict):
    done = run_here(attempt(**{place: "1 / 0"}), "--group", "sample")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines()[-1].startswith(verdict) and "judge itself" not in done.stdout


# ---- Replies


class Calls:
    """Unpickling it calls the function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def received(found):
    return DataUnpickler(io.BytesIO(pickle.dumps(Reply(found=found)))).load().found


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(Calls(os.mkdir, "ran"), id="a library's function"),
        pytest.param(Calls(exec, "open('ran', 'w').close()"), id="a built-in"),
        pytest.param(Calls(getattr, "", "join"), id="getattr"),
        pytest.param(Calls(np.save, "ran", 0), id="a function of NumPy's"),
        pytest.param(Calls(files.temporary_files_in, "ran"), id="a function of the judge's"),
        pytest.param(Calls(DataUnpickler), id="a class of the judge's that is no record"),
    ],
)
def test_a_reply_that_would_run_code_is_refused(call):
    with pytest.raises(pickle.UnpicklingError):
        received(call)
    assert os.listdir() == []


def test_records_and_arrays_are_let_through():
    outcome = received(Outcome(Verdict.WA, Message("{n} off", n=np.float64(2)), np.eye(2)))
    assert (outcome.verdict, text(outcome.message)) == (Verdict.WA, "2.0 off")
    assert outcome.output.tolist() == [[1, 0], [0, 1]]


@pytest.mark.slow
def test_a_worker_that_sends_such_a_reply_gets_a_runtime_error():
    reply = pickle.dumps(Reply(found=Calls(os.mkdir, "ran")))
    top = f"""
        from mha_judge.run.worker import Worker
        Worker.send = lambda self, _: (self.replies.write({reply!r}), self.replies.flush())
    """
    with Runner(attempt(top=top), Limits()) as runner:
        outcome = runner.call(random_problem(2, 4, 2))
    assert outcome.verdict == "RE" and "the judge's own pipe" in text(outcome.message)
    assert not Path("ran").exists()
