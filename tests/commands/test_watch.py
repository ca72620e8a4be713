"""--watch: a verdict at every save, and nothing kept from the attempt before."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import pytest

from support import JUDGE, ROOT, TEXTBOOK, attempt, edited_textbook, run_here, write

PATIENCE = 120  # seconds, after which a missing verdict fails the test


@contextmanager
def watching(*flags):
    """It gives a function that waits for the next verdict."""
    words = [*JUDGE, "attempt.py", "--watch", "--group", "sample", *flags]
    judge = subprocess.Popen(words, stdout=subprocess.PIPE, encoding="utf-8")
    lines = SimpleQueue()
    Thread(target=lambda: [lines.put(line) for line in judge.stdout], daemon=True).start()

    def verdict():
        while not (found := re.match(r"(AC|WA|RE|CE|TLE): ", lines.get(timeout=PATIENCE))):
            pass
        return found[1]

    verdict.judge = judge
    try:
        yield verdict
    finally:
        judge.kill()
        judge.wait()


def test_every_save_gets_its_verdict_however_it_is_made():
    attempt()
    with watching("--time-limit", "1") as verdict:
        assert verdict() == "AC"
        write("attempt.py", "class Solution(:")
        assert verdict() == "CE"
        os.remove("attempt.py")  # as some editors save
        time.sleep(0.2)
        os.rename(write("attempt.py~", TEXTBOOK.read_bytes()), "attempt.py")
        assert verdict() == "AC"
        if os.name != "nt":  # where a test cannot press Ctrl-C
            verdict.judge.send_signal(signal.SIGINT)
            assert verdict.judge.wait(PATIENCE) == 130


@pytest.mark.slow
def test_a_hang_ends_and_a_save_during_it_is_judged_next():
    attempt("note('started')\ntime.sleep(60)")
    with watching("--time-limit", "1") as verdict:
        deadline = time.monotonic() + PATIENCE
        while not Path("started").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        edited_textbook("math.sqrt(d_k)", "d_k")
        assert (verdict(), verdict()) == ("TLE", "WA")


@pytest.mark.slow
def test_a_neighbour_is_read_again_and_no_state_is_kept():
    write("helper.py", "SHIFT = 0")
    top = "import helper, math\nassert not hasattr(math, 'spoilt')\nmath.spoilt = True"
    attempt("O[0][0] += helper.SHIFT", top)
    with watching() as verdict:
        assert verdict() == "AC"
        for shift, wanted in [(1, "WA"), (0, "AC")]:
            write("helper.py", f"SHIFT = {shift}")
            assert verdict() == wanted


def test_it_follows_a_module_on_the_path_and_a_file_of_settings():
    write("far/away/helper.py", "SHIFT = 0")
    write("shift.txt", "0")
    top = "sys.path.append('far/away')\nimport helper\nMORE = int(open('shift.txt').read())"
    attempt("O[0][0] += helper.SHIFT + MORE", top)
    with watching() as verdict:
        assert verdict() == "AC"
        write("far/away/helper.py", "SHIFT = 1")
        assert verdict() == "WA"
        write("shift.txt", "-1")
        assert verdict() == "AC"


@pytest.mark.parametrize("flags", [["--run", "node main.js"], [TEXTBOOK, "--pdb"]])
def test_it_needs_a_file_and_no_debugger(flags):
    done = run_here(*flags, "--watch")
    assert done.returncode == 2 and "--watch needs a file" in done.stderr


@pytest.mark.slow
@pytest.mark.torch
def test_a_save_is_still_judged_on_the_large_cases_in_their_own_worker():
    pytest.importorskip("torch")
    source = (ROOT / "examples" / "module.py").read_text("utf-8")
    write("attempt.py", source)
    with watching("--group", "large") as verdict:
        assert verdict() == "AC"
        only_when_long = "self.out_proj(H) * (1 if x.shape[1] < 1000 else 2)"
        write("attempt.py", source.replace("self.out_proj(H)", only_when_long))
        assert verdict() == "WA"
        write("attempt.py", source)
        assert verdict() == "AC"
