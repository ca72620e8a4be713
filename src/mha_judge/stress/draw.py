"""Random inputs within the statement's limits, varied in shape, scale and structure."""

import numpy as np

from ..attention.inputs import Array, Inputs, Shape
from ..attention.recipes import Recipe, head_counts
from ..attention.validation import LIMITS

Random = np.random.RandomState


def draw_shape(random: Random) -> Shape:
    """Mostly tiny, since tiny inputs are quick; now and then long or wide, but never both."""
    kind = random.random_sample()
    if kind < 0.02:
        T, d_model = random.randint(40, 321), random.randint(1, 5)
    elif kind < 0.04:
        T, d_model = random.randint(1, 7), random.randint(17, 97)
    elif kind < 0.2:
        T, d_model = random.randint(1, 41), random.randint(1, 17)
    else:
        T, d_model = random.randint(1, 7), random.randint(1, 9)
    return T, d_model, int(random.choice(head_counts(d_model)))


def draw_inputs(random: Random, shape: Shape) -> Inputs:
    def chance(p: float) -> bool:
        return bool(random.random_sample() < p)

    recipe = Recipe(random.randint(2**31 - 1), *shape)
    if chance(0.4):
        recipe = recipe.with_scores_near(10 ** random.uniform(-1, 1.5))
    elif chance(0.8):
        x, w, b = 10 ** random.uniform([-3, -2, -2], np.log10(list(LIMITS.values())))
        recipe = recipe._replace(x_max=x, w_max=w, b_max=b)
    a = recipe.draw()
    if chance(0.15):  # one-signed values push all scores the same way
        a = a.map(lambda array: np.abs(array) * random.choice([-1, 1]))
    if chance(0.15):  # nearly equal tokens give large scores that differ a little
        a = a.but(X=0.9 * a.X[0] + a.X * 10 ** random.uniform(-7, -1))
    if chance(0.1):  # tokens on very different scales
        a = a.but(X=a.X * 10 ** random.uniform(-4, 0, (a.T, 1)))
    if chance(0.15):  # repeated tokens
        a = a.but(X=a.X[random.randint(a.T // 2 + 1, size=a.T)])
    if chance(0.1):  # zeros
        a = a.map(lambda array: array * (random.random_sample(array.shape) < 0.5) + 0.0)
    if chance(0.25):  # ints, everywhere or in some arguments
        share = random.choice([1.0, 0.5])
        a = a.map(lambda array: _ints(array) if chance(share) else array)
    return a


def _ints(array: Array) -> Array:
    return np.rint(array * max(1.0, 2 / (np.abs(array).max() + 1e-9))).astype(np.int64)
