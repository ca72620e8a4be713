"""The model's answers beyond the statement, against an oracle that shares no code with it."""

import math
from itertools import combinations

import numpy as np
import pytest

from mha_judge.attention import forward
from mha_judge.attention.answer import best_key
from mha_judge.attention.problem import BATCH
from mha_judge.attention.recipes import random_problem
from mha_judge.calling.form import MASKED_REACH, Form
from mha_judge.variants import FEATURES
from mha_judge.variants.causal import ALWAYS
from support import run_here

SHAPES = [(1, 1, 1), (2, 4, 4), (7, 6, 2), (20, 4, 2)]
SEATS = {
    "batch_first": 0,
    "batch_last": 3,
    "mask": 1,
    "padding": 1,
    "other_layout": 3,
}  # within a batch
EXTRA_KEYS = {"other_keys": 0, "other_values": 0, "more_keys": 2, "fewer_keys": -1}
MASKS = {"mask", "padding"}
CACHES = {"cache", "cache_from_empty", "cache_again", "cache_in_twos", "cache_long_prompt"}
NAMES = [name for name in FEATURES if name != "backward" and "switch" not in name]
# No call has two features of one of these sets, or positions with keys from another sequence.
APART = [{"groups", "one_key_head"}, {"tiles", "ragged_tiles"}, {*CACHES, "padding"}]
APART += [{*EXTRA_KEYS, *names} for names in (CACHES, ["rope"], ["window"])]
APART += [{"padding", "window"}]
PAIRS = [pair for pair in combinations(NAMES, 2) if not any(set(pair) <= s for s in APART)]
COMBINED = ["", *NAMES, *map("+".join, PAIRS), "other_values+mask+padding+causal_flag+dropout"]


def having(names, *shape, causal=False):
    features = [FEATURES[name] for name in names.split("+") if name]
    p = random_problem(*shape).adding(*features, *([ALWAYS] if causal else []))
    return Form().fit(p) if {"rope", "groups", "one_key_head"} & set(names_of(p)) else p


def names_of(p):
    return [feature.name for feature in p.features]


def tokens(p):
    """The three inputs, drawn as saved cases expect them to be."""
    for name in set(names_of(p)) & set(EXTRA_KEYS):
        shape = 2, max(p.T + EXTRA_KEYS[name], 1), p.d_model
        keys, values = (4 * np.random.RandomState(p.neighbour).random_sample(shape) - 2).round(3)
        return p.X, keys, values if name == "other_values" else keys
    return p.X, p.X, p.X


def seen_by_each(p):
    """For each query, the keys that none of the features hides."""
    names, count = names_of(p), len(tokens(p)[1])
    padded = (1 if {"batch_last", "other_layout"} & {*names} else 2) + p.neighbour
    kept = max(count - padded % 3, 1) if "padding" in names else count
    prompt = max((p.T + 1) // 2, p.T - 4) if CACHES & set(names) else p.T
    prompt = 1 if "cache_from_empty" in names else prompt
    prompt = max(p.T - 1, 1) if "cache_long_prompt" in names else prompt
    drawn = np.random.RandomState(1 + p.neighbour).random_sample((p.T, count)) < 0.55

    def sees(t, s):
        if s > t and ("causal" in names or "causal_flag" in names):
            return False
        if "window" in names and not 0 <= t - s <= 2:
            return False
        if CACHES & set(names) and (t >= prompt or s >= prompt):
            is_first_of_two = "cache_in_twos" in names and t >= prompt and (t - prompt) % 2 == 0
            return s <= t + is_first_of_two
        if "window" in names and s == t:
            return True
        return "mask" not in names or drawn[t, s] or s == min(t // 2, kept - 1)

    return [[s for s in range(kept) if sees(t, s)] for t in range(p.T)]


def turned(M, positions, p):
    """Each adjacent pair of columns is a complex number, and is multiplied by one of size 1."""
    if "rope" not in names_of(p):
        return M
    rates = 10_000.0 ** (-2 * np.arange(p.d_k // 2) / p.d_k)
    pairs = np.ascontiguousarray(M).view(complex)
    return (pairs * np.exp(1j * np.multiply.outer(positions, rates))).view(float)


def shared(head, p):
    """The columns of K and V that a head uses: those of the first head of its group."""
    names, count = names_of(p), p.h
    if "groups" in names:
        count = min(n for n in range(2, p.h) if p.h % n == 0)
    size = p.h if "one_key_head" in names else p.h // count
    return head - head[0] % (size * p.d_k)


def oracle(p):
    """One query at a time, over only the keys that it sees: nothing is hidden by a number."""
    queries, keys, values = tokens(p)
    H = np.zeros(p.X.shape)
    for t, (x, seen) in enumerate(zip(queries, seen_by_each(p))):
        for head in np.split(np.arange(p.d_model), p.h):
            q = turned((x @ p.W_Q + p.b_Q)[head], t, p)
            K = turned((keys[seen] @ p.W_K + p.b_K)[:, shared(head, p)], seen, p)
            scores = K @ q / math.sqrt(len(head))
            weights = np.exp(scores - np.logaddexp.reduce(scores))
            H[t, head] = weights @ (values[seen] @ p.W_V + p.b_V)[:, shared(head, p)]
    return H @ p.W_O + p.b_O


def assert_close(got, want):
    np.testing.assert_allclose(got, want, atol=1e-11, equal_nan=False)


@pytest.mark.parametrize("names", COMBINED)
def test_the_answer_is_the_oracles(names):
    for shape in SHAPES:
        for causal in (False, True):
            p = having(names, *shape, causal=causal)
            want = oracle(p)
            assert_close(best_key(p).want, want)
            assert_close(forward.evaluate(p).O, want)


@pytest.mark.parametrize("names", COMBINED)
def test_each_sequence_of_a_batch_has_its_own_keys_and_masks(names):
    for one in having(names, 7, 6, 2).batch():
        assert_close(forward.evaluate(one).O, oracle(one))


@pytest.mark.parametrize("names", ["mask", "mask+padding", "more_keys+mask"])
def test_a_mask_is_followed_across_the_models_tiles(names):
    p = having(names, 400, 2, 1, causal=True)
    assert_close(best_key(p).want, oracle(p))


@pytest.mark.torch
@pytest.mark.parametrize("names", [one for one in COMBINED if "rope" not in one])
def test_the_answer_is_pytorchs_for_the_whole_batch(names):
    torch = pytest.importorskip("torch")
    p = Form().fit(having(names, 7, 6, 2))
    batch = p.batch()
    Q, K, V = (
        torch.tensor(np.stack([tokens(one)[i] @ W + b for one in batch])).unflatten(2, (p.h, -1))
        for i, (W, b) in enumerate([(p.W_Q, p.b_Q), (p.W_K, p.b_K), (p.W_V, p.b_V)])
    )
    mask, is_causal = None, "causal_flag" in names
    if {*MASKS, *CACHES, "window"} & set(
        names_of(p)
    ):  # PyTorch takes a mask or its flag, so the mask holds both
        rows = [[np.isin(range(K.shape[1]), seen) for seen in seen_by_each(one)] for one in batch]
        mask, is_causal = torch.tensor(np.array(rows))[:, None], False
    K, V = (M[:, :, :: p.h // p.key_heads] for M in (K, V))  # PyTorch shares them out itself
    H = torch.nn.functional.scaled_dot_product_attention(
        *(M.transpose(1, 2) for M in (Q, K, V)), mask, is_causal=is_causal, enable_gqa=True
    )
    O = H.transpose(1, 2).flatten(2).numpy() @ p.W_O + p.b_O
    seat = max(SEATS.get(name, 0) for name in ["", *names_of(p)])
    assert_close(best_key(p).want, O[seat])


@pytest.mark.parametrize("names", [one for one in COMBINED if MASKS & set(one.split("+"))])
def test_a_mask_hides_something_but_never_a_whole_row(names):
    for T in range(1, 20):
        for one in having(names, T, 2, 1, causal=True).batch():
            assert one.visible().any(axis=1).all()
    assert not having(names, 6, 2, 1).visible().all()


def test_the_sequences_of_a_batch_and_the_three_inputs_all_differ():
    for name, seat in SEATS.items():
        p = having(name, 5, 6, 2)
        batch = p.batch()
        assert batch[seat].X is p.X and len({one.X.tobytes() for one in batch}) == BATCH
    batch = having("other_values+batch_last", 5, 6, 2).batch()
    assert len({X.tobytes() for one in batch for X in one.tokens()}) == 3 * BATCH
    assert [having(name, 5, 6, 2).key_count for name in ("more_keys", "fewer_keys")] == [7, 4]


@pytest.mark.parametrize("lacks", [(), ("W_Q", "b_Q", "W_K", "b_K")])
def test_causal_scores_stay_where_a_mask_of_minus_10000_works(lacks):
    a = random_problem(5, 6, 2)
    fitted = Form(always=(ALWAYS,), lacks=lacks).fit(a.but(X=a.X * 1e3))
    assert np.abs(forward.evaluate(fitted).scores).max() == pytest.approx(MASKED_REACH)


def test_explain_hides_the_future_on_request():
    plain, causal = (
        run_here("explain", "sample/example", *flag).stdout for flag in ([], ["--causal"])
    )
    assert "-inf" in causal and "-inf" not in plain
