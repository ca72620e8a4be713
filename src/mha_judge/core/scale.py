"""The scale: log P must have the slope 1/√(the query's width) in the products.

Part of it may be folded into Q or K, so constant factors are followed back to the layer or the norm
that made them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import isclose, prod
from typing import Any, NamedTuple

import numpy as np

from ..arrays import TORCH
from ..arrays.operations import Operation, Value
from ..calling.properties import Found, fault, unknown
from ..calling.supplies import fixed_values
from ..messages import Message
from ..source.text import Excerpt
from .runs import ancestors, is_product, way_back
from .structure import Core, Scores

CLOSE = 4e-3  # the widths 128 and 130 differ by twice this
SCALE_NAME = "(?i)scal|temp|multiplier|tau$|sqrt|denom|norm_?factor|coef"
IS_A_BIAS = "(?:pos(?:ition)?|rel(?:ative)?(?:_att[a-z]*)?)_?bias"
NOT_OF_SCORES = "(?i)rope|rotary|layer_?scale|emb|init|resid"


class Slope(NamedTuple):
    scores: Scores
    heads: frozenset[int]  # those whose weights it moves
    values: list[float]  # one for each row; NaN where a row is no softmax of the products
    folded: list[list[Operation]]  # those on Q, and on K, since their layers or norms

    @property
    def value(self) -> float:
        return float(np.median(self.values))

    @property
    def factors(self) -> list[float]:
        return [_factor(operation) for operations in self.folded for operation in operations]

    @property
    def scale(self) -> float:
        return self.value * prod(self.factors)


def wrong_scale(core: Core) -> Found | None:
    """A fault, or an unknown where the scale is its author's choice. None if it is right."""
    slopes = [slope for scores in core.scores if (slope := _slope(core, scores)).heads]
    is_learned = any(map(_is_learned_factor, core.between))
    softmaxes = [operation for operation in core.between if "softmax" in operation.name]
    for slope in slopes:
        is_even = np.allclose(slope.values, slope.value, rtol=0.05)
        if not (is_even or is_learned) or len(softmaxes) > len(core.weightings) * len(slopes):
            seen = Message("its weights are no softmax of its scores")
            return fault(seen, "softmax", at=core.runs.excerpt(_second(softmaxes, core)))
        parts = [other for other in slopes if other.heads & slope.heads]
        if found := _compared(core, slope, parts, is_learned):
            return found
    return None if slopes else fault(Message("its weights do not follow its scores"), "softmax")


def _second(softmaxes: list[Operation], core: Core) -> Operation | None:
    return softmaxes[1] if len(softmaxes) == 2 * len(core.weightings) else None


def _slope(core: Core, scores: Scores) -> Slope:
    before, after = core.weights(core.level), core.weights(core.with_scores(core.nudges, scores))
    heads, values = set(), []
    for head, query in np.ndindex(before.shape[:2]):
        is_seen = before[head, query] > 1e-9
        if is_seen.sum() < 2 or np.allclose(before[head], after[head], rtol=1e-7, atol=0):
            continue
        with np.errstate(all="ignore"):
            rise = np.log(after[head, query, is_seen] / before[head, query, is_seen])
        rise, run = rise - rise.mean(), core.nudges[query, is_seen]
        run = run - run.mean()
        value = rise @ run / (run @ run)
        fits = np.abs(rise - value * run).max() <= 0.05 * np.abs(rise).max()
        heads.add(head)
        values.append(value if fits else np.nan)
    folded = [list(_after_its_layer(core, operand)) for operand in scores.operands(core.base)]
    return Slope(scores, frozenset(heads), values, folded)


def _compared(core: Core, slope: Slope, parts: list[Slope], is_learned: bool) -> Found | None:
    """`parts` are those whose products are added up, as a latent's and a rotary part's are."""
    scores, scale, folded = slope.scores, slope.scale, [*slope.folded[0], *slope.folded[1]]
    widths = [_query_width(core, part.scores) for part in parts]
    width = sum(width or 0 for width in widths)
    if _suits(scale, width):
        return None
    if is_learned or any(map(_is_learned_factor, folded)):
        return unknown(Message("it is learned"))
    if all(map(_suits, (part.scale for part in parts), widths)):
        return unknown(Message("each part of a query is scaled by its own width, not by the sum"))
    has_gains = _has_gains(core, slope, width)
    # DeBERTa adds products of Q and of K with positions, and counts their widths too.
    sums = [op for op in core.between if op.name == "add" and len(parts) == 1]
    more_terms = sum(sum(value.is_data for value in op.inputs) > 1 for op in sums)
    is_explained = has_gains or _suits(scale, (1 + more_terms) * width) or _is_cosine(core, scores)
    if None in widths or is_explained or _is_chosen(core, scale):
        return unknown(Message("it is {scale:.4g}, which may be its author's choice", scale=scale))
    count, asked = len(core.weights(core.base)), core.runs.problem
    if count not in (asked.h, 2 * asked.h) and _suits(scale, asked.d_k):  # 2h: differential
        seen = Message("it has {count} heads of width {width}, where {h} were asked for")
        return fault(seen.filled(count=count, width=width, h=asked.h), "split")
    seen = Message(
        "its scores are scaled by {scale:.4g}; queries of width {width} need "
        "1/√{width} = {want:.4g}"
    )
    seen = seen.filled(scale=scale, width=width, want=width**-0.5)
    if scale < 0 or more_terms:  # then the line that scales may well be right
        return fault(seen, "scores")
    product = core.base.products[scores.place].operation
    return fault(seen, "scores", at=_place(core, product, [*folded, *core.between]))


def _suits(scale: float, width: int | None) -> bool:
    return bool(width and isclose(scale, width**-0.5, rel_tol=CLOSE))


# ---- Factors in Q and K


def _after_its_layer(core: Core, value: Value) -> Iterator[Operation]:
    """The operations on Q or K since its layer or norm. An absorbed weight is no such layer."""
    passes_a_product = any(_latent_width(core, scores) for scores in core.scores)
    for operation in way_back(value, until=_is_norm):
        if is_product(operation) and not passes_a_product:
            return
        passes_a_product &= not is_product(operation)
        yield operation


def _is_norm(operation: Operation) -> bool:
    """Whether it is a norm, or multiplies data by data, as the last step of one does."""
    count = sum(value.is_data for value in operation.inputs)
    return "norm" in operation.name or (operation.name in ("mul", "div") and count > 1)


def _factor(operation: Operation) -> float:
    if not operation.scalar:
        return 1.0
    return 1 / abs(operation.scalar) if operation.name == "div" else abs(operation.scalar)


def _is_learned_factor(operation: Operation) -> bool:
    """Whether it multiplies by weights that, unlike a norm's gains, are the same along a vector."""
    learned = (value for value in operation.inputs if value.is_learned)
    return operation.name in ("mul", "div") and any(v.shape[-1:] in ((), (1,)) for v in learned)


def _has_gains(core: Core, slope: Slope, width: int) -> bool:
    """Whether it is right but for a factor above 1 on both Q and K, after their norms."""
    operands = slope.scores.operands(core.base)
    is_normed = all(any(map(_is_norm, way_back(value, until=is_product))) for value in operands)
    are_larger = all(max(map(_factor, each), default=1) > 1 for each in slope.folded)
    ungained = slope.value * prod(min(factor, 1) for factor in slope.factors)
    return is_normed and are_larger and _suits(ungained, width)


def _is_cosine(core: Core, scores: Scores) -> bool:
    """Whether its queries are made of unit length, after which any temperature is usual."""
    queries, _ = scores.operands(core.base)
    norm = next((op for op in way_back(queries, until=is_product) if _is_norm(op)), None)
    divisors = norm.inputs[1:] if norm else []
    steps = {op.name for value in divisors for op in way_back(value, until=is_product)}
    return "linalg_vector_norm" in steps or ("sum" in steps and "mean" not in steps)


# ---- The width


def _latent_width(core: Core, scores: Scores) -> int:
    """The width of a latent that serves as these keys and also gives the values. Or else 0."""
    keys = np.asarray(scores.operands(core.base)[1].numbers)
    values = core.weightings[0].operands(core.base)[1]
    layer = next(filter(is_product, way_back(values, until=lambda _: False)), None)
    given = [product.left for product in core.base.products if product.operation is layer]
    for source in (core.weightings[0].numbers(core.base)[1], *(value.numbers for value in given)):
        if source is not None and np.isin(source, keys).all():
            return int(source.shape[-1])
    return 0


def _query_width(core: Core, scores: Scores) -> int | None:
    """The width of a query, before any weight was absorbed into it. None if that is unknown."""
    queries, _ = scores.operands(core.base)
    width, latent = (
        queries.shape[-1 if scores.queries_are_left else -2],
        _latent_width(core, scores),
    )
    if not latent:
        return width
    before = ancestors(queries)
    for product in reversed([p for p in core.base.products if p.operation in before]):
        left, right = product.left, product.right
        is_for_each_head = len(left.shape) == 3 or len(core.weightings) > 1
        absorbs = is_for_each_head and latent in (left.shape[-2], right.shape[-1])
        is_of_tokens = left.is_data or right.is_data
        if (
            absorbs
            and is_of_tokens
            and not any(map(is_product, ancestors(left) | ancestors(right)))
        ):
            return None  # one layer leads from the tokens to the latent, so no query is ever made
        if absorbs or not is_of_tokens:  # or two weights were multiplied first
            return width - latent + left.shape[-1]
    return None


# ---- A scale that its author chose


def _is_chosen(core: Core, scale: float) -> bool:
    """Whether a parameter or a setting gives it; or it is 1 beside a position bias, as in T5."""
    has_bias = any(op.name == "add" and any(v.is_learned for v in op.inputs) for op in core.between)
    has_bias |= core.runs.prober.target.declared.mentions(IS_A_BIAS)  # another layer may own it
    if has_bias and isclose(scale, 1, rel_tol=CLOSE):
        return True
    for name, value in _settings(core):
        if name == "mscale_all_dim" and value:  # YaRN's correction for a longer context
            return True
        if may_be_a_scale(name, value):
            meanings = value, 1 / value, value**-0.5, value**0.5
            is_a_factor = value != 1 and not core.runs.convention.origin.is_built
            if is_a_factor or any(isclose(scale, each, rel_tol=CLOSE) for each in meanings):
                return True
    return False


def may_be_a_scale(name: str, value: Any) -> bool:
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool) and value > 0
    return bool(is_number and re.search(SCALE_NAME, name) and not re.search(NOT_OF_SCORES, name))


def _settings(core: Core) -> Iterator[tuple[str, Any]]:
    convention = core.runs.convention
    for parameter, value in fixed_values(convention.supplies).items():
        yield parameter.name, value
    for part in TORCH.parts(core.runs.prober.target.sample) if convention.origin.is_built else []:
        for name, value in getattr(getattr(part, "config", None), "__dict__", {}).items():
            yield from value.items() if isinstance(value, dict) else [(name, value)]


# ---- The line


def _place(core: Core, product: Operation, operations: list[Operation]) -> Excerpt | None:
    """The line that scales, or the one that set its factor. That of the product, if none scales."""
    target = core.runs.prober.target
    scaling = [op for op in operations if op.scalar not in (None, 1.0) and op.line]
    lines = list(dict.fromkeys(op.line for op in scaling)) or [product.line]
    is_fused = any("softmax" in op.name and op.line == product.line for op in operations)
    if is_fused and len(lines) == 2 and product.line in lines:  # the kernel's own scale is right
        return target.excerpt_at(next(line for line in lines if line != product.line))
    if len(lines) > 1:  # a cap has factors of its own, and either of two scales may be too many
        return None
    excerpt = target.excerpt_at(lines[0])
    variables = re.findall(r"\b\w+\b(?!\s*[(=])", excerpt.code.partition("=")[2]) if excerpt else []
    for name in filter(re.compile(SCALE_NAME).search, variables):
        stores = target.stores(name, lambda _: True)
        return target.excerpt_of(stores[0]) if len(stores) == 1 else None
    return excerpt
