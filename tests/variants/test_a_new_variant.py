"""A variant is one file and one line, a check is one function, and the docs' examples work."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from forms import WEIGHTS, text
from support import ROOT, run, write

pytestmark = pytest.mark.slow
EXAMPLES = re.findall("(?s)```python\n(.*?)```", (ROOT / "docs/development.md").read_text("utf-8"))
SLOPES = """
import numpy as np

from ..attention.problem import Feature
from ..messages import Message
from .parameters import Supplier
from .variant import Coverage, Variant


def biased(S, p, tile):
    slopes = 0.5 ** np.arange(1, p.h + 1)[tile.heads, None, None]
    return S - slopes * np.abs(np.arange(p.T)[tile.rows, None] - np.arange(p.key_count))


class Sloped(Feature):
    def steps(self, steps):
        return steps._replace(bias=biased)


SLOPED = Sloped("sloped", Message("with a bias by distance"))


class Switch(Supplier):
    def value(self, problem):
        return SLOPED in problem.features


class Slopes(Variant):
    name = "slopes"
    features = (SLOPED,)

    def suppliers(self, parameter, declared):
        return [Switch()] if parameter.is_named("alibi") else []

    def examine(self, callee):
        return Coverage([SLOPED], Message("on"), ["alibi"]) if callee.suppliers(Switch) else None
"""
WITH_SLOPES = """
import numpy as np
def attention(Q, K, V, alibi=False):
    S = Q @ K.swapaxes(2, 3) / np.sqrt(Q.shape[3])
    if alibi:
        distance = np.abs(np.arange(S.shape[2])[:, None] - np.arange(S.shape[3]))
        S = S - 0.5 ** np.arange(1, S.shape[1] + 1)[:, None, None] * DISTANCE
    E = np.exp(S - S.max(axis=3, keepdims=True))
    return E / E.sum(axis=3, keepdims=True) @ V
"""
LONG_CASE = """{"version": 2, "offer": "sloped", "recipe":
{"seed": 1, "T": 600, "d_model": 8, "h": 4, "x_max": 1, "w_max": 0.5, "b_max": 0.5}}"""


@pytest.fixture(autouse=True)
def copy_of_the_kit(scratch_folder):
    for name in ("src", "cases"):
        shutil.copytree(ROOT / name, name)
    for name in ("judge.py", "solution.py", "reference_naive.py"):
        shutil.copy(ROOT / name, name)


def add_variant(module, kind, code):
    write(f"src/mha_judge/variants/{module}.py", code)
    listing = Path("src/mha_judge/variants/__init__.py")
    listed = listing.read_text("utf-8").replace("\n]", f"\n    {module}.{kind}(),\n]", 1)
    write(listing, listed.replace("from . import (", f"from . import ({module},"))


def judged(source, *flags):
    return run(write("attempt.py", source), *flags, program=[sys.executable, "judge.py"]).stdout


def test_the_soft_cap_of_the_docs_is_judged():
    add_variant("cap", "SoftCap", next(code for code in EXAMPLES if "SoftCap" in code))

    def capped(expression, *changes):
        line = f"    if softcap:\n        S = {expression}\n    if mask is"
        changes += "causal=False => causal=False, softcap=None", f"    if mask is => {line}"
        return judged(text(WEIGHTS, *changes), "--group", "form", "--require", "cap")

    assert "AC: accepted" in capped("softcap * np.tanh(S / softcap)")
    wrong = capped("np.tanh(S / softcap)")
    assert "Wrong: cap." in wrong and "form/capped" in wrong
    assert "WA: wrong answer" in capped("softcap * np.tanh(S / softcap)", "np.sqrt( => (")


def test_a_position_bias_is_judged_on_a_long_input():
    """The answer key works a long problem in tiles, each of which must know its place."""
    add_variant("slopes", "Slopes", SLOPES)
    flags = "--cases", write("long.json", LONG_CASE)
    assert "AC: accepted (1 of 1" in judged(WITH_SLOPES.replace("DISTANCE", "distance"), *flags)
    wraps_around = WITH_SLOPES.replace("DISTANCE", "(distance % 256)")
    assert "WA: wrong answer" in judged(wraps_around, *flags)


def test_the_check_of_the_docs_finds_its_fault():
    listing = Path("src/mha_judge/checks/calls.py")
    example = next(code for code in EXAMPLES if "@check" in code)
    write(listing, listing.read_text("utf-8") + example)
    noisy = text(WEIGHTS, "@ W_o => @ W_o + 1e-9 * np.random.rand()")
    assert "WA: wrong answer" in judged(noisy, "--case", "form/repeatable")
    assert "AC: accepted" in judged(text(WEIGHTS), "--case", "form/repeatable")
