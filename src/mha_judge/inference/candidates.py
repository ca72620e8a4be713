"""Every convention worth trying for a target, likeliest first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from math import prod
from typing import Any

from ..arrays import LISTS, NUMPY, TORCH
from ..arrays.library import Library
from ..arrays.slots import weight_slots
from ..attention.recipes import ORDINARY, head_counts, random_problem
from ..calling.convention import Convention, Origin
from ..calling.form import Form, Sizes
from ..calling.layouts import (
    BATCH_FIRST,
    IMAGE,
    LAYOUTS,
    SEQUENCE_FIRST,
    SINGLE,
    WEIGHT_LAYOUTS,
    WeightLayout,
)
from ..calling.supplies import Supplies, are_the_statements
from ..calling.wiring import Wiring
from ..messages import Message
from ..source import names
from ..source.names import Role, Weight
from ..source.text import Declined
from ..variants import VARIANTS, groups, mask
from ..variants.backward import BACKWARD
from . import layers
from .declining import declined
from .prober import Prober
from .signature import MOST_WIDTH, Signature, combinations
from .target import Target

MOST_COMBINATIONS = 64  # of supplies; three parameters whose names say nothing give this many
SIX_HEADS = random_problem(5, 12, 6)
Wired = tuple[Convention, list[Wiring]]


def conventions(
    prober: Prober, signature: Signature, sizes: Sizes | None
) -> Iterator[list[Convention]]:
    """Lists of conventions, which differ within a list only in the wiring of its own layers."""
    target = prober.target
    every = list(islice(combinations(signature), MOST_COMBINATIONS))
    assumed = tuple(f for variant in VARIANTS for f in variant.assumptions(target.declared))
    for (library, float32), supplies in product(_libraries(target, every[0]), every):
        form = Form(float32=float32, sizes=sizes, always=assumed)
        unwired = Convention(supplies, target.origin, target.method, library, SINGLE, form=form)
        unwired = replace(unwired, backward=target.backward, is_rotation=target.is_rotation)
        if target.is_backward:
            alone = replace(BACKWARD, gives=unwired.input_gradients)
            unwired = unwired.with_form(always=(*assumed, alone))
        for base, wirings in _wired(prober, unwired, signature):
            for convention in _laid_out(target, base):
                yield [replace(convention, wiring=wiring) for wiring in wirings]


def _libraries(target: Target, supplies: Supplies) -> list[tuple[Library, bool]]:
    """The libraries to try, likeliest first, each with whether it is to compute in float32."""
    plain: list[tuple[Library, bool]] = [(LISTS, False), (NUMPY, False)]
    if "numpy" in target.names and not are_the_statements(supplies):
        plain.reverse()
    tensors: list[tuple[Library, bool]] = [(TORCH, False), (TORCH, True)]
    if target.is_module:
        return tensors
    if target.is_for_tensors and TORCH.is_installed:
        return tensors + plain
    return plain + tensors if TORCH.is_imported else plain


# ---- Layouts


def _laid_out(target: Target, base: Convention) -> Iterator[Convention]:
    found = layouts(base)
    if target.declared.is_titled(groups.GroupedQueries.suggested_by) and not base.takes(Role.HEADS):
        found.sort(key=lambda name: "h" not in name)  # its first axis is then no batch
    for weights, layout in product(_weight_layouts(target, base), found):
        yield replace(base, layout=layout, weights=weights)
        if "h" in layout:
            yield replace(base, layout=layout, weights=weights, merges=True)


def layouts(base: Convention) -> list[str]:
    """The layouts of the tokens to try, likeliest first."""
    has_layers = base.wiring.layers or base.has_unset_weights or "W_Q" in base.own_names
    may_take_heads = (base.takes(Role.KEYS) or base.is_rotation) and not has_layers
    found = [name for name in LAYOUTS if name != IMAGE and ("h" not in name or may_take_heads)]
    if flags := [p for p in base.supplies if p.is_named("batchfirst")]:  # its meaning is settled
        found.remove(SEQUENCE_FIRST if flags[0].default else BATCH_FIRST)
    has_lengths = any(p.is_named(mask.LENGTHS_NAME) for p in base.supplies)  # for the first axis
    if has_lengths or base.takes(Role.HEADS) or base.own_names:
        found.sort(key=lambda name: "h" in name)
    if base.library is LISTS or base.is_statements:
        found.sort(key=lambda name: name != SINGLE)
    return found


def _weight_layouts(target: Target, base: Convention) -> list[WeightLayout]:
    given = [supply for supply in base.supplies.values() if isinstance(supply, Weight)]
    if base.is_statements or not any("Q" in w.parts and not w.is_bias for w in given):
        return WEIGHT_LAYOUTS[:1]
    # With no parameter for the heads, its weights must tell it their number.
    must_tell = not base.takes(Role.HEADS) and bool(names.MULTI_HEAD.search(target.name))
    return sorted(WEIGHT_LAYOUTS, key=lambda layout: must_tell and not layout.is_by_head)


# ---- Its own layers


def _wired(prober: Prober, unwired: Convention, signature: Signature) -> Iterator[Wired]:
    """The convention with its wirings: as plain attention, and with any other shape that fits.

    If none fits, it comes as plain attention all the same, with its weights unset.
    """
    plain, wirings = _wirings(prober, unwired)
    fits = not plain.has_unset_weights and (plain.wiring.is_as_named or _fits_at_six(prober, plain))
    if fits:
        yield plain, wirings
        if plain.wiring.has_several_layers and plain.wiring.is_as_named:
            return
    declared, h = prober.target.declared, prober.fitted(unwired, ORDINARY).h
    claiming = [choices.variant for choices in signature.values()]
    for variant in [variant for variant in VARIANTS if variant not in claiming]:
        for shape in variant.other_shapes(declared, h):
            always = (*unwired.form.always, shape)
            shaped, its_wirings = _wirings(prober, unwired.with_form(always=always))
            if not shaped.has_unset_weights and _fits_at_six(prober, shaped):
                fits = True
                if shaped.wiring.has_several_layers or declared.is_titled(variant.suggested_by):
                    yield shaped, its_wirings
    if not fits:
        yield plain, wirings


def _fits_at_six(prober: Prober, convention: Convention) -> bool:
    """Whether its layers fit at six heads too. Of two, half is also one, and two make the whole."""
    return not prober.attempt(convention, SIX_HEADS).misfits


def _wirings(prober: Prober, base: Convention) -> Wired:
    """The convention with its first wiring and its greatest length, and all its wirings."""
    problem, holders = prober.fitted(base, ORDINARY), list(prober.target.outer.values())
    if base.is_rotation and base.origin is not Origin.FUNCTION:
        wirings, lengths = [Wiring()], [layers.longest([*holders, prober.built(base)], problem)]
    elif base.origin is Origin.FUNCTION or "W_Q" in base.own_names:
        wirings, lengths = [Wiring()], [layers.longest(holders, problem)]
    elif (instance := prober.built(base)) is None:  # the attempt will meet the same error
        wirings, lengths = [Wiring(unknown=Message("it could not be built"))], []
    else:
        wirings = layers.wirings(instance, problem, prober.target.attributes)
        if prober.target.backward:  # its gradients are read in the usual order
            wirings = [wiring for wiring in wirings if not wiring.merge]
        lengths = [layers.longest([*holders, instance], problem)]
        if base.form.sizes:
            lengths += counts(instance, Role.MAX_LENGTH)
    longest = min(filter(None, lengths), default=None)
    return replace(base, wiring=wirings[0]).with_form(longest=longest), wirings


# ---- The sizes of a layer that is already built


def own_sizes(target: Target) -> list[Sizes]:
    """The sizes that an instance may have. A declared number of heads is the only one."""
    d = _own_width(target)
    if declared := [h for h in counts(target.sample, Role.HEADS) if d % h == 0]:
        return [Sizes(d, max(declared))]
    head_widths, held = counts(target.sample, Role.HEAD_WIDTH), counts(target.sample, None)

    def unlikeliness(h: int) -> tuple[bool, ...]:
        return h in (1, d), d // h not in head_widths, h not in held and d // h not in held

    return [Sizes(d, h) for h in sorted(head_counts(d), key=unlikeliness)]


def _own_width(target: Target) -> int:
    """The size whose square, 3 or 4 times, is all its weights. Or else the commonest size."""
    shapes = [slot.shape for slot in weight_slots(target.sample) if len(slot.shape) > 1]
    tally = Counter(size for shape in shapes for size in set(shape) if size > 1)
    if not tally:
        raise declined(target, Message("it has no weights that tell its width; give its class"))
    area = sum(map(prod, shapes))
    d = max(tally, key=lambda size: (area in (3 * size**2, 4 * size**2), tally[size], -size))
    inputs = [shape[-1] for shape in shapes if len(shape) == 2]
    if (
        area not in (3 * d**2, 4 * d**2)
        and inputs
        and inputs[0] in counts(target.sample, Role.WIDTH)
    ):
        d = inputs[0]  # in latent attention, a rank may be commoner
    if d > MOST_WIDTH:
        raise Declined(Message("build it with a d_model of at most {most}", most=MOST_WIDTH))
    return d


def counts(instance: Any, role: Role | None) -> list[int]:
    """The counts that the object or its parts hold under a name for this role, or any name."""
    return [
        value
        for part in TORCH.parts(instance)
        for name, value in getattr(part, "__dict__", {}).items()
        if type(value) is int and value > 0 and role in (None, names.role(name))
    ]
