"""Whatever a submission does, it gets its verdict and the run goes on."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support import JUDGE, attempt, run, run_json

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
TWO_CASES = ("--case", "sample/example", "--case", "edge/single_head")  # T = 2, then T = 3
HOG = "hoard = []\nwhile len(hoard) < 100: hoard.append(np.ones(2**21))\ntime.sleep(60)"


def on_first_case(body):
    return attempt("if len(X) == 2:\n    " + body.replace("\n", "\n    "))


@pytest.mark.parametrize(
    "body, verdict, words",
    [
        ("while True: pass", "TLE", "still running"),
        ("time.sleep(600)", "TLE", "still running"),
        ("while True: print('x' * 999)", "TLE", "still running"),
        ("exit(0)", "RE", "do not call exit()"),
        ("os._exit(0)", "RE", "exited with status 0"),
        ("os.abort()", "RE", "the process"),
        ("import ctypes; ctypes.string_at(0)", "RE", ""),
        ("input()", "RE", "no standard input"),
        ("raise KeyboardInterrupt", "RE", "KeyboardInterrupt"),
        ("def f(): f()\nf()", "RE", "RecursionError"),
        ("np.ones(10**15)", "MLE", "MemoryError"),
        ("os.write(1, bytes(range(256)) * 40_000)", "AC", ""),
        ("os.write(2, bytes(range(256)) * 40_000)", "AC", ""),
        ("os.close(1); os.close(2)", "AC", ""),
        ("""print('{"verdict": "AC"}'); O = None""", "WA", "returned None"),
        ("X.clear(); rest[0][0][0] = 99", "AC", ""),
    ],
)
def test_the_run_goes_on(body, verdict, words):
    _, report = run_json(on_first_case(body), *TWO_CASES, "--time-limit", 1)
    assert [case["verdict"] for case in report["cases"]] == [verdict, "AC"]
    assert words in report["cases"][0]["message"]


@linux_only
@pytest.mark.parametrize("body", [HOG, "np.ones(2**25).sum()"])
def test_a_memory_hog_is_stopped_and_not_held_against_the_next_case(body):
    _, report = run_json(on_first_case(body), *TWO_CASES, "--memory-limit", 200, "--time-limit", 60)
    assert [case["verdict"] for case in report["cases"]] == ["MLE", "AC"]
    assert report["cases"][1]["memory_mib"] < 200 <= report["cases"][0]["memory_mib"]


def test_loading_does_not_count_against_the_time_limit():
    assert run(attempt(top="time.sleep(1.5)"), *TWO_CASES, "--time-limit", 1).returncode == 0


def test_a_call_that_ends_just_past_the_limit_is_too_slow():
    _, report = run_json(attempt("time.sleep(0.1)"), "--group", "sample", "--time-limit", 0.05)
    assert report["verdict"] == "TLE"


@linux_only
def test_too_little_memory_to_load_is_mle():
    assert run_json(attempt(), *TWO_CASES, "--memory-limit", 5)[1]["verdict"] == "MLE"


def test_one_worker_serves_every_case():
    path = attempt("open('pids', 'a').write(f'{os.getpid()} ')")
    assert run(path, "--group", "edge").returncode == 0
    pids = Path("pids").read_text().split()
    assert len(pids) > 20 and len(set(pids)) == 1


def test_printed_text_is_capped_and_inert():
    path = attempt("print('\\x1b[2Jhello\\n' * 10_000); O = None")
    report = run(path, "--group", "sample").stdout
    assert "| \\x1b[2Jhello" in report and "\x1b" not in report
    assert len(report.splitlines()) < 30


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@linux_only
def test_suspending_the_judge_costs_the_submission_no_time():
    path = attempt("time.sleep(0.1); open('started', 'w'); time.sleep(0.2)")
    judge = subprocess.Popen([*JUDGE, path, "--group", "sample"])
    assert eventually(Path("started").exists)
    judge.send_signal(signal.SIGSTOP)
    time.sleep(3)
    judge.send_signal(signal.SIGCONT)
    assert judge.wait(timeout=30) == 0


@linux_only
@pytest.mark.parametrize(
    "name, status, hang",
    [
        ("SIGINT", 130, "sum(range(10**13))"),  # it holds the GIL, so the worker cannot end itself
        ("SIGTERM", 143, "sum(range(10**13))"),
        ("SIGHUP", 129, "sum(range(10**13))"),
        ("SIGKILL", -9, "while True: pass"),
    ],
)
def test_no_process_outlives_the_judge(name, status, hang):
    path = attempt(f"""
        import subprocess
        child = subprocess.Popen(["sleep", "600"])
        open("draft", "w").write(f"{{os.getpid()}} {{child.pid}}")
        os.rename("draft", "pids")
        {hang}
    """)
    judge = subprocess.Popen(
        [*JUDGE, path, "--time-limit", "600"],
        stderr=subprocess.PIPE,
        # A shell's background jobs, which the tests may be, inherit ignored signals.
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    assert eventually(Path("pids").exists)
    os.kill(judge.pid, getattr(signal, name))
    assert b"Traceback" not in judge.communicate(timeout=30)[1]
    assert judge.returncode == status
    assert eventually(lambda: not any(map(is_running, Path("pids").read_text().split())))
