"""Code that the judge may have misread is declined, and not failed."""

from forms import QKV, Judged, text


def test_a_number_of_heads_that_is_built_in_is_named():
    source = """import numpy as np
def attention(Q, K, V):
    Q, K, V = (M.reshape(len(M), 2, -1).swapaxes(0, 1) for M in (Q, K, V))
    E = np.exp(Q @ K.swapaxes(1, 2) / np.sqrt(Q.shape[2]))
    return np.hstack(list(E / E.sum(axis=2, keepdims=True) @ V))
"""
    judged = Judged(source)
    assert judged.verdict == "CE" and "number of heads" in judged.message


def test_code_that_holds_no_number_of_attention_is_declined():
    judged = Judged("import numpy as np\ndef attention(Q, K, V):\n    return np.tanh(Q + K) * V")
    assert judged.verdict == "CE" and "no number of attention" in judged.message


def test_scores_with_a_wrong_scale_show_that_the_call_was_understood():
    changes = "Q.shape[-1]) => Q.shape[-2])", "P @ V, P => (P @ K + 1) / 3"
    assert Judged(text(QKV, *changes)).verdict == "WA"


def test_attention_whose_name_starts_like_a_helpers_is_found():
    assert Judged(text(QKV, "def attention => def split_k_attention")).verdict == "AC"
