"""Which uses of a mask, a flag or a rate a submission is held to, and which it is spared."""

from forms import ARRAYS, QKV, Judged, text

CAUSAL = [
    "mask=None => mask=None, causal=False",
    "    E = np.exp =>     if causal:\n"
    "        S = np.where(np.tri(*S.shape[-2:]), S, -np.inf)\n    E = np.exp",
]


def test_padding_that_is_refused_with_holes_is_accepted():
    hiding = "assert (np.diff(1 * mask) >= 0).all(); S = np.where(mask, -1e9, S)"
    changes = f"S = np.where(mask, -1e9, S) => {hiding}", "mask => padding_mask"
    judged = Judged(text(ARRAYS, *changes))
    assert (judged.verdict, judged.notes) == ("AC", []) and "form/padding" in judged.ran


def test_a_mask_that_is_a_switch_for_causal_attention_is_no_crash():
    changes = "mask is not None => mask", "where(mask, -1e9, S) => where(np.tri(len(x)), S, -1e9)"
    judged = Judged(text(ARRAYS, *changes))
    assert judged.verdict == "AC" and "a switch for causal attention" in judged.untested["mask"]


def test_the_causal_triangle_may_start_in_either_corner():
    corner = "np.tri(*S.shape[-2:]) => np.tri(*S.shape[-2:], S.shape[-1] - S.shape[-2])"
    judged = Judged(text(QKV, *CAUSAL, corner))
    assert judged.verdict == "AC" and {"form/causal_flag", "form/more_keys"} <= judged.ran


def test_features_that_it_refuses_together_are_listed_as_untested():
    judged = Judged(text(QKV, *CAUSAL, "if causal: => if causal:\n        assert mask is None"))
    assert judged.verdict == "AC" and "refuses to be called" in judged.untested["mask+causal_flag"]


DROPOUT = [
    "x, mask=None => x, mask=None, dropout=0.1, training=True",
    "return (P @ V) => kept = (np.random.rand(*P.shape) >= dropout) / (1 - dropout)\n"
    "        P = P * kept if training else P\n        return (P @ V)",
]


def test_dropout_must_obey_a_training_switch():
    assert Judged(text(ARRAYS, *DROPOUT)).verdict == "AC"
    assert "form/dropout" in Judged(text(ARRAYS, *DROPOUT, "if training => if True")).failed


def test_a_fault_that_needs_three_features_is_found():
    forgets = "if causal => if causal and not (dropout and mask is not None)"
    rate = "causal=False => causal=False, dropout=0.0, training=False"
    judged = Judged(text(QKV, *CAUSAL, rate, forgets))
    assert judged.verdict == "WA" and all(name.count("+") >= 2 for name in judged.failed)
