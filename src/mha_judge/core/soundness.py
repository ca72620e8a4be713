"""What any core must do: give each head every token, share out weights, keep tokens apart."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from math import prod

import numpy as np

from ..arrays.operations import PRODUCTS, Operation, Value
from ..attention.problem import Array
from ..calling.properties import Found, fault
from ..messages import Message
from ..source import names
from ..source.text import Excerpt
from .runs import (
    MOVES,
    Run,
    Runs,
    ancestors,
    dependence,
    dependence_of,
    is_product,
    sole,
    source_of,
    way_back,
)
from .structure import Core, NoCore, Weighting

CLOSE = 1e-4  # of a sum of weights
PICKS = ("split", "split_with_sizes", "unbind", "select", "slice", "index")
DROPOUT = ("bernoulli", "native_dropout")
MAY_BE_OUTPUT = "(?i)out|proj|lin|fc|dense|final|mix|merge|unif|combin|concat"
IN_BLOCKS = "block|chunk|tile|window|local"


def broken_structure(core: Core) -> Found | None:
    """The first fault that keeps its weights from being read. It settles the core's queries."""
    if found := _tokens_out_of_place(core):
        return found
    if not core.weightings:
        return _tokens_never_meet(core)
    if found := _weights_do_not_sum_to_one(core):
        return found
    if core.find_queries():
        return None
    if any(value.is_learned for operation in core.between for value in operation.inputs):
        raise NoCore  # it may mix its heads or its scores on purpose
    return fault(Message("a query's weights do not follow its own scores alone"), "softmax")


def _tokens_never_meet(core: Core) -> Found:
    """The fault of a core with no weighting, unless it weighs its values without a product."""
    outputs = [np.asarray(run.output) for run in core.runs.with_each_token_changed()]
    base = np.asarray(core.base.output)
    summing = _sum_of_weights(core.base)
    seen = Message("no token's output depends on any other token")
    if not np.isfinite(base).all() or (sole(dependence(base, outputs)) == -2).any():
        if not summing:
            raise NoCore
        seen = Message("its weights are summed before they meet the values")
    cause = Message("each query's weights must mix the values of the keys.")
    return fault(seen, "weighting", cause, core.runs.excerpt(summing))


def _sum_of_weights(run: Run) -> Operation | None:
    """The sum that is all that its output gets of a softmax, as from a wrong letter of einsum."""
    needed = {operation for value in run.returned[:1] for operation in ancestors(value)}
    weights, uses = set[Value](), []
    for operation in (operation for operation in run.operations if operation in needed):
        takes_them = not weights.isdisjoint(operation.inputs)
        if "softmax" in operation.name or (takes_them and operation.name in MOVES):
            weights.update(operation.outputs)
        elif takes_them:
            uses.append(operation)
    return uses[0] if {operation.name for operation in uses} == {"sum"} else None


# ---- Each head holds every token once


def _tokens_out_of_place(core: Core) -> Found | None:
    for part, place, side, tokens in core.token_maps():
        for head, held in enumerate(tokens):
            counts = np.bincount(held[held >= 0], minlength=core.T)
            if (
                (held == -2).any()
                or counts.min() != counts.max()
                or (part == "V" and counts[0] > 1)
            ):
                return _misplaced(core, part, place, side, head, held)
    return None


def _misplaced(core: Core, part: str, place: int, side: str, head: int, held: Array) -> Found:
    lines = Counter(core.base.products[scores.place].operation.line for scores in core.scores)
    is_in_a_loop = max(lines.values()) > 1 and len(set(held)) == len(held)
    has_blocks = core.runs.prober.target.declared.mentions(f"(?:{IN_BLOCKS})_?(?:size|len)")
    every = (row for *_, tokens in core.token_maps() for row in tokens)
    keeps_tokens_apart = all(len({*row} - {-1}) <= 1 for row in every)
    if is_in_a_loop or (has_blocks and not keeps_tokens_apart):
        raise NoCore  # each product may be meant for some of the tokens
    seen = Message("head {head} of {part} holds the tokens {held}, and should hold each one once")
    if (held == -2).any():
        seen = Message("in head {head} of {part}, one vector holds numbers of several tokens")
    if missing := _blank_tokens(held, core.T):
        seen = Message("in head {head} of {part}, the vector of token {token} ignores that token")
        return fault(seen.filled(head=head, part=part, token=missing[0]), "scores")
    cause = Message("split each token's vector into heads first, and then move the heads' axis.")
    at = core.runs.excerpt(_scrambler(core, place, side))
    return fault(seen.filled(head=head, part=part, held=held.tolist()), "split", cause, at)


def _blank_tokens(held: Array, T: int) -> list[int]:
    """The tokens whose vectors are constants, if all the others are in their places."""
    is_in_order = len(held) == T and ((held == np.arange(T)) | (held == -1)).all()
    return np.flatnonzero(held == -1).tolist() if is_in_order else []


def _scrambler(core: Core, place: int, side: str) -> Operation | None:
    """The first reshape after its layer from which the tokens run along several axes."""
    base, changed = core.runs.record(keeps_all=True), core.runs.with_each_token_changed(True)
    found, value = None, getattr(base.products[place], side)
    for operation in way_back(value, until=lambda _: False):  # past an absorbed weight too
        bits = dependence_of(operation.outputs[0], base, changed)
        is_inside_the_product = operation.line == base.products[place].operation.line
        if bits is not None and _axes_that_vary(bits) > 1:
            found = operation
        elif found and bits is not None and operation.name in MOVES and not is_inside_the_product:
            break
    return found if found and found.line != base.products[place].operation.line else None


def _axes_that_vary(bits: Array) -> int:
    tokens = np.ma.masked_less(sole(bits), 0)
    return sum(bool((tokens.max(axis) != tokens.min(axis)).any()) for axis in range(bits.ndim))


# ---- A query's weights sum to 1


def _weights_do_not_sum_to_one(core: Core) -> Found | None:
    has_sinks = core.runs.prober.target.declared.mentions("sink")
    for weighting in core.weightings:
        P, _ = weighting.numbers(core.base)
        sums = P.sum(axis=2)
        is_right = (np.abs(sums - 1) < CLOSE) | (has_sinks & (sums > 0) & (sums < 1))
        if is_right.all() and P.min() >= 0:
            continue
        if np.isnan(P).any():  # a softmax only passes that on, or makes it of a row that is hidden
            return fault(Message("its output holds NaN"), "unknown")
        if dropping := drops_outside_training(core.runs):
            return dropping
        if _is_reweighed_on_purpose(core):
            raise NoCore
        total = sums[~is_right][0] if not is_right.all() else 1.0
        seen = Message(
            "a query's weights sum to {total:.4g} over the keys, and the least is {least:.4g}"
        )
        cause = Message("they must be one softmax along the keys, with any mask before it.")
        at = core.runs.excerpt(_spoiler_of_weights(core, weighting))
        return fault(seen.filled(total=total, least=P.min()), "softmax", cause, at)
    return None


def drops_outside_training(runs: Runs) -> Found | None:
    if not (drops := [op for op in runs.record().operations if op.name in DROPOUT]):
        return None
    seen = Message("two calls on one input differ, after `eval()`")
    cause = Message("this drops outside training too; make it depend on `self.training`.")
    return fault(seen, "training", cause, runs.excerpt(drops[0]))


def _spoiler_of_weights(core: Core, weighting: Weighting) -> Operation | None:
    """The last step that they take or, where a softmax is made and not used, their product."""
    softmaxes = {operation for operation in core.base.operations if "softmax" in operation.name}
    if softmaxes and softmaxes.isdisjoint(core.between):
        return core.base.products[weighting.place].operation
    last = next(_work_on(weighting.operands(core.base)[0]), None)
    if last and last in softmaxes and _is_along_the_last_axis(core, last):
        return core.base.products[weighting.place].operation
    return last if last and last.name not in ("div", *PRODUCTS) else None


def _is_along_the_last_axis(core: Core, softmax: Operation) -> bool:
    run = core.runs.record(keeps_all=True)
    P = run.operations[core.base.operations.index(softmax)].outputs[0].numbers
    return P is not None and P.shape[-1] == core.T and np.allclose(P.sum(axis=-1), 1)


def _work_on(value: Value) -> Iterator[Operation]:
    return (op for op in way_back(value, until=lambda _: False) if op.name not in MOVES)


def _is_reweighed_on_purpose(core: Core) -> bool:
    """Whether weights of its own, or other data, act after the softmax, as a gate would."""
    names = [operation.name for operation in core.between]
    start = next((i for i, name in enumerate(names) if "softmax" in name), len(names))
    later = core.between[start + 1 :]
    given = (value for operation in later for value in operation.inputs)
    return any(v.is_learned or (v.is_data and v.maker not in core.between) for v in given) or (
        "cat" in names
    )


# ---- A query's result goes to its own token


def tokens_are_mixed(core: Core) -> Found | None:
    for query in range(core.T):
        output = core.runs.record(changes=core.nudging(query)).output
        if output is None or core.base.output is None:
            return None
        moved = np.flatnonzero(dependence(core.base.output, [output]).any(axis=1)).tolist()
        if moved == [query]:
            continue
        if any(operation.name == "convolution" for operation in core.base.operations):
            raise NoCore
        seen = Message(
            "a nudge to the result of query {query} moves the outputs of the tokens {moved}"
        )
        cause = Message("move the tokens' axis ahead of the heads' before joining the heads.")
        at = core.runs.excerpt(_mixer(core))
        return fault(seen.filled(query=query, moved=moved), "merge", cause if moved else "", at)
    return None


def _mixer(core: Core) -> Operation | None:
    """The first reshape from which each vector holds the results of several queries.

    If the axes were moved before that, it is that move which went wrong.
    """
    base = core.runs.record(keeps_all=True)
    nudged = [core.runs.record(changes=core.nudging(q), keeps_all=True) for q in range(core.T)]
    last = base.products[core.weightings[-1].place].operation
    found = move = None
    for operation in base.operations[base.operations.index(last) + 1 :]:
        bits = dependence_of(operation.outputs[0], base, nudged) if operation.outputs else None
        if bits is None or not bits.any() or not bits.ndim:
            continue
        if (sole(bits) == -2).any():  # a layer has now summed them
            break
        is_mixed = (sole(np.bitwise_or.reduce(bits, axis=-1)) == -2).any()
        found = (found or operation) if is_mixed and _axes_that_vary(bits) > 1 else None
        is_an_einsums = operation.name == "permute" and operation.line == last.line
        if not (found or is_an_einsums) and operation.name in ("transpose", "permute"):
            move = operation
    return found and (move or found)


# ---- Its heads


def heads_are_missing(core: Core, asked: int) -> Found | None:
    weights = core.weights(core.base)
    if asked > 1 and len(weights) == 1:
        return fault(Message("it has one head, where {h} were asked for", h=asked), "split")
    if len(weights) > 1 and np.allclose(weights, weights[0]):
        return fault(Message("all its {h} heads give the same weights", h=len(weights)), "split")
    return None


def shared_heads(core: Core) -> tuple[list[int], list[int]] | None:
    """For each head, the first that has the same keys, and the first with the same values."""
    if len(core.scores) != len(core.weightings):
        return None
    keys = [M for scores in core.scores for M in np.asarray(scores.operands(core.base)[1].numbers)]
    values = [M for weighting in core.weightings for M in weighting.numbers(core.base)[1]]

    def firsts(heads: list[Array]) -> list[int]:
        return [next(i for i, M in enumerate(heads) if np.array_equal(M, own)) for own in heads]

    return (firsts(keys), firsts(values)) if len(keys) == len(values) else None


# ---- Its layers


def idle_weights(run: Run) -> list[str]:
    used = {value.name for operation in run.operations for value in operation.inputs}
    return [name for name in run.weights if name not in used]


def layer_is_left_out(core: Core) -> Found | None:
    """A layer lies idle while its twin runs twice, or though it is named as one of the four."""
    run = core.base
    for name in idle_weights(run):
        layer = name.removesuffix(".weight")
        for twin, shape in run.weights.items():
            uses = [op for op in run.operations if twin in (value.name for value in op.inputs)]
            if shape == run.weights[name] and len(uses) > 1 and not name.endswith("bias"):
                seen = Message("{layer} is never used, while {twin} is used twice", layer=layer)
                if len(uses) > 2:
                    seen = Message("{layer} shares the weights of {twin}", layer=layer)
                use = _use_for(core, _part_named(layer), uses)
                at = _call_of(core, twin, use, uses) if use and len(uses) == 2 else None
                return fault(seen.filled(twin=twin.removesuffix(".weight")), "projection", at=at)
        if _is_a_forgotten_norm(core, name):
            return fault(Message("{layer} is never used", layer=name.partition(".")[0]), "scores")
        if _is_one_of_the_four(run, name) or _is_a_forgotten_output(core, name):
            return fault(Message("{layer} is never used", layer=layer), "projection")
    if found := _named_result_is_left_out(core):
        return found
    whole = core.runs.record(keeps_all=True)
    return _result_is_left_out(core, whole) or _half_is_left_out(core, whole)


def _named_result_is_left_out(core: Core) -> Found | None:
    """A norm, or one of the four layers, runs; but nothing that is returned comes from it."""
    run = core.base
    norms = {name for name in run.weights if "norm" in name.lower()} - {*idle_weights(run)}
    used = {value.name for value in _needed(run)}
    for name in run.weights:
        if name in used or not (name in norms or _is_one_of_the_four(run, name)):
            continue
        # The record loses what is written through one view of a cache, and read through another.
        negated = core.runs.with_negated(name)
        if negated is not None and not dependence(np.asarray(run.output), [negated]).any():
            seen = Message("the result of {layer} is never used")
            layer = name.removesuffix(".weight")
            return fault(seen.filled(layer=layer), "projection", at=_discarded_call(core, layer))
    return None


def _discarded_call(core: Core, layer: str) -> Excerpt | None:
    """A line that calls the layer, and keeps nothing."""
    target = core.runs.prober.target
    bare = (node.value for node in target.nodes if isinstance(node, ast.Expr))
    calls = (node for node in bare if ast.unparse(node).lstrip("(").startswith(f"self.{layer}("))
    return next(map(target.excerpt_of, calls), None)


def _is_one_of_the_four(run: Run, weight: str) -> bool:
    """Whether it is the matrix for Q, K, V or O by its name, and no spare beside one in use."""
    matrices = (name for name, shape in run.weights.items() if len(shape) == 2)
    parts = {name: names.layer(name.removesuffix(".weight")) for name in matrices}
    if (part := parts.get(weight)) not in ("Q", "K", "V", "O"):
        return False
    in_use = {value.name for value in _needed(run)} & parts.keys()
    within_others = (name.removesuffix(".weight").rpartition(".")[2] for name in in_use)
    return part not in {*map(parts.get, in_use), *map(names.layer, within_others)}


def _is_a_forgotten_output(core: Core, weight: str) -> bool:
    """Whether this one idle layer fits the joined heads, and no other follows them."""
    calls = (node.func for node in core.runs.prober.target.nodes if isinstance(node, ast.Call))
    layer = weight.partition(".")[0]
    if layer in (getattr(function, "attr", "") for function in calls):
        return False  # a switch may have turned it off
    if not re.search(MAY_BE_OUTPUT, layer):
        return False  # it may be left from something else
    run, width = core.base, np.shape(np.asarray(core.base.output))[-1]
    idle = [name for name in idle_weights(run) if len(run.weights[name]) > 1]
    is_last = max(weighting.place for weighting in core.weightings) == len(run.products) - 1
    return is_last and idle == [weight] and run.weights[weight] == (width, width)


def _needed(run: Run) -> set[Value]:
    """What it returns, and all that this was made from."""
    operations = {operation for value in run.returned for operation in ancestors(value)}
    return {*run.returned, *(value for operation in operations for value in operation.inputs)}


def _result_is_left_out(core: Core, run: Run) -> Found | None:
    """One result of its layers serves as two of Q, K and V, while its twin is thrown away."""
    sources = {part: _source(value) for part, value in _parts(core, run).items()}
    used = _needed(run)
    makers = (op for op in run.operations if is_product(op) or op.name in PICKS)
    unused = {v.shape for op in makers for v in op.outputs if v.is_data and v not in used}
    for first, second in combinations("QKV", 2):
        one, other = sources[first], sources[second]
        # K and V may rightly be one latent, so there the unused result must look like it.
        has_a_twin = bool(unused) if first == "Q" else one.shape in unused
        is_same = np.array_equal(np.asarray(one.numbers), np.asarray(other.numbers))
        if one.numbers is not None and is_same and (has_a_twin or _is_one_of_three(one)):
            seen = Message("{first} and {second} come from one result, while another is never used")
            return fault(seen.filled(first=first, second=second), "projection")
    return None


def _half_is_left_out(core: Core, run: Run) -> Found | None:
    """A query is split for a rotation's pairs, and some of one half is lost.

    A layer may waste outputs on purpose, but not every second one, nor beside a half taken twice.
    """
    steps = ancestors(_parts(core, run)["Q"])
    if any(v.is_data and v.maker and v.numbers is None for op in steps for v in op.inputs):
        return None  # the record loses what is written through a view
    picks = (op for op in run.operations if op in steps and op.name in ("slice", "select"))
    halves = [op for op in picks if prod(op.inputs[0].shape) == 2 * prod(op.outputs[0].shape)]
    taken = {op: np.asarray(op.outputs[0].numbers).ravel() for op in halves if op.inputs[0].is_data}
    for pick, half in taken.items():
        whole = np.asarray(pick.inputs[0].numbers).ravel()
        twin = next(
            (op for op in taken if op is not pick and np.array_equal(taken[op], half)), None
        )
        alternates = np.array_equal(half, whole[0::2]) or np.array_equal(half, whole[1::2])
        if (twin or alternates) and not _all_enter_a_step(np.setdiff1d(whole, half), run):
            seen = Message("each query is split in two, and some of one half is never used")
            return fault(seen, "scores", at=core.runs.excerpt(twin))
    return None


def _all_enter_a_step(numbers: Array, run: Run) -> bool:
    """Whether an operation works on each, or gives it another type."""
    steps = (op for op in run.operations if op.name not in MOVES - {"to_copy", "copy"})
    given = (value.numbers for step in steps for value in step.inputs if value.is_data)
    return bool(np.isin(numbers, np.concatenate([M.ravel() for M in given if M is not None])).all())


def _is_one_of_three(piece: Value) -> bool:
    """As `qkv[0]` is."""
    if not (piece.maker and piece.maker.name == "select"):
        return False
    return prod(piece.maker.inputs[0].shape) == 3 * prod(piece.shape)


def _parts(core: Core, run: Run) -> dict[str, Value]:
    Q, K = core.scores[0].operands(run)
    return {"Q": Q, "K": K, "V": core.weightings[0].operands(run)[1]}


def _source(value: Value) -> Value:
    """The result of a layer, or the piece of one, that this value was made from."""
    piece = None
    for operation in way_back(value, until=is_product):
        piece = value if operation.name in PICKS else piece
        value = source_of(operation) or value
    return piece or value


def _part_named(layer: str) -> str | None:
    """K for `k_proj`, and for `key_up`."""
    return next(filter(None, map(names.layer, (layer, *re.split("[._]", layer)))), None)


def _use_for(core: Core, part: str | None, uses: list[Operation]) -> Operation | None:
    """The use of a layer that gives the idle one's part, if its name tells that."""
    if part not in (parts := _parts(core, core.base)):
        return uses[-1] if part == "O" else None
    before = ancestors(parts[part])
    return next((use for use in uses if use in before), None)


def _is_a_forgotten_norm(core: Core, weight: str) -> bool:
    """Whether it is a vector as wide as a query, in a layer that no line of the class reads."""
    width, target = core.scores[0].operands(core.base)[0].shape[-1], core.runs.prober.target
    is_unread = weight.partition(".")[0] not in target.attributes and not target.origin.is_built
    return is_unread and core.base.weights[weight] == (width,) != (core.runs.problem.d_model,)


def _call_of(core: Core, weight: str, use: Operation, uses: list[Operation]) -> Excerpt | None:
    """The line that calls the weight's layer for this use, which may lie in that layer's class."""
    excerpt, target, steps = core.runs.excerpt(use), core.runs.prober.target, weight.split(".")
    layer = steps[max(len(steps) - 2, 0)]
    if excerpt and layer in excerpt.code:
        return excerpt
    called = (node.func for node in target.nodes if isinstance(node, ast.Call))
    calls = sorted((f for f in called if getattr(f, "attr", "") == layer), key=lambda f: f.lineno)
    return target.excerpt_of(calls[uses.index(use)]) if len(calls) == len(uses) else None
