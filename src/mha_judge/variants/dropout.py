"""Dropout, which must do nothing outside training."""

from __future__ import annotations

from dataclasses import dataclass

from ..attention.problem import Feature, Problem
from ..messages import Joined, Message
from .parameters import (
    DEFAULT,
    NONE,
    Declared,
    Fixed,
    Parameter,
    Site,
    Supplier,
)
from .variant import Callee, Coverage, Variant

RATE, TRAINING_RATE = 0.5, 0.3  # at a half, to keep and to drop could not be told apart
DROPOUT = Feature("dropout", Message("with a dropout rate above 0, in evaluation mode"))


@dataclass(frozen=True)
class Rate(Supplier):
    def value(self, problem: Problem) -> float:
        if problem.is_training:
            return TRAINING_RATE
        return RATE if DROPOUT in problem.features else 0.0


class Switch(Supplier):
    def value(self, problem: Problem) -> bool:
        return problem.is_training


class Dropout(Variant):
    name = "dropout"
    features = (DROPOUT,)
    reason = Message("Why: dropout is noise for training. In evaluation it must do nothing.")

    def suppliers(self, parameter: Parameter, declared: Declared) -> list[Supplier]:
        if parameter.is_named("(?:is)?train(?:ing)?"):
            return [Switch()]
        if not parameter.is_named(".*drop.*|p|rate"):
            return []
        if parameter.required:
            return [Rate(), NONE]  # it may want a layer
        return [Rate() if type(parameter.default) in (int, float) else DEFAULT]

    def examine(self, callee: Callee) -> Coverage | None:
        """The rates to test: only those of a submission that can tell that it is not training."""
        switches, rates = callee.suppliers(Switch), []
        for rate in callee.suppliers(Rate):
            if switches or (callee.traits.is_module and rate.site is not Site.CALL):
                rates.append(rate.name)
            else:
                callee.adopt({rate: Fixed(0.0)})
        if not rates:
            return None
        detail = Message(
            "{names} = {rate} does nothing in evaluation", names=Joined(rates), rate=RATE
        )
        return Coverage([DROPOUT], detail, [*rates, *(switch.name for switch in switches)])
