"""Dropout, which must do nothing outside training. `checks/dropout.py` tests it in training."""

from __future__ import annotations

from dataclasses import dataclass

from ..attention.problem import Feature, Problem
from ..attention.recipes import random_problem
from ..messages import Joined, Message
from .parameters import (
    DEFAULT,
    NONE,
    Declared,
    Parameter,
    Site,
    Supplier,
    Suppliers,
)
from .variant import Callee, Coverage, Variant

RATE, TRAINING_RATE = 0.5, 0.3  # at a half, to keep and to drop could not be told apart
LENGTH = 32  # at a rate of 0.01, some 20 of its weights are dropped
DROPOUT = Feature("dropout", Message("with a dropout rate above 0, in evaluation mode"))


@dataclass(frozen=True)
class Rate(Supplier):
    is_always_applied: bool = False  # so only a caller in training gives one above 0

    def value(self, problem: Problem) -> float:
        if problem.is_training:
            return TRAINING_RATE
        return RATE if DROPOUT in problem.features and not self.is_always_applied else 0.0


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
        if not parameter.is_named(".*drop(?!e).*|p|rate"):  # not `d_head_rope`
            return []
        if parameter.required:
            return [Rate(), NONE]  # it may want a layer
        return [Rate() if type(parameter.default) in (int, float) else DEFAULT]

    def examine(self, callee: Callee) -> Coverage | None:
        """In evaluation, only the rates of a submission that can tell that it is not training."""
        switches, rates = [switch.name for switch in callee.suppliers(Switch)], []
        for rate in callee.suppliers(Rate):
            if switches or (callee.traits.is_module and rate.site is not Site.CALL):
                rates.append(rate.name)
            else:
                callee.adopt({rate: Rate(is_always_applied=True)})
        if rates:
            detail = Message("{names} = {rate} does nothing in evaluation", rate=RATE)
            return Coverage([DROPOUT], detail.filled(names=Joined(rates)), [*rates, *switches])
        may_drop = callee.claimed(self) or callee.declared.mentions("drop")
        if may_drop and callee.works and is_random(callee):  # a fixed rate counts too
            rates = [rate.name for rate in callee.suppliers(Rate)]
            return Coverage([], Message("in training"), [*rates, *switches])
        return None


def is_random(callee: Callee, suppliers: Suppliers | None = None) -> bool:
    """Whether it drops anything in training, on enough tokens for a low rate to show."""
    problem = random_problem(min(LENGTH, callee.longest or LENGTH), 6, 2)
    problem = problem.adding(*callee.probe.features).but(is_training=True)
    if callee.is_random(problem, suppliers):
        return True
    is_too_long = callee.attempt(problem, suppliers).output is None  # for a table of its own
    return is_too_long and callee.is_random(callee.probe.but(is_training=True), suppliers)
