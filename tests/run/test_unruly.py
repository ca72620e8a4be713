"""Whatever a submission does, it gets its verdict and the run goes on."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mha_judge import check, kit
from mha_judge.attention.answer import Tolerance
from mha_judge.attention.recipes import random_problem
from mha_judge.cases.reading import load_cases
from mha_judge.report.language import text
from mha_judge.run import supervisor as running
from mha_judge.run.outcome import Limits, Submission
from mha_judge.run.supervisor import Runner
from mha_judge.run.verdicts import judge
from support import JUDGE, REFERENCE, attempt, write

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /proc or signals")
slow = pytest.mark.slow
SMALL = random_problem(2, 4, 2)
TWO_CASES = load_cases(kit.CASES, ["sample/example", "edge/single_head"])  # T = 2, then T = 3
HOG = "hoard = []\nwhile len(hoard) < 100: hoard.append(np.ones(2**21))\ntime.sleep(60)"
FUNCTION = """
import numpy as np
{top}

def head(Q, K, V):
    S = Q @ K.T / np.sqrt(Q.shape[1])
    E = np.exp(S - S.max(axis=1, keepdims=True))
    return E / E.sum(axis=1, keepdims=True) @ V

def attention(Q, K, V):
    {body}
    return head(Q, K, V)
"""


def on_first_case(body):
    return attempt("if len(X) == 2:\n    " + body.replace("\n", "\n    "))


def results(path, cases=TWO_CASES, **limits):
    with Runner(path, Limits(**limits)) as runner:
        return list(judge(runner, cases, Tolerance()))


def one_call(path, inputs=SMALL, **limits):
    with Runner(path, Limits(**limits)) as runner:
        return runner.call(inputs)


@pytest.fixture
def library(monkeypatch):
    """It installs `heavy`, a module with this code, for the workers."""
    monkeypatch.setenv("PYTHONPATH", str(Path("site").resolve()))
    return lambda code: write("site/heavy.py", code)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One runner for many files, which also shows that it recovers from each."""
    with Runner(write(tmp_path_factory.mktemp("shared") / "attempt.py", ""), Limits()) as runner:
        yield runner


@pytest.mark.parametrize(
    "body, verdict, words",
    [
        ("while True:\n    try: import numpy.no\n    except ImportError: pass", "TLE", "still"),
        ("time.sleep(600)", "TLE", "still running"),
        ("time.sleep(0.22)", "TLE", "limit"),  # it ends before it can be stopped
        ("while True: print('x' * 999)", "TLE", "still running"),
        ("exit(0)", "RE", "do not call exit()"),
        ("os._exit(0)", "RE", "exited with status 0"),
        ("os.abort()", "RE", "before it gave an answer"),
        ("import faulthandler; faulthandler._read_null()", "RE", "(access violation)"
         if sys.platform == "win32" else "signal 11"),
        ("input()", "RE", "no standard input"),
        ("raise KeyboardInterrupt", "RE", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RE", "RecursionError"),
        ("np.ones(10**15)", "MLE", "MemoryError"),
        ("os.write(1, bytes(range(256)) * 40_000)", "AC", ""),
        ("os.write(2, bytes(range(256)) * 40_000)", "AC", ""),
        ("""print('{"verdict": "AC"}'); O = None""", "WA", "returned None"),
        ("X.clear(); rest[0][0][0] = 99", "AC", ""),
        ("os.close(1); os.close(2)", "AC", ""),  # last, since its worker can print no more
    ],
)  # fmt: skip
def test_the_run_goes_on(shared, body, verdict, words):
    write(shared.path, on_first_case(body).read_bytes())
    shared.switch(Submission(shared.path))
    outcomes = []
    for case, seconds in zip(TWO_CASES, [0.02 if verdict == "TLE" else 20, 20]):
        shared.limits = Limits(seconds)
        outcomes.append(shared.call(case.problem))
    assert [outcome.verdict for outcome in outcomes] == [verdict, "AC"]
    assert words in text(outcomes[0].message)
    assert not TWO_CASES[1].key().fault(outcomes[1].output)


def test_one_worker_serves_every_case():
    path = attempt("note('pids', f'{os.getpid()} ')")
    assert check(path, case="only_b_*").accepted
    pids = Path("pids").read_text().split()
    assert len(pids) == 4 and len(set(pids)) == 1


@slow
def test_printed_text_is_capped_and_inert():
    path = attempt("print('\\x1b[2Jhello\\n' * 10_000); O = None")
    report = check(path, group="sample")
    assert "| \\x1b[2Jhello" in report and "\x1b" not in report
    assert len(report.splitlines()) < 30


def test_an_experiment_may_find_megabytes():
    with Runner(attempt(), Limits()) as runner:
        assert runner.examine(20, getattr, "missing", "x" * 5_000_000) == "x" * 5_000_000


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=[linux_only, slow])])
def test_children_can_import_the_submission(method):
    body = f"""
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            O = pool.apply(Textbook().multi_head_attention, (X, *rest))
    """
    top = "import multiprocessing\nTextbook.__qualname__ = 'Textbook'"
    assert results(attempt(body, top), TWO_CASES[:1], seconds=30)[0].verdict == "AC"


@slow
def test_children_of_a_function_run_no_demo():
    body = "with mp.get_context('spawn').Pool(1) as pool: return pool.apply(head, (Q, K, V))"
    top = "import multiprocessing as mp\nwhile True: pass"
    path = write("pooled.py", FUNCTION.format(top=top, body=body))
    assert check(path, group="sample", time_limit=60).accepted


# Time


@pytest.mark.slow
def test_neither_loading_nor_a_late_import_counts_against_the_limit(library):
    library("import time; time.sleep(0.8)")
    outcome = one_call(attempt("import heavy", top="time.sleep(0.6)"), seconds=0.2)
    assert outcome.verdict == "AC"


def test_importing_the_users_own_module_counts():
    write("helper.py", "import time; slept = time.sleep(60)")
    assert one_call(attempt("from helper import slept"), seconds=0.05).verdict == "TLE"


@pytest.mark.slow
def test_one_slow_call_decides_nothing():
    path = attempt("if not note('calls', 'x'): time.sleep(60)")
    first, second = results(path, seconds=0.1)
    assert (first.verdict, second.verdict) == ("AC", "AC")
    assert ["second try" in text(note) for note in first.notes] == [True]


@pytest.mark.slow
def test_a_file_that_always_hangs_is_called_three_times():
    path = attempt("note('calls', 'x')\ntime.sleep(60)")
    report = check(path, case="only_b_*", time_limit=0.05)
    assert (report.verdict, report.not_run, Path("calls").read_text()) == ("TLE", 2, "xxx")
    assert report.endswith("(0 of 4 cases passed, 2 not run)") and "are right" not in report


@pytest.mark.parametrize(
    "top, body, verdict, words",
    [
        ("", "while len(Q): pass", "TLE", "on a tiny first input, it was still running"),
        ("while True: N = 1", "N", "CE", "while the file was loading, it was still running"),
    ],
)
def test_a_function_that_hangs_at_its_first_call_is_too_slow(
    monkeypatch, top, body, verdict, words
):
    monkeypatch.setattr(running, "LOAD_SECONDS", 0.3)
    path = write("hangs.py", FUNCTION.format(top=top, body=body))
    report = check(path, group="sample", time_limit=0.1)
    assert report.verdict == verdict and words in report


@pytest.mark.slow
def test_pure_python_is_told_that_it_is_right_and_needs_numpy():
    report = check(REFERENCE, case=["example", "ragged_sharp", "many_heads_mild"], time_limit=0.05)
    assert ([case.verdict for case in report.cases], report.not_run) == (["AC", "TLE"], 1)
    assert "Its answers are right" in report and "need NumPy" in " ".join(report.split())


@linux_only
@slow
def test_waiting_for_a_core_does_not_count():
    top = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    body = """
        if not os.fork():  # rivals for its core, which are not its descendants
            [os.fork() or exec("while True: pass") for _ in range(3)]
            os._exit(0)
        end = time.thread_time() + 0.2
        while time.thread_time() < end: pass
    """
    assert one_call(attempt(body, top), seconds=0.4).verdict == "AC"


# Memory


@pytest.mark.parametrize("body", [pytest.param(HOG, marks=slow), "np.ones(2**25).sum()"])
def test_a_memory_hog_is_stopped_and_not_held_against_the_next_case(body):
    first, second = results(on_first_case(body), memory_mib=200, seconds=60)
    assert (first.verdict, second.verdict) == ("MLE", "AC")
    assert "arguments" not in text(first.outcome.message)
    assert second.outcome.memory_mib < 200 <= first.outcome.memory_mib


def test_the_memory_of_children_counts():
    hog = "import time; hoard = b'x' * 2**28; time.sleep(60)"
    path = attempt(f"import subprocess; subprocess.run([sys.executable, '-c', {hog!r}])")
    assert one_call(path, memory_mib=200, seconds=30).verdict == "MLE"


def test_arguments_that_break_the_limit_are_blamed():
    outcome = one_call(attempt(), random_problem(1, 900, 1), memory_mib=130)
    assert outcome.verdict == "MLE"
    message = text(outcome.message)
    assert "arguments alone" in message and "--memory-limit" in message


def test_libraries_count_for_the_statements_class_alone(library):
    library("import time; ballast = b'x' * 2**27; time.sleep(0.05)")
    path = write("function.py", FUNCTION.format(top="import heavy", body="heavy.ballast"))
    assert check(path, group="sample", memory_limit=130).accepted
    outcome = one_call(attempt(top="import heavy"), memory_mib=130)
    assert outcome.verdict == "MLE"
    assert text(outcome.message).startswith("while the file was loading")


@pytest.mark.torch
def test_pytorch_does_not_fill_the_limits_of_a_module():
    pytest.importorskip("torch")
    assert check(kit.EXAMPLES / "module.py", group="sample", memory_limit=128).accepted


# Ends


def is_running(pid):
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        handle = kernel.OpenProcess(0x100000, False, int(pid))  # with the right to wait for it
        return bool(handle and kernel.WaitForSingleObject(handle, 0))
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


WITH_A_CHILD = """
import subprocess
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
note("pids", f"{os.getpid()} {child.pid} ")
"""


def all_have_ended():
    return eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))


@pytest.mark.skipif(sys.platform == "darwin", reason="it needs /proc")
def test_children_end_with_their_worker():
    with Runner(attempt(WITH_A_CHILD), Limits(seconds=30)) as runner:
        assert runner.call(SMALL).verdict == "AC"
        assert all(map(is_running, Path("pids").read_text().split()))
    assert all_have_ended()


@pytest.mark.skipif(sys.platform == "darwin", reason="it needs /proc")
def test_no_process_outlives_a_judge_that_is_killed():
    path = attempt(WITH_A_CHILD + "while True: pass")
    judge = subprocess.Popen([*JUDGE, path, "--group", "sample", "--time-limit", "600"])
    assert eventually(Path("pids").exists)
    judge.kill()
    judge.wait()
    assert all_have_ended()


@linux_only
@slow
def test_suspending_the_judge_costs_the_submission_no_time():
    path = attempt("time.sleep(0.1); note('started'); time.sleep(0.2)")
    judge = subprocess.Popen([*JUDGE, path, "--group", "sample"])
    assert eventually(Path("started").exists)
    judge.send_signal(signal.SIGSTOP)
    time.sleep(3)
    judge.send_signal(signal.SIGCONT)
    assert judge.wait(timeout=30) == 0


@linux_only
@pytest.mark.parametrize(
    "name, status",
    [
        ("SIGINT", 130),
        pytest.param("SIGTERM", 143, marks=slow),
        pytest.param("SIGHUP", 129, marks=slow),
    ],
)
def test_no_process_outlives_the_judge(name, status):
    path = attempt(WITH_A_CHILD + "sum(range(10**13))")  # with the GIL held, it cannot end itself
    judge = subprocess.Popen(
        [*JUDGE, path, "--group", "sample", "--time-limit", "600"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # nohup ignores it
    )
    assert eventually(Path("pids").exists)
    os.kill(judge.pid, getattr(signal, name))
    assert b"Traceback" not in judge.communicate(timeout=30)[1]
    assert judge.returncode == status and all_have_ended()


def test_a_constructor_is_not_timed():
    path = attempt()
    write(path, path.read_text("utf-8") + "\n    def __init__(self):\n        time.sleep(0.7)\n")
    assert one_call(path, seconds=0.2).verdict == "AC"


def test_the_search_keeps_no_layer_that_crashed():
    source = """
import numpy as np
class Attention:
    def __init__(self, d_model, n_heads):
        self.room = bytearray(b"1") * 50_000_000
    def forward(self, x, mask, rope):
        return rope(x)
"""
    with Runner(write("attempt.py", source), Limits(memory_mib=300)) as runner:
        assert runner.load().verdict != "MLE"
