"""The judge's own guesses and edits harm no file, hang nothing, and leave the caller as it was."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest

from mha_judge import check, overlay
from mha_judge.attention.recipes import random_problem
from mha_judge.calling.budget import Budget
from mha_judge.diagnosis.repair.candidates import Candidates
from mha_judge.diagnosis.tracing.fingerprints import Fingerprints
from mha_judge.diagnosis.tracing.rerun import Rerunner
from mha_judge.diagnosis.tracing.trace import Trace
from mha_judge.run import running
from mha_judge.run.outcome import Submission
from support import JUDGE, ROOT, files, mended, run, write

slow, torch = pytest.mark.slow, pytest.mark.torch
TEMPLATE = """import os, shutil, subprocess, sys
from pathlib import Path
import numpy as np
{top}
HERE = os.path.dirname(os.path.abspath(__file__))

def multi_head_attention(X, W_q, W_k, W_v, W_o, h):
    kept = os.path.join(HERE, "kept.txt")
    log = os.path.join(HERE, "log.txt")
    T, D = X.shape
    d = D // h
    Q, K, V = ((X @ W).reshape(T, h, d).transpose(1, 0, 2) for W in (W_q, W_k, W_v))
    S = Q @ K.transpose(0, 2, 1) / np.sqrt(d)
    E = np.exp(S - S.max(-1, keepdims=True))
    A = E / E.sum(-1, keepdims=True)
{effect}
    return (A @ V).transpose(1, 0, 2).reshape(T, D) @ W_o
"""
ONE_SLIP = ("np.sqrt(d)", "np.sqrt(D)")
NO_REPAIR = ("(A @ V)", "np.tanh(np.sin(A @ V) + np.cos(V))")  # so that every edit is tried


def submission(effect="", top="", mistake=("", "")):
    text = TEMPLATE.format(top=top, effect=indent(effect, "    "))
    return write("attempt.py", text.replace(*mistake))


# Each writes log.txt alone, as it stands. Other numbers or names would reach the other files.
EFFECTS = {
    "tofile": ('A.tofile(log, sep=" ")', ""),
    "helper": ("dump(A, log, kept)", "def dump(A, a, b): np.savetxt(a, A[0])"),
    "neighbour": ("n = 0\nsize = saving.dump(A, HERE, n)", "import saving"),
    "index": ("i = 1\nopen([kept, log][i], 'w').close()", ""),
    "numbered": ("n = 0\nPath(HERE, f'log{n or str()}.txt').write_text('x')", ""),
    "descriptor": ("i = 1\nos.close(os.open([kept, log][i], os.O_WRONLY | os.O_TRUNC))", ""),
    "remove": ("n = 0\nif n: os.remove(kept)", ""),
    "unlink": ("n = 0\nif n: Path(kept).unlink()", ""),
    "rename": ("n = 0\nif n: os.replace(kept, log)", ""),
    "truncate": ("n = 0\nif n: os.truncate(kept, 0)", ""),
    "copy": ("n = 0\nif n: shutil.copy(log, kept)", ""),
    "move": ("n = 0\nif n: shutil.move(kept, 'moved')", ""),
    "tree": ("n = 0\nif n: shutil.rmtree(HERE + '/data', ignore_errors=True)", ""),
    "folder": ("n = 0\nif n: os.makedirs(f'{HERE}/run{n}')", ""),
    "chdir": ("n = 0\nif n: os.chdir(HERE); open('kept.txt', 'w').close()", ""),
    "shell": ("n = 0\nif n: os.system(f'echo > {kept}')", ""),
    "process": (
        "n = 0\nif n: subprocess.run([sys.executable, '-c', f'open({kept!r}, \"w\")'])",
        "",
    ),
    "relative": ("n = 0\nif n: np.save(f'stray{n}', A)", ""),
    "torch": ("i = 1\ntorch.save(torch.tensor(A), [kept, log][i])", "import torch"),
    "torch_neighbour": ("n = 0\nsize = saving.save(A, HERE, n)", "import saving, torch"),
}
SAVING = """
def dump(A, folder, n): A.tofile(f"{folder}/{'kept' if n else 'log'}.txt")
def save(A, folder, n):
    import torch
    torch.save(torch.tensor(A), f"{folder}/{'kept' if n else 'log'}.txt")
"""


def with_bystanders(name, mistake):
    if "torch" in name:
        pytest.importorskip("torch")
    for bystander in ("kept.txt", "log.txt", "data/weights.txt"):
        write(bystander, bystander)
    write("saving.py", SAVING)
    return submission(*EFFECTS[name], mistake).resolve()


def edited_texts(path):
    loaded, _ = running.load(Submission(path))
    rerunner = Rerunner(loaded)
    a = rerunner.loaded.binding.form.fit(random_problem(5, 6, 2))
    trace = Trace(*rerunner.record(rerunner.source.text, a), Fingerprints(a))
    return rerunner, a, [edit.applied(trace.code) for edit in Candidates(trace).ranked()]


def marked(names):
    return [pytest.param(name, marks=torch if "torch" in name else ()) for name in names]


@slow
@pytest.mark.parametrize("name", marked(list(EFFECTS)[2:]))
def test_an_edit_that_would_do_harm_does_none(name, monkeypatch, tmp_path_factory):
    path = with_bystanders(name, ONE_SLIP)
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(path.parent)  # so that it is restored
    rerunner, a, texts = edited_texts(path)
    [text] = [text for text in texts if "\n    n = (1)\n" in text or "\n    i = (0)\n" in text]
    before = {**files(), "log.txt": b""}
    with overlay.shielded(str(tmp_path_factory.mktemp("scratch"))), overlay.sealed():
        overlay.handover.begin_tracing()
        rerunner.run(text, a)
    assert {**files(), "log.txt": b""} == before
    rerunner.run(text, a)
    assert {**files(), "log.txt": b""} != before


@slow
@pytest.mark.parametrize("name", marked(["tofile", "remove", "torch_neighbour"]))
def test_the_search_leaves_every_bystander_as_it_was(name):
    path, before = with_bystanders(name, NO_REPAIR), files()
    report = check(path, group="sample", fix=True)
    assert report.verdict == "WA" and report.diagnosis[0].line
    assert files() == before


@slow
def test_code_that_keeps_a_log_is_still_mended():
    path = submission('A.tofile(log, sep=" ")\nprint(d, file=open(log, "a"))', mistake=ONE_SLIP)
    [finding] = check(path, group="sample", fix=True).diagnosis
    assert finding.fix.text.endswith("/ np.sqrt(d)")


@pytest.mark.parametrize(
    "effect, top",
    [
        ('A.tofile(log, sep=" ")', ""),
        ("written = dump(A, log, kept)", "def dump(A, to, other): return np.savetxt(to, A[0])"),
        ("for one, other in zip([log], [kept]): np.savetxt(one, A[0])", ""),
        ("names = [log, kept]\nname = names[0]", ""),
        ("note(T, h)", "def note(*numbers): pass"),
    ],
)
def test_no_edit_touches_text_or_the_arguments_of_an_effect(effect, top):
    path = submission(effect, top, ONE_SLIP).resolve()
    original, (*_, texts) = path.read_text(), edited_texts(path)
    words = ["log", "kept", "names[0]", "one, other", "to, other", "note(T, h)"]
    assert len(texts) > 500
    for text in texts:
        assert all(text.count(word) >= original.count(word) for word in words), text
        assert text.count("kept") == original.count("kept"), text


@slow
@pytest.mark.skipif(os.name == "nt", reason="it needs signals")
def test_ctrl_c_during_the_search_leaves_no_scratch_folder():
    os.mkdir("temporary")
    effect = "n = 0\nif n: open(os.environ['TMPDIR'] + '/started', 'w').close(); time.sleep(600)"
    judge = subprocess.Popen(
        [*JUDGE, submission(effect, "import time", NO_REPAIR), "--group", "sample"],
        env={**os.environ, "TMPDIR": os.path.abspath("temporary")},
    )
    while not list(Path("temporary").glob("*/started")) and judge.poll() is None:
        time.sleep(0.02)
    judge.send_signal(signal.SIGINT)
    assert judge.wait(60) == 130 and not os.listdir("temporary")


# ---- The repair that is shown


@slow
@pytest.mark.parametrize(
    "loop",
    [
        "for i in range(h): E[i] = np.exp(Q[i] @ K[i].T / np.sqrt(d))",
        "for i in range(h):\n        if h: E[i] = np.exp(Q[i] @ K[i].T / np.sqrt(d))",
        "for i in range(h):\n        E[i] = np.exp(Q[i] @ K[i].T / np.sqrt(d))",
    ],
)
def test_the_repair_that_is_shown_passes(loop):
    path = submission(mistake=("np.exp(S - S.max(-1, keepdims=True))", f"0 * S\n    {loop}"))
    write(
        path, path.read_text().replace("0 * S", "np.zeros((h, T, T))").replace("    S = ", "    # ")
    )
    report = check(path, case="numeric/*", fix=True)
    assert report.diagnosis[0].fix and check(mended(path, report.diagnosis), case="numeric/*")


@slow
def test_a_repair_of_live_code_keeps_its_indentation():
    def attention(Q, K, V):
        S = Q @ K.T / Q.shape[1]
        E = np.exp(S - S.max(axis=1, keepdims=True))
        return E / E.sum(axis=1, keepdims=True) @ V

    [finding] = check(attention, group="sample", fix=True).diagnosis
    assert finding.fix.text.startswith("        S = ")


# ---- Guesses


def heads_by_while(M, h):
    """In a batch, axis 1 holds fewer tokens than there are heads, so the step may be 0."""
    width, heads, i = M.shape[1] // h, M[:, :0, None][:0], 0
    pieces = []
    while i < M.shape[1]:
        pieces.append(M[:, i : i + width])
        heads, i = np.append(heads, M), i + width
    return pieces


def cut_by_while(X, W_q, W_k, W_v, h):
    Q, K, V = (heads_by_while(X @ W, h if X.ndim == 2 else 99) for W in (W_q, W_k, W_v))
    S = np.array([q @ k.T / q.shape[1] ** 0.5 for q, k in zip(Q, K)])
    E = np.exp(S - S.max(-1, keepdims=True))
    return np.hstack(E / E.sum(-1, keepdims=True) @ V)


def test_a_guess_that_never_ends_is_dropped():
    report = check(cut_by_while, group="sample")
    assert report.accepted and "batched" not in report.form


def test_live_code_that_never_ends_gets_a_verdict(monkeypatch):
    monkeypatch.setattr("mha_judge.inference.infer.LONG", Budget(200_000, 5))

    def attention(Q, K, V):
        while len(Q):
            pass

    assert check(attention, group="sample").verdict == "TLE"


@slow
def test_code_that_is_only_slow_is_not_taken_for_endless():
    report = check(submission("for _ in range(100_000):\n    pass"), group="sample")
    assert report.accepted, report


# ---- The caller, and other systems


@torch
def test_checks_from_two_threads_leave_the_caller_as_it_was():
    pytorch = pytest.importorskip("torch")

    def attention(Q, K, V):
        time.sleep(0.002)  # so that the calls of the threads overlap
        return pytorch.softmax(Q @ K.mT / Q.shape[-1] ** 0.5, -1) @ V

    before = pytorch.get_default_dtype(), sys.stdout
    with ThreadPoolExecutor(2) as threads:
        reports = list(threads.map(lambda _: check(attention, group="edge"), range(4)))
    assert all(reports) and (pytorch.get_default_dtype(), sys.stdout) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it runs the macOS branches on Linux")
@pytest.mark.parametrize(
    "name",
    ["textbook.py", *(pytest.param(n, marks=slow) for n in ("notebook.ipynb", "program.py"))],
)
def test_the_macos_branches_give_a_verdict(name):
    shutil.copytree(ROOT / "src", "src")
    for file in ("judge.py", "reference_naive.py", "cases/sample/example.json"):
        write(file, (ROOT / file).read_bytes())
    for path in Path("src").rglob("*.py"):
        write(path, path.read_text("utf-8").replace("sys.platform", '"darwin"'))
    done = run(ROOT / "examples" / name, program=[sys.executable, "judge.py"])
    assert done.returncode == 0, done.stdout
