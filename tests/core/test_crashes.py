"""A layer on its own weights that always crashes is to blame, unless the judge's call may be."""

import pytest

from forms import Judged, text
from mha_judge import check
from support import write

pytestmark = pytest.mark.torch
LATENT = "module_latent"
NO_TRANSPOSE = "V = self.heads(self.up_v(latent)) => V = self.heads(self.up_v(latent)).mT"
TAKES_TABLES = [
    "x, past=None): => x, cos, sin):\n        past = None",
    "rotate(M, start): => rotate(M, cos, sin):",
    "T, width = M.shape[-2:] => pass",
    "angles = torch => # ",
    "cos, sin = angles.cos(), angles.sin() => pass",
    "(x), start) => (x), cos, sin)",
    ":], start) => :], cos, sin)",
]


@pytest.mark.parametrize(
    "changes",
    [
        [NO_TRANSPOSE],
        ["self.norm(self.down(x)) => self.norm(self.to_place(x))"],
        ["(P @ V).transpose(1, 2) => (V @ P).transpose(1, 2)"],
        [*TAKES_TABLES, NO_TRANSPOSE],
        ["rope_dim): => rope_dim, gain):", NO_TRANSPOSE],
    ],
    ids=["a transpose", "a norm's input", "an order", "with tables", "with an unknown argument"],
)
def test_a_slip_in_its_shapes_is_a_runtime_error(changes):
    judged = Judged(text(LATENT, *changes))
    assert (judged.verdict, judged.failed) == ("RE", {"form/core"}), judged.message


@pytest.mark.parametrize(
    "changes",
    [
        [*TAKES_TABLES, "first * cos - => first * cos.view(1, -1, 7, 7).sum((2, 3)) -"],
        ["start = past => self.down(x).view(B, T // 32, 32, -1); start = past"],
        [
            "self.out = => self.bias = nn.Parameter(torch.zeros(49, 49)); self.out =",
            "P = S.softmax => P = (S + self.bias).softmax",
        ],
        [
            "rope_dim): => rope_dim, pieces):",
            "self.out = => self.pieces = pieces; self.out =",
            "P = S => Q.view(B, T, self.pieces, 27); P = S",
        ],
        ["self.out = => self.room = None; self.out =", "P = S => self.room[0] = K; P = S"],
        [
            "rope_dim): => rope_dim, latent_parts):",
            "self.out = => self.parts = latent_parts; self.out =",
            "P = S => Q.unflatten(1, (self.parts, -1)); P = S",
        ],
    ],
    ids=["a table", "blocks", "one length", "a guess", "set up later", "no rank"],
)
def test_a_crash_that_another_call_may_avoid_is_not_held_against_it(changes):
    assert Judged(text(LATENT, *changes)).verdict == "CE"


def test_the_slip_is_named_though_it_crashes_further_on():
    slip = "self.up_v(latent)) => self.up_v(latent)).transpose(1, 2)"
    source = text(LATENT, *TAKES_TABLES, slip)
    [finding] = check(write("attempt.py", source), fix=True).as_json()["diagnosis"]
    assert finding["fix"]["text"].strip() == "V = self.heads(self.up_v(latent))"


def test_with_no_edit_that_mends_it_no_line_is_blamed():
    slips = "self.heads(self.up_v(latent)) => self.up_v(latent)", "Q.shape[-1] ** 0.5 => 3"
    source = text(LATENT, *slips, "(P @ V) => (V @ P)")
    report = check(write("attempt.py", source))
    assert report.verdict == "RE" and report.diagnosis[0].line is None
    assert "`V` is" in str(report)


def test_a_fused_layer_whose_sizes_are_swapped_is_named():
    source = text(
        "module_decoder",
        "self.wq, self.wo = => self.wo, _ =",
        "self.wk, self.wv = (nn.Linear(d_model, n_kv_heads * self.d_k, bias=False) for _ in "
        "range(2)) => self.qkv = nn.Linear(3 * d_model, d_model)",
        ", n_kv_heads): => ):",
        "n_heads // n_kv_heads => 1",
        "layers = self.wq, self.wk, self.wv => parts = self.qkv(x).chunk(3, -1)",
        "layer(x).view => part.view",
        "for layer in layers => for part in parts",
    )
    report = check(write("attempt.py", source))
    assert report.verdict == "RE"
    assert "self.qkv =" in source.split("\n")[report.diagnosis[0].line - 1]


def test_a_layer_that_only_decodes_is_declined_as_such():
    one_slot = [
        "(self, x): => (self, x, start_pos):",
        "self.qkv, => self.setup_cache(1, 16, None)\n        self.qkv,",
        "setup_cache => make_room",
        "= self.filled, self.filled + T => = start_pos, start_pos + 1",
    ]
    judged = Judged(text("module_set_up_cache", *one_slot))
    assert judged.verdict == "CE" and "one token at a time" in judged.message


def test_a_crash_in_a_cache_that_the_judge_built_is_not_held_against_it():
    needed = ["cache=None => cache", "idx=None => idx", "if cache is not None => if cache.joined"]
    norm = "(q @ => (nn.functional.rms_norm(q, [self.d_k]) @"
    misfit = "max_seq_len, head_dim) => max_seq_len, 7)", "head_dim): => head_dim, **_):"
    assert Judged(text("module_cache_object", *needed, norm)).verdict == "AC"
    assert Judged(text("module_cache_object", *needed, norm, *misfit[::-1])).verdict == "CE"


@pytest.mark.parametrize(("default", "verdict"), [("=None", "RE"), ("", "AC")])
def test_a_mask_whose_default_always_crashes_is_a_fault(default, verdict):
    changes = f"x, past=None => x, mask{default}, past=None", "P = S => P = (S + mask.to(S))"
    assert Judged(text(LATENT, *changes), checks=["core"]).verdict == verdict


def test_past_an_unknown_setting_the_nearest_crash_is_shown():
    changes = [
        "d_model, n_heads, kv_lora_rank, rope_dim): => cfg):\n"
        "        d_model, n_heads, kv_lora_rank, rope_dim = cfg.dim, cfg.n_heads, 8, cfg.side",
        "P = S => self.room[0] = K; P = S",
        "self.out = => self.room = None; self.out =",
    ]
    judged = Judged(text(LATENT, *changes))
    assert judged.verdict == "CE" and "self.room[0] = K" in judged.message
    assert "whose fault" in judged.message


def test_a_table_in_float32_on_the_wrong_axis_is_its_own_crash():
    turned = "self.to_q(x).view(B, T, self.h, -1) * torch.arange(T).float()[:, None]"
    assert Judged(text(LATENT, f"self.to_q(x) => {turned}")).verdict == "RE"


def test_a_rotary_size_may_be_a_share_of_a_head():
    changes = [
        "self.to_q = => rope_dim = int(self.d_k * rope_dim); self.to_q =",
        "self.out = => self.turned = rope_dim; self.out =",
        "P = S => Q[..., : self.d_k][..., : self.turned] * torch.ones(self.turned); P = S",
    ]
    assert Judged(text(LATENT, *changes)).verdict != "RE"
