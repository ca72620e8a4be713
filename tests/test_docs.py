"""The docs' commands run, their links lead somewhere, and the README's report is a real one."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mha_judge import check
from support import PASTED, ROOT, TEXTBOOK, edited_textbook, run, stem, write

PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
UNFINISHED = (ROOT / "tests" / "submissions" / "unexplained" / "unfinished.py").read_bytes()
# These need a package index, a host's tools or much time. The file given runs them.
ELSEWHERE = {
    "python3 -m venv": ".ci/run",
    "python judge.py attempt.py --watch": "tests/commands/test_watch.py",
    "verifyproblem": "tests/hosts/test_real_tools.py",
    "python judge.py cases generate": "tests/cases/test_cases.py",
}
# Added to a command so that it ends soon.
SHORTER = {
    "judge.py bench": "--shape 4,4,2 --repeats 1",
    "judge.py grade": "--group sample --force",
    "cases verify": "--cases cases/sample",
    "judge.py stress": "--inputs 50",
    "--cases": "",
    "--group": "",
    "judge.py tests": "",
    "judge.py examples": "--group sample",
    "judge.py attempt.py": "--group sample",
    "judge.py main.cpp": "--group sample",
    "slips.py --whole": "--whole subs",
    "slips.py": "--per-file 1 examples/textbook.py",
    "grading.py": "1",
    "length.py": "1",
    "startup.py": "1",
    "waiting.py": "1",
}


def commands(page):
    text = page.read_text("utf-8")
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S))
    table = "".join(re.findall(r"`python judge.py`[^|\n]*\|\n(.*?)\n\n", text, re.S))
    inline = re.findall(r"`(python judge\.py [^`]+)`", text)
    inline += [f"python judge.py {words}" for words in re.findall("`(.+?)`", table)]
    return [re.sub(r" +# .*| > .*", "", line) for line in (*blocks.splitlines(), *inline)]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=stem)
def test_every_command_runs(page):
    for name in ("cases", "examples", "tests/benchmarks/wrong"):
        shutil.copytree(ROOT / name, name)
    shutil.copytree(ROOT / "cases" / "sample", "private/sample")
    shutil.copy(PASTED / "one_line.txt", "pasted.txt")
    write("subs/alice.py", UNFINISHED)
    for line in dict.fromkeys(commands(page)):
        if start := next(filter(line.startswith, ELSEWHERE), None):
            assert start.split()[-1] in (ROOT / ELSEWHERE[start]).read_text("utf-8")
            continue
        write("attempt.py", UNFINISHED)
        if "new attempt.py" in line:
            os.remove("attempt.py")
        if ".cpp" in line and not shutil.which("g++"):
            continue
        more = next((SHORTER[part] for part in SHORTER if part in line), "")
        python, script, *words = shlex.split(f"{line} {more}")
        environment = {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), *sys.path])}
        done = run(*words, program=[sys.executable, ROOT / script], env=environment, stdin="q\n")
        if "PyTorch: pip install" in done.stdout or "No module named 'torch'" in done.stdout:
            continue  # tests/test_examples.py judges that file where PyTorch is installed
        is_wrong = re.search(r"attempt\.py|main\.cpp|judge.py tests/", line) and not re.search(
            " new | export", line
        )
        assert (python, done.returncode) == ("python", int(bool(is_wrong))), (line, done)


@pytest.mark.slow
@pytest.mark.parametrize("name, language", [("README.md", "en"), ("README.zh.md", "zh")])
def test_the_readme_shows_a_real_report_and_the_test_command_that_ci_runs(name, language):
    readme = (ROOT / name).read_text("utf-8")
    shown = re.search("```text\n(.*?)```", readme, re.S)[1]
    assert shown in check(edited_textbook("K.transpose(0, 2, 1)", "K.T"), lang=language)
    [tests] = re.findall(r"^python3 .*tox\n", readme, re.M)
    assert tests in (ROOT / ".ci" / "run").read_text()
    assert TEXTBOOK.name in readme[:500]


@pytest.mark.slow
def test_the_grid_of_seen_keys_is_a_real_one():
    shown = re.search(
        "```text\n(.*?)```", (ROOT / "docs/language-models.md").read_text("utf-8"), re.S
    )
    source = (ROOT / "examples/cache.py").read_text("utf-8").replace("T, seen)", "T)")
    report = check(write("attempt.py", source), causal=True, group="form")
    assert shown[1].rstrip() in report.diagnosis[0].message


@pytest.mark.parametrize("page", PAGES, ids=stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = Path(page.parent, file) if file else page
        headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else []
        anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings}
        assert target.exists() and anchor in {"", *anchors}, (file, anchor)
