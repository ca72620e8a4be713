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
