"""Dropout, which must do nothing outside training."""

from __future__ import annotations

from dataclasses import dataclass

from ..attention.problem import Feature, Problem
from ..messages import Joined, Message
from .variant import DEFAULT, Callee, Coverage, Declared, Fixed, Parameter, Site, Use, Variant

RATE = 0.5
DROPOUT = Feature("dropout", Message("with a dropout rate above 0, in evaluation mode"))


@dataclass(frozen=True)
class Rate(Use):
    def value(self, problem: Problem) -> float:
        return RATE if DROPOUT in problem.features or problem.is_training else 0.0


class Switch(Use):
    def value(self, problem: Problem) -> bool:
        return problem.is_training


class Dropout(Variant):
    name = "dropout"
    features = (DROPOUT,)
    reason = Message("Why: dropout is noise for training. In evaluation it must do nothing.")

    def uses(self, parameter: Parameter, declared: Declared) -> list[Use]:
        if parameter.is_named("(?:is)?train(?:ing)?"):
            return [Switch()]
        if not parameter.is_named(".*drop.*|p|rate"):
            return []
        if parameter.required:
            return [Rate(), Fixed(None)]  # it may want a layer
        return [Rate() if type(parameter.default) in (int, float) else DEFAULT]

    def examine(self, callee: Callee) -> Coverage | None:
        """A rate is tested only where the submission can tell that it is not training."""
        switches, rates = callee.uses(Switch), []
        for rate in callee.uses(Rate):
            if switches or (callee.is_module and rate.site is not Site.CALL):
                rates.append(rate.name)
            else:
                callee.adopt({rate: Fixed(0.0)})
        if not rates:
            return None
        detail = Message(
            "{names} = {rate} does nothing in evaluation", names=Joined(rates), rate=RATE
        )
        return Coverage([DROPOUT], detail, [*rates, *(switch.name for switch in switches)])
