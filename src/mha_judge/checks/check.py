"""A check is a plain function of a subject. It returns what it found, or None if it does not apply.

| It returns | When | The run gets |
|---|---|---|
| `held` | The property holds | A passing case |
| `fault` | A call that its parameters offer is wrong, or it cannot train | A failing case |
| `limit` | A call that the usual task never makes is wrong | AC, with the check's name |
| `unknown` | The judge could not make the call | AC, with the name among the untested |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Optional

from ..attention.problem import Feature
from ..calling.properties import Found, Property
from ..inference.subject import Subject
from ..messages import Text

Test = Callable[[Subject], Optional[Found]]


class Check(NamedTuple):
    property: Property
    test: Test
    needs: str  # the feature without which its limit means nothing


CHECKS: dict[str, Check] = {}


def check(
    name: str, about: Text, feature: str = "", calls_with: tuple[Feature, ...] = ()
) -> Callable[[Test], Test]:
    """A decorator for a check that can find a fault. Its case is `form/<name>`."""
    return _adding(Property(name, about, feature, features=calls_with))


def names_limit(name: str, about: Text, needs: str = "") -> Callable[[Test], Test]:
    """A decorator for a check that can find a limit."""
    return _adding(Property(name, about, is_limit=True), needs)


def _adding(tested: Property, needs: str = "") -> Callable[[Test], Test]:
    def add(test: Test) -> Test:
        CHECKS[tested.name] = Check(tested, test, needs)
        return test

    return add
