"""No repair may hide the bug: what the code did on purpose, it must still do."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence

from ...arrays import random_state
from ...attention.problem import Problem
from ...recording.recorder import Recorder, Step
from ...variants import VARIANTS
from ...variants.parameters import Declared, Parameter, Site
from ..experiments import are_alike
from ..tracing.flow import Flow
from ..tracing.rerun import Rerunner
from ..tracing.trace import Trace
from .edit import Edit


def switches_off(rerunner: Rerunner, trace: Trace, edit: Edit, others: Sequence[Problem]) -> bool:
    """Whether the edit drops a feature's parameter, dropout in training, a branch or a loop."""
    old, new, problem = trace.code.text, edit.applied(trace.code), trace.problem
    # Code that crashes shows no dropout in a run.
    drops_dropout = trace.run.crash and edit.drops_an_operation(trace.code, named="drop")
    if drops_dropout or _is_a_features_parameter(trace, edit.leaves_unused):
        return True
    training = problem.but(is_training=True)
    if _draws(rerunner, new, training) < _draws(rerunner, old, training):
        return True
    # A branch may be the very cause of a crash, and a later crash may cut a loop short.
    if trace.run.crash or rerunner.run(new, problem).crash:
        return False
    if _sharing_loops(Flow(*rerunner.record(new, problem), trace.table)) < _sharing_loops(trace):
        return True
    lost = _entered(trace.recorder)
    for other in (problem, training, *others):
        if lost:
            recorder, _ = rerunner.record(new, other)
            lost -= _entered(recorder)
    return bool(lost)


def _is_a_features_parameter(trace: Trace, name: str) -> bool:
    """Whether it is a parameter or an attribute, and no mere local, that a variant would claim."""
    parameter = Parameter(Site.CALL, name.removeprefix("self."))
    is_claimed = any(variant.suppliers(parameter, Declared()) for variant in VARIANTS)
    if not is_claimed or len(parameter.name) < 2:  # `p` may be anything
        return False
    return "." in name or any(getattr(node, "arg", "") == name for node in trace.code.nodes)


def _draws(rerunner: Rerunner, text: str, problem: Problem) -> int:
    """How many of its statements draw random numbers in a call. Each dropout must stay."""
    first, second = (rerunner.run(text, problem, seed).outcome for seed in (0, 1))
    if are_alike(first, second):
        return 0
    drawing, last = set(), [random_state()]

    def note(step: Step) -> None:
        if (state := random_state()) != last[0] and step.numbers is not None:
            drawing.add(vars(step.node)["lineno"])
        last[0] = state

    rerunner.record(text, problem, on_step=note)
    return max(len(drawing), 1)


def _entered(recorder: Recorder) -> set[tuple[int, str]]:
    """The branches that ran, and the loops that turned more than once.

    A line may have moved, so each goes by its place among them.
    """
    code, runs = recorder.code, Counter[ast.AST]()
    for node, count in Counter(step.node for step in recorder.steps).items():
        statement = code.statement(node)
        runs[statement] = max(runs[statement], count)
    entered = set()
    blocks = [node for node in code.nodes if isinstance(node, (ast.If, ast.For, ast.While))]
    for place, node in enumerate(sorted(blocks, key=code.span)):
        if isinstance(node, ast.If):
            for name, body in ("if", node.body), ("else", node.orelse):
                if any(runs[statement] for statement in body):
                    entered.add((place, name))
        else:
            starts = runs[node] if isinstance(node, ast.For) else 1
            if any(runs[statement] > starts for statement in node.body):
                entered.add((place, "loop"))
    return entered


def _sharing_loops(flow: Flow) -> int:
    """How many loops share the work among their turns, as one over tiles does."""
    makers: dict[int, Step] = {}  # of each number of the table
    for step, made in flow.made.items():
        if made <= flow.known.keys():
            for number in made:
                makers.setdefault(flow.known[number], step)
    turns = Counter(step.node for step in set(makers.values()))
    repeated = [node for node, count in turns.items() if count > 1]
    around = {outer for node in repeated for outer in flow.code.outwards(node)}
    return sum(isinstance(node, (ast.For, ast.While)) for node in around)
