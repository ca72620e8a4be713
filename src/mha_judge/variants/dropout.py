"""Dropout, which must do nothing outside training."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..attention.problem import Feature, Problem
from ..attention.recipes import transparent
from ..messages import Joined, Message
from .variant import DEFAULT, Callee, Coverage, Declared, Fixed, Parameter, Site, Use, Variant

RATE, TRAINING_RATE = 0.5, 0.3  # at a half, to keep and to drop could not be told apart
DROPOUT = Feature("dropout", Message("with a dropout rate above 0, in evaluation mode"))


@dataclass(frozen=True)
class Rate(Use):
    def value(self, problem: Problem) -> float:
        if problem.is_training:
            return TRAINING_RATE
        return RATE if DROPOUT in problem.features else 0.0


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
        if callee.works and (doubt := _in_training(callee)):
            callee.warn(doubt.filled(names=Joined(rates), rate=TRAINING_RATE))
        detail = Message(
            "{names} = {rate} does nothing in evaluation", names=Joined(rates), rate=RATE
        )
        return Coverage([DROPOUT], detail, [*rates, *(switch.name for switch in switches)])


def _in_training(callee: Callee) -> Message | None:
    """Its draws are its own, so only their effect and their average can be checked."""
    if callee.attempt(callee.probe.but(is_training=True)).right:
        return Message("in training, {names} = {rate} drops nothing")
    ones = transparent(np.ones((32, 12)), h=2).adding(*callee.probe.features)
    usual, trained = (callee.attempt(ones.but(is_training=on)) for on in (False, True))
    if usual.output is None or trained.output is None or not usual.right:
        return None
    if abs(trained.output.sum() / usual.output.sum() - 1) < 0.2:
        return None
    return Message(
        "in training, {names} = {rate} changes the average output; keep each weight with "
        "probability 1 - rate, and divide it by 1 - rate"
    )
