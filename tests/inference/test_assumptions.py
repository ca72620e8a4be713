"""Right code is not turned away for what the judge, a library or a host might assume."""

import os
import shutil
import sys

import pytest

from forms import ARRAYS, CROSS, QKV, Judged, text
from mha_judge import check, kit
from mha_judge.source.text import IN_A_CELL, shown_name
from support import ROOT, TEXTBOOK, attempt, run, run_here, run_json, write, wrong

QUICK = {"group": ["sample", "form"]}
CAUSAL = "E = np => S = np.where(np.tri(len(x)), S, -np.inf); E = np"
NO_SCALE = " / np.sqrt(Q.shape[-1]) => "

# ---- Causal by default


def test_code_that_is_always_causal_is_judged_so_unless_the_task_is_not():
    judged = Judged(text(ARRAYS, CAUSAL))
    assert judged.verdict == "AC" and "causal" in judged.tested
    assert Judged(text(ARRAYS, CAUSAL), causal=False).verdict == "WA"


@pytest.mark.parametrize("change", [NO_SCALE, "len(x)) => len(x), k=1)", "-np.inf => 0"])
def test_its_other_mistakes_do_not_hide_that_it_is_causal(change):
    judged = Judged(text(ARRAYS, CAUSAL, change))
    assert judged.verdict == "WA" and "causal" in judged.summary


def test_the_statements_class_and_a_causal_flag_are_held_to_their_word():
    assert not check(wrong("causal_mask"), group="sample", case="odd_sizes").accepted
    assert Judged(text(ARRAYS, CAUSAL, "mask=None => mask=None, causal=False")).verdict == "WA"


def test_a_class_that_calls_itself_causal_must_be():
    changes = "MultiHeadAttention => CausalAttention", "x, mask=None): => x):\n        mask = None"
    assert Judged(text(ARRAYS, *changes)).verdict == "WA"


def test_the_rerun_keeps_no_causal():
    said = run_here(write("attempt.py", text(ARRAYS, CAUSAL)), "--no-causal", "--case", "odd_sizes")
    assert "attempt.py --no-causal --case" in said.stdout


def test_a_flag_may_be_negated():
    hiding = CAUSAL.replace("np.tri(len(x))", "np.tri(len(x)) + unmasked")
    judged = Judged(
        text(ARRAYS, hiding, "x, mask=None): => x, unmasked=True):\n        mask = None")
    )
    assert judged.verdict == "AC" and "form/causal_flag" in judged.ran


# ---- Forms

BY_HEAD = """import numpy as np
def attention(Q, K, V, num_heads):
    S = np.stack([Q[i] @ K[i].T for i in range(num_heads)]) / np.sqrt(Q.shape[2])
    E = np.exp(S - S.max(2, keepdims=True))
    return E / E.sum(2, keepdims=True) @ V
"""


def test_the_heads_may_be_the_first_axis_but_their_count_must_be_used():
    assert "(h, T, d_k)" in Judged(BY_HEAD).summary and Judged(BY_HEAD).verdict == "AC"
    assert Judged(text(QKV, "mask=None => num_heads, mask=None")).verdict == "WA"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "verdict"),
    [
        ("np.sqrt(Q.shape[-1] + 1e-6)", "AC"),
        ("(np.sqrt(Q.shape[-1]) + 1e-6)", "AC"),
        ("np.sqrt(Q.shape[-1] + 1e-3)", "WA"),
    ],
)
def test_a_guard_of_a_millionth_is_allowed(scale, verdict):
    file = write("attempt.py", text(ARRAYS, f"np.sqrt(Q.shape[-1]) => {scale}"))
    assert check(file, group=["edge", "numeric"]).verdict == verdict


@pytest.mark.parametrize("merge", ["transpose(1, 2, 0)", "swapaxes(0, 1)[:, ::-1]"])
@pytest.mark.parametrize("has_output_layer", [True, False])
def test_a_class_may_join_its_heads_in_another_order(merge, has_output_layer):
    bare = [" @ self.Wo + self.bo => ", ", self.Wo = =>  =", ", self.bo = =>  =", "(4, => (3,"]
    changes = [f"V).swapaxes(0, 1) => V).{merge}", *([] if has_output_layer else bare)]
    assert Judged(text(ARRAYS, *changes)).verdict == "AC"


@pytest.mark.torch
@pytest.mark.parametrize("name", ["qkv", "mixed"])
def test_a_fused_layer_may_have_one_order_and_the_joined_heads_another(name):
    split = "view(B, T, self.n_head, -1, 3).transpose(1, 2).unbind(-1)"
    changes = [
        f"view(B, T, self.n_head, -1).transpose(1, 2).chunk(3, dim=-1) => {split}",
        "Q, K, V = => K, Q, V =",
        "V).transpose(1, 2) => V).permute(0, 2, 3, 1)",
        f"qkv => {name}",
    ]
    assert Judged(text("module_fused", *changes)).verdict == "AC"


@pytest.mark.torch
@pytest.mark.parametrize("top", ["import torch", ""])
@pytest.mark.parametrize("weights", ["S.softmax(-1)", "(S - S.logsumexp(-1, True)).exp()"])
def test_a_function_may_use_only_the_methods_of_tensors(top, weights):
    pytest.importorskip("torch")
    code = f"""{top}
def attention(q, k, v):
    S = q @ k.transpose(-2, -1) / q.size(-1) ** 0.5
    return {weights} @ v
"""
    assert check(write("attempt.py", code), **QUICK).accepted


def test_a_second_input_that_its_settings_turn_off_is_untested():
    changes = [
        "num_heads): => num_heads, is_cross=False):\n        self.is_cross = is_cross",
        "x, mask=None): => x, context=None, mask=None):\n"
        "        c = context if self.is_cross else x",
        *(f"x @ self.W{part} => c @ self.W{part}" for part in "kv"),
    ]
    judged = Judged(text(ARRAYS, *changes) + "layer = MultiHeadAttention(8, 2)", entry="layer")
    assert judged.verdict == "AC" and "context" in judged.untested


def test_a_setting_takes_its_authors_default_from_a_neighbouring_file():
    write(
        "settings.py", "class Config:\n    def __init__(self, gain=1.0):\n        self.gain = gain"
    )
    changes = [
        "d_model, num_heads): => config):\n"
        "        d_model, num_heads = config.d_model, config.n_head",
        "= np.random => = config.gain * np.random",
        "as np => as np\nfrom settings import Config",
    ]
    assert check(write("attempt.py", text(ARRAYS, *changes)), **QUICK).accepted


# ---- Declining


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("import numpy as np => import jax.numpy as np", "written for JAX"),
        (
            "class MultiHeadAttention: => import keras\nclass MultiHeadAttention(keras.Layer):",
            "Keras",
        ),
        ("MultiHeadAttention => LinearAttention", "another kind of attention (linear)"),
    ],
)
def test_what_no_step_could_help_is_declined_by_name_and_offered_none(change, reason):
    report = check(write("attempt.py", text(ARRAYS, change)), group="sample")
    assert not report.judged and reason in report and "adapter" not in report
    assert report.endswith("CE: not judged")


def test_declining_shows_the_crash_that_it_saw():
    judged = Judged(text(ARRAYS, "num_heads): => num_heads, dice):", "np.random. => dice."))
    assert (
        judged.verdict == "CE"
        and "line 10" in judged.message
        and "AttributeError" in judged.message
    )


@pytest.mark.parametrize(
    "change", ["Q = self.split => Q = self.splt", "S.max( => S.maxx(", "P @ V => V @ P"]
)
def test_code_that_crashes_however_it_is_called_gets_re_whatever_else_it_does(change):
    normed = (
        "as np => as np\ndef rms_norm(M): return M / np.sqrt((M * M).mean())",
        "S = Q => S = rms_norm(Q)",
    )
    assert Judged(text(ARRAYS, *normed, change)).verdict == "RE"


# ---- PyTorch

FUSED_CALL = (
    "nn.functional.scaled_dot_product_attention(Q, K, V, "
    "None if mask is None else (1 - mask.float()) * -1e9)"
)


@pytest.mark.torch
@pytest.mark.parametrize(
    "changes",
    [
        [
            f"(P @ V) => {FUSED_CALL}",
            "self.drop = nn.Dropout(dropout) => self.drop = abs",
            ", dropout=0.1 => ",
        ],
        ["    def forward =>     @torch.compile(fullgraph=True)\n    def forward"],
        [
            "nn.Linear(d_model, d_model) => nn.Linear(d_model, d_model, device='cuda:0')",
            "B = query => query = query.cuda(); B = query",
        ],
    ],
)
def test_pytorch_code_runs_as_its_author_meant(changes):
    report = check(write("attempt.py", text(CROSS, *changes)), **QUICK)
    assert report.accepted, report
    assert ("run on the CPU" in report) == ("cuda" in changes[0])


@pytest.mark.torch
@pytest.mark.parametrize("more", [[], ["self.wq(query) => self.wq(query).tanh()"]])
@pytest.mark.parametrize(
    "rounded",
    [
        "(P @ V) => (P.bfloat16() @ V.bfloat16()).to(query.dtype)",
        "Q @ K.transpose(2, 3) => (Q.half() @ K.to(torch.float16).mT).type_as(V)",
        "dim=-1) => dim=-1, dtype=torch.bfloat16).type_as(V)",
    ],
)
def test_half_precision_is_run_in_full(rounded, more):
    right = Judged(text(CROSS, rounded, *more))
    assert right.verdict == "AC" and "half precision" in right.notes[0], right.message
    assert (
        Judged(text(CROSS, rounded, *more, "sqrt(self.d_k) => sqrt(self.d_k + 1)")).verdict == "WA"
    )


@pytest.mark.torch
def test_the_statements_form_may_not_round_to_half_precision():
    rounded = attempt("O = torch.tensor(O).half().tolist()", top="import torch")
    assert check(rounded, **QUICK).verdict == "WA"


@pytest.mark.torch
def test_flex_attention_runs():
    importing = (
        "import nn => import nn\nfrom torch.nn.attention.flex_attention import flex_attention"
    )
    changes = (
        importing,
        "(P @ V) => flex_attention(Q, K, V)",
        ", dropout=0.1 => ",
        "(dropout) => (0)",
    )
    source = text(CROSS, *changes, ", mask=None): => ):\n        mask = None")
    report = check(write("attempt.py", source), **QUICK)
    assert report.accepted and report.uses == ["flex_attention"], report


@pytest.mark.torch
def test_a_layer_that_has_been_called_is_judged_against_the_reference():
    calling = (
        "def used():\n    layer = MultiHeadAttention(2, 8)\n"
        "    layer(*torch.ones(3, 1, 4, 8))\n    return layer"
    )
    judged = Judged(text(CROSS, "P = self => P = self.P = self") + calling, entry="used")
    assert judged.verdict == "AC" and "projections" in judged.tested


@pytest.mark.torch
def test_a_built_layer_with_lazy_weights_is_declined():
    source = text(CROSS, "nn.Linear(d_model, d_model) => nn.LazyLinear(d_model)")
    judged = Judged(source + "layer = MultiHeadAttention(2, 8)", entry="layer")
    assert judged.verdict == "CE" and "give its class" in judged.message


@pytest.mark.torch
def test_a_complex_table_keeps_its_imaginary_part():
    torch = pytest.importorskip("torch")
    from mha_judge.arrays import TORCH

    layer = torch.nn.Module()
    layer.register_buffer("turns", torch.tensor([1j]))
    TORCH.to_cpu(layer)
    assert layer.turns.item() == 1j


@pytest.mark.torch
def test_no_array_passes_between_pytorch_and_numpy(monkeypatch):
    """PyTorch before 2.3 refuses that beside NumPy 2."""
    torch = pytest.importorskip("torch")

    def refuse(*_, **__):
        raise RuntimeError("Numpy is not available")

    for holder, name in [
        (torch, "from_numpy"),
        (torch.Tensor, "numpy"),
        (torch.Tensor, "__array__"),
    ]:
        monkeypatch.setattr(holder, name, refuse)
    assert Judged(text(CROSS)).verdict == "AC"


# ---- Python and hosts


def test_an_annotation_may_name_what_was_never_imported():
    source = text(ARRAYS, "x, mask=None => x: Tensor, mask: Optional[Tensor] = None")
    assert Judged(source).verdict == "AC"
    if sys.version_info >= (3, 14):  # before that, Python itself refuses the statement's form
        annotated = TEXTBOOK.read_text("utf-8").replace("b_O):", "b_O) -> List[float]:")
        assert check(write("attempt.py", annotated), group="sample").accepted


def test_the_help_has_no_colour_codes():
    assert "x1b" not in run("--help", env={"FORCE_COLOR": "1"}).stdout


@pytest.mark.parametrize("command", [["attempt.py"], ["grade", "subs"]])
def test_a_backport_beside_the_installed_package_hides_nothing(command):
    shutil.copytree(kit.PACKAGE, "site/mha_judge", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(ROOT / "cases" / "sample", "site/mha_judge/bundled/cases/sample")
    shutil.copy(kit.REFERENCE, "site/mha_judge/bundled")
    write("site/pathlib.py", "raise ImportError('an old backport')")
    for name in ("attempt.py", "subs/li.py"):
        write(name, TEXTBOOK.read_text("utf-8"))
    start = f"import sys; sys.path.append({os.path.abspath('site')!r}); import mha_judge.cli as c"
    program = [sys.executable, "-c", f"{start}; sys.exit(c.main())"]
    done = run(*command, program=program, env={"PYTHONPATH": ""})
    assert done.stdout.startswith(("AC", "Judged")) and done.returncode == 0, done


@pytest.mark.parametrize("file", ["/tmp/ipython-input-1194036424.py", "/tmp/ipykernel_7/123.py"])
def test_a_notebooks_cell_is_not_named_as_a_file(file):
    assert shown_name(file) == IN_A_CELL


def test_canvas_ends_a_late_resubmission_with_a_uuid():
    write(
        "subs/lina_12_34_main.py",
        text(ARRAYS, "np.sqrt => sqrt", "as np => as np\nfrom utils import sqrt"),
    )
    write("subs/lina_12_35_utils-0b5c1f0e-7d3a-4e21-9c55-123456789012.py", "from numpy import sqrt")
    _, grades = run_json("grade", "subs", "--group", "sample")
    assert [row["verdict"] for row in grades["files"]] == ["AC"]
