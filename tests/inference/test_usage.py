"""Where a name says nothing, what the code does with a parameter suggests its value."""

import re

import pytest

from forms import ARRAYS, CROSS, Judged, text
from support import run, write

pytestmark = pytest.mark.torch
UNSCALED = " / math.sqrt(self.d_k) => "
NORMED = "S = Q @ K => S = nn.functional.rms_norm(Q, [self.d_k]) @ K"
KIND = "class Multi => import enum\nclass Kind(enum.Enum):\n    OLD, NEW = 1, 2\n\nclass Multi"


def in_the_call(parameter, code):
    return f"mask=None): => {parameter}, mask=None):", f"        P = =>         {code}\n        P ="


def in_the_constructor(parameter, code):
    return [f"dropout=0.1): => {parameter}, dropout=0.1):", f"self.drop = => {code}; self.drop ="]


def sized_by(sizes):
    return f"self.heads, self.d_k = => heads, d_model = {sizes}; self.heads, self.d_k ="


RIGHT = {
    "a list for the scores": in_the_call("maps", "maps.append(S)"),
    "a bias": in_the_call("alibi", "S = S + alibi[:, :, : S.shape[2], : S.shape[2]]"),
    "a scale": [*in_the_call("scale", "S = S * scale"), " / math.sqrt(self.d_k) => "],
    "a temperature": [
        *in_the_constructor("temperature", "self.temperature = temperature"),
        "math.sqrt(self.d_k) => self.temperature",
    ],
    "a temperature beside the scale": in_the_call("temperature", "S = S / temperature"),
    "an enumeration": [KIND, *in_the_constructor("backend: Kind", "assert backend is Kind.NEW")],
    "a word": in_the_constructor("mode", "assert mode in ('full', 'dense')"),
    "a switch": in_the_constructor("fancy: bool", "assert fancy is False"),
    "keywords": [
        "heads, d_model, dropout=0.1): => **kw):",
        sized_by("kw['n_head'], kw['n_embd']"),
        "nn.Dropout(dropout) => nn.Dropout(kw.get('dropout', 0.1))",
    ],
    "a section": [
        "heads, d_model, dropout=0.1): => config):",
        sized_by("sizes(config.latent_config)"),
        "nn.Dropout(dropout) => nn.Identity()",
        "class Multi => def sizes(part):\n    return part.n_head, part.n_embd\n\nclass Multi",
    ],
    "dropout behind a switch": [
        "mask=None): => mask=None, dropout=False):",
        "self.drop(torch.softmax(S, dim=-1)) => S.softmax(-1); P = self.drop(P) if dropout else P",
    ],
}


@pytest.mark.parametrize("changes", RIGHT.values(), ids=RIGHT)
def test_right_code_is_accepted(changes):
    assert Judged(text(CROSS, *changes)).verdict == "AC"


@pytest.mark.parametrize("kind", ["keywords", "a section"])
def test_a_missing_scale_is_found_where_nothing_was_guessed(kind):
    assert Judged(text(CROSS, *RIGHT[kind], UNSCALED)).verdict == "WA"


def test_a_bias_that_the_caller_makes_is_listed_as_untested():
    assert "alibi" in Judged(text(CROSS, *RIGHT["a bias"])).untested


def test_a_branch_that_no_guess_takes_is_no_fault():
    changes = in_the_call("strategy", "if strategy is math: unset = 1\n        S = S * unset")
    assert "CE: not judged" in run(write("attempt.py", text(CROSS, *changes))).stdout


@pytest.mark.parametrize(
    "change",
    [
        "self.drop = => self.norm = nn.functional.rms_norm(d_model); self.drop =",
        "if mask is not None => if self.sees_all and mask is not None",
    ],
)
def test_a_crash_that_no_size_causes_is_a_fault(change):
    ranked = "dropout=0.1): => kv_lora_rank, dropout=0.1):"
    assert Judged(text(CROSS, NORMED, ranked, change)).verdict == "RE"


def test_scores_that_are_used_in_place_of_their_softmax_name_the_product():
    hides = "if mask is => S = S.masked_fill(S < 0, -torch.inf)\n        if mask is"
    ranked = "self.drop = => self.norm = nn.RMSNorm(self.d_k); self.drop ="
    source = text(CROSS, ranked, "S = Q @ => S = self.norm(Q) @", hides, "(P @ V) => (S @ V)")
    judged = Judged(source)
    assert judged.verdict == "WA" and "(S @ V)" in source.split("\n")[judged.lines[0] - 1]


def test_a_core_in_which_tokens_never_meet_is_wrong():
    ranked = "self.drop = => self.norm = nn.RMSNorm(self.d_k); self.drop ="
    apart = "(P @ V) => torch.einsum('bhqk,bhvd->bhvd', P, V)"
    judged = Judged(text(CROSS, ranked, "S = Q @ => S = self.norm(Q) @", apart))
    assert judged.verdict == "WA" and "any other token" in judged.message


def test_a_module_in_a_folder_above_is_found(tmp_path):
    (tmp_path / "src" / "model").mkdir(parents=True)
    write("src/common_maths.py", "from math import sqrt\n")
    changes = "import math => from common_maths import sqrt", "math.sqrt => sqrt"
    path = write("src/model/attention.py", text(CROSS, *changes))
    assert "AC: accepted" in run(path, "--group", "sample").stdout


def test_a_setting_for_biases_is_a_switch():
    changes = [
        "heads, d_model, dropout=0.1): => config, dropout=0.1):",
        sized_by("config.n_head, config.n_embd"),
        "(d_model, d_model) => (d_model, d_model, bias=config.attn_bias)",
    ]
    assert "biases" in Judged(text(CROSS, *changes)).tested


def test_the_output_may_come_in_a_plain_object():
    record = "class Result:\n    def __init__(self, out):\n        self.out = out\n\nclass Multi"
    changes = f"class Multi => {record}", "return self.wo( => return Result(self.wo("
    assert Judged(text(CROSS, *changes, "query.shape)) => query.shape)))")).verdict == "AC"


def test_a_neighbour_does_not_hide_the_package_of_its_name(tmp_path):
    (tmp_path / "net" / "model").mkdir(parents=True)
    write("net/__init__.py", "")
    write("net/model/net.py", "")
    write("net/model/maths.py", "from math import sqrt\n")
    changes = "import math => from net.model.maths import sqrt", "math.sqrt => sqrt"
    path = write("net/model/attention.py", text(CROSS, *changes))
    assert "AC: accepted" in run(path, "--group", "sample").stdout


def test_a_guessed_size_may_be_the_greatest_length():
    table = in_the_constructor("horizon", "self.zeros = torch.zeros(horizon, horizon)")
    used = "        P = =>         S = S + self.zeros[: S.shape[2], : S.shape[3]]\n        P ="
    assert Judged(text(CROSS, *table, used)).verdict == "AC"


def test_settings_may_have_any_name():
    changes = "heads, d_model, dropout => spec, dropout", sized_by("spec.n_heads, spec.dim")
    assert Judged(text(CROSS, *changes)).verdict == "AC"
    assert Judged(text(CROSS, *changes, UNSCALED)).verdict == "WA"


def test_a_switch_for_the_scale_is_turned_on():
    changes = (
        "dropout=0.1 => dropout=0.1, scale=False",
        "self.drop = => self.scale = scale; self.drop =",
        "/ math.sqrt(self.d_k) => / (math.sqrt(self.d_k) if self.scale else 1)",
    )
    assert Judged(text(CROSS, *changes)).verdict == "AC"


@pytest.mark.parametrize(("test", "verdict"), [("own != other", "CE"), ("d_model % heads", "RE")])
def test_a_constructor_may_insist_on_a_choice(test, verdict):
    asserting = f"dropout=0.1): => dropout=0.1, own=False, other=False):\n        assert {test}"
    assert Judged(text(CROSS, asserting)).verdict == verdict


def test_separate_inputs_may_come_with_a_cache_and_a_mask():
    joined = "K, V = torch.cat([past[0], K], 2), torch.cat([past[1], V], 2)"
    changes = (
        "mask=None => past=None, mask=None",
        f"        S = Q =>         if past is not None: {joined}\n        S = Q",
        "(query.shape)) => (query.shape)), (K, V)",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and {"cross", "cache", "mask"} <= judged.tested


def test_a_setting_with_no_default_is_guessed_and_listed():
    changes = (
        "heads, d_model, dropout=0.1 => config",
        "self.heads, self.d_k = => heads, d_model = config.n_head, config.n_embd; self.heads, "
        "self.d_k =",
        "nn.Dropout(dropout) => nn.Dropout(0.0); self.far = nn.Embedding(config.bins, heads)",
        "P = self => S = S + self.far.weight[0, :, None, None]; P = self",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and "bins" in judged.untested, judged.message


def test_a_block_mask_is_no_array():
    judged = Judged(text(CROSS, "mask=None): => block_mask):\n        mask = None"))
    assert judged.verdict == "AC" and "block_mask" in judged.untested


@pytest.mark.parametrize(("width", "is_limited"), [("-1", False), ("query.size(2)", True)])
def test_heads_that_must_fill_the_width_are_a_limit(width, is_limited):
    changes = (
        "dropout=0.1 => head_dim, dropout=0.1",
        "d_model // heads => head_dim",
        ", self.wo = (nn.Linear(d_model, d_model) for _ in range(4)) => "
        " = (nn.Linear(d_model, heads * head_dim) for _ in range(3))",
        "self.drop = => self.wo = nn.Linear(heads * head_dim, d_model); self.drop =",
        f"query.shape => B, query.size(1), {width}",
    )
    judged = Judged(text(CROSS, *changes), checks=["head_width"])
    assert (judged.verdict, "head_width" in judged.limits) == ("AC", is_limited)


TURN = """def rotary(x, positions):
    angles = positions[:, None, :, None] * 100.0 ** -(torch.arange(0, x.size(3), 2) / x.size(3))
    pairs = torch.view_as_complex(x.unflatten(3, (-1, 2)).contiguous())
    return torch.view_as_real(pairs * torch.exp(1j * angles)).flatten(3)

class Multi"""
BY_POSITIONS = (
    f"class Multi => {TURN}",
    "query, key, value, mask=None): => x, mask=None, position_ids=None):\n"
    "        query = key = value = x",
    "S = Q @ K => S = rotary(Q, position_ids) @ rotary(K, position_ids)",
)


@pytest.mark.parametrize(
    "more", [[], ["if mask is not => assert mask is not None\n        if mask is not"]]
)
def test_positions_may_be_needed_though_they_have_a_default(more):
    judged = Judged(text(CROSS, *BY_POSITIONS, *more))
    assert judged.verdict == "AC" and {"rope", "mask"} <= judged.tested
    assert "default_positions" in judged.limits


def test_a_slip_in_the_branch_for_no_positions_is_not_passed_over():
    slip = "B = q => if position_ids is None: position_ids = torch.arrange(9)\n        B = q"
    assert Judged(text(CROSS, *BY_POSITIONS, slip)).verdict == "RE"


def test_a_rotation_may_lie_behind_a_switch_of_unknown_meaning():
    changes = (
        f"class Multi => def rope_positions():\n    return torch.arange(512)[None]\n\n{TURN}",
        "dropout=0.1): => dropout=0.1, for_text=False):",
        "self.drop = => self.for_text, self.at = for_text, rope_positions(); self.drop =",
        "        S = Q =>         if self.for_text: Q, K = (rotary(M, self.at[:, : M.size(2)]) "
        "for M in (Q, K))\n        S = Q",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and "for_text" in judged.untested


def test_a_block_may_be_given_its_activation():
    changes = in_the_constructor("activation", "self.activation = activation")
    judged = Judged(text(CROSS, *changes, "return self.wo( => return self.activation(self.wo)("))
    assert judged.verdict == "AC" and "activation" in judged.untested


def test_a_call_of_its_own_layer_that_cannot_fit_is_a_fault():
    ranked = "dropout=0.1): => kv_lora_rank, dropout=0.1):"
    slip = "dim=-1)) => dim=-1), training=True)"
    assert Judged(text(CROSS, NORMED, ranked, slip)).verdict == "RE"


@pytest.mark.parametrize(("axis", "verdict"), [(2, "AC"), (3, "RE")])
def test_a_crash_on_the_dict_that_it_has_filled_is_a_fault(axis, verdict):
    joined = f"K, V = torch.cat([cache['k'], K], {axis}), torch.cat([cache['v'], V], 2)"
    changes = (
        "query, key, value, mask=None): => x, cache=None, mask=None):\n"
        "        query = key = value = x",
        f"        S = Q =>         if cache: {joined}\n"
        "        if cache is not None: cache.update(k=K, v=V)\n        S = Q",
    )
    assert Judged(text(CROSS, *changes)).verdict == verdict


def test_a_blocks_block_size_is_no_tile():
    changes = (
        "class MultiHeadAttention => class AttentionBlock",
        *in_the_constructor("block_size", "self.zeros = torch.zeros(block_size, block_size)"),
        "        P = =>         S = S + self.zeros[: S.shape[2], : S.shape[3]]\n        P =",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and "tiles" not in judged.tested


def test_a_switch_for_a_decoder_is_tried_as_a_causal_flag():
    future = "torch.ones(S.shape[2:]).triu(1) > 0"
    changes = in_the_call("is_decoder", f"if is_decoder: S = S.masked_fill({future}, -torch.inf)")
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == "AC" and "causal" in judged.tested


@pytest.mark.parametrize(("update", "verdict"), [("S = S - far", "AC"), ("S = S + S - far", "WA")])
def test_a_setting_that_adds_a_bias_is_turned_on(update, verdict):
    changes = (
        "class Multi => class Config:\n    use_alibi = False\n\nclass Multi",
        "heads, d_model, dropout=0.1): => config: Config, dropout=0.1):",
        sized_by("config.n_head, config.n_embd"),
        "self.drop = => self.use_alibi = config.use_alibi; self.drop =",
        "        P = =>         i, j = map(torch.arange, S.shape[2:]); far = abs(i[:, None] - j)\n"
        f"        if self.use_alibi: {update}\n        P =",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == verdict and not any(judged.lines)


def test_a_start_may_be_needed_though_its_default_is_none():
    changes = [
        "past_kv=None): => start_pos=None):\n        past_kv = None",
        "rotate(q, seen), rotate(k, seen) => rotate(q, start_pos), rotate(k, start_pos)",
    ]
    judged = Judged(text("module_decoder", *changes))
    assert judged.verdict == "AC" and "default_positions" in judged.limits


def test_a_heads_width_may_be_needed_though_its_default_is_none():
    changes = "dropout=0.1 => head_dim=None", "d_model // heads => head_dim", "(dropout) => (0)"
    assert Judged(text(CROSS, *changes)).verdict == "AC"
    assert Judged(text(CROSS, *changes, UNSCALED)).verdict == "WA"


def test_an_unknown_argument_that_may_be_none_is_given_that():
    changes = in_the_call("extra: torch.Tensor | None", "S = S if extra is None else 0 * S")
    judged = Judged(text(CROSS, NORMED, *changes))
    assert judged.verdict == "AC" and "extra" in judged.untested


def test_a_mask_may_be_needed_beside_positions_that_are():
    judged = Judged(text(CROSS, *BY_POSITIONS, "if mask is not None: => if True:"))
    assert judged.verdict == "AC" and {"rope", "mask"} <= judged.tested
    assert "position_ids, mask" in judged.limits["default_positions"]


@pytest.mark.parametrize(("slips", "verdict"), [([], "AC"), ([UNSCALED], "WA")])
def test_sizes_may_come_from_a_global_configuration(slips, verdict):
    changes = [
        "class Multi => class Config:\n    n_embd, n_head = 384, 6\nconfig = Config()\nclass Multi",
        "heads, d_model, dropout=0.1): => ):\n    "
        "    heads, d_model = config.n_head, config.n_embd",
        "(dropout) => (0.1)",
    ]
    judged = Judged(text(CROSS, *changes, *slips))
    assert judged.verdict == verdict and "globals config" in judged.summary


@pytest.mark.parametrize(("changes", "verdict"), [([], "AC"), ([UNSCALED], "CE")])
def test_a_required_argument_that_it_tests_for_none_gets_none(changes, verdict):
    """It is still a guess, since that argument may have been its scale."""
    extra = in_the_call("extra", "if extra is not None: S = S + self.gate(extra)")
    assert Judged(text(CROSS, NORMED, *extra, *changes)).verdict == verdict


def test_a_function_may_be_kept_under_another_name():
    given = in_the_constructor("rope_module", "self.turn = rope_module")
    assert Judged(text(CROSS, *given, "S = Q @ K => S = self.turn(Q) @ K")).verdict == "AC"


def test_a_call_of_an_imported_file_is_its_own_fault():
    assert Judged(text(CROSS, *in_the_constructor("vocabulary", "math(1)"))).verdict == "RE"


@pytest.mark.parametrize(("far", "verdict"), [("-back - 1", "AC"), ("-back - 3", "WA")])
def test_a_window_may_be_a_pair(far, verdict):
    given = "past_kv=None): => window_size, past_kv=None):\n        back = window_size[0]"
    hidden = f"        weights = =>         future |= torch.ones_like(future).tril(seen + {far})\n"
    judged = Judged(text("module_decoder", given, hidden + "        weights ="))
    assert judged.verdict == verdict and "window" in judged.details


@pytest.mark.parametrize(("gain", "verdict"), [(1.2, "AC"), (0.5, "WA")])
def test_both_norms_may_have_a_fixed_gain(gain, verdict):
    normed = f"Q, K = ({gain} * nn.functional.rms_norm(M, [self.d_k]) for M in (Q, K))"
    judged = Judged(text(CROSS, f"S = Q @ K => {normed}\n        S = Q @ K"))
    assert (judged.verdict, "scale" in judged.untested) == (verdict, gain > 1)


def test_an_optional_table_of_an_unknown_kind_is_left_untested():
    code = "if rope is not None: S = (Q * rope[0].cos() * rope[1]) @ K.mT"
    judged = Judged(text(CROSS, *in_the_call("rope=None", code)))
    assert judged.verdict == "AC" and "rope" in judged.untested


BY_EINSUM = """
import numpy as np


def attention(x, params, n_heads):
    width = x.shape[-1] // n_heads
    q = np.einsum("btd,dhe->bhte", x, params["W_q"].reshape(-1, n_heads, width))
    k = np.einsum("btd,dhe->bhte", x, params["W_k"].reshape(-1, n_heads, width))
    v = (x @ params["W_v"]).reshape(*x.shape[:2], n_heads, width)
    scores = q @ k.swapaxes(2, 3) / width**0.5
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    heads = np.einsum("bhts,bshe->bthe", powers / powers.sum(-1, keepdims=True), v)
    return heads.reshape(x.shape) @ params["W_o"]
"""


def test_four_letters_of_an_einsum_tell_of_a_batch_before_any_line_does():
    source = BY_EINSUM.replace("x.shape[-1] // n_heads", "x.shape[-1]")
    source = re.sub(r'params\["(\w+)"\]', r"\1", source).replace("params", "W_q, W_k, W_v, W_o")
    judged = Judged(source)
    assert judged.verdict == "RE" and "batched" in judged.summary


def test_a_matrix_that_is_never_asked_for_is_listed_as_untested():
    assert "W_V" not in Judged(BY_EINSUM).untested
    assert "W_V" in Judged(BY_EINSUM.replace('(x @ params["W_v"])', "x")).untested


@pytest.mark.parametrize(
    "hiding",
    ["S + (1 - mask.float()) * {least}", "S.float().masked_fill(mask == 0, {least}).to(Q.dtype)"],
)
def test_the_least_number_of_its_type_also_suits_float32(hiding):
    hiding = hiding.format(least="torch.finfo(Q.dtype).min")
    rounded = "S = Q @ => Q = Q.float().to(K.dtype); S = Q @"  # so that float32 is allowed
    judged = Judged(text(CROSS, f"S.masked_fill(mask == 0, -1e9) => {hiding}", rounded))
    assert judged.verdict == "AC" and "mask" in judged.tested, judged.message


@pytest.mark.parametrize("heads", ["lm_n_heads", "num_llm_heads", "decoder_heads"])
def test_a_setting_may_name_the_part_of_the_model(heads):
    read = f"cfg):\n        heads, d_model, dropout = cfg.{heads}, cfg.lm_hidden_dim, 0"
    assert "heads" in Judged(text(CROSS, f"heads, d_model, dropout=0.1): => {read}")).tested


def test_the_facts_of_a_type_are_of_their_usual_class():
    asks = "P = self => assert isinstance(torch.finfo(S.dtype), torch.finfo); P = self"
    assert Judged(text(CROSS, asks)).verdict == "AC"


def test_a_layer_may_fuse_its_weights_when_it_leaves_training():
    fusing = """def train(self, mode=True):
        self.kept = self.wq.weight.detach().clone()
        return super().train(mode)

    def forward"""
    query = "self.wq(query) if self.training else query @ self.kept.T + self.wq.bias"
    judged = Judged(text(CROSS, f"def forward => {fusing}", f"self.wq(query) => {query}"))
    assert judged.verdict == "AC" and "gradients" in judged.tested, judged.message


def test_a_count_of_steps_is_no_epsilon():
    changes = in_the_constructor("n_timesteps", "torch.ones(n_timesteps, n_timesteps)")
    assert Judged(text(CROSS, *changes)).verdict == "AC"


def test_a_constructor_that_stops_at_a_constant_of_the_judges_is_not_failed():
    judged = Judged(text(CROSS, *in_the_constructor("n_eps", "torch.ones(n_eps, n_eps)")))
    assert judged.verdict == "CE" and "n_eps" in judged.message


@pytest.mark.parametrize(("method", "verdict"), [("set_mode", "CE"), ("_set_mode", "RE")])
def test_an_attribute_may_be_for_its_caller_to_set(method, verdict):
    setting = (
        f"def forward => def {method}(self, mode):\n        self.mode = mode\n\n    def forward"
    )
    assert Judged(text(CROSS, setting, "P = self => self.mode; P = self")).verdict == verdict


@pytest.mark.parametrize(
    ("hidden", "verdict"),
    [
        ("torch.ones_like(S).triu(1)", "AC"),
        ("torch.ones_like(S).tril(-1)", "WA"),
        ("torch.ones(999, 999).triu(1)", "RE"),
    ],
)
def test_a_flag_that_switches_a_triangle_on_is_for_causal_attention(hidden, verdict):
    changes = (
        "mask=None => masked=False",
        "mask is not None => masked",
        f"mask == 0 => {hidden} > 0",
    )
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == verdict and "masked" not in judged.untested


def test_a_flag_for_another_pattern_is_unknown():
    changes = "mask=None => masked=False", "mask is not None => masked"
    hides = "mask == 0 => torch.eye(*S.shape[2:]) > 0"
    judged = Judged(text(CROSS, *changes, hides))
    assert judged.verdict == "AC" and "masked" in judged.untested


@pytest.mark.parametrize("extra", [[], [NORMED]], ids=["plain", "on its own weights"])
def test_an_unknown_parameter_that_it_ignores_is_not_taken_for_keys(extra):
    one_input = (
        "query, key, value, mask=None): => query, maps, mask=None):\n        key = value = query"
    )
    judged = Judged(text(CROSS, one_input, *extra))
    assert judged.verdict == "AC" and "maps" in judged.untested, judged.message


@pytest.mark.parametrize(("weights", "verdict"), [("self.attn_drop(P)", "AC"), ("P", "WA")])
def test_dropout_on_the_output_does_not_stand_in_for_that_on_the_weights(weights, verdict):
    changes = [
        "self.drop = => self.attn_drop = nn.Dropout(dropout)\n        self.drop =",
        "self.drop(torch.softmax(S, dim=-1)) => torch.softmax(S, dim=-1)",
        f"self.wo((P @ V) => self.drop(self.wo(({weights} @ V)",
        "query.shape)) => query.shape)))",
    ]
    judged = Judged(text(CROSS, *changes))
    assert judged.verdict == verdict and ("attn_drop" in judged.message) == (verdict == "WA")


OPTIONAL = """import math => import math
try:
    from absent import fast
except ImportError:
    fast = None"""


@pytest.mark.parametrize(
    "use",
    [
        "self.drop = => assert fast, 'install it'; self.drop =",
        "self.drop = => if fast is None:\n            raise ValueError\n        self.drop =",
        "(P @ V) => fast(Q, K, V)",
    ],
    ids=["an assert", "a raise", "a call"],
)
def test_a_layer_that_needs_a_missing_library_is_declined(use):
    judged = Judged(text(CROSS, OPTIONAL, use))
    assert judged.verdict == "CE" and "needs a library" in judged.message


def test_a_slip_on_the_path_without_that_library_is_a_fault():
    without = "P = self => if not fast:\n            S = S.view(7, 11)\n        P = self"
    assert Judged(text(CROSS, OPTIONAL, without)).verdict == "RE"


def test_a_setting_for_a_bias_may_name_its_layer_last():
    read = "cfg):\n        heads, d_model, dropout = cfg.n_heads, cfg.d_model, 0"
    changes = (
        f"heads, d_model, dropout=0.1): => {read}",
        "d_model) for => d_model, cfg.bias_in_proj) for",
    )
    assert Judged(text(CROSS, *changes)).verdict == "AC"


@pytest.mark.parametrize("name", ["GatedDeltaNetAttention", "MultiheadDiffAttn"])
def test_short_names_also_declare_another_kind(name):
    judged = Judged(text(CROSS, f"MultiHeadAttention => {name}", UNSCALED))
    assert judged.verdict == "CE" and "another kind" in judged.message


def test_code_that_finds_its_inputs_equal_may_read_only_the_first():
    short_cut = "B = query => key = query if torch.equal(query, key) else key; B = query"
    judged = Judged(text(CROSS, short_cut), checks=["gradients"])
    assert judged.verdict == "AC" and "gradients" in judged.tested, judged.message


def test_a_constructor_that_wants_one_of_its_words_is_not_failed():
    refuses = "assert kind in ('plain', 'fancy')"
    judged = Judged(text(CROSS, *in_the_constructor("kind=None", refuses)))
    assert judged.verdict == "CE" and "kind" in judged.message


def test_a_table_of_an_unknown_kind_is_no_crash_of_its_own():
    distances = "self.wk(pos_embedding).view(B, -1, self.heads, self.d_k).permute(0, 2, 3, 1)"
    judged = Judged(text(CROSS, *in_the_call("pos_embedding", f"S = S + Q @ {distances}")))
    assert judged.verdict == "CE" and "pos_embedding" in judged.message


@pytest.mark.parametrize("name", ["TopKAttention", "SparseAttention", "DilatedAttention"])
def test_a_pattern_of_its_own_is_declined(name):
    hiding = "        P = =>         S[..., 17:] = -1e9\n        P ="
    judged = Judged(text(CROSS, f"MultiHeadAttention => {name}", hiding))
    assert judged.verdict == "CE" and "another kind" in judged.message


@pytest.mark.parametrize(("default", "verdict"), [("4", "CE"), ("64", "CE"), ("None", "AC")])
def test_a_parameter_that_chooses_among_the_keys_is_declined_if_it_is_on(default, verdict):
    least = "S.topk(min(top_k, S.size(3))).values[..., -1:]"
    choosing = f"S = S.masked_fill(S < {least}, -1e9) if top_k else S"
    assert Judged(text(CROSS, *in_the_call(f"top_k={default}", choosing))).verdict == verdict


@pytest.mark.parametrize(
    ("default", "code", "verdict"),
    [
        ("use_mup=True", "S = S / math.sqrt(self.d_k) if use_mup else S", "CE"),
        ("clip=8.0", "V = V.clamp(-clip, clip)", "CE"),
        ("temperature=0.7", "S = S / temperature", "AC"),
        ("temperature=1.0", "S = S * 2 / temperature", "WA"),
        ("use_flash=True", "S = 2 * S if use_flash else S", "WA"),
        ("fancy=True", "S = 2 * S if fancy else 3 * S", "WA"),
    ],
)
def test_a_default_of_unknown_meaning_is_not_held_against_it(default, code, verdict):
    judged = Judged(text(CROSS, *in_the_call(default, code)))
    assert judged.verdict == verdict
    assert verdict != "CE" or default in judged.message


def test_a_default_scale_in_numpy_is_declined():
    changes = ["mask=None => mask=None, scale=0.1", "/ np.sqrt(Q.shape[-1]) => * scale"]
    judged = Judged(text(ARRAYS, *changes))
    assert judged.verdict == "CE" and "scale=0.1" in judged.message


@pytest.mark.parametrize("name", ["SigmoidAttention", "ReLUSelfAttention", "QuietAttention"])
def test_weights_of_another_kind_are_declined(name):
    other = "torch.softmax(S, dim=-1) => S.sigmoid()"
    assert Judged(text(CROSS, f"MultiHeadAttention => {name}", other)).verdict == "CE"


@pytest.mark.parametrize(
    ("name", "required", "verdict"),
    [("Attention", [], "CE"), ("Attention", ["tiles"], "WA"), ("FlashAttention", [], "WA")],
)
def test_blocks_that_keep_to_themselves_are_wrong_only_as_tiles(name, required, verdict):
    blocks = [f"(torch.arange(S.size({axis})) // chunk_size)" for axis in (2, 3)]
    hiding = f"S = S.masked_fill({blocks[0]}[:, None] != {blocks[1]}, -torch.inf)"
    source = text(CROSS, f"MultiHeadAttention => {name}", *in_the_call("chunk_size=4", hiding))
    assert Judged(source, require=required).verdict == verdict


def test_a_sparse_attention_that_is_a_plain_window_is_judged():
    window = in_the_call("window", "S = S + torch.full_like(S, -torch.inf).tril(-window)")
    causal = "        P = =>         S = S + torch.full_like(S, -torch.inf).triu(1)\n        P ="
    judged = Judged(text(CROSS, "MultiHeadAttention => SparseAttention", *window, causal))
    assert "window" in judged.tested, judged.message


def test_dropout_that_waits_for_gradients_is_no_fault():
    gated = "self.drop(torch.softmax(S, dim=-1)) => S.softmax(-1)"
    gated += "\n        P = self.drop(P) if Q.requires_grad else P"
    judged = Judged(text(CROSS, gated), checks=["dropout_in_training"])
    assert judged.verdict == "AC" and "gradients are on" in judged.untested["dropout_in_training"]


@pytest.mark.parametrize(
    ("weights", "verdict"), [("self.drop(S.softmax(-1))", "AC"), ("S.softmax(-1)", "WA")]
)
def test_dropout_on_the_output_does_not_excuse_an_idle_one(weights, verdict):
    changes = [
        "self.drop = => self.resid_dropout = nn.Dropout(dropout); self.drop =",
        f"self.drop(torch.softmax(S, dim=-1)) => {weights}",
        "self.wo((P @ V) => self.wo(self.resid_dropout(P @ V)",
    ]
    assert Judged(text(CROSS, *changes), checks=["dropout_in_training"]).verdict == verdict


@pytest.mark.parametrize(("drop", "verdict"), [("self.dropout", "AC"), ("", "WA")])
def test_each_heads_dropout_must_drop_too(drop, verdict):
    changes = [
        "self.key, self.query => self.dropout = nn.Dropout(0.1); self.key, self.query",
        "self.heads = => self.dropout = nn.Dropout(0.1); self.heads =",
        f"S.softmax(dim=-1) => {drop}(S.softmax(dim=-1))",
        "torch.cat([head(x) for head in self.heads], dim=-1) => "
        "self.dropout(torch.cat([head(x) for head in self.heads], dim=-1))",
    ]
    assert Judged(text("module_heads", *changes), checks=["dropout_in_training"]).verdict == verdict


def test_spare_layers_beside_the_heads_own_are_no_fault():
    spare = "self.heads = => self.query = nn.Linear(n_embd, head_size); self.heads ="
    assert Judged(text("module_heads", spare)).verdict == "AC"


def test_a_module_for_positions_is_not_taken_for_a_length():
    changes = in_the_constructor("pos_embeddings", "self.turn = pos_embeddings")
    judged = Judged(text(CROSS, *changes, "S = Q @ => S = self.turn(Q, start=0) @"))
    assert judged.verdict == "CE" and "pos_embeddings" in judged.message
