"""What a core may make of positions: hide the future, turn Q and K, or add a bias by distance."""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress

import numpy as np

from ..arrays.operations import Operation, Value
from ..attention.problem import Array, Problem
from ..calling.properties import Found, fault, held, unknown, worst
from ..messages import Message
from ..source.text import Excerpt
from ..variants import mask
from .rates import wrong_rates
from .runs import Run, Runs, ancestors, dependence, is_product, way_back
from .structure import SEEN, Core, Scores

CLOSE = 1e-4  # of a score; tables in float32 stay within it
STILL = 1e-9  # of a query; even the slowest pair of a rotation moves more
ALIBI = "alibi|slope"
NAMES_A_BIAS = "rel(?:ative)?_?(?:pos|bias|att)|pos(?:ition)?_?bias|distance|decay|kerple"
TURN_ALIKE = Message("Q and K must turn alike, pair by pair, each by its own token's position.")
SHARP = 30  # times the tokens, for scores of some hundreds


def _relative_scores(weights: Array) -> Array:
    """(heads, queries, keys): each score less that of the query's own token. NaN where hidden."""
    with np.errstate(all="ignore"):
        scores = np.log(np.where(weights > SEEN, weights, np.nan))
    return scores - np.diagonal(scores, axis1=1, axis2=2)[:, :, None]


def _largest(array: Array) -> float:
    return float(np.abs(np.nan_to_num(array)).max(initial=0.0))


# ---- A rotation


def broken_rotation(core: Core) -> Found | None:
    """With all tokens equal, a score less its bias must depend on i - j alone, and V on nothing.

    It gives `held` for a sound rotation, and None if positions change nothing.
    """
    problem = core.runs.problem
    equal = problem.but(X=np.tile(problem.X[0], (core.T, 1)))
    run = core.runs.record(equal)
    if run.output is None:
        return None
    for weighting in core.weightings:
        V = weighting.numbers(run)[1][:, weighting.keys[0] >= 0]
        gap = _largest(V - V[:, :1])
        if gap > CLOSE * _largest(V) and not _turns_its_result_back(core, equal):
            seen = Message("with all tokens equal, their values differ by {gap:.3g}", gap=gap)
            return fault(seen, "scores", Message("turn Q and K, and leave V as it is."))
    turned = [_turned(scores, run) for scores in core.scores]
    if "Q" in turned:  # no weight would show it
        seen = Message("with all tokens equal, their queries differ, but their keys do not")
        return fault(seen, "scores", TURN_ALIKE)
    if found := _joined_before_the_split(core, run):
        return found
    scores = _relative_scores(core.weights(run)) - _relative_scores(core.weights(core.level))
    drift = np.nan_to_num(scores[:, 1:, 1:] - scores[:, :-1, :-1])
    if _largest(drift) > CLOSE * max(_largest(scores), 1):
        head, i, j = np.unravel_index(np.abs(drift).argmax(), drift.shape)
        seen = Message(
            "with all tokens equal, query {i} scores key {j} at {first:.4g}, and one place on the "
            "same pair scores {second:.4g}; a score should depend on their distance alone"
        )
        numbers = {"first": scores[head, i, j], "second": scores[head, i + 1, j + 1]}
        return fault(seen.filled(i=int(i), j=int(j), **numbers), "scores", TURN_ALIKE)
    if not (_largest(scores) > 10 * CLOSE and any(turned)):
        return None
    if found := worst(wrong_rates(_queries(part, run)) for part in core.scores):
        return found
    return held(Message("a score depends on positions only by their distance"))


def _queries(scores: Scores, run: Run) -> Array:
    """(heads, tokens, width), also where one product holds several heads."""
    Q, tokens = np.asarray(scores.operands(run)[0].numbers), scores.left
    if not scores.queries_are_left:
        Q, tokens = Q.swapaxes(1, 2), scores.right
    return np.stack([Q[tokens == token] for token in range(tokens.max() + 1)], axis=1)


def _joined_before_the_split(core: Core, equal: Run) -> Found | None:
    """The turned part of Q is joined to the rest at the model's width, so some heads get none."""
    steps = way_back(core.scores[0].operands(equal)[0], until=is_product)
    join = next((op for op in steps if op.name == "cat" and len(op.outputs[0].shape) < 4), None)
    Q = _queries(core.scores[0], equal)
    turns = np.ptp(Q, axis=1).max(axis=1) > STILL * _largest(Q)
    if not join or turns.all() or not turns.any():
        return None
    seen = Message("only {count} of its {h} heads turn with the position")
    cause = Message("split both parts into heads first, and then join them within each head.")
    seen = seen.filled(count=int(turns.sum()), h=len(turns))
    return fault(seen, "split", cause, core.runs.excerpt(join))


def _turns_its_result_back(core: Core, equal: Problem) -> bool:
    """As it must if its keys are its values. Equal tokens that see only themselves then agree."""
    output = core.runs.record(equal, core.hiding(np.eye(core.T, dtype=np.bool_))).output
    if output is None or not np.isfinite(output).all():
        return False
    return _largest(output - output[0]) <= 10 * CLOSE * _largest(output)


def _turned(scores: Scores, run: Run) -> str:
    """Which of Q and K differ between two equal tokens."""
    product, turns = run.products[scores.place], []
    rows, columns = np.asarray(product.left.numbers), np.asarray(product.right.numbers)
    for vectors, tokens in (rows, scores.left), (columns.swapaxes(1, 2), scores.right):
        first, second = vectors[tokens == 0], vectors[tokens == 1]
        turns.append(_largest(first - second) > 10 * CLOSE * _largest(first))
    return "".join(compress("QK", turns if scores.queries_are_left else turns[::-1]))


# ---- A bias


def multiplies_by_a_table(runs: Runs) -> bool:
    """Whether numbers from the tokens are multiplied by a fixed table, as in a rotation."""
    for operation in runs.record(keeps_all=True).operations:
        if operation.name == "mul" and any(value.is_data for value in operation.inputs):
            tables = (value.numbers for value in operation.inputs if not value.is_data)
            if any(_is_like_sines(table) for table in tables if table is not None):
                return True
    return False


def _is_like_sines(table: Array) -> bool:
    return np.abs(table).max(initial=0.0) <= 1 and len(np.unique(np.abs(table))) > 3


def has_bias(core: Core) -> bool:
    return _largest(_relative_scores(core.weights(core.level))) > CLOSE


def has_bias_by_key(core: Core) -> bool:
    """Whether all queries share one row of it, a short cut that is made for a causal mask."""
    return any(term.shape[-2:] in ((1, core.T), (core.T,)) for term in _added_terms(core).values())


def _added_terms(core: Core) -> dict[Operation, Value]:
    """What is added to the scores, and does not come from the tokens."""
    adding = (op for op in core.between if op.name in ("add", "sub"))
    return {op: value for op in adding for value in op.inputs if not value.is_data}


def _on_one_line(core: Core, operations: Collection[Operation]) -> Excerpt | None:
    is_one = len({operation.line for operation in operations}) == 1
    return core.runs.excerpt(next(iter(operations))) if is_one else None


def broken_bias(core: Core, future_is_hidden: bool) -> Found | None:
    """A bias that is not learned must fall in a line with distance, unless it has another name."""
    if not has_bias(core):
        return None
    bias = _relative_scores(core.weights(core.level))
    distance = np.subtract.outer(np.arange(core.T), np.arange(core.T))
    if future_is_hidden:  # by its caller
        bias = np.where(distance >= 0, bias, np.nan)
    slopes = -bias[:, -1, -2, None, None]
    if _largest(bias + slopes * np.abs(distance)) < 10 * CLOSE and (slopes >= 0).all():
        if len(slopes) > 1 and np.ptp(slopes) < CLOSE:
            return unknown(Message("all its heads have one slope"))
        return held(Message("it falls in a line with distance; any slopes are accepted"))
    if any(value.is_learned for op in core.between for value in op.inputs):
        return held(Message("it is learned"))
    names_a_bias = core.runs.prober.target.declared.mentions(NAMES_A_BIAS)
    is_another_formula = names_a_bias and not _runs_alibi(core.runs)
    if _has_a_term_from_tokens(core) or is_another_formula or np.isnan(slopes).any():
        return unknown(Message("the judge does not know its formula"))
    if not future_is_hidden and favours_the_future(core) and (slopes >= 0).all():
        seen = Message("where a token sees later keys, its bias favours the farthest")
        steps = (op for term in _added_terms(core).values() for op in ancestors(term))
        distances = [op for op in steps if op.name == "sub" and len(op.inputs) == 2]
        cause = Message("take the absolute value of the distance.")
        return fault(seen, "scores", cause, _on_one_line(core, distances))
    worst = int(np.nan_to_num(bias).max(axis=(1, 2)).argmax())
    seen = Message("in head {head}, the last query's scores get the bias {row}", head=worst)
    cause = Message("a bias by position must fall in a line with the distance to the key.")
    at = _on_one_line(core, _added_terms(core))
    return fault(seen.filled(row=(bias[worst, -1].round(3) + 0.0).tolist()), "scores", cause, at)


def _runs_alibi(runs: Runs) -> bool:
    """Whether it is named in the code that runs. An idle method may offer it besides."""
    used = runs.prober.attempt(runs.convention, runs.problem).names
    return runs.prober.target.declared._replace(names=used).mentions(ALIBI)


def _has_a_term_from_tokens(core: Core) -> bool:
    """Whether more than the scores comes from the tokens, as a query times a distance's vector."""
    own = {*core.between, *(core.base.products[scores.place].operation for scores in core.scores)}
    given = (value for operation in core.between for value in operation.inputs)
    return any(value.is_data and value.maker not in own for value in given)


def favours_the_future(core: Core) -> bool:
    """Whether a bias in a line goes on rising past the query's own token."""
    bias = _relative_scores(core.weights(core.level))
    distance = np.subtract.outer(np.arange(core.T), np.arange(core.T))
    is_in_a_line = _largest(bias - bias[:, -1, -2, None, None] * distance) < 10 * CLOSE
    return is_in_a_line and bool((np.nan_to_num(bias)[:, 0, -1] > 10 * CLOSE).any())


# ---- Hidden keys


def wrongly_seen(core: Core, may_see: Array, must_see: Array) -> Found | None:
    wrong = (core.visible & ~may_see) | (must_see & ~core.visible)
    if not wrong.any():
        return None
    token = int(wrong.any(axis=1).argmax())
    saw, should = (np.flatnonzero(keys[token]).tolist() for keys in (core.visible, may_see))
    seen = Message("token {token} sees the keys {saw}, and should see {should}")
    return fault(seen.filled(token=token, saw=saw, should=should), "scores")


def leaks_the_future(core: Core) -> Found | None:
    """With large scores, a later token must still change nothing."""
    for sign in (1, -1):
        sharp = core.runs.problem.but(X=sign * SHARP * core.runs.problem.X)
        first, second = (core.runs.record(p).output for p in (sharp, sharp.changing(-1)))
        if first is None or second is None or dependence(first, [second])[:-1].any():
            seen = Message("with large scores, earlier rows change with the last token")
            return _at_the_leak(core, seen)
    return None


def _at_the_leak(core: Core, seen: Message) -> Found:
    base = core.runs.record(keeps_all=True)
    places = [core.base.operations.index(operation) for operation in core.between]
    was_hidden = False
    for operation in (base.operations[place] for place in places):
        numbers = operation.outputs[0].numbers
        is_hidden = numbers is not None and numbers.min() < mask.HIDDEN
        if was_hidden and not is_hidden and operation.name in ("tanh", "clamp"):
            cause = Message("this makes the hidden scores finite again; hide them after it.")
            return fault(seen, "scores", cause, core.runs.excerpt(operation))
        was_hidden = is_hidden
    return fault(seen, "scores", Message("set the hidden scores to -inf before the softmax."))
