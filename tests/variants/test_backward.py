"""A backward pass that is written by hand: the judge's own, and each form that it takes."""

import numpy as np
import pytest

from forms import ARRAYS, Judged, text
from mha_judge import check
from mha_judge.attention import backward, forward
from mha_judge.attention.recipes import random_problem
from mha_judge.calling.form import Form
from mha_judge.variants import FEATURES
from support import ROOT, mended, run_here, write

PAIR = (ROOT / "examples" / "backward.py").read_text("utf-8")
METHOD = """
    def backward(self, grad):
        x, Q, K, V, P, kept = self.saved
        dH = self.split(grad @ self.Wo.T)
        dP = dH @ V.swapaxes(1, 2) * kept
        dS = P * (dP - (dP * P).sum(-1, keepdims=True)) / np.sqrt(Q.shape[-1])
        parts = dS @ K, dS.swapaxes(1, 2) @ Q, (P * kept).swapaxes(1, 2) @ dH
        dQ, dK, dV = (M.swapaxes(0, 1).reshape(x.shape) for M in parts)
        self.dWq[:], self.grads = x.T @ dQ, {"Wk": x.T @ dK, "bv": dV.sum(0)}
        return dQ @ self.Wq.T + dK @ self.Wk.T + dV @ self.Wv.T
"""
SAVING = [
    "        return (P @ V) =>         kept = 1\n"
    "        self.saved = x, Q, K, V, P, kept\n        return (P * kept @ V)",
    "self.h = num_heads => self.h, self.dWq = num_heads, np.zeros((d_model, d_model))",
]
ALONE = """import numpy as np
def attention_backward(Q, K, V, dO):
    S = Q @ K.T / np.sqrt(Q.shape[1])
    P = np.exp(S - S.max(1, keepdims=True))
    P /= P.sum(1, keepdims=True)
    dP = dO @ V.T
    dS = P * (dP - (dP * P).sum(1, keepdims=True)) / np.sqrt(Q.shape[1])
    return dS @ K, dS.T @ Q, P.T @ dO
"""
AUTOGRAD = """import torch
class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, Q, K, V):
        P = (Q @ K.mT / Q.shape[-1] ** 0.5).softmax(-1)
        ctx.save_for_backward(Q, K, V, P)
        return P @ V
    @staticmethod
    def backward(ctx, dO):
        Q, K, V, P = ctx.saved_tensors
        dP = dO @ V.mT
        dS = P * (dP - (dP * P).sum(-1, True)) / Q.shape[-1] ** 0.5
        return dS @ K, dS.mT @ Q, P.mT @ dO
"""


@pytest.mark.parametrize(
    "names", ["", "batch_last", "mask", "causal_flag", "more_keys", "rope", "groups"]
)
def test_the_judges_gradients_agree_with_finite_differences(names):
    features = [FEATURES[name] for name in ("backward", names) if name]
    p = Form().fit(random_problem(5, 6, 2).adding(*features))
    gradients, random = backward.gradients(p), np.random.RandomState(0)

    def loss(problem):
        own = problem.batch() if name != "X" else [problem]  # the others' tokens follow from X
        return sum((forward.evaluate(q).O * backward.upstream(q)).sum() for q in own)

    for name in ("X", "W_Q", "b_Q", "W_K", "W_V", "b_V", "W_O", "b_O"):
        array = getattr(p, name)
        direction = getattr(Form().fit(p.but(**{name: random.standard_normal(array.shape)})), name)
        up, down = (loss(p.but(**{name: array + step * direction})) for step in (1e-6, -1e-6))
        own = direction if name == "X" else p.narrowed(name[-1], direction)
        assert (gradients[name] * own).sum() == pytest.approx((up - down) / 2e-6, abs=1e-5), name


def by_form(name):
    if name == "autograd":
        pytest.importorskip("torch")
    return {
        "pair": PAIR,
        "method": text(ARRAYS, *SAVING) + METHOD,
        "alone": ALONE,
        "autograd": AUTOGRAD,
    }[name]


@pytest.mark.parametrize(
    ("form", "gives"),
    [
        ("pair", "dX, dW_Q, dW_K, dW_V, dW_O"),
        ("method", "dX, dW_Q, dW_K, db_V"),
        ("alone", "dQ, dK, dV"),
        pytest.param("autograd", "dQ, dK, dV", marks=pytest.mark.torch),
    ],
)
def test_each_form_is_accepted_and_its_twin_is_not(form, gives):
    judged = Judged(by_form(form))
    assert judged.verdict == "AC" and set(judged.details["backward"].split(", ")) == set(
        gives.split(", ")
    )
    assert Judged(by_form(form).replace("(dP - (", "(dP + (")).verdict == "WA"


@pytest.mark.parametrize(
    ("form", "old", "new", "words"),
    [
        ("method", '"Wk": x.T @ dK', '"Wk": x.T @ dV', "dW_K["),
        ("method", "dV.sum(0)", "dV.mean(0)", "db_V["),
        ("method", " + dK @ self.Wk.T + dV @ self.Wv.T", "", "dX["),
        ("alone", "dS.T @ Q", "P.T @ Q", "dK["),
        ("pair", "H.T @ dO", "dO", "wrong shape"),
    ],
)
def test_each_gradient_that_it_gives_must_be_right(form, old, new, words):
    judged = Judged(by_form(form).replace(old, new))
    assert judged.verdict == "WA" and words in judged.message


def test_unnamed_gradients_in_another_order_are_a_limit():
    judged = Judged(ALONE.replace("dS @ K, dS.T @ Q, P.T @ dO", "P.T @ dO, dS.T @ Q, dS @ K"))
    assert judged.verdict == "AC" and "dV, dK, dQ" in judged.limits["gradient_order"]


def test_it_is_tested_under_a_mask():
    assert "form/mask+backward" in Judged(by_form("method")).ran


def test_it_must_follow_its_dropout():
    drops = "kept = (np.random.rand(*P.shape) >= dropout) / (1 - dropout)"
    source = (
        by_form("method").replace("kept = 1", drops).replace("mask=None", "mask=None, dropout=0.0")
    )
    assert Judged(source).verdict == "AC"
    assert Judged(source.replace("(P * kept).swap", "P.swap")).failed == {
        "form/backward_in_training"
    }


def test_a_backward_pass_that_cannot_be_called_is_listed():
    source = (
        by_form("method")
        .replace("self, grad)", "self, grad, tape_b)")
        .replace("self.saved\n", "tape_b\n")
    )
    judged = Judged(source)
    assert judged.verdict == "AC" and "tape_b" in judged.untested["backward"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("P * (dP - (dP * P).sum(axis=-1, keepdims=True))", "dP * P * (1 - P)"),
        ("merge(dS @ K)", "merge(dS @ Q)"),
        ("dO @ W_O.T", "dO @ W_O"),
    ],
)
def test_a_slip_gets_a_stage_a_line_and_a_repair(old, new):
    file = write("attempt.py", PAIR.replace(old, new))
    [hint] = check(file, group="form", fix=True).diagnosis
    assert (hint.stage, hint.line) == ("backward", PAIR[: PAIR.index(old)].count("\n") + 1)
    assert check(mended(file, [hint]), group="form").accepted


@pytest.mark.slow
def test_the_starter_is_unfinished_and_its_command_accepts_the_example():
    flags = run_here("new", "mine.py", "--task", "backward").stdout.split("mine.py")[-1].split()
    assert "unfinished. Next: compute dV" in run_here("mine.py", *flags).stdout
    assert run_here(write("mine.py", PAIR), *flags).returncode == 0


@pytest.mark.slow
def test_stress_saves_a_failing_backward_case_and_explain_works_it():
    file = write("attempt.py", PAIR.replace("merge(dS @ K)", "merge(dS @ Q)"))
    assert "Yours: dX" in run_here("stress", file, "--inputs", 100, "--save", "bug.json").stdout
    assert not check(file, cases="bug.json").accepted
    assert check(write("right.py", PAIR), cases="bug.json").accepted
    assert run_here("stress", "right.py", "--inputs", 200).returncode == 0
    assert "dS_0" in run_here("explain", "bug.json").stdout
