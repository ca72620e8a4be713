"""Reasons not to name the blamed step: its cause may lie on another line.

No line is better than a right one. Each rule gets the step, and the stages that it may belong to.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...attention.forward import Stage
from ...calling.form import Form
from ...recording.code import variable
from ...recording.recorder import Step
from .fingerprints import PRODUCTS, SCORES, TURNED, UNSCALED, WEIGHTS, K, Q, V
from .trace import Trace


class Suspect(NamedTuple):
    trace: Trace
    step: Step
    stages: list[Stage]
    form: Form


def may_lie_elsewhere(suspect: Suspect) -> bool:
    return any(rule(suspect) for rule in RULES)


def _crashed_in_a_shared_helper(suspect: Suspect) -> bool:
    """Any one of its callers may have given it the wrong thing."""
    trace, step = suspect.trace, suspect.step
    first = trace.recorder.samples[step.node]
    callers = [[call.node for call in trace.calls(each)] for each in (first, step)]
    return not step.has_ended and (callers[0] != callers[1] or trace.call_site(step) is not step)


def _crashed_on_what_it_was_given(suspect: Suspect) -> bool:
    """On an index or a table, which may have been set on any line."""
    trace, step = suspect.trace, suspect.step
    is_past_the_end = isinstance(trace.run.crash, IndexError)
    return step is trace.failure and bool(is_past_the_end or trace.given_table(step))


def _crashed_on_sizes_of_the_layer(suspect: Suspect) -> bool:
    """Unless they serve a simpler problem, in which this line does not run."""
    trace, step = suspect.trace, suspect.step
    if trace.usual and not trace.is_usual(step):
        return False
    own = (p for p in trace.recorder.operands(step) if variable(p.node).startswith("self."))
    sizes = (part for part in own if part.kind.type in ("int", "list", "tuple"))
    return not step.has_ended and not all(map(trace.has_data, sizes))


def _has_a_factor_from_elsewhere(suspect: Suspect) -> bool:
    """Such as a scale that the constructor has set."""
    recorder, step = suspect.trace.recorder, suspect.step
    operands = recorder.operands(step) if step.has_ended else recorder.parts(step)
    factors = (part for part in operands if variable(part.node) and part.kind.type == "float")
    return not all(map(suspect.trace.has_data, factors))


def _is_filled_piece_by_piece(suspect: Suspect) -> bool:
    return bool(variable(suspect.step.node))


def _serves_a_simpler_problem(suspect: Suspect) -> bool:
    """So it may only be given something else in this one."""
    is_featured = {*suspect.trace.problem.features} - {*suspect.form.always}
    return bool(is_featured and suspect.trace.is_usual(suspect.step))


def _follows_a_wrong_turn(suspect: Suspect) -> bool:
    """The rotation's tables and positions may lie many lines back."""
    trace, step = suspect.trace, suspect.step
    return trace.has_a_wrong_turn and step is not trace.failure and step is not trace.scramble


def _mixes_turned_and_unturned(suspect: Suspect) -> bool:
    given = suspect.trace.quantities(suspect.trace.inputs(suspect.step))
    has_both = (given[Q] or given[K]) and (given[TURNED[0]] or given[TURNED[1]])
    return suspect.trace.is_turned and bool(has_both)


def _softmax_lacks_its_scores(suspect: Suspect) -> bool:
    has_scores = not suspect.trace.reached.keys().isdisjoint((SCORES, PRODUCTS, *UNSCALED))
    return suspect.stages == ["softmax"] and not has_scores


def _weighting_lacks_an_operand(suspect: Suspect) -> bool:
    trace = suspect.trace
    # A new token that sees one key has weights of 0 and 1, which say nothing of their origin.
    # And weights that lack their mask are known numbers too.
    may_be_wrong = bool(trace.problem.calls()) or trace.is_masked
    lacks_weights = not trace.has_scores or (may_be_wrong and WEIGHTS not in trace.reached)
    lacks_values = V not in trace.reached and not suspect.form.is_projected
    return suspect.stages == ["weighting"] and (lacks_weights or lacks_values)


RULES: list[Callable[[Suspect], bool]] = [
    _crashed_in_a_shared_helper,
    _crashed_on_what_it_was_given,
    _crashed_on_sizes_of_the_layer,
    _has_a_factor_from_elsewhere,
    _is_filled_piece_by_piece,
    _serves_a_simpler_problem,
    _follows_a_wrong_turn,
    _mixes_turned_and_unturned,
    _softmax_lacks_its_scores,
    _weighting_lacks_an_operand,
]
