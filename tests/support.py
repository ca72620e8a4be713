"""What the judge's tests share: its command line, and submissions to give it.

The judge is imported late, since the tests of solution.py also run on Python 3.8.
"""

import io
import json
import os
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from textwrap import dedent, indent
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[1]
PASTED = ROOT / "tests" / "pasted"
# Model-written and model-labelled. Each file's docstring says what it does.
RIGHT = sorted((ROOT / "tests" / "submissions" / "right").glob("*.py"))
WRONG = sorted((ROOT / "tests" / "submissions" / "wrong").glob("*.py"))
STYLES = ROOT / "tests" / "submissions" / "styles"
SOLUTION, REFERENCE = ROOT / "solution.py", ROOT / "reference_naive.py"
TEXTBOOK = ROOT / "examples" / "textbook.py"
JUDGE = [sys.executable, str(ROOT / "judge.py")]
SMALL_GROUPS = ("sample", "edge", "numeric", "random")
EXAMPLE = json.loads((PASTED / "example.json").read_text("utf-8"))


def stem(path):
    return path.stem


def wrong(name):
    return next(path for path in WRONG if path.stem == name)


def run(*words, stdin=None, env=None, program=JUDGE):
    done = subprocess.run(
        [*program, *map(str, words)],
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
        timeout=600,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def run_here(*words):
    """As `run`, but in this process, which saves starting Python."""
    from mha_judge import cli

    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    streams = patch.multiple(sys, stdout=out, stderr=err, argv=JUDGE[1:])
    with streams, patch.dict(os.environ), patch("signal.signal"):
        status = cli.main(list(map(str, words)))
    texts = (stream.buffer.getvalue().decode().replace("\r\n", "\n") for stream in (out, err))
    return subprocess.CompletedProcess(words, status, *texts)


def run_json(*words, run=run):
    done = run(*words, "--json")
    return done.returncode, json.loads(done.stdout)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def files(folder="."):
    """All that a folder holds, to compare before and after."""
    return {str(path): path.is_dir() or path.read_bytes() for path in Path(folder).rglob("*")}


def write_case(name="case.json", **fields):
    return write(name, json.dumps({**EXAMPLE, **fields}))


def attempt(body="", top="", name="attempt.py"):
    """The textbook solution, with `body` run on its answer O and `top` run at import."""
    method = f"""
import os, sys, time

Textbook = Solution
{dedent(top)}

class Solution:
    def multi_head_attention(self, X, *rest):
        O = Textbook().multi_head_attention(X, *rest)
{indent(dedent(body), " " * 8)}
        return O
"""
    if "note(" in method:
        method = method.replace("Textbook = Solution", f"Textbook = Solution\n{noting()}")
    return write(name, TEXTBOOK.read_text("utf-8") + method)


def noting():
    """The code of `note(name, text)`, which adds to a real file, as no submission can."""
    return f"""
def note(name, text=""):
    from mha_judge.overlay import lifted
    path = os.path.join({os.getcwd()!r}, name)
    with lifted():
        before = open(path).read() if os.path.exists(path) else ""
        with open(path + "~", "w") as draft:
            draft.write(before + text)
        os.replace(path + "~", path)
    return before
"""


def edited_textbook(old, new):
    source = TEXTBOOK.read_text("utf-8")
    assert source.count(old) == 1
    return write("attempt.py", source.replace(old, new))


def slipped(style, *changes):
    """A right file with slips in it, and their lines."""
    text, lines = (STYLES / f"{style}.py").read_text("utf-8"), []
    for old, new in zip(changes[::2], changes[1::2]):
        lines.append(text[: text.index(old)].count("\n") + 1)
        text = text.replace(old, new, 1)
    return write("attempt.py", text), lines


@lru_cache(1)
def small_cases():
    from mha_judge.checking import Options

    return Options(group=SMALL_GROUPS).stored_cases()


def judged(submission, cases=None, **keywords):
    """The report on these cases or the small ones, whose answers are computed only once."""
    from mha_judge.checking import Options, report_on

    options = Options.of(keywords)
    return report_on(options.submission(submission), options, cases or small_cases())


def marked_lines(path):
    lines = path.read_text("utf-8").split("\n")
    return {number for number, line in enumerate(lines, 1) if "# FAULT" in line}


def mended(path, findings):
    """A copy of the file with the findings' fixes, applied as the JSON describes them."""
    lines = path.read_text("utf-8").split("\n")
    for fix in sorted((finding.fix for finding in findings if finding.fix), reverse=True):
        lines[fix.line - 1 : fix.end_line] = [fix.text]
    return write("mended.py", "\n".join(lines))
