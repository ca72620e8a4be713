"""The ways to call a layer on its own weights, likeliest first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np

from ..arrays import TORCH
from ..arrays.slots import Slot, weight_slots
from ..attention.problem import Feature, Problem
from ..attention.recipes import ORDINARY
from ..calling.arguments import UnknownSetting
from ..calling.convention import Convention
from ..calling.form import ROOMY, Form, Sizes
from ..calling.layouts import BATCH_FIRST, BY_HEAD, BY_TOKEN, SEQUENCE_FIRST, SINGLE
from ..calling.supplies import Supplies
from ..calling.wiring import OWN_WEIGHTS
from ..inference import candidates, search
from ..inference.prober import Prober, Tried
from ..inference.signature import Signature, authors_sizes, combinations, guessed
from ..inference.usage import reads_a_batch_first
from ..source.names import Role
from ..variants import groups, rope
from ..variants.parameters import Parameter, Supplier

MOST_ATTEMPTS = 400  # each takes some 5 ms
OTHER_SIZES = [(192, 8), (512, 8)]  # its own defaults may want powers of 2


class Attempts:
    """It makes them as they are asked for. Only a crash is kept, since a result holds its layer."""

    def __init__(self, prober: Prober, signature: Signature) -> None:
        self._prober, self._signature = prober, signature
        self.crashed: list[Tried] = []
        self.has_run = self.is_cut_short = False

    def __iter__(self) -> Iterator[Tried]:
        every = _attempts(self._prober, self._signature)
        for count, tried in enumerate(islice(every, MOST_ATTEMPTS), 1):
            self.is_cut_short = count == MOST_ATTEMPTS
            if tried.crash:
                self.crashed.append(tried)
            elif not self.has_run:
                self.has_run = not self._runs_by_chance(tried)
            yield tried
            if not self.has_run and self.unknown_setting:  # the other attempts would stop there too
                return

    def _runs_by_chance(self, tried: Tried) -> bool:
        """Whether it may only have taken the tokens for a batch."""
        if tried.convention.layout != SEQUENCE_FIRST:
            return False
        return reads_a_batch_first(self._prober.target) or not tokens_meet(self._prober, tried)

    @property
    def unknown_setting(self) -> str:
        errors = (tried.crash.error for tried in self.crashed if tried.crash)
        return next((str(error) for error in errors if isinstance(error, UnknownSetting)), "")


def tokens_meet(prober: Prober, tried: Tried) -> bool:
    changed = prober.attempt(tried.convention, tried.problem.changing(2))
    return tried.differs_from(changed, np.arange(tried.problem.T) != 2)


def _attempts(prober: Prober, signature: Signature) -> Iterator[Tried]:
    target = prober.target
    sizes = candidates.own_sizes(target)[0] if target.origin.is_built else None
    layouts = [BATCH_FIRST, SEQUENCE_FIRST, SINGLE]
    if not any(TORCH.is_parameter(slot.value) for slot in _held(prober, signature, sizes)):
        layouts = [BY_HEAD, BY_TOKEN, *layouts]  # with no layers, it may be given the heads apart
    every = islice(combinations(signature), candidates.MOST_COMBINATIONS)
    features = _features(signature)[: 1 if sizes else None]
    runs_with: list[Supplies] = []
    for always, supplies in product(features, map(_with_half_turned, every)):
        has_run = is_unbuilt = False
        if supplies in runs_with:
            continue
        for float32, layout in product((False, True), layouts):
            if has_run and (float32 or layout == SINGLE):
                break
            if is_unbuilt and layout != layouts[0]:  # no layout reaches its constructor
                continue
            is_unbuilt = True
            form = Form(float32=float32, sizes=sizes, always=always, is_on_own_weights=True)
            convention = Convention(supplies, target.origin, target.method, TORCH, layout)
            convention = replace(convention, wiring=OWN_WEIGHTS, form=form)
            for tried in _with_each_table(prober, convention, signature):
                has_run |= tried.output is not None
                is_unbuilt &= bool(tried.crash and tried.crash.is_in_constructor)
                yield tried
        runs_with += [supplies] if has_run else []


def _held(prober: Prober, signature: Signature, sizes: Sizes | None) -> list[Slot]:
    target, form = prober.target, Form(sizes=sizes, always=(ROOMY,))
    supplies = next(combinations(signature))
    convention = Convention(supplies, target.origin, target.method, TORCH, BATCH_FIRST, form=form)
    return weight_slots(prober.built(convention))


def _features(signature: Signature) -> list[tuple[Feature, ...]]:
    """What to have in every call: a rotation and groups, where parameters offer them."""
    suppliers = [supply for choices in signature.values() for supply in choices.supplies]
    offers_rope = any(isinstance(supply, (rope.Switch, rope.Table)) for supply in suppliers)
    turning = (rope.TURNED,) if offers_rope else ()
    has_groups = any(isinstance(supply, groups.KeyHeads) for supply in suppliers)
    grouping = [(groups.SOME,), ()] if has_groups and Role.HEADS in suppliers else [()]
    others = [] if guessed(signature) else OTHER_SIZES  # a guess may be a number of layers
    if authors := authors_sizes(signature):
        others = [authors, *others]
    sizes = [ROOMY, *(replace(ROOMY, own=own) for own in others)]
    return [(roomy, *turning, *grouped) for roomy, grouped in product(sizes, grouping)]


class HalfAHead(Supplier):
    def value(self, problem: Problem) -> int:
        return problem.d_k // 2


def _with_half_turned(supplies: Supplies) -> Supplies:
    """Latent attention takes its rotary part from a head's width, and needs some left."""
    widths = [parameter for parameter, supply in supplies.items() if supply is Role.HEAD_WIDTH]
    turned = [parameter for parameter in widths if parameter.is_named(f".*{rope.ROPE}.*|dh?r")]
    unturned = [parameter for parameter in widths if parameter.is_named(".*nope.*")]
    is_told_the_sum = any(p not in (*turned, *unturned) and not p.is_named("v.*") for p in widths)
    return {**supplies, **dict.fromkeys(turned + unturned * is_told_the_sum, HalfAHead())}


def _with_each_table(
    prober: Prober, convention: Convention, signature: Signature
) -> Iterator[Tried]:
    """The attempts with other suppliers and, if it takes tables, with each that may fit."""
    tables = [p for p, supply in convention.supplies.items() if isinstance(supply, rope.Table)]
    if not tables:
        yield from search.with_other_suppliers(prober, convention, signature)
        return
    d_k, declared = prober.fitted(convention, ORDINARY).d_k, prober.target.declared
    widths = candidates.counts(prober.built(convention), None)
    shares = [width / d_k for width in widths if width % 2 == 0 and width <= 256]
    shares = sorted(
        {*rope.SHARES, *shares}, key=lambda share: (share not in shares, abs(share - 1))
    )
    each = [rope.tables(p, declared, required=True, shares=shares) for p in tables]
    errors = []
    for chosen in zip(*each):
        given = convention.supplying(dict(zip(tables, chosen)))
        tried = next(
            iter(attempts := search.with_other_suppliers(prober, given, _but(signature, tables)))
        )
        yield from (tried, *attempts)
        errors.append(tried.error_text)
        if tried.crash and len(errors) == 24 and len(set(errors)) == 1:  # no table is the cause
            return


def _but(signature: Signature, left_out: list[Parameter]) -> Signature:
    return {p: choices for p, choices in signature.items() if p not in left_out}
