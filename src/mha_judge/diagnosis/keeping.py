"""No repair may hide the bug: what the code did on purpose, it must still do."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence

from ..attention.problem import Problem
from ..messages import Text
from ..variants import VARIANTS
from ..variants.variant import Declared, Parameter, Site
from .code import Edit
from .fingerprints import SCORES, WEIGHTS, Fingerprints, H, hides
from .recording import Recording, Rerunner, Step
from .subject import are_alike
from .trace import Trace, Values


def switches_off(rerunner: Rerunner, trace: Trace, edit: Edit, problems: Sequence[Problem]) -> bool:
    """Whether the edit drops a feature's parameter, dropout in training, a branch or a loop."""
    old, new = trace.code.text, edit.applied(trace.code)
    unused = Parameter(Site.CALL, edit.leaves_unused.removeprefix("self."))
    is_features = any(one.uses(unused, Declared("", (), (), {})) for one in VARIANTS)
    if is_features and len(unused.name) > 1 and trace.is_given(edit.leaves_unused):
        return True
    training = problems[0].but(is_training=True)
    if _is_random(rerunner, old, training) and not _is_random(rerunner, new, training):
        return True
    # A branch may be the very cause of a crash, and a later crash may cut a loop short.
    if trace.run.crash or rerunner.run(new, problems[0]).crash:
        return False
    after = Values(*rerunner.record(new, problems[0]), trace.table)
    if _sharing_loops(after) < _sharing_loops(trace):
        return True
    lost = _entered(trace.recording)
    for problem in (problems[0], training, *problems[1:]):
        if lost:
            lost -= _entered(rerunner.record(new, problem)[0])
    return bool(lost)


def _is_random(rerunner: Rerunner, text: str, problem: Problem) -> bool:
    first, second = (rerunner.run(text, problem, seed).outcome for seed in (0, 1))
    return not are_alike(first, second)


def _entered(recording: Recording) -> set[tuple[int, str]]:
    """The branches that ran, and the loops that turned more than once. A line may have moved, so
    each goes by its place among them.
    """
    code, runs = recording.code, Counter[ast.AST]()
    for node, count in Counter(step.node for step in recording.steps).items():
        statement = code.statement(node)
        runs[statement] = max(runs[statement], count)
    entered = set()
    blocks = [node for node in code.nodes if isinstance(node, (ast.If, ast.For, ast.While))]
    for place, node in enumerate(sorted(blocks, key=code.span)):
        if isinstance(node, ast.If):
            branches = {"if": node.body, "else": node.orelse}
            entered |= {
                (place, name) for name, body in branches.items() if any(map(runs.get, body))
            }
        else:
            starts = runs[node] if isinstance(node, ast.For) else 1
            if any(runs[statement] > starts for statement in node.body):
                entered.add((place, "loop"))
    return entered


def _sharing_loops(values: Values) -> int:
    """How many loops share the work among their turns, as one over tiles does."""
    makers: dict[int, Step] = {}  # of each number of the table
    for step, made in values.made.items():
        for number in made if made <= values.known.keys() else ():
            makers.setdefault(values.known[number], step)
    turns = Counter(step.node for step in set(makers.values()))
    repeated = [node for node, count in turns.items() if count > 1]
    outer = (one for node in repeated for one in values.code.outwards(node))
    return len({one for one in outer if isinstance(one, (ast.For, ast.While))})


def unasked_feature(trace: Trace) -> tuple[Step, Text] | None:
    """Where it applies a feature that only needs its flag, as a causal mask does; and advice."""
    problem = trace.table.problem
    if trace.usual or problem.visible() is not None or WEIGHTS in trace.reached:
        return None
    for variant in VARIANTS:
        if not variant.built_in:
            continue
        featured = problem.adding(variant.built_in)
        for step in trace.steps if SCORES in trace.reached else []:
            if hides(step.numbers, featured) and trace.has_data(step):
                return step, variant.unasked_advice
        reached = Values(trace.recording, trace.run, Fingerprints(featured)).reached
        if step_that_used_it := reached.get(WEIGHTS) or reached.get(H):
            return step_that_used_it, variant.unasked_advice
    return None
