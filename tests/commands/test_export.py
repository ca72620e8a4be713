"""The Kattis package and standalone programs. tests/hosts tries them with the real tools."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

from mha_judge.attention.answer import best_key
from mha_judge.attention.recipes import Recipe, random_problem
from mha_judge.commands import export
from mha_judge.commands.export import as_program
from mha_judge.commands.export.input_validator import is_valid
from support import EXAMPLE, RIGHT, SOLUTION, attempt, run, run_here, stem, write

PYTHON_3 = "#!/usr/bin/env python3\n"


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "attention"
    assert run_here("export", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def sample(package):
    return next(package.glob("data/sample/*.in")).read_text()


def python(path, stdin):
    return run(path, stdin=stdin, program=[sys.executable])


def test_the_package_is_whole_and_small(package, sample):
    assert sample.startswith("2 4 2\n1 2 0 1\n0 1 1 0\n1 0 1 0\n")
    inputs = list(package.glob("data/secret/*.in"))
    assert len(inputs) > 40 and all(path.with_suffix(".ans").exists() for path in inputs)
    assert len(list(package.glob("submissions/wrong_answer/*.py"))) == 3
    assert all(p.read_text("utf-8").startswith(PYTHON_3) for p in package.rglob("*.py"))
    assert sum(path.stat().st_size for path in package.rglob("*")) < 2_000_000


def test_a_name_says_whether_a_submission_needs_numpy(package, sample):
    for path in package.glob("submissions/accepted/*.py"):
        bare_python = [sys.executable, "-S", "-I", path]
        done = subprocess.run(bare_python, input=sample, text=True, capture_output=True)
        needs_numpy = path.stem.endswith("_numpy")
        assert (done.returncode != 0, "'numpy'" in done.stderr) == (needs_numpy, needs_numpy)


@pytest.mark.parametrize("path", sorted(export.HERE.glob("wrong_answer/*.py")), ids=stem)
def test_a_wrong_program_has_one_mistake_and_does_not_crash(path):
    method = runpy.run_path(str(path))["Solution"]().multi_head_attention

    def is_right(inputs):
        with np.errstate(all="ignore"):
            return not best_key(inputs).fault(np.array(method(*inputs.as_lists().values())))

    assert is_right(random_problem(3, 4, 1))
    assert not (is_right(random_problem(3, 4, 2)) and is_right(Recipe(0, 3, 4, 2).draw()))


@pytest.mark.parametrize(
    "old, new",
    [
        ("2 4 2", "2 4 3"),
        ("2 4 2", "3 4 2"),
        ("1 2 0 1", "1 2 0"),
        ("1 2 0 1", "1 2 0 1000.5"),
        ("1 2 0 1", "1 2 0 nan"),
        ("0 0 0 0", "0 0 0 6"),
    ],
)
def test_an_invalid_input_is_seen(sample, old, new):
    assert not is_valid(sample.replace(old, new, 1))


def test_the_input_validator_exits_as_kattis_asks(package, sample):
    validator = package / "input_validators" / "validate.py"
    assert [python(validator, text).returncode for text in (sample, sample + "0")] == [42, 43]


def check_program(source, sample):
    assert source.startswith(PYTHON_3)
    program = write("main.py", source)
    rows = [line.split() for line in python(program, sample).stdout.splitlines()]
    np.testing.assert_allclose(np.array(rows, float), EXAMPLE["expected"], atol=1e-4)


@pytest.mark.parametrize(
    "path", [SOLUTION, *(pytest.param(path, marks=pytest.mark.slow) for path in RIGHT)], ids=stem
)
def test_any_right_file_becomes_a_right_program(path, sample):
    check_program(as_program(path.read_text("utf-8")), sample)


def test_awkward_source_stays_what_it_was(sample):
    top = "'''注释 \"<source>\"'''\ndef main(): pass\nassert len('\\n\\\\') == 2"
    path = attempt("O = np.array(O)", top)
    write(path, "\ufefffrom __future__ import annotations\r\n" + path.read_text("utf-8"))
    check_program(run_here("export", "--program", path).stdout, sample)


@pytest.mark.parametrize("place", [pytest.param("top", marks=pytest.mark.slow), "body"])
def test_a_program_that_would_miss_a_neighbour_is_refused(place):
    write("helper.py", "")
    done = run_here("export", "--program", attempt(**{place: "import helper"}))
    assert (done.returncode, done.stdout) == (2, "") and "in one file" in done.stderr


@pytest.mark.slow
def test_a_file_that_crashes_anywhere_is_still_exported():
    done = run_here("export", "--program", attempt("1 / 0"))
    assert done.returncode == 0 and "1 / 0" in done.stdout


def test_a_folder_in_use_and_a_broken_file_are_refused():
    notes = write("mine/notes.txt", "mine")
    assert run_here("export", "mine").returncode == 2
    assert list(notes.parent.iterdir()) == [notes]
    done = run_here("export", "--program", write("broken.py", "def"))
    assert (done.returncode, done.stdout) == (2, "")
