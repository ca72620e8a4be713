"""The source of cases/: what each case holds, and what it is there to catch."""

from collections.abc import Iterator
from itertools import chain
from typing import Union

import numpy as np

from ..attention import reference
from ..attention.inputs import Array, Inputs
from ..attention.recipes import Recipe, designed
from ..attention.validation import LIMITS, to_inputs
from .writing import case_text, recipe_text

Entries = Iterator[tuple[str, str, Union[Inputs, Recipe]]]  # name, description, input

EXAMPLE = to_inputs(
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


def generate() -> Iterator[tuple[str, str]]:
    """Each case's name and file text. Answers come from the reference."""
    about = "The published example, with its answer as printed. It omits h; only 2 fits."
    yield "sample/example", case_text(about, EXAMPLE, PUBLISHED_ANSWER)
    for name, about, source in chain(_shapes(), _contents(), _numeric(), _random(), _large()):
        if isinstance(source, Recipe):
            rows = [0, source.T // 2, source.T - 1]
            yield name, recipe_text(about, source, rows, reference.answer_rows(source.draw(), rows))
        else:
            yield name, case_text(about, source, reference.timed_answer(source)[0])


def _rounded(inputs: Inputs, decimals: int = 2) -> Inputs:
    return inputs.map(lambda array: array.round(decimals) + 0.0)  # + 0.0 turns -0.0 into 0.0


def _plain(T: int, d_model: int, h: int, scores: float = 1.5, seed: int = 0) -> Inputs:
    recipe = Recipe(seed + 1000 * T + 10 * d_model + h, T, d_model, h)
    return _rounded(recipe.with_scores_near(scores).draw())


def _whole(array: Array) -> Array:
    return np.rint(array).astype(np.int64)


def _shapes() -> Entries:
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
        yield f"edge/{name}", about, _plain(*shape)
    for T, d_model, h in [(17, 4, 2), (33, 4, 2), (65, 4, 2), (129, 2, 1), (257, 2, 1)]:
        about = f"One token past a block of {T - 1}: a last block that is lost or padded."
        yield f"edge/length_{T:03}", about, _plain(T, d_model, h)
    for seed, name in enumerate(["first", "second"], start=1):
        about = "One of two cases of one shape with different weights: a cache between calls."
        yield f"edge/same_shape_{name}", about, _plain(4, 6, 2, seed=100 * seed)


def _contents() -> Entries:
    a = _plain(3, 4, 2)
    ints = a.map(lambda array: _whole(1.5 * array))
    yield "edge/all_ints", "Only ints: an integer buffer that truncates.", ints
    yield "edge/int_tokens", "Int X, float weights: X's type used for all.", a.but(X=ints.X)
    yield "edge/int_weights", "Float X, int weights: a cast to their type.", ints.but(X=a.X)
    biases = ("b_Q", "b_K", "b_V", "b_O")
    about = "Int matrices, float biases: a bias added in place to an int product."
    yield "edge/int_matrices", about, ints.but(**{name: getattr(a, name) for name in biases})
    about = "Float matrices, int biases: a sum that starts from the bias and keeps its type."
    yield "edge/int_biases", about, a.but(**{name: ints.W_O[i] for i, name in enumerate(biases)})
    mixed = np.array([ints.X[0].tolist(), *a.X[1:].tolist()], dtype=object)
    yield "edge/ints_then_floats", "A type guessed from X's first row.", a.but(X=mixed)
    yield "edge/all_zero", "Only zeros: a division by a norm or a maximum.", a.map(np.zeros_like)
    X = np.vstack([a.X[:2], np.zeros((2, 4))])
    yield "edge/zero_tokens", "Rows of zeros are tokens, not padding.", a.but(X=X)
    unbiased = a.but(**{name: np.zeros(4) for name in biases})
    about = "All scores are 0: ties, and zero scores taken for a mask."
    yield "edge/uniform_attention", about, unbiased.but(W_Q=np.zeros((4, 4)))
    for name in biases:
        slip = "used in the wrong place (it has no effect)" if name == "b_K" else "left out"
        about = f"The only bias is {name}: that bias {slip}."
        alone = unbiased.but(**{name: np.array([1.5, -2.0, 0.5, 3.0])})
        yield f"edge/only_{name.lower()}", about, alone
    about = "Tokens repeat 3, 2 and 1 times: duplicates merged, or looked up by value."
    yield "edge/repeated_tokens", about, a.but(X=a.X[[0, 1, 0, 2, 0, 1]])
    # Most sign patterns tie huge scores, and could not be judged. This one does not.
    signs = _plain(3, 4, 2, seed=2).map(lambda array: np.where(array < 0, -1, 1))
    extreme = {name: LIMITS[name[0]] * array for name, array in signs.arrays().items()}
    about = "Every value is an int on a limit: small integer types, and limits taken as exclusive."
    yield "edge/on_the_limits", about, a.but(**extreme)


def _numeric() -> Entries:
    v, ones = [1.0, -2.0, 3.0], [1, 1, 1]
    for name, about, inputs in [
        ("exp_overflows", "Scores just past 709: exp with no maximum subtracted.",
         designed(ones, [720, 721, 719.5], v)),
        ("sum_overflows", "Each exp is finite but their sum is not: a guard on exp alone.",
         designed(ones, [709.5, 709.2, 709.4], v)),
        ("negative_scores", "All scores near -40: an epsilon added to an unshifted sum.",
         designed(ones, [-40, -41, -39.5], v)),
        ("exp_underflows", "All scores near -900: a maximum that starts at 0.",
         designed(ones, [-900, -901, -899.5], v)),
        ("rows_apart", "Rows near 900, 0 and -900: one maximum for the whole matrix.",
         designed([1, 0.001, -1], [900, 901, 899.5], v)),
        ("spread_row", "Scores from -1000 to 1000 in a row: its mean or minimum subtracted.",
         designed([1, -1, 0.9], [-1000, 999, 1000], v)),
        ("clipped_scores", "Close scores from 25 to 600: scores clipped to keep exp finite.",
         designed([1, 4, 24], [25, 25.1, 24.8], v)),
        ("close_millions", "Scores near 1e6 that differ by about 1: float32.",
         designed([999.9, 999.3, 998.7], [999.0011, 999.0023, 999.0002], v)),
        ("close_negative", "Scores near -1e7 that differ by about 1: float32, a large mask value.",
         designed([-99.9, -99.3, -98.7], [999.00011, 999.00023, 999.00002], [0.01, 0, -0.02], 10)),
        ("faint_weights", "Weights down to 1e-13 on huge values: small weights dropped or raised.",
         designed([0.08, 0.14, 0.19, 0.3], [0, -1, -1.01, -1.02], [0, 1000, 900, 800], 10)),
        ("values_cancel", "Values near 1e5 that average to about 1: weights or V kept in float32.",
         designed([0.01] * 3, [0, 1, 2], [700.001, 800.003, -389.036], 10)),
        ("rising_maximum", "The best score keeps growing: a running softmax that is not rescaled.",
         designed([1, -1] * 35, range(0, 980, 14), [t % 7 for t in range(70)])),
    ]:  # fmt: skip
        yield f"numeric/{name}", about, inputs
    a = _plain(4, 4, 2)
    X = (a.X * [[0.001], [0.1], [10], [500]]).round(5)
    yield "numeric/token_scales", "Tokens from 1e-3 to 1e3: one scale for all rows.", a.but(X=X)
    about = "One head has huge scores, the other mild ones: one maximum for all heads."
    loud = _rounded(a.but(X=10 * a.X, W_Q=a.W_Q * [9, 9, 0.1, 0.1], W_K=a.W_K * [9, 9, 0.1, 0.1]))
    yield "numeric/head_scales", about, loud
    tens, fives = np.full((64, 64), 10), np.full(64, 5)
    X = np.repeat([[1000], [999], [998]], 64, axis=1)
    floor = Inputs(X, tens, fives, -tens, -fives, tens, fives, 1, tens, fives)
    about = "All scores near -3e12, the lowest at this width: a maximum that starts at -1e9."
    yield "numeric/lowest_scores", about, floor
    about = "Outputs near 1e6 with b_O = ±5: a bias lost in a large sum, and the tolerance itself."
    big = _rounded(Recipe(6, 3, 16, 2).draw())
    yield "numeric/large_outputs", about, big.but(b_O=5 * np.sign(big.b_O))


def _random() -> Entries:
    for seed, (name, shape, sizes, slip) in enumerate(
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
        yield f"random/{name}", about, _rounded(Recipe(seed, *shape, *sizes).draw(), 4)


def _large() -> Entries:
    for seed, (name, mild, saturated, slip) in enumerate(
        [
            ("long", (2048, 16, 1), (2048, 16, 1), "time and memory that grow with T²"),
            ("wide", (32, 768, 12), (24, 768, 4), "slow conversion and products"),
            ("many_heads", (259, 96, 48), (197, 64, 64), "a high cost for each head"),
        ]
    ):
        recipe = Recipe(seed, *mild).with_scores_near(2)
        yield f"large/{name}_mild", f"Scores near 2: {slip}.", recipe
        yield f"large/{name}_saturated", f"The full range: {slip}.", Recipe(seed, *saturated)
    about = "Scores near 30 on a prime length past 1024: the last block of a tiled solution."
    yield "large/ragged_sharp", about, Recipe(3, 1031, 8, 2).with_scores_near(30)
