"""The source of cases/: what each case holds, and what it is there to catch."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import Union

import numpy as np

from ..attention.answer import model_key, reference_answer, reference_rows
from ..attention.problem import Array, Problem
from ..attention.recipes import Recipe, cancelling_outputs, cancelling_scores, designed, swept
from ..attention.validation import LIMITS, to_problem
from .writing import case_text, recipe_text

Entries = Iterator[tuple[str, str, Union[Problem, Recipe]]]  # name, description, input

EXAMPLE = to_problem(
    {
        "X": [[1, 2, 0, 1], [0, 1, 1, 0]],
        "W_Q": [[1, 0, 1, 0], [0, 1, 0, 1], [1, -1, 0, 0], [0, 0, 1, -1]],
        "W_K": [[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1], [0, 0, 1, 1]],
        "W_V": [[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1]],
        "W_O": [[1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 1], [0, 1, 1, 0]],
        **{bias: [0, 0, 0, 0] for bias in ("b_Q", "b_K", "b_V", "b_O")},
        "h": 2,
    }
)
PUBLISHED_ANSWER = np.array([[3.0, 4.7768, 2.8884, 4.8884], [3.0, 3.0, 2.0, 4.0]])


def generate(seed: int | None = None) -> Iterator[tuple[str, str]]:
    """Each case's name and file text: the public set, or the private one of a seed."""
    about = "The published example, with its answer as printed. It omits h; only 2 fits."
    yield "sample/example", case_text(about, EXAMPLE, PUBLISHED_ANSWER)
    for name, about, source in entries(seed):
        if isinstance(source, Recipe):
            rows = [0, source.T // 2, source.T - 1]
            yield name, recipe_text(about, source, rows, reference_rows(source.draw(), rows))
        else:
            yield name, case_text(about, source, reference_answer(source)[0])


def entries(seed: int | None = None) -> Entries:
    """Every case but the published example. One that cannot be judged is drawn again."""
    if seed is None:
        yield from _drawn(0)
        return
    random = np.random.RandomState(seed)
    missing = {name for name, _, _ in _drawn(0)}
    while missing:
        for name, about, source in _drawn(random.randint(10**6, 2**30)):
            if name in missing and _can_be_judged(source):
                missing.remove(name)
                yield name, about, source


def _can_be_judged(source: Problem | Recipe) -> bool:
    return not model_key(source.draw() if isinstance(source, Recipe) else source).ill_conditioned


def _drawn(seed: int) -> Entries:
    """Every entry, with `seed` added to its own. The public set has 0."""
    groups = _shapes, _contents, _designed, _numeric, _random, _large
    return chain.from_iterable(group(seed) for group in groups)


def _rounded(problem: Problem, decimals: int = 2) -> Problem:
    return problem.map(lambda array: array.round(decimals) + 0.0)  # + 0.0 turns -0.0 into 0.0


def _plain(T: int, d_model: int, h: int, seed: int) -> Problem:
    recipe = Recipe(seed + 1000 * T + 10 * d_model + h, T, d_model, h)
    return _rounded(recipe.with_scores_near(1.5).draw())


def _whole(array: Array) -> Array:
    return np.rint(array).astype(np.int64)


def _shapes(seed: int) -> Entries:
    for name, shape, about in [
        ("single_head", (3, 4, 1), "h = 1: code that needs several heads, or drops the head axis."),
        ("head_per_column", (3, 4, 4), "h = d_model, so d_k = 1: a squeezed last axis."),
        ("single_token", (1, 4, 2), "T = 1: a squeezed token axis. The only weight is 1."),
        ("single_column", (3, 1, 1), "d_model = 1: a matrix that decays to a vector."),
        ("one_by_one", (1, 1, 1), "T = d_model = 1: a matrix that decays to a number."),
        ("t_equals_d_k", (3, 6, 2), "T = d_k: a wrong axis or transpose raises no error."),
        ("t_equals_d_model", (4, 4, 2), "T = d_model: a bias added by row raises no error."),
        ("t_equals_h", (3, 6, 3), "T = h: swapped token and head axes raise no error."),
        ("odd_sizes", (5, 15, 3), "T, h and d_k all differ: one size used for another."),
        ("prime_sizes", (7, 11, 1), "Prime T and d_model: code that halves or pairs things."),
        ("more_tokens_than_columns", (5, 2, 2), "T > d_model: a loop over the wrong size."),
    ]:
        yield f"edge/{name}", about, _plain(*shape, seed)
    for T, d_model, h in [(17, 4, 2), (33, 4, 2), (65, 4, 2), (129, 2, 1), (257, 2, 1)]:
        about = f"One token past a block of {T - 1}: a last block that is lost or padded."
        yield f"edge/length_{T:03}", about, _plain(T, d_model, h, seed)
    for own, name in [(100, "first"), (200, "second")]:
        about = "One of two cases of one shape with different weights: a cache between calls."
        yield f"edge/same_shape_{name}", about, _plain(4, 6, 2, seed + own)


def _contents(seed: int) -> Entries:
    p = _plain(3, 4, 2, seed)
    ints = p.map(lambda array: _whole(1.5 * array))
    yield "edge/all_ints", "Only ints: an integer buffer that truncates.", ints
    yield "edge/int_tokens", "Int X, float weights: X's type used for all.", p.but(X=ints.X)
    yield "edge/int_weights", "Float X, int weights: a cast to their type.", ints.but(X=p.X)
    biases = ("b_Q", "b_K", "b_V", "b_O")
    about = "Int matrices, float biases: a bias added in place to an int product."
    yield "edge/int_matrices", about, ints.but(**{name: getattr(p, name) for name in biases})
    about = "Float matrices, int biases: a sum that starts from the bias and keeps its type."
    yield "edge/int_biases", about, p.but(**{name: ints.W_O[i] for i, name in enumerate(biases)})
    mixed = np.array([ints.X[0].tolist(), *p.X[1:].tolist()], dtype=object)
    yield "edge/ints_then_floats", "A type guessed from X's first row.", p.but(X=mixed)
    zeros = p.but(X=np.zeros((4 + seed % 5 if seed else 3, 4))).map(np.zeros_like)
    yield "edge/all_zero", "Only zeros: a division by a norm or a maximum.", zeros
    X = np.vstack([p.X[:2], np.zeros((2, 4))])
    yield "edge/zero_tokens", "Rows of zeros are tokens, not padding.", p.but(X=X)
    unbiased = p.but(**{name: np.zeros(4) for name in biases})
    about = "All scores are 0: ties, and zero scores taken for a mask."
    yield "edge/uniform_attention", about, unbiased.but(W_Q=np.zeros((4, 4)))
    for name in biases:
        slip = "used in the wrong place (it has no effect)" if name == "b_K" else "left out"
        about = f"The only bias is {name}: that bias {slip}."
        alone = unbiased.but(**{name: np.array([1.5, -2.0, 0.5, 3.0])})
        yield f"edge/only_{name.lower()}", about, alone
    about = "Tokens repeat 3, 2 and 1 times: duplicates merged, or looked up by value."
    yield "edge/repeated_tokens", about, p.but(X=p.X[[0, 1, 0, 2, 0, 1]])
    about = "Identity weights, and T = h = d_k: a skipped layer's bias, or an axis found by size."
    identities = {f"W_{letter}": np.eye(9, dtype=np.int64) for letter in "QKVO"}
    yield "edge/identity_weights", about, _plain(3, 9, 3, seed).but(**identities)
    # Most sign patterns tie huge scores, and could not be judged. The public one does not.
    signs = _plain(3, 4, 2, seed + 2).map(lambda array: np.where(array < 0, -1, 1))
    extreme = {name: LIMITS[name[0]] * array for name, array in signs.arrays().items()}
    about = "Every value is an int on a limit: small integer types, and limits taken as exclusive."
    yield "edge/on_the_limits", about, p.but(**extreme)


def _designed(seed: int) -> Entries:
    random = np.random.RandomState(seed)
    for name, about, problem in _chosen_scores():
        yield f"numeric/{name}", about, _disguised(problem, random) if seed else problem


def _numeric(seed: int) -> Entries:
    p = _plain(4, 4, 2, seed)
    X = (p.X * [[0.001], [0.1], [10], [500]]).round(5)
    yield "numeric/token_scales", "Tokens from 1e-3 to 1e3: one scale for all rows.", p.but(X=X)
    about = "One head has huge scores, the other mild ones: one maximum for all heads."
    large = _rounded(p.but(X=10 * p.X, W_Q=p.W_Q * [9, 9, 0.1, 0.1], W_K=p.W_K * [9, 9, 0.1, 0.1]))
    yield "numeric/head_scales", about, large
    about = "Outputs near 1e6 with b_O = ±5: a bias lost in a large sum, and the tolerance itself."
    big = _rounded(Recipe(seed + 6, 3, 16, 2).draw())
    yield "numeric/large_outputs", about, big.but(b_O=5 * np.sign(big.b_O))
    about = "Only ints, with scores near 3e9: products in 32-bit integers."
    ints = Recipe(seed + 8, 6, 12, 1).draw().map(lambda array: _whole(np.abs(array)))
    yield "numeric/int_products", about, ints
    full = _rounded(Recipe(seed + 7, 5, 8, 1).draw())
    about = "Terms near 1e5 that cancel in each score: Q, K, W_Q, W_K or b_Q in float32."
    p = cancelling_scores(full.but(W_Q=full.W_Q / 1000, W_V=full.W_V / 1000), left=1e-5)
    yield "numeric/scores_cancel", about, _rounded(p, 12)
    about = "Terms near 1e5 that cancel in each output: V, H, W_V or W_O in float32."
    p = cancelling_outputs(full.but(W_Q=full.W_Q / 1e4, W_K=full.W_K / 1e4, b_Q=0 * full.b_Q), 1e-5)
    yield "numeric/outputs_cancel", about, _rounded(p, 12)


def _random(seed: int) -> Entries:
    for own, (name, shape, sizes, slip) in enumerate(
        [
            ("tiny", (4, 6, 3), (0.01, 0.5, 0.01), "output rounded too coarsely"),
            ("small", (6, 8, 2), (0.5, 0.5, 0.5), "a wrong mix of nearly even weights"),
            ("unit_a", (5, 6, 2), (1, 1, 1), "a wrong scale, axis or transpose"),
            ("unit_b", (9, 12, 4), (1, 1, 1), "a wrong scale, axis or transpose"),
            ("unit_c", (12, 24, 12), (1, 0.5, 1), "heads out of order when there are many"),
            ("unit_d", (6, 72, 1), (1, 0.2, 1), "a wide head that is cut short"),
            ("sharp", (10, 10, 2), (3, 1, 5), "errors that show when few keys matter"),
            ("sharper", (24, 8, 2), (10, 1, 5), "exp near the end of its range"),
            ("hundreds", (7, 9, 3), (100, 2, 5), "overflow with rows that are nearly one-hot"),
            ("full_range_a", (4, 4, 2), (1000, 10, 5), "overflow"),
            ("full_range_b", (16, 16, 4), (1000, 10, 5), "overflow"),
        ]
    ):
        about = "X within ±{}, weights ±{}, biases ±{}: {}.".format(*sizes, slip)
        yield f"random/{name}", about, _rounded(Recipe(seed + own, *shape, *sizes).draw(), 4)


def _large(seed: int) -> Entries:
    for own, (name, mild, saturated, slip) in enumerate(
        [
            ("long", (2048, 16, 1), (2048, 16, 1), "time and memory that grow with T²"),
            ("wide", (32, 768, 12), (24, 768, 4), "slow conversion and products"),
            ("many_heads", (259, 96, 48), (197, 64, 64), "a high cost for each head"),
        ]
    ):
        recipe = Recipe(seed + own, *mild).with_scores_near(2)
        yield f"large/{name}_mild", f"Scores near 2: {slip}.", recipe
        recipe = Recipe(seed + own, *saturated)
        yield f"large/{name}_saturated", f"The full range: {slip}.", recipe
    about = "Scores near 30 on a prime length past 1024: the last block of a tiled solution."
    yield "large/ragged_sharp", about, Recipe(seed + 3, 1031, 8, 2).with_scores_near(30)


def _chosen_scores() -> Iterator[tuple[str, str, Problem]]:
    """The entries whose scores are chosen, not drawn. A private set disguises them."""
    v, ones = [1.0, -2.0, 3.0], [1, 1, 1]
    about = "Scores just past 709: exp with no maximum subtracted."
    yield "exp_overflows", about, designed(ones, [720, 721, 719.5], v)
    about = "Each exp is finite but their sum is not: a guard on exp alone."
    yield "sum_overflows", about, designed(ones, [709.5, 709.2, 709.4], v)
    about = "All scores near -40: an epsilon added to an unshifted sum."
    yield "negative_scores", about, designed(ones, [-40, -41, -39.5], v)
    about = "All scores near -900: a maximum that starts at 0."
    yield "exp_underflows", about, designed(ones, [-900, -901, -899.5], v)
    about = "Rows near 900, 0 and -900: one maximum for the whole matrix."
    yield "rows_apart", about, designed([1, 0.001, -1], [900, 901, 899.5], v)
    about = "Scores from -1000 to 1000 in a row: its mean or minimum subtracted."
    yield "spread_row", about, designed([1, -1, 0.9], [-1000, 999, 1000], v)
    about = "Close scores from 25 to 600: scores clipped to keep exp finite."
    yield "clipped_scores", about, designed([1, 4, 24], [25, 25.1, 24.8], v)
    about = "Scores near 1e6 that differ by about 1: float32."
    q, k = [999.9, 999.3, 998.7], [999.0011, 999.0023, 999.0002]
    yield "close_millions", about, designed(q, k, v)
    about = "Scores near -1e7 that differ by about 1: float32, a large mask value."
    q, k = [-99.9, -99.3, -98.7], [999.00011, 999.00023, 999.00002]
    yield "close_negative", about, designed(q, k, [0.01, 0, -0.02], 10)
    about = "Weights down to 1e-13 on huge values: small weights dropped or raised."
    q, k = [0.08, 0.14, 0.19, 0.3], [0, -1, -1.01, -1.02]
    yield "faint_weights", about, designed(q, k, [0, 1000, 900, 800], 10)
    about = "Values near 1e5 that average to about 1: weights or V kept in float32."
    yield "values_cancel", about, designed([0.01] * 3, [0, 1, 2], [700.001, 800.003, -389.036], 10)
    about = "The best score keeps growing: a running softmax that is not rescaled."
    q, k = [1, -1] * 35, list(range(0, 980, 14))
    yield "rising_maximum", about, designed(q, k, [t % 7 for t in range(70)])
    about = "Rows from 0 down to -742: no shift when the top score is mild."
    yield "one_row_underflows", about, designed([0, 1, 0.5], [-741, -742, -740.5], v)
    about = "Rows from 0 up to 711: no shift when some score or row is mild."
    yield "one_row_overflows", about, designed([0, 1, 0.5], [710, 711, 709.5], v)
    about = "Rows near 371 and -371: one shift for all rows while scores are mild."
    yield "rows_just_apart", about, designed([1, -1, 0.5], [371, 372, 370.5], v)
    about = "Scores just under 700 on values near 1e4: exp(S) V with no shift."
    q, k = [1] * 4, [6.999, 6.998, 6.997, 6.996]
    yield "product_overflows", about, designed(q, k, [1000, 900, 800, 950], 10)
    about = "40 scores just under 707: no shift while each exp is finite."
    q, k = [1] * 40, [706.9 - t % 5 / 10 for t in range(40)]
    yield "long_sum_overflows", about, designed(q, k, [t % 3 / 4 for t in range(40)])
    about = "Rows from -724 to -739: no shift while exp is not yet 0."
    q, k = [0.98, 0.99, 1], [-739, -739.6, -739.3]
    yield "exp_loses_digits", about, designed(q, k, [1000, -900, -450])
    about = "Scores near 1e-8 on values that cancel: small numbers taken for 0."
    q, k = [1e-13, -2e-13, 3e-13], [1000, -900, 50]
    yield "tiny_scores", about, designed(q, k, [1000, -950, -50], 10)
    about = "Rows from ±1 to ±1e9 in one head, with ties: a shortcut past some size."
    yield "sweep_long", about, swept(_both_signs(1e-9, 67), d_model=8)
    about = "Rows from ±7e7 to ±7e11 in one head, with ties: a shortcut past some size."
    yield "sweep_wide", about, swept(_both_signs(1e-4, 9), d_model=64)
    about = "Heads near 1.2e13 and -1.2e13, with ties: a floor, a cap or one best key."
    yield "sweep_ends", about, swept(np.ones(6), d_model=128, h=2)
    about = "d_k = 1, with ties near ±1e8 in the last heads only: one best key."
    yield "narrow_ties", about, _narrow_ties()
    about = "Tokens that agree to 6 digits: close ones merged, or found by allclose."
    yield "twin_tokens", about, _twin_tokens()
    about = "All scores near -3e12, the lowest at this width: a maximum that starts at -1e9."
    yield "lowest_scores", about, _lowest_scores()
    about = "Sums of 64 tiny terms: weights of 1e-12 lost, or b_V in float32."
    yield "small_terms_add_up", about, _small_terms()


def _both_signs(least: float, steps: int) -> Array:
    """0, then ±least up to ±1 by equal ratios. Three digits are the same on every machine."""
    sizes = [float(f"{size:.3g}") for size in np.geomspace(least, 1, steps)]
    return np.append(0, np.outer(sizes, [1, -1]))


def _narrow_ties() -> Problem:
    k = [999.00002, 999.00002, 999, 999.00001]
    p = designed([999, -999, 9, -9], k, [0.01, -0.02, 0.03, 0], 10)
    return p.but(W_Q=p.W_Q[:, ::-1], W_K=p.W_K[:, ::-1], h=4)


def _twin_tokens() -> Problem:
    p = designed([0] * 3, [900] * 3, [900.0004, 900.0001, 899.9998], 10)
    p.W_V[1] = -10  # the values keep only what differs
    return p


def _lowest_scores() -> Problem:
    tens, fives = np.full((64, 64), 10), np.full(64, 5)
    X = np.repeat([[1000], [999], [998]], 64, axis=1)
    return Problem(X, tens, fives, -tens, -fives, tens, fives, 1, tens, fives)


def _small_terms() -> Problem:
    """The first token gets nearly all the weight, and the others' values reach O as 4e8."""
    X = np.full((5, 64), 1000.0)
    X[:, 0], X[:, 1] = [17, 21, 25, 29, 200], -8.0004  # the first key leads row i by X[i][0]
    X[0, 1] = X[0, 3:] = 0
    W_Q, W_K, W_V, W_O = np.zeros((4, 64, 64), np.int64)
    W_Q[0, 0] = W_K[1, 0] = 1
    W_K[2, 0] = W_V[3:] = W_O[:, 0] = 10  # keys near 1e4 lose their last digit in float32
    b_V = np.resize([4.50000023, -4.49999977], 64)  # in float32 these are ±4.5, and cancel
    zeros = np.zeros(64)
    return Problem(X, W_Q, zeros, W_K, zeros, W_V, b_V, 1, W_O, zeros)


def _disguised(p: Problem, random: np.random.RandomState) -> Problem:
    """Other arguments and another answer, from the same Q, K and V."""
    d, layers = p.d_model, {"W_Q": p.W_Q, "W_K": p.W_K, "W_V": p.W_V}
    # A column of X grows by the factor that its row of weights shrinks by, within the limits.
    least = np.maximum(np.abs(np.hstack(list(layers.values()))).max(axis=1) / LIMITS["W"], 0.5)
    most = LIMITS["X"] / np.maximum(np.abs(p.X).max(axis=0), LIMITS["X"] / 2)
    factor = random.uniform(least, most) * random.choice([-1, 1], d)
    order = random.permutation(d)
    return p.but(
        X=(p.X * factor)[:, order],
        **{name: (W / factor[:, None])[order] for name, W in layers.items()},
        W_O=p.W_O[:, order] * random.uniform(0.9, 1, d).round(3) * random.choice([-1, 1], d),
        b_O=random.uniform(-1, 1, d).round(2),
    ).map(lambda array: array + 0.0)  # turns -0.0 into 0.0
