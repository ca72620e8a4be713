"""A default that makes it more than plain attention, such as `top_k=32` or `use_mup=True`.

The judge cannot tell such a feature from a slip behind a switch, so it gives no verdict.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ..attention.problem import Problem
from ..attention.recipes import random_problem
from ..calling.supplies import fixed_values, suggested
from ..inference.subject import Subject
from ..inference.usage import SCALE, SCALE_GUESSES
from ..variants.parameters import NONE, Fixed, Parameter, Supplier
from .paths import OTHER_PATH

# A wrong value of one of these is a slip.
SETTLED = f"{OTHER_PATH}|.*(?:axis|dim|eps|epsilon)"
LONG, LONGEST = 40, 1100
NO_BOUND = Fixed(10**9)


class Default(NamedTuple):
    name: str
    value: float


def unknown_default(subject: Subject) -> Default | None:
    """One with which it is wrong by the reference, and without which it is right."""
    for parameter, value in fixed_values(subject.convention.supplies).items():
        is_on = value is True or (type(value) in (int, float) and value not in (0, 1))
        if not is_on or parameter.is_named(SETTLED):
            continue
        is_known = suggested(parameter, subject.declared).supplies
        if not is_known and _is_the_only_difference(subject, parameter, value):
            return Default(parameter.name, value)
    return None


def _is_the_only_difference(subject: Subject, parameter: Parameter, value: float) -> bool:
    for problem in _problems(subject, value):
        usual = subject.attempt(problem)
        if usual.output is None or subject.prober.built_in(usual, problem) is not None:
            continue
        others = (subject.attempt(problem, {parameter: s}) for s in _neutral(parameter, value))
        if any(subject.prober.built_in(other, problem) is not None for other in others):
            return True
    return False


def _problems(subject: Subject, value: float) -> Iterator[Problem]:
    yield subject.sharp_probe
    T = 2 * value if isinstance(value, int) and LONG < 2 * value <= LONGEST else LONG
    yield random_problem(min(T, subject.longest or T), 6, 2).adding(*subject.probe.features)


def _neutral(parameter: Parameter, value: float) -> list[Supplier]:
    if value is True:
        return [Fixed(False)]
    scales = SCALE_GUESSES if parameter.is_named(f".*{SCALE}.*") else []
    return [NONE, Fixed(1), NO_BOUND, *scales]
