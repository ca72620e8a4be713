"""A call that the usual task never makes is a limit: it is named, and --require forbids it."""

import pytest

from forms import ARRAYS, QKV, WEIGHTS, Judged, text

ONE_INPUT = [
    "query, key, value, W => query, W",
    "key @ => query @",
    "value @ => query @",
    "query => x",
]


@pytest.mark.parametrize(
    ("name", "changes", "limit"),
    [
        (ARRAYS, ["-1e9, S) => -1e9, S); mask[...] = 0"], "in_place"),
        (QKV, ["S = Q @ => Q /= 2; S = 2 * Q @"], "in_place"),
        (WEIGHTS, ["@ W_o => .astype(query.dtype) @ W_o", *ONE_INPUT], "ints"),
        (ARRAYS, ["-1e9 => -np.inf"], "empty_rows"),
        (QKV, ["S = Q @ K => S = Q @ K.reshape(Q.shape)"], "cross"),
    ],
)
def test_a_limit_is_named_and_may_be_forbidden(name, changes, limit):
    judged = Judged(text(name, *changes))
    assert judged.verdict == "AC" and limit in judged.limits
    assert Judged(text(name, *changes), require=limit).verdict in ("WA", "RE")
    assert Judged(text(name), require=limit).verdict == "AC"


def test_a_flag_for_padding_is_not_taken_for_the_causal_one():
    changes = "mask=None => pad_mask=False", "mask is not None => not pad_mask"
    source = text(ARRAYS, *changes, "where(mask, -1e9, S) => where(np.tri(len(x)), S, -1e9)")
    assert Judged(source, causal=True).verdict == "AC"


def test_a_class_that_inherits_its_heads_is_chosen_over_its_base():
    source = text(ARRAYS) + "\n\nclass SelfAttention(MultiHeadAttention):\n    pass\n"
    assert "class SelfAttention(" in Judged(source).summary


@pytest.mark.torch
def test_a_table_that_is_only_read_is_no_limit():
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
    assert (judged.verdict, judged.limits) == ("AC", {}) and "RoPE" in judged.summary


@pytest.mark.parametrize("diagonal", [0, 1])
def test_a_sequence_that_outgrows_a_table_is_tried_too(diagonal):
    table = "import numpy as np => import numpy as np\nPAST = np.tri(40)"
    seen = f"PAST[:T, :T] if T <= 40 else np.tri(T, k={diagonal})"
    hide = f"E = np => T = S.shape[-1]; S = np.where({seen}, S, -np.inf); E = np"
    judged = Judged(text(QKV, table, hide), causal=True)
    assert judged.verdict == "AC" and "T up to 40" in judged.summary
    assert ("more than 40 tokens" in judged.limits.get("length", "")) == bool(diagonal)


@pytest.mark.parametrize("name", ["cross", "encoder_decoder"])
def test_a_function_that_names_cross_attention_must_take_more_keys(name):
    changes = "S = Q @ K => S = Q @ K.reshape(Q.shape)", f"def attention => def {name}_attention"
    assert Judged(text(QKV, *changes)).verdict == "RE"


@pytest.mark.parametrize(
    ("flag", "verdict"),
    [("causal=False, window=None):", "AC"), ("window=None):\n    causal = False", "WA")],
)
def test_a_window_may_leave_the_future_to_a_causal_flag(flag, verdict):
    far = "S = np.where(np.tri(*S.shape[2:], -window), -np.inf, S) if window else S"
    judged = Judged(
        text(WEIGHTS, f"causal=False): => {flag}", f"    E = np =>     {far}\n    E = np")
    )
    assert judged.verdict == verdict and ("window_ahead" in judged.limits) == (verdict == "AC")
