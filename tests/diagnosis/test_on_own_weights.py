"""With no reference, the line is that of an edit after which every check passes."""

import pytest

from forms import CROSS, FUSED, text
from mha_judge import check
from support import mended, write

pytestmark = [pytest.mark.slow, pytest.mark.torch]
LATENT = "module_latent"
ALIBI = [
    "self.drop = => self.slopes = 0.5 ** torch.arange(1.0, heads + 1)[:, None, None]\n"
    "        self.drop =",
    "class MultiHead => class Alibi",
    "        if mask is =>         steps = torch.arange(S.shape[-1])\n"
    "        distance = (steps[:, None] - steps).abs()\n"
    "        S = S - self.slopes * distance\n        if mask is",
]
KEEPS_IT = "self.on = use_alibi; self.heads, self.d_k ="
NORMED = [
    "self.drop = => self.q_norm = nn.RMSNorm(self.d_k)\n"
    "        self.k_norm = nn.RMSNorm(self.d_k)\n        self.drop =",
    "S = Q @ K => S = self.q_norm(Q) @ self.k_norm(K)",
]
WITH_A_NORM = ["q, k = rotate(q, => q, k = rotate(nn.functional.rms_norm(q, [self.d_k]),"]
SLIPS = {  # a file's name and its changes, and words on the faulty line
    "a distance that the bias uses": (
        [CROSS, *ALIBI, "] - steps => ] * steps"],
        "] * steps",
    ),
    "weights that go unused": (
        [CROSS, *ALIBI, "(P @ V) => (S @ V)", "mask=None): => ):\n        mask = None"],
        "(S @ V)",
    ),
    "a sign": ([CROSS, *ALIBI, "S - self.slopes * distance => self.slopes * distance - S"], "- S"),
    "the sign of a bias": (
        [
            CROSS,
            *ALIBI,
            "S = S - self.slopes * distance => bias = self.slopes * distance\n        S = S + bias",
        ],
        "bias = ",
    ),
    "a mask whose result is thrown away": (
        [CROSS, *NORMED, "S = S.masked_fill => S.masked_fill"],
        "S.masked_fill",
    ),
    "two norms of the model's width": (
        [CROSS, *NORMED, "RMSNorm(self.d_k) => RMSNorm(d_model)"],
        "self.q_norm = ",
    ),
    "one layer for another": ([CROSS, *NORMED, "self.wo(( => self.q_norm(("], "return self.q_"),
    "an axis in a helper": ([LATENT, "-1).transpose(1, 2) => -1).transpose(1, 1)"], "(1, 1)"),
    "a size for a shape": ([LATENT, "_ = x.shape => _ = x.size"], "x.size"),
    "a whole division": ([LATENT, "S = S / Q => S = S // Q"], "S // Q"),
    "a missing factor": ([LATENT, "first * sin + second * cos => first * sin + second"], "sin + s"),
    "a scale": ([LATENT, "** 0.5 => ** -0.5"], "** -0.5"),
}


def line_of(source, words):
    return source[: source.index(words)].count("\n") + 1


@pytest.mark.parametrize(("changes", "words"), SLIPS.values(), ids=SLIPS)
def test_a_slip_is_named_and_mended(changes, words):
    path = write("attempt.py", source := text(*changes))
    [hint] = check(path, fix=True).diagnosis
    assert hint.line == line_of(source, words)
    assert check(mended(path, [hint])).accepted


def test_a_table_of_the_wrong_width_is_not_mended_by_dropping_it():
    slip = "T, width = M.shape[-2:] => T, width = M.shape[-2], 6"
    hints = check(write("attempt.py", text(LATENT, slip)), fix=True).diagnosis
    assert hints and all("cos" in h.fix.text for h in hints if h.fix and "cos" in h.fix.old)


def test_a_mask_that_is_never_read_is_named():
    source = text(CROSS, *NORMED, "if mask is not None: => if False:", "mask == 0 => S > 0")
    [hint] = check(write("attempt.py", source)).diagnosis
    assert hint.line == line_of(source, "def forward") and "never read" in hint.message


def test_a_bias_that_changes_nothing_is_a_fault_where_the_name_promises_one():
    source = text(CROSS, *ALIBI, "* distance => * steps[:, None]")
    assert "adds no bias" in str(check(write("attempt.py", source)))


@pytest.mark.parametrize("title", ["CausalAttention", "Attention"])
@pytest.mark.parametrize(("axis", "verdict"), [(-1, "AC"), (-2, "WA")])
def test_a_norm_over_the_tokens_is_named(title, axis, verdict):
    source = text(
        "module_decoder",
        f"class Attention => class {title}",
        f"        seen = =>         size = k.pow(2).mean({axis}, keepdim=True)\n"
        "        k = k * size.rsqrt() * self.k_norm\n        seen =",
        "self.wq, self.wo = => self.k_norm = nn.Parameter(torch.ones(self.d_k))\n"
        "        self.wq, self.wo =",
    )
    report = check(write("attempt.py", source))
    assert report.verdict == verdict
    assert [hint.line for hint in report.diagnosis] == [line_of(source, "size =")] * (axis == -2)


def test_a_class_named_for_alibi_may_have_it_turned_off():
    off = "dropout=0.1 => dropout=0.1, use_alibi=False", "self.heads, self.d_k = => " + KEEPS_IT
    source = text(CROSS, *ALIBI, *off, "S = S - self => if self.on: S = S - self")
    assert check(write("attempt.py", source), group="form").accepted


FUSED_AND_NORMED = """import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self, dim, n_heads, causal=True):
        super().__init__()
        self.n_heads, self.causal = n_heads, causal
        self.qkv = nn.Linear(dim, 3 * dim)
        self.q_norm = nn.RMSNorm(dim // n_heads)
        self.k_norm = nn.RMSNorm(dim // n_heads)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x):
        qkv = self.qkv(x).unflatten(2, (3, self.n_heads, -1)).permute(2, 0, 3, 1, 4)
        q, k, v = qkv.unbind(0)
        q = self.q_norm(q)
        k = self.k_norm(k)
        y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        y = y.transpose(1, 2).flatten(2)
        return self.proj(y)
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("k_norm(k)", "k_norm(q)"),
        ("qkv.unbind(0)", "qkv[0], qkv[0], qkv[2]"),
        ("return self.proj(y)", "return y"),
        ("return self.proj(y)", "return self.qkv(y)"),
        ("k = self.k_norm(k)", "k = self.k_norm(k / k.std(-2, keepdim=True))"),
    ],
)
def test_a_part_that_is_left_out_or_mixes_tokens_is_named(old, new):
    pytest.importorskip("torch")
    report = check(write("attempt.py", FUSED_AND_NORMED.replace(old, new)))
    assert report.verdict == "WA"
    assert report.diagnosis[0].line == line_of(FUSED_AND_NORMED, old)


def test_a_wrong_index_into_a_fused_result_is_mended():
    pytest.importorskip("torch")
    source = FUSED_AND_NORMED.replace("qkv.unbind(0)", "qkv[0], qkv[0], qkv[2]")
    [hint] = check(write("attempt.py", source), fix=True).diagnosis
    assert "another is never used" in hint.message
    assert all(f"qkv[{n}]" in hint.fix.text for n in range(3))


def test_a_size_that_is_wrong_only_with_a_cache_is_mended():
    total = "        scores = q @ keys.mT =>         S = seen + T\n        scores = q @ keys.mT"
    sized = "keys.mT => keys.reshape(B, q.size(1), T, self.d_k).mT"
    source = text("module_decoder", *WITH_A_NORM, total, sized)
    [hint] = check(write("attempt.py", source), fix=True).diagnosis
    assert hint.line == line_of(source, "keys.reshape") and hint.fix


def test_a_mask_is_not_mended_by_emptying_it():
    past = "past = torch.tril(torch.ones(S.shape[2:]))\n        "
    hides = f"if mask is not None: => {past}if True:", "mask == 0, -1e9 => past != 0, -torch.inf"
    alone = ", key, value, mask=None): => ):\n        key = value = query"
    source = text(CROSS, *NORMED, *hides, alone)
    [hint] = check(write("attempt.py", source), fix=True).diagnosis
    assert hint.fix and "zeros" not in hint.fix.text


def test_a_scale_that_a_norm_undoes_is_not_mended_by_hiding_it():
    early = "q_norm(Q) => q_norm(Q / math.sqrt(self.d_k))", "3) / math.sqrt(self.d_k) => 3)"
    hints = check(write("attempt.py", text(CROSS, *NORMED, *early)), fix=True).diagnosis
    assert hints and not any(".sum(" in hint.fix.text for hint in hints if hint.fix)


def test_a_layer_whose_result_is_dropped_is_a_fault():
    source = text(CROSS, *NORMED, "q_norm(Q) => q_norm(K)")
    [hint] = check(write("attempt.py", source)).diagnosis
    assert "wq is never used" in hint.message and hint.line == line_of(source, "S = ")


def test_a_result_that_passes_through_a_view_of_a_buffer_is_used():
    kept = "room = torch.zeros(2, *K.shape)[0]; room[:] = K; K = room[:]\n        S = self.q_norm"
    source = text(CROSS, *NORMED, f"S = self.q_norm => {kept}")
    assert check(write("attempt.py", source)).accepted


def test_a_crash_beside_a_bias_is_mended_with_the_bias_kept():
    source = text(CROSS, *ALIBI, "S = S - self => S = Q - self")
    [hint] = check(write("attempt.py", source), fix=True).diagnosis
    assert hint.fix.text.strip() == "S = S - self.slopes * distance"


def test_a_bias_is_not_dropped_for_its_misspelt_name():
    source = text(CROSS, *ALIBI, "self.slopes = 0.5 => self.decays = 0.5")
    report = check(write("attempt.py", source), fix=True)
    assert report.verdict == "RE"
    [hint] = report.diagnosis
    assert "no attribute 'slopes'" in hint.message and not (hint.fix or hint.partial_fix)


def test_a_crash_in_a_rotation_is_not_mended_by_turning_the_heads():
    turning = """
        positions = torch.arange(T)
        angles = torch.outer(positions, 0.5 ** torch.arange(Q.size(-1) // 2))
        Q, K = (rotate(self.norm(M).transpose(1, 2), angles).transpose(1, 2) for M in (Q, K))
        S ="""
    rotate = """import torch
def rotate(M, angles):
    (x, y), cos, sin = M.chunk(2, -1), angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos], -1)
from torch"""
    norm = "self.wo = => self.norm = nn.RMSNorm(config.n_embd // config.n_head); self.wo ="
    source = text(FUSED, f"\n        S = => {turning}", f"from torch => {rotate}", norm)
    [hint] = check(write("attempt.py", source), fix=True).diagnosis
    assert hint.fix and hint.line != line_of(source, "positions =")


def test_a_rotation_that_is_given_the_heads_for_the_tokens_is_named_at_its_call():
    turned = "rotate(Q[..., self.d_k :].transpose(1, 2), start).transpose(1, 2)"
    source = text(LATENT, f"rotate(Q[..., self.d_k :], start) => {turned}")
    assert [hint.line for hint in check(write("attempt.py", source)).diagnosis] == [
        line_of(source, turned)
    ]


def test_a_mask_that_is_passed_on_and_never_read_is_named():
    source = text(
        "module_heads",
        "def forward(self, x): => def forward(self, x, mask=None):",
        "head(x) => head(x, mask)",
        "self.query(x) @ => nn.functional.rms_norm(self.query(x), [self.key.out_features]) @",
    )
    [hint] = check(write("attempt.py", source)).diagnosis
    assert hint.line == line_of(source, "def forward") and "never read" in hint.message


def test_values_that_are_repeated_in_turn_are_named_before_the_keys():
    repeats = (
        "keys = nn.functional.rms_norm(k, [self.d_k]).repeat_interleave(self.group, dim=1)\n"
        "        values = v.repeat(1, self.group, 1, 1)"
    )
    old = "keys, values = (m.repeat_interleave(self.group, dim=1) for m in (k, v))"
    source = text("module_decoder", f"{old} => {repeats}")
    assert check(write("attempt.py", source)).diagnosis[0].line == line_of(source, "values = v")


def test_a_rotation_in_a_neighbouring_file_is_named():
    top, layer = text(LATENT, "first * cos - second => first * cos + second").split("class Latent")
    write("positions.py", top)
    imports = "import torch\nfrom torch import nn\nfrom positions import rotate\n"
    [hint] = check(write("attempt.py", f"{imports}class Latent{layer}"), fix=True).diagnosis
    assert (hint.file, hint.line, hint.fix) == ("positions.py", line_of(top, "cos + second"), None)


@pytest.mark.parametrize("letters", ["bhqk,bhkd->bhkd", "bhkq,bhkd->bhqd"])
def test_a_wrong_letter_in_the_weighting_is_named(letters):
    source = text(LATENT, f'(P @ V) => torch.einsum("{letters}", P, V)')
    report = check(write("attempt.py", source))
    assert (report.verdict, report.diagnosis[0].line) == ("WA", line_of(source, letters))


def test_a_norm_over_the_tokens_is_a_fault_without_any_mask():
    helper = "def rms_norm(M):\n    return M * M.pow(2).mean(-2, keepdim=True).rsqrt()\n"
    source = text(FUSED, "S = Q @ K => S = Q @ rms_norm(K)")
    report = check(write("attempt.py", source + helper))
    assert report.verdict == "WA"
    assert report.diagnosis[0].line == line_of(source + helper, "return M *")


def test_a_second_scale_is_named_where_it_is_applied():
    pytest.importorskip("torch")
    source = FUSED_AND_NORMED.replace("self.q_norm(q)", "self.q_norm(q) * self.scale")
    source = source.replace("        self.qkv =", "        self.scale = 0.2\n        self.qkv =")
    [hint] = check(write("attempt.py", source)).diagnosis
    assert hint.line == line_of(source, "* self.scale")


@pytest.mark.parametrize("is_next_door", [False, True])
def test_positions_that_start_again_are_named_where_no_edit_mends_them(is_next_door):
    source = text(
        "module_decoder", *WITH_A_NORM, ", seen) => )", "x, start) => x)", "start, start + => "
    )
    source = source.replace("torch.ones(T) ", "torch.ones(T, ").replace("rotate", "apply_rope")
    if is_next_door:
        top, layer = source.split("class Attention")
        write("positions.py", top)
        source = f"from positions import apply_rope, nn, torch\nclass Attention{layer}"
    [hint] = check(write("attempt.py", source)).diagnosis
    assert hint.line == line_of(source, "q, k = ") and "cache's length" in hint.message


@pytest.mark.parametrize("extra", [[], NORMED], ids=["plain", "on its own weights"])
def test_a_size_that_is_a_float_is_named_where_it_is_divided(extra):
    source = text(CROSS, *extra, "d_model // heads => d_model / heads")
    source = source.replace("RMSNorm(self.d_k)", "RMSNorm(d_model // heads)")
    report = check(write("attempt.py", source))
    assert (report.verdict, report.diagnosis[0].line) == ("RE", line_of(source, "/ heads"))


def test_positions_that_a_cache_makes_needless_are_not_blamed():
    changes = "past=None): => past=None, position_ids=None):", "triu(start + 1) => triu(1)"
    source = text(LATENT, *changes)
    report = check(write("attempt.py", source))
    assert report.verdict == "WA"
    assert line_of(source, "position_ids") not in [hint.line for hint in report.diagnosis]
