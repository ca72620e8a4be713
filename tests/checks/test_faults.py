"""What its own parameters offer must be right: a mask, a switch, a cache, a second call."""

import pytest

from forms import ARRAYS, CROSS, QKV, WEIGHTS, Judged, table, text
from support import ROOT, run_here, write

KEEPS_ITS_MASK = [
    "self.h = => self.last = None\n        self.h =",
    "S = Q => mask = self.last = self.last if mask is None else mask; S = Q",
]
HIDES_AFTER_EXP = [
    "S = np.where(mask, -1e9, S) => pass",
    "P = E => E = E if mask is None else E * mask; P = E",
]
SWITCH = "mask=None => mask=None, need_weights=False"
PADDING = "mask=None => key_padding_mask=None", "if mask is => if (mask := key_padding_mask) is"


@pytest.mark.parametrize(
    ("name", "changes", "verdict", "case"),
    table(
        [
            (ARRAYS, KEEPS_ITS_MASK, "RE", "form/second_call"),
            (ARRAYS, HIDES_AFTER_EXP, "WA", "form/mask_hidden_peak"),
            (ARRAYS, ["where(mask, => where(mask.reshape(7, -1),"], "RE", "form/mask"),
            (WEIGHTS, PADDING, "RE", "form/padding"),
            (QKV, [SWITCH, "not None => not None and not need_weights"], "WA", "form/mask+switch"),
            (
                QKV,
                [SWITCH, "return P => assert_free = 1 / (1 - need_weights); return P"],
                "RE",
                "form/switch",
            ),
            (ARRAYS, ["mask=None => mask=None, alibi=False"], "WA", "form/switched_on"),
            (ARRAYS, ["MultiHeadAttention => RotaryAttention"], "WA", "form/rope"),
            (CROSS, ["dropout=0.1 => dropout=0.1, batch_first=True"], "RE", "form/other_layout"),
            (CROSS, ["view(B, -1, => view(B, query.size(1),"], "RE", "form/more_keys"),
        ]
    ),
)
def test_a_fault_fails(name, changes, verdict, case):
    judged = Judged(text(name, *changes))
    assert judged.verdict == verdict and case in judged.failed, judged.failed


def test_a_switch_is_tested_both_ways():
    judged = Judged(text(QKV, SWITCH))
    assert judged.verdict == "AC" and "switches" in judged.tested


def test_a_switch_that_returns_only_the_weights_is_untested():
    judged = Judged(text(QKV, SWITCH, "return P @ V, P => return P if need_weights else P @ V"))
    assert judged.verdict == "AC" and "need_weights" in judged.untested


def test_the_attribute_that_is_kept_is_named_with_its_line():
    source = text(ARRAYS, *KEEPS_ITS_MASK)
    assert Judged(source).lines == [source[: source.index("mask = self.last")].count("\n") + 1]


@pytest.mark.parametrize(("cut", "verdict"), [("[: len(x), : len(x)]", "AC"), ("", "RE")])
def test_a_table_that_grows_must_be_cut_for_a_shorter_call(cut, verdict):
    grows = "if len(self.seen) < len(x):\n            self.seen = np.tri(len(x))\n        "
    judged = Judged(
        text(
            ARRAYS,
            "self.h = => self.seen = np.tri(0)\n        self.h =",
            f"E = np => {grows}S = np.where(self.seen{cut}, S, -np.inf)\n        E = np",
        )
    )
    assert judged.verdict == verdict and "form/second_call" in judged.ran


def test_a_stateless_layer_that_refuses_two_masks_is_not_said_to_keep_state():
    two = (
        "mask=None): => mask=None, padding_mask=None):\n"
        "        assert mask is None or padding_mask is None"
    )
    judged = Judged(
        text(
            ARRAYS,
            two,
            "if mask is not None => "
            "if (mask := padding_mask if mask is None else mask) is not None",
        )
    )
    assert judged.verdict == "AC" and "form/second_call" in judged.ran


def example(name, *changes):
    source = (ROOT / "examples" / f"{name}.py").read_text("utf-8")
    for old, new in (change.split(" => ") for change in changes):
        assert old in source
        source = source.replace(old, new)
    return source


def test_a_cache_that_comes_back_as_it_went_in_fails():
    assert "form/cache" in Judged(example("cache", "W_O, (K, V) => W_O, past")).failed


def test_a_prompt_may_be_longer_than_the_window():
    changes = [
        "past=None => window, past=None",
        "np.tri(T, seen + T, seen) => "
        "np.tri(T, seen + T, seen) - np.tri(T, seen + T, seen - window)",
    ]
    assert Judged(example("cache", *changes)).verdict == "AC"
    early = (
        "    seen = =>     cut = window + 1 if past is None and use_cache else len(K[0])\n"
        "    K, V = K[:, -cut:], V[:, -cut:]\n    seen ="
    )
    source = example("cache", *changes, early, "past=None => past=None, use_cache=False")
    assert "form/window+cache_long_prompt" in Judged(source).failed


@pytest.mark.parametrize(("hides", "verdict"), [("true", "AC"), ("false", "WA")])
def test_only_the_tasks_convention_is_tried(hides, verdict):
    assert Judged(text(ARRAYS), mask_hides=hides).verdict == verdict


def test_the_last_line_carries_the_limits_and_require_makes_one_a_fault():
    file = write("attempt.py", example("cache", "seen + T, seen) => seen + T, seen * 9)"))
    assert run_here(file, "--group", "form").stdout.endswith("; limits: chunks\n")
    done = run_here(file, "--group", "form", "--require", "chunks")
    assert done.returncode == 1 and "form/cache_in_twos" in done.stdout


def test_padding_that_hides_no_key_is_a_fault_under_a_causal_mask_too():
    def hiding(index):
        mask = "mask is not None => padding_mask is not None", "mask=None => padding_mask=None"
        hides = f"where(mask, -1e9, S) => where(padding_mask[{index}], -1e9, S)"
        future = "E = np => S = np.where(np.tri(len(x)), S, -np.inf); E = np"
        return Judged(text(ARRAYS, *mask, hides, future))

    assert hiding("None, :").verdict == "AC"
    assert "form/padding" in hiding(":, None").failed


@pytest.mark.torch
def test_layers_that_ignore_the_number_of_key_heads_crash_with_fewer():
    pytest.importorskip("torch")
    source = (ROOT / "tests" / "benchmarks" / "right" / "llama.py").read_text("utf-8")
    judged = Judged(source.replace("num_kv_heads * self.head_dim", "hidden_size"))
    assert (judged.verdict, judged.failed, judged.lines) == ("RE", {"form/key_heads"}, [24])


@pytest.mark.torch
def test_a_class_with_separate_inputs_must_take_more_keys_though_it_has_a_cache():
    joined = "K, V = (torch.cat(pair, dim=2) for pair in zip(past_kv, (K, V)))"
    source = text(
        CROSS,
        "mask=None): => mask=None, past_kv=None):",
        "view(B, -1, => view(B, query.size(1),",
        f"S = Q => if past_kv is not None:\n            {joined}\n        S = Q",
        "query.shape)) => query.shape)), (K, V)",
    )
    judged = Judged(source)
    assert judged.verdict == "RE" and "form/more_keys" in judged.failed


@pytest.mark.torch
@pytest.mark.parametrize(
    ("short_cut", "verdict"),
    [
        ("S", "AC"),
        ("S * 2", "WA"),
        ("S.view(7)", "RE"),
        ("S.view(7) if self.training else S", "RE"),
    ],
)
def test_a_padding_mask_may_hide_nothing(short_cut, verdict):
    hiding = f"S = ({short_cut}) if mask.all() else S.masked_fill(mask[:, None, None] == 0,"
    source = text(CROSS, f"S = S.masked_fill(mask == 0, => {hiding}", "mask => padding_mask")
    source = source.replace("padding_masked_fill", "masked_fill")
    assert Judged(source, checks=["open_mask"]).verdict == verdict
