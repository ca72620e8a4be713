"""A language model's layer as it lies in a project, among its tables, settings and neighbours."""

import pytest

from forms import Judged, text
from mha_judge import check
from support import write

pytestmark = pytest.mark.torch
DECODER = "module_decoder"
QUICK = {"group": ["sample", "form"]}
ANGLES = "torch.outer(torch.arange(start, start + T), 10000 ** (-torch.arange(0, d_k, 2) / d_k))"
NORMED = "q @ keys.mT => nn.functional.rms_norm(q, [self.d_k]) @ keys.mT"


def configured(*lines):
    heading = "config):", "d_model, n_heads, n_kv_heads = config.dim, config.n_heads, config.n_kv"
    return "d_model, n_heads, n_kv_heads): => " + "\n        ".join([*heading, *lines])


def given_a_table(cos_and_sin):
    return [
        f"    angles = {ANGLES}\n => ",
        "def rotate(x, start) => def rotate(x, table)",
        f"angles.cos(), angles.sin(), => *{cos_and_sin},",
        "rotate(q, seen), rotate(k, seen) => rotate(q, freqs), rotate(k, freqs)",
        "x, past_kv=None): => x, freqs):\n        past_kv = None",
    ]


def test_a_table_may_hold_cosines_and_sines_side_by_side():
    judged = Judged(text(DECODER, *given_a_table("table.chunk(2, dim=-1)")))
    assert judged.verdict == "AC" and "rope" in judged.tested


def test_a_table_in_a_layout_that_is_not_known_is_no_fault():
    judged = Judged(text(DECODER, *given_a_table("(table[:, 0::2], table[:, 1::2])")))
    assert judged.verdict == "AC" and "rotation" in judged.untested


@pytest.mark.parametrize("slip", ["cos - back => cos + back", " / self.d_k**0.5 => "])
def test_a_slip_in_code_that_takes_a_known_table_is_a_fault(slip):
    changes = *given_a_table("table.chunk(2, dim=-1)"), slip
    assert Judged(text(DECODER, *changes)).verdict == "WA"


def test_the_output_and_the_cache_may_come_in_a_dataclass():
    result = "@dataclass\nclass Result:\n    output: object\n    cache: object\n\n"
    changes = [
        f"def rotate => from dataclasses import dataclass\n{result}def rotate",
        "return self.wo( => return Result(self.wo(",
        ", (k, v)\n => , (k, v))\n",
    ]
    judged = Judged(text(DECODER, *changes))
    assert judged.verdict == "AC" and "cache" in judged.tested


def test_a_setting_for_groups_may_be_their_size():
    changes = configured(), "n_heads // n_kv_heads => config.n_kv_groups"
    judged = Judged(text(DECODER, *changes))
    assert judged.verdict == "AC" and "groups" in judged.tested


def test_a_setting_that_scales_the_rotation_keeps_its_authors_number():
    changes = [
        configured("assert config.rope_scaling >= 1"),
        "def rotate => class Config:\n    rope_scaling = 1.0\ndef rotate",
    ]
    assert Judged(text(DECODER, *changes)).verdict == "AC"


@pytest.mark.parametrize(("name", "verdict"), [("lora_dropout", "AC"), ("attn_dropout", "WA")])
def test_a_setting_for_dropout_may_be_another_layers(name, verdict):
    assert Judged(text(DECODER, configured(f"self.rate = config.{name}"))).verdict == verdict


def test_a_rotation_may_be_an_object_of_a_neighbours_class():
    source = text(DECODER)
    top, layer = source.split("class Attention")
    rotation = "class RoPE(nn.Module):\n    def forward(self, x, at):\n        return rotate(x, at)"
    write("positions.py", top + rotation)
    layer = layer.replace("n_kv_heads):", "n_kv_heads, rope):").replace("rotate(", "self.rope(")
    layer = layer.replace("__init__()", "__init__()\n        self.rope = rope")
    imports = "import torch\nfrom torch import nn\nfrom positions import RoPE\n"
    assert check(write("attempt.py", f"{imports}class Attention{layer}"), **QUICK).accepted


def test_a_package_is_not_hidden_by_a_file_of_its_own_name():
    top, layer = text(DECODER).split("class Attention")
    write("model/__init__.py", "")
    write("model/model.py", "")
    write("model/rope.py", top)
    imports = "import torch\nfrom torch import nn\nfrom model.rope import rotate\n"
    assert check(write("model/layer.py", f"{imports}class Attention{layer}"), **QUICK).accepted


@pytest.mark.parametrize("extra", [[], [NORMED]])
def test_a_causal_mask_whose_result_is_thrown_away_is_a_fault(extra):
    hidden = "scores.masked_fill(future, -torch.inf)"
    judged = Judged(text(DECODER, *extra, f"weights = {hidden} => {hidden}; weights = scores"))
    assert judged.verdict == "WA" and "causal" in judged.summary
    assert not extra or judged.failed == {"form/seen_keys"}


def test_a_rotation_along_the_heads_is_a_fault_whatever_the_settings():
    changes = [
        configured(),
        NORMED,
        "def rotate => def rotary",
        "q, k = rotate(q, seen), rotate(k, seen) => "
        "q, k = (rotary(m.transpose(1, 2), 0).transpose(1, 2) for m in (q, k))",
    ]
    judged = Judged(text(DECODER, *changes))
    assert judged.verdict == "WA" and "form/rotation" in judged.failed


@pytest.mark.parametrize("sizes", ["d_model, d_model", "n_kv_heads * self.d_k, d_model"])
def test_the_layer_that_ignores_the_number_of_key_heads_is_named(sizes):
    own_line = f"\n        self.wv = nn.Linear({sizes})"
    source = text(
        DECODER,
        "self.wk, self.wv = (nn => self.wk = nn",
        f"self.d_k, bias=False) for _ in range(2)) => self.d_k){own_line}",
    )
    judged = Judged(source)
    assert judged.verdict == "RE" and "self.wv =" in source.split("\n")[judged.lines[0] - 1]


def test_other_keys_are_listed_as_untested_where_positions_count():
    judged = Judged(text(DECODER, "x, past_kv=None) => x, context=None, past_kv=None)"))
    assert judged.verdict == "AC" and "cross" in judged.untested


def test_a_decoder_that_crashes_on_any_number_of_tokens_gets_its_verdict():
    changes = "class Attention => class DecoderAttention", "rotate => rope", "keys.mT => keys"
    assert Judged(text(DECODER, *changes)).verdict == "RE"


@pytest.mark.parametrize("extra", [[], [NORMED]])
def test_a_buffer_that_is_named_as_a_flag_is_no_setting(extra):
    buffer = "super().__init__() => super().__init__(); self.register_buffer('causal_mask', None)"
    judged = Judged(text(DECODER, configured(), buffer, *extra))
    assert judged.verdict == "AC" and "causal" in judged.tested


@pytest.mark.parametrize(("reach", "verdict"), [("self.window", "AC"), ("99", "WA")])
def test_a_window_may_have_a_switch_of_its_own(reach, verdict):
    changes = [
        "n_kv_heads): => n_kv_heads, window=None, use_sliding_window=False):",
        "super().__init__() => super().__init__(); self.window = use_sliding_window and window",
        "        weights = => "
        f"        if self.window: future |= torch.ones_like(future).tril(seen - {reach})"
        "\n        weights =",
    ]
    judged = Judged(text(DECODER, *changes))
    assert judged.verdict == verdict and "use_sliding_window" not in judged.untested
