"""One repair of each kind, quick enough for every Python: the syntax tree differs among them."""

import pytest

from mha_judge import check
from support import mended, slipped


@pytest.mark.parametrize(
    "style, old, new",
    [
        ("in_place", "np.sqrt(dk)", "np.sqrt(d)"),
        ("in_place", "K.transpose(0, 2, 1)", "K.T"),
        ("head_slices", "    return exps / np", "    weights = exps / np"),
        ("head_slices", "            heads.append", "        heads.append"),
    ],
    ids=["a name", "a transpose", "a new statement", "a moved line"],
)
def test_a_slip_is_found_and_mended(style, old, new):
    path, [line] = slipped(style, old, new)
    [finding] = check(path, group="sample", fix=True).diagnosis
    assert finding.line == line
    assert check(mended(path, [finding]), group=["sample", "random"]).accepted
