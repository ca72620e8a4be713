"""Scripts as people lay them out get their verdict, and the whole folder stays as it was."""

import json
import os

import pytest

from mha_judge import check
from support import TEXTBOOK, files, run, run_here, write

slow, torch = pytest.mark.slow, pytest.mark.torch
ATTENTION = """
def attention(Q, K, V):
    {first}
    S = Q @ K.T / np.sqrt(Q.shape[1]) * {factor}
    E = np.exp(S - S.max(1, keepdims=True))
    return E / E.sum(1, keepdims=True) @ V
"""


def attention(factor, first="pass"):
    return "import numpy as np\n" + ATTENTION.format(factor=factor, first=first)


WITH_ARGPARSE = f"""
import argparse, json, logging, os, shutil
from pathlib import Path

HERE = Path(__file__).parent
parser = argparse.ArgumentParser()
parser.add_argument("--out", default=str(HERE / "runs"))
parser.add_argument("--factor", type=float, default=7)
args = parser.parse_args()
if os.path.exists("settings.json"):
    with open("settings.json") as f:
        vars(args).update(json.load(f))

def make_logger(folder):
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(folder)
    logger = logging.getLogger("train")
    logger.addHandler(logging.FileHandler(os.path.join(folder, "train.log"), "w"))
    logger.warning("started")
    return logger

logger = make_logger(args.out)
with open("args.json", "w") as f:
    json.dump(vars(args), f)
{attention("args.factor", "logger.warning(Q.shape)")}
def train(args):
    logger.info("training")
    while True:
        pass

train(args)
"""
WITH_AN_EXPERIMENT = f"""
import os, time

class Experiment:
    def __init__(self, name):
        self.folder = os.path.abspath(f"runs/{{name}}-{{time.time()}}")
        os.makedirs(self.folder)
        os.replace("model.pt", self.folder + "/last.pt")
        np.save(self.folder + "/seed", 0)
        self.factor = 1 + np.load(self.folder + "/seed.npy")

import numpy as np
run = Experiment("small")
{attention("run.factor", "np.savetxt('attention.png', Q.reshape(-1, 1))")}
"""
STATEMENTS_FORM = f"""{TEXTBOOK.read_text("utf-8")}
import os, shutil
shutil.rmtree(os.path.join(os.path.dirname(__file__), "runs"))
print("done", file=open("model.pt", "w"))
"""
WITH_A_CHAT = f"""
import os
open(os.path.join(HERE, "model.pt"), "w").close()
{attention(1)}
print(input("prompt: "))
"""
WITH_CHECKPOINTS = """
import os, torch
from dataclasses import dataclass
from pathlib import Path
from torch import nn

@dataclass
class Config:
    dropout: float = 0.0
    folder: Path = Path(__file__).parent

    def __post_init__(self):
        torch.save({}, "model.pt")
        torch.save({}, self.folder / "runs" / "last.pt")
        assert torch.load("model.pt") == {}

config = Config()

class Attention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.h, self.drop = num_heads, nn.Dropout(config.dropout)
        self.q, self.k, self.v, self.o = (nn.Linear(d_model, d_model) for _ in range(4))
        torch.save(self.state_dict(), f=str(config.folder / "model.pt"))

    def forward(self, x):
        B, T, D = x.shape
        q, k, v = (f(x).view(B, T, self.h, -1).transpose(1, 2) for f in (self.q, self.k, self.v))
        w = self.drop((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1))
        torch.save(w, config.folder / "attention.png")
        return self.o((w @ v).transpose(1, 2).reshape(B, T, D))
"""
WITH_A_PLOT = f"""
import os
from matplotlib.figure import Figure

def schedule():
    figure = Figure()
    figure.savefig("attention.png")
    figure.savefig(os.path.join(os.path.dirname(__file__), "runs", "schedule.png"))
    return [1]

FACTORS = schedule()
{attention("FACTORS[0]")}
"""
TRAIN = """
import json, os
class Log:
    def __init__(self, name):
        self.file = open(os.path.join(os.path.dirname(__file__), name), "w")
width = 2
HALF = 1 / width
width = 5
FIFTH = 1 / width
log = Log("model.pt")
with open("settings.json") as f:
    config = json.load(f)
def fit():
    while True:
        pass
model = fit()
"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    """It fails the test if any file differs from what `project()` last saw."""
    for name in ("model.pt", "attention.png", "args.json", "runs/train.log", "runs/last.pt"):
        write(name, "precious")
    write("settings.json", '{"factor": 1}')
    seen = {}

    def script(text, name="attempt.py"):
        path = write(name, text)
        seen.update(files(tmp_path))
        return path

    yield script
    assert files(tmp_path) == seen


@pytest.mark.parametrize(
    "text, library",
    [
        pytest.param(WITH_ARGPARSE, "numpy", id="argparse"),
        pytest.param(WITH_AN_EXPERIMENT, "numpy", id="experiment"),
        pytest.param(STATEMENTS_FORM, "numpy", id="solution"),
        pytest.param(WITH_A_PLOT, "matplotlib", id="plot", marks=slow),
        pytest.param(WITH_CHECKPOINTS, "torch", id="checkpoints", marks=torch),
    ],
)
def test_a_script_is_accepted(project, text, library):
    pytest.importorskip(library)
    report = check(project(text), group="sample")
    assert report.accepted, report


@slow
def test_so_is_a_notebook(project):
    parts = WITH_ARGPARSE.replace("Path(__file__).parent", "Path.cwd()").split("\n\n")
    cells = [{"cell_type": "code", "source": part} for part in parts]
    assert check(project(json.dumps({"cells": cells}), "attempt.ipynb"), group="sample").accepted


def test_a_script_that_is_tried_as_a_program_does_no_harm_either(project):
    text = WITH_A_CHAT.replace("HERE", repr(os.getcwd()))
    assert "--entry" in check(project(text), group="sample")


@pytest.mark.parametrize(
    "imports, factor",
    [
        ("from train import config, log", "config['factor'] * bool(log)"),
        ("import train", "train.config['factor']"),
        ("from train import *", "config['factor']"),
        ("from middle import *", "config['factor']"),
        ("from train import FIFTH, HALF", "FIFTH * HALF * 10"),
    ],
)
def test_a_neighbour_gives_its_names_and_does_not_train(project, imports, factor):
    write("train.py", TRAIN)
    write("middle.py", "from train import *")
    report = check(project(f"{imports}\n{attention(factor)}"), group="sample")
    assert report.accepted, report


def test_a_library_that_a_neighbour_lacks_is_named(project):
    write("tools.py", "import not_installed\ndef one(): return not_installed.ONE")
    report = check(project(f"from tools import one\n{attention(1, 'one()')}"), group="sample")
    assert report.verdict == "CE" and "No module named 'not_installed'" in report


@slow
@pytest.mark.parametrize(
    "words",
    [
        ["attempt.py", "--fix", "--group", "sample"],
        ["attempt.py", "--pdb", "--group", "sample"],
        ["stress", "attempt.py", "--inputs", "5"],
        ["grade", ".", "--group", "sample"],
    ],
)
def test_no_command_does_harm_with_a_wrong_script(project, words):
    project(WITH_ARGPARSE.replace("np.sqrt(Q.shape[1])", "Q.shape[1]"))
    assert "WA" in run(*words).stdout


@slow
def test_the_judges_own_reading_counts_against_no_limit(project, monkeypatch):
    monkeypatch.setattr("mha_judge.run.supervisor.LOAD_SECONDS", 0.5)
    unused = "".join(f"def helper{n}(x): return helper{n + 1}(x.T).sum()\n" for n in range(5000))
    write("tools.py", unused + "ONE = 1")
    project(unused + attention("ONE", "from tools import ONE"))
    done = run_here("attempt.py", "--group", "sample", "--time-limit", "0.5")
    assert done.returncode == 0, done.stdout
