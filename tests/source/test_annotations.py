"""A name that only an annotation uses costs no verdict, but one that is undefined is told."""

import pytest

from forms import ARRAYS, Judged, text


@pytest.mark.parametrize(
    ("annotation", "top", "is_told"),
    [
        ("Tokens", "", True),
        ("Optional[Tokens]", "", True),
        ("'Tokens'", "", False),
        ("List[float]", "", False),
        ("np.ndarray", "", False),
        ("Tokens", "Tokens = list\n", False),
        ("Tokens", "from __future__ import annotations\n", False),
    ],
)
def test_an_undefined_name_gets_a_warning(annotation, top, is_told):
    changes = f"self, x, => self, x: {annotation},", f"import numpy => {top}import numpy"
    judged = Judged(text(ARRAYS, *changes))
    assert judged.verdict == "AC"
    assert ["annotations use Tokens," in note for note in judged.notes] == [True] * is_told
