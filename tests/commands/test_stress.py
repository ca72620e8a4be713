"""Random search finds wrong files, shrinks the input, and leaves right files alone."""

import json
import runpy
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np
import pytest

from mha_judge.attention.validation import outside_limits
from mha_judge.cases.drawn import Random, draw_inputs, draw_shape
from mha_judge.cases.reading import load_cases
from mha_judge.commands import stress
from support import RIGHT, SOLUTION, WRONG, attempt, run_here, stem, write, wrong


@pytest.fixture
def undiagnosed(monkeypatch):
    monkeypatch.setattr(stress, "diagnose", lambda *_, **__: [])


def shrunk(path, *flags):
    done = run_here("stress", path, "--inputs", 2000, "--save", "bug.json", "--force", *flags)
    assert done.returncode == 1, path
    return done.stdout, json.loads(Path("bug.json").read_text())["input"]


@pytest.mark.slow
def test_a_failure_is_shrunk_explained_and_saved():
    path = wrong("causal_mask")
    report, arguments = shrunk(path)
    assert np.shape(arguments["X"]) == (2, 1)
    assert all(set(np.ravel(value)) <= {0, 1} for value in arguments.values())
    assert "Expected" in report and "Yours" in report and "Diagnosis" in report
    assert run_here(path, "--cases", "bug.json").returncode == 1
    assert run_here("--cases", "bug.json").returncode == 0


@pytest.mark.slow
def test_a_seed_fixes_the_search():
    path = attempt("note('seen', f'{X}\\n')")
    seen = []
    for seed in (1, 1, 2):
        assert run_here("stress", path, "--seed", seed, "--inputs", 20).returncode == 0
        seen.append(Path("seen").read_text())
        Path("seen").unlink()
    assert seen[0] == seen[1] != seen[2]


def test_inputs_stay_within_the_limits():
    random = Random(0)
    drawn = [draw_inputs(random, draw_shape(random)) for _ in range(1000)]
    assert not any(map(outside_limits, drawn))
    assert max(inputs.T for inputs in drawn) > 256


@pytest.mark.parametrize(
    "key", ["(len(X), len(X[0]))", pytest.param("str(X)", marks=pytest.mark.slow)]
)
def test_kept_state_is_found_and_not_saved(undiagnosed, key):
    path = attempt(f"O = CACHE.setdefault({key}, O)", top="CACHE = {}")
    done = run_here("stress", path, "--inputs", 500, "--save", "bug.json")
    assert done.returncode == 1 and "Nothing was saved" in done.stdout
    assert not Path("bug.json").exists()


def test_a_broken_file_is_a_failure():
    assert run_here("stress", write("broken.py", "def")).stdout.splitlines()[-1].startswith("CE")


@pytest.mark.slow
def test_a_hang_is_a_failure(monkeypatch):
    monkeypatch.setattr(stress, "SHRINK_SECONDS", 0.5)  # each try waits out the limit
    done = run_here("stress", attempt("while True: pass"), "--time-limit", 0.05)
    assert done.stdout.splitlines()[-1].startswith("TLE")


@pytest.mark.slow
def test_inputs_that_only_broke_a_limit_are_reported():
    done = run_here("stress", attempt("if np.size(X) > 64: raise MemoryError"), "--inputs", 30)
    assert done.returncode == 0 and "broke a limit, so they were not checked" in done.stdout


def test_save_overwrites_nothing():
    path = write("bug.json", "mine")
    assert run_here("stress", wrong("causal_mask"), "--save", path).returncode == 2
    assert path.read_text() == "mine"


@pytest.mark.slow
def test_every_wrong_file_is_found_and_the_median_fits_on_paper(undiagnosed):
    sizes = []
    for path in set(WRONG) - {wrong("stale_weight_cache")}:  # which no single call exposes
        sizes.append(np.size(shrunk(path)[1]["X"]))
        method = runpy.run_path(str(path))["Solution"]().multi_head_attention
        [case] = load_cases(Path("bug.json"))
        crashing = suppress(ArithmeticError, IndexError, TypeError, ValueError)
        with np.errstate(all="ignore"), crashing:
            got = np.array(method(*case.problem.as_lists().values()))
            assert got.shape != case.problem.X.shape or case.key().fault(got), path
    assert median(sizes) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("path", [SOLUTION, *RIGHT], ids=stem)
def test_no_alarm_on_a_right_file(path):
    done = run_here("stress", path, "--inputs", 400)
    assert done.returncode == 0 and done.stdout.startswith("No failure")
