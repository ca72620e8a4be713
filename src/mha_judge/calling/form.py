"""What a submission takes, and how a case is fitted to that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..attention.forward import largest_score
from ..attention.problem import (
    BATCH,
    BIASES,
    NAMES,
    WEIGHTS,
    Feature,
    Problem,
    Shape,
    setting,
    terms,
)
from ..attention.recipes import designed, random_problem, resized
from ..cases.case import FORM_GROUP, Case
from ..messages import Joined, Message, Text
from ..variants import FEATURES, VARIANTS
from ..variants.variant import Coverage, Task
from ..variants.window import Window
from .properties import Property

MASKED_REACH = 1000.0  # hiding with -1e4 is customary, and works only on scores within this
SHARP_REACH = 300.0  # past what a timid mask value hides, yet no weight underflows
MOST_SCORES = 2**22  # for a layer that is already built, whose heads the cases did not choose
MOST_REMADE = 5000  # numbers in X, of a case whose sizes a feature must change
USUAL_SHAPE = 6, 15, 3  # T, d_model, h and d_k all differ
# Shapes at which code may take another branch, or lose an axis.
TWINS = {"one_head": (6, 4, 1), "one_token": (1, 6, 2), "long": (70, 8, 2)}
AS_MANY_HEADS_AS_SEQUENCES = 5, 3 * BATCH, BATCH  # so that a mask on the wrong axis raises no error
MORE_HEADS_THAN_A_WINDOW = 6, 10, 5  # so that a cache which is cut along the heads loses some
# The last key's score is so far above the others that hiding it after exp leaves only zeros.
HIDDEN_PEAK = designed([1] * 5, [-450, -451, -449, -450, 450], [1, -2, 3, 0.5, 2])
# The statement's own features, by their names in reports and for --require.
ARGUMENTS_OF = {"heads": ["h"], "projections": WEIGHTS[:3], "biases": BIASES, "output": ["W_O"]}
STATEMENT = Message("class Solution, as in the statement")


NO_REFERENCE = Message("it is judged on its own weights, so no input has an answer to compare with")
LARGEST_GUARD = 1e-6


class Guarded(Feature):
    """Its scale has a guard against zero, as in √(d_k + 1e-6)."""

    def precision(self, problem: Problem) -> float:
        return LARGEST_GUARD / 8  # the key allows 16 times this


@dataclass(frozen=True)
class Roomy(Feature):
    """Sizes for a layer on its own weights: d_k / 4 is even, and no usual rank is d_k."""

    own: tuple[int, int] = setting((144, 6))

    def sizes(self, d_model: int, h: int) -> tuple[int, int]:
        return self.own[0], 1 if h == 1 else self.own[1]


GUARDED, ROOMY = Guarded("guard", Message("with a guard in its scale")), Roomy("roomy", "")


class Sizes(NamedTuple):
    d_model: int
    h: int


@dataclass(frozen=True)
class Form:
    called: Text = STATEMENT  # such as "function attention(Q, K, V)"
    facts: Sequence[Text] = ()  # on how it is called
    caveat: Text = ""  # on how it is run
    lacks: Sequence[str] = ()  # arguments of the statement that it does without
    is_statements: bool = False  # class Solution, with the ten arguments
    is_program: bool = False
    is_on_own_weights: bool = False  # no case has an answer for it, so it gets checks alone
    is_projected: bool = False  # it is given Q, K and V
    float32: bool = False  # it computes in float32, and may
    longest: int | None = None  # the largest T, where it has a buffer of fixed size
    sizes: Sizes | None = None  # if it is already built
    always: tuple[Feature, ...] = ()  # every problem has these
    coverage: Mapping[str, Coverage] = field(default_factory=dict)  # by variant
    combinations: Sequence[tuple[Feature, ...]] = ()  # of features, each of which gets a case
    checks: Sequence[Property] = ()
    untested: Mapping[str, Text] = field(
        default_factory=dict
    )  # such as parameters; with any reason
    doubted: Sequence[str] = ()  # variants that it seems to have, but that cannot be tested
    terms: Mapping[str, Text] = field(default_factory=terms)  # its own words, for hints
    notes: Sequence[Text] = ()  # warnings, which are never about its behaviour

    @classmethod
    def plain(cls, task: Task, called: Text = "", facts: Sequence[Text] = (), **more: Any) -> Form:
        """The form of a submission with no parameter for any variant."""
        imposed = [variant for variant in VARIANTS if variant.built_in in task.always]
        coverage = {variant.name: variant.coverage_always() for variant in imposed}
        facts = [*facts, *(fact for covered in coverage.values() for fact in covered.facts)]
        called = called or ("class Solution" if facts else STATEMENT)
        own = terms(more.get("lacks", ()))
        return cls(called, facts, always=task.always, coverage=coverage, terms=own, **more)

    @property
    def summary(self) -> Text:
        how = Joined([self.called, Joined(self.facts)], Message(": "))
        return Joined([how, self.caveat], Message("; "))

    @property
    def features(self) -> list[Feature]:
        return [some[0] for some in self.combinations if len(some) == 1]

    @property
    def desirable(self) -> list[Feature]:
        return [feature for covered in self.coverage.values() for feature in covered.desirable]

    @property
    def arguments(self) -> list[str]:
        """The arguments of the statement that reach it."""
        given = ("h", "W_O", "b_O") if self.is_projected else NAMES
        return [name for name in given if name not in self.lacks]

    def has(self, name: str) -> bool | None:
        """Whether it has the feature of this name. None if it may, but that cannot be tested."""
        if name in ARGUMENTS_OF:
            return any(argument in self.arguments for argument in ARGUMENTS_OF[name])
        if name in self.coverage or (name == "core" and not self.is_on_own_weights):
            return True
        is_checked = any(name == check.feature for check in self.checks)
        return None if name in self.doubted or is_checked else False

    @property
    def fitting(self) -> object:
        """A value that is equal for forms that fit every problem alike."""
        return tuple(self.lacks), self.always, self.float32, self.sizes

    def takes(self, problem: Problem) -> bool:
        if self.is_on_own_weights:
            return False
        if self.longest and max(problem.T, problem.key_count) > self.longest:
            return False
        if self.sizes and self.sizes.h * problem.T**2 > MOST_SCORES:
            return False
        asked = set(problem.features) - set(self.always)
        if asked and not any(asked <= set(some) for some in self.combinations):
            return False
        problem = self._with_own_features(problem)
        is_remade = not self.sizes and self._sizes_for(problem) != (problem.d_model, problem.h)
        is_costly = any(feature.is_costly for feature in problem.features)
        if (is_remade or is_costly) and problem.X.size > MOST_REMADE:
            return False
        visible = problem.visible() if asked else None
        return visible is None or bool(visible.any(axis=1).all())

    def _with_own_features(self, problem: Problem) -> Problem:
        """The problem with those that are built in, and with this submission's settings."""
        own = {feature: feature for feature in (*self.always, *self.features)}
        wanted = [*problem.features, *self.always]
        if problem.X.size > MOST_REMADE:
            wanted += [f for covered in self.coverage.values() for f in covered.when_large]
        features = tuple(dict.fromkeys(own.get(feature, feature) for feature in wanted))
        is_same = repr(features) == repr(problem.features)
        return problem if is_same else problem.but(features=features)

    def _sizes_for(self, problem: Problem) -> tuple[int, int]:
        sizes = problem.d_model, 1 if "h" in self.lacks else problem.h
        for feature in problem.features:
            sizes = feature.sizes(*sizes)
        is_unchanged = "h" in self.lacks and sizes[0] == problem.d_model
        return self.sizes or ((problem.d_model, problem.h) if is_unchanged else sizes)

    def with_one_feature_less(self, problem: Problem) -> list[Problem]:
        """The problems that lack one of its features, if it has several."""
        asked = [feature for feature in problem.features if feature not in self.always]
        if len(asked) < 2:
            return []
        fewer = [tuple(f for f in problem.features if f != dropped) for dropped in asked]
        return [problem.but(features=features) for features in fewer]

    def fit(self, problem: Problem) -> Problem:
        """The problem with what the form lacks made neutral. The same one, if it fits already."""
        problem = self._with_own_features(problem)
        if (sizes := self._sizes_for(problem)) != (problem.d_model, problem.h):
            problem = resized(problem.but(h=1) if "h" in self.lacks else problem, *sizes)
        for feature in problem.features:
            problem = feature.fitted(problem)
        changes: dict[str, Any] = {}
        for name in self.lacks:
            neutral = 1 if name == "h" else _neutral(getattr(problem, name))
            if not np.array_equal(getattr(problem, name), neutral):
                changes[name] = neutral
        if changes or problem.float32 != self.float32:
            problem = problem.but(**changes, float32=self.float32)
        is_bounded = problem.visible() is not None or problem.precision > 0
        return self._with_bounded_scores(problem) if is_bounded else problem

    def _with_bounded_scores(self, problem: Problem) -> Problem:
        """The problem with scores that a customary mask can hide, and a coarse table can turn."""
        reach = largest_score(problem)
        if reach <= MASKED_REACH * 1.001:  # so that a problem which fits is not fitted again
            return problem
        gain = MASKED_REACH / reach
        if "W_Q" in self.lacks:
            return problem.but(X=problem.X * gain ** (0.5 if problem.is_self_attention else 1))
        return problem.but(W_Q=problem.W_Q * gain, b_Q=problem.b_Q * gain)

    def cases(self) -> list[Case]:
        """A case for each combination of features, and twins for a feature that is alone."""
        return [
            case for some in self.combinations for case in _cases(some) if self.takes(case.problem)
        ]


def _cases(features: tuple[Feature, ...]) -> list[Case]:
    name = "+".join(feature.name for feature in features)
    seed = sum(list(FEATURES).index(feature.name) for feature in features)

    def drawn(shape: Shape) -> Problem:  # a bare form makes the sizes suit the features
        return Form(combinations=[features]).fit(random_problem(*shape, seed).adding(*features))

    problems = {name: (plain := drawn(USUAL_SHAPE))}
    if plain.calls() and plain.has(Window):
        problems[f"{name}_many_heads"] = drawn(MORE_HEADS_THAN_A_WINDOW)
    if len(features) == 1:
        problems.update({f"{name}_{twin}": drawn(shape) for twin, shape in TWINS.items()})
        if features[0].needs_sharp or plain.visible() is not None:
            gain = (SHARP_REACH / largest_score(plain.but(features=()))) ** 0.5
            problems[f"{name}_sharp"] = plain.but(X=gain * plain.X)
        if plain.visible() is not None and not plain.calls():
            problems[f"{name}_square"] = drawn(AS_MANY_HEADS_AS_SEQUENCES)
            problems[f"{name}_hidden_peak"] = HIDDEN_PEAK.adding(*features)
    about = Message("It is called {how}.", how=phrase(features))
    return [Case(f"{FORM_GROUP}/{n}", Path(n), problem, about) for n, problem in problems.items()]


def phrase(features: Sequence[Feature]) -> Text:
    return Joined([feature.phrase for feature in features], Message(", and "))


def _neutral(array: np.ndarray) -> np.ndarray:
    return np.eye(len(array)) if array.ndim == 2 else np.zeros(len(array))
