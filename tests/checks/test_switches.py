"""A switch for another path must give the same answer, and one for a cache must keep one."""

import pytest

from forms import CROSS, Judged, text

pytestmark = pytest.mark.torch
KERNEL = "nn.functional.scaled_dot_product_attention(Q, K, V, mask)"
JOINED = "self.wo(H.transpose(1, 2).reshape(query.shape))"
FLASH = [
    "dropout=0.1 => dropout=0.1, use_flash=False",
    "self.drop = => self.use_flash = use_flash\n        self.drop =",
    "        S = Q @ =>         if self.use_flash:\n"
    f"            H = {KERNEL}\n            return {JOINED}\n        S = Q @",
]
AS_A_WORD = [
    "use_flash => impl",
    "impl=False => impl='eager'",
    "if self.impl => if self.impl == 'sdpa'",
]
AS_A_SETTING = [
    "heads, d_model, dropout=0.1, use_flash=False): => config):\n"
    "        heads, d_model, dropout = config.n_heads, config.d_model, config.dropout\n"
    "        use_flash = config.flash_attn"
]
NORMED = ["if self.use_ => Q = nn.functional.rms_norm(Q, [self.d_k])\n        if self.use_"]


def paths(*changes):
    return Judged(text(CROSS, *FLASH, *changes), checks=["other_path"])


@pytest.mark.parametrize(
    "form", [[], AS_A_WORD, AS_A_SETTING, NORMED, ["flash=False => flash=True"]]
)
def test_both_paths_are_tested(form):
    right = paths(*form)
    assert right.verdict == "AC" and right.ran == {"form/other_path"}
    assert "use_flash" not in right.untested
    assert Judged(text(CROSS, *FLASH, *form, "V, mask) => V, None)")).verdict == "WA"


@pytest.mark.parametrize(
    ("slip", "verdict"),
    [
        ("V, mask) => V, mask, scale=1.0)", "WA"),
        ("V, mask) => V, None if mask is None else mask == 0)", "WA"),
        ("V, mask) => V, mask, self.drop.p)", "WA"),
        ("H.transpose(1, 2) => H", "WA"),
        ("product_attention => product", "RE"),
        ("H.transpose(1, 2).reshape(query.shape) => H", "RE"),
    ],
)
def test_a_slip_on_the_other_path_fails(slip, verdict):
    judged = paths(slip)
    assert judged.verdict == verdict and "use_flash=True" in judged.message


def test_one_kind_of_mask_that_suits_both_paths_is_enough():
    added = "S.masked_fill(mask == 0, -1e9) => S + mask"
    assert paths("flash=False => flash=True", added).verdict == "AC"


@pytest.mark.parametrize(
    "change",
    [
        f"{KERNEL} => flash_attn_func(Q, K, V)",
        "V, mask) => V, mask, is_causal=mask is None)",
        "H.transpose(1, 2).reshape(query.shape) => H.reshape(B, 1, self.heads * self.d_k)",
        "self.use_flash = use_flash => self.use_flash = use_flash\n"
        "        self.wq2 = nn.Linear(3, 5) if use_flash else None",
    ],
    ids=["library", "causal", "decoding", "weights"],
)
def test_a_path_that_may_be_meant_for_other_calls_is_untested(change):
    changes = [change, *["V, mask) => V, mask, scale=1.0)"] * ("wq2" in change)]
    judged = paths(*changes)
    assert judged.verdict == "AC" and "use_flash=True" in judged.untested["other_path"]


def test_absorbed_weights_that_a_method_makes_are_untested():
    changes = [
        "use_flash => absorb",
        "V, mask) => V, mask) * self.gain",
        "self.drop = => self.gain = 0\n        self.drop =",
    ]
    assert paths(*changes).verdict == "WA"
    method = (
        "    def forward =>     def absorb_weights(self):\n        self.gain = 1\n\n    def forward"
    )
    assert "other_path" in paths(*changes, method).untested


@pytest.mark.parametrize(("sign", "verdict"), [("-", "AC"), ("+", "WA")])
def test_a_word_for_alibi_is_tried(sign, verdict):
    distance = "(torch.arange(S.shape[2])[:, None] - torch.arange(S.shape[3])).abs()"
    source = text(
        CROSS,
        "mask=None => mask=None, positions=None",
        f"        if mask is =>         if positions == 'alibi':\n"
        f"            S = S {sign} 0.5 * {distance}\n        if mask is",
    )
    assert Judged(source, checks=["switched_on"]).verdict == verdict


IDLE = [
    "dropout=0.1 => dropout=0.1, use_cache=False",
    "self.drop = => self.on = use_cache; self.drop =",
]


def test_a_switch_for_a_cache_that_does_nothing_fails():
    judged = Judged(text(CROSS, *IDLE), checks=["cache_switch"])
    assert judged.verdict == "WA" and judged.message == "use_cache=True changes nothing"


@pytest.mark.parametrize(
    "change",
    [
        "mask=None => mask=None, **others",
        "def forward => def decode(self, x):\n        return self.cached(x)\n\n    def forward",
        "query.shape)) => query.shape)), (K if self.on else None)",
    ],
)
def test_it_may_serve_calls_that_the_judge_does_not_make(change):
    assert Judged(text(CROSS, *IDLE, change), checks=["cache_switch"]).verdict == "AC"


def test_a_library_that_only_masked_calls_need_leaves_the_path_untested():
    judged = paths(f"{KERNEL} => {KERNEL} if mask is None else flash_varlen(Q, K, V, mask)")
    assert judged.verdict == "AC" and "other_path" in judged.untested


@pytest.mark.parametrize(("name", "default"), [("scale_mode", "'auto'"), ("impl", "'sparse'")])
def test_a_word_may_choose_another_attention(name, default):
    choice = f"mask=None => mask=None, {name}={default}"
    other = f"/ math.sqrt(self.d_k) => / math.sqrt(1 if {name} == 'naive' else self.d_k)"
    assert Judged(text(CROSS, choice, other), checks=["other_path"]).verdict == "AC"
