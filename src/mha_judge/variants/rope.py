"""Rotary positions: before the scores, Q and K turn, pair by pair, by their token's position.

Code may pair its columns in two ways, turn either way, and use any base on all of a head or part.
So the search for a way of calling uses a problem on which a rotation changes next to nothing. Then
the rotation is measured: with two tokens, one weight tells the angle between two columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from re import search
from typing import Any

import numpy as np

from ..attention.forward import QKV, Steps
from ..attention.mistakes import Mistake, Section
from ..attention.problem import Array, Feature, Problem, setting
from ..attention.recipes import transparent
from ..messages import Joined, Message, Text
from .variant import (
    OMITTED,
    Built,
    Callee,
    Coverage,
    Declared,
    Fixed,
    Parameter,
    Site,
    Use,
    Variant,
)

ROPE = "(?:rope|rotary|rot)"
BASE_NAME = f"{ROPE}?(?:emb)?(?:theta|base)(?:freq)?"
SWITCH_NAME = f"(?:use|apply|with|enable){ROPE}.*"
PART_NAME = f"(?:freqs?|{ROPE}|pos)?(cos|sin)(?:cached?|table|emb)?"
TABLE_NAME = f"(?:freqs?|angles?|cossin|sincos|position(?:al)?emb|posemb|poscis|{ROPE}).*"
MAY_SWITCH = "(?!.*(?:theta|base)).*(?:rope|rotary|pos).*"
SCALED = "yarn|ntk|rope.?scal|scal(?:e|ing).?factor|interpolat"
USUAL_BASE, GIVEN_BASE = 10_000.0, 500.0
SHARES = (1.0, 0.5, 0.25)  # of a head's width


@dataclass(frozen=True)
class Even(Feature):
    """Heads whose turning part has an even width."""

    share: float = setting(1.0)

    def sizes(self, d_model: int, h: int) -> tuple[int, int]:
        unit, d_k = round(2 / self.share), d_model // h
        # Of two columns, both pairings are the same.
        return (h * unit * math.ceil(max(d_k, 6) / unit) if d_k % unit else d_model), h


@dataclass(frozen=True)
class Unturned(Even):
    """Q and K use only the last column of each head, which turns most slowly, if at all."""

    def fitted(self, problem: Problem) -> Problem:
        is_last = np.arange(problem.d_model) % problem.d_k == problem.d_k - 1
        names = ("W_Q", "b_Q", "W_K", "b_K")
        if not any((getattr(problem, name) * ~is_last).any() for name in names):
            return problem
        return problem.but(**{name: 1.5 * is_last * getattr(problem, name) for name in names})


@dataclass(frozen=True)
class Rope(Even):
    base: float = setting(USUAL_BASE)
    in_halves: bool = setting(False)  # column i pairs with the one half the width on, not the next
    sign: int = setting(1)
    own_rates: tuple[float, ...] = setting(())  # measured, where they follow no base

    def rates(self, d_k: int) -> Array:
        """The angle for each position, of each pair."""
        width = int(d_k * self.share)
        return np.array(self.own_rates or self.base ** -(np.arange(0, width, 2) / width))

    def pairs(self, d_k: int) -> tuple[Array, Array]:
        pair = np.arange(int(d_k * self.share) // 2)
        return (pair, pair + len(pair)) if self.in_halves else (2 * pair, 2 * pair + 1)

    def turned(self, M: Array, positions: Array | None = None) -> Array:  # (h, T, d_k)
        positions = np.arange(M.shape[1]) if positions is None else positions
        angles = self.sign * np.outer(positions, self.rates(M.shape[2]))
        (first, second), turned = self.pairs(M.shape[2]), M.astype(float)
        turned[..., first] = M[..., first] * np.cos(angles) - M[..., second] * np.sin(angles)
        turned[..., second] = M[..., first] * np.sin(angles) + M[..., second] * np.cos(angles)
        return turned

    def steps(self, steps: Steps) -> Steps:
        return steps._replace(turn=self._turn)

    def _turn(self, qkv: QKV, _: Problem) -> QKV:
        return self.turned(qkv[0]), self.turned(qkv[1]), qkv[2]

    def precision(self, problem: Problem) -> float:
        return 2.0**-24 * (1 + problem.T / 8)  # tables of angles are nearly always float32

    @property
    def words(self) -> Text:
        pairing = Message("paired in halves") if self.in_halves else Message("adjacent pairs")
        base = Message("base {base:g}", base=self.base)
        part = Message("on {share:.0%} of each head", share=self.share) if self.share < 1 else ""
        return Joined([pairing, Message("rates of its own") if self.own_rates else base, part])


TURNED = Rope("rope", Message("with rotary positions"))
EVEN, UNTURNED = Even("even", ""), Unturned("unturned", "", share=SHARES[-1])
MISTAKES: list[Mistake] = []


def _rope_of(problem: Problem) -> Rope | None:
    return next((one for one in problem.features if isinstance(one, Rope)), None)


class Switch(Use):
    def value(self, problem: Problem) -> bool:
        return problem.has(Rope)


@dataclass(frozen=True)
class Table(Use):
    """One way for the caller to give the positions."""

    kind: Any  # a function of the angles, or one of the submission's own classes
    columns: str  # one for each "pair", or two: in "halves", or "adjacent"
    axes: str  # a letter for each, of B, T, w(idth) and 1
    share: float
    required: bool
    is_cut: bool = True  # to the rows of one call; or else the code does that itself

    def value(self, problem: Problem) -> object:
        if not (self.required or problem.has(Rope)):
            return OMITTED
        if isinstance(self.kind, type):
            return Built(self.kind)
        rates = replace(TURNED, share=self.share).rates(problem.d_k)
        positions = problem.positions if self.is_cut else np.arange(problem.T)
        angles = np.outer(positions, rates)
        if self.columns != "pair":
            angles = np.tile(angles, 2) if self.columns == "halves" else angles.repeat(2, axis=1)
        sizes = {"1": 1, "T": len(angles), "w": angles.shape[1]}
        return self.kind(angles.reshape([sizes[axis] for axis in self.axes]))

    def in_steps(self) -> list[Use]:
        return [self, replace(self, is_cut=False)]


def _angles(angles: Array) -> Array:
    return angles


def _complex(angles: Array) -> Array:
    return np.exp(1j * angles)


def _cos_and_sin(angles: Array) -> tuple[Array, Array]:
    return np.cos(angles), np.sin(angles)


def _stacked(angles: Array) -> Array:
    return np.stack(_cos_and_sin(angles), axis=-1)


def _tables(parameter: Parameter, declared: Declared, required: bool) -> list[Use]:
    kinds: list[Any] = [_cos_and_sin, _complex, _angles, _stacked]
    if parameter.is_named(PART_NAME):
        kinds = [np.cos if "cos" in parameter.name.lower() else np.sin]
    elif parameter.is_named(".*(?:cis|complex).*"):
        kinds = [_complex, _cos_and_sin, _stacked]
    own = [kind for name, kind in declared.classes.items() if search(ROPE, name.lower())]
    objects = [Table(kind, "", "", 1.0, required) for kind in own if kinds[1:]]
    ways = product(SHARES, ["Tw", "1Tw", "11Tw", "1T1w"], ["pair", "halves", "adjacent"], kinds)
    arrays = [
        Table(kind, columns, axes, share, required)
        for share, axes, columns, kind in ways
        if columns == "pair" or kind not in (_complex, _stacked)
    ]
    return [*objects, *arrays] if parameter.site is Site.CALL else [*objects]


class RotaryPositions(Variant):
    name = "rope"
    features = (TURNED,)
    mistakes = MISTAKES
    trait = TURNED.phrase
    reason = Message(
        "Why: if Q and K turn alike by their positions, position affects a score only "
        "through the distance between its two tokens. V does not turn."
    )
    suggested_by = "(?<!p)rope|rotary|rotate|freq|^polar$|^sin$|sin_|_sin$|position_emb"
    comes_first = True

    def hunches(self, declared: Declared) -> list[Feature]:
        return [UNTURNED] if declared.mentions(self.suggested_by) else []

    def uses(self, parameter: Parameter, declared: Declared) -> list[Use]:
        if parameter.is_named(f"{ROPE}scaling"):
            return [Fixed(None)]
        if parameter.is_named(BASE_NAME) and self.hunches(declared):
            return [Fixed(GIVEN_BASE)]
        is_flag = isinstance(parameter.default, bool)
        if parameter.is_named(SWITCH_NAME) or (is_flag and parameter.is_named(ROPE)):
            return [Switch()]
        is_open = parameter.required or parameter.default is None
        is_size = parameter.is_named(".*(?:dims?|size|len|pct|factor|fraction|config|type)")
        is_table = parameter.is_named(f"{PART_NAME}|{TABLE_NAME}") and is_open and not is_size
        if not is_table or parameter.site is Site.SETTING:
            return []
        needed = _tables(parameter, declared, required=True)  # even where its default is None
        return needed if parameter.required else [*_tables(parameter, declared, False)[:1], *needed]

    def examine(self, callee: Callee) -> Coverage | None:
        if UNTURNED not in callee.always or callee.is_blind:
            return None
        callee.assume(Even, replace(EVEN, share=UNTURNED.share))
        tables = callee.uses(Table)
        is_needed = any(table.required for table in tables.values())
        rope = None if is_needed else _measured(callee, ())
        is_optional = not (rope or is_needed)
        if tables and not rope:
            rope = _with_tables(callee, list(tables), is_needed)
        elif callee.uses(Switch) and not rope:
            rope = _measured(callee, (TURNED,)) or TURNED
        elif tables:  # it turns without them
            callee.adopt(dict.fromkeys(tables, Fixed(OMITTED)))
        elif not rope and callee.works and _stated_bases(callee):  # it does nothing with its base
            may_be_off = any(not p.required for p in callee.uses() if p.is_named(MAY_SWITCH))
            rope = None if may_be_off else TURNED
        if not rope:
            _without_rotation(callee)
            return None
        callee.has_positions = True
        rope = _with_stated_base(callee, rope)
        callee.assume(Even, replace(EVEN, share=rope.share) if is_optional else rope)
        varied = [p.name for p in callee.claimed(self) if callee.uses()[p] != Fixed(None)]
        fact = Message("RoPE ({how})", how=rope.words)
        return Coverage([rope], rope.words, varied, [fact])


def _without_rotation(callee: Callee) -> None:
    if callee.works and callee.declared.mentions("(?<!p)rope|rotary"):
        callee.warn(Message("it names a rotation, but its answer does not depend on positions"))
    callee.assume(Even)
    if not callee.works:  # it may still need an even width
        callee.assume(Even, EVEN)


def _with_tables(callee: Callee, parameters: list[Parameter], required: bool) -> Rope | None:
    """The rotation, with the way of giving it adopted: a right way, or else the likeliest."""
    running = []
    for ways in zip(*(_tables(p, callee.declared, required) for p in parameters)):
        uses, [table, *_] = dict(zip(parameters, ways)), ways
        assert isinstance(table, Table)
        rope = replace(TURNED, share=table.share)
        tried = callee.attempt(callee.probe.adding(rope), uses)
        if tried.output is None:
            continue
        running.append((uses, rope))
        for in_halves, sign in product((False, True), (1, -1)):
            turning = replace(rope, in_halves=in_halves, sign=sign)
            if callee.is_attention(tried, turning) and not isinstance(table.kind, type):
                callee.adopt(uses)
                return turning
    for uses, rope in running[:12]:
        callee.adopt(uses)
        measured = _measured(callee, (rope,))
        is_object = any(isinstance(getattr(use, "kind", None), type) for use in uses.values())
        if measured and (is_object or math.isclose(measured.base, USUAL_BASE)):
            return measured
    if not running:
        names = Joined(parameter.name for parameter in parameters)
        callee.warn(Message("{names} took no table that the judge knows", names=names))
        return None
    callee.adopt(running[0][0])
    return _measured(callee, (running[0][1],)) or running[0][1]


def _stated_bases(callee: Callee) -> list[Parameter]:
    """A configuration's is not among them, since that serves a whole model."""
    given = [p for p, use in callee.uses(Fixed).items() if use == Fixed(GIVEN_BASE)]
    return [p for p in given if p.site is not Site.SETTING]


def _with_stated_base(callee: Callee, rope: Rope) -> Rope:
    """A base that it is given must be the one in use."""
    if _stated_bases(callee) and not callee.uses(Table) and not callee.declared.mentions(SCALED):
        return replace(rope, base=GIVEN_BASE, own_rates=())
    if not callee.is_built and (rope.own_rates or callee.declared.mentions(SCALED)):
        at_base = replace(rope, own_rates=())
        if not callee.is_attention(callee.attempt(callee.probe.adding(at_base)), at_base):
            raise callee.decline(Message("the rates of its rotation follow no base"))
        return at_base
    return rope


def _measured(callee: Callee, asked: tuple[Feature, ...]) -> Rope | None:
    """The rotation that it makes or, if that is wrong, comes nearest to. None if there is none."""
    d_k = callee.fitted(callee.probe).d_k
    for key_at, share, in_halves in product((0, 1), SHARES[::-1], (False, True)):
        rope = replace(TURNED, share=share, in_halves=in_halves)
        first, second = rope.pairs(d_k)
        if first.size and abs(sine := _sine(callee, asked, key_at, 0, second[0])) > 0.01:
            break
    else:
        return None
    rope = replace(rope, sign=int(np.sign(sine)))

    def rate(rope: Rope, pair: int, gain: float = 1.0) -> float:
        one, other = (side[pair] for side in rope.pairs(d_k))
        # The first pair turns by 1, which tells any fault in the scale apart.
        found = _sine(callee, asked, key_at, one, other, gain) * math.sin(1) / sine
        return math.asin(max(min(found, 1), -1))

    if not in_halves:  # the last pair that turns tells the width
        wide = (replace(rope, share=share) for share in SHARES)
        rope = next((one for one in wide if abs(rate(one, -1, 100)) > 1e-8), rope)
    count = len(rope.pairs(d_k)[0])
    if count > 1 and (rough := rate(rope, 1)) > 1e-6:
        base = rate(rope, 1, 1 / rough) ** -count
        round_ = float(f"{base:.2g}")
        based = replace(rope, base=round_ if math.isclose(base, round_, rel_tol=1e-3) else base)
        last = based.rates(d_k)[-1]
        if base > 1.5 and math.isclose(rate(rope, -1, min(1 / last, 1e4)), last, rel_tol=0.01):
            return based
        own = replace(rope, own_rates=tuple(rate(rope, pair) for pair in range(count)))
        if callee.is_attention(callee.attempt(callee.probe.adding(*asked)), own):
            return own
    return rope


def _sine(
    callee: Callee, asked: tuple[Feature, ...], key_at: int, one: int, other: int, gain: float = 1.0
) -> float:
    """How far token 1's query turns from one column to the other, as the only key sees it.

    That key is token 0's. Token 1's own key shows a rotation that is made on K alone.
    """
    probe = callee.fitted(callee.probe)
    p = transparent(np.eye(2, probe.d_model), probe.h)
    W_Q, W_K, W_V = np.zeros((3, p.d_model, p.d_model))
    W_Q[1, one :: p.d_k], W_K[key_at, other :: p.d_k], W_V[0] = gain, math.sqrt(p.d_k), 1
    output = callee.attempt(p.but(W_Q=W_Q, W_K=W_K, W_V=W_V).adding(*asked)).output
    weight = 0.5 if output is None else output[1, 0]  # on token 0
    return math.log(weight / (1 - weight)) / gain if 0 < weight < 1 else 0.0


def _is_turned(p: Problem) -> bool:
    return p.has(Rope)


def _turned_back(M: Array, p: Problem) -> Array:
    rope = _rope_of(p)
    return replace(rope, sign=-rope.sign).turned(M) if rope else M


scores = Section(MISTAKES, "scores")
Q_AND_K = Message("turn Q and K, and leave V as it is")
GO_ON = Message("with a cache, count positions on from the number of keys in it")


@scores.after("turn", "a rotation of V too", Q_AND_K, when=_is_turned)
def values_turned(qkv: QKV, p: Problem) -> QKV:
    rope = _rope_of(p)
    return qkv[0], qkv[1], rope.turned(qkv[2]) if rope else qkv[2]


@scores.after("turn", "a rotation of Q alone", Q_AND_K, when=_is_turned)
def keys_not_turned(qkv: QKV, p: Problem) -> QKV:
    return qkv[0], _turned_back(qkv[1], p), qkv[2]


@scores.after("turn", "a rotation of K alone", Q_AND_K, when=_is_turned)
def queries_not_turned(qkv: QKV, p: Problem) -> QKV:
    return _turned_back(qkv[0], p), qkv[1], qkv[2]


@scores.after("turn", "no rotation at all", Q_AND_K, when=_is_turned)
def nothing_turned(qkv: QKV, p: Problem) -> QKV:
    return _turned_back(qkv[0], p), _turned_back(qkv[1], p), qkv[2]


def _is_turned_in_steps(p: Problem) -> bool:
    return p.has(Rope) and bool(p.calls())


@scores.after("turn", "positions that start at 0 in each call", GO_ON, when=_is_turned_in_steps)
def positions_restart(qkv: QKV, p: Problem) -> QKV:
    rope, starts = _rope_of(p), np.zeros(p.T)
    for call in p.calls():
        starts[call.span] = call.span.start
    if not rope:
        return qkv
    return rope.turned(qkv[0], -starts), rope.turned(qkv[1], -starts), qkv[2]
