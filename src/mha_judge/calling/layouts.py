"""The orders in which a submission may want the axes of its tokens and its weights."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from ..attention.problem import Array
from ..messages import Message, Text

BY_HEAD, BATCH_FIRST, SINGLE = "(B, h, T, d_k)", "(B, T, d_model)", "(T, d_model)"
SEQUENCE_FIRST, BY_TOKEN, IMAGE = "(T, B, d_model)", "(B, T, h, d_k)", "(B, d_model, H, W)"
# Of the tokens, likeliest first, as einsum letters: b(atch), t(oken), h(ead), k (within a head).
LAYOUTS = {
    BY_HEAD: "b h t k",
    BATCH_FIRST: "b t hk",
    SINGLE: "t hk",
    SEQUENCE_FIRST: "t b hk",
    "(h, T, d_k)": "h t k",
    BY_TOKEN: "b t h k",
    "(d_model, T)": "hk t",
    "(B, d_model, T)": "b hk t",
    IMAGE: "b hk t 1",
}
OTHER_ORDER = {BATCH_FIRST: SEQUENCE_FIRST, SEQUENCE_FIRST: BATCH_FIRST}  # for `batch_first`


class WeightLayout(NamedTuple):
    """The layout of weights that come as arguments. m is the model's axis."""

    inner: str = "m hk"  # of W_Q, W_K and W_V
    outer: str = "hk m"  # of W_O
    fact: Text = ""

    @property
    def is_by_head(self) -> bool:
        return "hk" not in self.inner


WEIGHT_LAYOUTS = [
    WeightLayout(),
    WeightLayout("hk m", "m hk", Message("weights as (out, in)")),
    WeightLayout("h m k", "hk m", Message("weights as (h, d_model, d_k)")),
    WeightLayout(
        "h m k", "h k m", Message("weights as (h, d_model, d_k), W_O as (h, d_k, d_model)")
    ),
    WeightLayout("m h k", "hk m", Message("weights as (d_model, h, d_k)")),
    WeightLayout(
        "m h k", "h k m", Message("weights as (d_model, h, d_k), W_O as (h, d_k, d_model)")
    ),
]


def laid_out(array: Array, letters: str, layout: str) -> Array:
    """The array, whose axes are `letters`, in `layout`. An axis that is left out has length 1."""
    sizes = {"1": 1, **dict(zip(letters, array.shape))}
    order = sorted(range(array.ndim), key=lambda axis: layout.find(letters[axis]))
    shape = [prod(sizes[letter] for letter in group) for group in layout.split()]
    return array.transpose(order).reshape(shape)
