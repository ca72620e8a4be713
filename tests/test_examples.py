"""Everything in examples/ is right."""

import shutil

import pytest

from mha_judge import check
from support import ROOT

IN_PYTORCH = ("module.py", "latent.py")
EXAMPLES = [
    pytest.param(path, id=path.name, marks=[pytest.mark.torch] * (path.name in IN_PYTORCH))
    for path in sorted((ROOT / "examples").glob("*.*"))
]


def judged(path, **how):
    if path.name in IN_PYTORCH:
        pytest.importorskip("torch")
    if path.suffix == ".cpp" and not (shutil.which("g++") or shutil.which("clang++")):
        pytest.skip("no C++ compiler")
    if path.name == "exam.py":
        how.update(causal=True, decimals=2, input_format="$h;[$X];$W_Q;$W_K;$W_V;$W_O")
    return check(path, time_limit=30, **how)


@pytest.mark.parametrize("path", [one for one in EXAMPLES if not one.id.endswith(".cpp")])
def test_an_example_passes_the_sample_and_what_it_offers(path):
    report = judged(path, group=["sample", "form"])
    assert report.accepted, report


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES)
def test_an_example_passes_the_hard_cases(path):
    starts_python_each_time = path.name in ("program.py", "exam.py")
    report = judged(path, case="numeric/exp_*") if starts_python_each_time else judged(path)
    assert report.accepted, report
