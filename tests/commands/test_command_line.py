"""The contract that scripts rely on, and the report that people read."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import patch

import pytest

from mha_judge import cli
from support import JUDGE, ROOT, attempt, run, run_here, run_json, write, wrong


def test_the_json_keys():
    status, report = run_json(wrong("scale_sqrt_d_model"), "--case", "example", run=run_here)
    [case] = report["cases"]
    assert (status, report["verdict"]) == (1, "WA")
    assert (case["name"], case["group"], case["verdict"]) == ("sample/example", "sample", "WA")
    assert case["time_ms"] > 0 and {"memory_mib", "message"} <= case.keys()
    keys = "stage message file line cell fix partial_fix"
    assert set(report["diagnosis"][0]) == set(keys.split())
    assert (report["limits"], report["uses"]) == ([], [])
    assert report["form"].startswith("class Solution") and report["not_run"] == 0
    assert (report["judged"], report["untested"]) == (True, [])
    assert report["features"][0] == {"name": "heads", "verdict": "WA", "detail": "h = 2"}


def test_an_accepted_report_says_what_was_tested():
    lines = run_here("--case", "odd_sizes").stdout.splitlines()
    assert lines[-2] == "Tested: heads, projections, biases, output."
    assert lines[-1].startswith("AC")


def test_cases_are_chosen_by_name_pattern_and_group():
    _, report = run_json("--group", "sample", "--case", "length_0[13]*", "--case", "one_by_one")
    names = [case["name"] for case in report["cases"]]
    assert names == ["sample/example", "edge/length_017", "edge/length_033", "edge/one_by_one"]


@pytest.mark.slow
def test_the_report_fits_a_screen_and_its_rerun_command_works():
    path = write("my try's.py", wrong("causal_mask").read_text())
    lines = run(path, "--time-limit", 60).stdout.splitlines()
    assert len(lines) <= 23 and lines[-1].startswith("WA: wrong answer")
    assert "edge/single_column (T = 3, d_model = 1, h = 1)" in lines[1]
    assert "About it" not in "".join(lines) and "About it" in run(path, "-v").stdout
    rerun = next(line for line in lines if "Rerun:" in line).partition("Rerun:")[2]
    assert run(*shlex.split(rerun)[2:]).stdout.endswith("(0 of 1 cases passed)\n")


def test_a_file_that_does_not_load_is_told_so_whatever_the_group():
    done = run_here(write("attempt.py", "def attention(:"), "--group", "form")
    assert done.returncode == 1 and "SyntaxError" in done.stdout


def test_verbose_shows_every_case():
    assert run("--group", "random", "-v").stdout.count("\nrandom/") == 11


@pytest.mark.parametrize(
    "words, cause",
    [
        (["nowhere.py"], "nowhere.py: No such file"),
        (["--cases", "nowhere"], "no such file or folder"),
        (["--cases", "."], "no .json case files"),
        (["--case", "edge/single_haed"], "did you mean edge/single_head"),
        (["--case", "bug.json"], "with --cases"),
        (["bug.json"], "goes after --cases"),
        (["--group", "huge"], "invalid choice"),
        (["--atol", "nan"], "not a number from 0"),
        (["--time-limit", "0"], "--time-limit"),
        (["cases"], "required"),
        (["explain", "edge/*"], "name one"),
        (["bench", "--shape", "4,6,4"], "does not divide"),
        (["bench", "--shape", "99999,4,1"], "size cap"),
        (["bench", "--plot", "plot.doc"], "must end in"),
        (["export"], "required"),
    ],
)
def test_a_faulty_call_exits_with_2(words, cause):
    done = run_here(*words)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.parametrize(
    "command", ["", "new", "bench", "stress", "explain", "grade", "cases", "export"]
)
def test_help_shows_examples(command, capsys):
    with pytest.raises(SystemExit, match="0"), patch("signal.signal"), patch("sys.argv", JUDGE[1:]):
        cli.main([*command.split(), "--help"])
    assert f"\n  judge.py {command}" in capsys.readouterr().out


def test_new_writes_a_starter_and_overwrites_nothing():
    assert run_here("new", "mine.py").returncode == 0
    assert "class Solution" in Path("mine.py").read_text()
    write("mine.py", "my work")
    assert run_here("new", "mine.py").returncode == 2
    assert Path("mine.py").read_text() == "my work"


needs_terminal = pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a pseudo-terminal")


def on_a_terminal(*words, **env):
    screen, terminal = os.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
    subprocess.run([*JUDGE, *words], stdout=terminal, stderr=terminal, env=environment, check=True)
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        return shown.read(4096)


@needs_terminal
@pytest.mark.slow
def test_colour_is_for_terminals_that_want_it():
    assert b"\x1b[32mAC" in on_a_terminal("--group", "sample")
    assert b"\x1b" not in on_a_terminal("--group", "sample", NO_COLOR="1")
    assert "\x1b" not in run("--group", "sample").stdout


@needs_terminal
def test_a_terminal_gets_a_progress_bar():
    shown = on_a_terminal("stress", attempt(), "--inputs", "5")
    assert b"] 5/5 inputs" in shown and b"No failure in 5" in shown


@pytest.mark.slow
def test_an_ascii_terminal_gets_a_report():
    done = run(wrong("scale_missing"), "--group", "sample", env={"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 1 and done.stdout.splitlines()[-1].startswith("WA")


@pytest.mark.slow
def test_numpy_is_all_that_judging_needs():
    for module in ("matplotlib", "torch"):
        write(f"missing/{module}.py", "raise ImportError")
    without = {"PYTHONPATH": "missing"}
    assert run(wrong("scale_missing"), "--group", "sample", env=without).returncode == 1
    done = run("explain", "example", "--plot", "plot.png", env=without)
    assert done.stderr == "error: --plot needs the `plot` extra: pip install matplotlib\n"


@pytest.mark.slow
def test_the_wheel_carries_its_cases_and_leaks_no_module():
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT], check=True)
    [wheel] = Path().glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name}
    assert tops == {"mha_judge"}
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", wheel], check=True)
    installed = {"program": ["site/bin/mha-judge"], "env": {"PYTHONPATH": "site"}}
    assert run("--time-limit", 60, **installed).returncode == 0
    assert run("export", "attention", **installed).returncode == 0
    assert "通过" in run("--group", "sample", "--lang", "zh", **installed).stdout
