"""A submission with a convention: what the variants examine, and the checks then test."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..attention.problem import Feature, Problem
from ..attention.recipes import ORDINARY
from ..calling import properties
from ..calling.call import Driver
from ..calling.convention import Convention, Origin, reset_method, set_up_method
from ..crash import Crash
from ..messages import Message
from ..source.names import Role
from ..variants import VARIANTS, cache, cross
from ..variants.parameters import NONE, Parameter, Site, Supplier, Suppliers
from ..variants.variant import Attempt, Coverage, Traits, Variant
from .declining import Step, declined
from .prober import PROBES, Prober, Tried
from .search import Found
from .signature import Signature, guessed
from .target import Target
from .usage import NoBias


class Subject:
    """It is the variants' `Callee`, which says what each member is for."""

    def __init__(self, prober: Prober, signature: Signature, found: Found) -> None:
        self.prober, self.signature, self.target = prober, signature, prober.target
        self.task, self.declared = self.target.task, self.target.declared
        self.convention = _without_idle_guesses(prober, signature, found.tried.convention)
        self.traits = _traits(self.target, self.convention)
        self.probe = ORDINARY.adding(*(found.built_in or ()))
        self.works = found.built_in is not None
        self.coverage: dict[str, Coverage] = {}
        self.combinations: list[tuple[Feature, ...]] = []  # of features, each for a case
        self.not_tested: dict[str, Message] = {}  # with the reason for each

    def redefined(self, entry: Any, scope: dict[str, Any]) -> Subject:
        """An edited entry, to be called as this one is."""
        other = copy(self)
        other.target = replace(self.target, entry=entry, scope=scope)
        other.prober = replace(self.prober, target=other.target)
        return other

    def driven_by(self, driver: Driver) -> Subject:
        """A copy, each of whose calls the driver makes."""
        other = copy(self)
        other.prober = replace(self.prober, driver=driver)
        return other

    def in_layout(self, layout: str) -> Subject:
        """A copy to examine afresh."""
        other = copy(self)
        other.convention = replace(self.convention, layout=layout)
        other.coverage, other.not_tested = {}, {}
        return other

    def examine(self, variant: Variant) -> None:
        if coverage := variant.examine(self):
            self.coverage[variant.name] = coverage

    @property
    def layout(self) -> str:
        return self.convention.layout

    @property
    def always(self) -> tuple[Feature, ...]:
        return self.convention.form.always

    @property
    def longest(self) -> int | None:
        return self.convention.form.longest

    @property
    def sharp_probe(self) -> Problem:
        """The probe with larger tokens, since small scores would hide a cap or a bound."""
        return self.probe.but(X=10 * self.probe.X)

    @property
    def has_positions(self) -> bool:
        takes_a_bias = bool(self.suppliers(NoBias))
        return takes_a_bias or any(variant.gives_positions(self) for variant in VARIANTS)

    @property
    def input_gradients(self) -> tuple[str, ...]:
        return self.convention.input_gradients

    def suppliers(self, kind: type[Supplier] = Supplier) -> Mapping[Parameter, Any]:
        supplies = self.convention.supplies.items()
        return {parameter: supply for parameter, supply in supplies if isinstance(supply, kind)}

    def claimed(self, variant: Variant) -> list[Parameter]:
        return [
            p for p, choices in self.signature.items() if type(choices.variant) is type(variant)
        ]

    def fitted(self, problem: Problem) -> Problem:
        return self.prober.fitted(self.convention, problem)

    def attempt(self, problem: Problem, suppliers: Suppliers | None = None) -> Tried:
        return self.prober.attempt(self.convention.supplying(suppliers or {}), problem)

    def is_random(self, problem: Problem, suppliers: Suppliers | None = None) -> bool:
        convention = self.convention.supplying(suppliers or {})
        first, second = (self.prober.attempt(convention, problem, seed=seed) for seed in (0, 1))
        return first.differs_from(second)

    def gives(self, attempt: Attempt, problem: Problem, rows: Any = ...) -> bool:
        assert isinstance(attempt, Tried)
        return self.prober.gives(attempt, problem, rows)

    def is_attention(self, attempt: Attempt, *features: Feature) -> bool:
        return any(self.gives(attempt, probe.adding(*features)) for probe in PROBES)

    def adopt(self, suppliers: Suppliers) -> None:
        self.convention = self.convention.supplying(suppliers)

    def assume(self, kind: type[Feature], *features: Feature) -> None:
        others = (feature for feature in self.always if not isinstance(feature, kind))
        self.convention = self.convention.with_form(always=(*others, *features))
        built_in = self.prober.built_in(self.attempt(ORDINARY))
        self.works = built_in is not None
        if built_in is not None:
            self.probe = ORDINARY.adding(*built_in)

    def limit(self, T: int) -> int:
        longest = min(T, self.longest or T)
        self.convention = self.convention.with_form(longest=longest)
        return longest

    def cannot_test(self, name: str, reason: Message) -> None:
        self.not_tested[name] = reason

    def fault_of(self, crash: Crash) -> properties.Found:
        seen = Message("it crashes with {error}", error=crash.brief)
        at = self.target.excerpt_at(crash.place)
        return properties.fault(seen, "unknown", at=at, crashes=True)

    def declined(self, reason: Message) -> Exception:
        return declined(self.target, reason, Step.BUILD)


def _without_idle_guesses(prober: Prober, signature: Signature, way: Convention) -> Convention:
    """A parameter of unknown meaning passes for keys or values merely by being ignored."""
    apart = ORDINARY.adding(cross.OTHER_VALUES)
    for parameter in guessed(signature):
        if way.supplies[parameter] in (Role.KEYS, Role.VALUES) and not way.is_projected:
            without = way.supplying({parameter: NONE})
            given, omitted = (prober.unjudged().attempt(c, apart).output for c in (way, without))
            if given is not None and omitted is not None and np.array_equal(given, omitted):
                way = without
    return way


def _traits(target: Target, convention: Convention) -> Traits:
    keys = [
        p for p, role in convention.supplies.items() if role in (Role.KEYS, Role.KEYS_AND_VALUES)
    ]
    supplies = convention.supplies.items()
    positions = [
        p for p, given in supplies if isinstance(given, cache.Positions) and given.required
    ]
    lengths = [*convention.parameters_for(Role.LENGTH), *positions]
    return Traits(
        # Practice sites split self-attention into steps, of which the last is given Q, K and V.
        titles=target.neighbours if convention.is_projected else [target.name],
        token_inputs=1 + bool(keys) + convention.takes(Role.VALUES),
        optional_keys=[p.name for p in keys if not p.required],
        is_projected=convention.is_projected,
        is_told_length=any(parameter.site in (Site.CALL, Site.GLOBAL) for parameter in lengths),
        is_function=target.origin is Origin.FUNCTION,
        is_rotation=target.is_rotation,
        is_module=target.is_module,
        is_built=bool(convention.form.sizes),
        owns_weights=convention.wiring.has_several_layers,
        has_unset_weights=convention.has_unset_weights,
        can_reset=bool(reset_method(target.sample)),
        can_set_up=bool(set_up_method(target.sample)),
        has_backward=bool(target.backward),
        unknown_to_backward=target.unknown_to_backward,
    )
