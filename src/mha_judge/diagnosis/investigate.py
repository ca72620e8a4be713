"""The worker's side of a diagnosis: a failing problem in, and the evidence out."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..attention.answer import Tolerance, model_key
from ..attention.forward import Stage
from ..attention.problem import NAMES, Problem
from ..binding.form import Form
from ..binding.loading import Loaded
from ..messages import Message, Text
from ..overlay import sealed
from ..run.crashes import UNINITIALISED
from ..run.outcome import Outcome
from .code import variable
from .finding import Evidence
from .fingerprints import SCORES, WEIGHTS, Fingerprints, H, O
from .keeping import unasked_feature
from .narration import Contrast, Narrator, next_step, right_so_far
from .recording import Rerunner, Run
from .repair import Repair, Search
from .subject import are_alike
from .trace import Trace


class Task(NamedTuple):
    text: str  # the source, with the edits so far
    problems: Sequence[Problem]  # the first fails; a repair must pass the second, and break none
    tolerance: Tolerance
    calls: float  # that the search may make


def investigate(loaded: Loaded, task: Task) -> tuple[Evidence, Evidence | None, float] | None:
    """What the trace alone shows, what an edit that helps shows, and the calls that are left."""
    rerunner, is_edited = Rerunner(loaded), task.text != loaded.script.source.text
    with sealed(is_edited):
        if not (trace := _trace(rerunner, task)):
            return None
    if unasked := unasked_feature(trace):
        step, advice = unasked
        node = trace.telling_step(step).node
        return _evidence(trace, ["scores"], node, advice, is_certain=True), None, task.calls
    is_empty = _gives_nothing(trace.run) and not trace.empty_call
    if is_empty or _gives_a_stage(trace):
        traced = _unfinished(trace, loaded.binding.form.is_projected)
    else:
        traced = _traced(trace, loaded.binding.form)
    if loaded.binding.is_blind and trace.made:  # its numbers mean nothing, and its sizes little
        traced = replace(traced, line=None, sentences=[], stages=["unknown"])
    is_only_unfinished = is_empty and O not in trace.reached and not trace.noticed
    if task.calls <= 0 or is_only_unfinished:
        return traced, None, task.calls
    with sealed():
        search = Search(rerunner, trace, task.problems, task.tolerance, task.calls)
        repair = search.best()
        return traced, repair and _repaired(rerunner, trace, repair), search.calls


def _trace(rerunner: Rerunner, task: Task) -> Trace | None:
    text, (failing, _, ordinary, *_) = task.text, task.problems
    plain = rerunner.run(text, failing)
    if plain.passes(model_key(failing, task.tolerance)):  # it fails only under --atol, say
        return None
    usual = set[int]()  # the statements that run on simpler problems which pass
    for simpler in (ordinary, *rerunner.loaded.binding.form.with_one_feature_less(failing)):
        if rerunner.run(text, simpler).passes(model_key(simpler, task.tolerance)):
            recording, _ = rerunner.record(text, simpler)
            usual |= {recording.code.statement(node).lineno for node in recording.samples}
    trace = Trace(*rerunner.record(text, failing), Fingerprints(failing), usual)
    # They differ under numba, say, which reads the code.
    return trace if are_alike(trace.run.outcome, plain.outcome) else None


def outcome_with(loaded: Loaded, text: str, problem: Problem) -> Outcome:
    return Rerunner(loaded).run(text, problem).outcome


def stale_read(loaded: Loaded, earlier: Problem, later: Problem) -> Evidence | None:
    """Where the second of two calls first turns another way, or meets the first call's numbers."""
    rerunner = Rerunner(loaded)
    alone = Trace(*rerunner.record(rerunner.source.text, earlier), Fingerprints(earlier))
    both = Trace(*rerunner.record(rerunner.source.text, earlier, later), alone.table)
    second, quoted = both.steps[len(alone.steps) :], Narrator(both).quoted
    if not (stale := next((step for step in second if both.held[step] & alone.data), None)):
        return None
    start = next(i for i, step in enumerate(both.steps) if step.node is second[0].node)
    for step, following, first in zip(second, second[1:], both.steps[start + 1 :]):
        if following.node is not first.node and step.index < stale.index:
            said = Message(
                "in a second call, {code} makes your code reuse numbers that are left from the "
                "first."
            )
            return _evidence(both, ["state"], step.node, said.filled(code=quoted(step)))
    said = Message("{code} still holds numbers from an earlier call.", code=quoted(stale))
    return _evidence(both, ["state"], stale.node, said)


def _gives_nothing(run: Run) -> bool:
    if run.crash:
        return isinstance(run.crash, NotImplementedError)
    is_silent = isinstance(run.result, str) and not run.result
    return run.result is None or run.result is ... or is_silent


def _gives_a_stage(trace: Trace) -> bool:
    """Whether it returns zeros, or what it has so far, and nothing in it has gone wrong."""
    if trace.run.crash or trace.fault or trace.run.outcome.broke_down or trace.usual:
        return False
    return trace.table.is_telling and trace.table.count(O) > 0 and O not in trace.reached


def _unfinished(trace: Trace, is_projected: bool) -> Evidence:
    stage, todo = next_step(trace, is_projected)
    # Within the softmax, unknown numbers may yet turn into the right weights.
    fault = next(filter(trace.is_scrambled, trace.last_steps), None) or trace.unknown
    if fault and trace.stage_of(fault) == stage != "softmax":
        sentences = Narrator(trace).symptom(fault), Message("It is also unfinished.")
        return _evidence(
            trace, [stage], fault.node, *sentences, is_unfinished=True, is_certain=True, crash=""
        )
    said = Message("it computes nothing yet. To begin: {todo}.", todo=todo)
    if trace.made or (is_projected and stage != "split"):
        said = Message("it is unfinished. Next: {todo}.", todo=todo)
    so_far = right_so_far(trace, None, None)
    return _evidence(
        trace,
        [stage],
        None,
        said,
        is_unfinished=True,
        is_certain=True,
        crash="",
        right_so_far=so_far,
    )


def _traced(trace: Trace, form: Form) -> Evidence:
    fault, noticed, in_steps = trace.fault, trace.noticed, trace.table.problem.calls()
    if fault and trace.empty_call and not trace.unknown:
        return _evidence(trace, [trace.stage_of(fault)], fault.node, Narrator(trace).symptom(fault))
    if trace.usual and (unread := _unread(trace, form)):
        said = Message("`{name}` is never read, so it cannot change the answer.", name=unread.arg)
        return _evidence(trace, ["scores", "unknown"], unread, said)
    is_traceable = all(feature.is_traceable for feature in trace.table.problem.features)
    is_telling = trace.table.is_telling and is_traceable
    is_plain = is_telling or noticed in (trace.failure, trace.unusual)
    if not (fault and noticed and is_plain):
        for node in trace.code.nodes:  # as in `if mask:`
            if isinstance(node, (ast.If, ast.For, ast.While)) and node.lineno == trace.crash_line:
                return _evidence(trace, [], node.iter if isinstance(node, ast.For) else node.test)
        return _evidence(trace, [], None)
    stages = [trace.stage_of(noticed)]
    if in_steps and stages == ["softmax"] and trace.usual:  # it is given too few keys, or too many
        return _evidence(trace, ["scores", "unknown"], None)
    reading = fault is not noticed and trace.reading(fault)
    if reading and reading.quantities in ([H], [SCORES]):  # it holds too few of them
        stages.insert(0, reading.quantities[0].moved_in or "scores")
    # A helper with several callers may have crashed on what one of them gave it.
    may_be_callers = fault.index < 0 and trace.telling_step(fault) is not fault
    is_filled_elsewhere = variable(fault.node)  # a list, piece by piece
    # A new token that sees one key has weights of 0 and 1, which say nothing of their origin.
    lacks_weights = not trace.has_scores or (in_steps and WEIGHTS not in trace.reached)
    has_no_trail = stages == ["weighting"] and lacks_weights
    if trace.usual and trace.code.statement(noticed.node).lineno not in trace.usual:
        stages.append("unknown")  # what a feature's own line is given says little of its purpose
    is_masking = fault is trace.spoiler or trace.applies_mask(fault)
    if is_masking or (noticed is trace.unusual and trace.is_masked):
        stages.insert(0, "scores")
    if may_be_callers or is_filled_elsewhere or has_no_trail:
        return _evidence(trace, stages, None)
    return _evidence(trace, stages, fault.node, Narrator(trace).symptom(fault))


def _unread(trace: Trace, form: Form) -> ast.arg | None:
    """A parameter for one of the failing problem's features, which nothing reads."""
    asked = set(trace.table.problem.features) - set(form.always)
    names = [n for one in form.coverage.values() if asked & {*one.features} for n in one.parameters]
    read = set(map(variable, trace.code.nodes))
    parameters = (node for node in trace.code.nodes if isinstance(node, ast.arg))
    return next((one for one in parameters if one.arg in names and one.arg not in read), None)


def _repaired(rerunner: Rerunner, trace: Trace, repair: Repair) -> Evidence:
    edit, text = repair.edit, repair.edit.applied(trace.code)
    contrast = Contrast(
        trace, Trace(*rerunner.record(text, trace.table.problem), trace.table), edit
    )
    stages, (node, said) = contrast.stages(), contrast.told()
    if isinstance(edit.node, ast.arg):
        said = Message("arguments come by position, and this parameter is not in its place.")
        stages = ["projection"] if edit.node.arg in NAMES[1:] else []
    elif isinstance(edit.node, ast.If):
        said = Message("this `elif` is skipped when the branch above it runs, but both are needed.")
        stages = ["scores"] if trace.is_masked else []
    elif UNINITIALISED in str(trace.run.crash):
        stages = []
    evidence = _evidence(trace, stages, node, said, text=text)
    # A crash that is still there belongs to a later mistake.
    is_its_crash = str(contrast.after.run.crash) != str(trace.run.crash)
    return replace(
        evidence,
        crash=evidence.crash if is_its_crash else "",
        mends_problem=repair.mends_problem,
        is_clear=repair.mends_problem or contrast.is_a_step_on(),
        changes_form=repair.changes_form,
    )


def _evidence(
    trace: Trace, stages: list[Stage], node: ast.AST | None, *sentences: Text, **more: Any
) -> Evidence:
    code, stages = trace.code, stages or ["unknown"]
    start, end = code.span(node) if node else (0, 0)
    line = code.line_at(start)
    last = code.column_at(end) if code.line_at(end) == line else len(code.lines[line - 1])
    evidence = Evidence(
        stages,
        [sentence for sentence in sentences if sentence],
        line=line if node else None,
        columns=(code.column_at(start), last),
        right_so_far=right_so_far(trace, stages[0], code.statement(node).lineno if node else None),
        crash=Narrator(trace).crash(),
        crash_line=trace.crash_line,
        printed=trace.run.printed,
        passes_simpler=bool(trace.usual),
        has_scores=SCORES in trace.reached,
    )
    return replace(evidence, **more)
