"""Switches that must change no number: one for returning the weights, and `batch_first`."""

from __future__ import annotations

from dataclasses import dataclass

from ..attention.problem import BATCH, Feature, Problem
from ..messages import Joined, Message
from .batch import Batches
from .causal import Causal
from .cross import Cross
from .mask import Masks
from .parameters import OMITTED, Declared, Parameter, Site, Supplier
from .variant import Callee, Coverage, Variant

FOR_WEIGHTS = "(?:return|need|output|average|get|ret|save|store)(?:all)?(?:att|weight|score|prob).*"
BATCH_FIRST = "batchfirst"


class OtherLayout(Feature):
    """The batch and the tokens trade axes."""


FIRST, SECOND = (
    Feature("switch", Message("with its switch for the weights turned over")),
    Feature("second_switch", Message("with its second switch for the weights turned over")),
)
OTHER_LAYOUT = OtherLayout(
    "other_layout", Message("with batch_first turned over"), batch_index=BATCH - 1
)


@dataclass(frozen=True)
class Switch(Supplier):
    feature: Feature
    usual: bool
    required: bool

    def value(self, problem: Problem) -> object:
        if self.feature in problem.features:
            return not self.usual
        return self.usual if self.required else OMITTED


class Switches(Variant):
    name = "switches"
    features = (FIRST, SECOND, OTHER_LAYOUT)
    trait = Message("with a switch turned over")
    reason = Message(
        "Why: such a switch changes what is returned, or the order of the axes. Both of its "
        "values must give the same attention."
    )

    def suppliers(self, parameter: Parameter, declared: Declared) -> list[Supplier]:
        if parameter.site is Site.SETTING or not (parameter.is_flag or parameter.required):
            return []
        if parameter.is_named(BATCH_FIRST):
            return [Switch(OTHER_LAYOUT, parameter.default is not False, parameter.required)]
        alike = [p for p in declared.parameters if p.is_named(FOR_WEIGHTS)]
        if parameter not in alike or not (parameter.is_flag or "return" in parameter.name):
            return []
        feature = FIRST if parameter == alike[0] else SECOND
        return [Switch(feature, parameter.default is True, parameter.required)]

    def examine(self, callee: Callee) -> Coverage | None:
        if not callee.works:  # a switch is tested once the rest is right
            return None
        tested: dict[str, Feature] = {}
        for parameter, switch in callee.suppliers(Switch).items():
            if reason := _obstacle(callee, switch):
                callee.cannot_test(parameter.name, reason)
            else:
                tested[parameter.name] = switch.feature
        if not tested:
            return None
        detail = Message("{names} on and off", names=Joined(tested))
        return Coverage(list(dict.fromkeys(tested.values())), detail, list(tested))

    def allows(self, callee: Callee, problem: Problem) -> bool:
        """A switch goes with what its branch may forget. It may move a cache in the result."""
        if {*self.features}.isdisjoint(problem.features):
            return True
        plain = (*self.features, *Batches.features, *Masks.features, *callee.always)
        return all(f in plain or isinstance(f, (Causal, Cross)) for f in problem.features)


def _obstacle(callee: Callee, switch: Switch) -> Message | None:
    if switch.feature is OTHER_LAYOUT and not callee.layout.startswith(("(B, T, d_m", "(T, B")):
        return Message("it was judged on tokens of {layout}", layout=callee.layout)
    attempt = callee.attempt(callee.probe.adding(switch.feature))
    if attempt.refused:
        return Message("it refuses the other value")
    if attempt.misfits and switch.feature is not OTHER_LAYOUT:
        return Message("with the other value, it does not return its output")
    return None
