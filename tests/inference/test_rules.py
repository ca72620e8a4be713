"""What a verdict may rest on, and what it says that it covers."""

import re
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from forms import ARRAYS, CROSS, LISTS, QKV, WEIGHTS, Judged, table, text
from mha_judge import UsageError, check
from support import run_here, run_json, write

QUICK = {"group": ["sample", "form"]}
NO_SCALE = " / np.sqrt(Q.shape[-1]) => "
LOADED_WORDS = ["rope", "rotary", "batch", "float32", "layer_norm", "cache", "alibi", "jax", "gqa"]


def defined(source, name):
    scope = {"__name__": "live"}
    exec(compile(source, str(write("live.py", source).resolve()), "exec"), scope)
    return scope[name]


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    name=st.sampled_from([WEIGHTS, QKV, ARRAYS]),
    is_right=st.booleans(),
    words=st.permutations(LOADED_WORDS),
)
def test_comments_and_local_names_decide_nothing(name, is_right, words):
    source = text(name) if is_right else text(name, NO_SCALE)
    changed = source
    for local, word in zip(["S", "E", "P", "np"], words):
        changed = re.sub(rf"\b{local}\b", word, changed)
    changed = re.sub(r"(?m)(?<=\))$", f"  # ({words[4]}, T, d) {words[5]}", changed)
    changed = changed.replace("Right:", " ".join(words))
    before, after = Judged(source), Judged(changed)
    assert before.verdict == ("AC" if is_right else "WA")
    assert (after.verdict, after.summary, after.notes) == (before.verdict, before.summary, [])


# ---- The author's values come first


def test_an_axis_is_no_width():
    source = text(ARRAYS, "x, mask=None => x, mask=None, dim=-1", "axis=-1 => axis=dim")
    judged = Judged(source)
    assert (judged.verdict, list(judged.untested)) == ("AC", ["dim"])


def test_a_stale_global_is_not_corrected():
    source = text(ARRAYS, "np.sqrt(Q.shape[-1]) => np.sqrt(d_k)", "as np => as np\nd_k = 64")
    assert Judged(source).verdict == "WA"


def test_set_up_at_the_top_level_runs():
    table_ = "as np => as np\nROOTS = {}\nROOTS.update(plain=np.sqrt)"
    assert Judged(text(ARRAYS, "np.sqrt( => ROOTS['plain'](", table_)).verdict == "AC"


@pytest.mark.parametrize("module", [".maths", "project.layers.maths"])
def test_a_file_imports_from_its_own_package(module):
    write("deep/project/layers/maths.py", "from numpy import sqrt")
    source = text(ARRAYS, "np.sqrt => sqrt", f"as np => as np\nfrom {module} import sqrt")
    assert check(write("deep/project/layers/attention.py", source), **QUICK).accepted


def test_a_size_is_set_in_a_neighbouring_file_too():
    weights = "import numpy as np\nn_embd = 384\ndef draw(): return np.ones((4, n_embd, n_embd))"
    write("weights.py", weights)
    changes = "np.random.randn(4, d_model, d_model) => draw()", "d_model, num => num"
    source = text(ARRAYS, *changes, "d_model => n_embd", "as np => as np\nfrom weights import *")
    report = check(write("attempt.py", source), **QUICK)
    assert report.accepted and "globals n_embd set" in report.form


@pytest.mark.parametrize(("name", "changes"), table([
    (ARRAYS, ["self.h = => self._dW_q = np.zeros((d_model, d_model)); self.h ="]),
    (ARRAYS, ["self.h = => self.spare = np.zeros((d_model, d_model)); self.h ="]),
    (ARRAYS, ["num_heads): => num_heads, rng):", "np.random.randn(4, d_model, d_model) => "
              "rng.normal(size=(4, d_model, d_model))"]),
]))  # fmt: skip
def test_what_plays_no_part_is_no_obstacle(name, changes):
    assert Judged(text(name, *changes)).verdict == "AC"


# ---- Masks

UNCONDITIONAL = "mask is not None => True", "S.shape[2:] => S.shape[-2:]"
PADDED = "mask=None => padding_mask=None", "mask is not => padding_mask is not"
EACH_SEQUENCE = "np.where(mask, => np.where(padding_mask[:, None, None],"


@pytest.mark.parametrize(
    ("changes", "failing"),
    [
        (["np.where(mask, S, -1e9) => S + (1 - mask) * -1e-9"], "form/mask"),
        (["mask is not None => mask is not None and n_heads > 1"], "form/mask_one_head"),
        (["mask is not None => mask is not None and len(key[0]) < 64"], "form/mask_long"),
        ([*PADDED, "np.where(mask, => np.where(padding_mask[0],"], "form/padding"),
        (
            [*PADDED, EACH_SEQUENCE, "padding_mask[ => np.minimum.accumulate(padding_mask)["],
            "form/padding+batch_last",
        ),
    ],
)
def test_a_mask_that_is_right_only_by_luck_fails(changes, failing):
    assert failing in Judged(text(WEIGHTS, *changes)).failed


def test_a_required_mask_may_run_in_a_shape_that_is_not_its_own():
    changes = "mask=None => mask", "np.where(mask, S, -1e9) => S + mask[:, None]"
    judged = Judged(text(WEIGHTS, *changes, *UNCONDITIONAL))
    assert judged.verdict == "AC" and "mask added to the scores" in judged.summary


def test_a_mask_may_be_expected_to_hold_minus_infinity():
    judged = Judged(text(WEIGHTS, "np.where(mask, => np.where(mask != -np.inf,"))
    assert judged.verdict == "AC" and "mask -inf = hidden" in judged.summary


def test_padding_that_must_come_last_is_a_limit():
    assert Judged(text(WEIGHTS, *PADDED, EACH_SEQUENCE)).limits == {}
    counted = "padding_mask[ => (np.arange(len(key[0])) < padding_mask.sum(1)[:, None])["
    judged = Judged(text(WEIGHTS, *PADDED, EACH_SEQUENCE, counted))
    assert judged.verdict == "AC" and "the last ones" in judged.limits["holes"]


def test_a_mask_on_the_heads_axis_is_a_limit_or_fails_as_stated():
    source = text(WEIGHTS, "np.where(mask, => np.where(mask[None] if mask.ndim < 4 else 1 / 0,")
    judged = Judged(source)
    assert judged.verdict == "AC" and "--mask-shape B,T,T" in judged.limits["mask_shape"]
    assert Judged(source, mask_shape="B,T,T").verdict in ("WA", "RE")
    assert Judged(source, mask_shape="(L, S)").limits == {}


@pytest.mark.parametrize("is_batched", [True, False])
def test_valid_lengths_are_lengths(is_batched):
    lengths = "valid_lens[:, None, None]" if is_batched else "valid_lens"
    source = f"""import numpy as np
def attention(Q, K, V, valid_lens=None):
    S = Q @ {"K.swapaxes(-1, -2)" if is_batched else "K.T"} / np.sqrt(Q.shape[-1])
    if valid_lens is not None:
        S = np.where(np.arange(S.shape[-1]) < {lengths}, S, -1e9)
    E = np.exp(S - S.max(-1, keepdims=True))
    return E / E.sum(-1, keepdims=True) @ V
"""
    judged = Judged(source)
    assert judged.verdict == "AC" and "valid_lens of lengths" in judged.summary
    assert Judged(source.replace(") < ", ") <= ")).verdict == "WA"


@pytest.mark.parametrize("keywords", [{"atol": -1}, {"decimals": "2"}, {"case": "form/nope"}])
def test_a_faulty_keyword_is_a_faulty_call(keywords):
    with pytest.raises(UsageError, match="must be a number|no case of this submission"):
        check(defined(text(WEIGHTS), "multi_head_attention"), **keywords)


def test_a_shape_that_is_none_is_a_faulty_call():
    with pytest.raises(UsageError, match="--mask-shape"):
        check(write("attempt.py", text(WEIGHTS)), mask_shape="B,Z")


@pytest.mark.slow
def test_an_elif_between_two_masks_is_named():
    source = text(WEIGHTS, "if causal => elif causal")
    [hint] = check(write("attempt.py", source), fix=True, **QUICK).diagnosis
    assert (hint.stage, source.split("\n")[hint.line - 1]) == ("scores", "    elif causal:")
    assert hint.fix.text == "    if causal:"


@pytest.mark.torch
@pytest.mark.parametrize(("flag", "verdict"), [("is_causal", "AC"), ("False", "WA")])
def test_a_causal_hint_gets_its_mask_too(flag, verdict):
    pytest.importorskip("torch")
    source = f"""from torch import nn
class MultiHeadAttention(nn.Module):
    def __init__(self, d_model, num_heads):
        super().__init__()
        self.inner = nn.MultiheadAttention(d_model, num_heads, batch_first=True)
    def forward(self, x, attn_mask=None, is_causal=False):
        return self.inner(x, x, x, attn_mask=attn_mask, is_causal={flag}, need_weights=False)[0]
"""
    assert Judged(source).verdict == verdict


# ---- What it covers, and what is required


def test_an_acceptance_lists_what_was_tested_and_what_was_not():
    changes = "causal=False => causal=False, temperature=1.0", "-1]) => -1]) / temperature"
    file = write("attempt.py", text(WEIGHTS, *changes))
    status, found = run_json(file, "--group", "form", run=run_here)
    assert (status, found["judged"], found["untested"]) == (0, True, ["temperature"])
    names = "heads projections output batch cross mask causal"
    assert {(one["name"], one["verdict"]) for one in found["features"]} == {
        (name, "AC") for name in names.split()
    }
    said = run_here(file, "--group", "form").stdout
    assert "Tested: heads, projections, output, batch, cross, mask (B, 1, T, T), causal." in said
    assert said.endswith("; not tested: temperature\n")


@pytest.mark.slow
def test_only_the_faulty_feature_is_marked():
    report = check(defined(text(WEIGHTS, "if causal => if False"), "multi_head_attention"), **QUICK)
    assert [one.name for one in report.features if one.verdict != "AC"] == ["causal"]


@pytest.mark.parametrize(
    ("required", "verdict", "judged"),
    [(["heads", "mask", "core"], "AC", True), ("biases", "WA", True), ("dropout", "WA", True)],
)
def test_a_required_feature_must_be_there(required, verdict, judged):
    report = check(defined(text(WEIGHTS), "multi_head_attention"), require=required, **QUICK)
    assert (report.verdict, report.judged) == (verdict, judged)
    assert (f"and does not: {required}" in report) == (verdict == "WA")


@pytest.mark.parametrize(("default", "limits"), [("key", 0), ("query", 1)])
def test_values_that_are_left_out_should_be_the_keys(default, limits):
    changes = "key, value, W_q => W_q", "n_heads, mask => n_heads, key=None, value=None, mask"
    defaults = f"key = query if key is None else key; value = {default} if value is None else value"
    judged = Judged(text(WEIGHTS, *changes, f"Q, K, V = => {defaults}\n    Q, K, V ="))
    assert (judged.verdict, len(judged.limits)) == ("AC", limits)


def test_a_required_feature_that_no_case_tested_is_not_judged():
    function = defined(text(WEIGHTS), "multi_head_attention")
    report = check(function, require="mask", group="sample")
    assert (report.verdict, report.judged) == ("CE", False)


def test_a_file_that_cannot_load_is_judged_and_one_that_is_declined_is_not():
    assert check(write("a.py", text(LISTS, "import exp => import exp as")), **QUICK).judged
    assert not check(write("b.py", "x = 1"), **QUICK).judged


# ---- Instances


@pytest.mark.parametrize(("change", "verdict"), [("mask => mask", "AC"), (NO_SCALE, "WA")])
def test_an_instance_is_judged_at_its_own_sizes_and_left_as_it_was(change, verdict):
    layer = defined(text(ARRAYS, change), "MultiHeadAttention")(12, 3)
    before = {name: np.copy(value) for name, value in vars(layer).items()}
    report = check(layer, **QUICK)
    assert report.verdict == verdict and "d_model = 12 and h = 3" in report.form
    assert vars(layer).keys() == before.keys()
    assert all(np.array_equal(getattr(layer, name), before[name]) for name in before)


def test_the_entry_may_be_a_function_that_builds_the_layer():
    judged = Judged(text(ARRAYS) + "def make(): return MultiHeadAttention(8, 4)", entry="make")
    assert judged.verdict == "AC" and "d_model = 8 and h = 4" in judged.summary


@pytest.mark.torch
def test_a_module_in_training_keeps_its_mode_its_type_and_its_weights():
    layer = defined(text(CROSS), "MultiHeadAttention")(2, 8)
    before = {name: value.clone() for name, value in layer.state_dict().items()}
    assert check(layer, **QUICK).accepted
    assert layer.training and layer.wq.weight.dtype == sys.modules["torch"].float32
    assert all(value.equal(before[name]) for name, value in layer.state_dict().items())


# ---- Declining is honest; a false verdict is not


@pytest.mark.torch
def test_scripted_and_compiled_layers_run_as_plain_code():
    source = text(CROSS) + "a = torch.jit.script(nn.MultiheadAttention(8, 2))\n"
    file = write("attempt.py", source + "b = torch.compile(MultiHeadAttention(2, 8))")
    assert check(file, entry="a", **QUICK).accepted and check(file, entry="b", **QUICK).accepted


@pytest.mark.torch
def test_a_layer_that_is_scripted_already_is_declined():
    torch = pytest.importorskip("torch")
    report = check(torch.jit.script(torch.nn.MultiheadAttention(8, 2)), **QUICK)
    assert not report.judged and "scripted" in report


def test_annotations_of_a_class_in_the_callers_process_are_no_obstacle():
    changes = "as np => as np\nfrom typing import Optional", "self.h = => self.h: Optional[int] ="
    source = text(
        ARRAYS, *changes, "    def split =>     kind: Optional[type] = None\n    def split"
    )
    assert check(defined(source, "MultiHeadAttention"), **QUICK).accepted


BLOCK = """import torch
from torch import nn

n_embd = 32


class Head(nn.Module):
    def __init__(self, head_size{default}):
        super().__init__()
        self.qkv = nn.Linear({width}, 3 * head_size)

    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(*self.qkv(x).chunk(3, -1){scale})


class Block(nn.Module):
    def __init__(self, {parameters}):
        super().__init__()
        self.heads = nn.ModuleList(Head(n_embd // n_head) for _ in range(n_head))
        self.norm = nn.LayerNorm(n_embd)

    def forward(self, x):
        return x + torch.cat([head(self.norm(x)) for head in self.heads], -1)
"""


@pytest.mark.torch
@pytest.mark.parametrize(("scale", "verdict"), [("", "AC"), (", scale=0.9", "WA")])
@pytest.mark.parametrize(
    "how",
    [
        {"default": "", "width": "n_embd", "parameters": "n_embd, n_head"},
        {"default": ", size=n_embd", "width": "size", "parameters": "n_head"},
    ],
    ids=["as a global", "as a default"],
)
def test_the_parts_of_a_block_may_take_their_width_from_a_global(how, scale, verdict):
    pytest.importorskip("torch")
    assert Judged(BLOCK.format(**how, scale=scale), entry="Block").verdict == verdict
