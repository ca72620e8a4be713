"""A submission's parameters, and how the judge supplies a value for one."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from ..attention.problem import Problem

REQUIRED = inspect.Parameter.empty  # the default of a parameter that has none
OMITTED = inspect.Parameter  # a value that is not passed, so that the author's default holds


class Site(Enum):
    CONSTRUCTOR = "constructor"
    CALL = "call"
    SETTING = "setting"  # a field of a configuration
    GLOBAL = "global"


@dataclass(frozen=True)
class Parameter:
    """Something of the submission's that the judge may give a value."""

    site: Site
    name: str
    default: Any = field(default=REQUIRED, compare=False)
    annotation: str = field(default="", compare=False)  # as text

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def is_flag(self) -> bool:
        return isinstance(self.default, bool)

    @property
    def is_count(self) -> bool:
        return type(self.default) is int and self.default > 0

    @property
    def is_open(self) -> bool:
        """Whether its author gave it no value of their own."""
        return self.required or self.default is None

    def is_named(self, pattern: str) -> bool:
        """Whether the pattern matches its whole name, in lower case and without underscores."""
        return bool(re.fullmatch(pattern, self.name.replace("_", "").lower()))


class Declared(NamedTuple):
    """What its author has called things."""

    title: str = ""
    names: Collection[str] = ()  # of definitions, parameters and attributes
    parameters: Sequence[Parameter] = ()
    classes: Mapping[str, type] = {}  # its file's helpers, such as a cache
    called: Collection[str] = ()  # the variables that it calls as functions
    may_be_none: Collection[str] = ()  # those for which it has a branch, as in `if x is None`

    def mentions(self, pattern: str) -> bool:
        classes = (p.annotation for p in self.parameters if p.annotation in self.classes)
        every = self.title, *self.names, *classes, *(p.name for p in self.parameters)
        return any(re.search(pattern, name, re.I) for name in every)

    def may_need(self, parameter: Parameter) -> bool:
        """Whether its default is None, though the code has no branch for that."""
        return parameter.default is None and parameter.name not in self.may_be_none

    def is_titled(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.title, re.I))


class Supplier:
    """It makes one parameter's value from a problem."""

    def value(self, problem: Problem) -> Any:
        """The value. A NumPy array is made into the submission's own kind, and keeps its type."""
        raise NotImplementedError

    def carried(self, result: Any, given: Any, fresh: Any) -> Any:
        """The value in a later call, after one that was given this value and had this result."""
        return fresh

    def in_steps(self) -> Sequence[Supplier]:
        """The suppliers that agree with it on a whole sequence, but not on its later tokens."""
        return [self]


class Built(NamedTuple):
    """Stands for an object of one of the submission's own classes, at the problem's sizes."""

    kind: type
    share: float = 1.0  # of a head's width


@dataclass(frozen=True)
class Fixed(Supplier):
    constant: Any

    def value(self, problem: Problem) -> Any:
        return self.constant


DEFAULT, NONE = Fixed(OMITTED), Fixed(None)
Suppliers = Mapping[Parameter, Supplier]
