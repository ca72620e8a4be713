"""A cache that a method of the layer has to prepare."""

import pytest

from forms import Judged, text

pytestmark = pytest.mark.torch


def judged(*changes):
    return Judged(text("module_set_up_cache", *changes))


@pytest.mark.parametrize("changes", [[], [", dtype=torch.float16 => ", "=dtype => =torch.float32"]])
def test_it_is_set_up_and_tested(changes):
    result = judged(*changes)
    assert result.verdict == "AC" and "cache" in result.tested, result.message


@pytest.mark.parametrize(
    ("slip", "verdict"),
    [
        ("k.size(2) - T + 1 => 1", "WA"),
        (
            "k, v = self.room[:, :B, :, : self.filled] => k, v = self.room[:, :B, : self.filled]",
            "RE",
        ),
    ],
)
def test_a_slip_in_it_fails(slip, verdict):
    assert judged(slip).verdict == verdict


@pytest.mark.parametrize(
    "changes",
    [
        ["(self, max_batch_size=1 => (self, pages, max_batch_size=1"],
        ["self.filled = 0 => self.filled = self.given_by_the_model"],
        [  # all of its room is returned, for the caller to mask
            "(self, x): => (self, x, input_pos=None, mask=None):",
            "self.room[:, :B, :, start : self.filled] => self.room[:, :B, :, input_pos]",
            "k, v = self.room[:, :B, :, : self.filled] => k, v = self.room[:, :B]",
            "        scores = ( =>         future = future if mask is None else ~mask\n"
            "        scores = (",
        ],
    ],
)
def test_one_that_needs_more_is_listed_as_untested(changes):
    result = judged(*changes)
    assert result.verdict == "AC" and "cache" in result.untested, result.message


BEHIND_A_SWITCH = [
    "n_heads): => n_heads, use_cache=False):",
    "    def setup_cache(self, max_batch_size=1, max_seq_len=2048, dtype=torch.float16): => "
    "        max_batch_size, max_seq_len, dtype = 4, 2048, torch.float32\n"
    "        if not use_cache:\n            return",
    "room => kv_cache",
]


@pytest.mark.parametrize(("slip", "verdict"), [([], "AC"), (["k.size(2) - T + 1 => 1"], "WA")])
def test_a_cache_in_float32_behind_a_switch_is_tested(slip, verdict):
    result = judged(*BEHIND_A_SWITCH, *slip)
    assert result.verdict == verdict and "form/cache" in result.ran


@pytest.mark.parametrize("columns", ["", "-T:"])
def test_a_mask_gets_a_shape_that_also_suits_the_cache(columns):
    result = judged(
        "(self, x): => (self, x, mask=None):",
        "        scores = =>         if mask is not None and self.room is None:\n"
        "            future = future | mask\n"
        "        elif mask is not None:\n"
        f"            future[:, {columns or ':'}] |= mask\n        scores =",
    )
    assert result.verdict == "AC" and "form/mask+cache" in result.ran, result.message
