"""The benchmark's bookkeeping. No test here holds a time against a target."""

from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pytest

from mha_judge.attention import forward
from mha_judge.commands import bench
from mha_judge.commands.bench import measure
from mha_judge.commands.bench.measure import Cell, Contender, Timing
from mha_judge.commands.bench.timings import show
from support import TEXTBOOK, attempt, run_here, run_json

QUICK = ("--shape", "6,8,2", "--repeats", 1)
ONE_CELL = (*QUICK, "--scores", "full")


@pytest.fixture
def few_rivals(monkeypatch):
    """Each contender starts Python once for each cell."""
    monkeypatch.setattr(bench, "built_in", lambda: {"textbook": TEXTBOOK})


@pytest.fixture(autouse=True)
def without_pytorch(monkeypatch):
    monkeypatch.setattr(measure, "find_spec", lambda _: None)


@pytest.mark.slow
def test_a_run_has_fresh_workers_fresh_inputs_and_ratios_that_follow_from_its_times(few_rivals):
    path = attempt("note('seen', f'{os.getpid()};{X}\\n')")
    status, report = run_json("bench", path, *QUICK, run=run_here)
    workers, inputs = zip(*(line.split(";") for line in Path("seen").read_text().splitlines()))
    assert len(set(workers)) == 3 and len(inputs) == len(set(inputs)) > 10
    assert status == 0 and [c["scores"] for c in report["cells"]] == ["mild", "sharp", "full"]
    timings = [cell["timings"] for cell in report["cells"]]
    ratios = [t["textbook"]["time_ms"] / t["attempt.py"]["time_ms"] for t in timings]
    assert [t["attempt.py"]["speed_up"]["textbook"] for t in timings] == pytest.approx(ratios)
    mean = report["contenders"][-1]["geometric_mean"]["textbook"]
    assert mean == pytest.approx(geometric_mean(ratios))
    assert timings[0]["attempt.py"]["allocated_mib"] > 0


@pytest.mark.parametrize(
    "body",
    [
        "O = SEEN.setdefault(len(X), O)",
        pytest.param("if abs(X[0][0]) > 99: O = X", marks=pytest.mark.slow),
        pytest.param("os._exit(0)", marks=pytest.mark.slow),
        pytest.param("if sys.modules['tracemalloc'].is_tracing(): O = X", marks=pytest.mark.slow),
    ],
)
def test_a_wrong_or_caching_file_earns_no_time(few_rivals, body):
    flags = (*QUICK, "--scores=mild", "--scores=full") if "99" in body else ONE_CELL
    status, report = run_json("bench", attempt(body, top="SEEN = {}"), *flags, run=run_here)
    assert status == 1 and report["contenders"][-1]["verdict"] in ("WA", "RE")
    assert not any("attempt.py" in cell["timings"] for cell in report["cells"])


@pytest.mark.slow
def test_a_timeout_skips_only_shapes_that_are_as_large_in_every_way(few_rivals):
    path = attempt("if rest[6] == 4: note('hangs', '.'); time.sleep(60)")
    shapes = [f"--shape={shape}" for shape in ("4,4,4", "8,8,4", "8,8,1")]
    status, report = run_json(
        "bench", path, *shapes, "--scores=mild", "--repeats=1", "--time-limit=1", run=run_here
    )
    assert (status, report["contenders"][-1]["verdict"]) == (1, "TLE")
    assert ["attempt.py" in cell["timings"] for cell in report["cells"]] == [False, False, True]
    assert Path("hangs").read_text() == "."


@pytest.mark.slow
def test_threads_reach_the_submission(few_rivals):
    path = attempt("assert os.environ['OPENBLAS_NUM_THREADS'] == '2'")
    assert run_here("bench", path, *QUICK, "--scores", "mild", "--threads", 2).returncode == 0
    assert run_here("bench", path, *QUICK, "--scores", "mild").returncode == 1


@pytest.mark.parametrize("scores, size", [("mild", 1), ("sharp", 30)])
def test_scores_have_the_stated_size(scores, size):
    assert 0.7 < np.std(forward.evaluate(Cell(64, 64, 4, scores).draw(0)).scores) / size < 1.4


def test_the_table_groups_by_shape_and_marks_only_rough_times(capsys):
    mild, sharp = Cell(6, 8, 2, "mild"), Cell(6, 8, 2, "sharp")
    times = {
        "mine": {mild: Timing([1, 1, 1], 3.0), sharp: Timing([1, 4, 9], 5.0)},
        "textbook": {mild: Timing([2, 2, 2.1], 7.0), sharp: Timing([2, 2, 2], 6.0)},
    }
    show({name: Contender(name, None, times[name]) for name in times}, [mild, sharp], threads=1)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[4:6] == ["6, 8, 2 mild 1.00 s 2.00× 2.00 s", "sharp ~4.00 s 0.50× 2.00 s"]
    assert lines[6].startswith("~ marks a rough time")
    assert "6, 8, 2 5.00 7.00" in lines


@pytest.mark.slow
def test_the_table_and_the_plot():
    pytest.importorskip("matplotlib")
    done = run_here("bench", *QUICK, "--scores", "mild", "--plot", "scaling.svg")
    assert "solution.py against textbook: geometric mean" in done.stdout
    assert "reference" in done.stdout
    picture = Path("scaling.svg").read_text("utf-8")
    assert all(label in picture for label in ("time (ms)", "peak allocation", "textbook"))
