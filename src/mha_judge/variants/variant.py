"""What a variant gives the judge, and what the judge gives it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..attention.mistakes import Mistake
from ..attention.problem import Array, Feature, Problem
from ..messages import Message, Text

REQUIRED = inspect.Parameter.empty  # the default of a parameter that has none
OMITTED = inspect.Parameter  # a value that is not passed, so that the author's default holds


class Task(NamedTuple):
    """What the user has said about the right answer."""

    always: tuple[Feature, ...] = ()  # every problem has these, as under --causal
    required: tuple[str, ...] = ()  # names of variants, or of the statement's own features
    mask_shape: tuple[str, ...] = ()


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

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    def is_named(self, pattern: str) -> bool:
        """Whether the pattern matches its whole name, in lower case and without underscores."""
        return bool(re.fullmatch(pattern, self.name.replace("_", "").lower()))


class Declared(NamedTuple):
    """What its author has called things."""

    title: str
    names: Collection[str]  # of definitions, parameters and attributes
    parameters: Sequence[Parameter]
    classes: Mapping[str, type]  # its file's helpers, such as a cache

    def mentions(self, pattern: str) -> bool:
        every = self.title, *self.names, *(parameter.name for parameter in self.parameters)
        return any(re.search(pattern, name, re.I) for name in every)


class Use:
    """How a parameter gets its value."""

    def value(self, problem: Problem) -> Any:
        """A NumPy array is made into the submission's own kind, and keeps its type."""
        raise NotImplementedError

    def carried(self, result: Any, given: Any, fresh: Any) -> Any:
        """Its value in a later call, after one that was given this value and had this result."""
        return fresh

    def in_steps(self) -> Sequence[Use]:
        """The uses that agree with it on a whole sequence, but not on its later tokens."""
        return [self]


class Built(NamedTuple):
    """Stands for an object of one of the submission's own classes, at the problem's sizes."""

    kind: type


@dataclass(frozen=True)
class Fixed(Use):
    constant: Any

    def value(self, problem: Problem) -> Any:
        return self.constant


DEFAULT = Fixed(OMITTED)
Uses = Mapping[Parameter, Use]


@dataclass(frozen=True)
class Attempt:
    """What one call on a small problem came to."""

    problem: Problem  # as it was fitted to the submission
    output: Array | None = None  # only if it had the right shape
    result: Any = None  # as it was returned; for several calls, a list of their results
    right: bool = False
    crash: BaseException | None = None
    refused: bool = False  # the crash was an `assert` or a `raise` of the submission's own
    ran_away: bool = False
    lines: frozenset[object] = frozenset()  # those of the submission that ran
    steps: int = 0  # how many times they did

    @property
    def said(self) -> str:
        """Python's own words for the crash."""
        return f"{type(self.crash).__name__}: {self.crash}" if self.crash else ""


class Callee(Protocol):
    """A submission whose way of taking plain attention has been settled."""

    task: Task
    declared: Declared
    probe: Problem  # a small problem, which is causal if the submission always is
    works: bool  # it gets that problem right
    titles: list[str]  # its name and, for a mere step, those of the definitions beside it
    token_inputs: int  # 1, or 2 with keys and values together, or 3
    is_projected: bool  # it is given Q, K and V
    is_told_length: bool
    is_module: bool
    owns_weights: bool
    can_reset: bool  # it has a method that empties a cache
    is_built: bool  # already, so its sizes are fixed
    is_blind: bool  # it runs on weights that the judge could not set
    has_positions: bool  # a variant has found that the order of its tokens counts

    @property
    def layout(self) -> str:
        """Of the tokens, such as "(B, T, d_model)"."""

    @property
    def always(self) -> tuple[Feature, ...]:
        """What it has built in, and needs no flag for."""

    def assume(self, kind: type[Feature], *features: Feature) -> None:
        """From now on it has these built in, in place of any others of their kind."""

    def limit(self, T: int) -> int:
        """From now on it gets no more tokens than this. It returns the limit that then holds."""

    def fitted(self, problem: Problem) -> Problem: ...

    def uses(self, kind: type[Use] = Use) -> Mapping[Parameter, Any]:
        """Its parameters that now get their values in this way."""

    def claimed(self, variant: Variant) -> list[Parameter]:
        """Its parameters that the variant has uses for."""

    def attempt(self, problem: Problem, uses: Uses | None = None) -> Attempt: ...

    def gives(self, attempt: Attempt, problem: Problem, rows: Any = ...) -> bool:
        """Whether the attempt's output is the answer to that other problem, in those rows."""

    def is_attention(self, attempt: Attempt, *features: Feature) -> bool:
        """Whether the attempt gave the probe's answer with these features, causal or not."""

    def adopt(self, uses: Uses) -> None:
        """From now on, these parameters get their values so."""

    def warn(self, note: Message) -> None: ...

    def decline(self, reason: Message) -> Exception:
        """The error to raise if it cannot be judged, though a built layer could be."""


class Coverage(NamedTuple):
    """How a submission will be tested on a variant."""

    features: Sequence[Feature]
    detail: Text
    parameters: Sequence[str] = ()  # those that the features vary
    facts: Sequence[Text] = ()  # for the line that says how it is called
    brief: Text = ""  # for the line that says what was tested
    desirable: Sequence[Feature] = ()  # no verdict rests on them, but a repair should suit them


class Law(NamedTuple):
    """What holds for any attention, whatever its weights."""

    words: Message
    breach: Text = ""  # how two calls show that it is broken


def differ(one: Attempt, other: Attempt, rows: Any = ...) -> bool:
    """Whether both gave outputs, and these differ in those rows by more than rounding."""
    if one.output is None or other.output is None:
        return False
    return bool(np.abs(one.output - other.output)[rows].max() > 1e-4 * np.abs(one.output).max())


def with_token_negated(problem: Problem, token: int) -> Problem:
    return problem.but(X=problem.X * np.where(np.arange(problem.T) == token, -1, 1)[:, None])


class Variant:
    name = ""  # in the report's `features`, and for --require
    features: Sequence[Feature] = ()
    mistakes: Sequence[Mistake] = ()
    trait: Text = ""  # completes "It fails only ..."
    built_in: Feature | None = None  # code may have this always, and is right if the user says so
    built_in_advice: Text = ""  # for code that is right with it
    unasked_advice: Text = ""  # for code that has it, and may have other mistakes
    reason: Text = ""  # what it should do, and why
    suggested_by = "(?!)"  # a pattern of the declared names that suggest it
    comes_first = False  # it may be built in, so it is examined before the plain probe is judged
    one_at_a_time = False  # no call can have two of its features
    shapes_layers = False  # each use of its parameters may give other layers

    def hunches(self, declared: Declared) -> list[Feature]:
        """What to assume in the search for a way of calling, until `examine` knows better."""
        return []

    def other_shapes(self, declared: Declared, h: int) -> list[Feature]:
        """Features that it may have built in, if its layers do not fit plain attention."""
        return []

    def uses(self, parameter: Parameter, declared: Declared) -> list[Use]:
        """The ways to give the parameter its value, likeliest first. Empty if it is another's."""
        return []

    def examine(self, callee: Callee) -> Coverage | None:
        """What there is to test, once it has settled the callee's uses. None if nothing."""
        raise NotImplementedError

    def law(self, callee: Callee) -> Law | None:
        """What can be tested of it, where the numbers cannot be."""
        return None

    def coverage_always(self, parameters: Sequence[str] = ()) -> Coverage:
        """What is tested where the user asks for its built-in feature."""
        assert self.built_in
        return Coverage(
            [self.built_in], Message("in every case"), parameters, [self.built_in.phrase]
        )

    def allows(self, callee: Callee, problem: Problem) -> bool:
        """Whether this combination of features is a fair one to test."""
        return not self.one_at_a_time or len({*self.features} & {*problem.features}) < 2
