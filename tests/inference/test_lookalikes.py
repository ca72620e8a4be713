"""Slips that another way of calling would hide, or would explain wrongly."""

import pytest

from forms import CROSS, FUSED, Judged, text
from mha_judge import check
from support import write

pytestmark = pytest.mark.torch


def test_keys_times_queries_is_not_taken_for_other_names_of_the_layers():
    source = text(CROSS, "Q @ K.transpose(2, 3) => K @ Q.transpose(2, 3)")
    report = check(write("attempt.py", source))
    assert not report.accepted and "S = K @ Q" in source.split("\n")[report.diagnosis[0].line - 1]


def test_a_lone_mask_with_a_longer_name_may_not_always_crash():
    source = text(
        CROSS,
        "mask=None => src_mask=None",
        "if mask is => if src_mask is",
        "mask == 0 => src_mask.sum(9)",
    )
    assert Judged(source).verdict == "RE"


def test_the_sizes_of_a_fused_layer_in_the_other_order_are_mended():
    source = text(FUSED, "config.n_embd, 3 * config.n_embd => 3 * config.n_embd, config.n_embd")
    [hint] = check(write("attempt.py", source)).diagnosis
    assert "self.qkv =" in source.split("\n")[hint.line - 1]


def test_single_letters_may_be_the_width_and_the_heads():
    source = text(
        CROSS,
        "heads, d_model, => H, A,",
        "= heads, d_model // heads => = A, H // A",
        "d_model => H",
    )
    assert Judged(source).verdict == "AC"
