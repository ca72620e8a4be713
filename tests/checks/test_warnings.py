"""Faults that no case can fairly reject get a warning, and their right twins get none."""

import pytest

from forms import ARRAYS, CROSS, QKV, WEIGHTS, Judged, table, text

KEEPS = "torch.softmax(S, dim=-1) * (torch.rand_like(S) > self.drop.p) if self.training else"


@pytest.mark.parametrize(
    "name, changes, words",
    table(
        [
            (ARRAYS, ["-1e9, S) => -1e9, S); mask[...] = 0"], "it changes its argument mask"),
            (
                WEIGHTS,
                ["@ W_o => .astype(query.dtype) @ W_o", "query, key, value, W => query, W"]
                + ["key @ => query @", "value @ => query @", "query => x"],
                "where x is an array of ints",
            ),
            (
                ARRAYS,
                [
                    "S = np.where(mask, -1e9, S) => pass",
                    "P = E => E = E if mask is None else E * mask; P = E",
                ],
                "hides a score far above the others",
            ),
            (CROSS, ["self.drop(torch.softmax(S, dim=-1)) => S.softmax(-1)"], "drops nothing"),
            (
                CROSS,
                [f"self.drop(torch.softmax(S, dim=-1)) => {KEEPS} S.softmax(-1)"],
                "changes the average output",
            ),
            (
                CROSS,
                ["dropout=0.1 => dropout=0.1, batch_first=True"],
                "wrong with batch_first=False",
            ),
        ]
    ),
)
def test_a_fault_outside_the_cases_is_a_warning(name, changes, words):
    judged = Judged(text(name, *changes))
    assert judged.verdict == "AC" and words in " ".join(judged.notes), judged.notes
    assert not any(words in note for note in Judged(text(name)).notes)


def test_a_flag_for_padding_is_not_taken_for_the_causal_one():
    changes = "mask=None => pad_mask=False", "mask is not None => not pad_mask"
    source = text(ARRAYS, *changes, "where(mask, -1e9, S) => where(np.tri(len(x)), S, -1e9)")
    assert Judged(source, causal=True).verdict == "AC"


def test_a_class_that_inherits_its_heads_is_chosen_over_its_base():
    source = text(ARRAYS) + "\n\nclass SelfAttention(MultiHeadAttention):\n    pass\n"
    assert "class SelfAttention(" in Judged(source).summary


@pytest.mark.torch
def test_a_table_that_is_only_read_gets_no_warning():
    pytest.importorskip("torch")
    source = """
import torch
def attention(q, k, v, cos, sin):
    q, k = (x * cos + torch.cat(x.chunk(2, -1)[::-1], -1) * sin * SIGN(x) for x in (q, k))
    return (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
def SIGN(x):
    return torch.where(torch.arange(x.shape[-1]) < x.shape[-1] // 2, -1, 1)
"""
    judged = Judged(source)
    assert (judged.verdict, judged.notes) == ("AC", []) and "RoPE" in judged.summary


def test_a_flag_for_the_weights_is_tried_with_each_feature():
    changes = (
        "mask=None => mask=None, need_weights=False",
        "not None => not None and not need_weights",
    )
    assert "its output is wrong with need_weights=True" in Judged(text(QKV, *changes)).notes
    assert not Judged(text(QKV, changes[0])).notes


@pytest.mark.parametrize("diagonal", [0, 1])
def test_a_sequence_that_outgrows_a_table_is_tried_too(diagonal):
    table = "import numpy as np => import numpy as np\nPAST = np.tri(40)"
    seen = f"PAST[:T, :T] if T <= 40 else np.tri(T, k={diagonal})"
    hide = f"E = np => T = S.shape[-1]; S = np.where({seen}, S, -np.inf); E = np"
    judged = Judged(text(QKV, table, hide), causal=True)
    assert judged.verdict == "AC" and "T up to 40" in judged.summary
    assert any("more than 40 tokens" in note for note in judged.notes) == bool(diagonal)


def test_code_with_a_cache_need_not_take_more_keys_than_queries():
    changes = "mask=None => mask=None, past=None", "S = Q @ K => S = Q @ K.reshape(Q.shape)"
    judged = Judged(text(QKV, *changes))
    assert judged.verdict == "AC" and "more keys than queries" in " ".join(judged.notes)
    assert Judged(text(QKV, changes[1])).verdict == "RE"
