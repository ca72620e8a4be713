"""A layer that is right in evaluation, and cannot be trained, fails on the line at fault."""

import pytest

from forms import CROSS, Judged, text
from mha_judge import check
from support import run_json, write

pytestmark = pytest.mark.torch
SOFTMAX = "torch.softmax(S, dim=-1)"
DROPPED = f"self.drop({SOFTMAX})"
LAYERS = "(nn.Linear(d_model, d_model) for _ in range(4))"
IN_A_LIST = [
    f"self.wq, self.wk, self.wv, self.wo = {LAYERS} => self.layers = list{LAYERS}",
    *(f"self.w{part}( => self.layers[{i}](" for i, part in enumerate("qkvo")),
]
UNDIVIDED = f"{SOFTMAX} * (torch.rand_like(S) > self.drop.p * self.training)"


@pytest.mark.parametrize(
    ("changes", "verdict", "case", "words"),
    [
        (["P = self => S = S.detach()\n        P = self"], "WA", "gradients", "S = S.detach"),
        (["Q @ K => Q @ K.data"], "WA", "gradients", "S = Q"),
        (["-1e9) => -1e9).detach()"], "WA", "gradients", "S = S.masked"),
        (["nn.Dropout(dropout) => nn.Dropout(dropout, True)"], "RE", "gradients", "P = self"),
        (["nn.Dropout(dropout) => nn.Dropout(1 - dropout)"], "WA", "dropout_in_training", None),
        (IN_A_LIST, "WA", "gradients", "self.layers = "),
        ([f"{DROPPED} => self.drop(S).softmax(-1)"], "WA", "dropout_in_training", "P = self"),
        (
            [f"{DROPPED} => {SOFTMAX}\n        self.drop(P)"],
            "WA",
            "dropout_in_training",
            "self.drop(P",
        ),
        ([f"{DROPPED} => {SOFTMAX}"], "WA", "dropout_in_training", None),
        (
            [f"{DROPPED} => {SOFTMAX}", "(dropout) => (0.1)", ", dropout=0.1 => "],
            "WA",
            "dropout_in_training",
            None,
        ),
        ([f"{DROPPED} => {UNDIVIDED}"], "WA", "dropout_in_training", None),
    ],
)
def test_a_fault_in_training_is_a_failing_case(changes, verdict, case, words):
    source = text(CROSS, *changes)
    judged = Judged(source)
    assert (judged.verdict, judged.failed) == (verdict, {f"form/{case}"}), judged.message
    assert judged.lines == [words and source[: source.index(words)].count("\n") + 1]


@pytest.mark.parametrize(
    "changes",
    [
        ["(dropout) => (0.1)", ", dropout=0.1 => "],
        [
            f"{DROPPED} => {SOFTMAX}",
            "return self.wo( => return self.drop(self.wo(",
            "shape)) => shape)))",
        ],
        [f"{SOFTMAX} => (S - S.amax(-1, True).detach()).softmax(-1)"],
        ["self.drop = => self.wk.bias.requires_grad_(False); self.drop ="],
        ["B = query => query *= 1; B = query"],
    ],
)
def test_what_harms_no_training_is_accepted(changes):
    judged = Judged(text(CROSS, *changes), require=["dropout", "gradients"])
    assert judged.verdict == "AC" and {"dropout", "gradients"} <= judged.tested, judged.message


@pytest.mark.parametrize(
    "change",
    [
        "    def forward =>     @torch.no_grad()\n    def forward",
        "shape)) => shape)).round(decimals=4)",
    ],
)
def test_a_layer_that_is_not_meant_to_train_has_a_limit(change):
    source = text(CROSS, change)
    judged = Judged(source, checks=["gradients"])
    assert judged.verdict == "AC" and "gradients" in judged.limits
    assert Judged(source, checks=["gradients"], require="gradients").verdict == "WA"


def test_a_fault_works_with_case_and_with_check():
    file = write("attempt.py", text(CROSS, "Q @ K => Q @ K.detach()"))
    status, report = run_json(file, "--case", "form/gradients")
    assert (status, [case["name"] for case in report["cases"]]) == (1, ["form/gradients"])
    assert [report["diagnosis"][0][key] for key in ("stage", "file")] == ["training", "attempt.py"]


def test_an_edit_that_leaves_a_fault_in_training_is_no_whole_repair():
    source = text(CROSS, "Q @ K => Q @ K.detach()", "dim=-1 => dim=-2")
    report = check(write("attempt.py", source), fix=True, group="form")
    assert [(hint.stage, hint.fix) for hint in report.diagnosis] == [
        ("softmax", None),
        ("training", None),
    ]


def test_a_ready_made_attention_is_plain_to_see_in_a_class():
    source = """from torch import nn
class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.inner = nn.MultiheadAttention(d_model, num_heads)
    def forward(self, x):
        return self.inner(x, x, x)[0]
"""
    write("subs/li.py", source)
    _, grades = run_json("grade", "subs", "--group", "form", "--csv", "grades.csv")
    [row] = grades["files"]
    assert (row["verdict"], row["uses"], row["limits"]) == (
        "AC",
        ["MultiheadAttention"],
        ["batch_first"],
    )
    with open("grades.csv", encoding="utf-8-sig") as sheet:
        assert [line.strip().split(",")[-2:] for line in sheet] == [
            ["limits", "uses"],
            ["batch_first", "MultiheadAttention"],
        ]


@pytest.mark.parametrize(("name", "verdict"), [("last", "RE"), ("kv_cache", "AC")])
def test_a_graph_that_outlives_its_step_is_a_fault_unless_it_is_in_a_cache(name, verdict):
    keeps = f"self.{name} = K = K + 0 * getattr(self, '{name}', K).sum()\n        S = Q @"
    judged = Judged(text(CROSS, f"S = Q @ => {keeps}"), checks=["gradients"])
    assert judged.verdict == verdict
    assert "second training step" in judged.message + judged.limits.get("gradients", "")


@pytest.mark.parametrize(("rate", "verdict"), [("attn_pdrop", "AC"), ("resid_pdrop", "WA")])
def test_a_configurations_rate_for_attention_must_drop_by_itself(rate, verdict):
    source = text(
        CROSS,
        "heads, d_model, dropout=0.1): => config):\n"
        "        heads, d_model = config.n_head, config.n_embd",
        "self.drop = nn.Dropout(dropout) => "
        "self.attn_pdrop, self.resid_pdrop = config.attn_pdrop, config.resid_pdrop\n"
        f"        self.drop = nn.Dropout(self.{rate})",
    )
    judged = Judged(source)
    assert judged.verdict == verdict and judged.failed <= {"form/dropout_in_training"}
