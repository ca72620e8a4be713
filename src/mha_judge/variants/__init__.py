"""The kinds of attention beyond the statement's, one file each. variant.py has their interface."""

from ..attention.forward import STAGES
from ..attention.mistakes import MISTAKES
from . import (
    backward,
    batch,
    cache,
    causal,
    cross,
    dropout,
    groups,
    mask,
    rope,
    switches,
    tiles,
    window,
)
from .variant import Variant

# They examine a submission in this order. Add at the end: a feature's place seeds its cases.
VARIANTS: list[Variant] = [
    batch.Batches(),
    cross.CrossAttention(),
    mask.Masks(),
    causal.CausalAttention(),
    dropout.Dropout(),
    rope.RotaryPositions(),
    groups.GroupedQueries(),
    window.SlidingWindow(),
    tiles.Tiles(),
    cache.Cache(),
    switches.Switches(),
    backward.HandWrittenBackward(),
]

FEATURES = {feature.name: feature for variant in VARIANTS for feature in variant.features}
FIRST_OFFERS = list(FEATURES)[:10]  # all that a case file of format 1 can name
CATALOGUE = sorted(
    [*MISTAKES, *(mistake for variant in VARIANTS for mistake in variant.mistakes)],
    key=lambda mistake: STAGES.index(mistake.stage),
)
