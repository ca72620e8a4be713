"""A layer that no reference serves is judged by its core, and a spoilt twin names its line."""

import gc
import re
import weakref

import pytest

from forms import CROSS, Judged, text
from mha_judge import UsageError, check
from mha_judge.arrays.operations import Recording
from support import ROOT, run, write

pytestmark = pytest.mark.torch
LATENT = "module_latent"
SOFTMAX, OUTPUT = (
    "torch.softmax(S, dim=-1)",
    "self.wo((P @ V).transpose(1, 2).reshape(query.shape))",
)
LAYERS = "(nn.Linear(d_model, d_model) for _ in range(4))"
DISTANCE = "(torch.arange(S.shape[2])[:, None] - torch.arange(S.shape[3])).abs()"


def owning(code):
    return f"self.drop = => self.{code}; self.drop ="


def before_the_mask(code):
    return f"        if mask is =>         {code}\n        if mask is"


EXTRAS = {
    "a norm on Q and K": [
        owning("q_norm, self.k_norm = nn.RMSNorm(self.d_k), nn.RMSNorm(self.d_k)"),
        "S = Q @ K => S = self.q_norm(Q) @ self.k_norm(K)",
    ],
    "a norm with no weights": ["S = Q @ K => S = nn.functional.rms_norm(Q, [self.d_k]) @ K"],
    "a soft cap": [before_the_mask("S = 30 * (S / 30).tanh()")],
    "ALiBi": [
        owning("alibi = 0.5 ** torch.arange(1.0, heads + 1)[:, None, None]"),
        before_the_mask(f"S = S - self.alibi * {DISTANCE}"),
    ],
    "a learned bias": [
        owning("table = nn.Embedding(64, heads)"),
        before_the_mask(f"S = S + self.table({DISTANCE}).permute(2, 0, 1)"),
    ],
    "sinks": [
        owning("sinks = nn.Parameter(torch.zeros(heads, 1, 1))"),
        f"{SOFTMAX} => torch.cat([S, self.sinks.expand(*S.shape[:3], 1)], 3).softmax(3)[..., :-1]",
    ],
    "a gate": [
        owning("gate = nn.Linear(d_model, d_model)"),
        "reshape(query.shape)) => reshape(query.shape) * self.gate(query).sigmoid())",
    ],
    "a residual": [f"{OUTPUT} => query + {OUTPUT}"],
    "a block": [
        owning(
            "mlp = nn.Sequential(nn.LayerNorm(d_model), nn.Linear(d_model, d_model), nn.GELU())"
        ),
        f"return {OUTPUT} => x = query + {OUTPUT}; return x + self.mlp(x)",
    ],
    "parametrised weights": [
        f"{LAYERS} => (nn.utils.parametrizations.weight_norm(layer) for layer in {LAYERS})"
    ],
    "heads as wide as the model": [
        f"{LAYERS} => *(nn.Linear(d_model, heads * d_model) for _ in range(3)), "
        "nn.Linear(heads * d_model, d_model)",
        "d_model // heads => d_model",
        "reshape(query.shape) => flatten(2)",
    ],
}


def line_of(source, words):
    return source[: source.index(words)].count("\n") + 1


@pytest.mark.parametrize("extra", EXTRAS)
def test_work_around_the_core_is_accepted_unless_the_scale_is_spoilt(extra):
    judged = Judged(text(CROSS, *EXTRAS[extra]))
    assert judged.verdict == "AC", judged.message
    assert {"core", "heads", "batch", "mask", "dropout", "gradients"} <= judged.tested
    assert "not compared with a reference" in judged.untested["projections"]
    source = text(CROSS, *EXTRAS[extra], "math.sqrt(self.d_k) => math.sqrt(2 * self.d_k)")
    spoilt = Judged(source, checks=["core"])
    assert spoilt.verdict == "WA" and "are scaled by" in spoilt.message


def test_latent_attention_is_tested_with_its_cache_and_its_rotation():
    judged = Judged(text(LATENT))
    assert judged.verdict == "AC" and {"core", "causal", "rope", "cache"} <= judged.tested


@pytest.mark.parametrize(
    ("change", "case", "words"),
    [
        ("Q.shape[-1] ** => self.d_k **", "core", "S = S /"),
        (
            "self.h, -1).transpose(1, 2) => -1).view(len(M), self.h, M.shape[1], -1)",
            "core",
            "M.view",
        ),
        ("S.softmax(-1) => S.softmax(-2)", "core", "P = S"),
        ("(P @ V).transpose(1, 2) => (P @ V)", "core", "H = ("),
        ("heads(self.up_v( => heads(self.up_k(", "core", "V = self"),
        ("triu(start + 1) => triu(start + 2)", "seen_keys", None),
        ("first * sin + => -first * sin +", "rotation", None),
        ("to_place(x), start) => to_place(x), 0)", "cache", None),
        ("P = S.softmax(-1) => P = S.detach().softmax(-1)", "gradients", "P = S"),
    ],
)
def test_a_broken_property_is_named_with_its_line(change, case, words):
    source = text(LATENT, change)
    judged = Judged(source, checks=[case], causal=True)
    assert judged.failed == {f"form/{case}"}, judged.message
    assert judged.lines == [words and line_of(source, words)]


@pytest.mark.parametrize(("axis", "verdict"), [("by head", "AC"), ("whole", "WA")])
def test_a_rotary_part_is_joined_within_each_head(axis, verdict):
    plain, turned = "Q[..., : self.d_k]", "rotate(Q[..., self.d_k :], start)"
    joining = "join = lambda *parts: torch.cat(parts, -1)"
    if axis == "whole":
        whole = "torch.cat([M.transpose(1, 2).flatten(2) for M in parts], -1)"
        joining = f"join = lambda *parts: self.heads({whole})"
    shared = "place[:, None].expand(-1, self.h, -1, -1)"
    scores = f"{joining}\n        S = join({plain}, {turned}) @ join(K, {shared}).mT"
    source = text(LATENT, f"S = {plain} @ K.mT + {turned} @ place[:, None].mT => {scores}")
    judged = Judged(source, checks=["rotation"])
    assert judged.verdict == verdict
    assert verdict == "AC" or judged.lines == [line_of(source, joining)]


@pytest.mark.parametrize(("name", "verdict"), [("fc", "WA"), ("leftover", "AC")])
def test_an_idle_layer_is_a_forgotten_output_only_if_its_name_allows(name, verdict):
    changes = f"self.out = => self.{name} =", "self.out(H) => H"
    assert Judged(text(LATENT, *changes), checks=["core"]).verdict == verdict


def test_a_fused_kernels_result_may_be_viewed_without_a_copy():
    fused = "nn.functional.scaled_dot_product_attention(Q, K, V, None, 0.1 * self.training)"
    changes = "mask=None): => ):\n        mask = None", f"(P @ V) => {fused}", "reshape => view"
    judged = Judged(text(CROSS, *EXTRAS["a residual"], *changes))
    assert judged.verdict == "AC" and "core" in judged.tested, judged.message


ABSORBED = [
    "K = self.heads(self.up_k(latent)) => W = self.up_k.weight.view(self.h, self.d_k, -1)",
    "Q[..., : self.d_k] @ K.mT => (Q[..., : self.d_k] @ W) @ latent[:, None].mT",
]


def test_an_absorbed_weight_does_not_change_the_width():
    assert Judged(text(LATENT, *ABSORBED), checks=["core"]).verdict == "AC"
    from_rank = "Q.shape[-1] ** => (W.shape[-1] + place.shape[-1]) **"
    assert Judged(text(LATENT, *ABSORBED, from_rank), checks=["core"]).verdict == "WA"


def test_a_scale_may_be_folded_into_the_queries():
    changes = (
        "S = S / Q.shape[-1] ** 0.5 => pass",
        "to_q(x)) => to_q(x)); Q = Q / Q.shape[-1] ** 0.5",
    )
    assert Judged(text(LATENT, *changes), checks=["core"]).verdict == "AC"


def test_a_learned_scale_is_its_authors_choice():
    changes = (
        owning("tau = nn.Parameter(torch.ones(heads, 1, 1))"),
        "/ math.sqrt(self.d_k) => * self.tau",
    )
    judged = Judged(text(CROSS, *changes), checks=["core", "scale"])
    assert judged.verdict == "AC" and "learned" in judged.untested["scale"]


@pytest.mark.parametrize(
    ("extra", "change", "case"),
    [
        ("ALiBi", "S - self.alibi => S + self.alibi", "position_bias"),
        ("a residual", "S = S.masked_fill => S.masked_fill", "mask"),
        ("a residual", "wv(value) => wv(key)", "inputs"),
        ("a residual", f"self.drop({SOFTMAX}) => self.drop(S).softmax(-1)", "dropout_in_training"),
    ],
)
def test_its_features_are_tested_too(extra, change, case):
    assert Judged(text(CROSS, *EXTRAS[extra], change), checks=[case]).failed == {f"form/{case}"}


def test_a_cap_after_the_mask_lets_the_future_in():
    source = text(LATENT, "P = S => S = 50 * (S / 50).tanh()\n        P = S", ", self.norm => , _")
    source = source.replace("self.norm(self.down(x))", "self.down(x)")
    judged = Judged(source, checks=["seen_keys"])
    assert judged.verdict == "WA" and judged.lines == [line_of(source, "S = 50")]


@pytest.mark.parametrize(("sign", "verdict"), [("-", "AC"), ("+", "WA")])
def test_a_switch_for_alibi_is_turned_on(sign, verdict):
    changes = "dropout=0.1 => dropout=0.1, alibi=False", owning("alibi = alibi")
    source = text(CROSS, *changes, before_the_mask(f"S = S {sign} self.alibi * 0.5 * {DISTANCE}"))
    assert Judged(source, checks=["switched_on"]).verdict == verdict


@pytest.mark.parametrize(("columns", "verdict"), [("", "RE"), ("[..., : K.shape[2]]", "AC")])
def test_a_switch_for_sinks_is_turned_on(columns, verdict):
    changes = [
        "dropout=0.1 => dropout=0.1, use_sinks=False",
        owning("sinks = nn.Parameter(torch.zeros(1)) if use_sinks else None"),
        f"{SOFTMAX} => {SOFTMAX}{columns}",
        "        P = =>         if self.sinks is not None:\n"
        "            S = torch.cat([S, self.sinks.expand(*S.shape[:3], 1)], 3)\n        P =",
    ]
    assert Judged(text(CROSS, *changes), checks=["switched_on"]).verdict == verdict


def test_sinks_that_are_the_first_tokens_may_change_nothing():
    source = text(CROSS, "dropout=0.1 => dropout=0.1, use_sinks=False")
    assert Judged(source, checks=["switched_on"]).verdict == "AC"


def test_a_slip_in_plain_attention_is_still_held_against_the_reference():
    judged = Judged(text(CROSS, f"{SOFTMAX} => S.sigmoid()"))
    assert judged.verdict == "WA" and "own weights" not in judged.summary


def test_any_choice_of_cases_gives_it_its_checks_and_stress_says_that_it_has_no_answers():
    file = write("attempt.py", text(LATENT, "Q.shape[-1] ** => self.d_k **"))
    report = check(file, group="sample")
    assert report.verdict == "WA" and report.diagnosis[0].file == "attempt.py"
    assert "own weights" in run("stress", file).stderr


def test_the_starter_is_unfinished_and_its_command_accepts_the_example():
    flags = run("new", "mine.py", "--task", "latent").stdout.split("mine.py")[-1].split()
    assert "computes nothing yet" in run("mine.py", *flags, "--group", "sample").stdout
    assert run(ROOT / "examples" / "latent.py", *flags).returncode == 0


def test_a_case_that_it_does_not_have_is_a_faulty_call():
    with pytest.raises(UsageError, match="no case of this submission"):
        check(write("attempt.py", text(LATENT)), case="form/wings")


def test_queries_that_are_never_made_leave_the_scale_untested():
    changes = (
        owning("to_latent = nn.ModuleList(nn.Linear(d_model, d_model) for _ in range(heads))"),
        "B = query.size(0) => return torch.cat([self.head(W, query) for W in self.to_latent], 2)",
        "    def forward(self, query, key, value, => "
        "    def head(self, W, x):\n"
        "        latent = self.down(x)\n"
        "        return self.up((W(x) @ latent.mT / self.d_k**0.5).softmax(-1) @ latent)\n"
        "    def forward(self, query,",
        f"self.wq, self.wk, self.wv, self.wo = {LAYERS} => "
        "self.down, self.up = nn.Linear(d_model, d_model), nn.Linear(d_model, self.d_k)",
    )
    judged = Judged(text(CROSS, *changes), checks=["core", "scale"])
    assert judged.verdict == "AC" and "scale" in judged.untested, judged.message


SIGNED = ".abs() => "


@pytest.mark.parametrize(
    ("changes", "is_limited"),
    [
        ([], False),
        ([SIGNED, "mask=None => mask"], True),
        ([SIGNED, "B = query => assert mask is not None; B = query"], True),
        ([SIGNED, "class Multi => class DecoderMulti"], True),
        ([f"{DISTANCE} => -torch.arange(S.shape[3])"], True),
    ],
    ids=["absolute", "a required mask", "an asserted mask", "a decoder", "by the key alone"],
)
def test_a_bias_for_earlier_keys_is_a_limit_where_the_future_is_to_be_hidden(changes, is_limited):
    source = text(CROSS, *EXTRAS["ALiBi"], *changes)
    judged = Judged(source, checks=["position_bias", "future_bias"])
    assert (judged.verdict, "future_bias" in judged.limits) == ("AC", is_limited)


def test_a_bias_is_not_blamed_for_keys_that_are_wrongly_hidden():
    hides_the_past = before_the_mask("S = S.masked_fill(torch.ones_like(S).tril(-1) > 0, -1e9)")
    source = text(CROSS, *EXTRAS["ALiBi"], hides_the_past)
    assert Judged(source, checks=["seen_keys", "position_bias"]).failed == {"form/seen_keys"}


def test_a_signed_distance_is_named_where_the_mask_may_be_left_out():
    apart = "d = torch.arange(S.shape[2])[:, None] - torch.arange(S.shape[3])"
    changes = f"S = S - self.alibi * {DISTANCE} => {apart}\n        S = S - self.alibi * d"
    source = text(CROSS, *EXTRAS["ALiBi"], changes)
    judged = Judged(source, checks=["position_bias"])
    assert judged.verdict == "WA" and source.split("\n")[judged.lines[0] - 1].strip() == apart


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
@pytest.mark.parametrize("extra", [[], EXTRAS["a residual"]], ids=["plain", "on its own weights"])
def test_a_kernel_that_is_chosen_for_a_gpu_is_no_fault(kernel, extra):
    source = text(CROSS, *extra, "(P @ V) => H")
    steps = source[source.index("        S = Q") : source.index("        return")]
    fused = f"""        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.{kernel}):
            rate = self.drop.p if self.training else 0.0
            H = nn.functional.scaled_dot_product_attention(Q, K, V, mask, rate)
"""
    judged = Judged(source.replace(steps, fused))
    assert judged.verdict == "AC" and {"mask", "dropout"} <= judged.tested, judged.message


A_CAUSAL_FLAG = [
    "mask=None => causal=True",
    "mask is not None => causal",
    "mask == 0 => torch.ones_like(S).triu(1) > 0",
]


@pytest.mark.parametrize(("ending", "verdict"), [(".abs()", "AC"), ("", "WA")])
def test_with_no_mask_to_hide_them_it_must_suit_later_keys(ending, verdict):
    source = text(CROSS, *EXTRAS["ALiBi"], f".abs() => {ending}", *A_CAUSAL_FLAG)
    judged = Judged(source, checks=["position_bias"])
    assert judged.verdict == verdict and ("later keys" in judged.message) == (verdict == "WA")


def test_a_broken_core_with_a_mask_is_still_reported():
    source = text(CROSS, *EXTRAS["a gate"], "dim=-1 => dim=1", "mask => padding_mask")
    assert Judged(source).failed == {"form/core"}


@pytest.mark.parametrize("extra", [[], EXTRAS["a residual"]], ids=["plain", "on its own weights"])
def test_a_parameter_that_is_named_as_a_switch_is_given_no_mask(extra):
    changes = (
        "mask=None => masked",
        "mask is not None => masked",
        "mask == 0 => torch.ones(S.shape[2:]).triu(1) == 1",
    )
    judged = Judged(text(CROSS, *extra, *changes))
    assert judged.verdict == "AC" and "causal" in judged.tested, judged.message


def test_a_layer_that_mixes_tokens_before_its_core_is_not_judged():
    source = text(
        LATENT,
        "x, past=None): => x):\n        x, past = x.cumsum(1), None",
    )
    assert Judged(source).verdict == "CE"


@pytest.mark.parametrize(("sign", "verdict"), [("", "AC"), ("-", "WA")])
def test_tables_in_half_precision_are_no_fault(sign, verdict):
    rounded = f"first * sin + => {sign}first * sin.bfloat16() +"
    assert Judged(text(LATENT, rounded), checks=["rotation"]).verdict == verdict


@pytest.mark.parametrize("name", ["rope_dim", "d_rope"])
def test_a_default_rotary_width_may_be_wider_than_the_judges_head(name):
    replacing = [
        "rope_dim): => rope_dim=64):",
        "d_model // n_heads => d_model // n_heads; self.kept = -rope_dim",
        "] @ K.mT => ][..., : self.kept] @ K[..., : self.kept].mT",
        "Q.shape[-1] ** 0.5 => self.d_k ** 0.5",
    ]
    source = text(LATENT, *replacing)
    assert Judged(source.replace("rope_dim", name), checks=["core"]).verdict == "AC"


@pytest.mark.parametrize("title", ["RopelessAttention", "NoRopeAttention", "AttentionWithoutRoPE"])
def test_a_name_that_denies_a_rotation_promises_none(title):
    source = re.sub(r"class \w+", f"class {title}", text(CROSS, *EXTRAS["a gate"]))
    assert Judged(source, checks=["rotation"]).verdict == "AC"


def test_a_call_that_it_turns_down_is_not_taken_for_unwritten_code():
    refusal = (
        f"if self.d_k > 999: return {OUTPUT}\n        raise NotImplementedError('needs a cache')"
    )
    report = check(write("attempt.py", text(CROSS, f"return {OUTPUT} => {refusal}")))
    assert not report.judged and "needs a cache" in str(report)


def test_a_layer_that_refuses_the_judges_scores_is_declined():
    picky = before_the_mask("assert S.shape[-1] == 1 or S.abs().sum() > 0")
    path = write("attempt.py", text(CROSS, *EXTRAS["a norm on Q and K"], picky))
    assert "not judged" in run(path).stdout.lower()


def test_queries_from_the_keys_layer_name_their_own_line():
    lines = "q = self.wk(query)\n        k = self.wk(key)\n        B = query"
    changes = f"B = query => {lines}", "self.wq(query), self.wk(key) => q, k"
    source = text(CROSS, *EXTRAS["a norm on Q and K"], *changes)
    [line] = Judged(source).lines
    assert "q = self.wk" in source.split("\n")[line - 1]


@pytest.mark.parametrize(("parts", "layer"), [("Q, Q, V", "wk"), ("Q, K, K", "wv")])
def test_a_layers_result_that_is_thrown_away_is_a_fault(parts, layer):
    source = text(CROSS, *EXTRAS["a gate"], f"S = Q => Q, K, V = {parts}; S = Q")
    judged = Judged(source, checks=["core"])
    assert judged.verdict == "WA" and f"the result of {layer} is never used" in judged.message


def test_a_wrong_move_of_the_axes_is_blamed_and_not_the_reshape_after_it():
    merge = "H = (P @ V).transpose(1, 2) => H = (P @ V).transpose(1, 3)\n        H = H"
    source = text(LATENT, merge)
    assert Judged(source, checks=["core"]).lines == [line_of(source, "H = (P")]


def test_an_idle_layers_name_tells_which_use_of_its_twin_is_wrong():
    source = text(LATENT, "heads(self.up_k( => heads(self.up_v(")
    assert Judged(source, checks=["core"]).lines == [line_of(source, "K = self")]


def test_separate_inputs_must_take_more_keys():
    same_length = "        S = Q =>         K = K.reshape(Q.shape)\n        S = Q"
    assert "form/more_keys" in Judged(text(CROSS, *EXTRAS["a gate"], same_length)).failed


def test_sequences_that_mix_are_not_called_state():
    mixing = "(P @ V).transpose(1, 2) => (P @ V).transpose(0, 2)"
    failed = Judged(text(CROSS, *EXTRAS["a gate"], mixing)).failed
    assert "form/batch_last" in failed and "form/second_call" not in failed


def test_fixed_vectors_for_the_distances_are_no_bias_and_no_rotation():
    vectors = f"sinusoids = ({DISTANCE}[:, :, None] * torch.arange(self.d_k)).sin()"
    term = before_the_mask(f'{vectors}; S = S + torch.einsum("bhik,ijk->bhij", Q, sinusoids)')
    judged = Judged(text(CROSS, *EXTRAS["a gate"], term))
    assert judged.verdict == "AC" and "rope" not in judged.tested, judged.message


def test_weights_that_also_weigh_distances_leave_the_mask_untested():
    changes = (
        owning("far = nn.Embedding(64, self.d_k)"),
        f'(P @ V) => (P @ V + torch.einsum("bhij,ijk->bhik", P, self.far({DISTANCE})))',
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and "mask" in judged.untested, judged.message


@pytest.mark.parametrize("default", ["=None", ""])
def test_a_bias_with_no_matrix_is_one_on_the_scores(default):
    adding = before_the_mask("S = S if attn_bias is None else S + attn_bias")
    source = text(CROSS, *EXTRAS["a gate"], f"mask=None => attn_bias{default}, mask=None", adding)
    judged = Judged(source)
    assert judged.verdict == "AC" and "attn_bias" in judged.untested, judged.message


def test_a_cache_may_come_back_in_a_dict():
    source = text(
        LATENT,
        'self.out(H), (latent, place) => {"output": self.out(H), "cache": [latent, place, None]}',
    )
    assert Judged(source).verdict == "AC"


def test_a_recorded_call_does_not_keep_its_layer_alive():
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(2, 2), torch.ones(1, 2)
    weight, recording = weakref.ref(layer.weight), Recording({}, keeps_all=False)
    with torch.no_grad(), recording.of({"x": x}, {"weight": layer.weight}):
        layer(x)
    gc.disable()
    try:
        del layer, recording
        assert weight() is None
    finally:
        gc.enable()


def test_a_learned_bias_for_each_pair_of_places_does_not_spoil_a_rotation():
    changes = (
        "self.out = => self.places = nn.Parameter(torch.zeros(64, 64)); self.out =",
        "P = S.softmax => P = (S + self.places[start : start + T, : start + T]).softmax",
    )
    judged = Judged(text(LATENT, *changes), checks=["rotation"])
    assert judged.verdict == "AC" and "rope" in judged.tested, judged.message


TURNED_BACK = """import torch
from torch import nn


def rotate(M, sign=1):
    T, width = M.shape[-2:]
    angles = torch.arange(T)[:, None] * 1e4 ** (-torch.arange(0, width, 2) / width)
    cos, sin, (first, second) = angles.cos(), sign * angles.sin(), M.chunk(2, -1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class RotaryAttention(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.h = n_heads
        self.to_q, self.out = nn.Linear(d_model, d_model), nn.Linear(d_model, d_model)
        self.shared = nn.Linear(d_model, d_model // n_heads)
        self.norm = nn.RMSNorm(d_model // n_heads)

    def forward(self, x):
        Q = rotate(self.to_q(x).unflatten(-1, (self.h, -1)).transpose(1, 2))
        K = rotate(self.norm(self.shared(x))[:, None])
        H = (Q @ K.mT / Q.shape[-1] ** 0.5).softmax(-1) @ K
        return self.out({result}.transpose(1, 2).flatten(2))
"""


@pytest.mark.parametrize(
    ("result", "verdict"), [("rotate(H, -1)", "AC"), ("rotate(H)", "WA"), ("H", "WA")]
)
def test_values_may_turn_if_the_result_is_turned_back(result, verdict):
    assert Judged(TURNED_BACK.format(result=result)).verdict == verdict


def test_attention_over_the_heads_is_a_fault_though_it_names_a_window():
    changes = "self.drop = => self.window_size = None; self.drop =", "d_k).transpose(1, 2) => d_k)"
    judged = Judged(text(CROSS, *EXTRAS["a norm on Q and K"], *changes))
    assert judged.verdict == "WA" and "should hold each one once" in judged.message


@pytest.mark.parametrize(("scale", "verdict"), [(None, "AC"), (1.0, "WA")])
def test_flex_attention_has_a_core(scale, verdict):
    source = text(
        CROSS,
        "import nn => import nn\nfrom torch.nn.attention.flex_attention import flex_attention",
        "        S = Q @ K.transpose(2, 3) / math.sqrt(self.d_k) =>         mask = None",
        ", dropout=0.1 => ",
        ", mask=None => ",
        "nn.Dropout(dropout) => nn.RMSNorm(self.d_k)",
        f"P = self.drop({SOFTMAX}) => H = flex_attention(self.drop(Q), K, V, scale={scale})",
        "(P @ V) => H",
    )
    assert check(write("attempt.py", source)).verdict == verdict


@pytest.mark.parametrize(
    ("count", "verdict"), [("heads", "AC"), ("2 ** int(math.log2(heads))", "RE")]
)
def test_a_bias_must_suit_a_number_of_heads_that_is_no_power_of_two(count, verdict):
    source = text(CROSS, *EXTRAS["ALiBi"], f"1.0, heads + 1 => 1.0, {count} + 1")
    assert check(write("attempt.py", source)).verdict == verdict


def test_a_scale_for_each_part_of_a_query_is_its_authors_choice():
    changes = "K.mT + => K.mT / self.d_k**0.5 +", "place[:, None].mT => place[:, None].mT / r**0.5"
    source = text(
        LATENT, *changes, "S = S / Q.shape[-1] ** 0.5 => pass", "  Q = =>   r = place.size(-1); Q ="
    )
    judged = Judged(source, checks=["core", "scale"])
    assert judged.verdict == "AC" and "its own width" in judged.untested["scale"]


@pytest.mark.parametrize(("name", "verdict"), [("position_bias", "AC"), ("extra", "WA")])
def test_scores_may_go_unscaled_beside_a_position_bias_that_it_is_given(name, verdict):
    adding = before_the_mask(f"S = S if {name} is None else S + {name}")
    changes = f"mask=None => mask=None, {name}=None", " / math.sqrt(self.d_k) => ", adding
    assert Judged(text(CROSS, *EXTRAS["a gate"], *changes), checks=["core"]).verdict == verdict


def test_dropout_outside_training_is_named_though_it_hides_the_core():
    source = text(LATENT, "P = S.softmax(-1) => P = nn.functional.dropout(S.softmax(-1), 0.2)")
    report = check(write("attempt.py", source))
    assert (report.verdict, report.diagnosis[0].line) == ("WA", line_of(source, "P = "))
    assert "self.training" in run("attempt.py").stdout


@pytest.mark.parametrize(("moved", "verdict"), [("", "AC"), (".roll(-1, 2)", "WA")])
def test_a_hidden_token_may_not_reach_the_scores_of_others(moved, verdict):
    relative = before_the_mask(f"S = S + (Q @ self.table.weight[: S.shape[3]].T){moved}")
    source = text(CROSS, owning("table = nn.Embedding(64, self.d_k)"), relative)
    assert Judged(source, checks=["core", "hidden_token"]).verdict == verdict


ROTATED = [
    "class  => def rotate(x):\n"
    "    angles = torch.arange(x.size(2))[:, None] * 0.9 ** torch.arange(x.size(3) // 2)\n"
    "    even, odd = x[..., 0::2], x[..., 1::2]\n"
    "    first = even * angles.cos() - odd * angles.sin()\n"
    "    return torch.cat([first, x[..., 0::2] * angles.sin() + odd * angles.cos()], -1)\n"
    "\n\nclass ",
    "S = Q @ K => S = rotate(nn.functional.rms_norm(Q, [self.d_k])) @ rotate(K)",
]


def test_a_rotation_may_not_lose_half_of_a_query():
    assert Judged(text(CROSS, *ROTATED), checks=["core"]).verdict == "AC"
    report = check(write("attempt.py", source := text(CROSS, *ROTATED, "1::2 => 0::2")))
    assert (report.verdict, report.diagnosis[0].line) == ("WA", line_of(source, "even, odd"))
    assert Judged(text(CROSS, *ROTATED, "1::2 => -1::2"), checks=["core"]).verdict == "WA"


def test_too_many_heads_are_not_blamed_on_the_scale():
    thirds = "(M.unflatten(3, (3, -1)).movedim(3, 2).flatten(1, 2) for M in (Q, K, V))"
    source = text(CROSS, f"S = Q @ K => Q, K, V = {thirds}; S = Q @ K", *EXTRAS["a soft cap"])
    assert "heads of width" in str(Judged(source, checks=["core"]).message)


def test_many_settings_with_unknown_names_are_guessed_and_listed():
    names = [f"yarn_{word}" for word in ("factor", "fast", "slow", "mscale", "ramp", "target")]
    source = text(
        CROSS,
        *EXTRAS["a norm on Q and K"],
        "heads, d_model, dropout=0.1): => cfg):\n"
        "        heads, d_model, dropout = cfg.n_heads, cfg.d_model, cfg.dropout",
        owning("yarn = " + ", ".join(f"cfg.{name}" for name in names)),
    )
    judged = Judged(source)
    assert judged.verdict == "AC" and {*names} <= judged.untested.keys()


@pytest.mark.parametrize(("ending", "verdict"), [(".detach() * 2", "AC"), (" * 2", "WA")])
def test_a_table_made_of_weights_in_the_constructor_never_trains(ending, verdict):
    made = owning(f"table = nn.Embedding(64, 64); self.bias = self.table.weight{ending}")
    source = text(CROSS, made, before_the_mask("S = S + self.bias[: S.size(2), : S.size(3)]"))
    judged = Judged(source, checks=["gradients"])
    assert judged.verdict == verdict, judged.message
    assert judged.lines == [line_of(source, "self.bias =")] * (verdict == "WA")


def test_settings_may_lie_two_sections_deep():
    read = "config):\n        heads = config['model']['attention']['n_heads']\n"
    read += "        d_model, dropout = config['model']['attention']['d_model'], 0"
    judged = Judged(text(CROSS, f"heads, d_model, dropout=0.1): => {read}"))
    assert judged.verdict == "AC" and "heads" in judged.tested


def test_a_base_class_next_door_tells_its_settings():
    read = "config):\n        heads, d_model, dropout = config.n_heads, config.d_model, 0"
    settled = f"heads, d_model, dropout=0.1): => {read}"
    write("base.py", text(CROSS, settled, ".transpose(1, 2).reshape => .reshape"))
    child = "from base import MultiHeadAttention as Base\n\n\nclass Attention(Base):\n    pass\n"
    report = check(write("attempt.py", child), entry="Attention")
    assert report.verdict == "WA" and "heads" in {feature.name for feature in report.features}


def test_a_frozen_copy_of_a_layer_that_it_does_not_keep_is_no_fault():
    made = owning("register_buffer('bias', nn.Embedding(64, 64).weight.clone())")
    source = text(CROSS, made, before_the_mask("S = S + self.bias[: S.size(2), : S.size(3)]"))
    assert Judged(source, checks=["gradients"]).verdict == "AC"


def test_an_idle_method_for_alibi_does_not_rule_another_bias():
    curved = before_the_mask(f"S = S - self.decay * {DISTANCE}.log1p()")
    idle = "def forward => def alibi(self):\n        pass\n\n    def forward"
    judged = Judged(text(CROSS, *EXTRAS["a norm on Q and K"], owning("decay = 1"), curved, idle))
    assert judged.verdict == "AC" and "position_bias" in judged.untested


@pytest.mark.parametrize(("ending", "verdict"), [("self.wo(", "AC"), ("(", "WA")])
def test_an_idle_output_layer_is_no_fault_beside_one_that_is_used(ending, verdict):
    spare = owning("output = nn.Linear(d_model, d_model)")
    changes = *EXTRAS["a soft cap"], spare, f"return self.wo( => return {ending}"
    assert Judged(text(CROSS, *changes), checks=["core"]).verdict == verdict


@pytest.mark.parametrize(("scale", "verdict"), [("", "AC"), (" / self.d_k", "WA")])
def test_t5s_missing_scale_needs_no_other_extra(scale, verdict):
    adding = before_the_mask("S = S if position_bias is None else S + position_bias")
    changes = "mask=None => mask=None, position_bias=None", f" / math.sqrt(self.d_k) => {scale}"
    judged = Judged(text(CROSS, *changes, adding))
    assert judged.verdict == verdict and ("scale" in judged.untested) == (verdict == "AC")


@pytest.mark.parametrize(("widths", "verdict"), [(1, "AC"), (3, "AC"), (5, "WA")])
def test_a_scale_may_count_the_products_with_positions(widths, verdict):
    terms = "(Q[:, :, :, None] * R).sum(-1) + (K[:, :, None] * R).sum(-1)"
    changes = (
        owning("table = nn.Embedding(64, self.d_k)"),
        " / math.sqrt(self.d_k) => ",
        before_the_mask(f"R = self.table({DISTANCE})"),
        before_the_mask(f"S = (S + {terms}) / math.sqrt({widths} * self.d_k)"),
    )
    assert Judged(text(CROSS, *changes), checks=["core", "scale"]).verdict == verdict
