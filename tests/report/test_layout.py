"""Spaces and line breaks, in both languages."""

import pytest

from mha_judge.messages import Message
from mha_judge.report.language import speaking, text
from mha_judge.report.layout import wrap


@pytest.mark.parametrize("whole", ["`K.transpose(0, 2, 1) @ Q`", "(h, T, d_k) = (2, 5, 3)"])
@pytest.mark.parametrize("words", ["word ", "汉字"])
def test_no_line_breaks_within_code_or_a_shape(whole, words):
    for count in range(12):
        assert any(whole in line for line in wrap(f"{words * count} {whole}; {words}", 40))


@pytest.mark.parametrize(
    ("name", "want"),
    [
        (Message("the scores"), "计算注意力分数"),
        (Message("dS / √d_k"), "计算 dS / √d_k"),
        ("分数", "计算 分数"),  # the user's own word stays apart
    ],
)
def test_a_space_stands_only_between_chinese_and_other_letters(name, want):
    with speaking("zh"):
        assert text(Message("compute {name}", name=name)) == want
