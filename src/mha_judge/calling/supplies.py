"""What a parameter may be supplied with, going by its name and its default alone."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Union

import numpy as np

from ..attention.problem import NAMES
from ..source import names
from ..source.names import INPUTS, SIZES, Part, Role, Weight
from ..variants import VARIANTS
from ..variants.cache import LayerNumber
from ..variants.parameters import DEFAULT, Declared, Fixed, Parameter, Site, Supplier
from ..variants.variant import Variant

Supply = Union[Part, Supplier]  # a part of the problem, or what a variant makes from it
Supplies = dict[Parameter, Supply]
STATEMENTS_PARTS: list[Part] = [Role.HEADS if n == "h" else names.roles(n)[0] for n in NAMES]
BLOCK_MASK = "blockmasks?"  # FlexAttention's, which is no array
# What a parameter that has no part in attention gets, if it has no default.
FLAGS = {
    f"{names.BIAS_FLAG}|batchfirst|scaled": True,
    "verbose|debug|flash|useflash.*|(?:return|need|output)(?:att|weight).*": False,
    BLOCK_MASK: None,
}
SCALES = "(?:use|do)?scal(?:ed?|ing)(?:att.*|scores?)?"  # turned off, it is no attention
OF_A_MODEL = "(?:^|(?<=_))(?:lm|llm|text|model|decoder|transformer|attn|attention)_"
OF_A_MODEL += "(?=n_|num_|hidden_|heads$|head_(?:dim|size)$|kv_heads$)"
PART_OF_A_HEAD = (
    "(?:qk|q|k|v|nope|rope|rotary|head)+(?:dim|size)|d(?:im)?(?:qk|v|nope|rope|head|h|r)+"
)
# The same for what lies around the core. The sizes differ from one another and from a head's.
NUMBERS = {
    "(?!(?:n|num)reps|.*steps).*eps(?:ilon)?": 1e-6,
    ".*(?:soft|logits?)cap.*": 50.0,
    "(?:mlp|ffn?)(?:ratio|mult.*)|(?:forward)?expansion.*": 4,
    "(?:d|dim)?(?:ffn?|mlp|intermediate|feedforward)(?:hidden)?(?:dim|dimension|size)?": 96,
    ".*q.*(?:rank|latent|compress|lora).*|dcq|dc1": 84,
    ".*(?:rank|latent|compress|lora).*|dc(?:kv)?": 60,
    "(?:num|n|kv)(?:hidden)?layers?|(?:num|n)sharedexperts": 1,
    "(?:num|n)(?:routed|local)?experts": 4,
    "topk(?:experts)?|numexpertspertok(?:en)?": 2,
    ".*(?:rope|rotary)(?:pct|percent|percentage|fraction)|partialrotaryfactor": 1.0,
    "(?:num|n)?.*buckets|max.*distance|maxrel.*": 32,
}
NOTHING_DECLARED = Declared()


class Choices(NamedTuple):
    """The supplies to try for one parameter, likeliest first."""

    supplies: Sequence[Supply] = ()
    is_guessed: bool = False  # its name said nothing
    variant: Variant | None = None  # whose parameter it is

    @property
    def first(self) -> Supply | None:
        return next(iter(self.supplies), None)


def suggested(parameter: Parameter, declared: Declared) -> Choices:
    """What its name suggests, unless its default shows it to be something else."""
    is_backward = names.BACKWARD.search(declared.title) and parameter.site is Site.CALL
    if is_backward and parameter.required and (role := names.backward_role(parameter.name)):
        return Choices([role])
    # Unlike B and C, these are seldom sizes.
    roles = [] if parameter.name in ("b", "c") else names.roles(parameter.name)
    likeliest = next(iter(roles), None)
    if not isinstance(likeliest, Weight):
        for variant in VARIANTS:
            if suppliers := variant.suppliers(parameter, declared):
                return Choices(suppliers, variant=variant)
    if not roles and parameter.required and parameter.is_named(PART_OF_A_HEAD):
        return Choices([Role.HEAD_WIDTH])
    if likeliest is not Role.CONFIG and (constant := _constant_for(parameter)):
        return Choices([constant])
    if not roles and (bare := re.sub(OF_A_MODEL, "", parameter.name)) != parameter.name:
        return suggested(replace(parameter, name=bare), declared)
    may_be_a_size = parameter.is_count and likeliest in (*SIZES, *INPUTS)  # as a constructor's `k`
    return Choices(roles if parameter.is_open or may_be_a_size else [])


def _constant_for(parameter: Parameter) -> Supplier | None:
    if parameter.is_named("(?:torch)?device"):
        return Fixed("cpu")
    if parameter.required and parameter.is_named(".*dtype"):
        return Fixed(float)
    if parameter.required and parameter.is_named("rng"):
        return Fixed(np.random.default_rng(0))
    if parameter.is_open and parameter.is_named(names.LAYER_NUMBER):
        return Fixed(0) if parameter.required else LayerNumber()
    if parameter.required and parameter.is_named("layertypes"):  # one for each layer
        return Fixed(("full_attention",))
    for pattern, number in NUMBERS.items():
        if parameter.required and parameter.site is not Site.CALL and parameter.is_named(pattern):
            return Fixed(number)
    if parameter.default is False and parameter.is_named(SCALES):
        return Fixed(True)
    for pattern, value in FLAGS.items():
        if parameter.is_named(pattern):
            return Fixed(value) if parameter.required else DEFAULT
    return None


def for_setting(field: Parameter, declared: Declared = NOTHING_DECLARED) -> Choices:
    """The one supply for a configuration's field. There is none if its name says nothing."""
    choices = suggested(field, declared)
    if choices.first is None or choices.first in (*INPUTS, Role.OUT, Role.CONFIG):
        return choices._replace(supplies=[])
    return choices._replace(supplies=[choices.first])


def fixed_values(supplies: Supplies) -> dict[Parameter, Any]:
    """The value of each parameter that gets a constant, or keeps its default."""
    fixed = {p: supply for p, supply in supplies.items() if isinstance(supply, Fixed)}
    return {p: p.default if supply is DEFAULT else supply.constant for p, supply in fixed.items()}


def are_the_statements(supplies: Supplies) -> bool:
    """Whether they are the statement's ten arguments, and nothing else."""
    parts = {supply for supply in supplies.values() if not isinstance(supply, Supplier)}
    return parts == set(STATEMENTS_PARTS)


def is_differentiable(supply: Supply) -> bool:
    """Whether it is tokens or a weight."""
    return supply in INPUTS or isinstance(supply, Weight)
